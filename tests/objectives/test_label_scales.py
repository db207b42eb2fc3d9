"""Objectives learn whatever the labels' units. The trees are scikit-learn's, so only the loss is on trial."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from hornbeam.runtime.team import Team
from tests.objectives.support import floats, gradients_of, make_targets, objective_for, score_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
Y = 2 * X[:, 0] + X[:, 1] + 0.1 * RNG.normal(size=400)


def boosted_r2(params, labels, rounds=30):
    """Newton boosting with XGBoost's default rate, `lambda` and `min_child_weight`."""
    objective, targets = objective_for(params), make_targets(labels)
    margins = np.full(400, objective.to_margin(objective.estimate_base_score(targets, Team(1)))[0])
    bound = objective.max_delta_step(targets) or np.inf
    for _ in range(rounds):
        g, h = gradients_of(objective, targets, margins)[0].T.astype(float)
        tree = DecisionTreeRegressor(
            max_depth=6, min_weight_fraction_leaf=min(1 / h.sum(), 0.5), random_state=0
        )
        leaves = tree.fit(X, g / h / (g / h).std(), h).apply(X)
        steps = -np.bincount(leaves, g) / (np.bincount(leaves, h) + 1)
        margins = margins + 0.3 * np.clip(steps, -bound, bound)[leaves]
    predictions = objective.transform(floats(margins[:, None]))[:, 0]
    return 1 - np.mean((predictions - labels) ** 2) / labels.var()


@pytest.mark.parametrize("scale", [1e-5, 1, 3, 1e3, 1e19])
@pytest.mark.parametrize("name", ["reg:pseudohubererror", "reg:absoluteerror", "reg:quantileerror"])
def test_robust_losses_learn_shifted_and_scaled_labels(name, scale):
    assert boosted_r2({"objective": name, "quantile_alpha": 0.5}, (Y + 100) * scale) > 0.9


@pytest.mark.parametrize(
    "prices", [Y + 100, 2e5 + 3e4 * Y, np.exp(12 + Y / 3), np.exp(44 + Y / 3), np.maximum(Y - 2, 0) * 1e4]
)
def test_squared_log_error_learns_prices(prices):
    assert boosted_r2({"objective": "reg:squaredlogerror"}, prices) > 0.9


@pytest.mark.parametrize(
    ("name", "metric"), [("reg:pseudohubererror", "mphe"), ("reg:squaredlogerror", "rmsle")]
)
def test_the_intercept_minimises_the_loss(name, metric):
    targets = make_targets(100 + np.exp(Y), np.exp(X[:, 2]))
    best = objective_for({"objective": name}).estimate_base_score(targets, Team(1))[0]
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
    start = objective.to_margin(objective.estimate_base_score(targets, Team(1)))
    gradients = gradients_of(objective, targets, np.full(400, start[0]))
    assert np.isfinite(gradients).all()
    assert (gradients[..., 1] > 0).all()
    assert gradients[..., 0].min() < 0 < gradients[..., 0].max()
