import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hornbeam.runtime.kernels import task
from hornbeam.runtime.sorting import SORT_SCRATCH, keep_lowest, sort_ends, sort_key
from hornbeam.runtime.spans import F64, I64, copy
from hornbeam.runtime.structs import Struct


class Sorting(Struct):
    values: F64
    ends: I64
    lowest: I64
    scratch: I64


@task
def sort_both_ways(job: Sorting, count: int, worker: int):
    for number in range(len(job.values)):
        job.ends[number] = sort_key(job.values[number], number)
    copy(job.ends, job.lowest)
    sort_ends(job.ends, count, job.scratch)
    keep_lowest(job.lowest, count, job.scratch)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 3000), st.floats(0, 1), st.sampled_from([0, 1, 1000]), st.booleans())
def test_partial_sorts_agree_with_a_stable_sort(size, share, spread, is_sorted):
    values = np.round(np.random.default_rng(size).normal(size=size) * spread)
    values, count = np.sort(values) if is_sorted else values, max(int(share * size), 1)
    ends, lowest, scratch = (np.zeros(length, np.int64) for length in (size, size, SORT_SCRATCH))
    sort_both_ways(Sorting(values=values, ends=ends, lowest=lowest, scratch=scratch), count)
    order = np.argsort(values, kind="stable")
    np.testing.assert_array_equal(ends[:count] & 0xFFFFFFFF, order[:count])
    np.testing.assert_array_equal(ends[-count:] & 0xFFFFFFFF, order[-count:])
    assert set(lowest[:count] & 0xFFFFFFFF) == set(order[:count])
