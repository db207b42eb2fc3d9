"""Awkward input, from ingestion to predictions and through a model file."""

import warnings
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam as xgb
from hornbeam.data.reading import Request
from hornbeam.dataset.batches import join, read_batch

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


def with_stored_zeros(X):
    matrix = sp.csr_matrix(X + 9)
    matrix.data -= 9
    return matrix


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize("container", [sp.csr_matrix, with_stored_zeros])
def test_stored_and_absent_zeros_predict_alike(kind, container, tmp_path):
    X = np.random.default_rng(0).integers(-1, 2, (400, 4))
    y = 5 * (X[:, 0] == 0) + X[:, 1]
    booster = fit(kind(container(X), y))
    for data in (X, sp.csr_matrix(X), with_stored_zeros(X)):
        assert_allclose(predict(booster, data), y, atol=0.05)
        xgb.DMatrix(data).save_binary(tmp_path / "matrix")
        assert_allclose(booster.predict(xgb.DMatrix(tmp_path / "matrix")), y, atol=0.05)


@pytest.mark.filterwarnings("ignore:This model has float64 offsets")
@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(
    ("start", "step", "n_markers"),
    [(1, 1e-10, 0), (47.6, 1e-7, 5), (2_460_000.5, 1e-4, 0), (-1e7, 0.01, 0), (1_760_000_000, 1, 200)],
)
def test_close_values_stay_apart_at_any_size(kind, container, start, step, n_markers):
    X = np.append(start + step * np.arange(100), [-1] * n_markers)[:, None]
    X, y = container(X), np.arange(len(X)) >= 50
    booster = fit(kind(X, y))
    assert_allclose(predict(booster, X), y, atol=0.01)
    assert_allclose([predict(booster, X[row : row + 1])[0] for row in (49, 50)], [0, 1], atol=0.01)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sp.csr_matrix])
def test_a_few_scattered_rows_keep_the_precision_that_the_model_needs(container):
    X = 47.6 + 1e-7 * np.arange(100)[:, None]
    booster = xgb.train({}, xgb.DMatrix(container(X), np.arange(100) >= 50), 30)
    later = container(np.array([X[49], X[50], [-1], [3], [90]]))
    assert_allclose(predict(booster, later), [0, 1, 0, 0, 1], atol=0.01)


@pytest.mark.parametrize("values", [[1, 2, 3], ["10", "20", "30"]])
def test_category_values_given_as_codes_are_refused(values):
    frame = pd.DataFrame({"c": pd.Categorical(values * 20)})
    booster = fit(xgb.DMatrix(frame, np.arange(60) % 3), 1)
    for dtype in (np.int64, np.float32, np.float64):
        with pytest.raises(ValueError, match="'c' seems to hold the values"):
            booster.inplace_predict(frame.to_numpy().astype(dtype))
    with pytest.raises(ValueError, match="'c' seems to hold the values"):
        booster.predict(xgb.DMatrix(frame.to_numpy(), feature_names=["c"]))
    with pytest.raises(ValueError, match="'c' seems to hold the values"):
        booster.inplace_predict(np.float32([[1]] * 99 + [[values[-1]]]))
    with warnings.catch_warnings(action="error"):
        assert_array_equal(booster.inplace_predict(frame["c"].cat.codes.to_numpy()), predict(booster, frame))


@pytest.mark.parametrize("n_levels", [2, 3, 30, 100])
def test_the_declared_order_does_not_change_the_fit(n_levels):
    rng = np.random.default_rng(0)
    levels, codes = np.arange(n_levels).astype(str), rng.integers(0, n_levels, 1000)
    x = rng.normal(size=1000)
    y = rng.normal(size=n_levels)[codes] + x
    forms = [pd.Categorical(levels[codes], order) for order in (levels, levels[::-1])]
    frames = [pd.DataFrame({"c": form, "x": x}) for form in (levels[codes], *forms)]
    boosters = [fit(xgb.DMatrix(frame, y), 10) for frame in frames]
    for booster in boosters:
        for frame in frames:
            assert_allclose(predict(booster, frame), predict(boosters[0], frames[0]), atol=1e-5)


def test_text_cannot_be_declared_numeric():
    with pytest.raises(ValueError, match="must be 'c' for feature 'c'"):
        xgb.DMatrix(pd.DataFrame({"c": ["a", "b"]}), feature_types=["q"])


def test_labels_for_twice_the_rows_warn():
    with pytest.warns(UserWarning, match="2 targets"):
        xgb.DMatrix(np.eye(3), np.arange(6))


@pytest.mark.parametrize(("name", "value"), [("group", [2, 3]), ("base_margin", np.ones((2, 4)))])
def test_a_setter_that_misfits_the_rows_is_reported_on_use(name, value, tmp_path):
    matrix = xgb.DMatrix(np.eye(4), np.eye(4, 2))
    booster = fit(matrix, 1)
    matrix.set_info(**{name: value})
    assert_array_equal(getattr(matrix, f"get_{name}")().ravel(), np.ravel(value))
    for use in (fit, booster.predict, booster.eval, lambda each: each.save_binary(tmp_path / "matrix")):
        with pytest.raises(ValueError, match=name):
            use(matrix)
    with pytest.raises(ValueError, match=name):
        xgb.DMatrix(np.eye(4), **{name: value})
    matrix.set_info(**{name: []})
    fit(matrix, 1)


def test_feature_weights_follow_reordered_columns():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["a", "b"])
    reordered = xgb.DMatrix(frame[["b", "a"]], feature_weights=[1, 9]).get_dataset()
    assert_array_equal(reordered.conformed(xgb.DMatrix(frame).get_dataset().schema).feature_weights, [9, 1])


def test_approx_leaves_its_cuts_on_the_matrix():
    X = np.arange(40.0)[:, None]
    matrix = xgb.DMatrix(X, X)
    for method, max_bin in [("hist", 8), ("approx", 4), ("hist", 8)]:
        fit(matrix, 1, tree_method=method, max_bin=max_bin)
        assert_array_equal(matrix.get_quantile_cut()[0], [0, max_bin + 1])


def test_batches_are_freed_once_joined():
    batches = [read_batch(Request(), True, data=np.ones((5, 2))) for _ in range(3)]
    held = [weakref.ref(each.reading.table.values) for each in batches]
    reading, _ = join(batches, 1)
    assert reading.table.n_rows == 15
    assert all(each() is None for each in held)


def test_an_iterator_that_forgets_to_return_true():
    class Forgetful(xgb.DataIter):
        def reset(self):
            pass

        def next(self, input_data):
            input_data(data=np.eye(2))

    with pytest.raises(ValueError, match="must return True"):
        xgb.QuantileDMatrix(Forgetful())


def test_continuing_on_new_categories_warns():
    old, new = (xgb.DMatrix(pd.DataFrame({"c": list(text)}), [0, 1, 2]) for text in ("abb", "abc"))
    with warnings.catch_warnings(action="error"):
        booster = xgb.train({}, old, 1, evals=[(new, "new")], verbose_eval=False)
    with pytest.warns(UserWarning, match="'c' has categories that the model lacks"):
        xgb.train({}, new, 1, xgb_model=booster)
