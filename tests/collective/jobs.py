"""Jobs on loopback whose workers are threads."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import hornbeam as xgb
from hornbeam import collective


@contextlib.contextmanager
def running_tracker(n_workers, **options):
    tracker = xgb.RabitTracker(n_workers, "127.0.0.1", sortby="task", **options)
    tracker.start()
    try:
        yield tracker
    finally:
        tracker.free()


def outcomes(tracker, work, tasks=None, **args):
    """What `work(rank)` returned or raised on each worker."""

    def take_part(task):
        given = {"dmlc_timeout": 200, "dmlc_task_id": task} | tracker.worker_args() | args
        with xgb.config_context(nthread=1), collective.CommunicatorContext(**given):
            return work(task)

    with ThreadPoolExecutor(tracker.n_workers) as pool:
        futures = [pool.submit(take_part, task) for task in tasks or range(tracker.n_workers)]
        return [each.exception() or each.result() for each in futures]


def results(n_workers, work, **args):
    """What `work(rank)` returned on each worker of a job that must succeed."""
    with running_tracker(n_workers) as tracker:
        found = outcomes(tracker, work, **args)
        errors = [each for each in found if isinstance(each, BaseException)]
        for error in sorted(errors, key=lambda each: isinstance(each, collective.WorkerFailed)):
            raise error
        tracker.wait_for(60)
    return found


def errors(n_workers, work, **args):
    """What each worker of a job raised, as text. None may succeed."""
    with running_tracker(n_workers) as tracker:
        found = outcomes(tracker, work, **args)
    assert all(isinstance(each, Exception) for each in found), found
    return [str(each) for each in found]
