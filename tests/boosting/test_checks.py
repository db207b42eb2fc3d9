"""Data that a model would score wrongly: one-sided offsets, other bins, and other column orders."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam as hb
from hornbeam.api import quantile_matrix
from hornbeam.errors import XGBoostError

pytestmark = pytest.mark.filterwarnings("ignore:.*manually specified")

REFRESH = {"process_type": "update", "updater": "refresh"}


def with_margin(X, y, is_given):
    return hb.DMatrix(X, y, base_margin=X[:, 3] if is_given else None)


@pytest.mark.parametrize("params", [{}, {"base_score": 1}, {"booster": "gblinear"}])
@pytest.mark.parametrize("in_training", [False, True])
def test_an_offset_on_one_side_raises(in_training, params, noisy):
    X, y, V, v = noisy
    dtrain, same, other = (
        with_margin(X, y, in_training),
        *(with_margin(V, v, in_training ^ flip) for flip in (0, 1)),
    )
    with pytest.raises(XGBoostError, match=r"base_margin.*'other'"):
        hb.train(params, dtrain, 2, evals=[(same, "same"), (other, "other")], verbose_eval=False)
    with pytest.raises(XGBoostError, match="base_margin"):
        hb.cv(params, dtrain, 2, fpreproc=lambda train, test, own: (train, other, own))
    by_hand = hb.Booster(params, [dtrain])
    by_hand.update(dtrain, 0)
    with pytest.raises(XGBoostError, match="base_margin"):
        by_hand.eval(other)
    assert by_hand.eval(same) == hb.train(params, dtrain, 1).eval(same)


@pytest.mark.parametrize(("in_training", "params"), [(False, {}), (True, {}), (True, {"base_score": 1})])
def test_a_saved_model_remembers_whether_it_had_an_offset(in_training, params, noisy):
    X, y, V, v = noisy
    saved = hb.train(params, with_margin(X, y, in_training), 2).save_raw()
    other = with_margin(V, v, not in_training)
    with pytest.raises(XGBoostError, match="base_margin"):
        hb.Booster(model_file=saved).eval(other)
    for more in ({}, REFRESH):
        with pytest.raises(XGBoostError, match="base_margin"):
            hb.train(more, other, 1, xgb_model=saved)


def test_a_given_base_score_still_starts_rows_without_an_offset(noisy):
    X, y = noisy[:2]
    booster = hb.Booster(model_file=hb.train({"base_score": 3}, with_margin(X, y, True), 2).save_raw())
    assert_array_equal(booster.inplace_predict(X), booster.inplace_predict(X, base_margin=np.full(len(X), 3)))


def test_a_model_from_xgboost_takes_either(noisy, xgboost):
    X, y = noisy[:2]
    theirs = xgboost.train({}, xgboost.DMatrix(X, y, base_margin=X[:, 3]), 2)
    ours = hb.Booster(model_file=theirs.save_raw())
    for margin in (None, X[:, 3]):
        expected = theirs.eval(xgboost.DMatrix(X, y, base_margin=margin))
        assert ours.eval(hb.DMatrix(X, y, base_margin=margin))[:18] == expected[:18]


class Once(hb.DataIter):
    def __init__(self, X, y, folder):
        super().__init__(cache_prefix=str(folder / "cache"))
        self.batch, self.is_done = {"data": X, "label": y}, False

    def next(self, input_data):
        was_done, self.is_done = self.is_done, True
        if not was_done:
            input_data(**self.batch)
        return not was_done

    def reset(self):
        self.is_done = False


USES = {
    "predict": lambda booster, matrix: booster.predict(matrix),
    "leaves": lambda booster, matrix: booster.predict(matrix, pred_leaf=True),
    "shap": lambda booster, matrix: booster.predict(matrix, pred_contribs=True),
    "interactions": lambda booster, matrix: booster.predict(matrix, pred_interactions=True),
    "eval": lambda booster, matrix: booster.eval(matrix),
    "refresh": lambda booster, matrix: hb.train(REFRESH, matrix, 1, xgb_model=booster).get_dump(),
    "continue": lambda booster, matrix: hb.train({"eta": 0}, matrix, 1, xgb_model=booster).predict(matrix),
}


@pytest.fixture
def many_values(monkeypatch):
    """Quantile matrices keep no values, as if they were large."""
    monkeypatch.setattr(quantile_matrix, "_FEW_VALUES", 0)


@pytest.mark.usefixtures("many_values")
@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("use", USES)
def test_other_bins_raise_and_the_models_own_are_exact(use, on_disk, noisy, tmp_path):
    X, y, V, v = noisy
    X[::9, 2] = V[::7, 2] = np.nan

    def binned(**arguments):
        if on_disk:
            return hb.ExtMemQuantileDMatrix(Once(2 * V, v, tmp_path), **arguments)
        return hb.QuantileDMatrix(2 * V, v, **arguments)

    dtrain = hb.QuantileDMatrix(X, y)
    booster = hb.Booster(model_file=hb.train({}, dtrain, 5).save_raw("json"))
    assert_array_equal(USES[use](booster, binned(ref=dtrain)), USES[use](booster, hb.DMatrix(2 * V, v)))
    for wrong in (binned(), binned(ref=hb.DMatrix(V))):
        with pytest.raises(XGBoostError, match="`ref`"):
            USES[use](booster, wrong)


@pytest.mark.filterwarnings("ignore:This model has float64 offsets")
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("kind", ["float32", "sparse", "frame"])
def test_other_bins_are_exact_while_the_values_can_be_had(kind, is_large, noisy, request):
    if is_large:
        request.getfixturevalue("many_values")
    X, y, V, v = noisy
    make = {
        "float32": np.float32,
        "sparse": lambda rows: scipy.sparse.csr_array(rows * (rows > 0)),
        "frame": lambda rows: pd.DataFrame({"t": 1.7e9 + 99 * rows[:, 0], "c": (2 * rows[:, 1]) // 3 > 0}),
    }[kind]
    booster, data = hb.train({}, hb.QuantileDMatrix(make(X), y), 5), make(V)
    binned, plain = hb.QuantileDMatrix(data, v), hb.DMatrix(data, v)
    for use in USES.keys() - {"refresh"}:
        assert_array_equal(USES[use](booster, binned), USES[use](booster, plain))

    def continued(dtrain, dvalid):
        history = {}
        more = hb.train({}, dtrain, 3, evals=[(dvalid, "v")], evals_result=history, xgb_model=booster)
        return more.save_raw(), history

    other = make(X)
    assert continued(binned, hb.QuantileDMatrix(other, y, ref=binned)) == continued(
        plain, hb.DMatrix(other, y)
    )


def test_values_that_changed_after_binning_are_never_used(noisy, request):
    X, y, V, _ = noisy
    booster, V = hb.train({}, hb.DMatrix(X, y), 5), V.astype(np.float32)
    small, expected = hb.QuantileDMatrix(V), booster.inplace_predict(V)
    request.getfixturevalue("many_values")
    large = hb.QuantileDMatrix(V)
    V[:] = V[::-1]
    assert_array_equal(booster.predict(small), expected)
    with pytest.raises(XGBoostError, match="`ref`"):
        booster.predict(large)


@pytest.mark.parametrize(
    "params", [{"tree_method": "exact"}, {"tree_method": "approx", "max_bin": 99}, {"booster": "gblinear"}]
)
def test_bins_cannot_be_evaluated_under_other_methods(params, noisy):
    X, y, V, v = noisy
    dtrain = hb.DMatrix(X, y)
    with pytest.raises(XGBoostError, match="`ref`"):
        hb.train(params, dtrain, 2, evals=[(hb.QuantileDMatrix(V, v, ref=dtrain), "v")])


@pytest.mark.usefixtures("many_values")
def test_bins_are_checked_while_a_loop_trains(noisy):
    X, y, V, _ = noisy
    dtrain = hb.DMatrix(X, y)
    booster = hb.Booster({}, [dtrain])
    booster.update(dtrain, 0)
    with pytest.raises(XGBoostError, match="`ref`"):
        booster.predict(hb.QuantileDMatrix(2 * V))


@pytest.mark.usefixtures("many_values")
def test_bins_that_hide_the_models_missing_marker_raise(noisy):
    X, y = noisy[0].round(), noisy[1]
    booster = hb.train({}, hb.DMatrix(X, y, missing=-1), 3)
    with pytest.raises(XGBoostError, match="`ref`"):
        booster.predict(hb.QuantileDMatrix(X.copy()))
    assert_array_equal(booster.predict(hb.QuantileDMatrix(X)), booster.inplace_predict(X))


@pytest.mark.usefixtures("many_values")
@pytest.mark.parametrize("kind", ["sparse", "categories", "infinite"])
def test_a_models_own_bins_are_accepted(kind, noisy):
    X, y = noisy[:2]
    data = {
        "sparse": scipy.sparse.csr_array(X * (X > 0)),
        "categories": pd.DataFrame({"a": pd.Categorical((9 * X[:, 0]).round().astype(int)), "b": X[:, 1]}),
        "infinite": np.where(abs(X) > 1, X * np.inf, X),
    }[kind]
    booster = hb.Booster(model_file=hb.train({}, hb.DMatrix(data, y), 9).save_raw("json"))
    assert_array_equal(booster.predict(hb.QuantileDMatrix(data.copy())), booster.inplace_predict(data))


@pytest.mark.parametrize("params", [{}, {"booster": "gblinear"}, {"num_class": 3}])
@pytest.mark.parametrize("approximate", [False, True])
def test_shap_values_come_in_the_order_of_the_callers_columns(approximate, params, noisy):
    frame, order = pd.DataFrame(noisy[0], columns=list("abcd")), [2, 0, 3, 1, 4]
    booster = hb.train(params, hb.DMatrix(frame, np.digitize(noisy[1], [-1, 1])), 3)
    plain, shuffled = hb.DMatrix(frame[:9]), hb.DMatrix(frame[list("cadb")][:9])
    values, pairs = (
        {name: True, "approx_contribs": approximate} for name in ("pred_contribs", "pred_interactions")
    )
    assert_array_equal(booster.predict(shuffled, **values), booster.predict(plain, **values)[..., order])
    assert_array_equal(
        booster.predict(shuffled, **pairs), booster.predict(plain, **pairs)[..., order][..., order, :]
    )


def largest_fall(booster, X, sign=1):
    """The largest step against the constraint, as the first feature of some rows is swept upwards."""
    grid = np.repeat(X[:40], 200, axis=0)
    grid[:, 0] = np.tile(np.linspace(-3, 3, 200), 40)
    margins = booster.inplace_predict(grid, predict_type="margin").reshape(40, 200, -1)
    return (-sign * np.diff(margins, axis=1)).max()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize("was_constrained", [False, True])
@pytest.mark.parametrize("updater", ["refresh", "refresh,prune", "prune,refresh"])
def test_monotone_constraints_hold_after_refreshing(updater, was_constrained, strategy, sign, noisy):
    X, y, V, v = noisy
    constraint = {"monotone_constraints": (sign,)}
    first = {"multi_strategy": strategy} | (constraint if was_constrained else {})
    start = hb.train(first, hb.DMatrix(X, np.column_stack([y, -y])), 10)
    params = REFRESH | {"updater": updater, "gamma": 2} | ({} if was_constrained else constraint)
    booster = hb.train(params, hb.DMatrix(V, np.column_stack([v, -v])), 10, xgb_model=start)
    assert largest_fall(booster, V, sign) <= 1e-6
    assert largest_fall(booster, V, -sign) > 0.01


@pytest.mark.parametrize(
    "updater", ["grow_quantile_histmaker,refresh", "grow_colmaker,prune", "grow_colmaker,prune,refresh"]
)
def test_monotone_constraints_hold_when_an_updater_follows_a_grower(updater, noisy):
    params = {"updater": updater, "monotone_constraints": (1,), "subsample": 0.5, "gamma": 2}
    start = hb.train(params, hb.DMatrix(*noisy[:2]), 10)
    assert largest_fall(hb.train({}, hb.DMatrix(*noisy[:2]), 2, xgb_model=start), noisy[2]) <= 1e-6


def test_refreshing_constrained_trees_on_their_own_data_changes_nothing(noisy):
    dtrain = hb.DMatrix(*noisy[:2])
    start = hb.train({"monotone_constraints": (1, -1)}, dtrain, 5)
    assert_allclose(
        hb.train(REFRESH, dtrain, 5, xgb_model=start).predict(dtrain), start.predict(dtrain), atol=1e-4
    )


@pytest.mark.parametrize("params", [{}, REFRESH | {"updater": "prune"}, REFRESH | {"refresh_leaf": False}])
def test_a_constraint_that_earlier_leaves_break_raises(params, noisy):
    dtrain = hb.DMatrix(*noisy[:2], feature_names=list("abcd"))
    start = hb.train({}, dtrain, 10)
    with pytest.raises(XGBoostError, match=r"monotone_constraints.*'b'"):
        hb.train(params | {"monotone_constraints": {"b": -1}}, dtrain, 10, xgb_model=start)


def test_pruning_at_another_learning_rate_keeps_the_constraint_or_raises(noisy):
    dtrain = hb.DMatrix(*noisy[:2])
    start, params = (
        hb.train({"monotone_constraints": (1,)}, dtrain, 10),
        REFRESH | {"updater": "prune", "gamma": 5},
    )
    assert largest_fall(hb.train(params, dtrain, 10, xgb_model=start), noisy[2]) <= 1e-6
    with pytest.raises(XGBoostError, match="monotone_constraints"):
        hb.train(params | {"eta": 1}, dtrain, 10, xgb_model=start)


def test_constrained_trees_from_xgboost_can_be_continued(noisy, xgboost):
    params = {"monotone_constraints": "(1,-1,0,1)"}
    start = xgboost.train(params, xgboost.DMatrix(*noisy[:2]), 30).save_raw()
    assert largest_fall(hb.train(params, hb.DMatrix(*noisy[:2]), 2, xgb_model=start), noisy[2]) <= 1e-6


def test_gblinear_refuses_a_feature_weight_of_zero(noisy):
    with pytest.raises(XGBoostError, match="feature_weights"):
        hb.train({"booster": "gblinear"}, hb.DMatrix(*noisy[:2], feature_weights=[0, 0, 0, 1]), 1)
