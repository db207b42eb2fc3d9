"""Exact partial dependence (Friedman, 2001) in one pass over the rows, whatever the size of the grid.

A row whose varied features are set to a grid point reaches a leaf if the point passes the path's splits on
those features, and the row passes the rest. `grid_regions` settles the first. Here a tile of rows goes down
each tree as bit masks, laid out as in `bit_slices`. The mean margin needs only each leaf's number of rows.
A mean of anything else needs each row's margin at each point.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from hornbeam.data.table import Table
from hornbeam.predict.bit_slices import MASK_BYTES, fill_masks, right_mask
from hornbeam.predict.engine import Scratch, Threads, make_scratch, run_blocks, scratch_of, thread_pool_of
from hornbeam.predict.grid_regions import CODE_BITS, Packs, Paths, Regions
from hornbeam.predict.rows import Rows, check_margins, check_width, rows_of
from hornbeam.predict.shapley import LANES, going_right
from hornbeam.predict.splits import CHUNK_BITS, CHUNK_WORDS, KEY_INDEX, THRESHOLD, WORDS, Splits, place_of
from hornbeam.predict.tiles import I8, STRIP, TILE, TilePlan, fill_tile
from hornbeam.runtime.intrinsics import count_ones
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import TABLE_PADDING, look_up, pick_bytes
from hornbeam.runtime.spans import F32, F64, I32, I64, U32, aligned_zeros, clear, lazy_zeros, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import (
    Vector,
    bits_to_mask,
    convert,
    lane_numbers,
    load,
    minimum,
    reinterpret,
    splat,
    store,
    sum_lanes,
    where,
)

# For margins that are outputs by rows: predictions, and a function that brings them up to date.
BindLink = Callable[[F32], tuple[F32, Callable[[ThreadPool], object]]]

_WORDS = STRIP // 4  # of a mask of rows
_CODES = 1 << CODE_BITS
_MOST_MASK_BYTES = 1 << 22  # for a tile's columns. Beyond it, each test compares the tile's bytes
_MOST_CHUNKS = 8  # of a set of categories, beyond which a row's key is looked up
_MOST_LINES = 1 << 12  # outputs times points, whose margins exist at one time for each tile
_CELLS_AT_ONCE = 1 << 15  # of margins: with fewer, a worker takes several tiles in a turn
# Scratch, in words: a table, a spare mask, a tile, its columns' masks, staged values, and a tree's masks.
_SPARE = _CODES + TABLE_PADDING
_TILE = _SPARE + _WORDS


class _Descent(Struct):
    """Either `counts` or `margins` is given, and gets the result."""

    splits: Splits
    plan: TilePlan
    tiled: Splits  # with the plan's records
    mask_words: int
    paths: Paths
    rows: Rows
    scratch: Scratch
    counts: I64 = EMPTY  # workers by leaves
    # A tile's rows are in the order of `_row_at`.
    margins: F32 = EMPTY  # outputs by tiles by points by rows
    shares: F32 = EMPTY  # tiles by rows: their weights, or zero past the last row
    packs: Packs
    starts: F32 = EMPTY  # rows by outputs
    weights: F32 = EMPTY
    first_tile: int = 0
    n_points: int = 0
    line_length: int = 0  # of the grid's second axis


@kernel
def _test_bytes(job: _Descent, split: int, tile: I8, out: I8) -> None:
    """The rows that go right, where the columns' masks cannot tell."""
    record, sets = part(job.tiled.records, split, WORDS), job.splits.sets
    column, threshold, found = record[KEY_INDEX], record[THRESHOLD], splat(np.int8(0), STRIP)
    if column >= 0:
        for strip in range(8):
            found |= where(
                load(tile, column + strip * STRIP, STRIP) >= threshold, np.int8(1 << strip), np.int8(0)
            )
    elif 0 < sets[threshold] <= _MOST_CHUNKS * CHUNK_BITS:
        for chunk in range(sets[threshold] // CHUNK_BITS):
            codes = tile[job.plan.set_columns[place_of(job.splits.records, split)] + 2 * TILE * chunk :]
            for strip in range(8):
                bits = pick_bytes(
                    sets, threshold + 1 + chunk * CHUNK_WORDS, load(codes, strip * STRIP, STRIP)
                )
                is_in = (bits & load(codes, TILE + strip * STRIP, STRIP)) != 0
                found |= where(is_in, np.int8(1 << strip), np.int8(0))
    else:
        store(out, 0, found)
        for row in range(0, TILE, LANES):
            is_right = bits_to_mask(going_right(job.tiled, split, view(tile, np.int32), 1, row), LANES)
            bit = np.int8(1 << (row // STRIP))
            store(out, row % STRIP, load(out, row % STRIP, LANES) | where(is_right, bit, np.int8(0)))
        return
    store(out, 0, found)


@inline
def _row_at(position: int) -> int:
    """A vector of margins is for the rows that have the same bit in each word of a mask."""
    bit, word = position // _WORDS, position % _WORDS
    return (bit & 7) * STRIP + 4 * word + (bit >> 3)


@inline
def _interleave(low: Vector, high: Vector, size: int, pattern: int) -> tuple[Vector, Vector]:
    """Pair up runs of `size` bits: first the even runs of both, and then the odd ones."""
    return (low & pattern) | ((high & pattern) << size), ((low >> size) & pattern) | (high & ~pattern)


@inline
def _add_by_codes(table: I32, codes: Vector, line: F32) -> None:
    """Nibble `n` of a word is the code for bit `4n`."""
    for nibble in range(8):
        found = look_up(table, 0, CODE_BITS, reinterpret((codes >> (4 * nibble)) & (_CODES - 1), np.int32))
        store(
            line,
            4 * nibble * _WORDS,
            load(line, 4 * nibble * _WORDS, _WORDS) + reinterpret(found, np.float32),
        )


@kernel
def _add_packs(job: _Descent, tree: int, masks: U32, table: I32, margins: F32, stride: int) -> None:
    packs, values, width = job.packs.packs, job.splits.leaf_values, job.splits.leaf_width
    indices, output = convert(lane_numbers(_CODES), np.int32), job.splits.outputs[tree]
    for number in range(job.packs.pack_starts[tree], job.packs.pack_starts[tree + 1]):
        entries = job.packs.entries[packs[number - 1].end : packs[number].end]
        a = b = c = d = splat(np.uint32(0), _WORDS)
        for at in range(len(entries)):
            rows, code = load(masks, entries[at].mask * _WORDS, _WORDS), entries[at].code
            a, b = a | (rows & -(code & 1)), b | (rows & -((code >> 1) & 1))
            c, d = c | (rows & -((code >> 2) & 1)), d | (rows & -(code >> 3))
        (a, b), (c, d) = _interleave(a, b, 1, 0x55555555), _interleave(c, d, 1, 0x55555555)
        (a, c), (b, d) = _interleave(a, c, 2, 0x33333333), _interleave(b, d, 2, 0x33333333)
        for column in range(width):
            sums = splat(np.float32(0), _CODES)
            for at in range(len(entries)):
                entry = entries[at]
                change = values[entry.node * width + column] * np.float32(entry.size)
                sums += where((indices & entry.field) == entry.code, change, np.float32(0))
            store(table, 0, reinterpret(sums, np.int32))
            line = margins[(output + column) * stride + packs[number].point * TILE :]
            _add_by_codes(table, a, line)
            _add_by_codes(table, b, line[_WORDS:])
            _add_by_codes(table, c, line[2 * _WORDS :])
            _add_by_codes(table, d, line[3 * _WORDS :])


@kernel
def _sum_along(lines: F32, distance: int) -> None:
    """Running sums over values that are `distance` apart."""
    for at in range(distance, len(lines), _WORDS):
        store(lines, at, load(lines, at, _WORDS) + load(lines, at - distance, _WORDS))


@task
def _descend_tile(job: _Descent, index: int, worker: int) -> None:
    scratch, tests, leaves = scratch_of(job.scratch, worker), job.paths.tests, job.paths.leaves
    spare, tile = view(scratch[_SPARE:], np.uint32), view(scratch[_TILE:], np.int8)
    rest = view(scratch[_TILE + job.plan.size // 4 :], np.uint32)
    columns, staged = rest[: job.mask_words], view(rest[job.mask_words :], np.float32)
    masks = rest[job.mask_words + STRIP * len(job.splits.features) :]
    start = (job.first_tile + index) * TILE
    count = minimum(job.rows.n_rows - start, TILE)
    fill_tile(job.plan, job.splits, job.rows, start, count, staged, tile)
    fill_masks(tile, columns)
    everyone = view(masks, np.uint8)
    for byte in range(STRIP):
        everyone[byte] = (1 << ((count - byte + STRIP - 1) // STRIP)) - 1

    size, n_outputs = job.n_points * TILE, len(job.starts) // job.rows.n_rows
    margins, stride = job.margins[index * size :], len(job.shares) * job.n_points
    for output in range(n_outputs):
        clear(margins[output * stride :][:size])
        for position in range(TILE):
            row = start + minimum(_row_at(position), count - 1)
            margins[output * stride + position] = job.starts[row * n_outputs + output]
            weight = job.weights[row] if len(job.weights) else np.float32(1)
            job.shares[index * TILE + position] = weight if _row_at(position) < count else 0

    counts, words = job.counts[worker * len(leaves) * (n_outputs == 0) :], view(masks, np.int64)
    first_test = first_leaf = 0
    for tree in range(len(job.splits.roots)):
        own = tests[first_test : job.paths.test_ends[tree]]
        for at in range(len(own)):
            test = own[at]
            if test.high >= 0:
                right = right_mask(test, columns)
            else:
                _test_bytes(job, test.split, tile, view(spare, np.int8))
                right = load(spare, 0, _WORDS)
            here = load(masks, test.source * _WORDS, _WORDS)
            store(masks, (2 * at + 1) * _WORDS, here & ~right)
            store(masks, (2 * at + 2) * _WORDS, here & right)
        if n_outputs:
            _add_packs(job, tree, masks, scratch, margins, stride)
        else:
            for leaf in range(first_leaf, job.paths.leaf_ends[tree]):
                total, first = 0, leaves[leaf].mask * (STRIP // 8)
                for word in range(STRIP // 8):
                    total += count_ones(words[first + word])
                counts[leaf] += total
        first_test, first_leaf = job.paths.test_ends[tree], job.paths.leaf_ends[tree]

    for output in range(n_outputs):
        steps, length = margins[output * stride :][:size], job.line_length * TILE
        for line in range(size // length):
            _sum_along(part(steps, line, length), TILE)
        _sum_along(steps, length)


class _Averaging(Struct):
    predictions: F32  # laid out as a descent's margins
    shares: F32
    n_tiles: int  # in use
    n_points: int
    n_parts: int
    totals: F64  # outputs by points


@task
def _add_predictions(job: _Averaging, index: int, worker: int) -> None:
    """Tile after tile, so that the sums do not depend on how many were taken together."""
    n_points, n_cells, room = job.n_points, len(job.totals), len(job.shares) // TILE
    for cell in range(index * n_cells // job.n_parts, (index + 1) * n_cells // job.n_parts):
        for tile in range(job.n_tiles):
            line = part(job.predictions, (cell // n_points * room + tile) * n_points + cell % n_points, TILE)
            sums = splat(0.0, LANES)
            for row in range(0, TILE, LANES):
                shares = load(job.shares, tile * TILE + row, LANES)
                values = where(shares > 0, load(line, row, LANES), np.float32(0))
                sums += convert(values, np.float64) * convert(shares, np.float64)
            job.totals[cell] += sum_lanes(sums)


class Dependence:
    """A forest's partial dependence on `features`, whose values on a grid are the last axis of `points`.

    The grid has one axis or two. Results have those and then one for the outputs.
    """

    def __init__(
        self,
        splits: Splits,
        plan: TilePlan,
        shape: tuple[int, int],
        features: list[int],
        points: F32,
        threads: Threads,
    ) -> None:
        """`shape` is the model's numbers of features and of outputs."""
        self._splits, self._plan, self._features, self._threads = splits, plan, features, threads
        (self._n_features, self._n_outputs), self._shape = shape, (*points.shape[:-1], shape[1])
        self._points = points.reshape(-1, *points.shape[-2:])
        mask_bytes = MASK_BYTES * plan.n_numeric_columns
        self._mask_words = mask_bytes // 4 if mask_bytes <= _MOST_MASK_BYTES else 0

    def _regions(self, points: F32) -> Regions:
        return Regions(self._splits, self._plan.records, self._mask_words > 0, self._features, points)

    def _descent(self, paths: Paths, table: Table, **fields: Any) -> tuple[Callable[..., _Descent], int]:
        """A job that lacks only its scratch, and the words of that."""
        splits, plan = self._splits, self._plan
        most_tests = int(np.diff(paths.test_ends, prepend=0).max(initial=0))
        words = (
            plan.size // 4 + self._mask_words + STRIP * len(splits.features) + (2 * most_tests + 1) * _WORDS
        )
        tiled = splits.replaced(records=plan.records)
        job = partial(_Descent, splits=splits, plan=plan, tiled=tiled, mask_words=self._mask_words)
        return partial(job, paths=paths, rows=rows_of(table), **fields), _TILE + words

    def mean_margins(self, table: Table) -> F64:
        """The mean of the trees' outputs."""
        splits, n_rows, regions = (
            self._splits,
            check_width(table, self._n_features),
            self._regions(self._points),
        )
        leaves, steps, thread_pool = regions.paths.leaves, regions.steps, thread_pool_of(self._threads)
        counts = lazy_zeros(thread_pool.size * len(leaves), np.int64)
        no_packs = Packs(packs=EMPTY, pack_starts=EMPTY, entries=EMPTY)
        job, words = self._descent(regions.paths, table, counts=counts, packs=no_packs)
        run_blocks(_descend_tile, job, -(-n_rows // TILE), words, thread_pool)
        shares = counts.reshape(thread_pool.size, -1).sum(axis=0) / n_rows
        n_points = self._points[..., 0].size
        cells = splits.outputs[steps["tree"]].astype(np.int64) * n_points + steps["point"]
        means = np.zeros((self._n_outputs, *regions.shape))
        for column in range(splits.leaf_width):
            values = splits.leaf_values[leaves["node"], column]
            by_region = np.bincount(leaves["region"], shares * values, len(regions.regions))
            np.add.at(means.ravel(), cells + column * n_points, by_region[steps["region"]] * steps["size"])
        return np.moveaxis(means.cumsum(axis=2).cumsum(axis=1), 0, -1).reshape(self._shape)

    def mean_predictions(self, table: Table, starts: np.ndarray, weights: F32 | None, bind: BindLink) -> F64:
        """The weighted mean of a link of each row's margins, which begin at `starts`, as rows by outputs."""
        n_rows, starts = check_width(table, self._n_features), np.array(starts, np.float32, order="C")
        check_margins(starts, n_rows, self._n_outputs)
        if weights is not None and weights.shape != (n_rows,):
            raise ValueError(f"There are {weights.size} weights for {n_rows} rows.")
        totals = np.empty((*self._points.shape[:2], self._n_outputs))
        for piece in self._pieces():
            totals[piece] = self._total_predictions(
                self._regions(self._points[piece]), table, starts, weights, bind
            )
        return totals.reshape(self._shape) / (n_rows if weights is None else weights.sum(dtype=np.float64))

    def _pieces(self) -> Iterator[tuple[slice, slice]]:
        """Parts of the grid whose margins fit in memory."""
        (n_lines, length), most = self._points.shape[:2], max(_MOST_LINES // self._n_outputs, 1)
        across = min(length, most)
        for line, place in product(range(0, n_lines, most // across), range(0, length, across)):
            yield slice(line, line + most // across), slice(place, place + across)

    def _total_predictions(
        self, regions: Regions, table: Table, starts: F32, weights: F32 | None, bind: BindLink
    ) -> F64:
        thread_pool, n_tiles = thread_pool_of(self._threads), -(-table.n_rows // TILE)
        n_points, totals = regions.shape[0] * regions.shape[1], np.zeros((self._n_outputs, *regions.shape))
        at_once = min(thread_pool.size * max(_CELLS_AT_ONCE // (totals.size * TILE), 1), n_tiles)
        margins = aligned_zeros(totals.size * at_once * TILE, np.float32).reshape(self._n_outputs, -1)
        (predictions, refresh), shares = bind(margins), np.zeros(at_once * TILE, np.float32)
        make_job, words = self._descent(
            regions.paths,
            table,
            margins=margins,
            shares=shares,
            packs=regions.pack(),
            starts=starts,
            weights=EMPTY if weights is None else weights,
            n_points=n_points,
            line_length=regions.shape[1],
        )
        job = make_job(scratch=make_scratch(words, thread_pool.size))
        n_parts = min(thread_pool.size, totals.size)
        averaging = _Averaging(
            predictions=predictions,
            shares=shares,
            n_tiles=0,
            n_points=n_points,
            n_parts=n_parts,
            totals=totals,
        )
        for first in range(0, n_tiles, at_once):
            job.first_tile, averaging.n_tiles = first, min(at_once, n_tiles - first)
            thread_pool.run(_descend_tile, job, averaging.n_tiles)
            refresh(thread_pool)
            thread_pool.run(_add_predictions, averaging, n_parts)
        return np.moveaxis(totals, 0, -1)
