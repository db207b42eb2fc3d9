"""Running tasks on several threads.

A team is the caller plus helpers borrowed from one pool of ordinary threads. Helpers wait inside compiled
code, so handing out work needs no GIL and takes well under a microsecond, also from within a kernel. Each
worker starts on its own share of the indices, which keeps data in its cache from one step to the next, and
then takes from the others' shares. So the caller never waits for a helper that has not been scheduled.
"""

import ctypes
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from hornbeam.runtime.config import get_config
from hornbeam.runtime.forking import setup_lock
from hornbeam.runtime.intrinsics import (
    atomic_add,
    atomic_read,
    atomic_write,
    call_address,
    compare_and_swap,
    pause,
    read_clock,
)
from hornbeam.runtime.kernels import Task, inline, kernel, task
from hornbeam.runtime.spans import I64, aligned_zeros
from hornbeam.runtime.structs import Struct, address_of

MAX_THREADS = 1024

# Words of `WorkQueue.signals`. Those that different threads write are on different cache lines.
_STEP, _FUNCTION, _JOB, _IN_USE, _CLOSED, _UNFINISHED, _SHARES = 0, 1, 2, 3, 4, 8, 16
_LINE = 8

_SPINS_BEFORE_YIELD = 2000
# How long an idle helper stays: milliseconds between a fit's steps, a tenth of one between unrelated calls.
_PATIENT_SPINS, _BRIEF_SPINS = 6000, 2200


class WorkQueue(Struct):
    """What a team's threads share. A share is a range of indices in one word: `stop << 32 | start`."""

    size: int
    signals: I64
    shared_ticks: I64
    yield_address: int
    hand_out_address: int = 0
    patience: int = _PATIENT_SPINS


@inline
def _back_off(work_queue: WorkQueue, spins: int) -> None:
    if spins < _SPINS_BEFORE_YIELD:
        pause()
    else:
        call_address(work_queue.yield_address, ())


@kernel
def lock(work_queue: WorkQueue, locks: I64, index: int) -> None:
    spins = 0
    while not compare_and_swap(locks, index, 0, 1):
        _back_off(work_queue, spins)
        spins += 1


@inline
def unlock(locks: I64, index: int) -> None:
    atomic_write(locks, index, 0)


@kernel
def _work(work_queue: WorkQueue, worker: int) -> None:
    signals = work_queue.signals
    for turn in range(work_queue.size):
        word = _SHARES + (worker + turn) % work_queue.size * _LINE
        finished = 0
        while True:
            share = atomic_read(signals, word)
            start, stop = share & 0xFFFFFFFF, share >> 32
            if start >= stop:
                break
            # The owner takes from the front and the others from the back.
            if compare_and_swap(signals, word, share, share + 1 if turn == 0 else share - (1 << 32)):
                call_address(signals[_FUNCTION], (signals[_JOB], start if turn == 0 else stop - 1, worker))
                finished += 1
        if finished:
            atomic_add(signals, _UNFINISHED, -finished)


@task
def _hand_out(work_queue: WorkQueue, count: int, worker: int) -> None:
    signals, size, started = work_queue.signals, work_queue.size, read_clock()
    atomic_write(signals, _UNFINISHED, count)
    for each in range(size):
        start, stop = (count * each + size - 1) // size, (count * (each + 1) + size - 1) // size
        atomic_write(signals, _SHARES + each * _LINE, stop << 32 | start)
    if count > 1:
        atomic_add(signals, _STEP, 1)
    _work(work_queue, 0)
    spins = 0
    while atomic_read(signals, _UNFINISHED):
        _back_off(work_queue, spins)
        spins += 1
    if count > 1:
        work_queue.shared_ticks[0] += read_clock() - started


@inline
def call_task(task_address: int, job: Any, index: int, worker: int) -> None:
    """Run one index of another task here. Calling by address lets it be chosen, and compiled, separately."""
    call_address(task_address, (address_of(job), index, worker))


@inline
def run_parallel(work_queue: WorkQueue, task_address: int, job: Any, count: int) -> None:
    """`ThreadPool.run`, for a task started by `ThreadPool.lead`."""
    work_queue.signals[_FUNCTION] = task_address
    work_queue.signals[_JOB] = address_of(job)
    call_task(work_queue.hand_out_address, work_queue, count, 0)


@task
def _serve(work_queue: WorkQueue, index: int, worker: int) -> None:
    signals = work_queue.signals
    seen, spins = -1, 0
    while not atomic_read(signals, _CLOSED):
        step = atomic_read(signals, _STEP)
        if step != seen:
            seen, spins = step, 0
            _work(work_queue, worker)
        elif spins > work_queue.patience and not atomic_read(signals, _IN_USE):
            return
        _back_off(work_queue, spins)
        spins += 1


class _Pool:
    """The helper threads: as many as the largest team has needed."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._requests: queue.SimpleQueue[tuple[ThreadPool, int]] = queue.SimpleQueue()
        self._threads = 0
        self._growing = threading.Lock()

    def send_helper(self, thread_pool: "ThreadPool", worker: int) -> None:
        with self._growing:
            while self._threads < worker:
                try:
                    threading.Thread(target=self._help, name="hornbeam", daemon=True).start()
                except RuntimeError:  # the system allows no more; the other workers take this one's share
                    return
                self._threads += 1
        self._requests.put((thread_pool, worker))

    def _help(self) -> None:
        while True:
            thread_pool, worker = self._requests.get()
            _serve(thread_pool.work_queue, 0, worker)
            thread_pool._helpers.discard(worker)


_shared_ticks = aligned_zeros(_LINE, np.int64)  # spent in steps that several threads could share
_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


@functools.cache
def _physical_cores() -> int:
    with setup_lock:
        import joblib

        return joblib.cpu_count(only_physical_cores=True)


@functools.cache
def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.c_void_p.from_buffer(function).value or 0


def thread_count(nthread: int | None) -> int:
    """The most threads to use. Zero, None or less means the global setting, or else every physical core."""
    wanted = nthread if nthread is not None and nthread > 0 else get_config()["nthread"]
    return min(wanted if wanted > 0 else _physical_cores(), MAX_THREADS)


class ThreadPool:
    """Up to `size` threads that run tasks for one caller.

    Helpers are called in when there is work and leave after a few idle milliseconds, or at once at the end
    of a `with` block. A task's `worker` argument is below `size`, and no two running tasks share it.
    """

    def __init__(self, nthread: int | None = None) -> None:
        self.size = thread_count(nthread)
        self._signals = aligned_zeros(_SHARES + self.size * _LINE, np.int64)
        self._helpers: set[int] = set()
        self._process = os.getpid()
        self.work_queue = WorkQueue(
            size=self.size, signals=self._signals, shared_ticks=_shared_ticks, yield_address=_yield_address()
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._signals[_CLOSED] = 1

    def run(self, work: Task, job: Struct, count: int) -> None:
        """Call `work(job, index, worker)` for every index below `count`, and wait."""
        if count == 1:
            work(job)
        elif count > 1:
            work.check_job(job)
            self._signals[_FUNCTION] = work.address
            self._signals[_JOB] = job.address
            self._with_helpers(min(count, self.size), _hand_out, self.work_queue, count)

    def lead(self, leader: Task, job: Struct, wants_help: bool = True) -> None:
        """Call `leader(job, 0, 0)` here, with the helpers standing by for its `run_parallel` calls."""
        self.work_queue.hand_out_address = _hand_out.address
        self._with_helpers(self.size if wants_help else 1, leader, job, 0)

    def _with_helpers(self, workers: int, work: Task, job: Struct, index: int) -> None:
        if workers > 1 and work.address and _serve.address:  # compile before any helper starts to wait
            if self._process != os.getpid():
                self._process, self._helpers = os.getpid(), set()
            self._signals[_CLOSED] = 0
            self._signals[_IN_USE] = 1
            if len(self._helpers) < self.size - 1:
                for worker in set(range(1, workers)) - self._helpers:
                    self._helpers.add(worker)
                    _pool.send_helper(self, worker)
        try:
            work(job, index)
        finally:
            self._signals[_IN_USE] = 0


class _Reading(Struct):
    ticks: int = 0


@task
def _read_ticks(reading: _Reading, index: int, worker: int) -> None:
    reading.ticks = read_clock()


def serial_share(work: Callable[[], object]) -> float:
    """The part of a call that is outside the steps which a team shares. Nothing else may run meanwhile."""
    before, after = _Reading(), _Reading()
    _read_ticks(before)
    shared = -_shared_ticks[0]
    work()
    _read_ticks(after)
    return float(1 - (shared + _shared_ticks[0]) / (after.ticks - before.ticks))


class _KeptTeam(threading.local):
    thread_pool: ThreadPool | None = None


_kept = _KeptTeam()


def brief_thread_pool(nthread: int | None) -> ThreadPool:
    """This thread's team for short calls. Calls in quick succession find its helpers still awake."""
    if _kept.thread_pool is None or _kept.thread_pool.size != thread_count(nthread):
        _kept.thread_pool = ThreadPool(nthread)
        _kept.thread_pool.work_queue.patience = _BRIEF_SPINS
    return _kept.thread_pool
