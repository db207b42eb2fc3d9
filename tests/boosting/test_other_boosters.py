import json
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam as hb

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|manually specified)")


def trees_of(booster):
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]


@pytest.mark.parametrize("params", [{"rate_drop": 1}, {"rate_drop": 1, "normalize_type": "forest"}])
def test_dropping_every_tree_matches_xgboost(params, table, xgboost):
    params = params | {"max_depth": 3}
    ours, theirs = (library.train(params, library.DMatrix(*table), 5) for library in (hb, xgboost))
    assert_allclose(trees_of(ours)["weight_drop"], trees_of(theirs)["weight_drop"], rtol=1e-6)
    assert_allclose(ours.inplace_predict(table[0]), theirs.inplace_predict(table[0]), atol=1e-4)


def test_dropout_can_be_skipped_or_forced(dtrain):
    assert hb.train({"rate_drop": 0.5, "skip_drop": 1}, dtrain).get_dump() == hb.train({}, dtrain).get_dump()
    weights = trees_of(hb.train({"one_drop": True, "eta": 1}, dtrain, 6))["weight_drop"]
    assert weights[-1] == 0.5
    assert np.log2(weights).sum() == -10  # each round halves one old tree, and its new one


def test_a_hand_written_dropout_loop_equals_the_built_in_one(dtrain):
    params = {"rate_drop": 0.4, "base_score": 1}
    booster = hb.Booster(params, [dtrain])
    for index in range(8):
        margins = booster.predict(dtrain, output_margin=True, training=True)
        booster.boost(dtrain, index, grad=margins - dtrain.get_label(), hess=np.ones(400))
    assert_array_equal(booster.predict(dtrain), hb.train(params, dtrain, 8).predict(dtrain))


@pytest.mark.parametrize(
    "params",
    [
        {"updater": "refresh", "alpha": 2, "eta": 0.5},
        {"updater": "refresh", "refresh_leaf": False},
        {"updater": "prune", "gamma": 300},
        {"updater": "prune", "max_depth": 2},
        {"updater": "refresh,prune", "gamma": 50},
    ],
)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_revising_trees_matches_xgboost(params, n_outputs, table, xgboost):
    X, y = table[0], np.column_stack([table[1], -table[1]])[:, :n_outputs]
    start = xgboost.train({"max_depth": 4}, xgboost.DMatrix(X[:300], y[:300]), 4).save_raw()
    ours, theirs = (
        library.train(
            params | {"process_type": "update"}, library.DMatrix(X[300:], y[300:]), 3, xgb_model=start
        )
        for library in (hb, xgboost)
    )
    assert ours.num_boosted_rounds() == 3
    for kind in ("weight", "total_cover", "total_gain"):
        assert ours.get_score(importance_type=kind) == pytest.approx(
            theirs.get_score(importance_type=kind), 1e-4
        )
    assert_allclose(ours.inplace_predict(X), theirs.inplace_predict(X), atol=1e-4)
    assert_allclose(ours.to_xgboost().inplace_predict(X), theirs.inplace_predict(X), atol=1e-4)


def test_revising_stops_at_the_last_round(dtrain):
    with pytest.raises(ValueError, match="No more tree left"):
        hb.train(
            {"process_type": "update", "updater": "refresh"}, dtrain, 3, xgb_model=hb.train({}, dtrain, 2)
        )


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"alpha": 0.5, "lambda": 0.2, "eta": 0.3},
        {"updater": "coord_descent", "feature_selector": "greedy", "top_k": 2},
        {"updater": "coord_descent", "feature_selector": "thrifty", "top_k": 3},
        {"objective": "multi:softprob", "num_class": 3},
        {"tolerance": 0.2},
    ],
)
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
def test_the_linear_booster_matches_xgboost(params, container, table, xgboost):
    X, y = table[0] - 5, np.digitize(table[1], [8, 16]) if "num_class" in params else table[1]
    X[::7, 1] = np.nan
    predictions = []
    for library, nthread in ((hb, 2), (xgboost, 1)):
        matrix = library.DMatrix(container(X), y, weight=np.linspace(1, 2, len(y)))
        booster = library.train({"booster": "gblinear", "nthread": nthread, **params}, matrix, 8)
        predictions.append(booster.predict(matrix))
    assert_allclose(*predictions, atol=1e-4)


@pytest.mark.parametrize("selector", ["shuffle", "random"])
def test_random_orders_reach_least_squares(selector, table):
    X, y = table[0] - 5, table[1]
    params = {"booster": "gblinear", "updater": "coord_descent", "feature_selector": selector}
    design = np.column_stack([X, np.ones(len(X))])
    expected = design @ np.linalg.lstsq(design, y)[0]
    assert_allclose(hb.train(params, hb.DMatrix(X, y), 60).inplace_predict(X), expected, atol=1e-3)


@pytest.mark.parametrize("updater", ["grow_colmaker,refresh", "grow_colmaker,prune,refresh"])
def test_revisers_can_follow_a_grower(updater, table, xgboost):
    ours, theirs = (
        library.train({"updater": updater, "gamma": 50, "max_depth": 4}, library.DMatrix(*table), 4)
        for library in (hb, xgboost)
    )
    assert_allclose(ours.inplace_predict(table[0]), theirs.inplace_predict(table[0]), atol=1e-4)


def test_refreshing_a_sampled_tree_counts_every_row(dtrain, dvalid):
    params, log = {"updater": "grow_quantile_histmaker,refresh", "subsample": 0.5}, {}
    booster = hb.train(params, dtrain, 3, evals=[(dvalid, "v")], evals_result=log, verbose_eval=False)
    assert [tree["sum_hessian"][0] for tree in trees_of(booster)["trees"]] == [400] * 3
    assert log["v"]["rmse"][-1] == pytest.approx(float(booster.eval(dvalid).partition(":")[2]))


def test_a_revised_model_goes_on_by_adding_trees(dtrain):
    params = {"process_type": "update", "updater": "refresh"}
    revised = hb.train(params, dtrain, 3, xgb_model=hb.train({}, dtrain, 3))
    for start in (revised, revised.save_raw(), pickle.loads(pickle.dumps(revised))):
        assert hb.train({}, dtrain, 2, xgb_model=start).num_boosted_rounds() == 5


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_the_linear_booster_does_not_depend_on_the_units_of_features(container, table):
    X, y = table
    plain, small = (
        hb.train({"booster": "gblinear"}, matrix, 5).predict(matrix)
        for matrix in (hb.DMatrix(container(X * unit), y) for unit in (1, 1e-7))
    )
    assert_allclose(small, plain, atol=1e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_linear_booster_never_ends_with_weights_that_are_not_finite(table):
    X, y = table
    with pytest.raises(ValueError, match="inf, which feature 0"):
        hb.train({"booster": "gblinear"}, hb.DMatrix(np.where(X == 3, np.inf, X), y))
    with pytest.raises(ValueError, match="learning_rate"):
        hb.train({"booster": "gblinear", "eta": 1e4}, hb.DMatrix(X, y))


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("more", [{}, {"rate_drop": 1}])
def test_rounds_of_vector_and_scalar_leaves_can_alternate(more, raw_format, table, xgboost):
    X, labels = table[0], np.column_stack([table[1], table[0][:, 3] - table[1], table[1] / 2])

    def train(library):
        matrix = library.DMatrix(X, labels)
        booster = library.Booster({"max_depth": 2, **more}, [matrix])
        for index, strategy in enumerate(["one_output_per_tree", "multi_output_tree"] * 2):
            booster.set_param("multi_strategy", strategy)
            booster.update(matrix, index)
        return booster

    ours, theirs = train(hb), train(xgboost)
    loaded = hb.Booster(model_file=theirs.save_raw(raw_format))
    exported = xgboost.Booster(model_file=ours.save_raw(raw_format))
    for kind in ("output_margin", "pred_leaf", "pred_contribs"):
        expected = theirs.predict(xgboost.DMatrix(X), **{kind: True})
        for booster, library in ((ours, hb), (loaded, hb), (exported, xgboost)):
            assert_allclose(booster.predict(library.DMatrix(X), **{kind: True}), expected, atol=1e-4)
    assert loaded.get_dump(with_stats=True) == theirs.get_dump(with_stats=True)
    assert hb.Booster(model_file=ours.save_raw(raw_format)).save_raw() == ours.save_raw()
    assert_array_equal(ours.inplace_predict(np.tile(X, (99, 1)))[:1], ours.inplace_predict(X[:1]))
