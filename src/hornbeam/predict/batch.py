"""The engine for many rows: it bins a tile of them to bytes, and applies each split to the whole tile.

Like QuickScorer (Lucchese et al., 2015), it finds each row's exit leaf without following branches. That
covers the top of each tree, which is all of a small one. Rows walk the subtrees below it.
"""

import copy
from typing import Any

import numpy as np

from hornbeam.data.table import DenseTable, Table
from hornbeam.predict.bit_slices import MASK_BYTES, fill_masks, find_paths
from hornbeam.predict.engine import Engine, Scratch, Threads, count_threads, scratch_of
from hornbeam.predict.rows import Rows
from hornbeam.predict.splits import Splits, walk, walk_words
from hornbeam.predict.steps import fill_bands, take_steps
from hornbeam.predict.tiles import I8, STRIP, TILE, TilePlan, fill_tile, plan_tiles
from hornbeam.predict.tree_tops import (
    MOST_TESTED_LEVELS,
    OBLIVIOUS,
    PLANE_BITS,
    RUN,
    SLICED_PER_TEST,
    STEP_COST,
    STEPPED,
    WALKED,
    TreeTops,
    divide_trees,
)
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.lookups import gather, look_up, pick_bytes
from hornbeam.runtime.spans import F32, I32, U32, part, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import (
    Vector,
    convert,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    where,
    zip_lanes,
)

_GROUP = 16  # trees taken together
_FEW_ROWS = 3 * STRIP  # up to here, the registers hold four trees instead of a tile's rows
_MOST_BYTES = 1 << 24  # of a tile; a model that needs more is walked
# Subtrees are read at random, so several tiles pass through a tree while it is in the cache.
_DEEP_SUBTREE_SPLITS, _DEEP_TILES, _DEEP_BYTES = 64, 8, 1 << 19
_BLOCK_TESTS = 4000  # a block has at least about this many tests of a tile, to be worth handing to a thread
_TESTS_PER_WALK = 150
_TESTS_TO_DIVIDE_TILE = 12_000  # with more, one tile is enough work for several threads
_SPARSE_FEATURES_PER_TREE = 40  # with more in use, binning absent cells costs more than walking
_HALF, _HALF_STRIP = TILE // 2, STRIP // 2


class _Scoring(Struct):
    splits: Splits
    plan: TilePlan
    tops: TreeTops
    rows: Rows
    margins: Rows
    band_bytes: int  # of a tile
    mask_bytes: int  # likewise
    tiles_at_once: int
    block_rows: int
    scratch: Scratch


@inline
def _move(goes_right: Vector, exits: Vector, source: Vector, target: Vector) -> Vector:
    return where(goes_right & (exits == source), target, exits)


@inline
def _set_bit(goes_right: Vector, exits: Vector, source: Vector, target: Vector) -> Vector:
    return exits | where(goes_right, target, 0)


def _make_tests(lanes: int, update: Any) -> tuple[Any, Any]:
    """Kernels that apply a test of each kind to the exits of `lanes` rows."""
    words = lanes // 4

    @inline
    def spread(four_times: int) -> Vector:
        return reinterpret(splat(np.int32(four_times), words), np.int8)

    @inline
    def test_bound(test: Any, tile: I8, exits: Vector) -> Vector:
        goes_right = load(tile, test.column, lanes) > spread(test.bound)
        return update(goes_right, exits, spread(test.source), spread(test.target))

    @inline
    def test_set(test: Any, sets: I32, tile: I8, exits: Vector) -> Vector:
        column = -1 - test.column  # the complement
        bits = pick_bytes(sets, test.bound, load(tile, column, lanes)) & load(tile, column + TILE, lanes)
        return update(bits != 0, exits, spread(test.source), spread(test.target))

    return test_bound, test_set


_test_strip_bound, _test_strip_set = _make_tests(STRIP, _move)


@inline
def _test_strip(test: Any, sets: I32, strip: I8, exits: Vector) -> Vector:
    if test.column >= 0:
        return _test_strip_bound(test, strip, exits)
    return _test_strip_set(test, sets, strip, exits)


@inline
def _tests_of(tops: TreeTops, tree: int) -> Any:
    top = tops.tops[minimum(tree, len(tops.tops) - 1)]
    return tops.tests[top.first_test : top.first_test + top.n_tests]


def _make_finder(update: Any) -> Any:
    test_bound, test_set = _make_tests(_HALF, update)

    @kernel
    def find(tests: Any, sets: I32, tile: I8, out: I8) -> None:
        """Apply one tree's tests to a whole tile.

        Without the two halves, and a loop for each kind of test, LLVM runs out of mask registers.
        """
        upper_tile, index = tile[_HALF:], 0
        lower = upper = splat(np.int8(0), _HALF)
        while index < len(tests):
            while index < len(tests) and tests[index].column >= 0:
                lower = test_bound(tests[index], tile, lower)
                upper = test_bound(tests[index], upper_tile, upper)
                index += 1
            while index < len(tests) and tests[index].column < 0:
                lower = test_set(tests[index], sets, tile, lower)
                upper = test_set(tests[index], sets, upper_tile, upper)
                index += 1
        store(out, 0, lower)
        store(out, _HALF, upper)

    return find


_find_exits, _find_bits = _make_finder(_move), _make_finder(_set_bit)


@kernel
def _find_four_exits(tops: TreeTops, tree: int, sets: I32, strip: I8, out: I8) -> None:
    """Find the exits of one strip in four trees. A smaller tree repeats its last test, which is harmless."""
    a, b = _tests_of(tops, tree), _tests_of(tops, tree + 1)
    c, d = _tests_of(tops, tree + 2), _tests_of(tops, tree + 3)
    in_a = in_b = in_c = in_d = splat(np.int8(0), STRIP)
    for index in range(maximum(maximum(len(a), len(b)), maximum(len(c), len(d)))):
        in_a = _test_strip(a[minimum(index, len(a) - 1)], sets, strip, in_a)
        in_b = _test_strip(b[minimum(index, len(b) - 1)], sets, strip, in_b)
        in_c = _test_strip(c[minimum(index, len(c) - 1)], sets, strip, in_c)
        in_d = _test_strip(d[minimum(index, len(d) - 1)], sets, strip, in_d)
    store(out, 0, in_a)
    store(out, TILE, in_b)
    store(out, 2 * TILE, in_c)
    store(out, 3 * TILE, in_d)


@inline
def _by_exit(table: I32, top: Any, exits: I8, row: int) -> Vector:
    return look_up(table, top.first_leaf, top.exit_bits, convert(load(exits, row, STRIP), np.int32) & 0xFF)


@inline
def _add_gathered(values: F32, leaves: Any, count: int, out: F32) -> None:
    for row in range(0, count, 8):
        store(out, row, load(out, row, 8) + gather(values, leaves, row, 8))


@inline
def _add_words(out: F32, row: int, words: Vector) -> None:
    store(out, row, load(out, row, _HALF_STRIP) + reinterpret(words, np.float32))


@inline
def _add_from_planes(planes: I32, n_leaves: int, exits: I8, count: int, out: F32) -> None:
    for row in range(0, count, STRIP):
        own = zip_lanes(load(exits, row, _HALF_STRIP), load(exits, row + _HALF_STRIP, _HALF_STRIP))
        first = second = third = fourth = splat(np.int8(0), STRIP)
        for run in range(0, n_leaves, RUN):
            places, own = where(own < RUN, own, -1), own - RUN  # a negative place picks zero
            first |= pick_bytes(planes, run, places)
            second |= pick_bytes(planes, run + 4, places)
            third |= pick_bytes(planes, run + 8, places)
            fourth |= pick_bytes(planes, run + 12, places)
        # Each word now holds half a value for a row in each half of the strip.
        low = reinterpret(zip_lanes(first, second), np.uint32)
        high = reinterpret(zip_lanes(third, fourth), np.uint32)
        _add_words(out, row, (low & 0xFFFF) | (high << 16))
        _add_words(out, row + _HALF_STRIP, (low >> 16) | (high & 0xFFFF0000))


@kernel
def _add_leaves(job: _Scoring, tree: int, tile: I8, exits: I8, count: int, sums: F32, spare: I32) -> None:
    """Find each row's leaf from its exit, and add the leaf's values to the sums."""
    tops, top, sets = job.tops, job.tops.tops[tree], job.splits.sets
    padded, unsigned, is_listed = (count + 7) & -8, view(exits, np.uint8), True
    if top.form == STEPPED:
        bands = tile[job.plan.size : job.plan.size + job.band_bytes]
        take_steps(tops.steps[top.first_step :], top.n_steps, bands, unsigned, spare[:padded])
    elif top.form == WALKED:
        for row in range(0, count, STRIP):
            store(spare, row, _by_exit(tops.exit_refs, top, exits, row))
        walk(tops.subtrees, sets, tile, view(tile, np.int32), 1, spare[:count], spare[TILE:])
        for row in range(padded):
            spare[row] = where(row < count, ~spare[row], 0)
    elif top.n_high_tests:
        high = view(spare[TILE:], np.int8)
        _find_bits(tops.tests[top.first_test + top.n_tests :][: top.n_high_tests], sets, tile, high)
        for row in range(0, count, STRIP):
            pairs = reinterpret(zip_lanes(load(exits, row, STRIP), load(high, row, STRIP)), np.uint16)
            store(spare, row, convert(pairs, np.int32))
    else:
        is_listed = False
    for each in range(job.splits.leaf_width):
        table = tops.leaf_values[each * tops.n_leaves :]
        values, out = table[top.first_leaf :], sums[(job.splits.outputs[tree] + each) * TILE :]
        if is_listed:
            _add_gathered(values, spare, count, out)
        elif top.exit_bits <= PLANE_BITS:
            _add_from_planes(view(values, np.int32), top.n_leaves, exits, count, out)
        elif PLANE_BITS > 0:
            _add_gathered(values, unsigned, count, out)
        else:
            for row in range(0, count, STRIP):
                leaves = reinterpret(_by_exit(view(table, np.int32), top, exits, row), np.float32)
                store(out, row, load(out, row, STRIP) + leaves)


@kernel
def _read_margins(margins: Rows, start: int, count: int, sums: F32) -> None:
    stride = margins.row_stride
    for output in range(margins.n_columns):
        column = margins.values[start * stride + output * margins.column_stride :]
        for row in range(count):
            sums[output * TILE + row] = column[row * stride]


@kernel
def _write_margins(margins: Rows, start: int, count: int, sums: F32) -> None:
    stride = margins.row_stride
    for output in range(margins.n_columns):
        column = margins.values[start * stride + output * margins.column_stride :]
        for row in range(count):
            column[row * stride] = sums[output * TILE + row]


@kernel
def _find_group(job: _Scoring, first: int, tile: I8, masks: U32, count: int, exits: I8, spare: I32) -> None:
    """Find a tile's exits in the group of trees from `first` on."""
    tops, sets, n_known = job.tops, job.splits.sets, first
    for tree in range(first, minimum(first + _GROUP, len(tops.tops))):
        top, own_exits = tops.tops[tree], exits[(tree - first) * TILE :]
        if top.n_levels > (MOST_TESTED_LEVELS if count <= STRIP else 0):
            find_paths(
                tops.sliced[top.first_sliced :], top.n_levels, masks, view(spare, np.uint32), own_exits
            )
        elif top.form == OBLIVIOUS:
            _find_bits(_tests_of(tops, tree), sets, tile, own_exits)
        elif count > _FEW_ROWS:
            _find_exits(_tests_of(tops, tree), sets, tile, own_exits)
        elif tree >= n_known:  # the next three get exits too, which are overwritten if they are of no use
            for strip in range(0, count, STRIP):
                _find_four_exits(tops, tree, sets, tile[strip:], own_exits[strip:])
            n_known = tree + 4


# Scratch, in words: the lanes of a walk, each tile with its bands, masks, exits and sums, and staged values.
_TILES, _EXIT_BYTES = TILE + walk_words(TILE), (_GROUP + 3) * TILE


@task
def _score_block(job: _Scoring, block: int, worker: int) -> None:
    spare, n_trees = scratch_of(job.scratch, worker), len(job.splits.roots)
    tiles, size = view(spare[_TILES:], np.int8), job.plan.size
    masks_start = size + job.band_bytes
    exits_start = masks_start + job.mask_bytes
    sums_start = exits_start + _EXIT_BYTES
    pitch = sums_start + 4 * TILE * job.margins.n_columns
    staged = view(tiles[job.tiles_at_once * pitch :], np.float32)
    block_stop = minimum((block + 1) * job.block_rows, job.rows.n_rows)
    for start in range(block * job.block_rows, block_stop, job.tiles_at_once * TILE):
        n_tiles = minimum(job.tiles_at_once, (block_stop - start + TILE - 1) // TILE)
        for first in range(0, n_trees, _GROUP):
            # A tile's masks stay in the cache for a group's tops, and then a tree's nodes for all the tiles.
            for index in range(n_tiles):
                row, tile = start + index * TILE, part(tiles, index, pitch)
                count, masks = minimum(block_stop - row, TILE), view(tile[masks_start:exits_start], np.uint32)
                if first == 0:
                    fill_tile(job.plan, job.splits, job.rows, row, count, staged, tile)
                    fill_bands(tile, count, tile[size:masks_start])
                    fill_masks(tile, masks)
                    _read_margins(job.margins, row, count, view(tile[sums_start:], np.float32))
                _find_group(job, first, tile, masks, count, tile[exits_start:], spare)
            for tree in range(first, minimum(first + _GROUP, n_trees)):
                for index in range(n_tiles):
                    row, tile = start + index * TILE, part(tiles, index, pitch)
                    count, sums = minimum(block_stop - row, TILE), view(tile[sums_start:], np.float32)
                    _add_leaves(
                        job, tree, tile, tile[exits_start + (tree - first) * TILE :], count, sums, spare
                    )
                    if tree == n_trees - 1:
                        _write_margins(job.margins, row, count, sums)


class BatchEngine(Engine):
    work = _score_block

    def __init__(self, splits: Splits, fractions: F32, n_features: int, n_outputs: int) -> None:
        super().__init__(n_features, n_outputs)
        self._splits, self._plan = splits, plan_tiles(splits)
        self._fits = self._plan.size <= _MOST_BYTES
        if self._fits:
            self._tops = divide_trees(splits, self._plan, fractions)
            self._mask_bytes = MASK_BYTES * self._plan.n_numeric_columns if len(self._tops.sliced) else 0
            self._band_bytes = TILE * self._plan.n_numeric_columns if len(self._tops.steps) else 0
            self._pitch = (
                self._plan.size + self._band_bytes + self._mask_bytes + _EXIT_BYTES + 4 * TILE * n_outputs
            )
            # The cost is in tests of a tile. Walking the subtrees of a tree counts as many.
            tops = self._tops.tops
            n_walked = int(np.count_nonzero(tops["form"] == WALKED))
            stepping = STEP_COST * int(tops["n_steps"].sum())
            n_tests = (
                int(tops["n_tests"][tops["n_levels"] == 0].sum()) + len(self._tops.sliced) // SLICED_PER_TEST
            )
            self._cost = n_tests + stepping + _TESTS_PER_WALK * n_walked + 100
            is_deep = len(self._tops.subtrees) + len(self._tops.steps) // 2 > _DEEP_SUBTREE_SPLITS * len(tops)
            self._most_at_once = max(min(_DEEP_TILES, _DEEP_BYTES // self._pitch), 1) if is_deep else 1
        self._plan.records = np.empty(0, np.int32)  # the tops and subtrees have replaced them

    def part(self, trees: slice) -> "BatchEngine":
        """An engine for some of the trees, which shares this one's layout."""
        part, splits = copy.copy(self), self._splits
        Engine.__init__(part, self.n_features, self.n_outputs)  # for buffers of its own
        part._splits = splits.replaced(roots=splits.roots[trees], outputs=splits.outputs[trees])
        part._tops = self._tops.replaced(tops=self._tops.tops[trees])
        return part

    def suits(self, table: Table) -> bool:
        """Whether this engine beats walking for a large table of this kind."""
        splits = self._splits
        return self._fits and (
            isinstance(table, DenseTable)
            or len(splits.features) <= _SPARSE_FEATURES_PER_TREE * len(splits.roots)
        )

    def block_rows(self, n_rows: int, threads: Threads) -> int:
        if n_rows <= STRIP and self._most_at_once == 1:
            return TILE
        each = -(-n_rows // count_threads(threads))
        if each < TILE and self._cost > _TESTS_TO_DIVIDE_TILE:
            return each
        at_once = max(min(self._most_at_once, each // TILE), 1)
        return TILE * at_once * max(_BLOCK_TESTS // (at_once * self._cost), 1)

    def _tiles_at_once(self, block_rows: int) -> int:
        return max(min(self._most_at_once, block_rows // TILE), 1)

    def scratch_words(self, block_rows: int) -> int:
        return (
            _TILES + self._tiles_at_once(block_rows) * self._pitch // 4 + STRIP * len(self._splits.features)
        )

    def make_job(self, rows: Rows, margins: Rows, block_rows: int, scratch: Scratch) -> _Scoring:
        return _Scoring(
            splits=self._splits,
            plan=self._plan,
            tops=self._tops,
            rows=rows,
            margins=margins,
            band_bytes=self._band_bytes,
            mask_bytes=self._mask_bytes,
            tiles_at_once=self._tiles_at_once(block_rows),
            block_rows=block_rows,
            scratch=scratch,
        )
