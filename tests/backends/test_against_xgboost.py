"""With few-valued columns, the trees are XGBoost's."""

import numpy as np
import pytest

import hornbeam
from tests.backends import tables

xgboost = pytest.importorskip("xgboost", minversion="3.4")

SETTINGS = {
    "defaults": {},
    "penalties": {"reg_lambda": 7, "reg_alpha": 3, "gamma": 20, "min_child_weight": 40},
    "bounded step": {"max_delta_step": 0.9, "reg_alpha": 0.5, "max_depth": 3},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0},
    "lossguide by depth": {"grow_policy": "lossguide", "max_depth": 4},
    "depthwise by leaves": {"max_leaves": 21},
    "monotone": {"monotone_constraints": (1, 0, -1, 1, 0, -1), "max_depth": 4},
    "interactions": {"interaction_constraints": "[[0, 3, 4], [4, 5], [1, 2]]"},
    "forest": {"num_parallel_tree": 2},
}


def train_both(params, X, y, rounds=3, **matrix):
    params = {"min_child_weight": 20, "max_depth": 5, **params}
    ours = hornbeam.train(
        {**params, "histogram_precision": "double"}, hornbeam.DMatrix(X, y, **matrix), rounds
    )
    return ours, xgboost.train(params, xgboost.DMatrix(X, y, **matrix), rounds)


def assert_same_trees(ours, theirs):
    for own, other in zip(tables.trees_of(ours), tables.trees_of(theirs), strict=True):
        for name in ("left_children", "split_indices", "default_left", "categories", "categories_sizes"):
            assert own[name] == other[name], name
        # Strict JSON has no -Infinity. No finite value is below the lowest float32 either.
        other["split_conditions"] = np.maximum(other["split_conditions"], np.finfo(np.float32).min)
        for name in ("split_conditions", "sum_hessian", "leaf_weights"):
            np.testing.assert_allclose(
                own.get(name, 0), other.get(name, 0), rtol=1e-4, atol=1e-5, err_msg=name
            )
        np.testing.assert_allclose(own["loss_changes"], other["loss_changes"], rtol=1e-3, atol=0.02)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("table", [tables.few_valued, tables.mostly_constant, tables.sparse])
def test_numeric_splits(table, setting):
    X = table(17_000)
    assert_same_trees(*train_both(SETTINGS[setting], X, tables.signal(X)))


@pytest.mark.parametrize(
    "params", [{}, {"max_cat_to_onehot": 100}, {"max_cat_threshold": 5}, {"reg_alpha": 2}]
)
def test_categorical_splits(params):
    X = tables.categorical(9000)
    ours, theirs = train_both(params, X, tables.signal(X), feature_types=["c"] * 6)
    # A set and its complement tie exactly here, and by rounding there, so compare what the trees compute.
    np.testing.assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-5)


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob", "count:poisson"])
def test_objectives_with_weights(objective):
    X = tables.few_valued(9000)
    y = np.digitize(tables.signal(X), [0] if objective == "binary:logistic" else [-1, 1])
    params = {"objective": objective, **({"num_class": 3} if objective == "multi:softprob" else {})}
    assert_same_trees(*train_both(params, X, y, weight=np.random.default_rng(0).exponential(size=len(y))))


@pytest.mark.parametrize("setting", ["defaults", "penalties", "lossguide", "monotone"])
def test_vector_leaves(setting):
    X = tables.few_valued(9000)
    y = np.column_stack([tables.signal(X, seed) * (seed + 1) for seed in range(3)])
    ours, theirs = train_both({"multi_strategy": "multi_output_tree", **SETTINGS[setting]}, X, y)
    np.testing.assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-4)


def test_more_bins_than_a_byte_holds():
    X = np.round(tables.continuous(9000) * 100)
    assert_same_trees(*train_both({"max_bin": 1024}, X, tables.signal(X / 100)))


@pytest.mark.parametrize("setting", ["defaults", "penalties", "monotone", "interactions"])
@pytest.mark.parametrize("table", [tables.few_valued, tables.continuous, tables.sparse])
def test_exact(table, setting):
    X, later = table(4000), table(2000, seed=1)
    ours, theirs = train_both({"tree_method": "exact", **SETTINGS[setting]}, X, tables.signal(X))
    np.testing.assert_allclose(ours.inplace_predict(later), theirs.inplace_predict(later), atol=1e-5)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"tree_method": "approx"},
        {"subsample": 0.5},
        {"subsample": 0.3, "sampling_method": "gradient_based"},
        {"colsample_bytree": 0.7, "colsample_bylevel": 0.7, "colsample_bynode": 0.7},
    ],
)
def test_equal_loss_on_continuous_columns(params):
    X = tables.continuous(30_000, n_columns=10)
    y = tables.signal(X) > 0

    def loss(library):
        everything = {"objective": "binary:logistic", "max_depth": 4, "eta": 0.2, **params}
        p = library.train(everything, library.DMatrix(X[:20_000], y[:20_000]), 60).inplace_predict(X[20_000:])
        return -np.log(np.where(y[20_000:], p, 1 - p)).mean()

    assert loss(hornbeam) < 1.01 * loss(xgboost)
