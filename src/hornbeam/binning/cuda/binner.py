"""Binning on a GPU, with the CPU's quantile sketch and so the same cuts."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.binning.binned import COLUMN, DATA_PADDING, Codes
from hornbeam.binning.binner import bins_like, complete_cuts, describe_columns, place_columns
from hornbeam.binning.cuda.binned import DeviceBinnedTable
from hornbeam.binning.cuts import Cuts
from hornbeam.binning.encode import category_bin
from hornbeam.binning.quantiles import FINDING, Findings, conclude_pass, usable_bins
from hornbeam.binning.sketch import (
    LINK,
    TALLY,
    Sketches,
    begin_sketch,
    child_bucket,
    empty_tallies,
    key_of,
    make_sketches,
    root_bucket,
    sketch_capacity,
)
from hornbeam.data.cuda.table import DeviceTable, Grid, cell_at, share_of
from hornbeam.data.meta_info import whole_scale, whole_weights
from hornbeam.data.table import DenseTable, Table, ragged_positions
from hornbeam.runtime.communicator import ALONE
from hornbeam.runtime.cuda.device import Device
from hornbeam.runtime.cuda.language import (
    add_to,
    barrier,
    first_item,
    item_stride,
    lower_to,
    n_threads,
    raise_to,
)
from hornbeam.runtime.cuda.tasks import device_task
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.spans import F32, I64, U8, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import where

_SKETCH_BYTES = 4 << 30  # of the columns whose quantiles are sought together
_MOST_BINS = 2**16 - 2  # so that codes fit two bytes, with one for missing values and one for unknown ones


class _Search(Struct):
    """The search for cuts in a block of columns. Column `c` of the block uses sketch `c`."""

    grid: Grid
    cells: F32
    weights: I64
    sketches: Sketches
    findings: Annotated[Any, FINDING]
    max_bin: int
    cuts: F32  # columns by `max_bin`
    is_first: bool = True


@inline
def _report(tallies: Any, bucket: int, weight: int, low: int, high: int) -> None:
    tally = part(tallies, bucket, 1)
    if weight:
        add_to(view(tally, np.int64), 0, weight)
    if low < tally[0].low:  # reading first avoids nearly all the atomic updates
        lower_to(view(tally, np.uint32), 2, low)
    if high > tally[0].high:
        raise_to(view(tally, np.uint32), 3, high)


@device_task(resident=4)
def _count(job: _Search, block: int, thread: int) -> None:
    grid, sketches, n_columns = job.grid, job.sketches, len(job.findings)
    first_column, column_step, first_row, row_step = share_of(n_columns, block, thread)
    for column in range(first_column, n_columns, column_step):
        if job.findings[column].n_cuts >= 0 or first_row >= grid.n_rows:
            continue
        state, links = sketches.states[column], part(sketches.links, column, sketches.capacity)
        tallies, depth = part(sketches.tallies, column, sketches.capacity), state.depth
        root_shift = state.root_shift
        last_key, last_bucket, pending = -1, 0, 0  # a run of one value is reported once
        for row in range(first_row, grid.n_rows, row_step):
            key: Any = np.int64(key_of(job.cells[cell_at(grid, row, column)]))
            weight = job.weights[row] if len(job.weights) else 1
            bucket = root_bucket(key, weight, root_shift)
            for _ in range(depth):
                bucket = child_bucket(links[bucket], key)
            if last_key >= 0 and (key != last_key or bucket != last_bucket):
                _report(tallies, last_bucket, pending, last_key, last_key)
                pending = 0
            last_key, last_bucket, pending = key, bucket, pending + weight
        _report(tallies, last_bucket, pending, last_key, last_key)


@device_task(threads=128)
def _advance(job: _Search, column: int, thread: int) -> None:
    sketches, finding = job.sketches, job.findings[column]
    if thread == 0 and job.is_first:
        begin_sketch(sketches, column, job.grid.n_rows, job.max_bin)
    elif thread == 0 and finding.n_cuts < 0:
        conclude_pass(sketches, column, finding, False, job.max_bin, part(job.cuts, column, job.max_bin))
    barrier()
    tallies = part(sketches.tallies, column, sketches.capacity)
    for bucket in range(thread, sketches.states[column].n_buckets, n_threads()):
        empty_tallies(part(tallies, bucket, 1))


def _find(table: DeviceTable, wants_cuts: NDArray[np.bool_], weights: F32 | None, max_bin: int) -> Findings:
    device, max_bin = table.device, usable_bins(max_bin, table.n_rows)
    column_bytes = sketch_capacity(max_bin) * (TALLY.itemsize + LINK.itemsize + 8)
    width = min(max(min(_SKETCH_BYTES, device.free_bytes() // 2) // column_bytes, 1), table.n_columns)
    job = _Search(
        grid=table.grid,
        cells=EMPTY,
        weights=EMPTY
        if weights is None
        else device.upload(whole_weights(weights, whole_scale(weights, ALONE))),
        sketches=make_sketches(width, max_bin, device.empty),
        findings=EMPTY,
        max_bin=max_bin,
        cuts=device.empty(width * max_bin, np.float32),
    )
    count, advance = device.bind(_count, job), device.bind(_advance, job)
    findings, inner_cuts = np.zeros(table.n_columns, FINDING), []
    findings["wants_cuts"], findings["n_cuts"] = wants_cuts, -1
    for first in range(0, table.n_columns, width):
        found = findings[first : first + width]
        job.cells, job.is_first = table.cells.view(np.float32)[first * table.grid.column_stride :], True
        job.findings = on_device = device.upload(found)
        advance(len(found))
        job.is_first = False
        while (found["n_cuts"] < 0).any():
            count(device.blocks_for(_count, table.n_rows * len(found)))
            advance(len(found))
            on_device.get(found)
        positions = ragged_positions(np.arange(len(found)) * max_bin, found["n_cuts"])
        inner_cuts.append(job.cuts.get()[positions])  # type: ignore[attr-defined]
    return Findings(findings, np.concatenate(inner_cuts))


class _Encoding(Struct):
    grid: Grid
    cells: F32
    categorical: U8
    cut_starts: I64
    cuts: F32
    codes: Codes


@inline
def _count_at_most(cuts: F32, value: Any) -> int:
    low, count = 0, len(cuts)
    while count:
        half = count >> 1
        is_above = cuts[low + half] <= value
        low, count = where(is_above, low + half + 1, low), where(is_above, count - half - 1, half)
    return low


@device_task(resident=4)
def _encode(job: _Encoding, block: int, thread: int) -> None:
    grid, codes = job.grid, job.codes
    for row in range(first_item(block, thread), grid.n_rows, item_stride()):
        for feature in range(grid.n_columns):
            column, value = codes.columns[feature], job.cells[cell_at(grid, row, feature)]
            last_bin = column.n_codes - column.has_missing - 1
            if job.categorical[feature]:
                found = category_bin(value, last_bin)
            else:
                found = _count_at_most(job.cuts[job.cut_starts[feature] :][:last_bin], value)
            code = where(value == value, found + column.has_missing, 0)
            if column.width == 1:
                codes.data[column.offset + row] = code
            else:
                view(codes.data[column.offset :], np.uint16)[row] = code


def _encoded(table: DeviceTable, cuts: Cuts, n_bins: I64, findings: Findings) -> DeviceBinnedTable:
    device, columns = table.device, np.zeros(table.n_columns, COLUMN)
    describe_columns(columns, n_bins, findings.columns["has_missing"], table.n_rows)
    data = device.zeros(place_columns(columns, 0) + DATA_PADDING, np.uint8)
    job = _Encoding(
        grid=table.grid,
        cells=table.cells,
        categorical=device.upload(cuts.categorical.view(np.uint8)),
        cut_starts=device.upload(cuts.starts),
        cuts=device.upload(cuts.values),
        codes=Codes(n_rows=table.n_rows, columns=device.upload(columns), data=data),
    )
    device.run(_encode, job, device.blocks_for(_encode, table.n_rows))
    device.wait()  # the table may be the caller's own array
    return DeviceBinnedTable(cuts, columns, job.codes)


def _placed(table: Table, device: Device | None) -> DeviceTable | None:
    """The table on the device, or None if it is sparse, empty, or would leave no room for training."""
    if not isinstance(table, DenseTable) or not table.n_rows or not table.n_columns:
        return None
    if isinstance(table, DeviceTable) and device in (None, table.device):
        return table
    assert device is not None
    return DeviceTable.uploaded(table, device) if 2 * table.values.nbytes < device.free_bytes() else None


def bin_on_device(
    given: Table, device: Device | None, categorical: NDArray[np.bool_], weights: F32 | None, max_bin: int
) -> DeviceBinnedTable | None:
    """Bin on `device`, or else on the table's own GPU. The result is None if the CPU must do it."""
    if min(max_bin, given.n_rows) > _MOST_BINS or (table := _placed(given, device)) is None:
        return None
    categorical = np.ascontiguousarray(categorical, np.bool_)
    findings = _find(table, ~categorical, weights, max_bin)
    if findings.columns["maximum"][categorical].max(initial=0) >= _MOST_BINS:
        return None
    cuts = complete_cuts(findings, categorical, max_bin, lambda column, n_codes: np.arange(n_codes))
    return _encoded(table, cuts, cuts.bin_counts, findings)


def bin_like_on_device(given: Table, device: Device | None, cuts: Cuts) -> DeviceBinnedTable | None:
    last_codes = cuts.values[cuts.starts[1:] - 1][cuts.categorical]
    if (cuts.bin_counts > _MOST_BINS).any() or (last_codes > _MOST_BINS).any():
        return None
    if (table := _placed(given, device)) is None:
        return None
    findings = _find(table, np.zeros(table.n_columns, np.bool_), None, min(cuts.max_bin, 256))
    return _encoded(table, cuts, bins_like(cuts, findings), findings)
