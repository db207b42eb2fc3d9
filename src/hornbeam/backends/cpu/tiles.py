"""Copying binned columns into the row-by-row tiles of a plan."""

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.backends.cpu.plan import Plan, make_plan
from hornbeam.binning.binned import BinnedTable, Codes, cells_between, code_at, row_at
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, I64, U8, U16, U32, clear, lazy_zeros, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import minimum

LIST_PADDING = 32  # cells after the last list, so that any list can be read as a vector
_SLOT_PADDING = 16  # bytes after the last row, likewise
_BLOCK_ROWS = 512
_TASK_ROWS = 4096
_CELLS_PER_SEEK = 128
_INTERRUPTIBLE_ROWS = 1 << 22  # of all tiles filled between chances to notice Ctrl-C
_MOST_REMEMBERED_COLUMNS = 256

_recent_plans: deque[tuple[tuple[Any, ...], Plan]] = deque(maxlen=4)


class Tiles(Struct):
    plan: Plan
    slot_bytes: U8
    row_starts: I64  # for each tile of lists, where each row's cells start, and then where the last ends
    listed_cells: U32 = EMPTY  # numbered within their tile


class _Filling(Struct):
    tiles: Tiles
    codes: Codes
    task_rows: int
    n_row_tasks: int
    first_tile: int = 0
    scratch: U16


@inline
def _task_rows(job: _Filling, index: int) -> tuple[int, int, int]:
    """A task's tile, first row and last row plus one."""
    tile, turn = divmod(index, job.n_row_tasks)
    start = turn * job.task_rows
    return job.first_tile + tile, start, minimum(start + job.task_rows, job.codes.n_rows)


@kernel
def _slot_codes(plan: Plan, codes: Codes, slot: Any, start: int, out: U16) -> None:
    clear(out)
    for member in range(slot.first_member, slot.first_member + slot.n_members):
        column = codes.columns[plan.members[member]]
        data, radix = codes.data[column.offset :], column.n_codes
        if column.width == 1:
            for row in range(len(out)):
                out[row] = out[row] * radix + data[start + row]
        else:
            for row in range(len(out)):
                out[row] = view(data, np.uint16)[start + row]


@task
def _fill_slots(job: _Filling, index: int, worker: int) -> None:
    number, task_start, task_stop = _task_rows(job, index)
    plan, tile = job.tiles.plan, job.tiles.plan.tiles[number]
    stride = tile.stride
    for start in range(task_start, task_stop, _BLOCK_ROWS):
        codes = part(job.scratch, worker, _BLOCK_ROWS)[: minimum(_BLOCK_ROWS, task_stop - start)]
        for position in range(tile.first_slot, tile.first_slot + tile.n_slots):
            slot = plan.slots[position]
            target = job.tiles.slot_bytes[tile.start + start * stride + slot.offset :]
            first_cell, step = slot.cell, slot.step
            _slot_codes(plan, job.codes, slot, start, codes)
            if slot.width == 1:
                for row in range(len(codes)):
                    target[row * stride] = codes[row]
            else:
                for row in range(len(codes)):
                    view(target, np.uint16)[row * (stride >> 1)] = first_cell + codes[row] * step


@task
def _fill_lists(job: _Filling, index: int, worker: int) -> None:
    """Advance each row's entry in `row_starts` past its cells, and write them if there is anywhere to."""
    number, start, stop = _task_rows(job, index)
    plan, codes, tile = job.tiles.plan, job.codes, job.tiles.plan.tiles[number]
    ends, cells = job.tiles.row_starts[tile.start + 1 :], job.tiles.listed_cells
    for listed in range(tile.first_slot, tile.first_slot + tile.n_slots):
        feature, column = plan.layout.features[plan.listed[listed]], codes.columns[plan.listed[listed]]
        data, width, omitted = codes.data[column.offset :], column.width, feature.omitted_code
        position, last = cells_between(codes, column, start, stop)
        while position < last:
            if (
                width == 1
                and position + 8 <= last
                and view(data[position:], np.int64)[0] == omitted * 0x0101010101010101
            ):
                position += 8
                continue
            for each in range(position, minimum(position + 8, last)):
                code = code_at(data, width, each)
                if code != omitted:
                    row = row_at(codes, column, each)
                    if len(cells):
                        cells[ends[row]] = feature.first_cell - tile.first_cell + code * feature.step
                    ends[row] += 1
            position += 8


def _filling_job(tiles: Tiles, binned: BinnedTable, thread_pool: ThreadPool) -> _Filling:
    return _Filling(
        tiles=tiles,
        codes=binned.codes,
        task_rows=_TASK_ROWS,
        n_row_tasks=-(-binned.n_rows // _TASK_ROWS),
        scratch=lazy_zeros(thread_pool.size * _BLOCK_ROWS, np.uint16),
    )


def bind_refill(tiles: Tiles, binned: BinnedTable, thread_pool: ThreadPool) -> Callable[[], None]:
    """A function that fills a small table's tiles again after its codes have changed. They have no lists."""
    job = _filling_job(tiles, binned, thread_pool)
    return functools.partial(thread_pool.run, _fill_slots, job, len(tiles.plan.tiles) * job.n_row_tasks)


def fill_tiles(plan: Plan, binned: BinnedTable, thread_pool: ThreadPool) -> Tiles:
    n_rows, space = binned.n_rows, binned.space
    slotted = plan.tiles[plan.tiles["stride"] > 0]
    n_listed = len(plan.tiles) - len(slotted)
    n_bytes = (slotted["start"] + slotted["stride"] * n_rows).max(initial=0)
    tiles = Tiles(
        plan=plan,
        slot_bytes=space.zeros(n_bytes + _SLOT_PADDING, np.uint8),
        row_starts=space.zeros(n_listed * (n_rows + 1), np.int64),
    )
    job = _filling_job(tiles, binned, thread_pool)
    at_once = max(_INTERRUPTIBLE_ROWS // max(n_rows, 1), 1)
    for job.first_tile in range(0, len(slotted), at_once):
        thread_pool.run(_fill_slots, job, min(at_once, len(slotted) - job.first_tile) * job.n_row_tasks)
    if n_listed:
        # Every task seeks its rows in every column, so tables of very sparse columns get fewer tasks.
        rows_per_cell = n_rows / max(binned.columns["count"][plan.listed].mean(), 1)
        worth_seeking = min(int(_CELLS_PER_SEEK * rows_per_cell), -(-n_rows // thread_pool.size))
        job.first_tile, job.task_rows = len(slotted), max(_TASK_ROWS, worth_seeking)
        job.n_row_tasks = -(-n_rows // job.task_rows)
        thread_pool.run(_fill_lists, job, n_listed * job.n_row_tasks)
        counts = tiles.row_starts
        tiles.row_starts = np.cumsum(counts, out=space.zeros(len(counts), np.int64))
        tiles.listed_cells = space.zeros(tiles.row_starts[-1] + LIST_PADDING, np.uint32)
        tiles.row_starts -= counts
        thread_pool.run(_fill_lists, job, n_listed * job.n_row_tasks)
    return tiles


def shape_of(binned: BinnedTable) -> tuple[Any, ...]:
    """Tables of one shape can follow the same plan, if it has no lists. Only their cuts differ."""
    cuts = binned.cuts
    return binned.n_rows, binned.columns.tobytes(), cuts.starts.tobytes(), cuts.categorical.tobytes()


def with_cuts(plan: Plan, cuts: F32) -> Plan:
    return plan.replaced(layout=plan.layout.replaced(cuts=cuts))


def _plan_for(binned: BinnedTable) -> Plan:
    """Searches, folds and bootstraps fit many small tables of one shape, which need only one plan."""
    if binned.n_rows > _TASK_ROWS or binned.n_columns > _MOST_REMEMBERED_COLUMNS or binned.communicator:
        return make_plan(binned)
    shape = shape_of(binned)
    for known_shape, plan in _recent_plans.copy():
        if known_shape == shape:
            return with_cuts(plan, binned.cuts.values)
    plan = make_plan(binned)
    if not len(plan.listed):
        _recent_plans.append((shape, with_cuts(plan, EMPTY)))
    return plan


def tiles_of(binned: BinnedTable, thread_pool: ThreadPool) -> Tiles:
    """The table's tiles, built once and kept with it."""
    if "tiles" not in binned.derived:
        binned.derived["tiles"] = fill_tiles(_plan_for(binned), binned, thread_pool)
    return binned.derived["tiles"]
