"""`min_child_samples`, `path_smooth`, `extra_trees`, and monotone constraints on symmetric trees."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hornbeam
from hornbeam.backends.cpu import backend as cpu_backend
from tests.backends import tables
from tests.backends.cases import CLASSES, N_ROWS, POSITIVE, SIGNAL, TABLES, WEIGHTS, X, saved
from tests.tree.test_symmetric import every_split

_VECTORS = {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"}


def naive_margins(X, g, h, depth, l2, fewest, smooth):
    def weight(rows, parent):
        own, ratio = -g[rows].sum(axis=0) / (h[rows].sum() + l2), rows.sum() / (smooth or 1)
        return (own * ratio + parent) / (ratio + 1) if smooth and parent is not None else own

    def score(rows, parent):
        w = weight(rows, parent)
        return -(2 * g[rows].sum(axis=0) * w + (h[rows].sum() + l2) * w * w).sum()

    def grow(rows, parent, depth):
        own, best, top = weight(rows, parent), None, score(rows, parent) + 1e-6
        for left in every_split(X, [False] * X.shape[1]) if depth else ():
            sides = rows & left, rows & ~left
            if min(map(np.sum, sides)) >= max(fewest, 1) and (new := sum(score(e, own) for e in sides)) > top:
                best, top = sides, new
        return np.outer(rows, own) if best is None else sum(grow(each, own, depth - 1) for each in best)

    return grow(np.ones(len(g), bool), None, depth)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    levels=st.lists(st.sampled_from([2, 5, 12, 70]), min_size=1, max_size=4),
    gaps=st.sampled_from([0, 0.2]),
    l2=st.sampled_from([0, 10]),
    fewest=st.sampled_from([0, 2, 15, 100, 101]),
    smooth=st.sampled_from([0, 0.5, 30]),
    n_outputs=st.sampled_from([1, 3]),
)
def test_one_tree_equals_a_naive_one(seed, levels, gaps, l2, fewest, smooth, n_outputs):
    rng = np.random.default_rng(seed)
    X = rng.integers(levels, size=(200, len(levels))).astype(np.float32)
    X[rng.random(X.shape) < gaps] = np.nan
    y, weights = rng.normal(size=(200, n_outputs)).astype("f4"), rng.uniform(0.1, 5, 200).astype("f4")
    matrix, h = hornbeam.DMatrix(X, y, weight=weights), weights.astype(float)
    params = {"eta": 1, "base_score": 0, "max_depth": 3, "lambda": l2, "min_child_weight": 0}
    params |= {"min_child_samples": fewest, "path_smooth": smooth, "multi_strategy": "multi_output_tree"}
    margins = hornbeam.train(params, matrix, 1).predict(matrix, strict_shape=True)
    expected = naive_margins(X, -y * h[:, None], h, 3, l2, fewest, smooth)
    np.testing.assert_allclose(margins, expected, atol=1e-5)


def smallest_leaf(booster, matrix, rows=slice(None)):
    leaves = booster.predict(matrix, pred_leaf=True)[rows]
    return min(np.unique(each, return_counts=True)[1].min() for each in leaves.T)


@pytest.mark.parametrize("table", ["assorted", "sparse", "frame"])
@pytest.mark.parametrize(
    "other",
    [
        {"objective": "reg:tweedie"},
        {"objective": "reg:tweedie", "tree_method": "approx"},
        {"symmetric_trees": True},
        {"extra_trees": True},
        {"monotone_constraints": (1,), "grow_policy": "lossguide", "max_leaves": 200},
        {"max_cat_to_onehot": 1000},
        _VECTORS,
        _VECTORS | {"split_outputs": 1},
    ],
)
def test_no_leaf_has_fewer_rows_than_asked(table, other):
    labels = CLASSES if "num_class" in other else POSITIVE
    matrix, params = hornbeam.DMatrix(TABLES[table], labels, weight=WEIGHTS * 50), {"max_depth": 9} | other
    assert smallest_leaf(hornbeam.train(params, matrix, 2), matrix) < 40
    assert 40 <= smallest_leaf(hornbeam.train(params | {"min_data_in_leaf": 40}, matrix, 2), matrix) < 80


def test_rows_of_weight_zero_are_not_counted():
    is_kept = np.arange(N_ROWS) % 3 == 0
    matrix = hornbeam.DMatrix(X, SIGNAL, weight=is_kept)
    booster = hornbeam.train({"min_child_samples": 25, "max_depth": 10}, matrix, 2)
    assert smallest_leaf(booster, matrix, is_kept) == 25


def test_nor_are_the_rows_of_a_query_of_weight_zero():
    queries = np.arange(N_ROWS) % (N_ROWS // 10)
    matrix = hornbeam.DMatrix(X, CLASSES, qid=queries, weight=np.arange(N_ROWS // 10) % 2)
    booster = hornbeam.train(
        {"objective": "rank:pairwise", "min_child_samples": 25, "max_depth": 10}, matrix, 2
    )
    assert 25 <= smallest_leaf(booster, matrix, queries % 2 == 1) < 30


@pytest.mark.filterwarnings("ignore:.*float64 offsets")
@pytest.mark.parametrize("table", ["assorted", "frame"])
def test_where_every_hessian_is_one_the_count_is_the_cover(table):
    matrix = hornbeam.DMatrix(TABLES[table], SIGNAL)
    params = {"max_depth": 9, "subsample": 0.6, "category_shrinkage": "never"}
    counted, weighed = (
        hornbeam.train(params | {name: 17}, matrix, 3) for name in ("min_child_samples", "min_child_weight")
    )
    assert tables.trees_of(counted) == tables.trees_of(weighed)


def test_a_count_that_no_table_reaches_leaves_one_leaf():
    booster = hornbeam.train({"min_child_samples": 2**31 - 1}, hornbeam.DMatrix(X[:9], SIGNAL[:9]), 1)
    assert tables.trees_of(booster)[0]["left_children"] == [-1]


@pytest.mark.parametrize("table", ["assorted", "sparse", "frame"])
@pytest.mark.parametrize("option", [{"extra_trees": True}, {"min_child_samples": 3}, {"path_smooth": 5}])
def test_threads_and_squeezed_histograms_change_nothing(table, option, monkeypatch):
    matrix, params = hornbeam.DMatrix(TABLES[table], SIGNAL, weight=WEIGHTS), {"max_depth": 14} | option
    expected = saved(hornbeam.train(params | {"nthread": 1}, matrix, 2))
    monkeypatch.setattr(cpu_backend.CpuBackend, "_has_whole_nodes", False)
    assert saved(hornbeam.train(params | {"nthread": 3}, matrix, 2)) == expected


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("kind", "qc")
def test_extra_trees_draw_every_split_about_as_often(kind, is_symmetric):
    x = np.arange(60) % 6
    matrix = hornbeam.DMatrix(x[:, None], x**2, feature_types=[kind])
    params = {"extra_trees": True, "max_depth": 1, "eta": 0, "lambda": 0, "symmetric_trees": is_symmetric}
    leaves = hornbeam.train(params, matrix, 300).predict(matrix, pred_leaf=True)
    counts = np.unique(leaves, axis=1, return_counts=True)[1]
    assert len(counts) == (6 if kind == "c" and is_symmetric else 5)
    assert counts.min() > 30


def test_extra_trees_follow_the_seed_and_still_fit():
    matrix = hornbeam.DMatrix(X, SIGNAL)
    first, second = (
        hornbeam.train({"extra_trees": True, "seed": seed}, matrix, 40).predict(matrix) for seed in (0, 1)
    )
    assert not np.array_equal(first, second)
    assert np.var(first - SIGNAL) < 0.2 * np.var(SIGNAL)


@pytest.mark.parametrize(
    "other",
    [
        {"symmetric_trees": True},
        {"symmetric_trees": True, "multi_strategy": "multi_output_tree"},
        {"symmetric_trees": True, "path_smooth": 30, "extra_trees": True},
        {"path_smooth": 30, "multi_strategy": "multi_output_tree"},
    ],
)
def test_monotone_constraints_hold(other):
    table = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    labels = np.column_stack([SIGNAL + np.sin(4 * X[:, 0]) - X[:, 2], np.cos(2 * X[:, 0]) * SIGNAL])
    booster = hornbeam.train(
        other | {"monotone_constraints": (1, 0, -1)}, hornbeam.DMatrix(table, labels), 15
    )
    for feature, direction in (0, 1), (2, -1):
        grid = np.repeat(table[:100, None], 50, axis=1)
        grid[:, :, feature] = np.linspace(-3, 3, 50)
        steps = direction * np.diff(
            booster.inplace_predict(grid.reshape(5000, -1)).reshape(100, 50, 2), axis=1
        )
        assert steps.min() >= -1e-6
        assert steps.max() > 0.1


@pytest.mark.filterwarnings("ignore:.*manually specified")
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"tree_method": "exact", "min_child_samples": 5}, "exact.*min_child_samples"),
        ({"tree_method": "exact", "path_smooth": 5}, "exact.*path_smooth"),
        ({"tree_method": "exact", "extra_trees": True}, "exact.*extra_trees"),
        ({"updater": "grow_quantile_histmaker,refresh", "path_smooth": 5}, "refresh.*path_smooth"),
        ({"min_child_samples": 0.5}, "min_child_samples: expected an integer"),
        ({"path_smooth": -1}, "path_smooth: expected"),
    ],
)
def test_what_would_be_ignored_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        hornbeam.train(params, hornbeam.DMatrix(np.eye(3), np.arange(3)), 1)
