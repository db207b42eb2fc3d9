"""Every shortcut by which training keeps margins must give the bits that a predictor gives."""

import numpy as np
import pytest
from scipy import sparse

import hornbeam as xgb


def make_rows(kind, n_rows=150, seed=0, n_outputs=1):
    random = np.random.default_rng(seed)
    features = random.normal(size=(n_rows, 6)).astype(np.float32)
    features[:, 0] = random.integers(9, size=n_rows)
    labels = features[:, :1] % 2 + features[:, 1:2] * random.normal(size=n_outputs)
    features[random.random(features.shape) < 0.3] = 0 if kind == "sparse" else np.nan
    if kind == "sparse":
        return sparse.csr_matrix(features), labels, {}
    options = {"feature_types": ["c"] + ["q"] * 5} if kind == "categories" else {}
    return np.asfortranarray(features) if kind == "columns" else features, labels, options


def make_matrix(*arguments, **changes):
    features, labels, options = make_rows(*arguments, **changes)
    return xgb.DMatrix(features, labels, **options)


def assert_as_predicted(booster, matrix):
    expected = booster.copy().predict(matrix, output_margin=True, strict_shape=True)
    np.testing.assert_array_equal(booster.learner.margins(matrix).T, expected)


TREES = [
    {},
    {"tree_method": "approx", "objective": "reg:pseudohubererror"},
    {"multi_strategy": "multi_output_tree"},
    {"rate_drop": 0.3, "skip_drop": 0.3},
    {"rate_drop": 0.3, "multi_strategy": "multi_output_tree"},
]


@pytest.mark.parametrize("kind", ["dense", "columns", "sparse", "categories"])
@pytest.mark.parametrize("params", TREES)
def test_margins_follow_each_round(kind, params):
    dtrain, other = make_matrix(kind, n_outputs=2), make_matrix(kind, 4500, seed=1, n_outputs=2)
    booster = xgb.Booster(params, [dtrain])
    for index in range(6):
        booster.update(dtrain, index)
        assert_as_predicted(booster, other)
    assert_as_predicted(booster, dtrain)


@pytest.mark.parametrize("kind", ["dense", "sparse", "categories"])
@pytest.mark.parametrize("params", TREES[:3])
def test_updating_on_fresh_batches_equals_continuing_anew(kind, params):
    params = params | {"eta": 0.05, "max_depth": 3}
    batches = [make_matrix(kind, 60 + index // 20, seed=index, n_outputs=2) for index in range(45)]
    booster, anew = xgb.Booster(params, batches[:1]), None
    for index, batch in enumerate(batches):
        booster.update(batch, index)
        anew = xgb.train(params, batch, 1, xgb_model=anew)
    assert booster.get_dump(with_stats=True) == anew.get_dump(with_stats=True)
    assert_as_predicted(booster, batches[0])


@pytest.mark.filterwarnings("ignore:You have manually specified")
@pytest.mark.parametrize("params", TREES[:4])
@pytest.mark.parametrize("updater", ["refresh", "prune,refresh", "refresh,prune"])
def test_margins_follow_updated_trees(params, updater):
    start, matrix = xgb.train(params, make_matrix("dense", n_outputs=2), 4), make_matrix("dense", 90, 1, 2)
    booster = xgb.Booster({"process_type": "update", "updater": updater, "gamma": 0.5}, [matrix], start)
    for index in range(4):
        booster.update(matrix, index)
        assert_as_predicted(booster, matrix)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("selector", ["cyclic", "shuffle", "thrifty", "greedy"])
def test_linear_outputs_are_fitted_as_if_alone(kind, selector):
    features, labels, _ = make_rows(kind, n_outputs=11)
    offsets = np.random.default_rng(2).normal(size=labels.shape)
    params = {"booster": "gblinear", "updater": "coord_descent", "feature_selector": selector, "alpha": 0.01}
    matrix = xgb.DMatrix(features, labels, base_margin=offsets)
    booster = xgb.Booster(params, [matrix])
    for index in range(3):
        booster.update(matrix, index)
    assert_as_predicted(booster, matrix)
    for output in (0, 5, 10):
        alone = xgb.train(params, xgb.DMatrix(features, labels[:, output], base_margin=offsets[:, output]), 3)
        together = booster.learner.model.linear.coefficients[:, output]
        np.testing.assert_array_equal(together, alone.learner.model.linear.coefficients[:, 0])
