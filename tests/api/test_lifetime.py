"""A booster among threads and interruptions, and what it holds on to."""

import contextlib
import gc
import itertools
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hornbeam as hb

PACKAGE = str(Path(hb.__file__).parent)


@pytest.mark.parametrize("more", [{}, {"objective": "count:poisson", "rate_drop": 0.3}])
def test_threads_see_whole_models_while_another_trains(more, table):
    X, params, n_rounds = table[0], {"max_depth": 3, "nthread": 2, **more}, 12
    dtrain, large, few = hb.DMatrix(X, abs(table[1])), np.tile(X, (60, 1)), hb.DMatrix(X[:20])
    calls = [
        lambda model: model.inplace_predict(X[:1]),
        lambda model: model.inplace_predict(X[1:2]),
        lambda model: model.inplace_predict(X[:7]),
        lambda model: model.inplace_predict(X[100:400]),
        lambda model: model.inplace_predict(large),
        lambda model: model.predict(dtrain),
        lambda model: model.predict(few, pred_contribs=True),
        lambda model: model.predict(few, pred_leaf=True),
    ]
    stages = [hb.train(params, dtrain, count) for count in range(1, n_rounds + 1)]
    allowed = [{call(stage).tobytes() for stage in stages} for call in calls]
    booster, is_done, answered = stages[0].copy(), threading.Event(), threading.Semaphore(0)

    def score(kind):
        seen = set()
        while not (seen and is_done.is_set()):
            try:
                seen.add(calls[kind](booster).tobytes())
            finally:
                answered.release()
        return seen <= allowed[kind]

    with ThreadPoolExecutor(32) as pool:
        results = [pool.submit(score, number % len(calls)) for number in range(32)]
        try:
            for index in range(1, n_rounds):
                for _ in range(32):
                    answered.acquire(timeout=1)
                booster.update(dtrain, index)
        finally:
            is_done.set()
    assert all(result.result() for result in results)
    assert booster.save_raw() == stages[-1].save_raw()


def is_interrupted(work, moment):
    """Run `work`, with a Ctrl-C as one of hornbeam's functions starts or ends for the `moment`th time."""
    moments = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(PACKAGE) or frame.f_code.co_name.startswith("<"):
            return None
        if event in ("call", "return") and next(moments) == moment:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def squared_error(margins, matrix):
    return margins - matrix.get_label(), np.ones_like(margins)


@pytest.mark.filterwarnings("ignore:.*(manually specified|are not used)")
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    ("more", "objective"),
    [
        ({"subsample": 0.5}, None),
        ({"one_drop": 1}, squared_error),
        ({"booster": "gblinear"}, None),
        ({"process_type": "update", "updater": "refresh"}, None),
    ],
)
def test_training_can_go_on_after_an_interruption_at_any_moment(more, objective, is_first, dtrain, dvalid):
    original = hb.train({"max_depth": 2}, dvalid, 3) if "updater" in more else None

    def begin():
        booster = hb.Booster({"max_depth": 2, "nthread": 1, **more}, [dtrain, dvalid], original)
        if not is_first:
            booster.update(dtrain, 0, objective)
        booster.set_param("eta", 0.2)
        return booster

    def finish(booster):
        while booster.num_boosted_rounds() < 3 or booster.get_dump() == untouched:
            booster.update(dtrain, 0, objective)
        return booster.save_raw(), booster.eval(dvalid)

    untouched = original and original.get_dump()
    expected = finish(begin())
    for moment in itertools.count(step=37 if is_first else 1):
        booster = begin()
        if not is_interrupted(lambda: booster.update(dtrain, 0, objective), moment):  # noqa: B023
            break
        assert_array_equal(booster.predict(dvalid), booster.copy().predict(dvalid))
        assert finish(booster) == expected
    assert moment


@pytest.mark.parametrize("how", ["train", "by hand", "interrupted"])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"objective": "rank:ndcg", "lambdarank_unbiased": 1},
        {"booster": "gblinear"},
        {"tree_method": "exact"},
    ],
)
def test_a_booster_keeps_neither_its_data_nor_scratch_alive(params, how):
    kept = []

    class Keep(hb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            kept.append((model, evals_log))
            if how == "interrupted":
                raise KeyboardInterrupt

    def run(n_rows):
        X = np.random.default_rng(0).random((n_rows, 2), np.float32)
        matrix = hb.DMatrix(X, X[:, 0] > 0.5, group=[10] * (n_rows // 10))
        with contextlib.suppress(KeyboardInterrupt):
            hb.train(params, matrix, 2, evals=[(matrix, "a")], callbacks=[Keep()], verbose_eval=False)
        booster = kept[-1][0]
        if how == "by hand":
            booster.update(matrix, 2)
            booster.eval(matrix)
        booster.predict(matrix)
        return weakref.ref(matrix.get_dataset())

    run(50_000)  # whatever is loaded once
    tracemalloc.start()
    try:
        dataset = run(50_000)
        gc.collect()
        assert dataset() is None
        assert tracemalloc.get_traced_memory()[0] < 4 * 50_000  # less than a number for each row
    finally:
        tracemalloc.stop()
