"""Imported scikit-learn models against scikit-learn itself."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import is_classifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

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

HISTOGRAM = [ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier]
BOOSTING = [ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier]
FORESTS = [
    ensemble.RandomForestRegressor,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.ExtraTreesClassifier,
    tree.DecisionTreeClassifier,
]


def fit(kind, X, signal, n_classes=2, **params):
    model = kind(random_state=0, **params)
    model.set_params(**{name: 6 for name in ("max_iter", "n_estimators") if name in model.get_params()})
    labels = np.array(["a", "b", "c"])[classes_from(signal, n_classes)]
    return model.fit(X, labels if is_classifier(model) else signal)


def splits_of(model):
    if hasattr(model, "_predictors"):
        nodes = np.concatenate([each.nodes for of_round in model._predictors for each in of_round])
        return nodes[nodes["is_leaf"] == 0][["feature_idx", "num_threshold"]].tolist()
    trees = [each.tree_ for each in np.array(getattr(model, "estimators_", [model]), object).flat]
    return [pair for each in trees for pair in zip(each.feature, each.threshold, strict=True)]


@pytest.mark.parametrize("kind", HISTOGRAM + BOOSTING + FORESTS)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), n_classes=st.sampled_from([2, 3]), has_nan=st.booleans())
def test_predictions_agree(kind, seed, n_classes, has_nan):
    X, signal = make_rows(seed, missing=has_nan and kind not in BOOSTING)
    original = fit(kind, X, signal, n_classes)
    extras = [0.0] + [np.nan] * (kind not in BOOSTING) + [np.inf, -np.inf] * (kind in HISTOGRAM)
    imported, rows = hornbeam.import_model(original), awkward_rows(X, splits_of(original), seed, extras)
    for each in (X, rows, rows.astype(np.float32), rows[:1]):
        assert_same_estimator(imported, original, each)
    if kind not in HISTOGRAM:
        assert_same_estimator(imported, original, sparse.csr_matrix(np.nan_to_num(rows)))


@pytest.mark.parametrize(
    ("kind", "params"),
    [(HISTOGRAM[0], {"loss": loss}) for loss in ("absolute_error", "poisson", "gamma")]
    + [(HISTOGRAM[0], {"loss": "quantile", "quantile": 0.8}), (BOOSTING[1], {"loss": "exponential"})]
    + [(BOOSTING[0], {"loss": loss}) for loss in ("absolute_error", "huber", "quantile")]
    + [(BOOSTING[1], {"init": "zero"}), (FORESTS[0], {"criterion": "poisson"})]
    + [(HISTOGRAM[1], {"class_weight": {0: 1e-7, 1: 1}}), (FORESTS[1], {"class_weight": {"a": 0.1, "b": 1}})],
)
def test_losses_and_files(kind, params, tmp_path):
    X, signal = make_rows(1, missing=False)
    original = fit(kind, X, np.exp(signal / 3), **params)
    assert_same_estimator(reloaded(hornbeam.import_model(original), tmp_path), original, X)


@pytest.mark.parametrize("kind", HISTOGRAM + BOOSTING + FORESTS)
def test_shap_values_agree_with_the_shap_library(kind):
    shap = pytest.importorskip("shap")
    X, signal = make_rows(2, 150, missing=False)
    X = X.astype(np.float32)
    original = fit(kind, X, signal)
    expected = shap.TreeExplainer(original).shap_values(X[:20])
    expected = expected.reshape(20, X.shape[1], -1).transpose(0, 2, 1)
    assert_close(contributions(hornbeam.import_model(original), X[:20])[..., :-1], expected)


def make_frame(seed, cities, sizes):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.normal(size=400), "city": rng.choice(cities, 400), "size": rng.choice(sizes, 400)}
    frame = pd.DataFrame(columns).astype({"city": "category"})
    frame.loc[::9, "city"] = np.nan
    return frame, frame.x + 2 * (frame.city == "b") + 3 * frame.city.isna() + 2 * (frame["size"] == sizes[1])


@pytest.mark.parametrize("kind", HISTOGRAM + FORESTS[::3])
@pytest.mark.parametrize("sizes", [[0, 1, 2, 3], [-5, 10, 2**24 + 1, 2**24], [0.1, 2.5, 7.0, np.nan]])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_categories_are_matched_by_value(kind, sizes, tmp_path):
    if "categorical_features" not in kind().get_params():
        pytest.skip("This version of scikit-learn has no categorical features here.")
    frame, signal = make_frame(0, list("abcd"), sizes)
    original = fit(kind, frame, signal, categorical_features=["city", "size"])
    imported, other = (
        reloaded(hornbeam.import_model(original), tmp_path),
        make_frame(1, list("bdeA"), [*sizes, 4])[0],
    )
    for each in (frame, other, other.astype({"size": "category", "city": "str"})):
        assert_same_estimator(imported, original, each)
    assert_close(
        contributions(imported, other[other.columns[::-1]])[..., 2::-1],
        contributions(imported, other)[..., :3],
    )

    array = frame[["x", "size"]].to_numpy()
    original = fit(kind, array, signal, categorical_features=[1])
    assert_same_estimator(hornbeam.import_model(original), original, np.vstack([array, array + 0.5]))


def test_a_forest_breaks_ties_as_the_original_and_cannot_be_trained(tmp_path):
    X = make_rows(3)[0]
    y = np.random.default_rng(0).integers(2, size=len(X))
    original, rows = ensemble.RandomForestClassifier(30, random_state=0).fit(X, y), make_rows(4)[0]
    assert (original.predict_proba(rows) == 0.5).any()
    imported = hornbeam.import_model(original)
    assert_same_estimator(imported, original, rows)
    assert hornbeam.evaluate(imported, X, y).metrics["accuracy"] == original.score(X, y)
    hornbeam.make_report(imported, X, y).save(tmp_path / "report.html")
    with pytest.raises(XGBoostError, match="multi:average cannot be trained"):
        hornbeam.XGBClassifier().fit(X, y, xgb_model=imported)


def test_several_targets_and_a_single_class():
    X, signal = make_rows(5)
    for original in (
        fit(FORESTS[0], X, np.column_stack([signal, -signal])),
        FORESTS[1](3).fit(X, ["a"] * len(X)),
    ):
        assert_same_estimator(hornbeam.import_model(original), original, X)


def test_refusals():
    X, signal = make_rows(6, missing=False)
    assert_refused(fit(BOOSTING[0], X, signal, init=LinearRegression()), "init.*LinearRegression")
    assert_refused(FORESTS[1](2).fit(X, X[:, :2] > 0), "several targets")
    with pytest.raises(XGBoostError, match="not fitted"):
        hornbeam.import_model(HISTOGRAM[0]())
    for model, words in [
        (make_pipeline(FORESTS[0]()), "last step"),
        (ensemble.AdaBoostRegressor(), "AdaBoostRegressor cannot be imported"),
        (hornbeam.XGBRegressor(), "need no importing"),
        (None, "not a NoneType"),
    ]:
        with pytest.raises(TypeError, match=words):
            hornbeam.import_model(model)
