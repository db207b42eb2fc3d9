import numpy as np
import pytest

from hornbeam.data.table import DenseTable
from hornbeam.predict import dependence
from hornbeam.predict.predictor import Predictor
from tests.predict.forests import random_forest, random_values, tables_of
from tests.predict.test_explanations import SHAPES, margins_of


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

    monkeypatch.setattr(dependence, "_CELLS_AT_ONCE", 1000 if seed else 10**6)
    alone, together = (predictor.dependence(features, points, threads) for threads in (1, 3))
    means = alone.mean_margins(DenseTable(values))
    linked = alone.mean_predictions(DenseTable(values), starts, np.tanh)
    np.testing.assert_allclose(means, margins.mean(axis=-2), atol=1e-6)
    np.testing.assert_allclose(linked, np.tanh(margins + starts).mean(axis=-2), atol=1e-6)
    for table in tables_of(values):
        np.testing.assert_array_equal(together.mean_margins(table), means)
        np.testing.assert_array_equal(together.mean_predictions(table, starts, np.tanh), linked)
