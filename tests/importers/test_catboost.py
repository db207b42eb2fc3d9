"""Imported CatBoost models against CatBoost itself."""

import itertools
import json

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

cb = pytest.importorskip("catboost")

SMALL = {"iterations": 5, "depth": 4, "verbose": 0, "thread_count": 1, "allow_writing_files": False}


def forms_of(original, folder):
    """The model imported as an object, and from each of its formats."""
    yield hornbeam.import_model(original)
    for kind in ("cbm", "json"):
        original.save_model(str(path := folder / f"original.{kind}"), format=kind)
        yield reloaded(hornbeam.import_model(path), folder)


def own_contributions(original, X):
    values = original.get_feature_importance(cb.Pool(X), type="ShapValues", thread_count=1)
    return values.reshape(len(X), -1, X.shape[1] + 1)


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise", "Lossguide"])
@settings(max_examples=5, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), nan_mode=st.sampled_from(["Min", "Max"]), n_classes=st.integers(1, 3))
def test_predictions_and_shap_values_agree(tmp_path_factory, policy, seed, nan_mode, n_classes):
    X, signal = make_rows(seed)
    kind = cb.CatBoostRegressor if n_classes == 1 else cb.CatBoostClassifier
    original = kind(grow_policy=policy, nan_mode=nan_mode, **SMALL)
    original.fit(X, signal if n_classes == 1 else classes_from(signal, n_classes))
    splits = [(feature, each) for feature, borders in original.get_borders().items() for each in borders]
    rows = awkward_rows(X, splits, seed, (0.0, np.nan, np.inf, -np.inf))
    for imported in forms_of(original, tmp_path_factory.mktemp("models")):
        for each in (rows, rows.astype(np.float32), sparse.csr_matrix(rows)):
            assert_same_estimator(imported, original, each)
        if policy == "SymmetricTree":
            assert_close(contributions(imported, rows[:200]), own_contributions(original, rows[:200]))


def expected_value(node, row, known):
    """The mean and the total weight of a JSON tree's leaves, if only the `known` features are."""
    if "split" not in node:
        return node["value"], node["weight"]
    values, weights = np.transpose([expected_value(node[side], row, known) for side in ("left", "right")])
    feature, border = node["split"]["float_feature_index"], node["split"]["border"]
    mean = values[int(row[feature] > border)] if feature in known else np.average(values, weights=weights)
    return mean, weights.sum()


def test_shap_values_of_other_trees_are_shapley_values(tmp_path):
    """CatBoost's own are not always, for these trees. So the reference is the definition."""
    X, signal = make_rows(0, missing=False)
    X = X[:, :3].astype(np.float32)
    original = cb.CatBoostRegressor(grow_policy="Lossguide", **SMALL).fit(X, signal)
    original.save_model(str(path := tmp_path / "model.json"), format="json")
    expected, orders = np.zeros((5, 3)), list(itertools.permutations(range(3)))
    for tree, row, order in itertools.product(json.loads(path.read_text())["trees"], range(5), orders):
        steps = np.diff([expected_value(tree, X[row], order[:count])[0] for count in range(4)])
        expected[row, order] += steps / len(orders)
    assert_close(contributions(hornbeam.import_model(original), X[:5])[:, 0, :-1], expected)


@pytest.mark.parametrize(
    "loss",
    [
        "MAE",
        "MAPE",
        "Quantile:alpha=0.8",
        "Huber:delta=1",
        "Lq:q=3",
        "Expectile:alpha=0.3",
        "LogCosh",
        "Poisson",
        "Tweedie:variance_power=1.2",
        "MultiRMSE",
        "MultiQuantile:alpha=0.9,0.1",
        "LogLinQuantile",
        "Cox",
    ],
)
def test_regression_losses(loss, tmp_path):
    X, signal = make_rows(1)
    y = np.exp(signal / 5)
    original = cb.CatBoostRegressor(loss_function=loss, **SMALL)
    original.fit(X, np.column_stack([y, -y]) if loss == "MultiRMSE" else y)
    for imported in forms_of(original, tmp_path):
        assert_same_estimator(imported, original, X)


@pytest.mark.parametrize(
    ("labels", "loss"),
    [
        (["no", "yes"], "Logloss"),
        ([False, True], "Logloss"),
        ([2.0, 10.0], "Logloss"),
        ([0, 1], "CrossEntropy"),
        ([0, 1], "Focal:focal_alpha=0.3;focal_gamma=2"),
        ([3, 20], "MultiClass"),
        (["b", "10", "9"], "MultiClass"),
        ([3, 20, 100], "MultiClassOneVsAll"),
    ],
)
def test_classifiers(labels, loss, tmp_path):
    X, signal = make_rows(2)
    frame, y = (
        pd.DataFrame(X, columns=[*"abcde", "unit price"]),
        np.array(labels)[classes_from(signal, len(labels))],
    )
    original = cb.CatBoostClassifier(loss_function=loss, **SMALL).fit(frame, y)
    for imported in forms_of(original, tmp_path):
        assert imported.classes_.tolist() == sorted(labels)
        assert_close(imported.predict_proba(frame.iloc[:, ::-1]), original.predict_proba(frame))
        assert imported.predict(frame).tolist() == original.predict(frame).ravel().tolist()
    hornbeam.make_report(imported, frame, y).save(tmp_path / "report.html")


def test_several_labels_rankers_and_scaled_models(tmp_path):
    X, signal = make_rows(3)
    labels = np.column_stack([signal > 2, signal < 4]).astype(int)
    original = cb.CatBoostClassifier(loss_function="MultiLogloss", **SMALL).fit(X, labels)
    assert_close(hornbeam.import_model(original).predict_proba(X), original.predict_proba(X))
    assert (hornbeam.import_model(original).predict(X) == original.predict(X)).all()

    ranker = cb.CatBoostRanker(**SMALL).fit(X, classes_from(signal, 2), group_id=np.arange(400) // 20)
    scaled = cb.CatBoostRegressor(**SMALL, ignored_features=[1]).fit(X, signal)
    scaled.set_scale_and_bias(-2.5, [7])
    stumps = cb.CatBoostRegressor(**SMALL | {"depth": 0}).fit(X, signal)
    for each in (ranker, scaled, stumps):
        for imported in forms_of(each, tmp_path):
            assert_same_estimator(imported, each, X)
    assert isinstance(hornbeam.import_model(ranker), hornbeam.XGBRanker)


@pytest.mark.parametrize("labels", [[1, 0], ["z", "a", "m"]])
def test_classes_keep_the_order_of_their_weights(labels, tmp_path):
    X, signal = make_rows(3)
    y = np.array(labels)[classes_from(signal, len(labels))]
    original = cb.CatBoostClassifier(class_weights=dict.fromkeys(labels, 2), **SMALL).fit(X, y)
    assert original.classes_.tolist() == labels
    for imported in forms_of(original, tmp_path):
        assert_same_estimator(imported, original, X)
        assert hornbeam.evaluate(imported, X, y).metrics["accuracy"] == pytest.approx(original.score(X, y))


def test_importances_are_catboosts_own():
    X, signal = make_rows(4)
    original = cb.CatBoostRegressor(**SMALL | {"depth": 1, "iterations": 30}).fit(X, signal)
    imported = hornbeam.import_model(original).set_params(importance_type="total_gain")
    np.testing.assert_allclose(100 * imported.feature_importances_, original.feature_importances_, atol=1e-3)


def test_refusals(tmp_path):
    X, signal = make_rows(5)
    frame = pd.DataFrame({"x": X[:, 0], "shop": classes_from(signal, 9)})
    original = cb.CatBoostRegressor(**SMALL).fit(frame, signal, cat_features=["shop"])
    original.save_model(str(path := tmp_path / "model.json"), format="json")
    for each in (original, path):
        assert_refused(each, "categorical features.*counters")
    uncertain = cb.CatBoostRegressor(loss_function="RMSEWithUncertainty", **SMALL)
    assert_refused(uncertain.fit(X, signal), "RMSEWithUncertainty")
    y = classes_from(signal, 3)
    assert_refused(cb.CatBoostClassifier(classes_count=5, **SMALL).fit(X, y), "never saw")
    moved = cb.CatBoostClassifier(**SMALL).fit(X, y > 0)
    moved.set_probability_threshold(0.8)
    assert_refused(moved, "probability threshold")
    with pytest.raises(XGBoostError, match="not fitted"):
        hornbeam.import_model(cb.CatBoostRegressor())
