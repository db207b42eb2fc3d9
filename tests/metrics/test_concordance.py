"""Harrell's C, against a count over all pairs."""

import numpy as np
import pytest

import hornbeam
from hornbeam.data.meta_info import Targets
from hornbeam.metrics import concordance


def count_pairs(lower, upper, times, weights):
    ends_first = (upper[:, None] < lower) | ((upper[:, None] == lower) & (lower < upper))
    pairs = ends_first * np.outer(weights, weights).astype(np.float64)
    return (pairs * (np.sign(times - times[:, None]) + 1) / 2).sum() / pairs.sum()


@pytest.mark.parametrize("n_scores", [1, 2, 7, 10_000])
def test_it_counts_pairs_with_ties_weights_and_every_kind_of_censoring(n_scores):
    rng = np.random.default_rng(n_scores)
    lower, weights = rng.integers(1, 12, 200).astype("f4"), rng.integers(0, 4, 200).astype("f4")
    upper = lower + rng.choice([0, 0, 2, np.inf], 200).astype("f4")
    scores = rng.integers(n_scores, size=200) + lower // 6 * (n_scores > 1)

    signed = Targets(200, np.where(lower == upper, lower, -lower)[None], weights)
    expected = count_pairs(lower, np.where(lower == upper, upper, np.inf), scores, weights)
    assert concordance("survival:cox", signed, -scores) == pytest.approx(expected, abs=1e-12)

    lower[:20], upper[:20] = 0, lower[:20].copy()
    bounded = Targets(200, weights=weights, label_lower_bound=lower, label_upper_bound=upper)
    expected = count_pairs(lower, upper, scores, weights)
    assert concordance("survival:aft", bounded, scores) == pytest.approx(expected, abs=1e-12)


def test_a_higher_hazard_means_an_earlier_event():
    targets = Targets(3, np.array([[1, 2, -2]], "f4"))
    assert concordance("survival:cox", targets, [3, 2, 1]) == 1
    assert concordance("survival:cox", targets, [1, 2, 3]) == 0


def test_without_a_comparable_pair_it_is_nan():
    assert np.isnan(concordance("survival:cox", Targets(2, np.array([[-1, -2]], "f4")), [1, 2]))


@pytest.mark.parametrize("objective", ["survival:cox", "survival:aft"])
def test_as_a_metric_it_stops_training_at_its_highest(objective):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    times, is_seen = rng.exponential(np.exp(X[:, 0])), rng.random(600) < 0.7
    bounds = {"label_lower_bound": times, "label_upper_bound": np.where(is_seen, times, np.inf)}
    matrix, history = hornbeam.DMatrix(X, np.where(is_seen, times, -times), **bounds), {}
    train, test = matrix.slice(np.arange(400)), matrix.slice(np.arange(400, 600))
    options = {"evals": [(test, "test")], "evals_result": history, "early_stopping_rounds": 5}
    booster = hornbeam.train({"objective": objective, "eval_metric": "concordance"}, train, 99, **options)
    assert booster.best_score == max(history["test"]["concordance"]) > 0.6
    best = booster.predict(test, output_margin=True, iteration_range=(0, booster.best_iteration + 1))
    assert booster.best_score == pytest.approx(concordance(objective, test.get_dataset().targets, best))
