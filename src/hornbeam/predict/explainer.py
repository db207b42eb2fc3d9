"""Explaining a forest's margins: planning the SHAP kernels' work, and Saabas's approximation."""

from functools import cache, partial

import numpy as np

from hornbeam.data.table import Table
from hornbeam.predict.engine import Scratch, Threads, count_threads, run_blocks, scratch_of
from hornbeam.predict.patterns import PatternExplainer
from hornbeam.predict.rows import Rows, dense_rows, load_keys, rows_of
from hornbeam.predict.shapley import (
    LANES,
    MAX_POINTS,
    Explanation,
    explain_block,
    explain_row,
    row_scratch_words,
    scratch_words,
)
from hornbeam.predict.splits import KEYS, LEFT, WORDS, Splits, place_of, side_taken
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32, F64, I64
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import maximum, minimum

_FEW_ROWS = 2  # up to here, a traversal for each is quicker than one for a group
_MOST_WIDTH = 256  # rows explained together
_PATH_BYTES = 64 << 10  # for a path's products and sums, whose busy end should stay in the first-level cache
_SCRATCH_WORDS = 1 << 21
_PATH_BLOCK_ROWS = 256


@cache
def quadrature_rules(most_points: int) -> F32:
    """For each number of points, the Gauss-Legendre points on [0, 1] and their weights."""
    rules = np.full((most_points + 1, 2, MAX_POINTS), 0.5, np.float32)
    for count in range(1, most_points + 1):
        points, weights = np.polynomial.legendre.leggauss(count)
        rules[count, :, :count] = (points + 1) / 2, weights / 2
    return rules


class _Paths(Struct):
    splits: Splits
    changes: F32  # splits by sides by `leaf_width`: what taking the edge adds to the mean output
    rows: Rows
    n_outputs: int
    out: F32
    scratch: Scratch


@task
def _credit_paths(job: _Paths, block: int, worker: int) -> None:
    splits, keys = job.splits, scratch_of(job.scratch, worker)
    changes, size = job.changes, job.rows.n_columns + 1
    records, sets, features, width = splits.records, splits.sets, splits.features, splits.leaf_width
    start = block * _PATH_BLOCK_ROWS
    for row in range(start, minimum(start + _PATH_BLOCK_ROWS, job.rows.n_rows)):
        load_keys(job.rows, row, row - 1 if row > start else -1, splits, keys, 1)
        for tree in range(len(splits.roots)):
            ref, out = splits.roots[tree], job.out[(row * job.n_outputs + splits.outputs[tree]) * size :]
            while ref >= 0:
                side = side_taken(records, sets, ref, keys, keys, 0)
                feature = features[place_of(records, ref)]
                for each in range(width):
                    out[each * size + feature] += changes[(2 * ref + side) * width + each]
                ref = records[WORDS * ref + LEFT + side]


class _Averaging(Struct):
    splits: Splits
    fractions: F32
    means: F64  # splits by `leaf_width`: the mean output below each
    heights: I64  # per split
    changes: F32
    bias: F64
    tree_heights: I64


@inline
def _mean_below(job: _Averaging, ref: int, each: int) -> float:
    width = job.splits.leaf_width
    return (
        job.means[ref * width + each] if ref >= 0 else np.float64(job.splits.leaf_values[~ref * width + each])
    )


@inline
def _height_of(job: _Averaging, ref: int) -> int:
    return job.heights[ref] if ref >= 0 else 0


@task
def _average(job: _Averaging, index: int, worker: int) -> None:
    splits, width = job.splits, job.splits.leaf_width
    for split in range(len(job.heights) - 1, -1, -1):  # children follow their parents
        left, right = splits.records[WORDS * split + LEFT], splits.records[WORDS * split + LEFT + 1]
        job.heights[split] = 1 + maximum(_height_of(job, left), _height_of(job, right))
        for each in range(width):
            on_left, on_right = _mean_below(job, left, each), _mean_below(job, right, each)
            mean = on_left * job.fractions[2 * split] + on_right * job.fractions[2 * split + 1]
            job.means[split * width + each] = mean
            job.changes[2 * split * width + each] = on_left - mean
            job.changes[(2 * split + 1) * width + each] = on_right - mean
    for tree in range(len(splits.roots)):
        job.tree_heights[tree] = _height_of(job, splits.roots[tree])
        for each in range(width):
            job.bias[splits.outputs[tree] + each] += _mean_below(job, splits.roots[tree], each)


class Explainer:
    """Explains one forest. `fractions` come from `cover_fractions`."""

    def __init__(self, splits: Splits, fractions: F32, n_outputs: int) -> None:
        self.splits, self.fractions, self._n_outputs = splits, fractions, n_outputs
        n_splits, heights = len(splits.records), np.empty(len(splits.roots), np.int64)
        self._changes, self.bias = np.empty((n_splits, 2, splits.leaf_width), np.float32), np.zeros(n_outputs)
        job = _Averaging(
            splits=splits,
            fractions=fractions,
            means=np.empty((n_splits, splits.leaf_width)),
            heights=np.empty(n_splits, np.int64),
            changes=self._changes,
            bias=self.bias,
            tree_heights=heights,
        )
        _average(job)
        self.depth = int(heights.max(initial=0))
        self.n_points = np.minimum((np.minimum(heights, len(splits.features)) + 1) // 2, MAX_POINTS)

    def contributions(self, table: Table, threads: Threads, background: Table | None = None) -> F32:
        out = self._zeros(table, 1)
        self._explain(table, background, out, threads)
        out[..., -1] = self.bias
        return out

    def interactions(self, table: Table, threads: Threads, background: Table | None = None) -> F32:
        out = self._zeros(table, 2)
        self._explain(table, background, out, threads)
        out[..., -1, -1] = self.bias
        return out

    def approximate_contributions(self, table: Table, threads: Threads) -> F32:
        out = self._zeros(table, 1)
        job = partial(
            _Paths,
            splits=self.splits,
            changes=self._changes,
            rows=rows_of(table),
            n_outputs=self._n_outputs,
            out=out,
        )
        n_blocks = -(-table.n_rows // _PATH_BLOCK_ROWS)
        run_blocks(_credit_paths, job, n_blocks, KEYS * len(self.splits.features), threads)
        out[..., -1] = self.bias
        return out

    def _zeros(self, table: Table, feature_axes: int) -> F32:
        return np.zeros((table.n_rows, self._n_outputs, *[table.n_columns + 1] * feature_axes), np.float32)

    @cached_property
    def _patterns(self) -> PatternExplainer:
        return PatternExplainer(self.splits)

    def _explain(self, table: Table, background: Table | None, out: F32, threads: Threads) -> None:
        if not self.depth or not table.n_rows:
            return
        if background is None or not (tabled := self._patterns.suits(background)).any():
            self._traverse(self.splits, table, background, out, threads)
            return
        roots = np.where(tabled, np.int32(-1), self.splits.roots)  # a tree that is one leaf is passed over
        if roots.max() >= 0:
            self._traverse(self.splits.replaced(roots=roots), table, background, out, threads)
        self._patterns.add(tabled, table, background, out, threads)

    def _traverse(
        self, splits: Splits, table: Table, background: Table | None, out: F32, threads: Threads
    ) -> None:
        wants_pairs, most_points = out.ndim == 4, int(self.n_points.max())
        if table.n_rows <= _FEW_ROWS and background is None and not wants_pairs:
            work, width, words = explain_row, 1, row_scratch_words(len(self.splits.features), self.depth)
        else:
            work = explain_block
            width, words = self._plan_block(table.n_rows, most_points, wants_pairs, threads)
        reference = dense_rows(np.empty((0, 0), np.float32)) if background is None else rows_of(background)
        job = partial(
            Explanation,
            splits=splits,
            fractions=self.fractions,
            rules=quadrature_rules(most_points),
            n_points=self.n_points,
            depth=self.depth,
            rows=rows_of(table),
            background=reference,
            n_outputs=self._n_outputs,
            width=width,
            wants_pairs=wants_pairs,
            out=out,
        )
        run_blocks(work, job, -(-table.n_rows // width) * self._n_outputs, words, threads)

    def _plan_block(
        self, n_rows: int, most_points: int, wants_pairs: bool, threads: Threads
    ) -> tuple[int, int]:
        """The rows to explain together, and the words of scratch that they need."""
        words = partial(
            scratch_words, len(self.splits.features), self.depth, most_points, wants_pairs=wants_pairs
        )
        width = min(
            _MOST_WIDTH,
            max(_PATH_BYTES // (8 * self.depth * most_points), 4 * LANES),
            LANES * _SCRATCH_WORDS // words(LANES),
            n_rows * self._n_outputs // count_threads(threads) + LANES - 1,
            n_rows + LANES - 1,
        )
        width = max(width // LANES, 1) * LANES
        return width, words(width)
