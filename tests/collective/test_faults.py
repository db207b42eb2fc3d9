"""A worker that dies, freezes, raises or never arrives ends the job on all, with the first cause."""

import contextlib
import itertools
import json
import threading
import types

import numpy as np
import pytest

import hornbeam as xgb
from hornbeam import collective
from hornbeam.collective import WorkerFailed
from hornbeam.distributed import job
from tests import processes
from tests.collective.jobs import errors, outcomes, running_tracker

X = np.random.default_rng(0).normal(size=(200, 5)).astype(np.float32)

VICTIM = """
    import json
    class Strike(hornbeam.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 2:
                if sys.argv[1] == "SIGKILL" and os.fork() == 0:  # a child must not keep its connections open
                    os.close(1), os.close(2), time.sleep(10), os._exit(0)
                os.kill(os.getpid(), getattr(signal, sys.argv[1]))
    with hornbeam.collective.CommunicatorContext(**json.loads(os.environ["ARGS"]), dmlc_task_id=1):
        hornbeam.train({"nthread": 1}, hornbeam.DMatrix(X, y), 1000, callbacks=[Strike()])
"""


def train(rank=0, **options):
    return xgb.train({}, xgb.DMatrix(X, X[:, 0]), 1000, **options)


def step():
    return collective.allreduce(np.ones(1), collective.Op.SUM)


def assert_all_failed(tracker, found, cause, is_loss):
    with pytest.raises(WorkerFailed, match=cause) as caught:
        tracker.wait_for(60)
    assert caught.value.is_loss == is_loss
    assert [(type(each), str(each)) for each in found] == [(WorkerFailed, str(caught.value))] * len(found)
    assert all(each.is_loss == is_loss for each in found)


@processes.linux_only
@pytest.mark.parametrize(("signal", "cause"), [("SIGKILL", "died"), ("SIGSTOP", "has been silent")])
def test_a_worker_is_killed_or_frozen_while_training(signal, cause, monkeypatch):
    if signal == "SIGSTOP":
        monkeypatch.setattr(job, "SILENCE_SECONDS", 4)
    with running_tracker(4) as tracker:
        victim = processes.start(VICTIM, signal, ARGS=json.dumps(tracker.worker_args()))
        try:
            found = outcomes(tracker, train, [0, 2, 3])  # they have a longer timeout than the victim
        finally:
            victim.kill()
            victim.communicate()
        assert_all_failed(tracker, found, rf"worker 1 \(.*\) {cause}", is_loss=True)


@pytest.mark.parametrize("catches", [False, True])
def test_a_worker_raises_while_training(catches):
    released = threading.Event()

    def objective(margins, matrix):
        if collective.get_rank() == 2:
            raise KeyError("the cause")
        return margins, np.ones(len(margins))

    def work(rank):
        try:
            train(obj=objective)
        except KeyError:
            if not catches:
                raise
            assert released.wait(60)  # the others must not have to wait until it leaves
            step()
        finally:
            released.set()

    with running_tracker(3) as tracker:
        *others, own = outcomes(tracker, work)
        assert isinstance(own, WorkerFailed if catches else KeyError)
        assert_all_failed(tracker, others, r"worker 2 \(.*\) raised KeyError: 'the cause'", is_loss=False)


def test_a_caught_error_never_pairs_one_call_with_another():
    def work(rank):
        with contextlib.suppress(TypeError):
            return collective.allreduce(np.ones(1) if rank else None, collective.Op.SUM)
        return step()

    for text in errors(2, work):
        assert "raised TypeError" in text


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError"),
        (collective.signal_error, "signalled an error"),
        (lambda: None, "left while worker"),
    ],
)
def test_a_worker_gives_up_between_calls(act, cause):
    with running_tracker(3) as tracker:
        _, *others = outcomes(tracker, lambda rank: step() if rank else act())
        assert_all_failed(tracker, others, rf"worker 0 \(.*\) {cause}", is_loss=False)


def test_a_worker_that_lives_but_never_calls_is_named():
    released = threading.Event()

    def work(rank):
        if rank == 1:
            released.wait(60)
        try:
            step()
        finally:
            released.set()

    with running_tracker(3) as tracker:
        found = outcomes(tracker, work, dmlc_timeout=2)
        assert_all_failed(
            tracker, found, r"waited 2 seconds .* came from worker 1 \([^)]*\)\.$", is_loss=True
        )


@pytest.mark.parametrize("limit", ["tracker", "worker", "default"])
def test_a_worker_never_arrives(limit, monkeypatch):
    if limit == "default":
        monkeypatch.setattr(job, "ARRIVAL_SECONDS", 1)
    with running_tracker(3, timeout=limit == "tracker") as tracker:
        found = outcomes(tracker, train, [0, 1], dmlc_timeout=1 if limit == "worker" else None)
        found += outcomes(tracker, train, [2]) if limit != "default" else []  # too late, but it hears why
        assert_all_failed(tracker, found, "of 3 workers arrived within 1 seconds", is_loss=True)


@pytest.mark.parametrize(("how", "cause"), [("free", "was stopped"), ("wait_for", "its timeout")])
def test_the_tracker_ends_the_job(how, cause):
    def work(rank):
        step()
        if rank == 0:
            with contextlib.suppress(WorkerFailed):
                tracker.free() if how == "free" else tracker.wait_for(0.01)
        while True:
            step()

    with running_tracker(2) as tracker:
        assert_all_failed(tracker, outcomes(tracker, work), cause, is_loss=True)


@processes.linux_only
def test_the_trackers_process_dies():
    code = """
        import json
        tracker = hornbeam.RabitTracker(2, "127.0.0.1")
        tracker.start()
        print(json.dumps(tracker.worker_args()), flush=True)
        tracker.wait_for(200)
    """

    with processes.start(code) as driver:
        args = json.loads(driver.stdout.readline())
        remote = types.SimpleNamespace(n_workers=2, worker_args=lambda: args)
        try:
            found = outcomes(
                remote, lambda rank: (step(), driver.kill(), [step() for _ in itertools.count()])
            )
        finally:
            driver.kill()
    assert [str(each) for each in found] == ["The job has ended: the tracker is gone."] * 2


def test_a_worker_too_many_is_turned_away_and_the_job_goes_on():
    with running_tracker(1) as tracker:
        with collective.CommunicatorContext(**tracker.worker_args()):
            assert "already has its 1 workers" in str(outcomes(tracker, train)[0])
        tracker.wait_for(60)
