"""`cv(return_models=True)`."""

import numpy as np
import pytest
from sklearn.model_selection import KFold

import hornbeam as hb

FEATURES = np.random.default_rng(0).standard_normal((300, 3))
LABELS = np.digitize(FEATURES[:, 0] + np.random.default_rng(1).standard_normal(300), [-1, 1])


@pytest.mark.parametrize("params", [{}, {"objective": "multi:softprob", "num_class": 3}])
def test_models_and_predictions_are_those_of_the_best_round(params):
    matrix, folds = hb.DMatrix(FEATURES, LABELS), KFold(3, shuffle=True, random_state=0)
    arguments = {"folds": folds, "early_stopping_rounds": 2, "as_pandas": False}
    scores, models, predictions = hb.cv(params, matrix, 100, **arguments, return_models=True)
    assert scores == hb.cv(params, matrix, 100, **arguments)
    rounds = len(next(iter(scores.values())))
    assert rounds < 90
    for model, (kept, held) in zip(models, folds.split(FEATURES), strict=True):
        expected = hb.train(params, matrix.slice(kept), rounds).inplace_predict(FEATURES[held])
        np.testing.assert_array_equal(model.inplace_predict(FEATURES[held]), expected)
        np.testing.assert_array_equal(predictions[held], expected)


def test_rows_of_scattered_queries_keep_their_places():
    matrix = hb.DMatrix(FEATURES, LABELS, qid=np.arange(300) % 30)
    result = hb.cv({"objective": "rank:ndcg"}, matrix, 3, shuffle=False, return_models=True)
    for fold, model in enumerate(result.models):
        rows = np.arange(300) % 30 // 10 == fold
        np.testing.assert_array_equal(result.predictions[rows], model.inplace_predict(FEATURES[rows]))


def test_rows_tested_twice_are_averaged_and_untested_ones_are_nan():
    folds = [(range(100), range(200, 300)), (range(200), range(250, 300))]
    _, models, predictions = hb.cv({}, hb.DMatrix(FEATURES, LABELS), 3, folds=folds, return_models=True)
    first, second = (model.inplace_predict(FEATURES) for model in models)
    assert np.isnan(predictions[:200]).all()
    np.testing.assert_array_equal(predictions[200:250], first[200:250])
    np.testing.assert_allclose(predictions[250:], (first + second)[250:] / 2, rtol=1e-6)


def test_a_preprocessor_may_not_drop_test_rows():
    def halve(dtrain, dtest, params):
        return dtrain, dtest.slice(range(50)), params

    with pytest.raises(hb.core.XGBoostError, match="keeps every test row"):
        hb.cv({}, hb.DMatrix(FEATURES, LABELS), fpreproc=halve, return_models=True)
