"""The coordinator and the workers need nothing of Dask: here threads and queues carry their messages."""

import contextlib
import itertools
import pickle
import queue
import threading

import numpy as np
import pytest

import hornbeam
from hornbeam.distributed.coordinator import ClusterRun, WorkerLost
from hornbeam.distributed.matrices import Piece, Recipe
from hornbeam.distributed.worker import DirectedWorker
from tests.backends.cases import SIGNAL, X, saved
from tests.distributed.channels import connected
from tests.processes import run

EDGES = [0, 10, 4000, len(X)]


class Rows:
    """Stands for the one matrix."""


def leave(worker):
    raise SystemExit


class ThreadGroup:
    size, failure = len(EDGES) - 1, None

    def __init__(self, calls, lost_at):
        self.commands, self.answers = queue.SimpleQueue(), queue.SimpleQueue()
        self.calls, self.lost_at = calls, lost_at

    def serve(self, spec, channel):
        start, stop = EDGES[channel.rank : channel.rank + 2]
        piece = Piece(channel.rank, start, stop - start, channel.rank)
        worker = DirectedWorker(
            spec, [[piece]], [[{"data": X[start:stop], "label": SIGNAL[start:stop]}]], channel
        )
        with contextlib.suppress(SystemExit):
            worker.serve(self.commands.get, lambda answer: self.answers.put(pickle.dumps(answer)), [])

    def start(self, spec):
        self.threads = [
            threading.Thread(target=self.serve, args=(spec, channel), daemon=True)
            for channel in connected(self.size)
        ]
        for thread in self.threads:
            thread.start()

    def call(self, command):
        if next(self.calls) in self.lost_at:
            raise WorkerLost("on purpose")
        self.commands.put(pickle.loads(pickle.dumps(command)))
        return pickle.loads(self.answers.get(timeout=120))

    def dismiss(self):
        self.commands.put((leave, ()))
        for thread in self.threads:
            thread.join(120)


class ThreadRun(ClusterRun):
    matrix_class = Rows

    def __init__(self, params, lost_at=(), **options):
        rows = Rows()
        super().__init__(params, rows, evals=[(rows, "train")], verbose_eval=False, **options)
        self.calls, self.lost_at = itertools.count(), lost_at

    def recipes(self):
        return {self.dtrain: Recipe(np.nan, None, None, True, len(X), None, None, None, None, None)}

    def find_workers(self):
        return ThreadGroup(self.calls, self.lost_at)


@pytest.mark.filterwarnings("ignore:A worker was lost")
@pytest.mark.parametrize("lost_at", [(), (4,), (0, 5, 6)])
@pytest.mark.parametrize("params", [{"subsample": 0.7}, {"rate_drop": 0.5, "one_drop": True}], ids=str)
def test_another_transport_gives_the_model_of_one_process(params, lost_at):
    matrix, histories = hornbeam.DMatrix(X, SIGNAL), ({}, {})
    found = ThreadRun(params, lost_at).run(4, histories[0])
    expected = hornbeam.train(
        params, matrix, 4, evals=[(matrix, "train")], evals_result=histories[1], verbose_eval=False
    )
    assert saved(found) == saved(expected)
    assert histories[0] == histories[1]
    assert found.learner.record.to_json() == expected.learner.record.to_json()


def test_dropout_goes_back_to_its_best_round_as_in_one_process():
    def best_at_the_second_round():
        scores = iter([3, 1, 2, 2, 2])
        return lambda predictions, matrix: ("loss", next(scores))

    params, matrix = {"rate_drop": 0.5, "one_drop": True}, hornbeam.DMatrix(X, SIGNAL)
    options = {"maximize": False, "early_stopping_rounds": 3}
    found = ThreadRun(params, custom_metric=best_at_the_second_round(), **options).run(9)
    assert found.best_iteration == 1
    assert found.get_dump() == hornbeam.train(params, matrix, 2).get_dump()
    np.testing.assert_array_equal(found.predict(matrix), hornbeam.train(params, matrix, 2).predict(matrix))


@pytest.mark.filterwarnings("ignore:A worker was lost")
def test_losses_without_end_abort_with_the_finished_rounds(monkeypatch):
    monkeypatch.setattr("hornbeam.distributed.coordinator._SETTLING_SECONDS", 0)
    with pytest.raises(hornbeam.errors.TrainingAborted, match="5 attempts in a row") as caught:
        ThreadRun({}, range(4, 100)).run(4)
    assert caught.value.booster.num_boosted_rounds() == len(caught.value.history["train"]["rmse"]) == 2


def test_dask_is_not_imported():
    run("""
        import hornbeam.distributed.coordinator, hornbeam.distributed.wire

        assert not {"dask", "distributed", "sklearn"} & sys.modules.keys()
    """)
