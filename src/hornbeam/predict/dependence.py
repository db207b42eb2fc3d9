"""Exact partial dependence (Friedman, 2001) in one pass over the rows, whatever the size of the grid.

A row whose varied features are set to a grid point reaches a leaf if the point passes the path's splits on
those features, and the row passes the rest. So the grid and the rows each go down the trees once, as bit
masks, and take both sides of the other's splits.

The points that reach a leaf are kept as *steps*: the few nonzero differences of their mask along the axes.
Adding up the leaves' steps and then taking running sums gives the margins at every point.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from hornbeam.data.table import SparseTable, Table, starts_of
from hornbeam.predict.engine import Scratch, Threads, count_threads, run_blocks, scratch_of
from hornbeam.predict.patterns import block_width, load_block
from hornbeam.predict.rows import Rows, check_width, rows_of
from hornbeam.predict.shapley import LANES, going_right
from hornbeam.predict.splits import KEY_INDEX, KEYS, LEFT, THRESHOLD, WORDS, Splits, place_of
from hornbeam.runtime.intrinsics import count_ones
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, F64, I32, I64, U8, U16, clear, copy, lazy_zeros, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import bits_to_mask, load, mask_to_bits, store, where

_WORD = 64  # rows in one word of a mask
_CELLS_AT_ONCE = 1 << 21  # of margins, or of the leaves' masks once unpacked


class _Descent(Struct):
    """One of `masks`, `counts` and `margins` is given, and gets the result."""

    splits: Splits
    ends: I64  # per tree, one past its last split
    is_open: U8  # per place, whether rows take both sides of its splits
    rows: Rows
    width: int
    first_row: int = 0
    stride: int = 0  # of the result's last axis
    masks: I64 = EMPTY  # nodes by words
    counts: I64 = EMPTY  # workers by nodes
    margins: F32 = EMPTY  # outputs by points by rows, as steps
    n_points: int = 0
    step_starts: I64 = EMPTY  # per node
    step_points: I64 = EMPTY
    step_sizes: F32 = EMPTY
    scratch: Scratch


@kernel
def _add_steps(job: _Descent, tree: int, leaf: int, mask: U16, margins: F32) -> None:
    splits = job.splits
    for column in range(splits.leaf_width):
        for step in range(job.step_starts[leaf], job.step_starts[leaf + 1]):
            change = splits.leaf_values[leaf * splits.leaf_width + column] * job.step_sizes[step]
            point = (splits.outputs[tree] + column) * job.n_points + job.step_points[step]
            line = margins[point * job.stride :]
            for group in range(len(mask)):
                before = load(line, group * LANES, LANES)
                store(line, group * LANES, where(bits_to_mask(mask[group], LANES), before + change, before))


@inline
def _arrive(job: _Descent, tree: int, leaf: int, mask: I64, block: int, worker: int) -> None:
    if len(job.counts):
        count = 0
        for word in range(len(mask)):
            count += count_ones(mask[word])
        job.counts[worker * job.stride + leaf] += count
    elif len(job.masks):
        copy(mask, job.masks[leaf * job.stride + block * len(mask) :])
    else:
        _add_steps(job, tree, leaf, view(mask, np.uint16), job.margins[block * job.width :])


@inline
def _find_right(splits: Splits, split: int, keys: I32, width: int, right: I64) -> None:
    key_index, threshold = (
        splits.records[WORDS * split + KEY_INDEX],
        splits.records[WORDS * split + THRESHOLD],
    )
    if key_index >= 0:
        for word in range(len(right)):
            right[word] = mask_to_bits(load(keys, key_index * width + word * _WORD, _WORD) >= threshold)
    else:
        groups = view(right, np.uint16)
        for group in range(len(groups)):
            groups[group] = going_right(splits, split, keys, width, group * LANES)


@task
def _descend_block(job: _Descent, block: int, worker: int) -> None:
    splits, width, n_words, keys = job.splits, job.width, job.width // _WORD, scratch_of(job.scratch, worker)
    masks = view(keys[KEYS * len(splits.features) * width :], np.int64)
    count = load_block(job.rows, job.first_row + block * width, splits, keys, width)
    # Three masks to work with are followed by that of each split in the current tree.
    everyone, on_left, on_right = part(masks, 0, n_words), part(masks, 1, n_words), part(masks, 2, n_words)
    clear(everyone)
    for row in range(count):
        everyone[row // _WORD] |= 1 << (row % _WORD)
    for tree in range(len(splits.roots)):
        root = splits.roots[tree]
        if root < 0:
            _arrive(job, tree, ~root, everyone, block, worker)
            continue
        copy(everyone, part(masks, 3, n_words))
        for split in range(root, job.ends[tree]):  # children follow their parents
            here, children = part(masks, 3 + split - root, n_words), splits.records[WORDS * split + LEFT :]
            left = part(masks, 3 + children[0] - root, n_words) if children[0] >= 0 else on_left
            right = part(masks, 3 + children[1] - root, n_words) if children[1] >= 0 else on_right
            if job.is_open[place_of(splits.records, split)]:
                copy(here, left)
                copy(here, right)
            else:
                _find_right(splits, split, keys, width, right)
                for word in range(n_words):
                    left[word], right[word] = here[word] & ~right[word], here[word] & right[word]
            if children[0] < 0:
                _arrive(job, tree, ~children[0], left, block, worker)
            if children[1] < 0:
                _arrive(job, tree, ~children[1], right, block, worker)


def _sum_steps(steps: np.ndarray, n_axes: int) -> None:
    """Take running sums along the grid's axes, which follow the first. `cumsum` is several times slower."""
    for axis in range(1, 1 + n_axes):
        lines = np.moveaxis(steps, axis, 0)
        for index in range(1, len(lines)):
            lines[index] += lines[index - 1]


class Dependence:
    """A forest's partial dependence on `features`, whose values on a grid are the last axis of `points`.

    Results have the grid's axes and then one for the outputs.
    """

    def __init__(
        self,
        splits: Splits,
        n_features: int,
        n_outputs: int,
        features: list[int],
        points: F32,
        threads: Threads,
    ) -> None:
        self._splits, self._n_features, self._n_outputs, self._threads = (
            splits,
            n_features,
            n_outputs,
            threads,
        )
        self._shape, self._n_points = points.shape[:-1], points[..., 0].size
        self._is_varied = np.isin(splits.features, features)
        firsts = np.where(splits.roots >= 0, splits.roots, len(splits.records))
        self._ends = np.minimum.accumulate(
            np.append(firsts[1:], [len(splits.records)])[::-1], dtype=np.int64
        )[::-1].copy()
        most_splits = int((self._ends - firsts).max(initial=0))
        self._words_per_row = KEYS * len(splits.features) + (3 + most_splits) // 32 + 1
        self._find_steps(features, points.reshape(self._n_points, -1))

    def _descend(self, rows: Rows, is_open: np.ndarray, n_rows: int, width: int, **fields: object) -> None:
        job = partial(
            _Descent,
            splits=self._splits,
            ends=self._ends,
            is_open=is_open.view(np.uint8),
            rows=rows,
            width=width,
        )
        run_blocks(
            _descend_block,
            partial(job, **fields),
            -(-n_rows // width),
            self._words_per_row * width,
            self._threads,
        )

    def _find_steps(self, features: list[int], points: F32) -> None:
        n_points, n_nodes, order = len(points), len(self._splits.leaf_values), np.argsort(features)
        columns: I32 = np.tile(np.array(features, np.int32)[order], n_points)
        row_starts = np.arange(n_points + 1, dtype=np.int64) * len(features)
        grid = SparseTable(
            row_starts, columns, points[:, order].ravel(), np.zeros(self._n_features, np.float32)
        )
        width = block_width(n_points, self._words_per_row, _WORD)
        masks = np.zeros((max(n_nodes, 1), -(-n_points // width) * width // _WORD), np.int64)
        self._descend(rows_of(grid), ~self._is_varied, n_points, width, masks=masks, stride=masks.shape[1])
        found, chunk = [], _CELLS_AT_ONCE // n_points + 1
        for first in range(0, len(masks), chunk):
            bits = np.unpackbits(masks[first : first + chunk].view(np.uint8), 1, n_points, "little")
            steps = bits.view(np.int8).reshape(-1, *self._shape)
            for axis in range(1, steps.ndim):
                steps = np.diff(steps, axis=axis, prepend=np.int8(0))
            cells = np.flatnonzero(steps != 0)
            found.append((cells + first * n_points, steps.ravel()[cells].astype(np.float32)))
        cells, self._sizes = map(np.concatenate, zip(*found, strict=True))
        self._leaves, self._points = np.divmod(cells, n_points)

    def mean_margins(self, table: Table) -> F64:
        """The mean of the trees' outputs. It needs only the number of rows that can reach each leaf."""
        splits, n_rows = self._splits, check_width(table, self._n_features)
        n_nodes, n_workers = len(splits.leaf_values), count_threads(self._threads)
        counts = lazy_zeros(n_workers * n_nodes, np.int64)
        width = block_width(n_rows, self._words_per_row, _WORD)
        self._descend(rows_of(table), self._is_varied, n_rows, width, counts=counts, stride=n_nodes)
        shares = counts.reshape(n_workers, n_nodes).sum(axis=0)[self._leaves] / n_rows * self._sizes
        first_outputs = np.zeros(n_nodes, np.int64)
        children, has_splits = splits.records[:, LEFT:], splits.roots >= 0
        of_splits = splits.outputs[has_splits].repeat((self._ends - splits.roots)[has_splits])
        first_outputs[~children[children < 0]] = of_splits[np.nonzero(children < 0)[0]]
        first_outputs[~splits.roots[~has_splits]] = splits.outputs[~has_splits]
        means, cells = (
            np.zeros((self._n_outputs, *self._shape)),
            first_outputs[self._leaves] * self._n_points + self._points,
        )
        for column in range(splits.leaf_width):
            np.add.at(
                means.ravel(),
                cells + column * self._n_points,
                shares * splits.leaf_values[self._leaves, column],
            )
        _sum_steps(means, len(self._shape))
        return np.moveaxis(means, 0, -1)

    def mean_predictions(
        self, table: Table, starts: np.ndarray, weights: F32 | None, link: Callable[[F32], F32]
    ) -> F64:
        """The mean of `link` of each row's margins, which begin at `starts`. Both are rows by outputs."""
        n_rows, rows, n_outputs = check_width(table, self._n_features), rows_of(table), self._n_outputs
        most_rows = min(_CELLS_AT_ONCE // (n_outputs * self._n_points), n_rows)
        width = block_width(most_rows, self._words_per_row, _WORD)
        n_at_once = -(-max(most_rows, 1) // width) * width
        steps = {
            "step_starts": starts_of(np.bincount(self._leaves, minlength=len(self._splits.leaf_values))),
            "step_points": self._points,
            "step_sizes": self._sizes,
            "n_points": self._n_points,
        }
        totals: F64 = np.zeros(())
        shares = np.ones(n_rows) if weights is None else weights.astype(np.float64)
        margins = np.empty((n_outputs, self._n_points, n_at_once), np.float32)
        for first in range(0, n_rows, n_at_once):
            count = min(n_at_once, n_rows - first)
            margins.fill(0)
            margins[:, 0, :count] = starts[first : first + count].T
            self._descend(
                rows,
                self._is_varied,
                count,
                width,
                first_row=first,
                margins=margins,
                stride=n_at_once,
                **steps,
            )
            _sum_steps(margins.reshape(n_outputs, *self._shape, -1), len(self._shape))
            predictions = link(margins[..., :count].reshape(n_outputs, -1).T).T
            totals = totals + predictions.reshape(-1, *self._shape, count) @ shares[first : first + count]
        return np.moveaxis(totals / shares.sum(), 0, -1)
