"""Sharing one call's blocks of rows between threads, each with scratch of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.runtime.kernels import Task, inline
from hornbeam.runtime.spans import CACHE_LINE, I32, aligned_zeros, lazy_zeros
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool, brief_thread_pool, thread_count

Threads = ThreadPool | int | None  # a team, or an `nthread`

_LINE_WORDS = CACHE_LINE // 4
_FEW_WORKERS = 8


class Scratch(Struct):
    words: I32
    per_worker: int


def make_scratch(words: int, workers: int) -> Scratch:
    per_worker = -(-words // _LINE_WORDS) * _LINE_WORDS
    allocate = lazy_zeros if workers > _FEW_WORKERS else aligned_zeros  # many may never get a block
    return Scratch(words=allocate(per_worker * workers, np.int32), per_worker=per_worker)


@inline
def scratch_of(scratch: Scratch, worker: int) -> I32:
    return scratch.words[worker * scratch.per_worker : (worker + 1) * scratch.per_worker]


def count_threads(threads: Threads) -> int:
    return threads.size if isinstance(threads, ThreadPool) else thread_count(threads)


def team_of(threads: Threads) -> ThreadPool:
    return threads if isinstance(threads, ThreadPool) else brief_thread_pool(threads)


def run_blocks(
    work: Task, make_job: Callable[..., Any], n_blocks: int, scratch_words: int, threads: Threads
) -> None:
    """Run `work` on `make_job(scratch=...)` for every block."""
    thread_pool = team_of(threads)
    thread_pool.run(
        work, make_job(scratch=make_scratch(scratch_words, thread_pool.size if n_blocks > 1 else 1)), n_blocks
    )
