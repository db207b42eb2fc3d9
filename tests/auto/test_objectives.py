"""Objectives, offsets, monotone constraints and class weights."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import hornbeam as xgb
from tests.auto.tables import plane, sales

pytestmark = pytest.mark.usefixtures("hurried")


def claims(objective, n_rows, seed):
    """Features, labels, offsets and the true means."""
    random = np.random.default_rng(seed)
    X, offsets = random.normal(size=(n_rows, 3)), random.uniform(3, 6, n_rows)
    means = np.exp(offsets - 5 + 0.6 * X[:, 0] + (X[:, 1] > 0))
    if objective == "count:poisson":
        return X, random.poisson(means), offsets, means
    shapes = 2 if objective == "reg:gamma" else 2 * random.poisson(means)
    return (
        X,
        1000 * random.gamma(shapes, means / 2 if objective == "reg:gamma" else 0.5),
        offsets,
        1000 * means,
    )


@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize(
    ("objective", "power"), [("count:poisson", 1), ("reg:tweedie", 1.5), ("reg:gamma", 2)]
)
def test_log_links_find_the_mean_and_stay_in_range(objective, power, has_offsets, tmp_path):
    (X, y, offsets, _), (new, truth, later, means) = claims(objective, 2000, 0), claims(objective, 3000, 1)
    given = {"base_margin": later} if has_offsets else {}
    if not has_offsets:
        X, new = np.column_stack([X, offsets]), np.column_stack([new, later])
    model = xgb.AutoRegressor(objective=objective).fit(X, y, base_margin=offsets if has_offsets else None)
    found = model.predict(new, **given)
    deviances = [metrics.mean_tweedie_deviance(truth, each, power=power) for each in (found, means)]
    assert deviances[0] < 1.12 * deviances[1]
    lower, upper = model.predict_interval(new, **given).T
    assert lower.min() > 0 if objective == "reg:gamma" else lower.min() == 0
    assert ((lower <= truth) & (truth <= upper)).mean() == pytest.approx(0.9, abs=0.03)
    values, bias = model.shap_values(new[:9])
    np.testing.assert_allclose(
        np.exp(values.sum(axis=1) + bias + has_offsets * later[:9]), found[:9], rtol=1e-3
    )
    scores = xgb.evaluate(model, new, truth, **given).metrics
    assert scores[model.validation_metric_] == pytest.approx(model.validation_score_, rel=0.1)
    assert model.validation_score_ < model.baseline_score_
    model.save_model(tmp_path / "model.json")
    for copy in (xgb.load_estimator(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(copy.predict_interval(new, **given).T, [lower, upper])
    np.testing.assert_allclose(
        model.get_booster().inplace_predict(model.transform(new), **given), found, rtol=1e-3
    )


def test_absolute_error_ignores_outliers():
    (X, y), (new, truth) = plane(1000), plane(500, 1, noise=0)
    y[::10] += 1000
    model = xgb.AutoRegressor(objective="reg:absoluteerror").fit(X, y)
    assert np.abs(model.predict(new) - truth).mean() < 0.4
    assert model.validation_score_ == pytest.approx(np.abs(model.held_out_predictions_ - y).mean(), rel=1e-4)


@pytest.mark.parametrize("levels", [0.9, [0.1, 0.5, 0.9]])
def test_quantiles_have_their_share_of_rows_below_them(levels, tmp_path):
    (X, y), (new, truth) = plane(1500, noise=1), plane(3000, 1, noise=1)
    xgb.AutoRegressor(objective="reg:quantileerror", quantile_alpha=levels).fit(X, y).save_model(
        tmp_path / "model.ubj"
    )
    model = xgb.load_estimator(tmp_path / "model.ubj")
    found = model.predict(new).reshape(3000, -1)
    np.testing.assert_allclose((truth[:, None] < found).mean(axis=0), levels, atol=0.04)
    assert (np.diff(found) >= 0).all()
    assert model.quantile_alpha == levels
    assert model.score(new, truth) > 0.5
    lower, upper = model.predict_interval(new).T
    assert ((lower <= truth) & (truth <= upper)).mean() == pytest.approx(0.9, abs=0.03)
    assert "quantile" in xgb.make_report(model, new[:50], truth[:50]).evaluation.metrics


def test_an_offset_is_taken_off_a_squared_error_exactly():
    X, y = plane(300)
    y, offsets = np.rint(y * 64) / 64, 1e9 + 1e6 * np.arange(300)
    model, plain = xgb.AutoRegressor().fit(X, y + offsets, base_margin=offsets), xgb.AutoRegressor().fit(X, y)
    np.testing.assert_allclose(model.predict(X, base_margin=offsets) - offsets, plain.predict(X), atol=1e-4)
    np.testing.assert_allclose(model.held_out_predictions_ - offsets, plain.held_out_predictions_, atol=1e-4)
    with pytest.raises(ValueError, match="trained with a base_margin"):
        model.predict(X)
    with pytest.raises(ValueError, match="trained without a base_margin"):
        plain.predict(X, base_margin=offsets)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_adds_to_its_offsets(n_classes):
    random = np.random.default_rng(0)
    X, known = random.normal(size=(2000, 3)), 2 * random.normal(size=(2000, n_classes))
    margins = known + X[:, :n_classes]
    y, offsets = (margins + random.gumbel(size=known.shape)).argmax(axis=1), known + 4 * np.arange(n_classes)
    offsets = offsets if n_classes > 2 else offsets[:, 1] - offsets[:, 0]
    model = xgb.AutoClassifier().fit(X[:1000], y[:1000], base_margin=offsets[:1000])
    best = metrics.log_loss(y[1000:], (np.exp(margins) / np.exp(margins).sum(axis=1, keepdims=True))[1000:])
    assert metrics.log_loss(y[1000:], model.predict_proba(X[1000:], base_margin=offsets[1000:])) < 1.1 * best
    assert model.validation_score_ == pytest.approx(metrics.log_loss(y[:1000], model.held_out_predictions_))


@pytest.mark.parametrize(
    "model",
    [
        xgb.AutoRegressor(),
        xgb.AutoRegressor(objective="count:poisson", time_column="day"),
        xgb.AutoRegressor(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8]),
        xgb.AutoClassifier(),
    ],
)
def test_constraints_hold_against_the_data_and_through_derived_features(model):
    X, y = sales(700)  # which rises with the price, and at weekends
    y = y > 1 if isinstance(model, xgb.AutoClassifier) else np.abs(y + 3 + X.noise)
    model.set_params(monotone_constraints={"price": -1, "day": 1, "noise": 1}).fit(X, y)
    grids = {"price": np.linspace(3, -3, 60), "day": pd.date_range("2024-05-01", periods=60)}
    for name, grid in (grids | {"noise": np.linspace(-3, 3, 60)}).items():
        rows = X.iloc[np.arange(20).repeat(60)].assign(**{name: np.tile(grid, 20)})
        assert (np.diff(model.predict(rows, output_margin=True).reshape(20, 60, -1), axis=1) >= 0).all()
    assert model.validation_score_ < model.baseline_score_


def test_class_weights_are_sample_weights(tmp_path):
    X, y = plane(300, noise=2)
    y = np.where(y > 2, "rare", "usual")
    model = xgb.AutoClassifier(class_weight={"rare": 4}).fit(X, y)
    expected = xgb.AutoClassifier().fit(X, y, np.where(y == "rare", 4, 1))
    np.testing.assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    model.save_model(tmp_path / "model.json")
    assert xgb.load_estimator(tmp_path / "model.json").class_weight == {"rare": 4}
    balanced = xgb.AutoClassifier(class_weight="balanced").fit(X, y)
    assert balanced.baseline_score_ == pytest.approx(np.log(2), rel=1e-3)


def test_a_pickle_from_before_these_parameters_gets_their_defaults():
    old = xgb.AutoRegressor.__new__(xgb.AutoRegressor)
    names = ("time_limit", "validation_fraction", "random_state", "n_jobs", "progress_bar")
    old.__setstate__({name: getattr(xgb.AutoRegressor(), name) for name in names})
    assert old.get_params() == xgb.AutoRegressor().get_params()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (xgb.AutoRegressor(objective="rank:ndcg"), {}, "is one of"),
        (xgb.AutoRegressor(objective="reg:gamma"), {}, "positive"),
        (xgb.AutoRegressor(objective="reg:quantileerror"), {}, "quantile_alpha"),
        (xgb.AutoRegressor(quantile_alpha=0.5), {}, "needs objective"),
        (xgb.AutoRegressor(monotone_constraints={"shop": 1}), {}, "categorical"),
        (xgb.AutoRegressor(monotone_constraints={"size": 1}), {}, "'size'"),
        (xgb.AutoRegressor(), {"base_margin": np.zeros((60, 2))}, "Invalid shape"),
        (xgb.AutoRegressor(), {"base_margin": np.zeros(60), "eval_set": [sales(9)]}, "base_margin_eval_set"),
        (xgb.AutoClassifier(objective="binary:logistic"), {}, "For 3 classes"),
        (xgb.AutoClassifier(monotone_constraints={"price": 1}), {}, "two classes"),
        (xgb.AutoClassifier(class_weight="even"), {}, "balanced"),
    ],
)
def test_what_cannot_work_raises(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(sales(60)[0], np.arange(60) % 3, **arguments)
