import numpy as np
import pytest

from hornbeam.metrics import METRICS
from tests.objectives.support import floats, make_problem, make_targets, objective_for, score_of

xgboost = pytest.importorskip("xgboost", minversion="3.4")

LOGISTIC = {"objective": "binary:logistic"}
CLASSES = {"objective": "multi:softmax", "num_class": 3}
RANKING = {"objective": "rank:pairwise"}
AFT = {"objective": "survival:aft", "aft_loss_distribution_scale": 0.8}
CASES = [
    ("rmse mae mape mphe", "real", {"huber_slope": 2}),
    ("rmse mae", "columns", {}),
    ("rmsle gamma-deviance gamma-nloglik", "positive", {"objective": "reg:gamma"}),
    ("poisson-nloglik tweedie-nloglik@1.3", "count", {"objective": "count:poisson"}),
    ("logloss error error@0.7 auc aucpr ams@0.15 ams@0", "binary", LOGISTIC),
    ("logloss error auc aucpr", "binary columns", LOGISTIC),
    ("logloss error auc aucpr", "share", LOGISTIC),
    ("error auc", "binary", {"objective": "binary:logitraw"}),
    ("error", "binary", {"objective": "binary:hinge"}),
    ("mlogloss merror auc aucpr", "class", CLASSES),
    ("quantile", "real", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.7]}),
    ("expectile", "real", {"objective": "reg:expectileerror", "expectile_alpha": [0.1, 0.7]}),
    ("ndcg ndcg@3 ndcg@500- ndcg- auc", "graded queries", RANKING),
    ("ndcg@5", "graded queries", RANKING | {"ndcg_exp_gain": 0}),
    ("map map@3 map@200- pre pre@4 auc aucpr", "binary queries", RANKING),
    ("cox-nloglik", "time", {"objective": "survival:cox"}),
    ("aft-nloglik interval-regression-accuracy", "interval", AFT),
    ("aft-nloglik", "interval", AFT | {"aft_loss_distribution": "logistic"}),
    ("aft-nloglik", "interval", AFT | {"aft_loss_distribution": "extreme", "aft_loss_distribution_scale": 3}),
]
EACH = [(name, kind, params) for names, kind, params in CASES for name in names.split()]


def test_every_metric_that_xgboost_knows_has_a_case():
    for name in METRICS.keys() - {name.partition("@")[0].rstrip("-") for name, _, _ in EACH}:
        with pytest.raises(ValueError, match="Unknown metric"):
            xgboost.train({"eval_metric": name}, xgboost.DMatrix([[0]], [0]), 1)


@pytest.mark.filterwarnings("ignore:.*are not used")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("name", "kind", "params"), EACH)
def test_scores_match(name, kind, params, weighted):
    features, info = make_problem(kind, weighted=weighted)
    targets = make_targets(**info)
    shape = (len(features), objective_for(params).n_outputs(targets))
    margins = floats(features[:, :1] + np.random.default_rng(1).normal(size=shape))
    # Ties, except where they would hang on the last bit of a softmax, or on an unstable sort in XGBoost.
    if kind != "class" and name != "ams@0.15":
        margins = margins.round(1)
    if weighted and "group" in info:  # XGBoost leaves a query without relevant rows unweighted
        info["weight"][np.add.reduceat(info["label"], targets.query_starts[:-1]) == 0] = 1
        targets = make_targets(**info)
    matrix, history = xgboost.DMatrix(features, base_margin=margins, nthread=1, **info), {}
    settings = params | {"eval_metric": name, "nthread": 1, "eta": 0}
    xgboost.train(settings, matrix, 1, evals=[(matrix, "all")], evals_result=history, verbose_eval=False)
    (expected,) = history["all"][name]
    assert score_of(name, params, targets, margins.T) == pytest.approx(expected, rel=2e-6)
