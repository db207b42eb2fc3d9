import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hornbeam.data.table import DenseTable, SparseTable
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.predict.batch import BatchEngine
from hornbeam.predict.linear import LinearPredictor
from hornbeam.predict.packed_nodes import pack_nodes
from hornbeam.predict.predictor import Predictor
from hornbeam.predict.splits import cover_fractions, flatten_splits
from hornbeam.predict.tiles import plan_tiles
from hornbeam.predict.tree_tops import OBLIVIOUS, STEPPED, WALKED, WHOLE, divide_trees
from hornbeam.predict.walker import Walker
from hornbeam.runtime.threads import ThreadPool
from tests.predict.forests import (
    naive_leaves,
    naive_margins,
    random_forest,
    random_tree,
    random_values,
    symmetric_tree,
    tables_of,
)

LEVELS = (3, 300, 7000, 2**24)
SHAPES = {
    "stumps and bare leaves": {"sizes": [0, 1, 1, 0, 1]},
    "only leaves": {"sizes": [0, 0]},
    "each size of look-up": {"sizes": [7, 8, 15, 16, 31, 32, 63, 64, 127, 128, 255]},
    "subtrees": {"sizes": [256, 1500, 3, 700, 900]},
    "lopsided": {"sizes": [40, 255, 400], "lopsided": True},
    "many thresholds": {"sizes": [250] * 20, "grid": 1e-4},
    "categories": {"sizes": [1, 5, 60, 250, 600], "levels": LEVELS},
    "classes with dropout": {"sizes": [20] * 9 + [300], "n_outputs": 3, "weighted": True},
    "vector leaves": {"sizes": [0, 20, 100, 400], "width": 3, "weighted": True},
    "many trees": {"sizes": [3] * 300},
}


def assert_engines_match(forest, values, n_outputs, thread_counts=(1,)):
    start = np.random.default_rng(0).normal(size=(len(values), n_outputs)).astype(np.float32)
    expected, splits = naive_margins(forest, values, start), flatten_splits(forest, values.shape[1])
    batch = BatchEngine(splits, cover_fractions(forest), values.shape[1], n_outputs)
    walker = Walker(splits, values.shape[1], n_outputs)
    packed = Walker(splits, values.shape[1], n_outputs, pack_nodes(forest.flat, splits))
    for table, order in zip(tables_of(values), "CFC", strict=True):
        for threads in thread_counts:
            for engine in (walker, packed, batch):
                margins = start.copy(order)
                engine.add_margins(table, margins, threads)
                np.testing.assert_array_equal(margins, expected)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_both_engines_give_the_bits_of_a_naive_walk(shape):
    forest, n_outputs = random_forest(1, 7, **shape), shape.get("n_outputs", shape.get("width", 1))
    for n_rows in (1, 70, 2600):
        values = random_values(n_rows, n_rows, 7, shape.get("levels", ()))
        assert_engines_match(forest, values, n_outputs, (1, 3))
    leaves = np.stack([naive_leaves(tree, values) for tree in forest.trees], axis=1)
    for table in tables_of(values):
        np.testing.assert_array_equal(Predictor(forest, 7).leaves(table, 2), leaves)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    seed=st.integers(0, 1000),
    sizes=st.lists(st.integers(0, 300), min_size=1, max_size=6),
    n_rows=st.integers(0, 1100),
    n_features=st.integers(4, 40),
    n_categorical=st.integers(0, 4),
)
def test_engines_on_arbitrary_forests(seed, sizes, n_rows, n_features, n_categorical):
    levels = LEVELS[:n_categorical]
    forest = random_forest(seed, n_features, sizes, levels=levels)
    assert_engines_match(forest, random_values(seed, n_rows, n_features, levels), 1)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    seed=st.integers(0, 1000),
    depths=st.lists(st.integers(0, 10), min_size=1, max_size=3),
    n_rows=st.integers(0, 700),
    n_categorical=st.integers(0, 4),
    width=st.sampled_from([0, 3]),
    skipping=st.sampled_from([0, 0.15]),
)
def test_engines_on_symmetric_trees_among_others(seed, depths, n_rows, n_categorical, width, skipping):
    rng, levels = np.random.default_rng(seed), LEVELS[:n_categorical]
    trees = [symmetric_tree(rng, 9, depth, levels, width, skipping) for depth in depths]
    trees[1:1] = random_forest(seed, 9, [12], levels=levels, width=width).trees
    forest = Forest.of(trees, [0] * len(trees), range(len(trees) + 1))
    assert_engines_match(forest, random_values(seed, n_rows, 9, levels), width or 1)


def test_each_tree_takes_the_form_that_suits_its_structure():
    rng = np.random.default_rng(0)
    trees = [
        *random_forest(0, 30, [10, 400]).trees,
        *random_forest(0, 30, [900], lopsided=True).trees,
        *(symmetric_tree(rng, 30, depth, LEVELS[:3]) for depth in (3, 6, 11)),
    ]
    forest = Forest.of(trees, [0] * len(trees), range(len(trees) + 1))
    splits = flatten_splits(forest, 30)
    forms = divide_trees(splits, plan_tiles(splits), cover_fractions(forest)).tops["form"]
    assert forms.tolist() == [WHOLE, STEPPED, WALKED, OBLIVIOUS, OBLIVIOUS, OBLIVIOUS]
    assert_engines_match(forest, random_values(0, 600, 30, LEVELS[:3]), 1)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    seed=st.integers(0, 1000),
    n_rows=st.sampled_from([1, 40, 700]),
    depths=st.lists(st.integers(3, 10), min_size=1, max_size=3),
    width=st.sampled_from([0, 2]),
)
def test_engines_on_full_trees_which_are_sliced_and_packed(seed, n_rows, depths, width):
    rng = np.random.default_rng(seed)
    trees = [symmetric_tree(rng, 3, depth, (), width, 0.05) for depth in [*depths, *[7] * 8]]
    for tree in trees:  # give each split a condition of its own
        others = random_tree(rng, 3, len(tree.nodes), grid=0.01).nodes
        for name in ("feature", "value", "default_left"):
            tree.nodes[name] = np.where(
                tree.nodes["left"] < 0, tree.nodes[name], others[name][others["left"] >= 0]
            )
    forest = Forest.of(trees, [0] * len(trees), range(len(trees) + 1))
    splits = flatten_splits(forest, 3)
    assert pack_nodes(forest.flat, splits)
    assert divide_trees(splits, plan_tiles(splits), cover_fractions(forest)).tops["n_levels"].any()
    assert_engines_match(forest, random_values(seed, n_rows, 3), width or 1)


def test_threads_share_one_tile_of_a_large_model():
    forest = random_forest(9, 5, [250] * 4)
    forest = Forest.of(forest.trees * 45, [0] * 180, range(181))
    assert_engines_match(forest, random_values(9, 330, 5), 1, (2, 5))


@pytest.mark.parametrize("cover", [0, np.nan, np.inf, -1])
def test_scoring_does_not_rely_on_cover(cover):
    forest = random_forest(2, 5, [900])
    forest.trees[0].nodes["cover"] = cover
    assert_engines_match(forest, random_values(2, 600, 5), 1)


def test_threads_sharing_a_predictor_get_the_serial_answers_at_any_batch_size():
    forest, values = random_forest(3, 6, [30] * 60, n_outputs=2), random_values(3, 5000, 6)
    expected, predictor = naive_margins(forest, values, np.zeros((5000, 2), np.float32)), Predictor(forest, 6)

    def score(n_rows):
        by_output = np.zeros((2, 5000), np.float32)
        predictor.add_margins(DenseTable(values[-n_rows:]), by_output[:, -n_rows:].T, 2)
        np.testing.assert_array_equal(by_output.T[-n_rows:], expected[-n_rows:])

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(score, [1, 2, 9, 1, 30, 100, 700, 5000] * 12))
    with ThreadPool(3) as thread_pool:
        margins = np.zeros((5000, 2), np.float32)
        predictor.add_margins(DenseTable(values), margins, thread_pool)
    np.testing.assert_array_equal(margins, expected)


def test_no_trees_or_no_rows():
    margins = np.ones((20, 3), np.float32)
    Predictor(Forest(), 4, 3).add_margins(DenseTable(random_values(0, 20, 4)), margins)
    assert (margins == 1).all()
    predictor = Predictor(random_forest(0, 4, [3, 3]), 4)
    for table in tables_of(np.empty((0, 4), np.float32)):
        predictor.add_margins(table, np.empty((0, 1), np.float32))
        assert predictor.leaves(table).shape == (0, 2)
        assert predictor.interactions(table).shape == (0, 1, 5, 5)


def test_scratch_ignores_unused_columns():
    predictor = Predictor(random_forest(4, 200_000, [15] * 20), 200_000)
    columns, absent = np.arange(0, 200_000, 1000, dtype=np.int32), np.full(200_000, np.nan, np.float32)
    table = SparseTable(np.arange(201), columns, np.ones(200, np.float32), absent)
    margins = np.zeros((200, 1), np.float32)
    predictor.add_margins(table, margins, 1)
    tracemalloc.start()
    predictor.add_margins(table, margins, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000


def test_wrong_shapes_never_reach_a_kernel():
    forest, table = random_forest(5, 4, [20, 20], n_outputs=2), DenseTable(random_values(5, 3, 4))
    with pytest.raises(XGBoostError, match="expected: 5, got 4"):
        Predictor(forest, 5).leaves(table)
    for margins in (np.zeros((3, 1), np.float32), np.zeros((2, 2), np.float32), np.zeros((3, 2))):
        with pytest.raises(XGBoostError, match="margins"):
            Predictor(forest, 4).add_margins(table, margins)
    with pytest.raises(XGBoostError, match="feature"):
        Predictor(forest, 2)
    with pytest.raises(XGBoostError, match="output"):
        Predictor(forest, 4, 1)


def test_linear_models():
    rng = np.random.default_rng(6)
    coefficients, bias = rng.normal(size=(5, 2)).astype(np.float32), np.float32([1, -2])
    values = rng.choice(np.float32([0, np.nan, 1.5, -2, 0.3]), (3000, 5))
    predictor, results = LinearPredictor(coefficients, bias), []
    for table in tables_of(values):
        results.append(np.zeros((3000, 2), np.float32))
        predictor.add_margins(table, results[-1], 2)
        np.testing.assert_array_equal(results[-1], results[0])
        np.testing.assert_allclose(predictor.interactions(table).sum(axis=(2, 3)), results[0], atol=1e-5)
        against_itself = predictor.contributions(table, background=table)
        np.testing.assert_allclose(against_itself.sum(axis=2), results[0], atol=1e-5)
        np.testing.assert_allclose(against_itself[..., :-1].mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(results[0], np.nan_to_num(values) @ coefficients + bias, atol=1e-5)
