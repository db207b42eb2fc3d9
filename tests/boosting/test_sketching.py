"""`split_outputs`: splits from random projections of the gradients, and leaves from all outputs."""

import numpy as np
import pytest

import hornbeam
from hornbeam.boosting.sketching import project
from hornbeam.runtime.threads import ThreadPool
from tests.backends.cases import saved

_rng = np.random.default_rng(0)
X = _rng.standard_normal((1500, 5)).astype(np.float32)
Y = (X @ _rng.standard_normal((5, 12)) + _rng.standard_normal((1500, 12))).astype(np.float32)
VECTORS = {"multi_strategy": "multi_output_tree", "max_depth": 4}


def projected(pairs, count, threads=1):
    projections = np.full((count, *pairs.shape[1:]), np.nan, np.float32)
    project(pairs, projections, 7, ThreadPool(threads))
    return projections


@pytest.mark.parametrize("n_rows", [1, 9, 1500])
def test_projections_equal_sums_taken_in_order(n_rows):
    factors = projected(np.eye(30, dtype=np.float32)[..., None].repeat(2, axis=2), 4)
    assert (factors[..., 1] == np.float32(1 / 30)).all()
    assert np.mean(factors[..., 0] ** 2) == pytest.approx(1 / 30, rel=0.3)
    pairs = np.random.default_rng(n_rows).standard_normal((30, n_rows, 2), np.float32)
    expected = sum(factors[:, output, None] * pairs[output] for output in range(30))
    np.testing.assert_array_equal(projected(pairs, 4, threads=3), expected)


@pytest.mark.parametrize("count", [1, 3])
def test_leaves_fit_every_output(count):
    matrix = hornbeam.DMatrix(X, Y)
    booster = hornbeam.train(VECTORS | {"split_outputs": count, "eta": 1, "lambda": 0}, matrix, 1)
    leaves = booster.predict(matrix, pred_leaf=True).ravel()
    assert len(np.unique(leaves)) > 8
    expected = [Y[leaves == leaf].mean(axis=0) for leaf in leaves]
    np.testing.assert_allclose(booster.predict(matrix), expected, atol=1e-5)


def test_the_loss_is_near_that_of_all_outputs():
    labels, params = Y.argmax(axis=1), VECTORS | {"objective": "multi:softprob", "num_class": 12}
    train, test = hornbeam.DMatrix(X[:1000], labels[:1000]), hornbeam.DMatrix(X[1000:], labels[1000:])
    full, sketched = (
        float(hornbeam.train(params | {"split_outputs": count}, train, 25).eval(test).split(":")[1])
        for count in (None, 4)
    )
    assert full != sketched < 1.1 * full


def test_the_seed_alone_decides_the_model():
    matrix, params = hornbeam.DMatrix(X, Y), VECTORS | {"split_outputs": 2}
    whole = saved(hornbeam.train(params | {"nthread": 1}, matrix, 4))
    half = hornbeam.Booster(model_file=saved(hornbeam.train(params, matrix, 2)))
    assert saved(hornbeam.train({"nthread": 3}, matrix, 2, xgb_model=half)) == whole
    other = hornbeam.train(params | {"seed": 1}, matrix, 4)
    assert other.get_dump() != hornbeam.Booster(model_file=whole).get_dump()


def test_a_schedule_of_rates_is_followed():
    matrix, params = hornbeam.DMatrix(X, Y), VECTORS | {"split_outputs": 2}
    schedule = hornbeam.callback.LearningRateScheduler([0.1, 0.1])
    scheduled = hornbeam.train(params, matrix, 2, callbacks=[schedule])
    resumed = hornbeam.train({"eta": 0.1}, matrix, 1, xgb_model=scheduled[:1])
    assert scheduled.get_dump() == resumed.get_dump()


def test_as_many_projections_as_outputs_change_nothing():
    matrix = hornbeam.DMatrix(X, Y)
    full, same = (hornbeam.train(VECTORS | {"split_outputs": count}, matrix, 2) for count in (None, 12))
    np.testing.assert_array_equal(full.predict(matrix), same.predict(matrix))


def test_a_custom_objective_is_projected_too():
    matrix, params = hornbeam.DMatrix(X, Y), VECTORS | {"split_outputs": 2, "base_score": 0}
    custom = hornbeam.train(params, matrix, 3, obj=lambda margins, _: (margins - Y, np.ones_like(Y)))
    np.testing.assert_array_equal(custom.predict(matrix), hornbeam.train(params, matrix, 3).predict(matrix))


@pytest.mark.parametrize("count", [None, 3])
def test_the_configuration_keeps_it(count):
    matrix, copy = hornbeam.DMatrix(X, Y), hornbeam.Booster()
    booster = hornbeam.train(VECTORS | {"split_outputs": count}, matrix, 1)
    copy.load_config(booster.save_config())
    copy.update(matrix, 0)
    assert copy.get_dump() == booster.get_dump()


@pytest.mark.parametrize("value", [0, -1, 2.5, "many", True, np.True_, np.nan, np.inf, [2]])
def test_only_positive_whole_numbers_are_taken(value):
    with pytest.raises(ValueError, match="split_outputs: expected an integer"):
        hornbeam.train(VECTORS | {"split_outputs": value}, hornbeam.DMatrix(X, Y), 1)


@pytest.mark.parametrize(
    "other", [{"multi_strategy": "one_output_per_tree"}, {"monotone_constraints": (1,)}, {"path_smooth": 1}]
)
def test_what_needs_each_output_in_the_search_is_refused(other):
    with pytest.raises(ValueError, match="split_outputs"):
        hornbeam.train(VECTORS | {"split_outputs": 2} | other, hornbeam.DMatrix(X, Y), 1)
