"""Gradients against finite differences of plain losses, and the properties that all objectives share."""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.objectives import OBJECTIVES, make_objective
from hornbeam.params import make_params
from hornbeam.runtime.threads import ThreadPool
from tests.objectives.support import floats, gradients_of, make_problem, make_targets, objective_for

LEVELS = np.array([0.2, 0.5, 0.9])


def softmax_loss(m, t):
    return special.logsumexp(m, axis=0) - np.choose(t.labels[0].astype(int), m)


def expectile_loss(m, t):
    residuals = np.cumsum(np.r_[m[:1], 1e-6 + np.logaddexp(0, m[1:])], axis=0) - t.labels
    return np.where(residuals >= 0, 1 - LEVELS[:, None], LEVELS[:, None]) * residuals**2 / 2


def normal_loss(m, t):
    return -stats.norm.logpdf(t.labels[0], m[0], np.exp(m[1] / 2))


def cox_loss(m, t):
    times = t.labels[0]
    return np.array(
        [special.logsumexp(m[0, abs(times) >= y]) - m[0, i] for i, y in enumerate(times) if y > 0]
    )


def interval_loss(noise):
    def loss(m, t):
        with np.errstate(divide="ignore"):
            low, high = ((np.log(b, dtype=float) - m) / 2 for b in (t.label_lower_bound, t.label_upper_bound))
            return -np.log(np.where(low == high, noise.pdf(low), noise.cdf(high) - noise.cdf(low)))

    return loss


def aft(name):
    return {"objective": "survival:aft", "aft_loss_distribution": name, "aft_loss_distribution_scale": 2}


# Parameters, labels, the loss, and the Hessian over the loss's second derivative (None if unrelated).
SMOOTH = [
    ({"objective": "reg:squarederror"}, "columns", lambda m, t: (m - t.labels) ** 2 / 2, 1),
    ({"objective": "reg:logistic"}, "share", lambda m, t: np.logaddexp(0, m) - t.labels * m, 1),
    ({"objective": "count:poisson"}, "count", lambda m, t: np.exp(m) - t.labels * m, np.exp(0.7)),
    ({"objective": "reg:gamma"}, "positive", lambda m, t: m + t.labels * np.exp(-m), 1),
    ({"objective": "reg:tweedie"}, "count", lambda m, t: 2 * (np.exp(m / 2) + t.labels * np.exp(-m / 2)), 1),
    ({"objective": "reg:pseudohubererror"}, "real", lambda m, t: np.hypot(1, m - t.labels), 1),
    (
        {"objective": "reg:squaredlogerror"},
        "share",
        lambda m, t: np.log((1 + m) / (1 + t.labels)) ** 2 / 2,
        1,
    ),
    ({"objective": "multi:softprob", "num_class": 3}, "class", softmax_loss, 2),
    ({"objective": "reg:expectileerror", "expectile_alpha": LEVELS}, "real", expectile_loss, None),
    ({"objective": "reg:normal"}, "real", normal_loss, None),
    ({"objective": "survival:cox"}, "tied time", cox_loss, 1),
    (aft("normal"), "interval", interval_loss(stats.norm), 1),
    (aft("logistic"), "interval", interval_loss(stats.logistic), 1),
    (aft("extreme"), "interval", interval_loss(stats.gumbel_l), 1),
]
ROW_BY_ROW = [(params, kind) for params, kind, _, _ in SMOOTH if kind != "tied time"] + [
    ({"objective": "reg:absoluteerror"}, "columns"),
    ({"objective": "reg:quantileerror", "quantile_alpha": LEVELS}, "real"),
    ({"objective": "binary:hinge"}, "binary"),
    ({"objective": "binary:logistic", "scale_pos_weight": 3}, "binary columns"),
]
RANKING = [
    ({"objective": "rank:ndcg", "lambdarank_unbiased": 1}, "graded queries"),
    ({"objective": "rank:map", "lambdarank_pair_method": "mean"}, "binary queries"),
]


def problem(params, kind, n_rows, weighted=False):
    objective, targets = objective_for(params), make_targets(**make_problem(kind, n_rows, weighted)[1])
    margins = np.random.default_rng(1).uniform(-0.5, 1.5, (objective.n_outputs(targets), n_rows))
    return objective, targets, floats(margins)


@pytest.mark.parametrize(("params", "kind", "loss", "hessian_factor"), SMOOTH)
def test_finite_differences(params, kind, loss, hessian_factor):
    objective, targets, margins = problem(params, kind, 19)
    found, step = gradients_of(objective, targets, margins), 1e-4
    for index in np.ndindex(margins.shape):
        nudge = np.zeros(margins.shape)
        nudge[index] = step
        below, here, above = (loss(margins + side * nudge, targets).sum() for side in (-1, 0, 1))
        assert found[index][0] == pytest.approx((above - below) / (2 * step), abs=2e-5)
        if hessian_factor:
            curvature = (above - 2 * here + below) / step**2
            assert found[index][1] == pytest.approx(hessian_factor * curvature, abs=1e-4)


@pytest.mark.parametrize(("params", "kind"), ROW_BY_ROW)
def test_bits_depend_on_neither_row_order_nor_threads(params, kind):
    objective, targets, margins = problem(params, kind, 9001, weighted=True)
    order = np.random.default_rng(2).permutation(9001)
    shuffled = targets.take(order)
    expected = gradients_of(objective, targets, margins)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(gradients_of(objective, shuffled, margins[:, order], 3), expected[:, order])
    scores = [objective.estimate_base_score(each, ThreadPool(1)) for each in (targets, shuffled)]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize(("params", "kind"), ROW_BY_ROW)
def test_a_prediction_does_not_depend_on_its_batch(params, kind):
    objective, _, margins = problem(params, kind, 4200)
    before = margins.copy()
    whole = objective.transform(margins.T, ThreadPool(2))
    np.testing.assert_array_equal(objective.transform(floats(margins.T)), whole)
    np.testing.assert_array_equal(margins, before)
    for rows in (slice(0, 0), slice(7, 8), slice(4090, 4107)):
        np.testing.assert_array_equal(objective.transform(margins.T[rows]), whole[rows])


@pytest.mark.parametrize(("params", "kind"), ROW_BY_ROW + RANKING + [({"objective": "survival:cox"}, "time")])
@pytest.mark.parametrize("n_rows", [0, 1])
def test_tiny_tables(params, kind, n_rows):
    objective, targets, margins = problem(params, kind, 1)
    targets = targets if n_rows else targets.take(np.arange(0))
    assert np.isfinite(objective.to_margin(objective.estimate_base_score(targets, ThreadPool(1)))).all()
    assert np.isfinite(gradients_of(objective, targets, margins[:, :n_rows])).all()


@pytest.mark.parametrize(("params", "kind"), RANKING)
def test_ranking_ignores_threads_and_scattered_queries(params, kind):
    _, targets, margins = problem(params, kind, 9001, weighted=True)
    expected = gradients_of(objective_for(params), targets, margins)
    rows = np.random.default_rng(2).permutation(9001)
    back = np.argsort(rows)
    scattered = dataclasses.replace(targets, labels=floats(targets.labels[:, back]), query_rows=rows)
    found = gradients_of(objective_for(params), scattered, margins[:, back], 3)
    np.testing.assert_array_equal(found[:, rows], expected)


def test_position_bias_resumes_from_the_file_block():
    params, kind = RANKING[0]
    objective, targets, margins = problem(params, kind, 600)
    first = gradients_of(objective, targets, margins)
    resumed = make_objective(make_params(params), objective.to_block())
    second = gradients_of(objective, targets, margins)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(gradients_of(resumed, targets, margins), second)


def test_drawn_pairs_average_to_all_pairs():
    labels, margins = np.array([2, 0, 1, 0, 0, 1, 3]), np.linspace(-1, 1, 7)
    params = {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 20_000}
    objective = objective_for({"objective": "rank:pairwise", "lambdarank_score_normalization": 0, **params})
    chance = 1 / (labels[:, None] != labels).sum(axis=1)
    pulls = (
        (labels[:, None] > labels) * special.expit(margins - margins[:, None]) * (chance[:, None] + chance)
    )
    rounds = [gradients_of(objective, make_targets(labels), margins, round_index=each) for each in (0, 1)]
    np.testing.assert_allclose(rounds[0][0, :, 0], pulls.sum(axis=0) - pulls.sum(axis=1), atol=0.02)
    assert not np.array_equal(*rounds)


@pytest.mark.parametrize("distribution", ["normal", "logistic", "extreme"])
def test_far_intervals_still_pull_the_right_way(distribution):
    targets = make_targets(label_lower_bound=[1, 1, 0, 1] * 2, label_upper_bound=[1, 2, 2, np.inf] * 2)
    for distance in (20, 100, 1e4):
        pairs = gradients_of(objective_for(aft(distribution)), targets, np.repeat([distance, -distance], 4))[
            0
        ]
        assert (pairs[[0, 1, 2], 0] > 0.4).all()
        assert (pairs[[4, 5, 7], 0] < -0.4).all()
        assert (abs(pairs[[3, 6], 0]) < 1e-3).all()
        assert ((pairs[:, 1] > 0) & (pairs[:, 1] <= 15)).all()


@pytest.mark.parametrize(
    ("params", "info", "words"),
    [
        ({"objective": "reg:nothing"}, {}, "Unknown objective"),
        ({"objective": "binary:logistic"}, {"label": [0, 2]}, r"label must be in \[0, 1\]"),
        ({"objective": "binary:hinge"}, {"label": [-1, 1]}, r"label must be in \[0, 1\]"),
        ({"objective": "count:poisson"}, {"label": [-1, 1]}, "non-negative"),
        ({"objective": "reg:gamma"}, {}, "positive"),
        ({"objective": "reg:squaredlogerror"}, {"label": [-1, 1]}, "greater than -1"),
        ({"objective": "multi:softprob"}, {}, "num_class"),
        ({"num_class": 2}, {"label": [0, 2]}, "num_class=2"),
        ({"num_class": 2}, {"label": [0, 0.5]}, "discrete"),
        ({"num_class": 2}, {"label": np.eye(2)}, "multi-output"),
        ({"objective": "binary:logistic", "num_class": 2}, {}, "Invalid shape of labels"),
        ({"objective": "reg:quantileerror"}, {}, "quantile_alpha"),
        ({"objective": "reg:expectileerror", "expectile_alpha": [0.9, 0.1]}, {}, "ascending"),
        ({"objective": "survival:aft"}, {}, "label_lower_bound"),
        ({"objective": "survival:aft"}, {"label_lower_bound": [1, 3], "label_upper_bound": [2, 2]}, "row 1"),
        ({"objective": "rank:ndcg"}, {"label": [0, 32]}, "ndcg_exp_gain"),
        ({"objective": "rank:map"}, {"label": [0, 2]}, "binary"),
        ({"objective": "rank:ndcg"}, {"weight": [1, 2], "group": [2]}, "query groups"),
        ({"objective": "rank:ndcg"}, {"group": [3]}, "group"),
        ({}, {"weight": [0, 0]}, "non-zero"),
        ({}, {"weight": [1, 1, 1]}, "weight"),
        ({}, {"label": [1, 2, 3]}, "margins"),
    ],
)
def test_bad_input_is_refused_before_any_kernel(params, info, words):
    with pytest.raises(XGBoostError, match=words):
        gradients_of(objective_for(params), make_targets(**{"label": [0, 1], **info}), np.zeros(2))


def test_absent_labels_and_impossible_base_scores_are_refused():
    with pytest.raises(XGBoostError, match="label"):
        objective_for({}).check(Targets(3))
    for name in ("binary:logistic", "count:poisson"):
        with pytest.raises(XGBoostError, match="base_score"):
            objective_for({"objective": name}).to_margin(floats([-0.5]))


def test_objectives_state_their_tasks():
    tasks = {"reg:logistic": "regression", "count:poisson": "regression", "binary:hinge": "binary"}
    tasks |= {"multi:softmax": "multiclass", "rank:map": "ranking", "survival:cox": "survival"}
    assert {name: OBJECTIVES[name].task for name in tasks} == tasks
