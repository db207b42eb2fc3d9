import numpy as np
import pytest

from hornbeam.data.table import DenseTable
from hornbeam.predict import dependence, grid_regions
from hornbeam.predict.predictor import Predictor
from tests.predict.forests import random_forest, random_values, tables_of
from tests.predict.test_explanations import SHAPES, margins_of


def bind_tanh(margins):
    predictions = np.empty_like(margins)
    return predictions, lambda thread_pool: np.tanh(margins, out=predictions)


@pytest.mark.parametrize(("seed", "features"), [(0, [0]), (1, [3]), (2, [4, 1])])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_means_match_scoring_every_row_at_every_point(monkeypatch, shape, seed, features):
    predictor = Predictor(random_forest(seed, 5, **shape), 5)
    values = random_values(seed, 1100, 5, shape.get("levels", ()))
    starts = np.random.default_rng(seed).normal(size=(len(values), predictor.n_outputs)).astype(np.float32)
    axes = [
        np.append(values[: 20 // len(features) ** 2 + each, each], np.float32(np.nan)) for each in features
    ]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    margins = np.empty((*points.shape[:-1], *starts.shape))
    for index in np.ndindex(points.shape[:-1]):
        changed = values.copy()
        changed[:, features] = points[index]
        margins[index] = margins_of(predictor, changed)

    if seed:  # the grid in pieces, and the slower ways to test rows
        monkeypatch.setattr(grid_regions, "_CELLS_AT_ONCE", 1000)
        monkeypatch.setattr(dependence, "_MOST_LINES", 7 if seed == 1 else 25)
        monkeypatch.setattr(dependence, "_MOST_MASK_BYTES", 0 if seed == 1 else 10**6)
    weights = np.random.default_rng(seed).integers(0, 3, len(values)).astype(np.float32) if seed else None
    alone, together = (predictor.dependence(features, points, threads) for threads in (1, 3))
    means = alone.mean_margins(DenseTable(values))
    linked = alone.mean_predictions(DenseTable(values), starts, weights, bind_tanh)
    np.testing.assert_allclose(means, margins.mean(axis=-2), atol=1e-6)
    np.testing.assert_allclose(linked, np.average(np.tanh(margins + starts), -2, weights), atol=1e-6)
    for table in tables_of(values):
        np.testing.assert_array_equal(together.mean_margins(table), means)
        np.testing.assert_array_equal(together.mean_predictions(table, starts, weights, bind_tanh), linked)


@pytest.mark.parametrize("grid", [(9,), (4, 5)])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_points_need_not_be_a_product_of_axes(shape, grid):
    """As with the features that are derived from a pair of columns."""
    predictor = Predictor(random_forest(3, 5, **shape), 5)
    values = random_values(3, 70, 5, shape.get("levels", ()))
    points, starts = values[: np.prod(grid), :3], np.zeros((70, predictor.n_outputs))
    changed = [np.hstack([np.tile(point, (70, 1)), values[:, 3:]]) for point in points]
    expected = [np.tanh(margins_of(predictor, each)).mean(axis=0) for each in changed]
    found = predictor.dependence([0, 1, 2], points.reshape(*grid, 3))
    linked = found.mean_predictions(DenseTable(values), starts, None, bind_tanh)
    np.testing.assert_allclose(linked.reshape(len(points), -1), expected, atol=1e-6)
