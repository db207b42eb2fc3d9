import copy
import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam as hb
from hornbeam.errors import XGBoostError
from hornbeam.predict.engine import count_threads
from hornbeam.predict.predictor import Predictor

MODELS = {
    "regression": ({}, lambda y: y),
    "forest of classes": ({"num_class": 3, "num_parallel_tree": 2}, lambda y: y.round() % 3),
    "probabilities": ({"objective": "multi:softprob", "num_class": 3}, lambda y: y.round() % 3),
    "vectors": ({"multi_strategy": "multi_output_tree"}, lambda y: np.column_stack([y, -y])),
    "dropout": ({"objective": "binary:logistic", "rate_drop": 0.5}, lambda y: y > 12),
}


@pytest.mark.parametrize("kind", MODELS)
def test_every_prediction_has_xgboosts_shape_and_values(kind, table, xgboost):
    (params, make_labels), (X, y) = MODELS[kind], table
    ours = hb.train({"max_depth": 3, **params}, hb.DMatrix(X, make_labels(y)), 3)
    theirs, X = ours.to_xgboost(), X[:9]
    options = [None, "output_margin", "pred_leaf", "pred_contribs", "pred_interactions"]
    for strict in (False, True):
        for rounds in ((0, 0), (0, 1)):
            common = {"strict_shape": strict, "iteration_range": rounds}
            for option in options:
                arguments = common | ({option: True} if option else {})
                if kind == "vectors" and strict and option == "pred_leaf":
                    with pytest.raises(XGBoostError, match="strict_shape"):
                        ours.predict(hb.DMatrix(X), **arguments)
                    continue
                expected = theirs.predict(xgboost.DMatrix(X), **arguments)
                assert_allclose(ours.predict(hb.DMatrix(X), **arguments), expected, atol=2e-5, strict=True)
            offsets = ours.inplace_predict(X, predict_type="margin")
            for extra in ({}, {"predict_type": "margin"}, {"base_margin": offsets}):
                expected = theirs.inplace_predict(X, **common, **extra)
                assert_allclose(ours.inplace_predict(X, **common, **extra), expected, atol=2e-5, strict=True)
    assert len(ours.inplace_predict(X[:0])) == len(ours.predict(hb.DMatrix(X[:0]), pred_contribs=True)) == 0


@pytest.mark.parametrize("kind", MODELS)
def test_many_ranges_of_one_model_agree_with_its_slices(kind, table):
    (params, make_labels), (X, y) = MODELS[kind], table
    booster, rows = hb.train(params, hb.DMatrix(X, make_labels(y)), 12), np.resize(X, (4000, X.shape[1]))
    ranges = [(start, stop) for start in range(11) for stop in range(start + 1, 13)]
    expected = [booster[start:stop].inplace_predict(rows) for start, stop in ranges]
    for each, wanted in zip(ranges, expected, strict=True):
        assert_array_equal(booster.inplace_predict(rows, iteration_range=each), wanted)
        assert_array_equal(booster.inplace_predict(rows[:99], iteration_range=each), wanted[:99])
    assert booster.learner.snapshot.predictor()._batch is not None  # so some ranges borrowed it


@pytest.mark.parametrize("kind", MODELS)
def test_predictions_within_a_training_loop_follow_the_model_and_the_matrix(kind, table):
    (params, make_labels), (X, y) = MODELS[kind], table
    matrix, other = hb.DMatrix(X, make_labels(y)), hb.DMatrix(X[::2])
    booster = hb.Booster(params, [matrix])
    for epoch in range(5):
        booster.update(matrix, epoch)
        if epoch == 3:
            other.set_base_margin(booster.predict(other, output_margin=True))
        assert_array_equal(booster.predict(other), booster.copy().predict(other))


def test_scoring_after_a_loop_prepares_the_trees_once_and_heeds_nthread(dtrain, table, monkeypatch):
    booster = hb.Booster({"nthread": 2}, [dtrain])
    for epoch in range(20):  # a few trees would be walked without being prepared
        booster.update(dtrain, epoch)
    booster.set_param("nthread", 1)
    calls, add_margins = [], Predictor.add_margins

    def record(predictor, rows, margins, threads, device):
        calls.append((predictor, count_threads(threads)))
        add_margins(predictor, rows, margins, threads, device)

    monkeypatch.setattr(Predictor, "add_margins", record)
    for row in range(3):
        booster.predict(hb.DMatrix(table[0][row : row + 1]))
    assert calls == [(calls[0][0], 1)] * 3


def test_slices_and_ranges_agree(dtrain):
    booster = hb.train({"base_score": 0}, dtrain, 6)
    booster.set_attr(note=1, best_iteration=2)
    assert_array_equal(booster[2:5].predict(dtrain), booster.predict(dtrain, iteration_range=(2, 5)))
    assert booster[1::2].get_dump() == booster.get_dump()[1::2]
    assert [part.get_dump()[0] for part in booster] == booster[...].get_dump()
    assert booster[0].attributes() == {"note": "1"}
    for key, error in [
        (-1, ValueError),
        (6, IndexError),
        (slice(7), IndexError),
        (slice(2, 2), ValueError),
        (slice(3, 2), ValueError),
        (slice(3, 0), ValueError),
        (slice(7, None), IndexError),
        ((1, 2), ValueError),
        (slice(0, 2, 0), ValueError),
        ("a", TypeError),
        (slice(1.0, 2), TypeError),
    ]:
        with pytest.raises(error):
            booster[key]
    for rounds in [(0, 7), (3, 2), (-1, 0), (1,), (0, 1.5)]:
        with pytest.raises(XGBoostError, match="iteration_range"):
            booster.predict(dtrain, iteration_range=rounds)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_is_whole_and_independent(clone, dtrain):
    booster = hb.train(
        {"eta": 0.1, "eval_metric": ["mae"], "monotone_constraints": (1,), "nthread": 1}, dtrain, 2
    )
    booster.best_score = 0.5
    other = clone(booster)
    assert (other.save_raw(), other.save_config()) == (booster.save_raw(), booster.save_config())
    other.update(dtrain, 2)
    other.set_attr(best_score=None)
    assert (booster.num_boosted_rounds(), booster.best_score) == (2, 0.5)
    with pytest.raises(AttributeError, match="early stopping"):
        _ = other.best_score


def test_a_pickle_holds_only_plain_data(dtrain):
    assert {type(value) for value in hb.train({}, dtrain, 1).__getstate__().values()} == {bytearray, str}


def test_the_state_in_xgboosts_pickles_is_understood(table, dtrain, xgboost):
    theirs = xgboost.train({"eta": 0.1, "max_depth": 2}, xgboost.DMatrix(*table), 2)
    ours = hb.Booster.__new__(hb.Booster)
    ours.__setstate__(theirs.__getstate__())
    assert (ours.learner.params.learning_rate, ours.learner.params.max_depth) == (0.1, 2)
    assert_allclose(ours.inplace_predict(table[0]), theirs.inplace_predict(table[0]), rtol=1e-6)


def test_a_file_keeps_parameters_and_gives_the_same_bytes_again(dtrain, tmp_path):
    booster = hb.train({"eta": 0.1, "objective": "reg:pseudohubererror", "huber_slope": 0.7}, dtrain, 2)
    booster.save_model(tmp_path / "model.json")
    loaded = hb.Booster(model_file=tmp_path / "model.json")
    assert (loaded.save_raw(), loaded.save_config()) == (booster.save_raw(), booster.save_config())
    plain = hb.train({}, dtrain, 1)
    loaded.load_model(plain.save_raw())
    assert loaded.save_config() == plain.save_config()


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    "params",
    [
        {"eta": 0.1, "monotone_constraints": (1, 0), "interaction_constraints": "[[0,1]]", "seed": 3},
        {"objective": "count:poisson", "tree_method": "approx", "eval_metric": ["mae", "mphe"]},
        {"booster": "gblinear", "updater": "coord_descent"},
    ],
)
def test_the_configuration_has_xgboosts_layout(params, table, xgboost):
    X, y = table[0], abs(table[1])
    ours, theirs = (library.train(params, library.DMatrix(X, y), 1) for library in (hb, xgboost))
    mine, expected = (json.loads(each.save_config()) for each in (ours, theirs))
    for config in (mine, expected):
        del config["learner"]["generic_param"]["rng_state"]
        booster = config["learner"]["gradient_booster"]
        if booster["name"] == "gbtree":
            del booster["tree_train_param"]["sparse_threshold"], booster["updater"][0]["hist_train_param"]
    assert mine == expected
    for source in (ours, theirs):
        blank = hb.Booster(cache=[hb.DMatrix(X, y)])
        blank.load_config(source.save_config())
        blank.update(hb.DMatrix(X, y), 0)
        assert blank.get_dump() == ours.get_dump()
    theirs.load_config(ours.save_config())


def test_cached_margins_never_outlive_their_source(dtrain, dvalid, table):
    for matrix in (dtrain, dvalid):
        matrix.set_base_margin(np.ones(matrix.num_row()))
    booster = hb.Booster({"max_depth": 2}, [dtrain, dvalid])
    other = hb.train({}, dvalid, 9).save_raw()
    changes = [
        lambda: None,
        lambda: dvalid.set_label(table[1][:200]),
        lambda: dvalid.set_base_margin(table[1][:200]),
        lambda: dtrain.set_weight(np.linspace(1, 2, 400)),
        lambda: booster.set_param("base_score", 3),
        lambda: booster.set_param({"max_depth": 4, "eval_metric": "mae"}),
        lambda: booster.set_param("eta", 0.05),
        lambda: booster.set_param("rate_drop", 0.5),
        lambda: booster.set_param({"rate_drop": 0, "objective": "reg:pseudohubererror"}),
        lambda: booster.load_model(other),
        lambda: booster.update(dvalid, 0),
    ]
    for change in changes:
        change()
        fresh = booster.copy()
        for each in (booster, fresh):
            each.update(dtrain, 0)
        assert booster.save_raw() == fresh.save_raw()
        assert booster.eval(dvalid) == booster.copy().eval(dvalid)
        for matrix in (dtrain, dvalid):
            assert_array_equal(booster.predict(matrix), booster.copy().predict(matrix))


def test_training_never_predicts(dtrain, dvalid, monkeypatch):
    monkeypatch.delattr(Predictor, "add_margins")
    hb.train({"subsample": 0.5}, dtrain, 3, evals=[(dtrain, "a"), (dvalid, "b")], verbose_eval=False)


def test_evaluation_lines(dtrain):
    booster = hb.train({"eval_metric": "mae", "base_score": 0}, dtrain, 0)
    matrix = hb.DMatrix(np.zeros((2, 4)), [1, 2])
    line = booster.eval_set([(matrix, "a")], 3, lambda *_: [("m", 0.1234567)])
    assert line == "[3]\ta-mae:1.50000000000000000\ta-m:0.123457"


def test_names_and_dumps(dtrain, tmp_path):
    booster = hb.train({"max_depth": 1}, dtrain, 2)
    booster.feature_names = list("abcd")
    assert booster.get_fscore() == {"a": 2}
    booster.dump_model(tmp_path / "dump.json", dump_format="json")
    assert len(json.loads((tmp_path / "dump.json").read_text())) == 2
    booster.dump_model(stream := io.StringIO())
    assert stream.getvalue().startswith("booster[0]:\n0:[a<")
    with pytest.raises(ValueError, match="feature names"):
        booster.predict(dtrain)
    booster.predict(dtrain, validate_features=False)


def test_misuse_is_refused(dtrain, table):
    booster, (X, y) = hb.train({}, dtrain, 1), table
    for call, error, words in [
        (lambda: booster.predict(X), TypeError, "DMatrix"),
        (lambda: booster.update(X, 0), TypeError, "Invalid training matrix"),
        (lambda: booster.predict(dtrain, pred_leaf=True, output_margin=True), ValueError, "One type"),
        (lambda: booster.inplace_predict(X, predict_type="leaf"), ValueError, "predict_type"),
        (lambda: booster.inplace_predict(X, base_margin=X), ValueError, "base_margin"),
        (lambda: booster.update(hb.DMatrix(X[:, :3], y), 0), ValueError, "[Nn]umber of columns|shape"),
        (lambda: booster.update(hb.DMatrix(X, X), 0), ValueError, "labels"),
        (lambda: booster.boost(dtrain, 0, grad=y, hess=y), ValueError, "grad"),
        (lambda: booster.boost(dtrain, 0, grad=y[:400] * np.nan, hess=y[:400]), ValueError, "NaN"),
        (lambda: booster.set_param("booster", "gblinear"), ValueError, "booster"),
        (lambda: booster.set_param("num_class", 3), ValueError, "num_class"),
        (lambda: booster.set_param("base_score", [1, 2]), ValueError, "base_score"),
        (lambda: booster.load_config("[]"), ValueError, "config"),
        (lambda: booster.save_raw("xml"), ValueError, "Unknown model format"),
        (lambda: hb.Booster(model_file=1), TypeError, "Unknown"),
        (lambda: hb.Booster().predict(dtrain), ValueError, "0 feature"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert booster.save_raw() == hb.train({}, dtrain, 1).save_raw()


def test_one_row_with_thousands_of_outputs_passes_through_the_link(table):
    X = table[0][:8]
    params = {"objective": "count:poisson", "max_depth": 1, "multi_strategy": "multi_output_tree"}
    booster = hb.train(params, hb.DMatrix(X, np.full((8, 5000), 3)), 1)
    assert_array_equal(booster.inplace_predict(X[:1]), booster.inplace_predict(X)[:1])


def test_copies_keep_a_callers_own_fields(dtrain):
    booster = hb.train({}, dtrain, 1)
    booster.notes = ["a"]
    assert booster.copy().notes is booster.notes
    assert copy.deepcopy(booster).notes == ["a"]
    assert copy.deepcopy(booster).notes is not booster.notes


def test_a_metrics_cut_off_reaches_xgboost_through_the_configuration(table, xgboost):
    X, labels = table[0], table[1].round() % 3
    booster = hb.train({"eval_metric": "ndcg@3"}, hb.DMatrix(X, labels), 1)
    other = booster.to_xgboost()
    other.load_config(booster.save_config())
    ours, theirs = (
        each.eval(library.DMatrix(X, labels, group=[60] * 10))
        for each, library in ((booster, hb), (other, xgboost))
    )
    assert ours[:22] == theirs[:22]


def test_a_base_margin_in_another_index_order_warns(table):
    frame = pd.DataFrame(table[0], columns=list("abcd"))
    booster = hb.train({}, hb.DMatrix(frame, table[1], base_margin=frame.d), 1)
    with pytest.warns(UserWarning, match="index of `base_margin`"):
        booster.inplace_predict(frame, base_margin=frame.d[::-1])
