"""Screening the splits of vector leaves must never change a tree."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hornbeam
from hornbeam.tree import screening
from tests.backends.cases import SIGNAL, TABLES, saved


def assert_screening_changes_nothing(params, matrix, rounds, **options):
    params = params | {"multi_strategy": "multi_output_tree"}
    with mock.patch.object(screening, "estimate_words", wraps=screening.estimate_words) as sized:
        screened = saved(hornbeam.train(params, matrix, rounds, **options))
    assert sized.called
    with mock.patch.object(screening, "can_screen", return_value=False):
        assert saved(hornbeam.train(params, matrix, rounds, **options)) == screened


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    n_rows=st.sampled_from([5, 60, 700]),
    n_outputs=st.sampled_from([2, 5, 40]),
    gaps=st.sampled_from([0, 0.3]),
    kind=st.sampled_from(["smooth", "ties", "outlier", "offset", "scales", "zero", "negative"]),
    params=st.fixed_dictionaries(
        {
            "lambda": st.sampled_from([1e-30, 1e-4, 1, 1e6]),
            "min_child_weight": st.sampled_from([0, 1, 7]),
            "min_child_samples": st.sampled_from([0, 6]),
            "histogram_precision": st.sampled_from(["single", "double"]),
            "colsample_bynode": st.sampled_from([0.5, 1]),
        }
    ),
)
def test_any_gradients(seed, n_rows, n_outputs, gaps, kind, params):
    rng = np.random.default_rng(seed)
    X = rng.integers([2, 3, 9, 9, 30, 30, 200, 200, 900], size=(n_rows, 9)).astype(np.float32)
    X[rng.random(X.shape) < gaps] = np.nan
    g, h = rng.normal(size=(n_rows, n_outputs)), rng.exponential(size=(n_rows, n_outputs))
    if kind == "ties":
        g, h = np.sign(g), np.ones_like(h)
    elif kind == "outlier":
        g[0] *= 1e7
    elif kind == "offset":
        g += 1e4 * h
    elif kind == "scales":
        g, h = g * 10.0 ** rng.integers(-25, 15, n_outputs), h * 10.0 ** rng.integers(-25, 3, n_outputs)
    elif kind == "zero":
        g[:, 0] = h[:, 0] = h[::2] = 0
    elif kind == "negative":
        h -= 0.7
    matrix = hornbeam.DMatrix(np.column_stack([X, -X[:, 5:]]), np.zeros_like(g))
    assert_screening_changes_nothing(params, matrix, 1, obj=lambda *_: (g, h))


@pytest.mark.parametrize("table", TABLES)
def test_any_table(table):
    matrix = hornbeam.DMatrix(TABLES[table], np.digitize(SIGNAL, np.linspace(-2, 2, 11)))
    params = {"objective": "multi:softprob", "num_class": 12, "subsample": 0.8, "colsample_bytree": 0.8}
    assert_screening_changes_nothing(params, matrix, 2)


def test_the_margins_of_many_outputs_follow_the_trees():
    X, labels = TABLES["assorted"], np.outer(SIGNAL, np.arange(20))
    matrices = hornbeam.DMatrix(X, labels), hornbeam.DMatrix(X[:777], labels[:777])
    params = {"multi_strategy": "multi_output_tree", "subsample": 0.5, "nthread": 3, "min_child_samples": 9}
    booster = hornbeam.Booster(params, matrices)
    for index in range(2):
        booster.update(matrices[0], index)
    for matrix in matrices:
        expected = booster.inplace_predict(X[: matrix.num_row()])
        np.testing.assert_allclose(booster.predict(matrix), expected, atol=1e-5)
