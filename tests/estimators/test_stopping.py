"""`validation_fraction`, `time_limit` and the progress bar."""

import io
import itertools
import pickle
import sys
import types

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

import hornbeam as xgb
from hornbeam.api import progress
from hornbeam.data.splitters import hold_out


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, scipy.sparse.coo_array, np.ndarray.tolist])
def test_a_fraction_equals_the_same_split_made_by_hand(X, y, container):
    weights, margins = np.arange(400) % 4, X[:, 3]
    settings = {"n_estimators": 300, "early_stopping_rounds": 3, "random_state": 5}
    model = xgb.XGBRegressor(validation_fraction=0.25, **settings)
    model.fit(container(X), y, sample_weight=weights, base_margin=margins)

    kept, held = hold_out(400, 0.25, 5, weights=weights)
    by_hand = xgb.XGBRegressor(**settings).fit(
        X[kept],
        y[kept],
        sample_weight=weights[kept],
        base_margin=margins[kept],
        eval_set=[(X[held], y[held])],
        sample_weight_eval_set=[weights[held]],
        base_margin_eval_set=[margins[held]],
        verbose=False,
    )
    assert len(held) == 75
    assert model.evals_result() == by_hand.evals_result()
    assert model.best_iteration == by_hand.best_iteration < 290
    np.testing.assert_array_equal(model.predict(container(X)), by_hand.predict(X))


def test_a_fraction_alone_stops_early_quietly_and_is_stratified(X, y, capsys):
    labels = np.where(y > np.sort(y)[-6], "rare", "common")
    seen = []

    def positives(y_true, y_pred):
        seen.append((len(y_true), y_true.sum()))
        return np.abs(y_true - y_pred).mean().round(2)

    model = xgb.XGBClassifier(n_estimators=500, validation_fraction=0.2, eval_metric=positives)
    model = pickle.loads(pickle.dumps(clone(model).fit(X, labels).set_params(eval_metric=None)))
    assert set(seen) == {(80, 1)}
    assert model.get_booster().num_boosted_rounds() == model.best_iteration + 21
    assert capsys.readouterr().out == ""


def test_the_held_out_rows_come_after_eval_set_and_decide(X, y):
    alone = xgb.XGBRegressor(validation_fraction=0.2).fit(X, y)
    both = clone(alone).fit(X, y, eval_set=[(X, y)], verbose=False)
    assert both.evals_result()["validation_1"] == alone.evals_result()["validation_0"]
    assert both.best_iteration == alone.best_iteration


def test_rankers_hold_out_whole_queries(X, codes):
    qid, sizes = np.arange(400) % 40, set()

    def size(y_true, y_pred):
        sizes.add(len(y_true))
        return 0.0

    settings = {"n_estimators": 5, "eval_metric": [size, "ndcg"]}
    weights = 1.0 + np.arange(40)
    model = xgb.XGBRanker(validation_fraction=0.25, **settings).fit(X, codes, qid=qid, sample_weight=weights)
    kept = hold_out(40, 0.25, 0)[0]
    rows = np.isin(qid, kept)
    by_hand = xgb.XGBRanker(**settings).fit(X[rows], codes[rows], qid=qid[rows], sample_weight=weights[kept])
    assert sizes == {10}
    np.testing.assert_array_equal(model.predict(X, iteration_range=(0, 5)), by_hand.predict(X))


@pytest.mark.parametrize(
    ("name", "value"),
    [("validation_fraction", each) for each in (0, 1, 20, "0.1", np.nan)]
    + [("time_limit", each) for each in (0, -1, "5", np.nan, True)],
)
def test_bad_values_are_named(X, y, name, value):
    with pytest.raises(xgb.core.XGBoostError, match=name):
        xgb.XGBRegressor(**{name: value}).fit(X, y)


def test_one_row_cannot_be_split():
    with pytest.raises(xgb.core.XGBoostError, match="nothing to hold out"):
        xgb.XGBRegressor(validation_fraction=0.5).fit([[1.0]], [1.0])


class SecondPerRound(xgb.callback.TrainingCallback):
    now = 0.0

    def after_iteration(self, model, epoch, evals_log):
        self.now += 1
        return False


@pytest.fixture
def ticking(monkeypatch):
    callback = SecondPerRound()
    monkeypatch.setattr(progress, "clock", lambda: callback.now)
    return callback


def test_a_time_limit_keeps_the_rounds_so_far_and_restarts_with_each_fit(X, y, ticking):
    model = xgb.XGBRegressor(n_estimators=10**9, time_limit=6.5, callbacks=[ticking])
    for _ in range(2):
        assert model.fit(X, y).get_booster().num_boosted_rounds() == 7
    np.testing.assert_array_equal(model.predict(X), xgb.XGBRegressor(n_estimators=7).fit(X, y).predict(X))
    limit = xgb.callback.TimeLimit(2.5)
    assert len(xgb.cv({}, xgb.DMatrix(X, y), 50, callbacks=[ticking, limit])) == 3


def test_the_first_round_always_runs(X, y):
    assert xgb.XGBRegressor(time_limit=1e-9).fit(X, y).get_booster().num_boosted_rounds() == 1


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        """The lines that are left once carriage returns have had their effect."""
        lines = []
        for line in self.getvalue().split("\n"):
            shown = ""
            for part in line.split("\r"):
                shown = part + shown[len(part) :]
            lines.append(shown.rstrip())
        return lines


def open_terminal(monkeypatch):
    terminal = Terminal()
    for name, value in {"TERM": "xterm", "COLUMNS": "80", "TTY_COMPATIBLE": "0"}.items():  # no colours
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(sys, "stdout", terminal)
    return terminal


def test_the_bar_shows_the_metric_and_time_left_and_leaves_only_the_log(X, y, ticking, monkeypatch):
    terminal = open_terminal(monkeypatch)
    model = xgb.XGBRegressor(n_estimators=5, callbacks=[ticking]).fit(X, y, eval_set=[(X, y)])
    scores = model.evals_result()["validation_0"]["rmse"]
    assert f"2/5  validation_0-rmse {scores[1]:.5g}  0:00:03 left" in terminal.getvalue()
    logged = [f"[{epoch}]\tvalidation_0-rmse:{score:.5f}" for epoch, score in enumerate(scores)]
    assert terminal.screen()[-6:] == [*logged, ""]


def test_the_bar_follows_the_time_limit_and_goes_after_an_error(X, y, ticking, monkeypatch):
    terminal = open_terminal(monkeypatch)
    failing = xgb.callback.LearningRateScheduler([0.3] * 3)
    with pytest.raises(IndexError):
        xgb.XGBRegressor(n_estimators=1000, time_limit=10, callbacks=[ticking, failing]).fit(X, y)
    assert "3/1000  train-rmse" in terminal.getvalue()
    assert "0:00:07 left" in terminal.getvalue()
    assert terminal.screen()[-1] == ""


@pytest.mark.parametrize(
    ("params", "verbose", "is_drawn"),
    [
        ({}, False, False),
        ({"progress_bar": False}, True, False),
        ({"verbosity": 0}, True, False),
        ({"progress_bar": True}, False, True),
        ({"callbacks": None}, True, False),  # no time passes
    ],
)
def test_what_turns_the_bar_on_and_off(X, y, ticking, monkeypatch, params, verbose, is_drawn):
    terminal = open_terminal(monkeypatch)
    xgb.XGBRegressor(n_estimators=3, **{"callbacks": [ticking]} | params).fit(X, y, verbose=verbose)
    assert ("left" in terminal.getvalue()) == is_drawn


def test_nothing_is_drawn_into_a_pipe(X, y, ticking, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    xgb.XGBRegressor(n_estimators=3, callbacks=[ticking], progress_bar=True).fit(X, y)
    assert "left" not in "".join(itertools.chain(*capsys.readouterr()))


def test_a_notebook_gets_one_output_that_is_updated_and_cleared(X, y, ticking, monkeypatch):
    shown = []

    def display(first, display_id):
        shown.append(first._repr_mimebundle_([], []))
        return types.SimpleNamespace(update=lambda later, raw=False: shown.append(later))

    shell = types.SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    xgb.XGBRegressor(n_estimators=3, callbacks=[ticking]).fit(X, y)
    assert "1/3  train-rmse" in shown[0]["text/html"]
    assert len(shown) == 3
    assert not any(shown[-1].values())
