"""After early stopping, the rounds up to `best_iteration` are the model that got `best_score`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam as hb
from hornbeam.callback import EarlyStopping, TrainingCallback, TrainingCheckPoint

pytestmark = pytest.mark.filterwarnings("ignore:.*manually specified")

REWRITING = [
    {"rate_drop": 0.1, "normalize_type": "forest"},
    {"rate_drop": 0.3},
    {"one_drop": 1, "sample_type": "weighted", "num_parallel_tree": 2},
    {"booster": "gblinear", "eta": 0.1},
]


@pytest.fixture
def matrices(noisy):
    """The validation labels are shrunk, so that even a linear model passes its best."""
    X, y, V, v = noisy
    return hb.DMatrix(X, y), hb.DMatrix(V, 0.7 * v)


def rmse(predictions, matrix):
    return np.sqrt(np.mean((predictions - matrix.get_label()) ** 2))


@pytest.mark.parametrize("save_best", [False, True])
@pytest.mark.parametrize("n_rounds", [25, 200])
@pytest.mark.parametrize("params", [{}, *REWRITING])
def test_the_best_rounds_give_the_best_score(params, n_rounds, save_best, matrices):
    (dtrain, dvalid), history = matrices, {}
    stop = EarlyStopping(rounds=30, save_best=save_best)
    booster = hb.train(
        params,
        dtrain,
        n_rounds,
        evals=[(dvalid, "v")],
        callbacks=[stop],
        evals_result=history,
        verbose_eval=False,
    )
    n_best = booster.best_iteration + 1
    assert n_best < len(history["v"]["rmse"])
    assert booster.num_boosted_rounds() == (n_best if params or save_best else len(history["v"]["rmse"]))
    expected = hb.train(params, dtrain, n_best)
    for each in (booster, hb.Booster(model_file=booster.save_raw()), pickle.loads(pickle.dumps(booster))):
        predictions = each.predict(dvalid, iteration_range=(0, n_best))
        assert rmse(predictions, dvalid) == pytest.approx(each.best_score, rel=1e-5)
        assert_array_equal(predictions, expected.predict(dvalid))
        assert each.get_score() == expected.get_score()
    if "booster" not in params:
        assert booster[:n_best].save_raw() == expected.save_raw()


@pytest.mark.parametrize("params", REWRITING)
def test_fold_models_are_those_of_the_best_round(params, noisy):
    X, y = noisy[0], noisy[1] * np.repeat([1, 0.6], 300)
    matrix, kept, held = hb.DMatrix(X, y), np.arange(300), np.arange(300, 600)
    scores, (model,), predictions = hb.cv(
        params, matrix, 200, folds=[(kept, held)], early_stopping_rounds=5, return_models=True
    )
    assert model.num_boosted_rounds() == len(scores) < 190
    assert_allclose(rmse(predictions[held], matrix.slice(held)), scores["test-rmse-mean"].iloc[-1], rtol=1e-5)

    n_rounds = len(scores) + 2  # too few to stop
    scores, (model,), _ = hb.cv(
        params, matrix, n_rounds, folds=[(kept, held)], early_stopping_rounds=5, return_models=True
    )
    assert (model.num_boosted_rounds(), len(scores), model.attributes()) == (n_rounds, n_rounds, {})


@pytest.mark.parametrize("params", REWRITING)
def test_an_interrupted_run_and_its_checkpoints_claim_no_false_best(params, matrices, tmp_path):
    class Interrupt(TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            self.model = model
            if epoch == 41:
                raise KeyboardInterrupt

    (dtrain, dvalid), interrupt = matrices, Interrupt()
    callbacks = [interrupt, TrainingCheckPoint(tmp_path, interval=40), EarlyStopping(rounds=99)]
    with pytest.raises(KeyboardInterrupt):
        hb.train(params, dtrain, 99, evals=[(dvalid, "v")], callbacks=callbacks, verbose_eval=False)
    assert rmse(interrupt.model.predict(dvalid), dvalid) == pytest.approx(
        interrupt.model.best_score, rel=1e-5
    )
    assert (
        hb.Booster(model_file=tmp_path / "model_40.ubj").save_raw() == hb.train(params, dtrain, 41).save_raw()
    )


def test_the_best_of_refreshed_rounds_is_counted_from_the_first(matrices):
    dtrain, dvalid = matrices
    booster = hb.train(
        {"process_type": "update", "updater": "refresh"},
        dtrain,
        20,
        xgb_model=hb.train({}, dtrain, 20),
        evals=[(dvalid, "v")],
        early_stopping_rounds=3,
        verbose_eval=False,
    )
    predictions = booster.predict(dvalid, iteration_range=(0, booster.best_iteration + 1))
    assert rmse(predictions, dvalid) == pytest.approx(booster.best_score, rel=1e-5)
