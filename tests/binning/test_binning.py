import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hornbeam.binning.binner import bin_like, bin_table
from hornbeam.binning.small_tables import bin_if_small
from hornbeam.data.table import DenseTable, SparseTable
from hornbeam.runtime.threads import ThreadPool


def binned(values, weights=None, max_bin=256, nthread=2, categorical=()):
    table = values if isinstance(values, SparseTable) else DenseTable(np.asarray(values, np.float32))
    is_categorical = np.isin(np.arange(table.n_columns), categorical)
    with ThreadPool(nthread) as thread_pool:
        return bin_table(table, is_categorical, weights, max_bin, thread_pool)


def cuts_of(table, column):
    return table.cuts.values[table.cuts.starts[column] : table.cuts.starts[column + 1]]


def sparse_table(values, absent):
    matrix = scipy.sparse.csr_array(np.asarray(values, np.float32))
    absent = np.full(matrix.shape[1], absent, np.float32)
    return SparseTable(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data, absent)


def decoded(table):
    result = table.decode(0, table.n_rows)
    if isinstance(result, DenseTable):
        return result.values
    values = np.tile(result.absent, (result.n_rows, 1))
    values[np.repeat(np.arange(result.n_rows), np.diff(result.row_starts)), result.columns] = result.values
    return values


def naive_decoded(table, values):
    expected = np.full(values.shape, np.nan, np.float32)
    for column, x in enumerate(values.T):
        cuts = cuts_of(table, column)
        cuts = cuts if np.isfinite(cuts[-1]) else cuts[:-1]
        lowest = np.r_[table.cuts.minima[column], cuts]
        expected[:, column] = np.where(np.isnan(x), np.nan, lowest[np.searchsorted(cuts, x, side="right")])
    return expected


def continuous_columns(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    columns = [
        rng.normal(size=n_rows),
        rng.lognormal(sigma=8, size=n_rows),
        rng.uniform(1e3, 1e3 + 50, n_rows),
        np.sort(rng.standard_cauchy(n_rows)),
        np.where(rng.random(n_rows) < 0.5, rng.normal(size=n_rows) * 1e-20, rng.normal(size=n_rows) * 1e20),
    ]
    return np.column_stack(columns).astype(np.float32)


@pytest.mark.parametrize("max_bin", [2, 16, 256, 1000])
@pytest.mark.parametrize("weighted", [False, True])
def test_rank_error_is_under_a_quarter_of_a_bin(max_bin, weighted):
    values = continuous_columns(150_000)
    weights = np.random.default_rng(1).exponential(size=len(values)).astype(np.float32) if weighted else None
    table = binned(values, weights, max_bin)
    for column, x in enumerate(values.T):
        order, cuts = np.argsort(x), cuts_of(table, column)[:-1]
        running = np.r_[0, np.cumsum(weights[order], dtype=float)] if weighted else np.arange(len(x) + 1)
        ranks = running[np.searchsorted(x[order], cuts)] / running[-1]
        assert np.isin(cuts, x).all()
        assert np.abs(ranks * max_bin - np.arange(1, max_bin)).max() < 0.25


@pytest.mark.parametrize("n_values", [1, 2, 255, 256])
@pytest.mark.parametrize("gaps", [False, True])
def test_few_values_get_a_bin_each_however_rare_or_close(n_values, gaps):
    distinct = (np.float32(1).view(np.int32) + np.arange(n_values, dtype=np.int32) ** 3).view(np.float32)
    x = np.r_[distinct, np.full(100_000, distinct[0]), np.full(3 * gaps, np.nan)].astype(np.float32)
    table = binned(x[:, None])
    np.testing.assert_array_equal(cuts_of(table, 0)[:-1], distinct[1:])
    np.testing.assert_array_equal(decoded(table)[:, 0], x)


def test_a_frequent_value_leaves_its_share_of_the_cuts_to_the_rest():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(100_000) < 0.95, 0, rng.normal(size=100_000))
    cuts = cuts_of(binned(x[:, None]), 0)
    assert 128 < len(cuts) <= 256
    assert 0 in cuts
    assert x[x > 0].astype(np.float32).min() in cuts


@pytest.mark.parametrize("nthread", [1, 3, 112])
def test_cuts_do_not_depend_on_threads_row_order_or_memory_order(nthread):
    values = continuous_columns(120_000)
    values[::7, 1] = np.nan
    weights = np.random.default_rng(1).lognormal(size=len(values)).astype(np.float32)
    order = np.random.default_rng(2).permutation(len(values))
    first = binned(values, weights)
    second = binned(np.asfortranarray(values[order]), weights[order], nthread=nthread)
    np.testing.assert_array_equal(first.cuts.values, second.cuts.values)
    np.testing.assert_array_equal(decoded(first)[order], decoded(second))


def test_rows_without_weight_give_no_cut():
    table = binned([[1], [2], [5]], np.array([1, 0, 1], np.float32))
    assert cuts_of(table, 0).tolist() == [5, np.float32(10.00001)]


@pytest.mark.parametrize("absent", [0, np.nan])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_columns_are_binned_like_their_dense_form(absent, weighted):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(40_000, 6)) * (rng.random((40_000, 6)) < [0, 0.001, 0.05, 0.5, 0.9, 1])
    weights = rng.random(len(values)).astype(np.float32) if weighted else None
    sparse = binned(sparse_table(values, absent), weights, 64, nthread=5)
    dense_values = np.where(values == 0, absent, values).astype(np.float32)
    dense = binned(dense_values, weights, 64)
    np.testing.assert_array_equal(sparse.cuts.values, dense.cuts.values)
    np.testing.assert_array_equal(decoded(sparse)[values != 0], decoded(dense)[values != 0])
    assert sparse.count_present() == np.count_nonzero(values)


def test_categories_keep_their_codes_and_unknown_ones_get_a_bin_of_their_own():
    codes = np.array([[0, 70_000], [3, 300], [np.nan, 5]], np.float32)
    table = binned(codes, max_bin=2, categorical=[0, 1])
    np.testing.assert_array_equal(decoded(table), codes)
    later = bin_like(DenseTable(np.array([[9, -1], [3, np.nan]], np.float32)), table.cuts, ThreadPool(1))
    np.testing.assert_array_equal(decoded(later), [[4, 70_001], [3, np.nan]])


def test_cuts_have_xgboosts_layout():
    starts, values = binned([[1, 0], [2, 2], [4, 1], [8, 1]], categorical=[1]).cuts.to_xgboost()
    assert starts.tolist() == [0, 5, 8]
    np.testing.assert_array_equal(values, np.float32([-np.inf, 2, 4, 8, 16.00001, 0, 1, 2]))


tables = arrays(np.float32, st.tuples(st.integers(0, 60), st.just(3)), elements=st.floats(width=32))


@settings(derandomize=True, deadline=None)
@given(tables, tables, st.integers(2, 300))
def test_any_floats_are_binned_like_a_plain_search(values, later, max_bin):
    table = binned(values, max_bin=max_bin)
    np.testing.assert_array_equal(decoded(table), naive_decoded(table, values))
    np.testing.assert_array_equal(
        decoded(bin_like(DenseTable(later), table.cuts, ThreadPool(2))), naive_decoded(table, later)
    )
    assert table.count_present() == np.count_nonzero(~np.isnan(values))
    for column, x in enumerate(values.T):
        distinct = np.unique(x[~np.isnan(x)])
        assert len(cuts_of(table, column)) <= max_bin
        if len(distinct) <= max_bin:
            np.testing.assert_array_equal(cuts_of(table, column)[:-1], distinct[1:])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 400), st.integers(1, 6), st.sampled_from([2, 16, 256]), st.integers(0, 1000))
def test_a_kept_binner_remembers_nothing_of_earlier_tables(n_rows, n_columns, max_bin, seed):
    rng, categorical = np.random.default_rng(seed), np.arange(n_columns) == 1
    pairs = []
    for missing_share, levels in [(0, 300), (0, 300), (1, 3), (0.3, 5), (0, 2)]:
        values = rng.normal(size=(n_rows, n_columns)).astype(np.float32)
        values[:, 1:3] = rng.integers(levels, size=values[:, 1:3].shape)
        values[rng.random(values.shape) < missing_share] = np.nan
        expected = binned(values, max_bin=max_bin, categorical=[1])
        pairs.append((bin_if_small(DenseTable(values), categorical, max_bin), expected))
    for found, expected in pairs:
        assert found.columns.tobytes() == expected.columns.tobytes()
        for name in ("starts", "values", "minima"):
            np.testing.assert_array_equal(getattr(found.cuts, name), getattr(expected.cuts, name))
        np.testing.assert_array_equal(decoded(found), decoded(expected))
