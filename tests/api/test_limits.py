"""The limits in docs/limits.md: work at each is in proportion to the job, and work past it is refused."""

import numpy as np
import pytest
import scipy.sparse

import hornbeam
from hornbeam.binning import quantiles
from hornbeam.boosting import tree_params
from hornbeam.core import XGBoostError
from hornbeam.model import formats, tree_reading
from hornbeam.runtime.spans import lazy_zeros
from hornbeam.runtime.threads import thread_count
from hornbeam.tree.grower import _kept
from tests.backends import tables

X = tables.continuous(1000, n_columns=4)
y = tables.signal(X)


@pytest.mark.parametrize("shape", [(2**31, 1), (1, 2**28 + 1)])
@pytest.mark.parametrize(
    "make", [scipy.sparse.coo_array, lambda shape: np.broadcast_to(np.float32(0), shape)]
)
def test_too_many_rows_or_columns_are_refused(make, shape):
    with pytest.raises(XGBoostError, match="at most"):
        hornbeam.DMatrix(make(shape))


def test_a_sample_of_very_many_columns_is_no_larger_than_they_are():
    assert _kept(1.0, 2**24 + 3) == 2**24 + 3


def test_any_max_bin_serves_a_table_with_fewer_rows(monkeypatch):
    def trees(max_bin, nthread):
        return tables.trees_of(
            hornbeam.train({"max_bin": max_bin, "nthread": nthread}, hornbeam.DMatrix(X, y), 2)
        )

    assert trees(2**31 - 1, 112) == trees(1000, 1)
    monkeypatch.setattr(quantiles, "MAX_BINS", 999)
    with pytest.raises(XGBoostError, match="max_bin"):
        trees(1000, 1)


def test_scratch_may_be_sized_beyond_memory():
    scratch = lazy_zeros(2**38, np.uint8)
    scratch[-1] = 1
    with pytest.raises(MemoryError):
        lazy_zeros(2**62, np.uint8)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("kind", [hornbeam.DMatrix, hornbeam.QuantileDMatrix])
def test_large_category_codes_cost_no_more_than_small_ones(kind, container):
    codes, ranks = np.array([0, 7, 70_000, 2**23, 2**24 - 1], np.float32), np.arange(500)[:, None] % 5
    labels = np.array([1, 5, 0, 4, 2])[ranks[:, 0]]
    large, small = (
        kind(container(each), labels, feature_types=["c"]) for each in (codes[ranks], ranks * 1.0)
    )
    booster = hornbeam.train({}, large, 5)
    np.testing.assert_array_equal(large.get_quantile_cut()[1][-4:], codes[-4:])
    expected = hornbeam.train({}, small, 5).predict(small)
    np.testing.assert_array_equal(booster.predict(large), expected)
    np.testing.assert_array_equal(booster.inplace_predict(container(codes[ranks])), expected)


def test_a_larger_category_code_is_refused():
    with pytest.raises(XGBoostError, match=str(2**24 - 1)):
        hornbeam.train({}, hornbeam.DMatrix([[0], [2**24]], [0, 1], feature_types=["c"]), 1)


@pytest.mark.parametrize("name", ["num_class", "num_target"])
def test_too_many_outputs_are_refused(name):
    with pytest.raises(XGBoostError, match=name):
        hornbeam.train({name: 2**20 + 1}, hornbeam.DMatrix(X, y), 1)


@pytest.mark.parametrize("max_depth", [0, 100])
def test_trees_stop_at_the_depth_that_can_be_loaded(max_depth, monkeypatch):
    monkeypatch.setattr(tree_params, "MAX_DEPTH", 3)
    monkeypatch.setattr(tree_reading, "MAX_DEPTH", 3)
    raw = hornbeam.train({"max_depth": max_depth}, hornbeam.DMatrix(X, y), 1).save_raw()
    assert hornbeam.Booster(model_file=raw).get_dump()[0].count("leaf") == 8


@pytest.mark.parametrize(
    ("module", "limit"),
    [(tree_reading, "MAX_DEPTH"), (tree_reading, "MAX_NODES"), (formats, "MAX_FILE_SIZE")],
)
def test_too_large_a_model_is_refused(module, limit, monkeypatch, tmp_path):
    hornbeam.train({}, hornbeam.DMatrix(X, y), 1).save_model(tmp_path / "model.ubj")
    monkeypatch.setattr(module, limit, 3)
    with pytest.raises(XGBoostError):
        hornbeam.Booster(model_file=tmp_path / "model.ubj")


def test_more_threads_than_the_limit_mean_the_limit():
    assert thread_count(10**6) == 1024
