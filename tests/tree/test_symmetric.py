"""Symmetric trees against a naive grower."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hornbeam
from tests.backends import tables


def every_split(X, is_categorical):
    for x, is_set in zip(X.T, is_categorical, strict=True):
        for value in np.unique(x[~np.isnan(x)]):
            yield from [x == value] if is_set else [x <= value, ~(x >= value)]


def naive_margins(X, is_categorical, g, h, depth, l2, least):
    def score(rows):
        return (g[rows].sum(axis=0) ** 2).sum() / (h[rows].sum() + l2)

    def gain(node, left):
        if min(h[node & left].sum(), h[node & ~left].sum()) < max(least, 1e-9):
            return 0
        return max(score(node & left) + score(node & ~left) - score(node), 0)

    nodes = [np.ones(len(g), bool)]
    for _ in range(depth):
        left = max(every_split(X, is_categorical), key=lambda left: sum(gain(each, left) for each in nodes))
        divided = [[each & left, each & ~left] if gain(each, left) > 1e-6 else [each] for each in nodes]
        nodes = [each for pair in divided for each in pair]
    return sum(np.outer(each, -g[each].sum(axis=0) / (h[each].sum() + l2)) for each in nodes)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    columns=st.lists(st.tuples(st.sampled_from([1, 2, 5, 12, 70]), st.booleans()), min_size=1, max_size=10),
    gaps=st.sampled_from([0, 0.2]),
    depth=st.integers(1, 4),
    l2=st.sampled_from([0, 10]),
    least=st.sampled_from([0, 5]),
    n_outputs=st.sampled_from([1, 3]),
)
def test_one_tree_equals_a_naive_one(seed, columns, gaps, depth, l2, least, n_outputs):
    rng, (levels, is_categorical) = np.random.default_rng(seed), zip(*columns, strict=True)
    X = rng.integers(levels, size=(200, len(levels))).astype(np.float32)
    X[rng.random(X.shape) < gaps] = np.nan
    y, weights = rng.normal(size=(200, n_outputs)).astype("f4"), rng.uniform(0.5, 2, 200).astype("f4")
    matrix = hornbeam.DMatrix(X, y, weight=weights, feature_types=["qc"[each] for each in is_categorical])
    params = {"eta": 1, "base_score": 0, "max_depth": depth, "lambda": l2, "min_child_weight": least}
    booster = hornbeam.train(
        params | {"symmetric_trees": True, "multi_strategy": "multi_output_tree"}, matrix, 1
    )
    h = weights.astype(float)
    expected = naive_margins(X, is_categorical, -y * h[:, None], h, depth, l2, least)
    np.testing.assert_allclose(booster.predict(matrix, strict_shape=True), expected, atol=1e-5)


@pytest.mark.parametrize(
    "make", [tables.few_valued, tables.mostly_constant, tables.sparse, tables.continuous]
)
def test_threads_change_nothing_and_margins_follow_the_trees(make):
    X = make(9000)
    matrix, models = hornbeam.DMatrix(X, tables.signal(X)), []
    for nthread in (1, 3):
        params = {"symmetric_trees": True, "max_depth": 9, "subsample": 0.7, "colsample_bytree": 0.8}
        booster = hornbeam.Booster(params | {"nthread": nthread}, [matrix])
        for index in range(3):
            booster.update(matrix, index)
        np.testing.assert_allclose(booster.predict(matrix), booster.inplace_predict(X), atol=1e-5)
        models.append(booster.save_raw())
    assert models[0] == models[1]
    for tree in tables.trees_of(booster):
        splits = zip(tree["split_indices"], tree["split_conditions"], tree["left_children"], strict=True)
        assert 1 < len({(feature, threshold) for feature, threshold, left in splits if left >= 0}) <= 9


@pytest.mark.parametrize("n_rows", [1, 50])
def test_constant_columns_give_a_leaf(n_rows):
    matrix = hornbeam.DMatrix(np.ones((n_rows, 2)), np.arange(n_rows))
    booster = hornbeam.train({"symmetric_trees": True}, matrix, 2)
    assert [len(tree["left_children"]) for tree in tables.trees_of(booster)] == [1, 1]


@pytest.mark.parametrize(
    "other",
    [
        {"tree_method": "exact"},
        {"max_depth": 0},
        {"max_leaves": 5},
        {"colsample_bynode": 0.5},
        {"interaction_constraints": [[0]]},
    ],
)
def test_what_needs_a_choice_for_each_node_is_refused(other):
    with pytest.raises(ValueError, match="symmetric_trees cannot be combined"):
        hornbeam.train({"symmetric_trees": True} | other, hornbeam.DMatrix(np.eye(3), np.arange(3)), 1)
