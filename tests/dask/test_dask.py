"""`hornbeam.dask` on three worker processes: the model of one fit in memory, and XGBoost's interface."""

import contextlib
import gc
import inspect
import pickle
import subprocess
import sys
import threading
import time
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score

import hornbeam as xgb
from hornbeam import dask as dxgb
from hornbeam.callback import LearningRateScheduler, TrainingCallback, TrainingCheckPoint
from hornbeam.core import XGBoostError
from hornbeam.data import notices
from hornbeam.dataset import Dataset
from tests.backends.cases import (
    BINARY,
    CLASSES,
    FITS,
    N_ROWS,
    QUERIES,
    SIGNAL,
    TABLES,
    WEIGHTS,
    X,
    fit,
    parts_of,
    saved,
)
from tests.dask.clusters import fit_on, has_no_fits, matrix, spread

ROWS = {"data": X, "label": SIGNAL}
FRAME = TABLES["frame"]
HOLDING_OUT = {"validation_fraction": 0.2, "subsample": 0.7}


@pytest.mark.parametrize("name", FITS)
def test_every_kind_of_fit_equals_one_in_memory(client, name):
    """One worker holds the validation rows and nothing else."""
    params, rows = FITS[name][0], {"data": X, **FITS[name][1]}
    valid, (first, second, third) = parts_of(rows, [5000, N_ROWS])[0], sorted(client.nthreads())
    matrices = matrix(client, rows, workers=[first, second]), matrix(client, valid, [0, 4000], [third])
    assert fit_on(client, params, *matrices) == fit(params, xgb.DMatrix(**rows), xgb.DMatrix(**valid))


@pytest.mark.parametrize("method", ["hist", "quantile", "approx"])
@pytest.mark.parametrize("table", TABLES)
def test_every_kind_of_table_equals_one_in_memory(client, table, method):
    rows = {"data": TABLES[table], "label": SIGNAL, "weight": WEIGHTS}
    valid, workers = parts_of(rows, [5000, N_ROWS])[0], sorted(client.nthreads())
    params = {"subsample": 0.8, "tree_method": "approx" if method == "approx" else "hist", "nthread": 2}
    if method == "quantile":
        dtrain = matrix(client, rows, workers=workers[:2], kind=dxgb.DaskQuantileDMatrix)
        dvalid = matrix(client, valid, [0, 9, 4000], workers[1:], dxgb.DaskQuantileDMatrix, ref=dtrain)
    else:
        dtrain, dvalid = matrix(client, rows), matrix(client, valid, [0, 9, 4000])
    assert fit_on(client, params, dtrain, dvalid) == fit(params, xgb.DMatrix(**rows), xgb.DMatrix(**valid))


def test_many_columns_and_scattered_codes(client):
    codes = (np.digitize(X[:, :1], np.linspace(-2, 2, 40)) * 5000).astype(np.float32)
    rows = {"data": np.hstack([codes, np.tile(X, 25).round(1)]), "label": SIGNAL}
    types = {"feature_types": ["c"] + ["q"] * 150}
    assert fit_on(client, {}, matrix(client, rows, **types)) == fit({}, xgb.DMatrix(**rows, **types))


def test_frames_from_files(client, tmp_path):
    frame = FRAME.astype({"letter": pd.CategoricalDtype(list("zyxwvu"))}).assign(target=SIGNAL)
    dd.from_pandas(frame, npartitions=7).to_parquet(tmp_path)
    stored = dd.read_parquet(tmp_path)
    data, label = stored.drop(columns="target"), stored["target"]
    found = dxgb.DaskXGBRegressor(n_estimators=2).fit(data, label)
    expected = xgb.XGBRegressor(n_estimators=2).fit(data.compute(), SIGNAL)
    assert saved(found.get_booster()) == saved(expected.get_booster())
    assert_array_equal(
        (found.predict(data) - label).compute(), expected.predict(frame[FRAME.columns]) - SIGNAL
    )


def test_an_estimator_takes_the_bounds_of_survival_times(client):
    bounds, options = np.column_stack(list(FITS["aft"][1].values())), {"objective": "survival:aft"}
    found = dxgb.DaskXGBRegressor(n_estimators=2, **options).fit(spread(client, X), spread(client, bounds))
    expected = xgb.XGBRegressor(n_estimators=2, **options).fit(X, bounds)
    assert saved(found.get_booster()) == saved(expected.get_booster())


def test_one_busy_worker_and_labels_in_other_partitions(client):
    data = spread(client, X, workers=sorted(client.nthreads())[:1]).rechunk({1: 2})
    dtrain = dxgb.DaskDMatrix(client, data, dd.from_pandas(pd.Series(SIGNAL), npartitions=4))
    assert (dtrain.num_row(), dtrain.num_col()) == X.shape
    assert fit_on(client, {}, dtrain) == fit({}, xgb.DMatrix(**ROWS))


def test_partitions_with_categories_of_their_own(client):
    frame = FRAME[["number", "letter"]]
    data = spread(client, frame).map_partitions(lambda part: part.astype({"letter": "category"}))
    assert len({tuple(data.partitions[each].compute()["letter"].cat.categories) for each in (2, 5)}) == 2
    found = dxgb.train(client, {}, dxgb.DaskDMatrix(client, data, spread(client, SIGNAL)), 3)["booster"]
    expected = xgb.train({}, xgb.DMatrix(frame.astype({"letter": "category"}), SIGNAL), 3)
    assert found.get_dump(with_stats=True) == expected.get_dump(with_stats=True)
    assert_array_equal(dxgb.inplace_predict(client, found, data).compute(), expected.inplace_predict(frame))


def test_weights_of_queries_with_text_for_ids(client):
    ids, params = QUERIES.astype(str), {"objective": "rank:pairwise"}
    weights = WEIGHTS[: QUERIES[-1] + 1]
    rows = {"data": X, "label": CLASSES, "qid": ids}
    expected = fit(params, xgb.DMatrix(**rows, weight=weights))
    assert fit_on(client, params, matrix(client, rows | {"weight": weights[QUERIES]})) == expected
    with pytest.raises(XGBoostError, match="whole query"):
        fit_on(client, params, matrix(client, rows | {"weight": WEIGHTS}))


def test_callbacks_early_stopping_and_continuing(client, tmp_path):
    rows, valid = parts_of(ROWS, [0, 300, 3000])
    local = xgb.DMatrix(**rows), xgb.DMatrix(**valid)
    remote = matrix(client, rows, [0, 100, 300]), matrix(client, valid, [0, 5, 2700])
    callbacks = [LearningRateScheduler(lambda epoch: 0.9**epoch), TrainingCheckPoint(tmp_path, interval=2)]
    options = {"rounds": 50, "early_stopping_rounds": 2, "callbacks": callbacks}
    found = fit_on(client, {}, *remote, **options)
    assert xgb.Booster(model_file=tmp_path / "model_2.ubj").num_boosted_rounds() == 3
    assert found == fit({}, *local, **options)
    start = xgb.Booster(model_file=found[0])
    assert start.best_iteration == start.num_boosted_rounds() - 3
    assert fit_on(client, {}, *remote, xgb_model=start) == fit({}, *local, xgb_model=start)
    revising = {"process_type": "update", "updater": "refresh", "verbosity": 0}
    assert fit_on(client, revising, remote[1], xgb_model=start) == fit(revising, local[1], xgb_model=start)
    assert fit_on(client, {}, remote[0], rounds=0) == fit({}, local[0], rounds=0)


def test_custom_objective_and_metric(client):
    def objective(margins, dtrain):
        return np.tanh(margins - dtrain.get_label()), np.ones(len(margins))

    def closeness(margins, dvalid):
        return "closeness", -np.median(np.abs(margins - dvalid.get_label()))

    options, workers = (
        {"obj": objective, "custom_metric": closeness, "early_stopping_rounds": 1},
        sorted(client.nthreads()),
    )
    remote = matrix(client, ROWS, workers=workers[:2]), matrix(client, ROWS, workers=workers[1:])
    found = fit_on(client, {}, *remote, **options)
    assert found == fit({}, xgb.DMatrix(**ROWS), xgb.DMatrix(**ROWS), **options)
    assert xgb.Booster(model_file=found[0]).best_iteration == 2


def test_a_custom_metric_gets_all_rows_in_order_but_no_features(client):
    def digest(predictions, dvalid):
        fields = predictions, dvalid.get_label(), dvalid.get_weight(), dvalid.get_group()
        return "digest", zlib.crc32(b"".join(each.tobytes() for each in fields))

    ids, params = np.arange(N_ROWS) % 70, {"objective": "rank:pairwise"}
    rows = {"data": X, "label": CLASSES, "qid": np.where(np.arange(N_ROWS) < 5000, ids, ids + 70)}
    dtrain = matrix(client, rows | {"weight": WEIGHTS[rows["qid"]]})
    weights = WEIGHTS[pd.unique(rows["qid"])]
    expected = fit(params, xgb.DMatrix(**rows, weight=weights), custom_metric=digest)
    assert fit_on(client, params, dtrain, custom_metric=digest) == expected
    with pytest.raises(XGBoostError, match="features are on the workers"):
        fit_on(client, params, dtrain, custom_metric=lambda _, dvalid: dvalid.get_data())


def test_a_failing_function_raises_its_own_error_and_leaves_nothing(client):
    def objective(margins, dtrain):
        raise FileNotFoundError("costs.csv")

    dtrain, lock = matrix(client, ROWS), threading.Lock()
    with pytest.raises(FileNotFoundError, match="costs"):
        fit_on(client, {}, dtrain, obj=objective)
    with pytest.raises(TypeError, match="serialize"):
        fit_on(client, {}, dtrain, obj=lambda *_: lock)
    assert has_no_fits(client)


@pytest.mark.parametrize(
    ("params", "label", "words"),
    [
        ({"tree_method": "exact"}, SIGNAL, "exact.*sorts whole columns"),
        ({"objective": "survival:cox"}, SIGNAL, "cox.*outlives"),
        ({"booster": "gblinear"}, SIGNAL, "gblinear.*cluster"),
        ({"eval_metric": "ams@0.1"}, BINARY, "ams.*cluster"),
        ({"objective": "rank:ndcg"}, BINARY, "without `qid`"),
        ({"objective": "binary:logistic"}, np.append(BINARY[1:], 2), r"must be in \[0, 1\]"),
        ({}, np.append(SIGNAL[1:], np.nan), "Label contains NaN"),
        ({}, SIGNAL + 1e9, "float32"),
    ],
)
def test_refusals_reach_the_client(client, params, label, words):
    with pytest.raises(XGBoostError, match=words):
        fit_on(client, params, matrix(client, {"data": X, "label": label}))


def test_bad_arguments(client):
    data = spread(client, X)
    with pytest.raises(TypeError, match="Dask array"):
        dxgb.DaskDMatrix(client, X)
    with pytest.raises(XGBoostError, match="size for `label`"):
        dxgb.DaskDMatrix(client, data, da.zeros(5))
    with pytest.raises(NotImplementedError, match="qid"):
        dxgb.DaskDMatrix(client, data, group=da.ones(5))
    with pytest.raises(TypeError, match="DaskDMatrix"):
        dxgb.train(client, {}, xgb.DMatrix(X))
    with pytest.raises(XGBoostError, match="Feature shape mismatch"):
        dxgb.predict(client, xgb.train({}, xgb.DMatrix(**ROWS), 1), data[:, :2])


def test_a_table_without_rows(client):
    result = dxgb.train(client, {}, matrix(client, parts_of(ROWS, [0, 0])[0], [0, 0, 0]), 2)
    assert result["booster"].num_boosted_rounds() == 2


def test_fits_at_once_and_from_a_task(client):
    dtrain, expected = matrix(client, ROWS), fit({}, xgb.DMatrix(**ROWS))
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda _: fit_on(client, {}, dtrain), range(3))) == [expected] * 3

    def fit_within(data, label):
        return dxgb.DaskXGBRegressor(n_estimators=2).fit(
            da.from_array(data, 3000), da.from_array(label, 3000)
        )

    found = client.submit(fit_within, X, SIGNAL).result()
    assert saved(found.get_booster()) == saved(xgb.XGBRegressor(n_estimators=2).fit(X, SIGNAL).get_booster())


def test_a_level_is_one_exchange_of_smaller_children_at_half_the_bytes(client):
    dtrain = matrix(client, ROWS, workers=sorted(client.nthreads())[:2])
    narrow, wide = (
        dxgb.train(client, {"max_depth": 4, "histogram_precision": precision}, dtrain, 20)["traffic"]
        for precision in ("single", "double")
    )
    histograms = 8 * 8 * 256 * 16  # the root and seven children, by eight lanes, by bins, by two int64
    assert narrow["workers"] == 2
    assert 5 <= narrow["exchanges_per_tree"] < 5.5  # the units, and four levels
    assert 0.9 * histograms < wide["bytes_per_tree"] < 1.05 * histograms
    assert narrow["bytes_per_tree"] < 0.55 * histograms


@pytest.mark.parametrize(
    "options",
    [{}, {"output_margin": True}, {"pred_leaf": True}, {"pred_contribs": True}, {"pred_interactions": True}],
)
def test_predictions_equal_local_ones(client, options):
    frame = FRAME.set_axis(np.arange(N_ROWS) * 2)
    booster = xgb.train({"max_depth": 2}, xgb.DMatrix(frame, SIGNAL), 2)
    expected, data = booster.predict(xgb.DMatrix(frame), **options), spread(client, frame)
    found = dxgb.predict(client, {"booster": booster}, data, **options)
    assert isinstance(found, {1: dd.Series, 2: dd.DataFrame, 3: da.Array}[expected.ndim])
    assert_array_equal(found.compute(), expected)
    assert expected.ndim == 3 or found.compute().index.equals(frame.index)
    found = dxgb.predict(client, client.scatter([booster])[0], dxgb.DaskDMatrix(client, data), **options)
    assert found.shape == expected.shape
    assert_array_equal(found.compute(), expected)


def test_predictions_with_a_base_margin(client):
    booster = xgb.train({}, xgb.DMatrix(**ROWS), 2)
    expected, data = booster.inplace_predict(X, base_margin=WEIGHTS), spread(client, X)
    frame, margin = spread(client, pd.DataFrame(X)), spread(client, WEIGHTS)
    for found in (
        dxgb.inplace_predict(client, booster, data, base_margin=da.from_array(WEIGHTS, 999)),
        dxgb.inplace_predict(None, booster, frame, base_margin=margin),
        dxgb.inplace_predict(None, booster, frame, base_margin=spread(client, pd.Series(WEIGHTS))),
        dxgb.predict(client, booster, dxgb.DaskDMatrix(client, data, base_margin=margin)),
    ):
        assert_array_equal(found.compute(), expected)


@pytest.mark.filterwarnings("ignore:.*is deprecated:FutureWarning")
@pytest.mark.parametrize(
    ("name", "data", "label", "params"),
    [
        ("XGBRegressor", FRAME, pd.Series(SIGNAL), {"early_stopping_rounds": 2}),
        ("XGBRFRegressor", X, SIGNAL, {}),
        ("XGBClassifier", X, BINARY, {"eval_metric": "auc"}),
        (
            "XGBClassifier",
            FRAME,
            pd.Series(np.array(["low", "mid", "top"])[CLASSES]),
            {"class_weight": "balanced"},
        ),
        ("XGBClassifier", X, np.column_stack([BINARY, CLASSES == 1]), {}),
        ("XGBRFClassifier", X, np.sort(CLASSES), {}),
        ("XGBRanker", FRAME.assign(qid=QUERIES), pd.Series(CLASSES), {}),
        ("XGBRegressor", FRAME, pd.Series(SIGNAL), HOLDING_OUT | {"eval_metric": r2_score}),
        ("XGBClassifier", X, CLASSES + 5, HOLDING_OUT | {"class_weight": "balanced"}),
        ("XGBRanker", FRAME.assign(qid=QUERIES % 50), pd.Series(CLASSES), HOLDING_OUT),
        ("XGBRanker", FRAME.assign(qid=QUERIES), pd.Series(CLASSES), HOLDING_OUT),
    ],
)
def test_estimators_equal_the_plain_ones(client, name, data, label, params):
    remote = spread(client, data), spread(client, label)
    found = clone(getattr(dxgb, f"Dask{name}")(n_estimators=3, **params))
    found.client = client
    found = pickle.loads(pickle.dumps(found.fit(*remote, eval_set=[remote], verbose=False)))
    expected = getattr(xgb, name)(n_estimators=3, **params).fit(
        data, label, eval_set=[(data, label)], verbose=False
    )
    assert saved(found.get_booster()) == saved(expected.get_booster())
    assert found.evals_result() == expected.evals_result()
    for method in ("predict", "apply", "predict_proba")[: 2 + ("Classifier" in name)]:
        assert_array_equal(getattr(found, method)(remote[0]).compute(), getattr(expected, method)(data))
    assert found.score(*remote) == expected.score(data, label)


@pytest.mark.parametrize(
    ("name", "label", "params"),
    [
        ("XGBRegressor", np.abs(SIGNAL), {"objective": "count:poisson"}),
        ("XGBClassifier", CLASSES, {"class_weight": "balanced"}),
        ("XGBRanker", CLASSES, {"objective": "rank:pairwise"}),
    ],
)
def test_a_continued_estimator_inherits_what_was_left_unset(client, name, label, params):
    rows = {"X": X, "y": label} | ({"qid": QUERIES} if name == "XGBRanker" else {})
    start = getattr(xgb, name)(n_estimators=2, **params).fit(**rows)
    remote = {key: spread(client, each) for key, each in rows.items()}
    found = clone(getattr(dxgb, f"Dask{name}")(n_estimators=2)).fit(**remote, xgb_model=start)
    expected = getattr(xgb, name)(n_estimators=4, **params).fit(**rows)
    assert_array_equal(found.predict(remote["X"]).compute(), expected.predict(X))


def test_mistakes_that_one_machine_refuses_are_refused(client):
    plain, offset = matrix(client, ROWS), matrix(client, ROWS | {"base_margin": WEIGHTS})
    for dtrain, dvalid in (plain, offset), (offset, plain):
        with pytest.raises(XGBoostError, match="base_margin"):
            fit_on(client, {}, dtrain, dvalid)
    start = xgb.train({"objective": "count:poisson"}, xgb.DMatrix(X, np.abs(SIGNAL)), 1)
    with pytest.raises(XGBoostError, match="`objective` is reg:squarederror"):
        fit_on(client, {"objective": "reg:squarederror"}, plain, xgb_model=start)


def test_an_offset_works_where_a_worker_holds_none_of_a_sets_rows(client):
    rows, (first, second, third) = ROWS | {"base_margin": WEIGHTS}, sorted(client.nthreads())
    remote = matrix(client, rows, workers=[first, second]), matrix(client, rows, workers=[third])
    assert fit_on(client, {}, *remote) == fit({}, xgb.DMatrix(**rows), xgb.DMatrix(**rows))


@pytest.mark.parametrize("name", ["DaskXGBRegressor", "DaskXGBClassifier"])
def test_labels_in_another_index_order_warn(client, name):
    frame = pd.DataFrame(X)
    label = spread(client, pd.Series(BINARY)).map_partitions(lambda part: part[::-1])
    with pytest.warns(UserWarning, match="index"):
        getattr(dxgb, name)(n_estimators=1).fit(spread(client, frame), label)


def test_a_ranker_scores_without_fetching_features(client, monkeypatch):
    frame, label = FRAME.assign(qid=QUERIES), pd.Series(CLASSES)
    remote = spread(client, frame), spread(client, label)
    model = dxgb.DaskXGBRanker(n_estimators=2).fit(*remote, eval_set=[remote], verbose=False)
    monkeypatch.setattr(dd.DataFrame, "compute", None)
    assert model.score(*remote) == model.evals_result()["validation_0"]["ndcg@32"][-1]


def test_an_estimator_finds_the_direction_of_a_function(client):
    remote = spread(client, X), spread(client, SIGNAL)
    model = dxgb.DaskXGBRegressor(n_estimators=4, eval_metric=r2_score, early_stopping_rounds=1)
    edges = [0, 4000, N_ROWS]
    model.fit(*remote, eval_set=[(spread(client, X, edges), spread(client, SIGNAL, edges))], verbose=False)
    assert model.best_iteration == 3


@pytest.mark.parametrize(
    "name", ["DaskDMatrix", "DaskQuantileDMatrix", "train", "predict", "inplace_predict"]
)
def test_signatures_are_those_of_xgboost(name):
    pytest.importorskip("xgboost", minversion="3.4")
    both = (inspect.signature(getattr(each, name)) for each in (dxgb, pytest.importorskip("xgboost.dask")))
    ours, theirs = ([(p.name, p.kind, repr(p.default)) for p in each.parameters.values()] for each in both)
    assert ours == theirs


def test_an_interrupted_fit_keeps_its_rounds_and_frees_the_workers(client):
    class Interrupter(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            raise KeyboardInterrupt

    model = dxgb.DaskXGBRegressor(callbacks=[Interrupter()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(spread(client, X), spread(client, SIGNAL))
    assert model.get_booster().num_boosted_rounds() == 1
    assert has_no_fits(client)


@pytest.mark.parametrize("objective", [None, lambda *_: 1 / 0])
def test_workers_free_their_copies_without_a_garbage_collection(client, objective):
    def count_datasets():
        return sum(type(each) is Dataset for each in gc.get_objects())

    dtrain = matrix(client, ROWS)
    client.run(gc.collect)
    client.run(gc.disable)
    try:
        with contextlib.suppress(ZeroDivisionError):
            fit_on(client, {}, dtrain, obj=objective)
        assert has_no_fits(client)
        assert not any(client.run(count_datasets).values())
    finally:
        client.run(gc.enable)


def test_dask_is_imported_only_on_request():
    script = """
import sys, hornbeam
hornbeam.install_as_xgboost()
assert "dask" not in sys.modules
from xgboost.dask import DaskDMatrix
assert DaskDMatrix.__module__.startswith("hornbeam.dask")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("beyond", [slice(0, 2), slice(98, 100), slice(None, None, 3)])
def test_the_caller_is_warned_once_whichever_worker_holds_the_rows(client, beyond):
    data = np.zeros((100, 1))
    data[beyond, 0] = np.arange(1, 101)[beyond] * 1e40
    dtrain = matrix(client, {"data": data, "label": SIGNAL[:100]}, [0, 30, 60, 100])
    with pytest.warns(UserWarning, match="beyond the range of float32") as caught:
        dxgb.train(client, {}, dtrain, 2)
    assert sum("float32" in str(each.message) for each in caught) == 1


def test_a_warning_from_another_workers_last_round_reaches_the_caller(client):
    def objective(margins, rows):
        if rows.num_row() == 40:
            notices.warn("late")
        return margins - rows.get_label(), np.ones_like(margins)

    dtrain = matrix(client, {"data": X[:100], "label": SIGNAL[:100]}, [0, 30, 60, 100])
    with pytest.warns(UserWarning, match="late"):
        dxgb.train(client, {}, dtrain, 1, obj=objective)


def test_a_predictions_warning_reaches_the_client(client):
    frame = pd.DataFrame({"size": ["small", "large"] * 10})
    booster = xgb.train({}, xgb.DMatrix(frame, np.arange(20) % 2), 1)
    scores = dxgb.inplace_predict(client, booster, da.from_array(np.array([[1.0], [0.0]])))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        scores.compute()
        deadline = time.monotonic() + 30
        while not (found := [each for each in caught if "no category order" in str(each.message)]):
            assert time.monotonic() < deadline
            time.sleep(0.01)
    assert found[0].category is UserWarning


def test_tasks_join_a_tracker_and_train_together(client):
    def take_part(args, features, labels):
        with dxgb.CommunicatorContext(**args):
            rank = xgb.collective.get_rank()
            return rank, xgb.train({}, xgb.DMatrix(features[rank], labels[rank]), 2).save_raw()

    addresses, features = sorted(client.nthreads()), np.arange(60.0).reshape(3, 10, 2)
    tracker = xgb.RabitTracker(3, "127.0.0.1", sortby="task")
    tracker.start()
    arguments = tracker.worker_args(), features, features[..., 0]
    found = client.gather(
        [client.submit(take_part, *arguments, workers=[each], pure=False) for each in addresses]
    )
    tracker.wait_for(60)
    expected = xgb.train({}, xgb.DMatrix(features.reshape(30, 2), features[..., 0].ravel()), 2).save_raw()
    assert sorted(found) == [(rank, expected) for rank in range(3)]
