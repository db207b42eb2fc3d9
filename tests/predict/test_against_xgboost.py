import numpy as np
import pytest

from hornbeam.data.table import DenseTable
from hornbeam.model.formats import from_bytes
from hornbeam.predict.predictor import make_predictor

xgboost = pytest.importorskip("xgboost", minversion="3.4")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

CLASSES = {"objective": "multi:softprob", "num_class": 3}
MODELS = {
    "plain": {},
    "deep": {"max_depth": 14, "min_child_weight": 0, "max_bin": 2000},
    "pruned": {"tree_method": "exact", "gamma": 2},
    "dropout": {"rate_drop": 0.4},
    "forest of classes": {**CLASSES, "num_parallel_tree": 2, "subsample": 0.7},
    "vector leaves": {**CLASSES, "multi_strategy": "multi_output_tree"},
    "linear": {**CLASSES, "booster": "gblinear"},
}


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    """XGBoost's answers without an intercept, hornbeam's predictor for the same model, and the rows."""
    rng, params = np.random.default_rng(0), MODELS[request.param]
    values = rng.normal(size=(4000, 6)).astype(np.float32)
    values[:, 0], values[:, 1] = rng.integers(3, size=4000), rng.integers(200, size=4000)
    label = (
        (values[:, 0] + values[:, 1] % 3 + (values[:, 2] * values[:, 3] > 0) + rng.random(4000) * 2) // 1 % 3
    )
    values[rng.random(values.shape) < 0.1] = np.nan
    types = None if request.param in ("pruned", "linear") else list("ccqqqq")
    booster = xgboost.train({**params, "nthread": 1}, xgboost.DMatrix(values, label, feature_types=types), 5)
    predictor = make_predictor(from_bytes(booster.save_raw()))

    def expected(n_rows, **options):
        zeros = np.zeros((n_rows, predictor.n_outputs))
        matrix = xgboost.DMatrix(values[:n_rows], base_margin=zeros, feature_types=types)
        return booster.predict(matrix, **options)

    return request.param, expected, predictor, values


def assert_close(found, expected, tolerance):
    np.testing.assert_allclose(found, expected.reshape(found.shape), atol=tolerance, rtol=tolerance)


def test_margins_and_leaves(case):
    name, expected, predictor, values = case
    for _ in range(30):  # long enough for the batch engine to take over
        margins = np.zeros((len(values), predictor.n_outputs), np.float32)
        predictor.add_margins(DenseTable(values), margins, 1)
    assert_close(margins, expected(len(values), output_margin=True), 1e-6)
    if name != "linear":
        assert_close(predictor.leaves(DenseTable(values), 1), expected(len(values), pred_leaf=True), 0)


def test_explanations(case):
    name, expected, predictor, values = case
    table = DenseTable(values[:50])
    assert_close(predictor.contributions(table), expected(50, pred_contribs=True), 1e-5)
    if name == "linear":  # XGBoost fails to shape their interactions
        return
    assert_close(predictor.interactions(table), expected(50, pred_interactions=True), 1e-5)
    if name != "vector leaves":
        approximate = expected(50, pred_contribs=True, approx_contribs=True)
        assert_close(predictor.approximate_contributions(table), approximate, 1e-5)
        approximate = expected(50, pred_interactions=True, approx_contribs=True)
        assert_close(predictor.interactions(table, approximate=True), approximate, 1e-5)
