"""Inputs on which boosting libraries go wrong, through the estimators with default settings."""

import errno
import multiprocessing
import os

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.metrics import r2_score

import hornbeam as xgb


def reloaded(model, folder):
    model.save_model(folder / "model.json")
    loaded = type(model)()
    loaded.load_model(folder / "model.json")
    return loaded


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_dense_and_sparse_rows_predict_the_same(container, X):
    X = np.round(X).clip(-1, 1)
    y = 5 * (X[:, 0] == 0) + X[:, 1]
    model = xgb.XGBRegressor().fit(container(X), y)
    np.testing.assert_array_equal(model.predict(X), model.predict(sparse.csr_array(X)))
    np.testing.assert_array_equal(model.apply(X), model.apply(sparse.csr_array(X)))
    assert model.score(X, y) > 0.99


def test_columns_are_checked_and_matched_by_name(X, y):
    frame = pd.DataFrame(np.round(X), columns=list("abcd"))
    model = xgb.XGBRegressor(n_estimators=5).fit(frame, y)
    for method in (model.predict, model.apply):
        np.testing.assert_array_equal(method(frame[list("dcba")]), method(frame))
        with pytest.raises(ValueError, match=r"\bd\b"):
            method(frame[list("abc")])
        with pytest.raises(ValueError, match="'b'"):
            method(frame.astype({"b": int}).astype({"b": "category"}))
    with pytest.raises(ValueError, match="number of features"):
        xgb.XGBRegressor().fit(X, y, eval_set=[(X[:, :3], y)])


def test_predicting_without_the_base_margin_gives_a_rate(X, tmp_path):
    exposure, rate = np.exp(5 + X[:, 3]), np.exp(X[:, 0] / 2)
    model = xgb.XGBRegressor(objective="count:poisson").fit(X, rate * exposure, base_margin=np.log(exposure))
    assert r2_score(rate, reloaded(model, tmp_path).predict(X)) > 0.95


@pytest.mark.parametrize("scale", [1e-5, 1e19])
def test_label_units_do_not_matter(scale, X, y):
    def held_out(labels):
        return xgb.XGBRegressor().fit(X[:300], labels[:300]).score(X[300:], labels[300:])

    assert held_out(y * scale) == pytest.approx(held_out(y), abs=0.01)


def test_labels_that_float32_merges_are_refused(X, y):
    with pytest.raises(ValueError, match="float32"):
        xgb.XGBRegressor().fit(X, y + 1e9)


def test_one_huge_label_does_not_hide_the_rest():
    X = np.random.default_rng(0).standard_normal((40_000, 2))
    y = 2 * X[:, 0]
    X[0, 1], y[0] = np.nan, 1e8
    auto, double = (
        xgb.XGBRegressor(histogram_precision=precision).fit(X, y).score(X[1:], y[1:])
        for precision in ("auto", "double")
    )
    assert auto == pytest.approx(double, abs=0.01)


@pytest.mark.parametrize("weights", [np.full(400, 1 / 400), np.logspace(-6, 6, 400)])
def test_weight_units_do_not_matter(weights, X, y):
    for model, labels in ((xgb.XGBRegressor(), y), (xgb.XGBClassifier(), y > 0)):
        assert model.fit(X, labels, sample_weight=weights).score(X, labels, sample_weight=weights) > 0.99


@pytest.mark.parametrize(
    "column",
    [
        1_760_000_000 + np.arange(100),
        20_260_101 + np.arange(100),
        np.datetime64("2026-01-31T00:00:00") + np.arange(100),
    ],
)
def test_neighbouring_large_values_stay_apart(column, tmp_path):
    frame, labels = pd.DataFrame({"when": column}), np.arange(100) >= 50
    model = xgb.XGBClassifier(n_estimators=5).fit(frame, labels)
    with pytest.warns(UserWarning, match="offset"):
        loaded = reloaded(model, tmp_path)
    assert model.score(frame, labels) == loaded.score(frame, labels) == 1


def test_a_noise_category_is_not_memorised():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=4000), "noise": pd.Categorical(rng.integers(500, size=4000))})
    y = frame.x + rng.normal(size=4000)
    with_noise, without = (
        xgb.XGBRegressor().fit(each[:2000], y[:2000]).score(each[2000:], y[2000:])
        for each in (frame, frame[["x"]])
    )
    assert with_noise > without - 0.04


def test_a_metric_that_is_nan_raises(X, y):
    model = xgb.XGBRegressor(eval_metric=lambda truth, predicted: np.nan, early_stopping_rounds=2)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, y, eval_set=[(X, y)], verbose=False)


def test_one_early_stopping_serves_two_fits(X, codes):
    model = xgb.XGBClassifier(callbacks=[xgb.callback.EarlyStopping(rounds=3, save_best=True)])
    rows = {"X": X[:300], "y": codes[:300] + 5, "eval_set": [(X[300:], codes[300:] + 5)], "verbose": False}
    first = model.fit(**rows).predict_proba(X)
    np.testing.assert_array_equal(model.fit(**rows).predict_proba(X), first)
    assert model.classes_.tolist() == [5, 6, 7]


def test_resuming_from_a_file_equals_one_run(X, y, tmp_path):
    first = reloaded(xgb.XGBRegressor(n_estimators=5, subsample=0.5, random_state=3).fit(X, y), tmp_path)
    whole = xgb.XGBRegressor(n_estimators=10, subsample=0.5, random_state=3).fit(X, y)
    np.testing.assert_array_equal(
        first.fit(X, y, xgb_model=tmp_path / "model.json").predict(X), whole.predict(X)
    )


def test_an_unknown_parameter_warns_even_when_silenced(X, y):
    with pytest.warns(UserWarning, match="num_leaves"):
        xgb.XGBRegressor(n_estimators=1, num_leaves=3, verbosity=0).fit(X, y)


@pytest.mark.parametrize(
    "make_frame", [pd.DataFrame, lambda columns: pl.DataFrame(columns).cast({"é [<'": pl.Categorical})]
)
def test_text_columns_with_any_name_and_unseen_values(make_frame):
    words = np.array(["a", "b", "c"])[np.arange(300) % 3]
    frame = make_frame({"é [<'": words.tolist()})
    model = xgb.XGBClassifier(n_estimators=5).fit(frame, words)
    assert model.score(frame, words) == 1
    unseen, absent = (model.predict_proba(make_frame({"é [<'": [value]})) for value in ("z", None))
    np.testing.assert_array_equal(unseen, absent)
    assert model.predict(frame[:0]).shape == (0,)


def test_infinite_features_and_any_memory_layout(X, y):
    X[y.argmax(), 0] = np.inf
    expected = xgb.XGBRegressor(n_estimators=20).fit(X, y).predict(X)
    assert r2_score(y, expected) > 0.99
    for same in (np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], np.broadcast_to(X, X.shape)):
        np.testing.assert_array_equal(xgb.XGBRegressor(n_estimators=20).fit(same, y).predict(same), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fitting_in_a_forked_child(X, y):
    model = xgb.XGBRegressor(n_estimators=2, n_jobs=2).fit(X, y)
    child = multiprocessing.get_context("fork").Process(target=model.fit, args=(X, y), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_failed_save_and_a_damaged_file_lose_nothing(X, y, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = reloaded(xgb.XGBRegressor(n_estimators=2).fit(X, y), tmp_path)
    path, expected = tmp_path / "model.json", model.predict(X)
    saved = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((OSError, ValueError), match="space"):
        xgb.XGBRegressor(n_estimators=3).fit(X, y).save_model(path)
    assert path.read_bytes() == saved
    with pytest.raises(xgb.core.XGBoostError):
        model.load_model(bytearray(saved[: len(saved) // 2]))
    np.testing.assert_array_equal(model.predict(X), expected)
