import numpy as np
import pytest

import hornbeam
from tests.backends import tables


def plain(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 4), np.float32)
    return X, 2 * X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=n_rows)


def fit(X, y, precision, rounds=40, weight=None, **params):
    return hornbeam.train(
        {"histogram_precision": precision, **params}, hornbeam.DMatrix(X, y, weight=weight), rounds
    )


def typical_error(booster, X, y):
    return np.median(np.abs(booster.inplace_predict(X) - y))


@pytest.mark.parametrize("outlier", [1e5, 1e8, 1e11])
@pytest.mark.parametrize("row", [0, 100])  # inside and outside the rows that choose the units
def test_auto_is_as_accurate_as_double_beside_an_outlier(outlier, row):
    X, y = plain(40_000)
    X[row, 3], labels = 100, y.copy()
    X[:, 3] = X[:, 3] > 50
    labels[row] = outlier
    errors = [
        typical_error(fit(X, labels, precision, 100, base_score=0), X, y) for precision in ("auto", "double")
    ]
    assert errors[0] < 1.05 * errors[1]


@pytest.mark.parametrize("heavy_share", [0.01, 0.5, 0.9])
def test_auto_is_as_accurate_as_double_on_light_rows_beside_heavy_ones(heavy_share):
    X, y = plain(40_000)
    X[:, 3] = is_heavy = np.random.default_rng(1).random(len(y)) < heavy_share
    y[is_heavy] = 10
    weights = np.where(is_heavy, 1e6, 1e-2)
    boosters = [fit(X, y, precision, weight=weights) for precision in ("auto", "double")]
    errors = [typical_error(booster, X[~is_heavy], y[~is_heavy]) for booster in boosters]
    assert errors[0] < 1.05 * errors[1] < 0.2


def test_saturated_logistic_rounds_keep_learning():
    X, _ = plain(20_000)
    labels = X[:, 0].round(1) > 0
    params = {"objective": "binary:logistic", "lambda": 0, "min_child_weight": 0, "eta": 1}
    margins = [
        fit(X.round(1), labels, precision, 28, **params).inplace_predict(X.round(1), predict_type="margin")
        for precision in ("auto", "double")
    ]
    assert margins[0][~labels].max() < -15
    np.testing.assert_allclose(*margins, rtol=1e-3)


@pytest.mark.parametrize("precision", ["single", "auto", "double"])
def test_sums_of_millions_of_rows_in_one_bin_are_exact(precision):
    n_rows = 3_000_000
    X = (np.arange(n_rows, dtype=np.float32) >= 2_500_000)[:, None]
    booster = fit(X, np.where(X[:, 0], -0.75, 1.5), precision, 1, base_score=0, eta=1, reg_lambda=0)
    (tree,) = tables.trees_of(booster)
    assert tree["sum_hessian"] == [n_rows, 2_500_000, 500_000]
    assert tree["split_conditions"][1:] == [1.5, -0.75]


def test_single_precision_survives_gradients_too_large_for_its_accumulators():
    X = np.tile(np.float32([0, 1, 2]), 10_000)[:, None]
    y = np.where(X[:, 0] == 0, 1.0, -1.0)
    y[50], X[50] = 2.0**30, 3
    booster = fit(X, y, "single", 1, base_score=0, eta=1, reg_lambda=0)
    np.testing.assert_array_equal(booster.inplace_predict(X), y)


def test_single_precision_histogram_is_another_spelling():
    X, y = plain(20_000)
    matrix = hornbeam.DMatrix(X, y)
    single, double = (tables.trees_of(fit(X, y, precision, 2)) for precision in ("single", "double"))
    assert single != double
    assert tables.trees_of(hornbeam.train({"single_precision_histogram": True}, matrix, 2)) == single
    assert tables.trees_of(hornbeam.train({"single_precision_histogram": False}, matrix, 2)) == double


@pytest.mark.parametrize("scale", [1e-20, 1e-5, 1e19])
def test_the_units_of_labels_do_not_matter(scale):
    X, y = plain(10_000)
    assert typical_error(fit(X, y * scale, "auto"), X, y * scale) / scale < 1.1 * typical_error(
        fit(X, y, "auto"), X, y
    )


def test_weights_that_sum_to_one_give_a_useful_model():
    X, y = plain(400)
    assert typical_error(fit(X, y, "auto", weight=np.full(400, 1 / 400)), X, y) < 0.05


def test_a_gradient_that_is_not_finite_is_refused():
    X, y = plain(400)
    with pytest.raises(ValueError, match=r"[Gg]radient"):
        fit(X, y * 1e37, "auto", weight=np.full(400, 1e5))
