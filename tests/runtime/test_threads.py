import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hornbeam
from hornbeam.runtime import cores
from hornbeam.runtime.intrinsics import atomic_add
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import I64
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import (
    ThreadPool,
    WorkQueue,
    lock,
    parallel_map,
    read_ahead,
    run_parallel,
    unlock,
)
from tests.processes import needs_numba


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


@pytest.mark.parametrize("nthread", [1, 2, 7, 9, 112])
@pytest.mark.parametrize("count", [0, 1, 3, 20_000])
@needs_numba
def test_every_index_runs_once(nthread, count):
    assert visits_each_index_once(nthread, count)


@pytest.mark.parametrize("nthread", [1, 2, 5])
@needs_numba
def test_a_leader_hands_out_many_steps(nthread):
    with ThreadPool(nthread) as thread_pool:
        job = make_tally(thread_pool, 1000)
        job.visit_address = visit.address
        thread_pool.lead(visit_in_steps, job)
    np.testing.assert_array_equal(job.visits, np.arange(1000, 0, -1))
    assert not job.clashes


@needs_numba
def test_pools_of_different_callers_share_the_helpers():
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
@needs_numba
def test_a_pool_works_after_fork():
    assert visits_each_index_once(2, 1000)
    child = os.fork()
    if child == 0:
        os._exit(0 if visits_each_index_once(2, 1000) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_job_of_the_wrong_class_is_refused():
    thread_pool = ThreadPool(2)
    with pytest.raises(TypeError, match="takes a Tally"):
        thread_pool.run(visit, thread_pool.work_queue, 5)


@needs_numba
def test_callers_of_one_pool_take_turns():
    thread_pool = ThreadPool(3)

    def visit_often(count):
        job = make_tally(thread_pool, count)
        for _ in range(200):
            thread_pool.run(visit, job, count)
        return (job.visits == 200).all() and not job.clashes

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(visit_often, [50, 300, 7, 1000]))


@pytest.mark.parametrize("count", [0, 1, 100])
def test_a_map_keeps_the_order(count):
    assert parallel_map(str, iter(range(count)), 4) == [str(each) for each in range(count)]


def test_a_map_runs_side_by_side_with_the_settings_of_its_caller():
    together = threading.Barrier(3, timeout=60)

    def settings(_):
        together.wait()
        return hornbeam.get_config()["verbosity"], np.geterr()["over"]

    with hornbeam.config_context(verbosity=3), np.errstate(over="raise"):
        assert parallel_map(settings, range(3), 3) == [(3, "raise")] * 3


@needs_numba
def test_maps_and_pools_nest():
    def inner(count):
        return all(parallel_map(lambda each: visits_each_index_once(3, each, 2), [count] * 4, 4))

    assert parallel_map(inner, read_ahead(range(20)), 4) == [True] * 20


def test_a_map_raises_the_earliest_error_after_running_calls_have_ended():
    together, ended = threading.Barrier(3, timeout=60), []

    def fail(index):
        together.wait()
        time.sleep([0.1, 0.05, 0][index])
        ended.append(index)
        if index:
            raise ValueError(index)

    with pytest.raises(ValueError, match="1"):
        parallel_map(fail, range(9), 3)
    assert sorted(ended) == [0, 1, 2]


def test_reading_is_one_item_ahead_and_errors_come_in_their_turn():
    made = [threading.Event() for _ in range(4)]

    def items():
        for index in range(3):
            made[index].set()
            yield index
        made[3].set()
        raise OSError("damaged")

    reader = read_ahead(items())
    for index in range(3):
        assert next(reader) == index
        assert made[index + 1].wait(60)
        assert not any(each.is_set() for each in made[index + 2 :])
    with pytest.raises(OSError, match="damaged"):
        next(reader)


def test_closing_a_reader_waits_for_the_item_in_progress():
    started, ended = threading.Event(), []

    def items():
        yield 0
        started.set()
        time.sleep(0.05)
        ended.append(True)
        yield 1

    reader = read_ahead(items())
    assert next(reader) == 0
    assert started.wait(60)
    reader.close()
    assert ended


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="reads Linux's files")
@pytest.mark.parametrize(
    ("files", "allowed", "expected"),
    [
        ({}, 8, 4),
        ({}, 6, 6),
        ({"cpu.max": "max 100000"}, 8, 4),
        ({"cpu.max": "250000 100000"}, 8, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8, 4),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 8, 1),
    ],
)
def test_cores_are_counted_within_the_limits_of_a_container(files, allowed, expected, tmp_path, monkeypatch):
    siblings = {f"cpu{cpu}/topology/thread_siblings_list": f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)}
    for name, text in (files | siblings).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    monkeypatch.setattr(cores, "_CPUS", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)))
    assert cores.usable_cores.__wrapped__() == expected
