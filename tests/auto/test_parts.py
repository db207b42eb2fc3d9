"""Target encoding, dates, step trees and the ridge regression against naive twins."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import RidgeCV

from hornbeam.auto import linear
from hornbeam.auto.features import calendar_parts
from hornbeam.auto.step_trees import StepFunction
from hornbeam.auto.target_encoding import TargetEncoder, assign_parts
from hornbeam.data.table import DenseTable
from hornbeam.model.forest import Forest
from hornbeam.predict.predictor import Predictor


def test_a_statistic_holds_neither_its_own_part_nor_held_out_labels():
    random = np.random.default_rng(0)
    codes, weights = random.integers(6, size=(200, 2)).astype(np.float32), random.uniform(0.5, 2, 200)
    terms, held = random.normal(size=(200, 1)) * weights[:, None], np.arange(40)
    encoder, parts = TargetEncoder(codes, (0, 1), terms, weights), assign_parts(200, held, random)
    for row, found in enumerate(encoder.out_of_fold(parts)):
        alike = (codes == codes[row]).all(axis=1)
        others = alike & (parts != parts[row]) & (np.arange(200) >= len(held))
        mean = terms[others].sum() / (weights[others].sum() + encoder._smoothing)
        assert found == pytest.approx([mean, alike.sum() - 1], abs=1e-6)
    unknown = np.array([[np.nan, 0], [7, 0], [-1, np.inf]], np.float32)
    assert not encoder.encoding().look_up(unknown).any()


@settings(derandomize=True, deadline=None)
@given(st.integers(-(2**33), 2**33))
def test_calendar_parts_are_those_of_pandas(seconds):
    moment = pd.Timestamp(seconds, unit="s")
    hour = moment.hour + moment.minute / 60 + moment.second / 3600
    known, gap = calendar_parts(np.array([seconds, np.nan]))
    assert known == pytest.approx([hour, moment.day_of_week, moment.day, moment.day_of_year])
    assert np.isnan(gap).all()


@pytest.mark.parametrize("edges", [[-np.inf], [-np.inf, 1, 2.5, 4, 8], [3], [0, 1, 4, 5, 6, 9]])
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_step_tree_gives_each_step_its_height(edges, n_outputs):
    function = StepFunction(0, np.array(edges, np.float32), is_category=edges[0] >= 0)
    heights = np.random.default_rng(0).normal(size=(len(edges) + 1, n_outputs))
    values = np.array([np.nan, *range(11)], np.float32)
    found = np.zeros((len(values), n_outputs), np.float32)
    forest = Forest.of([function.tree(heights, np.ones(len(heights)))], [0], [0, 1])
    Predictor(forest, 1, n_outputs).add_margins(DenseTable(values[:, None]), found, 1)
    np.testing.assert_allclose(found, heights[function.steps_of(values)], rtol=1e-6)


@pytest.mark.parametrize("n_columns", [5, 80])
def test_the_ridge_regression_is_scikit_learns(n_columns):
    random = np.random.default_rng(0)
    X = random.normal(size=(40, n_columns)) + 1
    y = X[:, :3].sum(axis=1) + random.normal(size=40)
    expected = RidgeCV(linear._PENALTIES, store_cv_results=True).fit(X, y)
    coefficients, offset, left_out = linear.ridge(X, y[:, None], np.ones(40))
    np.testing.assert_allclose(X @ coefficients[:, 0] + offset + y.mean(), expected.predict(X))
    assert ((left_out[:, 0] + y.mean() - y) ** 2).mean() == pytest.approx(-expected.best_score_)
