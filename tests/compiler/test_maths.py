import functools

import numpy as np
import pytest
from scipy import special

from hornbeam.runtime import maths
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import U8, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import load, store

TWINS = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "tanh": np.tanh,
}


class Job(Struct):
    values: U8
    by_vector: U8
    by_scalar: U8


@functools.cache
def applying(name, dtype):
    function = getattr(maths, name)

    @task
    def apply(job: Job, index: int, worker: int):
        values = view(job.values, dtype)
        for start in range(0, len(values), 16):
            store(view(job.by_vector, dtype), start, function(load(values, start, 16)))
        for each in range(len(values)):
            view(job.by_scalar, dtype)[each] = function(values[each])

    return apply


def run(name, values):
    values = np.resize(values, -(-len(values) // 16) * 16)
    by_vector, by_scalar = np.empty_like(values), np.empty_like(values)
    job = Job(values=values.view("u1"), by_vector=by_vector.view("u1"), by_scalar=by_scalar.view("u1"))
    applying(name, values.dtype.type)(job)
    np.testing.assert_array_equal(by_vector, by_scalar)
    return values, by_vector


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", TWINS)
def test_accuracy_over_the_whole_range(name, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(160_000), dtype)
    edges = [0, 1, -1, np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    with np.errstate(all="ignore"):
        spread = rng.uniform(-1.01, 1.01, 20_000) * np.log(limits.max)
        values, found = run(name, np.r_[any_bits, spread, rng.normal(size=20_000), edges].astype(dtype))
        expected = TWINS[name](values.astype(np.float64)).astype(dtype)
    np.testing.assert_allclose(found, expected, rtol=3 * limits.eps, atol=4 * limits.tiny)


def test_bits_are_the_same_on_every_machine():
    values = np.arange(1, 4097, dtype=np.float32) / 512
    sums = [int(run(name, values)[1].view(np.uint32).sum(dtype=np.int64)) for name in ("exp", "log")]
    assert sums == [4560048465447, 5462022562431]
