"""Dividing the threads among the models that are growing. It never changes them.

A round on a small table has little that threads could share, so there each model gets a thread of its own.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from hornbeam.api.progress import clock
from hornbeam.auto.fold_ensembles import Growth
from hornbeam.auto.folds import Folds
from hornbeam.runtime.threads import thread_count

# Rows by features by outputs. With fewer, a round is mostly Python, and threads would queue for its lock.
_CELLS_SIDE_BY_SIDE = range(2**14, 2**20)


def models_at_once(folds: Folds) -> int:
    n_cells = len(folds.examples) * len(folds.features) * folds.examples.goal.n_outputs
    return thread_count(folds.nthread) if n_cells in _CELLS_SIDE_BY_SIDE else 1


def grow(growths: list[Growth], folds: Folds, has_time: Callable[[], bool], show: Callable[[], None]) -> None:
    """Until each is over or the time is up, but for one round at least."""
    boosters = [member.booster for growth in growths for member in growth.members]
    width = min(models_at_once(folds), len(boosters))
    for booster in boosters:
        booster.set_param("nthread", thread_count(folds.nthread) // width)
        if width == 1:
            booster._session.share_threads(boosters[0]._session, booster._params)
    try:
        with ThreadPoolExecutor(width, "hornbeam") as pool:
            while growths:
                _advance(growths, pool if width > 1 else None, has_time)
                show()
                growths = [each for each in growths if each.rounds_wanted and has_time()]
    finally:
        for booster in boosters:
            booster.reset()


def _advance(growths: list[Growth], pool: ThreadPoolExecutor | None, has_time: Callable[[], bool]) -> None:
    started, before = clock(), [each.effort for each in growths]
    if pool is None:
        for growth in growths:
            growth.accept([member.advance(1, has_time) for member in growth.members])
    else:
        pending = [
            [pool.submit(member.advance, growth.rounds_wanted, has_time) for member in growth.members]
            for growth in growths
        ]
        for growth, futures in zip(growths, pending, strict=True):
            growth.accept([future.result() for future in futures])
    spent = [growth.effort - effort for growth, effort in zip(growths, before, strict=True)]
    seconds_each = (clock() - started) / sum(spent)
    for growth, effort in zip(growths, spent, strict=True):
        growth.seconds += effort * seconds_each
