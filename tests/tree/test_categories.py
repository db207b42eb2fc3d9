"""Splits on categories: against XGBoost on generated panels, and with constraints."""

import numpy as np
import pytest

import hornbeam
from hornbeam.errors import XGBoostError
from tests.backends.test_paged import Listed

TYPES = ["c", "q", "q"]


@pytest.fixture(scope="module")
def xgboost():
    return pytest.importorskip("xgboost", minversion="3.4")


def panel(kind, n_levels=150, n_periods=12):
    """Shuffled rows of (level, time, covariate), and a target in which the levels play this part."""
    rng = np.random.default_rng(0)
    level, period = np.divmod(rng.permutation(n_levels * n_periods), n_periods)
    time, (x, noise) = period / n_periods - 0.5, rng.normal(size=(2, len(level))).round(1)
    effect, slope = rng.normal(size=(2, n_levels))[:, level]
    walk = rng.normal(size=(n_levels, n_periods)).cumsum(axis=1)[level, period]
    if kind == "balanced":  # every level has the same targets, but its covariate has an offset
        return np.column_stack([level, noise, (3 * time + effect).round(1)]), time
    y = {
        "trends": 3 * effect + 2 * slope * time + 0.1 * noise,
        "walks": 5 * effect + walk,
        "classes": effect + slope * time > 0,
        "noise": x + noise,
        "weak": x + 0.2 * effect + noise,
    }[kind]
    return np.column_stack([level, time, x]), y.astype(float)


def held_out_loss(library, X, y, params, weights=None):
    """The mean over three folds."""
    losses = []
    for fold in range(3):
        is_test = np.arange(len(y)) % 5 == fold
        train, test = (
            library.DMatrix(
                X[rows], y[rows], feature_types=TYPES, weight=None if weights is None else weights[rows]
            )
            for rows in (~is_test, is_test)
        )
        booster = library.train({"nthread": 1, **params}, train, 100)
        losses.append(float(booster.eval(test).rpartition(":")[2]))
    return np.mean(losses)


@pytest.mark.parametrize("rate", [0.3, 0.1])
@pytest.mark.parametrize("kind", ["trends", "walks", "classes", "balanced"])
def test_real_levels_are_learnt_as_well_as_by_xgboost(xgboost, kind, rate):
    X, y = panel(kind)
    params = {"eta": rate, "objective": "binary:logistic" if kind == "classes" else "reg:squarederror"}
    assert held_out_loss(hornbeam, X, y, params) < 1.05 * held_out_loss(xgboost, X, y, params)


def test_uneven_weights_do_not_hide_real_levels(xgboost):
    X, y = panel("walks")
    weights = np.exp(2 * np.random.default_rng(1).normal(size=150))[X[:, 0].astype(int)]
    assert held_out_loss(hornbeam, X, y, {}, weights) < 1.05 * held_out_loss(xgboost, X, y, {}, weights)


@pytest.mark.parametrize("kind", ["noise", "weak"])
def test_levels_that_are_mostly_noise_do_less_harm_than_in_xgboost(xgboost, kind):
    X, y = panel(kind, 300)
    assert held_out_loss(hornbeam, X, y, {}) < 0.93 * held_out_loss(xgboost, X, y, {})


def test_shrinkage_can_be_chosen():
    def predictions(kind, shrinkage):
        matrix = hornbeam.DMatrix(*panel(kind), feature_types=TYPES)
        return hornbeam.train({"category_shrinkage": shrinkage}, matrix, 10).predict(matrix).tolist()

    assert predictions("noise", "auto") == predictions("noise", "always") != predictions("noise", "never")
    assert predictions("walks", "auto") == predictions("walks", "never") != predictions("walks", "always")


@pytest.mark.parametrize("threshold", [3, 64, 1000])
@pytest.mark.parametrize("has_missing", [False, True])
def test_without_shrinkage_the_search_is_xgboosts(xgboost, threshold, has_missing):
    X, y = panel("trends")
    X[:, 0] *= 2  # half of the levels are absent
    if has_missing:
        X[::9, 0] = np.nan
    params = {"max_cat_threshold": threshold, "max_depth": 3}
    ours, theirs = (library.DMatrix(X, y, feature_types=TYPES) for library in (hornbeam, xgboost))
    np.testing.assert_allclose(
        hornbeam.train({**params, "category_shrinkage": "never"}, ours, 3).predict(ours),
        xgboost.train(params, theirs, 3).predict(theirs),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"subsample": 0.7, "colsample_bynode": 0.7, "num_parallel_tree": 2},
        {"multi_strategy": "multi_output_tree"},
        {"tree_method": "approx", "rate_drop": 0.2},
    ],
)
def test_trust_survives_resuming_and_does_not_depend_on_threads(params):
    X, y = panel("walks")
    matrix = hornbeam.DMatrix(X, np.column_stack([y, panel("noise")[1]]), feature_types=TYPES)
    whole = hornbeam.train({**params, "nthread": 1}, matrix, 20)
    start = hornbeam.train({**params, "nthread": 3}, matrix, 12).save_raw("json")
    resumed = hornbeam.train({**params, "nthread": 2}, matrix, 8, xgb_model=start)
    assert resumed.save_raw() == whole.save_raw()


@pytest.mark.parametrize("kind", ["walks", "balanced", "weak"])
def test_trust_does_not_depend_on_pages(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("hornbeam.backends.paged.backend.PAGE_BYTES", 10_000)
    X, y = panel(kind, 600)
    rows = {"data": X, "label": y, "weight": 1 + X[:, 0] % 3, "feature_types": TYPES}
    batches = [
        {name: each if name == "feature_types" else each[start : start + 2400] for name, each in rows.items()}
        for start in range(0, len(y), 2400)
    ]
    in_pages = hornbeam.train({}, hornbeam.ExtMemQuantileDMatrix(Listed(tmp_path, batches)), 15)
    assert in_pages.get_dump() == hornbeam.train({}, hornbeam.DMatrix(**rows), 15).get_dump()


def test_a_noise_category_with_many_levels_does_little_harm():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=6000), rng.integers(500, size=6000)])
    y = X[:, 0] + rng.normal(size=6000)
    booster = hornbeam.train({}, hornbeam.DMatrix(X[:2000], y[:2000], feature_types=["q", "c"]), 100)
    assert 1 - np.mean((booster.inplace_predict(X[2000:]) - y[2000:]) ** 2) / y[2000:].var() > 0.4


def test_a_category_with_many_rare_levels_is_still_learnt():
    rng = np.random.default_rng(0)
    X = rng.integers(400, size=(4000, 1))
    y = rng.normal(size=400)[X[:, 0]] + 0.1 * rng.normal(size=4000)
    booster = hornbeam.train({}, hornbeam.DMatrix(X[:2000], y[:2000], feature_types=["c"]), 100)
    assert 1 - np.mean((booster.inplace_predict(X[2000:]) - y[2000:]) ** 2) / y[2000:].var() > 0.95


@pytest.mark.parametrize("n_levels", [2, 5, 100])
def test_a_monotone_constraint_on_a_category_is_refused(n_levels):
    X, y = panel("trends", n_levels)
    matrix = hornbeam.DMatrix(X, y, feature_types=TYPES, feature_names=["firm", "time", "x"])
    for constraints in ((1, 0, 0), {"firm": -1}):
        with pytest.raises(XGBoostError, match="'firm', which is categorical"):
            hornbeam.train({"monotone_constraints": constraints}, matrix, 1)


@pytest.mark.parametrize("seed", range(3))
def test_constrained_vector_leaves_order_categories_as_xgboost_does(xgboost, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(12, size=(2000, 3))
    y = rng.normal(size=(12, 3))[X[:, 0]] + np.sin(X[:, 1:2] * [0.3, 0.6, 1]) + rng.normal(size=(2000, 3)) / 9
    params = {"multi_strategy": "multi_output_tree", "monotone_constraints": "(0,1,0)", "max_depth": 4}
    ours, theirs = (library.DMatrix(X, y, feature_types=TYPES) for library in (hornbeam, xgboost))
    np.testing.assert_allclose(
        hornbeam.train(params, ours, 3).predict(ours),
        xgboost.train(params, theirs, 3).predict(theirs),
        atol=1e-4,
    )
