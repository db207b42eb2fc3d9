from typing import Annotated, Any

import numpy as np
import pytest

from hornbeam.runtime import vectors as simd
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.lookups import store_chosen
from hornbeam.runtime.spans import F32, F64, I64, U8, clear, copy, data_address, view
from hornbeam.runtime.structs import EMPTY, Struct

POINT = np.dtype([("x", np.int32), ("y", np.float32)])


class Sample(Struct):
    floats: F32
    out: F64
    small: U8 = EMPTY
    whole: I64 = EMPTY
    points: Annotated[Any, POINT] = EMPTY
    factor: float = 1.0
    count: int = 0


@task
def use_spans(job: Sample, index: int, worker: int):
    tail = job.floats[2:]
    job.count = len(tail) + len(job.whole) + job.small[0] * job.small[1]
    job.factor *= tail[0]
    job.out[0] = view(job.floats, np.int32)[1]
    job.points[1] = job.points[0]
    job.points[1].x += 1
    copy(job.floats[:2], tail[1:])
    clear(job.floats[0:1])


def test_spans_and_struct_fields():
    floats, points = np.arange(1, 6, dtype=np.float32), np.array([(4, 0.5), (0, 0)], POINT)
    job = Sample(
        floats=floats, out=np.zeros(1), small=np.array([200, 100], np.uint8), points=points, factor=0.5
    )
    use_spans(job)
    assert (job.count, job.factor) == (20_003, 1.5)
    assert job.out[0] == np.float32(2).view(np.int32)
    assert points.tolist() == [(4, 0.5), (5, 0.5)]
    assert floats.tolist() == [0, 2, 3, 1, 2]


@pytest.mark.parametrize("floats", [np.zeros(4), np.zeros(8, np.float32)[::2]])
def test_a_struct_refuses_an_array_that_kernels_would_misread(floats):
    with pytest.raises(TypeError, match="floats"):
        Sample(floats=floats, out=np.zeros(1))


@inline
def formula(x):
    return simd.where((x > 0.5) & (x != 2.0), -x / 3.0, simd.maximum(abs(x), 0.25)) + simd.rint(x * 4.0)


@task
def use_vectors(job: Sample, index: int, worker: int):
    x = simd.convert(simd.load(job.floats, 0, 8), np.float64)
    simd.store(job.out, 0, formula(x))
    for lane in range(8):
        job.out[8 + lane] = formula(x[lane])
    evens, odds = simd.unzip_lanes(x)
    simd.store(job.out, 16, simd.zip_lanes(odds, evens))
    job.out[24], job.out[25], job.out[26] = simd.sum_lanes(x), simd.max_lane(x), simd.min_lane(x)
    job.count = simd.mask_to_bits(~(x < 0) & simd.bits_to_mask(0x7F, 8))
    numbers = simd.lane_numbers(8)
    numbers += simd.splat(-3, 8)
    simd.store(job.whole, 0, (numbers << 3) >> 1)


def test_vectors_agree_with_numpy_and_with_scalars():
    x = np.array([0.1, -1.5, 2, 0.75, 9, -0.125, 0.625, 3], np.float32).astype(np.float64)
    job = Sample(floats=x.astype(np.float32), out=np.zeros(27), whole=np.zeros(8, np.int64))
    use_vectors(job)
    expected = np.where((x > 0.5) & (x != 2), -x / 3, np.maximum(abs(x), 0.25)) + np.rint(x * 4)
    swapped = x.reshape(4, 2)[:, ::-1].ravel()
    np.testing.assert_array_equal(job.out, [*expected, *expected, *swapped, x.sum(), 9, -1.5])
    assert job.count == 0b1011101
    np.testing.assert_array_equal(job.whole, (np.arange(8) - 3) * 4)


@task
def choose_and_convert(job: Sample, index: int, worker: int):
    for start in range(0, len(job.whole), 16):
        integers = simd.load(job.whole, start, 16)
        simd.store(job.out, start, simd.convert(integers, np.float64))
        store_chosen(view(job.floats, np.int32), job.count, simd.convert(integers, np.int32), integers > 0)
        job.count += simd.sum_lanes(simd.where(integers > 0, 1, 0))


def test_conversions_and_compression_that_some_processors_emulate():
    rng = np.random.default_rng(0)
    whole = rng.integers(-(2**63), 2**63, 4096) >> rng.integers(64, size=4096)
    job = Sample(floats=np.zeros(4096, np.float32), out=np.zeros(4096), whole=whole)
    choose_and_convert(job)
    np.testing.assert_array_equal(job.out, whole.astype(np.float64))
    np.testing.assert_array_equal(job.floats.view(np.int32)[: job.count], whole[whole > 0].astype(np.int32))


def test_the_quick_address_of_an_array_is_numpys():
    values = np.arange(12.0).reshape(3, 4)
    for array in (values, values[1:], values.T[2], np.frombuffer(b"ab", np.uint8), np.ma.array(values)[2:]):
        assert data_address(array) == array.ctypes.data
