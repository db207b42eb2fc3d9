"""All of the package's parallel work: compiled tasks (`ThreadPool`) and Python functions (`parallel_map`).

The process has one set of helper threads, which every call borrows from. Three rules make that safe in web
servers and job runners:

- The caller works too, and waits only for work that a helper has begun. So a call finishes even if no helper
  comes: when all are busy, when calls are nested, or when Python refuses new threads as it shuts down.
- A request for help is withdrawn when its call ends, so requests never pile up.
- Whatever keeps a helper spinning is set and cleared within one compiled call. Python runs signal handlers
  only between such calls, so neither Ctrl-C nor a handler that predicts can find a pool half way.
"""

import _queue
import _thread
import contextlib
import contextvars
import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from hornbeam.runtime.config import config_context, get_config
from hornbeam.runtime.cores import usable_cores
from hornbeam.runtime.intrinsics import (
    atomic_add,
    atomic_read,
    atomic_write,
    call_address,
    compare_and_swap,
    pause,
)
from hornbeam.runtime.kernels import Task, inline, kernel, task
from hornbeam.runtime.spans import I64, aligned_zeros
from hornbeam.runtime.structs import Struct, address_of
from hornbeam.runtime.vectors import minimum

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 1024

# gevent and eventlet replace the functions in `_thread` with ones that make greenlets, and a greenlet that
# spins in compiled code never gives way. A second instance of that built-in module has the originals.
if TYPE_CHECKING:
    _native = _thread
else:
    _native = importlib.util.module_from_spec(importlib.machinery.BuiltinImporter.find_spec("_thread"))
    importlib.machinery.BuiltinImporter.exec_module(_native)

# SciPy and scikit-learn, which are imported at first use, need these two modules. They refuse to be imported
# once the main thread has ended, and a job's thread may not use an estimator until then.
with contextlib.suppress(RuntimeError):
    importlib.import_module("concurrent.futures.thread")
    importlib.import_module("concurrent.futures.process")

_LINE = 16  # words between what different threads write: processors fetch cache lines in pairs
# Workers form *teams*, so that no word is written by all of them, and a thief can pass over a whole team.
_TEAM = 8
# Words of `WorkQueue.signals`. After the first line, each team has one for itself and one for each member.
_STEP, _FUNCTION, _JOB, _IN_USE, _CLOSED = range(5)
# A team's words: how many of its members' indices are unfinished, and how many of their ranges are not empty.
_UNFINISHED, _OPEN_RANGES = range(2)

_SPINS_BEFORE_YIELD = 2000
# How long an idle helper stays: milliseconds between a fit's steps, a tenth of one between unrelated calls.
_PATIENT_SPINS, _BRIEF_SPINS = 6000, 2200


class WorkQueue(Struct):
    """What a pool's threads share. Each has a range of indices to run, in one word: `stop << 32 | start`."""

    size: int
    signals: I64
    yield_address: int
    patience: int
    hand_out_address: int = 0


class _Call(Struct):
    work_queue: WorkQueue
    task_address: int = 0
    job_address: int = 0


@inline
def _back_off(work_queue: WorkQueue, spins: int) -> None:
    if spins < _SPINS_BEFORE_YIELD:
        pause()
    else:
        call_address(work_queue.yield_address, ())


@kernel
def lock(work_queue: WorkQueue, locks: I64, index: int) -> None:
    spins = 0
    # Waiting by reading leaves the cache line with the holder, who needs it to unlock.
    while atomic_read(locks, index) or not compare_and_swap(locks, index, 0, 1):
        _back_off(work_queue, spins)
        spins += 1


@inline
def unlock(locks: I64, index: int) -> None:
    atomic_write(locks, index, 0)


@inline
def _team_word(team: int) -> int:
    return (1 + team * (_TEAM + 1)) * _LINE


@inline
def _range_word(worker: int) -> int:
    return (2 + worker + worker // _TEAM) * _LINE


@inline
def _run_range(work_queue: WorkQueue, owner: int, worker: int) -> None:
    """Run what is left of a range. Its owner takes indices from the front, and the others from the back."""
    signals, word, team, finished = work_queue.signals, _range_word(owner), _team_word(owner // _TEAM), 0
    while True:
        packed = atomic_read(signals, word)
        start, stop = packed & 0xFFFFFFFF, packed >> 32
        if start >= stop:
            break
        if compare_and_swap(signals, word, packed, packed + 1 if owner == worker else packed - (1 << 32)):
            if stop - start == 1 and work_queue.size > _TEAM:
                atomic_add(signals, team + _OPEN_RANGES, -1)
            call_address(signals[_FUNCTION], (signals[_JOB], start if owner == worker else stop - 1, worker))
            finished += 1
    if finished:
        atomic_add(signals, team + _UNFINISHED, -finished)


@kernel
def _work(work_queue: WorkQueue, worker: int) -> None:
    """Work stealing. A worker starts on its own range, whose data is likely to be in its cache already."""
    n_teams = (work_queue.size + _TEAM - 1) // _TEAM
    for team_turn in range(n_teams):
        team = (worker // _TEAM + team_turn) % n_teams
        for turn in range(_TEAM):
            if team_turn and not atomic_read(work_queue.signals, _team_word(team) + _OPEN_RANGES):
                break
            owner = team * _TEAM + (worker + turn) % _TEAM
            if owner < work_queue.size:
                _run_range(work_queue, owner, worker)


@task
def _hand_out(work_queue: WorkQueue, count: int, worker: int) -> None:
    signals, size = work_queue.signals, work_queue.size
    for first in range(0, size, _TEAM):
        team, end = _team_word(first // _TEAM), minimum(first + _TEAM, size)
        start = (count * first + size - 1) // size
        n_indices = (count * end + size - 1) // size - start
        # A helper that is late from the last step may take a range at once, so the counts are set first.
        atomic_write(signals, team + _OPEN_RANGES, minimum(n_indices, end - first))
        atomic_write(signals, team + _UNFINISHED, n_indices)
        for owner in range(first, end):
            stop = (count * (owner + 1) + size - 1) // size
            if start < stop:
                atomic_write(signals, _range_word(owner), stop << 32 | start)
            start = stop
    if count > 1:
        atomic_add(signals, _STEP, 1)
    _work(work_queue, 0)
    spins = 0
    for first in range(0, size, _TEAM):
        while atomic_read(signals, _team_word(first // _TEAM) + _UNFINISHED):
            _back_off(work_queue, spins)
            spins += 1


@inline
def call_task(task_address: int, job: Struct, index: int, worker: int) -> None:
    """Run one index of another task here. Calling by address lets it be chosen, and compiled, separately."""
    call_address(task_address, (address_of(job), index, worker))


@inline
def run_parallel(work_queue: WorkQueue, task_address: int, job: Struct, count: int) -> None:
    """`ThreadPool.run`, for a task started by `ThreadPool.lead`."""
    work_queue.signals[_FUNCTION] = task_address
    work_queue.signals[_JOB] = address_of(job)
    call_task(work_queue.hand_out_address, work_queue, count, 0)


@task
def _enter(call: _Call, count: int, worker: int) -> None:
    """Hold the pool, and hand out `count` indices. With a count of 0, the task hands out its own steps."""
    work_queue, signals = call.work_queue, call.work_queue.signals
    lock(work_queue, signals, _IN_USE)
    if count:
        signals[_FUNCTION], signals[_JOB] = call.task_address, call.job_address
        call_task(work_queue.hand_out_address, work_queue, count, 0)
    else:
        call_address(call.task_address, (call.job_address, 0, 0))
    unlock(signals, _IN_USE)


@task
def _serve(work_queue: WorkQueue, index: int, worker: int) -> None:
    signals = work_queue.signals
    seen, spins = -1, 0
    while True:
        step = atomic_read(signals, _STEP)
        if step != seen:
            seen, spins = step, 0
            _work(work_queue, worker)
        elif not atomic_read(signals, _IN_USE) and (
            spins > work_queue.patience or atomic_read(signals, _CLOSED)
        ):
            return
        _back_off(work_queue, spins)
        spins += 1


class _Helpers:
    """The process's helper threads. They never stop the interpreter from exiting.

    There is no lock here for an interrupt or a fork to leave held. Each shared change is one operation on a
    built-in container, and a race costs at most a spare thread or a needless waking.
    """

    def __init__(self) -> None:
        self.process, self.n_threads = os.getpid(), 0
        # For each call in progress: the helpers that it can use, and what it still wants them to run.
        self.requests: dict[int, tuple[int, list[Callable[[], None]]]] = {}
        self._wakings: _queue.SimpleQueue[None] = _queue.SimpleQueue()

    def offer(self, errands: list[Callable[[], None]], n_useful: int) -> None:
        """Have helpers run some of `errands`, until they are withdrawn."""
        self.requests[id(errands)] = n_useful, errands
        if errands:
            self._start_threads(n_useful)
            for _ in range(min(len(errands), self.n_threads - self._wakings.qsize())):
                self._wakings.put(None)

    def withdraw(self, errands: list[Callable[[], None]]) -> None:
        self.requests.pop(id(errands), None)

    def _start_threads(self, least: int) -> None:
        """One call gets all that it asks for. Calls at the same time get more only if cores are free."""
        wanted = sum(n_useful for n_useful, _ in self.requests.copy().values())
        while self.n_threads < max(least, min(wanted, usable_cores() - 1)):
            try:
                _native.start_new_thread(self._help, ())
            except RuntimeError:  # the system allows no more, or the interpreter is shutting down
                return
            self.n_threads += 1

    def _help(self) -> None:
        while True:
            self._wakings.get()
            while self._run_an_errand():
                pass

    def _run_an_errand(self) -> bool:
        for key in list(self.requests):
            try:
                errand = self.requests[key][1].pop()
            except LookupError:
                continue
            errand()
            return True
        return False


_helpers = _Helpers()


def _current_helpers() -> _Helpers:
    """A forked child has none of its parent's threads. Servers that fork from C run no at-fork hooks."""
    global _helpers
    if _helpers.process != os.getpid():
        _helpers = _Helpers()
    return _helpers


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
    return min(wanted if wanted > 0 else usable_cores(), MAX_THREADS)


class ThreadPool:
    """Up to `size` threads, the caller included, that run compiled tasks.

    Helpers wait inside compiled code, so handing out work needs no GIL and takes well under a microsecond.
    They leave after a few idle milliseconds, or at once at the end of a `with` block. A task's `worker`
    argument is below `size`, and no two running tasks share it. Callers that share a pool take turns.
    """

    def __init__(self, nthread: int | None = None, patience: int = _PATIENT_SPINS) -> None:
        self.size = thread_count(nthread)
        self._signals = aligned_zeros((2 + self.size + self.size // _TEAM) * _LINE, np.int64)
        self.work_queue = WorkQueue(
            size=self.size, signals=self._signals, yield_address=_yield_address(), patience=patience
        )
        self._idle_calls: list[_Call] = []
        self._attach(_current_helpers())

    def _attach(self, helpers: _Helpers) -> None:
        self._signals[:] = 0
        self._free_workers = list(range(self.size - 1, 0, -1))
        self._helpers = helpers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._signals[_CLOSED] = 1

    def run(self, work: Task, job: Struct, count: int) -> None:
        """Call `work(job, index, worker)` for every index below `count`, and wait."""
        if count == 1:
            work(job)
        elif count > 1:
            self._call(work, job, count, min(count, self.size) - 1)

    def lead(self, leader: Task, job: Struct, wants_help: bool = True) -> None:
        """Call `leader(job, 0, 0)` here, with the helpers standing by for its `run_parallel` calls."""
        self._call(leader, job, 0, self.size - 1 if wants_help else 0)

    def _call(self, work: Task, job: Struct, count: int, n_helpers: int) -> None:
        work.check_job(job)
        try:
            call = self._idle_calls.pop()
        except IndexError:
            self.work_queue.hand_out_address = _hand_out.address
            call = _Call(work_queue=self.work_queue)
        call.task_address, call.job_address = work.address, job.address
        if (helpers := _current_helpers()) is not self._helpers:
            self._attach(helpers)
        if n_helpers and _enter.address and _serve.address:  # load these before any helper starts to wait
            n_present = self.size - 1 - len(self._free_workers)
            errands: list[Callable[[], None]] = [self._join] * (n_helpers - n_present)
            self._signals[_CLOSED] = 0
            try:
                helpers.offer(errands, n_helpers)
                _enter(call, count)
            finally:
                helpers.withdraw(errands)
        else:
            _enter(call, count)
        self._idle_calls.append(call)

    def _join(self) -> None:
        """Run by a helper. It stays if a call began while it was leaving, as that call counted on it."""
        try:
            worker = self._free_workers.pop()
        except IndexError:
            return
        _serve(self.work_queue, 0, worker)
        while self._signals[_IN_USE]:
            _serve(self.work_queue, 0, worker)
        self._free_workers.append(worker)


class _BriefPool(_native._local):
    thread_pool: ThreadPool | None = None


_brief = _BriefPool()


def brief_thread_pool(nthread: int | None) -> ThreadPool:
    """This thread's pool for short calls. Calls in quick succession find its helpers still awake."""
    thread_pool = _brief.thread_pool
    if thread_pool is None or thread_pool.size != thread_count(nthread):
        thread_pool = _brief.thread_pool = ThreadPool(nthread, _BRIEF_SPINS)
    return thread_pool


class _Batch:
    """Python calls that helpers may start on at once, and that the caller completes."""

    def __init__(self, function: Callable[[Any], Any], items: list[Any], n_helpers: int) -> None:
        self._function, self._pending = function, deque(enumerate(items))
        self._results: list[Any] = [None] * len(items)
        self._errors: dict[int, BaseException] = {}
        # Under gevent or eventlet, Python code may use locks that work only among one thread's greenlets.
        is_green = not isinstance(_thread.start_new_thread, types.BuiltinFunctionType)
        # Reentrant, since the garbage collector may close an abandoned `read_ahead` on its own helper.
        self._locks = [] if is_green else [_native.RLock() for _ in range(n_helpers)]
        self._helpers = _current_helpers()
        self._errands: list[Callable[[], None]] = [
            functools.partial(contextvars.copy_context().run, self._help, each, get_config())
            for each in self._locks
        ]

    def start(self) -> None:
        self._helpers.offer(self._errands, len(self._errands))

    def _help(self, busy: _thread.RLock, config: dict[str, Any]) -> None:
        if busy.acquire(blocking=False):
            with config_context(**config):
                self._work()
            busy.release()

    def _work(self) -> None:
        while True:
            try:
                index, item = self._pending.popleft()
            except IndexError:
                return
            try:
                self._results[index] = self._function(item)
            except BaseException as error:
                self._pending.clear()
                self._errors[index if isinstance(error, Exception) else -1] = error  # Ctrl-C comes first

    def stop(self) -> None:
        """Start no more calls, and wait for those that helpers are in, unless the helpers are gone."""
        self._pending.clear()
        self._helpers.withdraw(self._errands)
        self._errands.clear()
        while self._locks and self._helpers is _current_helpers() and not sys.is_finalizing():
            self._locks.pop().acquire()

    def results(self) -> list[Any]:
        self._work()
        self.stop()
        if not all(each.acquire(blocking=False) for each in self._locks):
            raise RuntimeError(
                "This work was begun by a thread that a fork, or the end of Python, has stopped."
            )
        if self._errors:
            raise self._errors.pop(min(self._errors))
        return self._results


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], nthread: int | None
) -> list[Result]:
    """`[function(item) for item in items]` on up to `nthread` threads, for functions that release the GIL.

    Items start in order. If calls fail, the earliest item's error is raised once running calls have ended.
    The function sees the caller's global configuration and context variables, and may use threads itself.
    """
    items = list(items)
    batch = _Batch(function, items, min(thread_count(nthread), len(items)) - 1)
    try:
        batch.start()
        return batch.results()
    finally:
        batch.stop()


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items. While the caller works on one, a helper produces the next, if a helper is free."""
    iterator, end = iter(items), object()
    item: Any = next(iterator, end)
    while item is not end:
        batch = _Batch(lambda _: next(iterator, end), [None], 1)
        try:
            batch.start()
            yield item
            (item,) = batch.results()
        finally:
            batch.stop()
