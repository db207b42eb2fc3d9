"""Explaining a forest's margins: planning the SHAP kernels' work, and Saabas's approximation."""

from functools import cache, partial

import numpy as np

from hornbeam.data.table import Table
from hornbeam.predict.engine import Scratch, Threads, count_threads, run_blocks, scratch_of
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
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import minimum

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


class Explainer:
    """Explains one forest. `fractions` come from `cover_fractions`."""

    def __init__(self, splits: Splits, fractions: F32, n_outputs: int) -> None:
        self.splits, self.fractions, self._n_outputs = splits, fractions, n_outputs
        roots, children, n_splits = splits.roots, splits.records[:, LEFT:], len(splits.records)
        levels, refs = [], roots
        while len(level := refs[refs >= 0]):
            levels.append(level)
            refs = children[level].ravel()
        # Splits, then leaves in reverse, so that any ref is an index.
        means = np.concatenate([np.zeros((n_splits, splits.leaf_width)), splits.leaf_values[::-1]])
        heights = np.zeros(len(means), np.int64)
        for level in reversed(levels):
            means[level] = (means[children[level]] * fractions[level, :, None]).sum(axis=1)
            heights[level] = 1 + heights[children[level]].max(axis=1)
        self._changes = (means[children] - means[:n_splits, None]).astype(np.float32)
        self.bias = np.zeros(n_outputs)
        np.add.at(self.bias, splits.outputs[:, None] + np.arange(splits.leaf_width), means[roots])
        self.depth = len(levels)
        self.n_points = np.minimum((np.minimum(heights[roots], len(splits.features)) + 1) // 2, MAX_POINTS)

    def contributions(self, table: Table, threads: Threads, background: Table | None = None) -> F32:
        out = self._zeros(table, 1)
        self._explain(table, background, out, threads)
        out[..., -1] = self.bias
        return out

    def interactions(self, table: Table, threads: Threads) -> F32:
        out = self._zeros(table, 2)
        self._explain(table, None, out, threads)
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

    def _explain(self, table: Table, background: Table | None, out: F32, threads: Threads) -> None:
        if not self.depth or not table.n_rows:
            return
        wants_pairs, most_points = out.ndim == 4, int(self.n_points.max())
        if table.n_rows <= _FEW_ROWS and background is None and not wants_pairs:
            work, width, words = explain_row, 1, row_scratch_words(len(self.splits.features), self.depth)
        else:
            work = explain_block
            width, words = self._plan_block(table.n_rows, most_points, wants_pairs, threads)
        reference = dense_rows(np.empty((0, 0), np.float32)) if background is None else rows_of(background)
        job = partial(
            Explanation,
            splits=self.splits,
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
