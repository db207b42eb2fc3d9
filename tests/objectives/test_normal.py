"""`reg:normal` and `normal-nloglik`."""

import numpy as np
import pytest
from scipy import stats

import hornbeam
from tests.objectives.support import floats, gradients_of, make_targets, objective_for

_rng = np.random.default_rng(0)
X = _rng.uniform(-1, 1, (6000, 3)).astype(np.float32)
MEAN, LOG_VARIANCE = 2 * X[:, 0], 2 * X[:, 1] - 1
Y = MEAN + np.exp(LOG_VARIANCE / 2) * _rng.standard_normal(len(X))
NORMAL = {"objective": "reg:normal", "max_depth": 2, "eta": 0.15}


def test_hessians():
    margins = floats([MEAN, LOG_VARIANCE])
    found = gradients_of(objective_for(NORMAL), make_targets(label=Y), margins)[..., 1]
    precision = np.exp(-LOG_VARIANCE)
    np.testing.assert_allclose(found, [precision, (1 + 2 * (Y - MEAN) ** 2 * precision) / 6], rtol=1e-5)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_both_outputs_are_learned_at_any_scale(scale, strategy):
    booster = hornbeam.train(NORMAL | {"multi_strategy": strategy}, hornbeam.DMatrix(X, Y * scale), 60)
    mean, log_variance = booster.inplace_predict(X).T
    assert np.abs(mean / scale - MEAN).mean() < 0.1
    assert np.abs(log_variance - 2 * np.log(scale) - LOG_VARIANCE).mean() < 0.2


@pytest.mark.parametrize("labels", [np.full(200, 3.0), np.arange(200) % 2 * 1e4])
def test_labels_without_noise_keep_a_finite_variance(labels):
    matrix = hornbeam.DMatrix(labels[:, None], labels)
    mean, log_variance = hornbeam.train({"objective": "reg:normal"}, matrix, 200).predict(matrix).T
    np.testing.assert_allclose(mean, labels, atol=0.01)
    assert (log_variance > -60).all()


def test_the_metric_is_the_weighted_density_and_survives_saving():
    weights = X[:, 2] + 1
    matrix = hornbeam.DMatrix(X, Y, weight=weights)
    booster = hornbeam.train(NORMAL, matrix, 5)
    mean, log_variance = booster.predict(matrix).astype(float).T
    name, value = hornbeam.Booster(model_file=booster.save_raw("json")).eval(matrix).split(":")
    assert name.endswith("normal-nloglik")
    densities = stats.norm.logpdf(Y, mean, np.exp(log_variance / 2))
    assert float(value) == pytest.approx(-np.average(densities, weights=weights), rel=1e-6)


def test_other_shapes_are_refused():
    with pytest.raises(ValueError, match="multi-output is not supported by reg:normal"):
        hornbeam.train(NORMAL, hornbeam.DMatrix(X, X[:, :2]), 1)
    matrix = hornbeam.DMatrix(X, Y)
    with pytest.raises(ValueError, match="a mean and a log variance"):
        hornbeam.train({"eval_metric": "normal-nloglik"}, matrix, 1).eval(matrix)


def test_the_report_judges_the_mean_and_explains_both_outputs():
    booster = hornbeam.train(NORMAL, hornbeam.DMatrix(X, Y), 30)
    metrics = hornbeam.evaluate(booster, X, Y).metrics
    assert metrics.keys() == {"normal-nloglik", "rmse", "mae", "r2"}
    assert metrics["rmse"] == pytest.approx(np.std(Y - MEAN), rel=0.05)
    assert "log variance" in hornbeam.make_report(booster, X[:300], Y[:300]).html
