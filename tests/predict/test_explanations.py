import numpy as np
import pytest

from hornbeam.data.table import DenseTable
from hornbeam.errors import XGBoostError
from hornbeam.predict.predictor import Predictor
from tests.predict.forests import (
    expected_margin,
    naive_margins,
    random_forest,
    random_values,
    shapley_values,
    subsets,
    tables_of,
)

PLAYERS = list(range(5))
SHAPES = {
    "plain": {"sizes": [0, 1, 6, 25]},
    "deep": {"sizes": [30], "lopsided": True},
    "categories": {"sizes": [12, 12], "levels": (4, 2**24)},
    "classes with dropout": {"sizes": [9, 9, 9], "n_outputs": 2, "weighted": True},
    "vector leaves": {"sizes": [9, 14], "width": 2},
}


@pytest.fixture(params=SHAPES.values(), ids=SHAPES)
def case(request):
    forest = random_forest(7, 5, **request.param)
    return Predictor(forest, 5), random_values(7, 300, 5, request.param.get("levels", ()))


def margins_of(predictor, values):
    return naive_margins(predictor.forest, values, np.zeros((len(values), predictor.n_outputs), np.float32))


def as_contributions(worth):
    return np.stack([*shapley_values(worth, PLAYERS).values(), worth[frozenset()]], axis=1)


def test_contributions_and_interactions_match_their_definitions(case):
    predictor, values = case
    contributions, pairs = (
        predictor.contributions(DenseTable(values)),
        predictor.interactions(DenseTable(values)),
    )
    for row in (0, 17, 299):
        worth = {
            known: expected_margin(predictor.forest, predictor.n_outputs, values[row], known)
            for known in subsets(PLAYERS)
        }
        np.testing.assert_allclose(contributions[row], as_contributions(worth), atol=1e-5)
        for first in PLAYERS:
            others = [each for each in PLAYERS if each != first]
            present, absent = shapley_values(worth, others, frozenset([first])), shapley_values(worth, others)
            for second in others:
                np.testing.assert_allclose(
                    pairs[row, :, first, second], (present[second] - absent[second]) / 2, atol=1e-5
                )
    np.testing.assert_allclose(pairs.sum(axis=3), contributions, atol=1e-5)


def test_contributions_against_a_background_match_their_definition(case):
    predictor, values = case
    background = values[100:112]
    results = [predictor.contributions(DenseTable(values), 2, table) for table in tables_of(background)]
    for row in (0, 100, 299):
        worth = {
            known: margins_of(
                predictor, np.where(np.isin(PLAYERS, list(known)), values[row], background)
            ).mean(axis=0)
            for known in subsets(PLAYERS)
        }
        for result in results:
            np.testing.assert_allclose(result[row], as_contributions(worth), atol=1e-5)
    with pytest.raises(XGBoostError, match="X_background"):
        predictor.contributions(DenseTable(values), 1, DenseTable(values[:0]))


@pytest.mark.parametrize("method", ["contributions", "approximate_contributions", "interactions"])
def test_explanations_add_up_and_ignore_batch_container_and_threads(case, method):
    predictor, values = case
    explain = getattr(predictor, method)
    whole = explain(DenseTable(values), 1)
    totals = whole.reshape(len(values), predictor.n_outputs, -1).sum(axis=2)
    np.testing.assert_allclose(totals, margins_of(predictor, values), atol=2e-5)
    for table in tables_of(values):
        np.testing.assert_array_equal(explain(table, 3), whole)
    for start, stop in ((41, 42), (7, 9), (100, 103)):
        for table in tables_of(values[start:stop]):
            np.testing.assert_array_equal(explain(table, 3), whole[start:stop])


def test_very_deep_trees_and_empty_children_still_add_up():
    forest, values = random_forest(8, 150, [200, 40], lopsided=True), random_values(8, 40, 150)
    forest.trees[1].nodes["cover"][10:] = 0
    predictor = Predictor(forest, 150)
    whole = predictor.contributions(DenseTable(values))
    np.testing.assert_allclose(whole.sum(axis=2), margins_of(predictor, values), atol=1e-4)
    alone = [predictor.contributions(DenseTable(row[None])) for row in values]
    np.testing.assert_array_equal(np.concatenate(alone), whole)
