"""More rounds never change what the earlier ones mean."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hornbeam as hb
from hornbeam.errors import XGBoostError

POISSON = {"objective": "count:poisson"}
MEDIAN = {"objective": "reg:quantileerror", "quantile_alpha": 0.5}
CLASSES = {"objective": "multi:softprob", "num_class": 3}
FORMS = [lambda booster: booster, hb.Booster.save_raw, lambda booster: pickle.loads(pickle.dumps(booster))]


@pytest.fixture
def counts(table):
    return hb.DMatrix(table[0], table[1].round() % 3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "params",
    [
        POISSON,
        MEDIAN | {"quantile_alpha": [0.1, 0.7]},
        CLASSES | {"base_score": 0.1},
        {"objective": "reg:tweedie", "tweedie_variance_power": 1.3, "base_score": 0.7},
        {"booster": "gblinear", **CLASSES, "base_score": [0.1, 0.2, 0.3]},
    ],
)
def test_parameters_may_be_left_out_or_repeated(params, form, counts):
    start, whole = form(hb.train(params, counts, 2)), hb.train(params, counts, 4)
    for again in ({}, params):
        assert hb.train(again, counts, 2, xgb_model=start).save_raw() == whole.save_raw()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        (POISSON, {"objective": "reg:squarederror"}, "objective"),
        (POISSON, {"objective": "reg:tweedie"}, "objective"),
        ({}, POISSON, "objective"),
        ({}, {"objective": "reg:absoluteerror"}, "objective"),
        (MEDIAN, {"quantile_alpha": 0.9}, "quantile_alpha"),
        (MEDIAN, {"quantile_alpha": [0.5, 0.9]}, "quantile_alpha"),
        ({"objective": "reg:tweedie"}, {"tweedie_variance_power": 1.1}, "tweedie_variance_power"),
        ({}, {"base_score": 0.5}, "base_score"),
        ({"base_score": 1}, {"base_score": 2}, "base_score"),
        (CLASSES, {"num_class": 4}, "num_class"),
        ({}, {"num_class": 3}, "objective|num_class"),
        ({}, {"booster": "gblinear"}, "booster"),
        ({"booster": "gblinear"}, {"booster": "gbtree"}, "booster"),
    ],
)
def test_a_conflict_raises(first, second, name, form, counts):
    start = form(hb.train(first, counts, 2))
    with pytest.raises(XGBoostError, match=name):
        hb.train(second, counts, 1, xgb_model=start)
    with pytest.raises(XGBoostError, match=name):
        hb.Booster(second, model_file=start)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"objective": "reg:linear", "scale_pos_weight": 2, "eta": 0.1, "booster": "dart"}),
        (POISSON, {"max_delta_step": 0.1}),
        ({"num_class": 3}, CLASSES),
    ],
)
def test_what_only_steers_the_new_rounds_may_change(first, second, counts):
    start = hb.train(first, counts, 2)
    longer = hb.train(second, counts, 2, xgb_model=start)
    assert_array_equal(
        longer.predict(counts, output_margin=True, iteration_range=(0, 2)),
        start.predict(counts, output_margin=True),
    )


def test_a_file_from_xgboost_is_checked_at_its_own_precision(table, xgboost):
    params = {"objective": "reg:tweedie", "tweedie_variance_power": 1.3, "base_score": 0.7}
    X, y = table[0], abs(table[1])
    start = xgboost.train(params, xgboost.DMatrix(X, y, missing=3), 2).save_raw()
    assert hb.train(params, hb.DMatrix(X, y, missing=3), 1, xgb_model=start).num_boosted_rounds() == 3
    with pytest.raises(XGBoostError, match="base_score"):
        hb.train({"base_score": 0.8}, hb.DMatrix(X, y), 1, xgb_model=start)


def test_set_param_keeps_the_link_function(counts):
    booster = hb.train(POISSON, counts, 2)
    before = booster.predict(counts)
    with pytest.raises(XGBoostError, match="objective"):
        booster.set_param("objective", "reg:squarederror")
    booster.set_param("objective", "reg:tweedie")
    assert_array_equal(booster.predict(counts), before)


def test_the_missing_marker_is_inherited_and_cannot_change(table):
    marked = hb.DMatrix(*table, missing=3)
    start = hb.train({}, marked, 2)
    assert (
        hb.train({}, hb.DMatrix(*table), 2, xgb_model=start).save_raw() == hb.train({}, marked, 4).save_raw()
    )
    for earlier in (start, hb.train({}, hb.DMatrix(*table), 2)):
        with pytest.raises(XGBoostError, match="`missing` is 5"):
            hb.train({}, hb.DMatrix(*table, missing=5), 1, xgb_model=earlier)


def test_what_is_built_on_the_real_xgboost_is_pointed_to_the_alias(dtrain, table, xgboost):
    class Pruning(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            score = evals_log["a"]["rmse"][-1]
            return (score if isinstance(model, xgboost.Booster) else score[0]) < 0

    class Harmless(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            return epoch == 1

    class Loss(xgboost.objective.Objective):
        def __call__(self, iteration, y_pred, dtrain):
            return y_pred, y_pred

    theirs = xgboost.DMatrix(*table)
    for arguments in (
        {"callbacks": [Pruning()], "evals": [(dtrain, "a")]},
        {"obj": Loss()},
        {"xgb_model": xgboost.train({}, theirs, 1)},
        {"dtrain": theirs},
        {"evals": [(theirs, "a")]},
    ):
        with pytest.raises(TypeError, match="install_as_xgboost"):
            hb.train(**{"params": {}, "dtrain": dtrain} | arguments)
    assert hb.train({}, dtrain, callbacks=[Harmless()]).num_boosted_rounds() == 2


def test_a_custom_objective_must_be_given_again_or_replaced_by_name(counts):
    def poisson(margins, matrix):
        return np.exp(margins) - matrix.get_label(), np.exp(margins) + 1

    first = hb.train({}, counts, 2, obj=poisson)
    for start in (first, first.save_raw(), first[:1]):
        with pytest.raises(XGBoostError, match="custom objective"):
            hb.train({}, counts, 1, xgb_model=start)
        with pytest.raises(XGBoostError, match="custom objective"):
            hb.Booster(model_file=start).update(counts, 0)
    with pytest.raises(XGBoostError, match="custom objective"):
        hb.XGBRegressor().fit(counts.get_data(), counts.get_label(), xgb_model=first)
    resumed = hb.train({}, counts, 2, obj=poisson, xgb_model=first.save_raw())
    assert resumed.save_raw() == hb.train({}, counts, 4, obj=poisson).save_raw()
    switched = hb.train({"objective": "reg:squarederror"}, counts, 1, xgb_model=first)
    assert hb.train({}, counts, 1, xgb_model=switched).num_boosted_rounds() == 4


def test_the_two_logistic_objectives_are_one_loss(noisy):
    matrix = hb.DMatrix(noisy[0], noisy[1] > 0)
    first = hb.train({"objective": "binary:logistic"}, matrix, 2)
    found = [hb.train(each, matrix, 2, xgb_model=first) for each in ({}, {"objective": "reg:logistic"})]
    np.testing.assert_array_equal(*(each.predict(matrix) for each in found))
