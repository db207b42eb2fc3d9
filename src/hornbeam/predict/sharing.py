"""Sharing one call's blocks of rows between threads, each with scratch of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.runtime.compiler import Task, inline
from hornbeam.runtime.spans import CACHE_LINE, I32, aligned_zeros
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.team import Team, thread_count

Threads = Team | int | None  # a team, or an `nthread`

_LINE_WORDS = CACHE_LINE // 4


class Scratch(Struct):
    words: I32
    per_worker: int


def make_scratch(words: int, workers: int) -> Scratch:
    per_worker = -(-words // _LINE_WORDS) * _LINE_WORDS
    return Scratch(words=aligned_zeros(per_worker * workers, np.int32), per_worker=per_worker)


@inline
def scratch_of(scratch: Scratch, worker: int) -> I32:
    return scratch.words[worker * scratch.per_worker : (worker + 1) * scratch.per_worker]


def count_threads(threads: Threads) -> int:
    return threads.size if isinstance(threads, Team) else thread_count(threads)


def run_blocks(
    work: Task, make_job: Callable[..., Any], n_blocks: int, scratch_words: int, threads: Threads
) -> None:
    """Run `work` on `make_job(scratch=...)` for every block."""
    if n_blocks > 1 and isinstance(threads, Team):
        threads.run(work, make_job(scratch=make_scratch(scratch_words, threads.size)), n_blocks)
    elif n_blocks > 1 and count_threads(threads) > 1:
        with Team(min(count_threads(threads), n_blocks)) as team:
            run_blocks(work, make_job, n_blocks, scratch_words, team)
    else:
        job = make_job(scratch=make_scratch(scratch_words, 1))
        for block in range(n_blocks):
            work(job, block)
