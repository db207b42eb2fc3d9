import dataclasses
import math

import numpy as np
import pytest
from sklearn import metrics as reference

import hornbeam as hb
from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.metrics import make_metric, score_predictions
from hornbeam.params import make_params
from hornbeam.runtime.threads import ThreadPool
from tests.objectives.support import floats, make_problem, make_targets, objective_for, score_of

LOGISTIC = {"objective": "binary:logistic"}
CLASSES = {"objective": "multi:softprob", "num_class": 3}


def problem(params, kind):
    targets = make_targets(**make_problem(kind, 9001, weighted=True)[1])
    shape = (objective_for(params).n_outputs(targets), 9001)
    return targets, floats(np.random.default_rng(1).normal(size=shape))


@pytest.mark.parametrize(
    ("name", "params", "kind", "twin"),
    [
        ("rmse", {}, "real", reference.root_mean_squared_error),
        ("mae", {}, "columns", reference.mean_absolute_error),
        ("mape", {}, "positive", reference.mean_absolute_percentage_error),
        ("logloss", LOGISTIC, "binary", reference.log_loss),
        ("auc", LOGISTIC, "binary", reference.roc_auc_score),
        ("mlogloss", CLASSES, "class", reference.log_loss),
        ("merror", CLASSES, "class", lambda y, p, **given: reference.zero_one_loss(y, p.argmax(1), **given)),
    ],
)
def test_scores_match_scikit_learn_in_any_row_order_and_on_any_threads(name, params, kind, twin):
    targets, margins = problem(params, kind)
    found = score_of(name, params, targets, margins)
    predictions = objective_for(params).transform(margins.T).squeeze()
    expected = twin(targets.labels.T.squeeze(), predictions, sample_weight=targets.weights)
    assert found == pytest.approx(expected, rel=1e-5)
    assert score_of(name, params, targets, margins, 3) == found
    order = np.random.default_rng(2).permutation(9001)
    shuffled = score_of(name, params, targets.take(order), margins[:, order])
    assert shuffled == (pytest.approx(found, rel=1e-13) if name == "auc" else found)


def test_ndcg_matches_a_plain_loop_also_for_scattered_queries():
    targets, margins = problem({}, "graded queries")
    margins, scores = margins.round(1), []
    for rows in np.split(np.arange(9001), targets.query_starts[1:-1]):
        gains = 2.0 ** targets.labels[0, rows][np.argsort(-margins[0, rows], kind="stable")] - 1
        found, best = (
            g[:10] @ (1 / np.log2(np.arange(len(g))[:10] + 2)) for g in (gains, np.sort(gains)[::-1])
        )
        scores.append(found / best if best else 1)
    score = score_of("ndcg@10", {}, targets, margins)
    assert score == pytest.approx(np.average(scores, weights=targets.weights))
    rows = np.random.default_rng(2).permutation(9001)
    back = np.argsort(rows)
    scattered = dataclasses.replace(targets, labels=floats(targets.labels[:, back]), query_rows=rows)
    for name in ("ndcg@10", "auc"):
        assert score_of(name, {}, scattered, margins[:, back], 3) == score_of(name, {}, targets, margins)


def test_an_evaluation_follows_its_margins():
    margins = np.zeros((1, 2), np.float32)
    metric = make_metric("logloss", make_params(LOGISTIC), objective_for(LOGISTIC))
    evaluate = metric.bind(make_targets([0, 1]), margins)
    assert evaluate(ThreadPool(1)) == pytest.approx(math.log(2))
    margins[:] = [-2, 2]
    assert evaluate(ThreadPool(1)) == pytest.approx(math.log1p(math.exp(-2)))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_errors_neither_overflow_nor_vanish(scale):
    targets = make_targets([scale, -scale])
    assert score_of("rmse", {}, targets, [0, 0]) / scale == pytest.approx(1)
    assert score_of("mphe", {}, targets, [0, 0]) / min(scale, scale**2 / 2) == pytest.approx(1)


@pytest.mark.parametrize("name", ["auc", "aucpr"])
def test_a_query_without_weight_has_no_part_in_an_area(name):
    labels, scores = [1, 0, 0, 1, 0, 0], [3, 2, 1, 1, 2, 3]
    assert score_of(name, {}, make_targets(labels, [2, 0], [3, 3]), scores) == 1
    assert score_of(name, {}, make_targets(labels, [2, 1], [3, 3]), scores) < 1


def test_degenerate_data():
    assert math.isnan(score_of("rmse", {}, make_targets([]), []))
    assert score_of("mape", {}, make_targets([0, 2], [0, 1]), [1, 1]) == 0.5
    assert score_of("mape", {}, make_targets([0, 2]), [1, 1]) == math.inf
    assert score_of("tweedie-nloglik@2", {}, make_targets([3]), [2]) == pytest.approx(1.5 + math.log(2))
    for name in ("auc", "aucpr"):
        for label in (0, 1):
            with pytest.warns(UserWarning, match="only positive or negative"):
                assert math.isnan(score_of(name, {}, make_targets([label] * 3), [1, 2, 3]))


@pytest.mark.parametrize(
    ("given", "shown"),
    [("error@0.50", "error"), ("error@.70", "error@0.7"), ("ndcg@3-", "ndcg@3-"), ("map-", "map-")],
)
def test_names(given, shown):
    assert make_metric(given, make_params(), objective_for({})).name == shown


@pytest.mark.parametrize(
    ("name", "label", "n_outputs", "words"),
    [
        ("accuracy", [0, 1], 1, "Unknown metric"),
        ("rmse@3", [0, 1], 1, "no argument"),
        ("ndcg@0", [0, 1], 1, "format"),
        ("ams", [0, 1], 1, "format"),
        ("tweedie-nloglik@3", [0, 1], 1, "power"),
        ("quantile", [0, 1], 1, "quantile_alpha"),
        ("logloss", [0, 1], 3, "mlogloss"),
        ("mlogloss", [0, 3], 3, "num_class"),
        ("auc", [0, 2], 1, "label"),
        ("auc", np.eye(2), 1, "shape"),
        ("ndcg", [0, 1], 2, "one output"),
        ("pre", [0, 2], 1, "binary"),
        ("aft-nloglik", [0, 1], 1, "label_lower_bound"),
        ("rmse", [0, 1, 2], 1, "margins"),
    ],
)
def test_bad_input_is_refused(name, label, n_outputs, words):
    with pytest.raises(XGBoostError, match=words):
        score_of(name, {}, make_targets(label), np.zeros((n_outputs, 2)))


def test_finished_predictions_are_scored_without_a_link():
    targets = Targets(2, np.array([[1, 0]], "f4"), np.array([3, 1], "f4"))
    assert score_predictions("rmse", targets, [1, 4]) == 2
    assert score_predictions("logloss", targets, [0.5, 0.5]) == pytest.approx(np.log(2))
    assert score_predictions("merror", targets, [[0.2, 0.8], [0.4, 0.6]]) == 0.25


def test_log_loss_scores_probabilities_under_an_objective_that_predicts_log_odds():
    features, info = make_problem("binary")
    matrix, history = hb.DMatrix(features, **info), {}
    booster = hb.train(
        {"objective": "binary:logitraw"}, matrix, 3, evals=[(matrix, "a")], evals_result=history
    )
    expected = reference.log_loss(info["label"], 1 / (1 + np.exp(-booster.predict(matrix))))
    assert history["a"]["logloss"][-1] == pytest.approx(expected, rel=1e-5)
