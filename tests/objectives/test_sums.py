import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hornbeam.objectives.sums import ACCUMULATOR_WORDS, accumulate, label_quantiles, read_accumulator, total
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F64, I64
from hornbeam.runtime.structs import Struct
from tests.processes import needs_numba


class Job(Struct):
    accumulator: I64
    terms: F64


@task
def add(job: Job, index: int, worker: int):
    accumulate(job.accumulator, job.terms)


def accumulated(*groups):
    accumulator = np.zeros(ACCUMULATOR_WORDS, np.int64)
    for terms in groups:
        add(Job(accumulator=accumulator, terms=np.array(terms, np.float64)))
    return read_accumulator(accumulator.tolist())


@needs_numba
@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(-250, 200), st.integers(0, 60))
def test_sums_are_accurate_and_ignore_order_and_grouping(seed, smallest, decades):
    rng = np.random.default_rng(seed)
    terms = rng.normal(size=500) * 10 ** rng.uniform(smallest, smallest + decades, 500)
    by_size = terms[np.argsort(abs(terms))]
    assert accumulated(terms) == accumulated(*np.array_split(by_size, 37)) == accumulated(*terms[:, None])
    assert accumulated(terms) == pytest.approx(math.fsum(terms), rel=1e-15, abs=1e-16 * abs(terms).max())
    assert total(terms) == total(by_size) == pytest.approx(math.fsum(terms), abs=1e-11 * abs(terms).max())


@needs_numba
def test_sums_of_nothing_and_of_non_finite_terms():
    assert accumulated() == accumulated([]) == total(np.zeros(0)) == 0
    assert (
        accumulated([1], [math.inf, 2]) == -accumulated([-math.inf]) == total(np.array([np.inf])) == math.inf
    )
    assert math.isnan(accumulated([1, math.nan]))
    assert math.isnan(accumulated([math.inf], [-math.inf]))


def test_weighted_quantiles_skip_rows_without_weight():
    labels, weights = np.array([5, 1, 3, 2, 9], "f"), np.array([1, 0, 2, 1, 0], "f")
    assert label_quantiles(labels, weights, (0, 0.25, 0.26, 0.75, 1)).tolist() == [2, 2, 3, 3, 5]
