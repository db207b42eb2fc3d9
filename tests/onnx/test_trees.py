"""Forests of any shape take the same branches in ONNX Runtime."""

import numpy as np
import pytest

import hornbeam
from hornbeam.boosting.learner import Learner
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.model.tree import Tree, make_nodes
from hornbeam.onnx import graph as graph_module
from hornbeam.onnx.trees import least_rounding_to
from tests.onnx.support import assert_agrees, assert_close, onnx, run, session_of
from tests.predict.forests import EXTREMES, random_forest, random_tree, random_values


def booster_of(forest, n_features, n_outputs=1, named=False):
    names = [f"x{at}" for at in range(n_features)] if named else None
    matrix = hornbeam.DMatrix(np.zeros((2, n_features)), np.ones((2, n_outputs)), feature_names=names)
    snapshot = hornbeam.train({}, matrix, 1).learner.snapshot
    return hornbeam.Booster.from_learner(Learner(snapshot.changed(forest=forest)))


def set_stump(codes, default_left=False):
    nodes = make_nodes(
        left=[1, -1, -1],
        value=[0, 1, 2],
        category_count=[len(codes), 0, 0],
        default_left=[default_left, 0, 0],
    )
    return Tree(nodes, np.array(codes, np.int32))


@pytest.mark.parametrize("seed", range(24))
def test_random_forests(seed):
    levels, n_outputs = [(), (5, 70), (300, 2**24)][seed % 3], 1 + 2 * (seed % 2)
    width, sizes = n_outputs * (seed % 4 == 3), np.random.default_rng(seed).integers(0, 40, 9)
    forest = random_forest(seed, 5, sizes, n_outputs, seed % 5 == 0, levels=levels, width=width)
    assert_agrees(booster_of(forest, 5, n_outputs), random_values(seed, 400, 5, levels))


@pytest.mark.parametrize("seed", range(4))
def test_float64_values_beside_the_thresholds_go_where_float32_sends_them(seed):
    booster = booster_of(random_forest(seed, 3, [30] * 8, levels=(6,)), 3, named=True)
    random, values = np.random.default_rng(seed), random_values(seed, 3000, 3, (6,))
    with np.errstate(over="ignore", invalid="ignore"):
        halfway = (values.astype(np.float64) + np.nextafter(values, np.float32(-np.inf))) / 2
    X = np.nextafter(halfway, halfway + random.choice([-1e300, 0, 1e300], values.shape))
    X[:6, 1] = [1e39, -1e39, 1e-50, -1e-50, 3.4028235677973366e38, -3.4028235677973366e38]
    assert_agrees(booster, X, {f"x{at}": X[:, at].copy() for at in range(3)})


def test_the_least_value_that_rounds_to_a_cut():
    cuts = np.random.default_rng(0).integers(2**32, size=5000).astype(np.uint32).view(np.float32)
    cuts = np.concatenate([cuts[np.isfinite(cuts)], EXTREMES[-np.inf < EXTREMES], [np.finfo(np.float32).min]])
    least = least_rounding_to(cuts)
    with np.errstate(over="ignore"):
        assert (least.astype(np.float32) == cuts).all()
        assert (np.nextafter(least, -np.inf).astype(np.float32) < cuts).all()
    assert least_rounding_to(np.array([-np.inf], np.float32)).tolist() == [-np.inf]


def test_sets_of_every_number_of_runs():
    trees = [set_stump(np.arange(count) * 2 + count % 2, count % 3 == 0) for count in range(1, 150)]
    forest = Forest.of(trees, range(len(trees)), [0, len(trees)])
    codes = np.append(np.arange(-2, 302), [np.nan, np.inf])[:, None]
    assert_agrees(booster_of(forest, 1, len(trees)), codes)


def test_size_follows_the_codes_in_the_sets_and_not_the_levels():
    def size(step):
        trees = [set_stump(np.arange(200) * step)] * 20
        return booster_of(Forest.of(trees, [0] * 20, range(21)), 1).to_onnx().ByteSize()

    assert size(1) < size(2) == size(80_000) < 100 * 200 * 20


def test_scalar_and_vector_leaves_in_one_forest():
    random = np.random.default_rng(0)
    trees = [random_tree(random, 3, 9, width=3 * (at % 2)) for at in range(6)]
    trees[1].vectors[::2], trees[3].vectors[:, :2] = 0, 0
    assert_agrees(booster_of(Forest.of(trees, [2, 0, 1, 0, 0, 0], range(7)), 3, 3), random_values(0, 300, 3))


@pytest.mark.parametrize(("depth", "side"), [(256, 0), (700, 1), (40_000, 0)])
def test_a_very_deep_tree(depth, side):
    """Without landings, ONNX Runtime's stack overflows at some 20,000 levels."""
    splits = np.append([0], np.arange(depth - 1) * 2 + 1 + side)
    left, value = np.full(2 * depth + 1, -1), np.arange(2 * depth + 1) % 97
    left[splits], value[splits] = np.arange(depth) * 2 + 1, np.arange(depth)[:: 1 if side else -1]
    tree = Tree(
        make_nodes(left=left, value=value, default_left=np.full(len(left), 1 - side)), np.empty(0, np.int32)
    )
    X = np.append(np.linspace(-1, depth, 300), [np.nan, np.inf, -np.inf])[:, None]
    assert_agrees(booster_of(Forest.of([tree, set_stump([3]), tree], [0] * 3, range(4)), 1), X)


def test_deep_trees_with_categories():
    forest = random_forest(0, 3, [1500, 3, 900], levels=(40,), lopsided=True)
    assert_agrees(booster_of(forest, 3), random_values(0, 300, 3, (40,)))


def test_sums_are_exact_over_many_trees():
    leaf = Tree(make_nodes(left=[-1], value=[0.1]), np.empty(0, np.int32))
    booster = booster_of(Forest.of([leaf] * 20_000, [0] * 20_000, range(20_001)), 1)
    assert run(booster.to_onnx(), [[0]])[0].tolist() == [2001]


def test_no_trees_and_no_rows():
    booster = booster_of(Forest(), 2, 2)
    assert_agrees(booster, np.ones((3, 2)))
    assert session_of(booster.to_onnx()).run(None, {"X": np.ones((0, 2), np.float32)})[0].shape == (0, 2)


def test_the_reference_evaluator_of_the_standard_agrees():
    from onnx.reference import ReferenceEvaluator

    booster = booster_of(random_forest(0, 3, [12] * 4, levels=(90,)), 3)
    X = random_values(0, 60, 3, (90,))
    assert_close(ReferenceEvaluator(booster.to_onnx()).run(None, {"X": X})[0], booster.inplace_predict(X))


@pytest.mark.parametrize("share", [0.1, 0.9999])
def test_a_graph_beyond_the_limit_of_protobuf_is_refused(share, monkeypatch):
    booster = booster_of(random_forest(0, 3, [150] * 30), 3)
    assert graph_module.MAX_BYTES <= onnx.checker.MAXIMUM_PROTOBUF
    size = booster.to_onnx().ByteSize()
    monkeypatch.setattr(graph_module, "MAX_BYTES", 1.01 * size)
    assert booster.to_onnx().ByteSize() == size
    monkeypatch.setattr(graph_module, "MAX_BYTES", share * size)
    with pytest.raises(XGBoostError, match="protobuf message holds only 2 GB"):
        booster.to_onnx()
