"""A dense table whose values are on a GPU."""

import functools
from typing import Any

import numpy as np

from hornbeam.data.categories import MAX_CATEGORIES
from hornbeam.data.column_stats import flags_of
from hornbeam.data.table import DenseTable, OnDevice
from hornbeam.runtime.cuda.device import Device, DeviceArray
from hornbeam.runtime.cuda.language import first_item, item_stride, or_into
from hornbeam.runtime.cuda.tasks import DeviceTask, device_task
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.spans import F32, I32, U8, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import rint, where

# Flags beside those of the column stats: a value that is no valid category code, and one that was rounded.
NOT_CODE, ROUNDED = 1 << 8, 1 << 9


class Grid(Struct):
    """Where the cells of a matrix are. Strides count cells."""

    n_rows: int
    n_columns: int
    row_stride: int
    column_stride: int


@inline
def cell_at(grid: Grid, row: int, column: int) -> int:
    return row * grid.row_stride + column * grid.column_stride


@inline
def share_of(n_columns: int, block: int, thread: int) -> tuple[int, int, int, int]:
    """A thread's first column and its step through the columns, and the same for the rows of each.

    A thread stays in one column for as long as it can, so that it needs few atomic updates.
    """
    item, count = first_item(block, thread), item_stride()
    if count <= n_columns:
        return item, count, 0, 1
    row_step = count // n_columns
    return (
        where(item < row_step * n_columns, item % n_columns, n_columns),
        n_columns,
        item // n_columns,
        row_step,
    )


class _Conversion(Struct):
    grid: Grid
    source: U8
    missing: float
    target: F32  # in C order; if empty, only find the flags
    flags: I32  # by column


@functools.cache
def _conversion(given_as: Any) -> DeviceTask:
    dtype = given_as.type

    @device_task()
    def convert_cells(job: _Conversion, block: int, thread: int) -> None:
        grid, source, marker = job.grid, view(job.source, dtype), np.float32(job.missing)
        first_column, column_step, first_row, row_step = share_of(grid.n_columns, block, thread)
        for column in range(first_column, grid.n_columns, column_step):
            found = 0
            for row in range(first_row, grid.n_rows, row_step):
                given = source[cell_at(grid, row, column)]
                value = where(np.float32(given) == marker, np.float32(np.nan), np.float32(given))
                if len(job.target):
                    job.target[row * grid.n_columns + column] = value
                is_code = (value >= 0) & (value < MAX_CATEGORIES) & (value == rint(value))
                found |= flags_of(value)
                if value == value:
                    is_rounded = (np.float64(value) != np.float64(given)) | (abs(value) >= 2.0**53)
                    found |= where(is_code, 0, NOT_CODE) | where(is_rounded, ROUNDED, 0)
            if found & ~job.flags[column]:
                or_into(job.flags, column, found)

    return convert_cells


def _convert(source: DeviceArray, grid: Grid, missing: float, target: Any) -> I32:
    device, work = source.device, _conversion(source.dtype)
    flags = device.zeros(grid.n_columns, np.int32)
    job = _Conversion(grid=grid, source=source.view(np.uint8), missing=missing, target=target, flags=flags)
    device.run(work, job, device.blocks_for(work, grid.n_rows * grid.n_columns))
    return flags.get()


class DeviceTable(OnDevice):
    """Its `values` are a copy for the host, made when first read and never to be changed."""

    def __init__(self, cells: Any, grid: Grid) -> None:
        self.cells, self.grid, self.device = cells, grid, cells.device

    @classmethod
    def converted(cls, source: DeviceArray, grid: Grid, missing: float) -> "DeviceTable":
        """A float32 copy in C order, with NaN for the marker."""
        shape = grid.n_rows, grid.n_columns
        table = cls(source.device.empty(shape, np.float32), _in_c_order(*shape))
        vars(table)["flags"] = _convert(source, grid, missing, table.cells)
        return table

    @classmethod
    def uploaded(cls, table: DenseTable, device: Device) -> "DeviceTable":
        """Copy `table` to the device, unless it is there already."""
        if isinstance(table, cls) and table.device is device:
            return table
        values, (n_rows, n_columns) = table.values, table.values.shape
        if values.flags.c_contiguous:
            return cls(device.upload(values), _in_c_order(n_rows, n_columns))
        return cls(
            device.upload(values.T),
            Grid(n_rows=n_rows, n_columns=n_columns, row_stride=1, column_stride=n_rows),
        )

    @property
    def n_rows(self) -> int:
        return self.grid.n_rows

    @property
    def n_columns(self) -> int:
        return self.grid.n_columns

    @functools.cached_property
    def flags(self) -> I32:
        """The column stats, with `NOT_CODE` and `ROUNDED`."""
        return _convert(self.cells, self.grid, np.nan, EMPTY)

    @functools.cached_property
    def values(self) -> F32:  # type: ignore[override]
        is_in_order = (self.grid.row_stride, self.grid.column_stride) == (self.n_columns, 1)
        table = self if is_in_order else self.converted(self.cells, self.grid, np.nan)
        return table.cells.view(np.float32)[: self.n_rows * self.n_columns].get().reshape(self.n_rows, -1)

    def may_hold_other_than_codes(self, columns: list[int]) -> bool:
        return bool((self.flags[columns] & NOT_CODE).any())

    def take(self, rows: slice) -> "DeviceTable":
        """A view of these rows."""
        grid, chosen = self.grid, range(self.n_rows)[rows]
        strides = {"row_stride": grid.row_stride * chosen.step, "column_stride": grid.column_stride}
        cells = self.cells.view(np.float32)[chosen.start * grid.row_stride :]
        return DeviceTable(cells, Grid(n_rows=len(chosen), n_columns=grid.n_columns, **strides))

    def __repr__(self) -> str:
        return f"DeviceTable({self.n_rows} by {self.n_columns} on {self.device.name})"

    def __reduce__(self) -> Any:
        return DenseTable, (self.values,)


def _in_c_order(n_rows: int, n_columns: int) -> Grid:
    return Grid(n_rows=n_rows, n_columns=n_columns, row_stride=n_columns, column_stride=1)
