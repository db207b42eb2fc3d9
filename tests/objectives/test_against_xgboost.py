"""XGBoost grows the same trees from hornbeam's gradients as from its own."""

import json

import numpy as np
import pytest

from hornbeam.objectives import OBJECTIVES, make_objective, parameters_in_block
from hornbeam.params import make_params
from hornbeam.runtime.threads import ThreadPool
from tests.objectives.support import gradients_of, make_problem, make_targets, objective_for

xgboost = pytest.importorskip("xgboost", minversion="3.4")

CASES = [
    ("reg:squarederror", "real", {}),
    ("reg:squarederror", "columns", {}),
    ("reg:squarederror", "binary", {"scale_pos_weight": 3}),
    ("reg:squaredlogerror", "positive", {}),
    ("reg:pseudohubererror", "real", {"huber_slope": 2.5}),
    ("reg:absoluteerror", "real", {}),
    ("reg:absoluteerror", "columns", {}),
    ("reg:quantileerror", "real", {"quantile_alpha": 0.3}),
    ("reg:quantileerror", "real", {"quantile_alpha": [0.45, 0.5, 0.9]}),
    ("reg:expectileerror", "real", {"expectile_alpha": [0.1, 0.5, 0.8]}),
    ("reg:logistic", "share", {}),
    ("binary:logistic", "binary", {}),
    ("binary:logistic", "binary columns", {"scale_pos_weight": 2.5}),
    ("binary:logitraw", "binary", {}),
    ("binary:logitraw", "binary", {"scale_pos_weight": 0.5}),
    ("binary:hinge", "binary", {}),
    ("count:poisson", "count", {}),
    ("count:poisson", "count", {"max_delta_step": 0.2}),
    ("reg:gamma", "positive", {}),
    ("reg:tweedie", "count", {"tweedie_variance_power": 1.25}),
    ("multi:softprob", "class", {"num_class": 3}),
    ("multi:softmax", "class", {"num_class": 4}),
    ("survival:cox", "time", {}),
    ("survival:aft", "interval", {}),
    ("survival:aft", "interval", {"aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 0.7}),
    ("survival:aft", "interval", {"aft_loss_distribution": "extreme", "aft_loss_distribution_scale": 1.5}),
    ("rank:pairwise", "graded queries", {}),
    ("rank:pairwise", "graded queries", {"lambdarank_normalization": 0}),
    ("rank:ndcg", "graded queries", {}),
    ("rank:ndcg", "graded queries", {"lambdarank_num_pair_per_sample": 3, "ndcg_exp_gain": 0}),
    ("rank:ndcg", "graded queries", {"lambdarank_score_normalization": 0}),
    ("rank:ndcg", "binary queries", {"lambdarank_unbiased": 1, "lambdarank_num_pair_per_sample": 8}),
    ("rank:ndcg", "graded queries", {"lambdarank_unbiased": 1, "lambdarank_bias_norm": 2}),
    ("rank:map", "binary queries", {}),
]
OWN_INTERCEPT = ("reg:squaredlogerror", "reg:pseudohubererror")


def test_every_objective_that_xgboost_knows_has_a_case():
    for name in OBJECTIVES.keys() - {name for name, _, _ in CASES}:
        with pytest.raises(ValueError, match="Unknown objective"):
            xgboost.train({"objective": name}, xgboost.DMatrix([[0]], [0]), 1)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("name", "kind", "settings"), CASES)
def test_gradients_intercept_link_and_block(name, kind, settings, weighted):
    features, info = make_problem(kind, weighted=weighted)
    params = {"objective": name, **settings}
    objective, targets = objective_for(params), make_targets(**info)
    matrix = xgboost.DMatrix(features, nthread=1, **info)
    trees = {"max_depth": 2, "nthread": 1, "min_child_weight": 0.1}
    theirs = xgboost.train(params | trees, matrix, 4)
    learner = json.loads(theirs.save_raw("json"))["learner"]
    base_score = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float32)
    if name not in OWN_INTERCEPT:
        np.testing.assert_allclose(
            objective.estimate_base_score(targets, ThreadPool(1)), base_score, 1e-5, 1e-6
        )

    def own_gradients(margins, _):
        pairs = gradients_of(objective, targets, margins.T)
        return pairs[..., 0].T, pairs[..., 1].T

    start = np.tile(objective.to_margin(base_score), (len(features), 1))
    plain = xgboost.DMatrix(features, np.zeros_like(start), base_margin=start, nthread=1)
    trees["max_delta_step"] = objective.max_delta_step(targets)
    margins = xgboost.train(trees, plain, 4, obj=own_gradients).predict(plain, strict_shape=True)
    expected = theirs.predict(matrix, output_margin=True, strict_shape=True)
    np.testing.assert_allclose(margins, expected, atol=3e-5)
    np.testing.assert_allclose(
        objective.transform(expected), theirs.predict(matrix, strict_shape=True), 1e-6, 1e-6
    )

    block, their_block = objective.to_block(), learner["objective"]
    assert block.keys() == their_block.keys() - {"name"}
    for key in block.keys() & {"ti+", "tj-"}:
        np.testing.assert_allclose(block[key], their_block[key], 1e-4)
    loaded = make_objective(make_params(parameters_in_block(name, their_block), objective=name), their_block)
    assert loaded.to_block().get(objective.block_name) == block.get(objective.block_name)
