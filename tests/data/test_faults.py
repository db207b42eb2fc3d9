"""Awkward input, from the door to predictions and through a model file."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam as xgb

MATRICES = [xgb.DMatrix, xgb.QuantileDMatrix]


def fit(matrix, rounds=30, **params):
    """A model that has been through its file."""
    return xgb.Booster(model_file=xgb.train(params, matrix, rounds).save_raw())


def predict(booster, data):
    predictions = booster.inplace_predict(data)
    assert_array_equal(booster.predict(xgb.DMatrix(data)), predictions)
    return predictions


@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_either_container_predicts_alike(kind, container):
    X = np.random.default_rng(0).integers(-1, 2, (400, 4))
    y = 5 * (X[:, 0] == 0) + X[:, 1]
    booster = fit(kind(container(X), y))
    assert_array_equal(predict(booster, X), predict(booster, sp.csr_matrix(X)))
    assert_allclose(predict(booster, X), y, atol=0.05)


@pytest.mark.parametrize("kind", MATRICES)
def test_the_marker_survives_saving(kind):
    X = np.random.default_rng(0).integers(0, 9, (400, 1))
    y, marked = X[:, 0], np.where(X == 8, -999, X)
    assert_allclose(predict(fit(kind(marked, y, missing=-999)), marked), y, atol=0.05)


@pytest.mark.filterwarnings("ignore:This model has float64 offsets")
@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize(
    "column", [1_760_000_000 + np.arange(100), pd.date_range("2026-01-31", periods=100, freq="s")]
)
def test_large_neighbours_stay_apart(kind, column):
    frame, y = pd.DataFrame({"t": column}), np.arange(100) >= 50
    booster = fit(kind(frame, y))
    assert_allclose(predict(booster, frame), y, atol=0.01)
    assert_allclose([predict(booster, frame[row : row + 1])[0] for row in (49, 50)], [0, 1], atol=0.01)


@pytest.mark.parametrize("kind", MATRICES)
def test_infinity_odd_names_and_no_rows(kind):
    frame = pd.DataFrame({'a[0] < "é"': [-np.inf, 0, 1, np.inf] * 25})
    booster = fit(kind(frame, [0, 1, 2, 3] * 25))
    assert_allclose(predict(booster, frame[:4]), [0, 1, 2, 3], atol=0.01)
    assert predict(booster, frame[:0]).shape == (0,)


@pytest.mark.parametrize("kind", MATRICES)
def test_categories_agree_with_xgboost_by_value_and_by_code(kind):
    codes = np.random.default_rng(0).integers(0, 6, (300, 2))
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(codes[:, 0], list("zaymxb")), "n": codes[:, 1]})
    booster = fit(kind(frame, codes[:, 0] % 3 + codes[:, 1]))
    expected = predict(booster, frame)
    assert_array_equal(booster.inplace_predict(codes), expected)
    assert_array_equal(predict(booster, pl.DataFrame({"n": codes[:, 1], "c": list(frame["c"])})), expected)
    assert_array_equal(*(booster.inplace_predict({"c": each, "n": 1}) for each in ("new", None)))
    theirs = pytest.importorskip("xgboost", minversion="3.4").Booster(model_file=booster.save_raw())
    for data in (frame, codes):
        assert_allclose(theirs.inplace_predict(data), expected, atol=1e-5)


def test_unsorted_queries_train_like_sorted_ones():
    rng = np.random.default_rng(0)
    X, y, qid = rng.integers(0, 9, (200, 3)), rng.integers(0, 4, 200), np.arange(200) % 10
    order = np.argsort(qid, kind="stable")
    scattered, grouped = (
        fit(xgb.DMatrix(X[rows], y[rows], qid=qid[rows]), 5, objective="rank:ndcg")
        for rows in (slice(None), order)
    )
    assert_array_equal(predict(scattered, X), predict(grouped, X))
