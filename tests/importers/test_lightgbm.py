"""Imported LightGBM models against LightGBM itself."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import hornbeam
from hornbeam.core import XGBoostError
from tests.importers.support import (
    assert_close,
    assert_refused,
    assert_same_estimator,
    awkward_rows,
    classes_from,
    contributions,
    make_rows,
    reloaded,
)

lgb = pytest.importorskip("lightgbm")

SMALL = {"verbose": -1, "num_threads": 1, "num_leaves": 12, "min_data_in_leaf": 3, "min_data_per_group": 5}
EXTRAS = (0.0, -0.0, np.nan, 1e-36, -1e-35, np.inf, -np.inf, 1e100, 11.0, -3.0)


def train(X, y, rounds=6, data=None, **params):
    return lgb.train(SMALL | params, lgb.Dataset(X, y, **(data or {})), rounds)


def rows_for(booster, X, seed=0):
    splits = booster.trees_to_dataframe().query("decision_type == '<='")
    features = splits.split_feature.map(booster.feature_name().index)
    rows = awkward_rows(X, list(zip(features, splits.threshold, strict=True)), seed, EXTRAS)
    rows[:, 4] = np.trunc(rows[:, 4]).clip(-5, 1000)  # codes are whole numbers
    return rows


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    missing=st.sampled_from([{}, {"zero_as_missing": True}, {"use_missing": False}]),
    boosting=st.sampled_from([{}, {"boosting": "dart", "skip_drop": 0, "drop_rate": 0.5}]),
    categorical=st.sampled_from([[], [4]]),
    has_nan=st.booleans(),
)
def test_predictions_and_shap_values_agree(seed, missing, boosting, categorical, has_nan):
    X, y = make_rows(seed, missing=has_nan)
    original = train(X, y, data={"categorical_feature": categorical}, **missing, **boosting)
    imported, rows = hornbeam.import_model(original), rows_for(original, X, seed)
    with np.errstate(over="ignore"):
        narrow = rows.astype(np.float32)
    not_tiny = sparse.csr_matrix(np.where(np.abs(rows) < 1e-30, 0, rows))
    for each in (rows, np.asfortranarray(rows), narrow, not_tiny, pd.DataFrame(rows), rows[:1]):
        assert_close(imported.inplace_predict(each), original.predict(each))
    assert_close(contributions(imported, rows)[:, 0], original.predict(rows, pred_contrib=True))


@pytest.mark.parametrize(
    "objective",
    [
        "l2",
        "l1",
        "huber",
        "fair",
        "quantile",
        "mape",
        "poisson",
        "gamma",
        "tweedie",
        "binary",
        "cross_entropy",
        "multiclass",
        "multiclassova",
        "lambdarank",
        "rank_xendcg",
    ],
)
@pytest.mark.parametrize("boosting", ["gbdt", "rf"])
def test_every_objective(objective, boosting, tmp_path):
    X, signal = make_rows(1)
    n_classes = 3 if objective.startswith("multi") else 1
    y = classes_from(signal, max(n_classes, 2)) + (objective in ("gamma", "mape"))
    params = {"num_class": n_classes, "sigmoid": 0.7, "bagging_freq": 1, "bagging_fraction": 0.7}
    original = train(X, y, 4, {"group": [20] * 20}, objective=objective, boosting=boosting, **params)
    imported, rows = reloaded(hornbeam.import_model(original), tmp_path), rows_for(original, X)
    assert_close(imported.inplace_predict(rows), original.predict(rows))
    scale = (0.7 if objective in ("binary", "multiclassova") else 1) / (4 if boosting == "rf" else 1)
    expected = original.predict(rows[:100], pred_contrib=True).reshape(100, n_classes, -1) * scale
    assert_close(contributions(imported, rows[:100]), expected)


def test_each_row_alone_is_compared_in_float64():
    X, y = make_rows(2)
    X[:, 3] = 0  # without the timestamps, rows could take the quick paths
    original = train(X, y, data={"feature_name": list("abcdef")})
    imported, rows = hornbeam.import_model(original), rows_for(original, X)[:300]
    assert_close(
        np.concatenate([imported.inplace_predict(row[None]) for row in rows]), original.predict(rows)
    )
    assert_close(imported.inplace_predict(rows.tolist()), original.predict(rows))
    records = [dict(zip("abcdef", row, strict=True)) for row in rows.tolist()]
    assert_close(np.concatenate(list(map(imported.inplace_predict, records))), original.predict(rows))
    stored = sparse.csr_matrix(np.where(np.abs(rows) < 1e-30, 0, rows))
    assert_close(imported.inplace_predict(stored), original.predict(stored))


def test_a_matrix_is_exact_or_warns():
    X, y = make_rows(2)
    original = train(X, y)
    imported, rows = hornbeam.import_model(original), rows_for(original, X)
    rows[:, [0, 1, 2, 5]] = rows[:, [0, 1, 2, 5]].clip(-100, 100)  # a matrix keeps large columns unrounded
    rows[:, 3] = rows[:, 3].clip(0, 1e10)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for each in (rows[:500], rows.astype(np.float32), np.tile(X, (5, 1))):
            assert_close(imported.predict(hornbeam.DMatrix(each)), original.predict(each))
    with pytest.warns(UserWarning, match="A DMatrix rounds to float32"):
        imported.predict(pickle.loads(pickle.dumps(hornbeam.DMatrix(rows))))


def test_large_integers_are_rounded_only_in_an_array():
    X = 2**24 + np.random.default_rng(0).integers(0, 40, (400, 1))
    for kind in (np.asarray, pd.DataFrame):
        original = train(kind(X), np.sin(X[:, 0]))
        for each in (X, pd.DataFrame(X)):
            assert_close(hornbeam.import_model(original).inplace_predict(each), original.predict(each))


def make_frame(seed, levels, ordered):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "unit price": rng.normal(size=400),
            "grade": pd.Categorical(
                rng.choice([10, 20, 30], 400), [30, 10, 20][:: 1 - 2 * (seed % 2)], ordered
            ),
            "shop": rng.integers(0, 5, 400),
            "città": pd.Categorical(rng.choice([*levels, None], 400), levels),
        }
    )
    signal = (
        frame["unit price"] + 2 * (frame.grade == 10) + 2 * (frame.shop == 3) + 2 * (frame["città"] == "b")
    )
    return frame, signal


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("categorical", ["auto", ["shop", "città"], ["grade", "shop", "città"]])
def test_frames_with_other_and_unseen_levels(ordered, categorical, tmp_path):
    frame, signal = make_frame(0, ["a", "b", "é"], ordered)
    labels = np.array(["high", "low", "mid"])[classes_from(signal, 3)]
    original = lgb.LGBMClassifier(n_estimators=5, **SMALL).fit(frame, labels, categorical_feature=categorical)
    imported, other = hornbeam.import_model(original), make_frame(1, ["new", "é", "b", "a"], ordered)[0]
    for model in (imported, reloaded(imported, tmp_path)):
        assert_same_estimator(model, original, other)
    expected = original.predict(other, pred_contrib=True).reshape(400, 3, -1)
    assert_close(contributions(imported, other), expected)
    assert_close(imported.get_booster().predict(hornbeam.DMatrix(other)), original.predict_proba(other))
    if categorical == "auto" and not ordered:
        assert_close(imported.predict_proba(other.to_dict("records")), original.predict_proba(other))
    elif ordered:  # the file does not say that the numbers in "grade" are levels
        with pytest.raises(XGBoostError, match="types that they had in training"):
            imported.predict(other.to_dict("records"))
    with pytest.raises(XGBoostError, match=r"categorical"):
        imported.predict(other.assign(grade=other.grade.astype(int)))


@pytest.mark.parametrize(
    ("labels", "objective"),
    [
        ([False, True], None),
        ([3, 8], "multiclass"),
        (np.int8([2, 4, 6]), "multiclassova"),
        (["a", "b"], "xentropy"),
    ],
)
def test_classifiers(labels, objective, tmp_path):
    X, signal = make_rows(3)
    y = np.array(labels)[classes_from(signal, len(labels))]
    more = {"num_class": 2} if objective == "multiclass" else {}
    original = lgb.LGBMClassifier(n_estimators=5, objective=objective, **SMALL, **more).fit(X, y)
    imported = reloaded(hornbeam.import_model(original), tmp_path)
    assert_same_estimator(imported, original, X)
    assert hornbeam.evaluate(imported, X, y).metrics["accuracy"] == pytest.approx(original.score(X, y))
    hornbeam.make_report(imported, X, y).save(tmp_path / "report.html")


def test_regressors_rankers_and_early_stopping():
    X, y = make_rows(4)
    original = lgb.LGBMRegressor(n_estimators=200, learning_rate=1, **SMALL)
    original.fit(
        X[:200], y[:200], eval_X=X[200:], eval_y=y[200:], callbacks=[lgb.early_stopping(3, verbose=False)]
    )
    assert original.best_iteration_ < 200
    ranker = lgb.LGBMRanker(n_estimators=3, **SMALL).fit(X, classes_from(y, 3), group=[20] * 20)
    for each, kind in ((original, hornbeam.XGBRegressor), (ranker, hornbeam.XGBRanker)):
        imported = hornbeam.import_model(each)
        assert type(imported) is kind
        assert_same_estimator(imported, each, X)


def test_a_model_without_splits_and_a_custom_objective():
    X, y = make_rows(5)
    for original in (
        train(X, y, min_data_in_leaf=400),
        train(X, y, objective=lambda at, _: (at - y, y * 0 + 1)),
    ):
        assert_close(hornbeam.import_model(original).inplace_predict(X), original.predict(X))


def test_training_goes_on_from_an_imported_model():
    X, y = make_rows(6)
    original, matrix, history = train(X, y), hornbeam.DMatrix(X, y), {}
    more = hornbeam.train(
        {},
        matrix,
        5,
        evals=[(matrix, "own")],
        evals_result=history,
        xgb_model=hornbeam.import_model(original),
    )
    assert_close(more.inplace_predict(X, iteration_range=(0, 6)), original.predict(X))
    error = np.sqrt(np.mean((more.inplace_predict(X) - y) ** 2))
    assert error == pytest.approx(history["own"]["rmse"][-1], rel=1e-5)
    assert error < np.sqrt(np.mean((original.predict(X) - y) ** 2)) / 2


def test_other_libraries_are_not_given_thresholds_that_they_would_merge(tmp_path):
    imported = hornbeam.import_model(train(*make_rows(7), 20))
    with pytest.warns(UserWarning, match="reads feature 3 in float64"):
        imported.save_model(tmp_path / "model.json")
    pytest.importorskip("xgboost")
    with pytest.raises(XGBoostError, match="reads feature 3 in float64"):
        imported.to_xgboost()


def test_refusals():
    X, y = make_rows(8)
    assert_refused(train(X, y, linear_tree=True), "linear leaves")
    assert_refused(train(X, y, reg_sqrt=True), "reg_sqrt")
    assert_refused(train(X, y > 3, objective="cross_entropy_lambda"), "cross_entropy_lambda")
    custom = lgb.LGBMClassifier(n_estimators=2, objective=lambda y, at: (at - y, at * 0 + 1), **SMALL)
    assert_refused(custom.fit(X, y > 3), "custom")
    mixed = lgb.train(SMALL | {"zero_as_missing": True}, lgb.Dataset(X, y), 20, init_model=train(X, y, 20))
    assert_refused(mixed, "zero_as_missing")
    with pytest.raises(XGBoostError, match="not fitted"):
        hornbeam.import_model(lgb.LGBMRegressor())
