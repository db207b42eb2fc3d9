"""SHAP against a background, by tables and by traversal, against the definition."""

import numpy as np
import pytest

import hornbeam
from hornbeam.data.table import DenseTable
from hornbeam.predict import patterns
from hornbeam.predict.predictor import Predictor
from tests.predict.forests import random_forest, random_values, shapley_values, subsets, tables_of
from tests.predict.test_explanations import PLAYERS, SHAPES, as_contributions, margins_of


def choose_trees(monkeypatch, every):
    """Give tables to one tree in `every`, or with 0 to none."""

    def suits(self, background):
        trees = np.arange(len(self._saving))
        return trees % every == 0 if every else trees < 0

    monkeypatch.setattr(patterns.PatternExplainer, "suits", suits)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_values_and_interactions_match_their_definitions(monkeypatch, shape, seed):
    monkeypatch.setattr(patterns, "_TABLE_WORDS", 300 if seed else 10**6)  # which parts some twins
    predictor = Predictor(random_forest(seed, 5, **shape), 5)
    values = random_values(seed, 370, 5, shape.get("levels", ()))
    rows, background = values[:70], values[69:]
    mixed = {
        known: np.where(np.isin(PLAYERS, list(known)), rows[:, None], background)
        for known in subsets(PLAYERS)
    }
    worth = {
        known: margins_of(predictor, each[-3:].reshape(-1, 5)).reshape(3, len(background), -1).mean(1, float)
        for known, each in mixed.items()
    }
    expected = np.moveaxis(as_contributions(worth), 1, 2)
    pairs = np.zeros((*expected.shape, 6))
    for first in PLAYERS:
        others = [each for each in PLAYERS if each != first]
        present, absent = shapley_values(worth, others, frozenset([first])), shapley_values(worth, others)
        for second in others:
            pairs[..., first, second] = (present[second] - absent[second]) / 2
    pairs[..., range(6), range(6)] = expected - pairs.sum(axis=3)
    for every in (0, 1, 2):
        choose_trees(monkeypatch, every)
        for table, reference in zip(tables_of(rows), tables_of(background), strict=True):
            np.testing.assert_allclose(predictor.contributions(table, 2, reference)[-3:], expected, atol=2e-5)
            found = predictor.interactions(table, 2, background=reference)
            np.testing.assert_allclose(found[-3:], pairs, atol=2e-5)


@pytest.mark.parametrize("method", ["contributions", "interactions"])
def test_long_paths_and_many_rounds_of_tables_agree_with_traversal(monkeypatch, method):
    predictor = Predictor(random_forest(3, 13, [24, 40, 24], lopsided=True), 13)
    values = random_values(3, 90, 13)
    found = []
    monkeypatch.setattr(patterns, "_TABLE_WORDS", 5000)
    for every in (0, 1):
        choose_trees(monkeypatch, every)
        found.append(getattr(predictor, method)(DenseTable(values[:40]), background=DenseTable(values[40:])))
    np.testing.assert_allclose(*found, atol=2e-5)


@pytest.mark.parametrize("method", ["contributions", "interactions"])
def test_bits_ignore_batch_container_and_threads(monkeypatch, method):
    monkeypatch.setattr(patterns, "_PER_OUTPUT", 0)  # or so small a forest would not get tables
    shallow, deep = random_forest(4, 30, [20, 1, 30]), random_forest(4, 30, [60], lopsided=True)
    forest = type(shallow).of([*shallow.trees, *deep.trees], np.zeros(4, int), np.arange(5), None)
    predictor, values = Predictor(forest, 30), random_values(4, 600, 30)
    background = DenseTable(values[:500])
    assert predictor._explain()._patterns.suits(background).tolist() == [True, True, True, False]
    explain = getattr(predictor, method)
    whole = explain(DenseTable(values), 1, background=background)
    totals = whole.reshape(len(values), 1, -1).sum(axis=2)
    np.testing.assert_allclose(totals, margins_of(predictor, values), atol=5e-4)  # traversal sums in float32
    for start, stop in ((0, 600), (41, 42), (100, 120)):
        for table in tables_of(values[start:stop]):
            np.testing.assert_array_equal(explain(table, 3, background=background), whole[start:stop])


@pytest.mark.parametrize("n_features", [2, 9])
def test_twins_of_full_trees_agree_with_traversal(monkeypatch, n_features):
    """The background is large enough to be counted jointly, and few features make paths repeat them."""
    values = np.random.default_rng(5).normal(size=(4200, n_features)).astype(np.float32)
    booster = hornbeam.train({"max_depth": 7}, hornbeam.DMatrix(values, np.sin(3 * values).sum(axis=1)), 2)
    predictor, background = booster.learner.snapshot.predictor(), DenseTable(values)
    choose_trees(monkeypatch, 0)
    expected = predictor.contributions(DenseTable(values[:16]), background=background)
    choose_trees(monkeypatch, 1)
    many, few = (predictor.contributions(DenseTable(values[:n]), 3, background) for n in (2100, 16))
    np.testing.assert_allclose(few, expected, atol=1e-3)  # traversal sums in float32
    np.testing.assert_array_equal(many[:16], few)
