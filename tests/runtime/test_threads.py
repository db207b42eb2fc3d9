import os
import threading

import numpy as np
import pytest

from hornbeam.runtime.intrinsics import atomic_add
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import I64
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool, WorkQueue, lock, run_parallel, unlock


class Tally(Struct):
    work_queue: WorkQueue
    visits: I64
    occupied: I64
    guarded: I64
    clashes: int = 0
    visit_address: int = 0


@task
def visit(job: Tally, index: int, worker: int):
    if atomic_add(job.occupied, worker, 1):
        job.clashes = 1
    job.visits[index] += 1
    lock(job.work_queue, job.guarded, 0)
    job.guarded[1] += 1
    unlock(job.guarded, 0)
    atomic_add(job.occupied, worker, -1)


@task
def visit_in_steps(job: Tally, index: int, worker: int):
    for count in range(len(job.visits) + 1):
        run_parallel(job.work_queue, job.visit_address, job, count)


def make_tally(thread_pool, count):
    visits, occupied, guarded = (np.zeros(size, np.int64) for size in (count, thread_pool.size, 2))
    return Tally(work_queue=thread_pool.work_queue, visits=visits, occupied=occupied, guarded=guarded)


def visits_each_index_once(nthread, count, repeats=20):
    with ThreadPool(nthread) as thread_pool:
        job = make_tally(thread_pool, count)
        for _ in range(repeats):
            thread_pool.run(visit, job, count)
    return (job.visits == repeats).all() and job.guarded[1] == repeats * count and not job.clashes


@pytest.mark.parametrize("nthread", [1, 2, 7, 112])
@pytest.mark.parametrize("count", [0, 1, 3, 20_000])
def test_every_index_runs_once(nthread, count):
    assert visits_each_index_once(nthread, count)


@pytest.mark.parametrize("nthread", [1, 2, 5])
def test_a_leader_hands_out_many_steps(nthread):
    with ThreadPool(nthread) as thread_pool:
        job = make_tally(thread_pool, 1000)
        job.visit_address = visit.address
        thread_pool.lead(visit_in_steps, job)
    np.testing.assert_array_equal(job.visits, np.arange(1000, 0, -1))
    assert not job.clashes


def test_teams_of_different_callers_share_the_pool():
    results = []
    callers = [
        threading.Thread(target=lambda: results.append(visits_each_index_once(3, 5000))) for _ in range(8)
    ]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert results == [True] * 8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_team_works_after_fork():
    assert visits_each_index_once(2, 1000)
    child = os.fork()
    if child == 0:
        os._exit(0 if visits_each_index_once(2, 1000) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_job_of_the_wrong_class_is_refused():
    thread_pool = ThreadPool(2)
    with pytest.raises(TypeError, match="takes a Tally"):
        thread_pool.run(visit, thread_pool.work_queue, 5)
