"""Objectives learn whatever the units of the labels and weights."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

import hornbeam as xgb
from hornbeam.objectives import OBJECTIVES
from hornbeam.runtime.threads import ThreadPool
from tests.objectives.support import gradients_of, make_targets, objective_for, score_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
Y = 2 * X[:, 0] + X[:, 1] + 0.1 * RNG.normal(size=400)
AMOUNTS = np.exp(Y / 3)
WITH_UNITS = sorted(
    name
    for name in OBJECTIVES
    if name.startswith(("reg:", "count:", "survival:aft")) and name != "reg:logistic"
)


def fitted(name, labels, weight=None, **params):
    """Predictions for the training rows, after a fit that stops when its metric stalls."""
    bounds = {"label_lower_bound": labels, "label_upper_bound": labels} if name == "survival:aft" else {}
    matrix = xgb.DMatrix(X, labels, weight=weight, **bounds)
    levels = {"reg:quantileerror": {"quantile_alpha": 0.5}, "reg:expectileerror": {"expectile_alpha": 0.5}}
    params = {"objective": name, "nthread": 1} | levels.get(name, {}) | params
    watching = {"evals": [(matrix, "rows")], "early_stopping_rounds": 5, "verbose_eval": False}
    predictions = xgb.train(params, matrix, 50, **watching).predict(matrix).astype(float)
    return predictions[:, 0] if name == "reg:normal" else predictions


@pytest.mark.parametrize("name", WITH_UNITS)
def test_labels_of_any_scale_are_learned(name):
    for labels in (AMOUNTS * 1e-5, AMOUNTS, AMOUNTS * 1e3, AMOUNTS * 1e19, Y + 100):
        for weight in (None, np.full(400, 1e-6), np.full(400, 1e6)):
            assert r2_score(labels, fitted(name, labels, weight)) > 0.9, (labels[0], weight)


@pytest.mark.parametrize("weight", [1e-6, 1e6])
@pytest.mark.parametrize("name", sorted(OBJECTIVES.keys() - WITH_UNITS))
def test_weights_of_any_scale_are_learned_from(name, weight):
    is_ranking, is_cox = name.startswith("rank:"), name == "survival:cox"
    rows = {"group": [20] * 20, "weight": [weight] * 20} if is_ranking else {"weight": [weight] * 400}
    matrix = xgb.DMatrix(X, 1 / AMOUNTS if is_cox else Y > 0, **rows)
    booster = xgb.train({"objective": name, "num_class": 2 * name.startswith("multi:")}, matrix, 20)
    margins = booster.predict(matrix, output_margin=True, strict_shape=True)[:, -1]
    assert np.corrcoef(margins, Y)[0, 1] > 0.75


@pytest.mark.parametrize("name", ["reg:gamma", "survival:cox"])
def test_heavy_weights_do_not_make_noisy_fits_diverge(name):
    matrix = xgb.DMatrix(X, np.random.default_rng(1).exponential(AMOUNTS), weight=np.full(400, 1e6))
    assert np.isfinite(xgb.train({"objective": name}, matrix, 100).predict(matrix)).all()


def test_tiny_shares_are_learned():
    assert r2_score(AMOUNTS * 1e-5, fitted("reg:logistic", AMOUNTS * 1e-5)) > 0.9


@pytest.mark.parametrize("name", ["count:poisson", "reg:tweedie", "reg:logistic"])
def test_rare_events_and_rates_with_exposures_keep_the_usual_penalties(name):
    for labels, weight in ((Y > 5.5, None), (AMOUNTS * 1e-5, np.full(400, 1e6))):
        explicit = fitted(name, labels, weight, reg_lambda=1, min_child_weight=1)
        np.testing.assert_array_equal(fitted(name, labels, weight), explicit)


@pytest.mark.parametrize("prices", [2e5 + 3e4 * Y, np.exp(12 + Y / 3), np.maximum(Y - 2, 0) * 1e4])
def test_squared_log_error_learns_prices(prices):
    assert r2_score(prices, fitted("reg:squaredlogerror", prices)) > 0.9


@pytest.mark.parametrize("distribution", ["normal", "logistic", "extreme"])
def test_failure_times_do_not_overshoot(distribution):
    for times in (AMOUNTS * scale for scale in (1e-5, 3e-3, 50, 300, 5e3, 1e5)):
        assert r2_score(times, fitted("survival:aft", times, aft_loss_distribution=distribution)) > 0.9


@pytest.mark.parametrize("scale", [1e-5, 0.01, 1, 1e19])
def test_gaps_between_expectiles_follow_the_noise(scale):
    is_noisy = X[:, 1] > 0
    labels = np.where(is_noisy, 3, 0.3) * np.random.default_rng(1).normal(size=400) * scale
    gaps = np.diff(fitted("reg:expectileerror", labels, expectile_alpha=[0.1, 0.9], max_depth=1))
    assert gaps[is_noisy].mean() > 3 * gaps[~is_noisy].mean()


def test_expectiles_closer_than_a_model_can_hold_are_refused():
    with pytest.raises(ValueError, match="spread"):
        fitted("reg:expectileerror", Y * 1e-8, expectile_alpha=[0.1, 0.9])


def test_tied_times_teach_cox_nothing_about_the_order_of_rows():
    position, times = np.arange(400)[:, None], np.arange(400) % 3 + 1
    hazards = (
        xgb.XGBRegressor(objective="survival:cox", max_depth=1, n_estimators=30)
        .fit(position, times)
        .predict(position)
    )
    assert hazards[:100].mean() == pytest.approx(hazards[-100:].mean(), rel=0.1)


@pytest.mark.parametrize(
    ("name", "metric"), [("reg:pseudohubererror", "mphe"), ("reg:squaredlogerror", "rmsle")]
)
def test_the_intercept_minimises_the_loss(name, metric):
    targets = make_targets(100 + np.exp(Y), np.exp(X[:, 2]))
    best = objective_for({"objective": name}).estimate_base_score(targets, ThreadPool(1))[0]
    below, here, above = (score_of(metric, {}, targets, np.full(400, best + d)) for d in (-0.1, 0, 0.1))
    assert here < min(below, above)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize(
    "name",
    [
        "squarederror",
        "squaredlogerror",
        "pseudohubererror",
        "absoluteerror",
        "quantileerror",
        "expectileerror",
        "gamma",
        "tweedie",
    ],
)
def test_gradients_stay_finite_at_extreme_scales(name, scale):
    objective = objective_for({"objective": f"reg:{name}", "quantile_alpha": 0.3, "expectile_alpha": 0.3})
    targets = make_targets(np.exp(Y) * scale)
    start = objective.to_margin(objective.estimate_base_score(targets, ThreadPool(1)))
    gradients = gradients_of(objective, targets, np.full(400, start[0]))
    assert np.isfinite(gradients).all()
    assert (gradients[..., 1] > 0).all()
    assert gradients[..., 0].min() < 0 < gradients[..., 0].max()
