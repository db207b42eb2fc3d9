"""The engine against a naive grower, and its promises about threads, precision and margins."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import hornbeam
from hornbeam.backends.cpu import backend
from hornbeam.errors import XGBoostError
from hornbeam.tree import grower
from tests.backends import tables


def naive_tree(X, g, h, depth, l2, least):
    """Each row's leaf weight, from trying every threshold and both sides for missing values."""
    best, goes_left, parent = 1e-6, None, g.sum() ** 2 / (h.sum() + l2)
    for x in X.T if depth else ():
        for threshold in [*np.unique(x[~np.isnan(x)]), np.inf]:
            for left in (x < threshold, ~(x >= threshold)):
                if min(h[left].sum(), h[~left].sum()) >= max(least, 1e-9):
                    gain = sum(g[side].sum() ** 2 / (h[side].sum() + l2) for side in (left, ~left)) - parent
                    if gain > best * (1 + 1e-9):
                        best, goes_left = gain, left
    weights = np.full(len(g), -g.sum() / (h.sum() + l2))
    for side in () if goes_left is None else (goes_left, ~goes_left):
        weights[side] = naive_tree(X[side], g[side], h[side], depth - 1, l2, least)
    return weights


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    n_rows=st.integers(1, 300),
    levels=st.lists(st.integers(1, 12), min_size=1, max_size=10),
    gaps=st.sampled_from([0, 0.2, 0.9]),
    depth=st.integers(1, 3),
    l2=st.sampled_from([0, 1, 10]),
    least=st.sampled_from([0, 1, 5]),
    method=st.sampled_from(["hist", "approx"]),
    is_sparse=st.booleans(),
)
def test_one_tree_equals_a_naive_one(seed, n_rows, levels, gaps, depth, l2, least, method, is_sparse):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, np.array(levels) + 1, (n_rows, len(levels))).astype(np.float32)
    X[rng.random(X.shape) < gaps] = np.nan
    y, weights = rng.normal(size=n_rows).astype(np.float32), rng.uniform(0.5, 2, n_rows).astype(np.float32)
    matrix = hornbeam.DMatrix(scipy.sparse.csr_array(np.nan_to_num(X)) if is_sparse else X, y, weight=weights)
    params = {"eta": 1, "base_score": 0, "max_depth": depth, "lambda": l2, "min_child_weight": least}
    booster = hornbeam.train({**params, "tree_method": method}, matrix, 1)
    expected = naive_tree(X, -y.astype(float) * weights, weights.astype(float), depth, l2, least)
    np.testing.assert_allclose(booster.predict(matrix), expected, atol=1e-5)


def many_levels(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    codes = [np.minimum(rng.zipf(1.2, n_rows), count) for count in (5, 200, 3000, 70_000)]
    return np.column_stack([*codes, (rng.random(n_rows) < 0.02) * codes[2], rng.normal(size=n_rows)]).astype(
        np.float32
    )


CASES = {
    "dense": (tables.continuous, {}),
    "bundles, deep": (tables.few_valued, {"max_depth": 12, "min_child_weight": 0}),
    "lists, sampled": (
        tables.mostly_constant,
        {"subsample": 0.6, "colsample_bytree": 0.5, "colsample_bynode": 0.5},
    ),
    "sparse, lossguide": (tables.sparse, {"grow_policy": "lossguide", "max_leaves": 90, "max_depth": 0}),
    "wide tiles": (
        lambda n, seed=0: tables.continuous(n, seed, 70),
        {"colsample_bytree": 0.8, "max_depth": 3},
    ),
    "two-byte codes": (tables.continuous, {"max_bin": 700, "max_depth": 3}),
    "more bins than a tile holds": (
        lambda n, seed=0: tables.continuous(n, seed, 4),
        {"max_bin": 10**5, "max_depth": 2},
    ),
    "categories": (many_levels, {"max_depth": 4}),
    "classes, sampled": (tables.few_valued, {"num_class": 3, "subsample": 0.5}),
    "vector leaves": (tables.few_valued, {"num_class": 3, "multi_strategy": "multi_output_tree"}),
    "gradient sampling": (tables.few_valued, {"subsample": 0.3, "sampling_method": "gradient_based"}),
    "single": (tables.few_valued, {"histogram_precision": "single"}),
    "approx": (tables.few_valued, {"tree_method": "approx", "num_class": 3}),
    "exact": (tables.few_valued, {"tree_method": "exact", "subsample": 0.7, "gamma": 5}),
}


def matrix_for(case, n_rows, seed=0):
    table, params = CASES[case]
    X = table(n_rows, seed)
    y = np.digitize(tables.signal(X), [-1, 1]) if "num_class" in params else tables.signal(X)
    return hornbeam.DMatrix(X, y, feature_types=[*"cccccq"] if table is many_levels else None)


@pytest.mark.parametrize("case", CASES)
def test_trees_are_the_same_on_any_number_of_threads(case):
    def trees(nthread):
        with hornbeam.config_context(nthread=nthread):
            return tables.trees_of(hornbeam.train(CASES[case][1], matrix_for(case, 70_000), 2))

    assert trees(1) == trees(2) == trees(7)


@pytest.mark.parametrize("case", [case for case in CASES if case != "exact"])
@pytest.mark.parametrize("monotone", [(), (1, 0, -1)])
def test_squeezing_small_nodes_changes_nothing(case, monotone, monkeypatch):
    if monotone and case == "categories":
        monotone = (0, 0, 0, 0, 0, 1)  # the one numeric feature
    params = CASES[case][1] | {"max_depth": 11, "min_child_weight": 0, "monotone_constraints": monotone}
    matrix, limits = matrix_for(case, 3000), backend.small_node_limits

    def trees(small_below):
        monkeypatch.setattr(backend, "small_node_limits", lambda plan: (small_below, limits(plan)[1]))
        return tables.trees_of(hornbeam.train(params, matrix, 2))

    assert trees(0) == trees(30) == trees(256)


@pytest.mark.parametrize("max_bin", [256, 8192])
def test_squeezing_changes_nothing_when_rows_are_weightless_or_cancel(max_bin, monkeypatch):
    X, rng = tables.continuous(9000, n_columns=5), np.random.default_rng(0)
    gradients = np.round(tables.signal(X)) * (rng.random(len(X)) < 0.5)
    pairs = gradients, rng.choice([-1.0, 0.0, 1.0, 1.0, 1.0], len(X))
    params, matrix = {"max_depth": 12, "max_bin": max_bin, "min_child_weight": 0}, hornbeam.DMatrix(X)

    def trees():
        return tables.trees_of(hornbeam.train(params, matrix, 1, obj=lambda *_: pairs))

    squeezed = trees()
    monkeypatch.setattr(backend, "small_node_limits", lambda plan: (0, np.zeros(0, np.int32)))
    assert len(squeezed[0]["left_children"]) > 100
    assert trees() == squeezed


def test_112_threads_grow_the_same_trees():
    matrix = matrix_for("dense", 250_000)
    one, many = (tables.trees_of(hornbeam.train({"nthread": count}, matrix, 2)) for count in (1, 112))
    assert one == many


@pytest.mark.parametrize("case", CASES)
def test_cached_margins_equal_predictions_to_the_bit(case):
    matrices = {"train": matrix_for(case, 12_000), "test": matrix_for(case, 5000, seed=1)}
    cached = []

    def keep(margins, matrix):
        cached.append(margins.copy())
        return "none", 0.0

    def squared_error(margins, matrix):
        labels = matrix.get_label()
        wanted = np.eye(3)[labels.astype(int)] if "num_class" in CASES[case][1] else labels
        return margins - wanted, 1 + np.abs(margins)

    evals = [(matrix, name) for name, matrix in matrices.items()]
    params = {**CASES[case][1], "disable_default_eval_metric": True}
    booster = hornbeam.train(
        params, matrices["train"], 3, evals=evals, obj=squared_error, custom_metric=keep, verbose_eval=False
    )
    reloaded = hornbeam.Booster(model_file=booster.save_raw())
    for margins, matrix in zip(cached[-2:], matrices.values(), strict=True):
        np.testing.assert_array_equal(margins, reloaded.predict(matrix, output_margin=True))


@pytest.mark.parametrize(
    "params", [{"max_depth": 9}, {"grow_policy": "lossguide", "max_leaves": 100, "max_depth": 0}]
)
def test_evicting_histograms_changes_nothing(params, monkeypatch):
    matrix = matrix_for("dense", 10_000)
    expected = tables.trees_of(hornbeam.train(params, matrix, 2))
    monkeypatch.setattr(grower, "POOL_BYTES", 1)
    assert tables.trees_of(hornbeam.train(params, matrix, 2)) == expected


def test_each_class_and_round_has_its_own_sample_of_rows():
    X = np.zeros((40_000, 1))

    def unit_gradients(margins, matrix):
        return np.ones_like(margins), np.ones_like(margins)

    booster = hornbeam.train(
        {"num_class": 3, "subsample": 0.25}, hornbeam.DMatrix(X, X), 2, obj=unit_gradients
    )
    counts = [tree["sum_hessian"][0] for tree in tables.trees_of(booster)]
    assert len(set(counts)) == 6
    np.testing.assert_allclose(counts, 10_000, atol=400)


def test_features_are_sampled_in_number_and_by_weight():
    X = tables.continuous(2000, n_columns=10)
    matrix = hornbeam.DMatrix(X, np.nan_to_num(X).sum(axis=1), feature_weights=[0] + [1] * 8 + [20])
    trees = tables.trees_of(hornbeam.train({"colsample_bytree": 0.3, "eta": 0.01}, matrix, 60))
    used = [
        {f for f, left in zip(t["split_indices"], t["left_children"], strict=True) if left > 0} for t in trees
    ]
    counts = np.bincount([feature for each in used for feature in each], minlength=10)
    assert {len(each) for each in used} == {3}
    assert counts[0] == 0 < counts[1:9].min()
    assert counts[9] > 55


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"colsample_bynode": 0.5},
        {"colsample_bylevel": 0.75},
        {"colsample_bytree": 0.5, "colsample_bynode": 0.5},
        {"tree_method": "exact"},
        {"tree_method": "exact", "colsample_bylevel": 0.5},
        {"tree_method": "approx", "colsample_bytree": 0.9},
        {"symmetric_trees": True},
        {"interaction_constraints": [[0, 3]]},
    ],
)
def test_a_feature_of_weight_zero_is_never_used(params):
    X = np.random.default_rng(0).normal(size=(300, 4))
    matrix = hornbeam.DMatrix(X, 2 * X[:, 0] + X[:, 1], feature_weights=[0, 0, 0, 1])
    booster = hornbeam.train(params, matrix, 10)
    assert list(booster.get_score()) == ["f3"]
    assert all(len(tree["left_children"]) > 1 for tree in tables.trees_of(booster))


def test_some_feature_must_have_weight():
    matrix = hornbeam.DMatrix(np.eye(3), np.arange(3), feature_weights=[0, 0, 0])
    with pytest.raises(XGBoostError, match="feature_weights"):
        hornbeam.train({}, matrix, 1)


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_equal_gains_go_to_the_lower_feature(method):
    X = tables.few_valued(20_000)
    booster = hornbeam.train({"tree_method": method}, hornbeam.DMatrix(np.tile(X, 7), tables.signal(X)), 3)
    assert max(max(tree["split_indices"]) for tree in tables.trees_of(booster)) < X.shape[1]


@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("values", [[np.inf, 1], [np.inf, -np.inf], [3.4e38, 1], [-np.inf, -np.inf]])
def test_extreme_values_can_be_split_from_missing_ones(method, values):
    X = np.tile([*values, np.nan], 10)[:, None]
    params = {"eta": 1, "lambda": 0, "max_depth": 1, "tree_method": method}
    booster = hornbeam.train(params, hornbeam.DMatrix(X, np.isnan(X)), 1)
    np.testing.assert_allclose(booster.inplace_predict(X[:3]), [0, 0, 1], atol=1e-6)


def test_an_output_without_hessian_does_not_block_splits_of_vector_leaves():
    X = np.arange(100.0)[:, None]
    g, h = np.column_stack([X < 50, 0 * X]), np.column_stack([1 + 0 * X, 0 * X])
    params = {"multi_strategy": "multi_output_tree", "lambda": 0, "eta": 1, "base_score": 0}
    booster = hornbeam.train(params, hornbeam.DMatrix(X, g), 1, obj=lambda *_: (g, h))
    np.testing.assert_array_equal(booster.inplace_predict(X), -g)


@pytest.mark.parametrize("kind", "qc")
def test_training_rows_may_lie_beyond_the_cuts_of_their_reference(kind):
    X = np.tile([[0, 0], [1, 0], [9, 0], [np.nan, 0]], (10, 1))
    types, y = [kind, "q"], np.isnan(X[:, 0])
    ref = hornbeam.QuantileDMatrix(X[:2], feature_types=types)
    matrix = hornbeam.QuantileDMatrix(X, y, ref=ref, feature_types=types)
    booster = hornbeam.train({"eta": 1, "lambda": 0}, matrix, 1)
    np.testing.assert_allclose(booster.inplace_predict(X), y, atol=1e-6)
