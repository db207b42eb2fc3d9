import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold

import hornbeam as hb
from hornbeam.api import progress
from hornbeam.callback import EarlyStopping, LearningRateScheduler, TrainingCallback, TrainingCheckPoint
from hornbeam.errors import XGBoostError


def squared_error(margins, matrix):
    return margins - matrix.get_label().reshape(margins.shape), np.ones_like(margins)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda library: {"verbose_eval": 4},
        lambda library: {"early_stopping_rounds": 2, "maximize": True},
        lambda library: {"obj": squared_error, "custom_metric": lambda p, d: ("top", -p.max())},
        lambda library: {
            "callbacks": [library.callback.LearningRateScheduler(lambda epoch: 0.5 / (1 + epoch))]
        },
        lambda library: {
            "callbacks": [library.callback.EarlyStopping(rounds=2, min_delta=1, save_best=True)]
        },
    ],
)
def test_a_run_logs_and_learns_as_xgboost_does(arguments, table, xgboost, capsys):
    (X, y), runs = table, []
    for library in (hb, xgboost):
        evals = [(library.DMatrix(X[:400], y[:400]), "train"), (library.DMatrix(X[400:], y[400:]), "valid")]
        params, history = {"max_depth": 3, "eval_metric": ["mae", "rmse"]}, {}
        booster = library.train(
            params, evals[0][0], 7, evals=evals, evals_result=history, **arguments(library)
        )
        # The last digit of a logged score can differ.
        lines = [[part[:-2] for part in line.split("\t")] for line in capsys.readouterr().out.splitlines()]
        scores = [log for logs in history.values() for log in logs.values()]
        runs.append(((lines, booster.attr("best_iteration")), scores, booster.predict(evals[1][0])))
    assert runs[0][0] == runs[1][0]
    assert_allclose(runs[0][1], runs[1][1], rtol=1e-5)
    assert_allclose(runs[0][2], runs[1][2], atol=1e-4)


@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.5, "colsample_bynode": 0.7, "seed": 4, "eta": 0.1},
        {"rate_drop": 0.3, "sample_type": "weighted"},
        {"num_parallel_tree": 2, "subsample": 0.5, "base_score": 1},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.7]},
        {"objective": "count:poisson"},
        {"booster": "gblinear", "feature_selector": "shuffle", "lambda": 0.1},
    ],
)
def test_resuming_from_a_file_equals_one_run(params, dtrain, tmp_path):
    dtrain.set_label(abs(dtrain.get_label()))
    whole = hb.train(params, dtrain, 9, callbacks=[TrainingCheckPoint(tmp_path, interval=4)])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model_4.ubj", "model_8.ubj"]
    for again in (params | {"nthread": 1}, {}):
        assert hb.train(again, dtrain, 4, xgb_model=tmp_path / "model_4.ubj").save_raw() == whole.save_raw()


def test_continuing_reads_new_data_by_the_models_schema(table):
    frame = pd.DataFrame(table[0], columns=list("abcd")).astype({"c": str}).astype({"c": "category"})
    shuffled = frame.assign(c=frame.c.cat.reorder_categories(frame.c.cat.categories[::-1]))[list("dcba")]
    first = hb.train({}, hb.DMatrix(frame, table[1]), 2)
    resumed = hb.train({}, hb.DMatrix(shuffled, table[1]), 2, xgb_model=first)
    assert resumed.get_dump() == hb.train({}, hb.DMatrix(frame, table[1]), 4).get_dump()


def test_continuing_leaves_the_original_and_forgets_its_best_round(dtrain, dvalid, tmp_path):
    first = hb.train(
        {"eta": 1}, dtrain, 50, evals=[(dvalid, "v")], early_stopping_rounds=2, verbose_eval=False
    )
    n_rounds = first.num_boosted_rounds()
    assert n_rounds == first.best_iteration + 3
    saving = TrainingCheckPoint(tmp_path / "new", as_pickle=True, interval=2)
    second = hb.train({}, dtrain, 3, xgb_model=first, callbacks=[saving])
    assert (first.num_boosted_rounds(), second.attributes()) == (n_rounds, {})
    assert (
        pickle.loads((tmp_path / "new" / f"model_{n_rounds + 2}.pkl").read_bytes()).save_raw()
        == second.save_raw()
    )


@pytest.mark.parametrize(
    ("params", "make_labels", "score", "rises"),
    [
        ({}, lambda y: y, metrics.r2_score, True),
        (
            {"objective": "count:poisson"},
            lambda y: y.clip(0),
            lambda y, p: metrics.d2_tweedie_score(y, p, power=1),  # it refuses a prediction of 0
            True,
        ),
        ({"objective": "survival:cox"}, lambda y: 9 + y, lambda y, p: np.corrcoef(y, np.log(p))[0, 1], False),
        ({}, lambda y: y, metrics.mean_absolute_error, False),
        ({"objective": "binary:logistic"}, lambda y: y > 12, metrics.roc_auc_score, True),
        (
            {"objective": "binary:logistic"},
            lambda y: y > 12,
            lambda y, p: np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)),
            True,
        ),
        (
            {"objective": "multi:softprob", "num_class": 3},
            lambda y: np.digitize(y, [8, 16]),
            lambda y, p: p[np.arange(len(y)), y.astype(int)].mean(),
            True,
        ),
    ],
)
def test_early_stopping_finds_a_custom_metrics_direction(params, make_labels, score, rises, table):
    matrix, name = hb.DMatrix(table[0], make_labels(table[1])), "loss" if rises else "precision"
    options = {"custom_metric": lambda p, d: (name, score(d.get_label(), p)), "early_stopping_rounds": 3}
    params = params | {"max_depth": 2}
    assert (
        hb.train(params, matrix, 5, evals=[(matrix, "a")], verbose_eval=False, **options).best_iteration == 4
    )
    assert len(hb.cv(params, matrix, 5, as_pandas=False, **options)[f"test-{name}-mean"]) == 5


def test_early_stopping_finds_a_direction_from_survival_bounds(table):
    times = 9 + table[1]
    matrix = hb.DMatrix(table[0], label_lower_bound=times, label_upper_bound=times)
    options = {"custom_metric": lambda p, d: ("fit", metrics.r2_score(times, p)), "early_stopping_rounds": 3}
    booster = hb.train({"objective": "survival:aft"}, matrix, 5, evals=[(matrix, "a")], **options)
    assert booster.best_iteration == 4


def test_early_stopping_starts_afresh_and_refuses_nan(dtrain, dvalid):
    options = {"evals": [(dvalid, "my set-1")], "callbacks": [EarlyStopping(rounds=2)], "verbose_eval": False}
    first, second = (hb.train({}, dtrain, 60, **options) for _ in range(2))
    assert first.save_raw() == second.save_raw()
    with pytest.raises(XGBoostError, match="NaN"):
        hb.train({}, dtrain, 3, custom_metric=lambda *_: ("m", np.nan), **options)


def test_a_model_trained_with_a_base_margin_starts_from_zero_without_one(table, xgboost):
    X, y = table[0], abs(table[1])
    booster = hb.train({"objective": "count:poisson"}, hb.DMatrix(X, y, base_margin=np.log1p(X[:, 3])), 3)
    expected = booster.inplace_predict(X, base_margin=np.zeros(len(X)))
    assert_array_equal(hb.Booster(model_file=booster.save_raw()).inplace_predict(X), expected)
    assert_allclose(booster.to_xgboost().inplace_predict(X), expected, rtol=1e-6)


def test_an_interrupted_run_leaves_a_usable_booster(dtrain):
    class Interrupt(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            self.model = model
            if epoch == 2:
                raise KeyboardInterrupt

    interrupt, history = Interrupt(), {}
    with pytest.raises(KeyboardInterrupt):
        hb.train({}, dtrain, 9, evals=[(dtrain, "a")], evals_result=history, callbacks=[interrupt])
    assert len(history["a"]["rmse"]) == 3
    assert interrupt.model.save_raw() == hb.train({}, dtrain, 3).save_raw()


def test_stage_times_are_printed_only_when_asked_for(dtrain, capsys):
    assert hb.train({}, dtrain, 2).stage_seconds["histograms"] > 0
    assert not capsys.readouterr().out
    hb.train({"verbosity": 3}, dtrain, 2)
    assert capsys.readouterr().out.count("split search") == 1


def test_a_request_for_an_absent_gpu_trains_on_the_cpu_and_says_so_once(dtrain):
    with pytest.warns(UserWarning, match="GPU to CPU") as caught:
        booster = hb.train({"device": "cuda:99"}, dtrain, 3, callbacks=[LearningRateScheduler([0.3] * 3)])
    assert len(caught) == 1
    assert booster.get_dump() == hb.train({}, dtrain, 3).get_dump()


def test_an_objective_can_choose_splits_from_fewer_outputs(table, xgboost):
    X, predictions = table[0], []
    for library in (hb, xgboost):

        class Reduced(library.objective.TreeObjective):
            def __call__(self, iteration, y_pred, dtrain):
                return squared_error(y_pred, dtrain)

            def split_grad(self, iteration, grad, hess):
                return grad[:, :2], hess[:, :2]

        matrix = library.DMatrix(X, np.column_stack([table[1], X[:, 3], -table[1] / 2]))
        params = {"multi_strategy": "multi_output_tree", "max_depth": 3}
        predictions.append(library.train(params, matrix, 3, obj=Reduced()).predict(matrix))
    assert_allclose(*predictions, atol=1e-4)


@pytest.mark.parametrize(
    ("params", "arguments", "error", "words"),
    [
        ({}, {"early_stopping_rounds": 1}, ValueError, "at least 1 validation"),
        ({}, {"callbacks": [print]}, TypeError, "TrainingCallback"),
        ({}, {"evals": [(1, "a")]}, TypeError, "evals"),
        ({"eval_metric": "rms"}, {}, ValueError, "Unknown metric"),
        ({"tree_method": "exact", "colsample_bynode": 0.5}, {}, ValueError, "column sample by node"),
        ({"process_type": "update"}, {}, ValueError, "modify existing trees"),
        ({"updater": "refresh", "verbosity": 0}, {}, ValueError, "create new trees"),
        ({"booster": "gblinear", "feature_selector": "greedy"}, {}, ValueError, "feature selector"),
        ({"device": "cuda:99", "fail_on_invalid_gpu_id": True}, {}, ValueError, "device"),
        ({"num_feature": 3}, {}, ValueError, "num_feature"),
        ("eta", {}, TypeError, "params must be a dict"),
        ({}, {"obj": "reg:gamma"}, TypeError, "as `objective` in params"),
    ],
)
def test_misuse_is_refused(params, arguments, error, words, dtrain):
    with pytest.raises(error, match=words):
        hb.train(params, dtrain, 2, **arguments)


@pytest.mark.parametrize("function", [hb.train, hb.cv])
def test_an_array_is_refused_as_dtrain(function, table):
    with pytest.raises(TypeError, match="dtrain"):
        function({}, table[0])


def test_early_stopping_maximises_median_significance(table):
    matrix = hb.DMatrix(table[0], table[1] > 14)
    params, history = {"objective": "binary:logistic", "eval_metric": "ams@0.4", "max_depth": 1}, {}
    booster = hb.train(params, matrix, evals=[(matrix, "a")], evals_result=history, early_stopping_rounds=3)
    assert booster.best_score == max(history["a"]["ams@0.4"]) > history["a"]["ams@0.4"][0]


@pytest.mark.parametrize(
    ("group", "arguments", "words"),
    [
        (None, {"stratified": True}, "continuous"),
        (None, {"folds": GroupKFold(2)}, "'groups' parameter"),
        (None, {"folds": 3}, "folds must be"),
        (None, {"folds": [1, 2]}, "folds must be"),
        (None, {"callbacks": [TrainingCheckPoint("unused")]}, "TrainingCheckPoint"),
        ([100] * 6, {"folds": KFold(2)}, "keeps each query whole"),
    ],
)
def test_cross_validation_says_what_is_wrong(group, arguments, words, table):
    with pytest.raises(ValueError, match=words):
        hb.cv({}, hb.DMatrix(*table, group=group), 2, **arguments)


def test_a_splitter_divides_rows_that_have_only_bounds(table):
    times = 1 + abs(table[1])
    matrix = hb.DMatrix(table[0], label_lower_bound=times, label_upper_bound=2 * times)
    given, built_in = (
        hb.cv({"objective": "survival:aft"}, matrix, 2, as_pandas=False, **arguments)
        for arguments in ({"folds": KFold(3)}, {"shuffle": False})
    )
    assert given == built_in


def test_quantile_matrices_are_checked(table):
    matrix = hb.QuantileDMatrix(*table)
    for params, words in [({"max_bin": 16}, "Inconsistent `max_bin`"), ({"tree_method": "approx"}, "hist")]:
        with pytest.raises(ValueError, match=words):
            hb.train(params, matrix)
    with pytest.raises(ValueError, match="reference"):
        hb.train({}, matrix, evals=[(hb.QuantileDMatrix(*table), "a")])
    with pytest.raises(ValueError, match="QuantileDMatrix"):
        hb.cv({}, matrix)
    assert (
        hb.train({"rate_drop": 0.5}, matrix).get_dump()
        == hb.train({"rate_drop": 0.5}, hb.DMatrix(*table)).get_dump()
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"seed": 3, "metrics": "mae"},
        {"nfold": 4, "shuffle": False, "obj": squared_error},
        {"stratified": True},
        {"folds": KFold(2)},
        {"folds": [(np.arange(300), np.arange(300, 600))], "early_stopping_rounds": 1, "maximize": True},
        {"fpreproc": lambda train, test, params: (train, test, params | {"eta": 0.1})},
        {"group": [30, 10] * 15},
    ],
)
def test_cross_validation_matches_xgboost(arguments, table, xgboost):
    arguments, labels = dict(arguments), np.digitize(table[1], [8, 16])
    group, params = arguments.pop("group", None), {"max_depth": 2, "eval_metric": ["mae", "rmse"]}
    ours, theirs = (
        library.cv(params, library.DMatrix(table[0], labels, group=group), 3, **arguments)
        for library in (hb, xgboost)
    )
    assert list(ours.columns) == list(theirs.columns)
    assert_allclose(ours, theirs, atol=1e-5)


def test_cross_validation_logs_deviations_and_has_no_best_model(dtrain, capsys):
    result = hb.cv({}, dtrain, 1, verbose_eval=True, as_pandas=False)
    line = "[0]\ttrain-rmse:{:.5f}+{:.5f}\ttest-rmse:{:.5f}+{:.5f}\n"
    assert capsys.readouterr().out == line.format(*(log[0] for log in result.values()))
    with pytest.raises(ValueError, match="save_best"):
        hb.cv({}, dtrain, callbacks=[EarlyStopping(rounds=1, save_best=True)])


def test_cross_validation_orders_its_columns_as_xgboost_does(table, xgboost):
    ours, theirs = (
        library.cv({}, library.DMatrix(*table), 1, custom_metric=lambda *_: ("own", 1.0))
        for library in (hb, xgboost)
    )
    assert list(ours) == list(theirs)


def test_a_callback_can_name_the_best_round_of_cross_validation(dtrain):
    class Stop(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            model.best_iteration, model.best_score = 1, 0.5
            return epoch == 3

    assert len(hb.cv({}, dtrain, 9, callbacks=[Stop()])) == 2


def test_continuing_takes_up_feature_names_if_the_model_had_none(dtrain, table):
    frame = pd.DataFrame(table[0], columns=list("abcd"))
    booster = hb.train({}, hb.DMatrix(frame, table[1]), 1, xgb_model=hb.train({}, dtrain, 1))
    assert_array_equal(booster.inplace_predict(frame[list("dcba")]), booster.inplace_predict(frame))


@pytest.mark.parametrize(
    "params", [{}, {"booster": "gblinear"}, {"tree_method": "exact", "num_parallel_tree": 2}]
)
def test_a_matrix_without_rows_warns_and_teaches_nothing(params, dtrain):
    empty, log = hb.DMatrix(np.empty((0, 4)), np.empty(0)), {}
    start = hb.train(params, dtrain, 1)
    with pytest.warns(UserWarning, match="Empty dataset"):
        hb.train(params, empty, 2, evals=[(empty, "train")], evals_result=log, verbose_eval=False)
    with pytest.warns(UserWarning, match="Empty dataset"):
        booster = hb.Booster(model_file=hb.train(params, empty, 2, xgb_model=start).save_raw())
    assert log == {"train": {"rmse": [0, 0]}}
    assert booster.num_boosted_rounds() == 3
    assert_array_equal(booster.predict(dtrain), start.predict(dtrain))


def test_an_estimator_refuses_a_table_without_rows():
    with pytest.raises(ValueError, match="0 samples"):
        hb.XGBRegressor().fit(np.empty((0, 4)), np.empty(0))


def test_early_stopping_takes_its_rounds_by_position_with_a_warning():
    with pytest.warns(FutureWarning, match="rounds"):
        assert EarlyStopping(2).rounds == 2


def test_choosing_splits_by_the_same_gradients_changes_no_bit(table):
    class Same(hb.objective.TreeObjective):
        def __call__(self, iteration, margins, dtrain):
            return margins - dtrain.get_label(), np.ones_like(margins)

        def split_grad(self, iteration, grad, hess):
            return grad.copy(), hess.copy()

    matrix = hb.DMatrix(table[0], np.column_stack([table[1], -table[1] / 3]))
    params = {"multi_strategy": "multi_output_tree", "base_score": 0}
    assert hb.train(params, matrix, 3, obj=Same()).get_dump() == hb.train(params, matrix, 3).get_dump()


@pytest.mark.parametrize("has_rich", [False, True])
def test_the_progress_bar_is_left_out_without_rich(has_rich, dtrain, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    if not has_rich:
        monkeypatch.setitem(sys.modules, "rich", None)
    assert hb.train({}, dtrain, 3, callbacks=[hb.callback.ProgressBar(3)]).num_boosted_rounds() == 3
    assert ("1/3" in capsys.readouterr().err) == has_rich
