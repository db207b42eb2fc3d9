"""How workers combine values, and how those travel."""

import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hornbeam.distributed import wire
from tests.distributed.channels import connected


@pytest.mark.parametrize("size", [*range(1, 10), 31, 64])
def test_all_get_the_values_in_order_from_few_workers(size):
    channels = connected(size)
    with ThreadPoolExecutor(size) as threads:
        found = list(threads.map(lambda channel: channel.allreduce([channel.rank], operator.add), channels))
        assert found == [list(range(size))] * size
        assert max(len(channel.senders) for channel in channels) == (size - 1).bit_length()
        found = list(threads.map(lambda channel: channel.gather(channel.rank), channels))
        assert found == [list(range(size))] + [[]] * (size - 1)
        assert max(len(channel.senders) for channel in channels) == 2 * (size - 1).bit_length()
    assert all(each.empty() for each in channels[0].queues.values())


@settings(deadline=None, derandomize=True)
@given(
    st.integers(0, 2000),
    st.dictionaries(st.integers(0, 1999), st.sampled_from([2**31, -(2**31), -(2**31) - 1, 2**62])),
)
def test_sums_arrive_unchanged(length, outliers):
    sums = np.arange(-1000, 1000) * 2**21
    sums[list(outliers)] = list(outliers.values())
    assert_array_equal(wire.decode(wire.encode(sums[:length])), sums[:length], strict=True)


def test_only_the_sums_near_a_large_one_stay_wide():
    sums = np.full(1 << 16, 2**31 - 1)
    sums[1000] += 1
    assert len(wire.encode(sums)) < 0.51 * sums.nbytes
