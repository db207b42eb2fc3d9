"""The interface that the other packages train and score through."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hornbeam as hb
from hornbeam.boosting.learner import Learner
from hornbeam.callback import CallbackContainer, EarlyStopping, TrainingCheckPoint


def test_a_learner_trains_and_scores_as_train_does(dtrain, dvalid):
    learner, history = Learner.create({"max_depth": 2}, [dtrain, dvalid]), {}
    expected = hb.train({"max_depth": 2}, dtrain, 3, evals=[(dvalid, "v")], evals_result=history)
    for score in history["v"]["rmse"]:
        learner.boost(dtrain)
        assert learner.evaluate([(dvalid, "v")]) == [("v", "rmse", score)]
    assert hb.Booster.from_learner(learner).save_raw() == expected.save_raw()
    learner.margins(dvalid)[...] = 0  # a copy
    assert_array_equal(learner.margins(dvalid), expected.predict(dvalid)[None])


def test_the_best_model_ends_at_the_best_round(dtrain):
    learner = hb.train({}, dtrain, 5).learner
    assert (learner.best_rounds, learner.best_model().n_rounds) == ((0, 0), 5)
    learner.set_attributes({"best_iteration": 1})
    assert (learner.best_rounds, learner.best_model().n_rounds, learner.model.n_rounds) == ((0, 2), 2, 5)


def test_a_learner_is_freed_without_the_garbage_collector(dtrain):
    learner = Learner.create({}, [dtrain])
    learner.boost(dtrain)
    alive = weakref.ref(learner)
    gc.disable()
    try:
        del learner
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("params", [{"rate_drop": 0.3}, {"booster": "gblinear", "eta": 0.1}])
def test_a_loop_can_go_on_from_the_best_round(params, noisy):
    dtrain, dvalid = hb.DMatrix(*noisy[:2]), hb.DMatrix(noisy[2], 0.7 * noisy[3])
    container = CallbackContainer([EarlyStopping(rounds=99)])
    booster = container.before_training(hb.Booster(params, [dtrain, dvalid]))
    for epoch in range(30):
        booster.update(dtrain, epoch)
        container.after_iteration(booster, epoch, dtrain, [(dvalid, "v")])
    n_rounds = container.after_training(booster).num_boosted_rounds()
    assert n_rounds == np.argmin(container.history["v"]["rmse"]) + 1 < 30
    booster.update(dtrain, n_rounds)
    assert_array_equal(booster.predict(dvalid), hb.train(params, dtrain, n_rounds + 1).predict(dvalid))


def test_what_cv_returns_and_saves_is_pickled_under_public_names(dtrain, tmp_path):
    saving = TrainingCheckPoint(tmp_path, as_pickle=True, interval=1)
    result = hb.cv({}, dtrain, 2, callbacks=[saving], return_models=True)
    saved = (tmp_path / "model_1.pkl").read_bytes()
    assert b"hornbeam.api" not in saved + pickle.dumps([result, saving])
    assert pickle.loads(saved).cvfolds[0].bst.save_raw() == result.models[0].save_raw()
