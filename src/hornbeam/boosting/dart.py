"""Dropout, or DART (Rashmi and Gilad-Bachrach, 2015).

A round takes its gradients with some trees left out. They are then scaled down to make room for the new.

Margins are scored afresh from the trees that are kept. Subtracting the dropped ones instead would leave
rounding errors that depend on the history, and a resumed run would differ from an uninterrupted one.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.backends.walking import TreeWalker
from hornbeam.dataset import Dataset
from hornbeam.model.forest import Forest
from hornbeam.model.tree import Tree
from hornbeam.params import Params
from hornbeam.runtime.hashing import make_key
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, I32, I64, lazy_zeros
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import minimum

_PURPOSE = 0xD407  # sets these draws apart from those for rows and columns
_MOST_VALUES = 1 << 24  # in a `LeafValues`
_TASK_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Drop:
    """The trees that one round leaves out, and the weights that result."""

    forest: Forest
    is_dropped: NDArray[np.bool_]
    factor: float  # on the dropped trees' weights, after the round
    new_weight: float  # of the round's own trees

    def kept(self) -> Forest:
        """The other trees, as one round."""
        forest, kept = self.forest, np.flatnonzero(~self.is_dropped)
        trees = [forest.trees[tree] for tree in kept.tolist()]
        return Forest.of(trees, forest.outputs[kept], [0, len(kept)], forest.weights[kept])

    def rescaled(self) -> Forest:
        """All trees, with their weights after the round."""
        weights = self.forest.weights
        return self.forest.reweighted(np.where(self.is_dropped, weights * np.float32(self.factor), weights))


def has_dropout(params: Params) -> bool:
    return bool(params.rate_drop or params.one_drop)


def draw_drop(params: Params, forest: Forest) -> Drop | None:
    """The trees to leave out of the round that follows `forest`, if any."""
    if not has_dropout(params) or not forest.n_trees:
        return None
    # Unlike NumPy's distributions, a generator's raw bits are the same in every version.
    bits = np.random.PCG64(make_key(params.seed, _PURPOSE, forest.n_rounds)).random_raw(forest.n_trees + 2)
    draws = (bits >> np.uint64(11)) * 2.0**-53
    if draws[0] < params.skip_drop:
        return None
    shares = np.ones(forest.n_trees) if params.sample_type == "uniform" else forest.weights.astype(np.float64)
    totals = np.cumsum(shares)
    is_dropped = draws[2:] * totals[-1] < params.rate_drop * forest.n_trees * shares
    if params.one_drop and not is_dropped.any():
        is_dropped[np.searchsorted(totals, draws[1] * totals[-1])] = True
    count = int(is_dropped.sum())
    if not count:
        return None
    weight = 1 if params.normalize_type == "forest" else count
    total = weight + params.learning_rate
    return Drop(forest, is_dropped, weight / total, float(np.float32(1 / total)))


class _Summing(Struct):
    n_rows: int
    values: F32  # trees by rows
    kept: I64
    weights: F32
    outputs: I32
    margins: F32


@task
def _add_kept(job: _Summing, index: int, worker: int) -> None:
    start = index * _TASK_ROWS
    for turn in range(len(job.kept)):
        tree = job.kept[turn]
        values, weight = job.values[tree * job.n_rows + start :], job.weights[tree]
        margins = job.margins[job.outputs[tree] * job.n_rows + start :]
        for row in range(minimum(_TASK_ROWS, job.n_rows - start)):
            margins[row] += values[row] * weight


class LeafValues:
    """Each tree's unweighted leaf for each row, so that a tree is walked once and not in every round."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._trees = dataset, tuple[Tree, ...]()
        self._values = lazy_zeros(_MOST_VALUES, np.float32)
        self._walker = TreeWalker(dataset, self._values)

    @staticmethod
    def suits(dataset: Dataset, forest: Forest) -> bool:
        return 0 < forest.n_trees * dataset.n_rows <= _MOST_VALUES and not dataset.space.is_disk

    def add_margins(self, forest: Forest, drop: Drop | None, margins: F32, thread_pool: ThreadPool) -> bool:
        """Add the trees that are not dropped, and say whether that was possible: not for vector leaves."""
        trees, n_known, n_rows = forest.trees, len(self._trees), self._dataset.n_rows
        if trees[:n_known] != self._trees:
            n_known = 0
        if any(tree.vectors is not None for tree in trees[n_known:]):
            return False
        self._trees = ()  # in case of an interruption
        self._values[n_known * n_rows : len(trees) * n_rows] = 0
        self._walker.walk([(trees[each], each) for each in range(n_known, len(trees))], thread_pool)
        self._trees = trees
        job = _Summing(
            n_rows=n_rows,
            values=self._values,
            kept=np.arange(len(trees)) if drop is None else np.flatnonzero(~drop.is_dropped),
            weights=forest.weights,
            outputs=forest.outputs,
            margins=margins,
        )
        thread_pool.run(_add_kept, job, -(-n_rows // _TASK_ROWS))
        return True
