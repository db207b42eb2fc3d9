"""Turning rows into tiles: columns of one byte a row, binned against the model's own thresholds.

A feature's thresholds are cut into pages of 255, and a page gives a column for each way that its splits send
missing values: they get the lowest or the highest byte. Each 128 codes of a categorical feature give two
columns, which hold the byte and the bit of a set that the code has. Its keys follow, four columns wide.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.binning.cuts import starts_of
from hornbeam.model.forest import owners_of
from hornbeam.predict.rows import Rows
from hornbeam.predict.splits import (
    HIGHEST_KEY,
    KEYS,
    LOWEST_KEY,
    PAGE_BITS,
    SLOT,
    THRESHOLD,
    Splits,
    category_key,
)
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.lookups import REGISTER_BYTES, TABLE_PADDING, look_up
from hornbeam.runtime.sorting import ordered_bits
from hornbeam.runtime.spans import F32, I32, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import convert, load, minimum, splat, store, where

STRIP = REGISTER_BYTES  # rows that fill one register with bytes
TILE = 8 * STRIP  # rows of a tile: enough registers to hide the latency of a comparison

_PAGE_THRESHOLDS = 255
I8 = Annotated[Any, np.dtype(np.int8)]

# Columns are given by their first byte in the tile, and are -1 when no split wants them.
_PAGE = np.dtype([(name, np.int32) for name in ("place", "table", "levels", "missing_right", "missing_left")])
_CODES = np.dtype([(name, np.int32) for name in ("place", "n_pages", "first_column", "key_column")])


class TilePlan(Struct):
    size: int  # of a tile, in bytes
    pages: Annotated[Any, _PAGE]
    tables: I32  # per page, its thresholds as a search tree: level `d` starts at `2**d`
    codes: Annotated[Any, _CODES]
    steps: I32  # the splits, with slots and thresholds that suit a tile
    set_columns: I32  # per feature in use, the first column of its codes


def plan_tiles(splits: Splits) -> TilePlan:
    steps = splits.steps.copy()
    is_numeric = steps[:, SLOT] >= 0
    numeric, categorical = np.flatnonzero(is_numeric), np.flatnonzero(~is_numeric)
    pages, tables, end = _plan_thresholds(steps, numeric, len(splits.features))

    places = ~steps[categorical, SLOT] // KEYS
    n_pages = np.full(len(splits.features), -1, np.int32)
    np.maximum.at(n_pages, places, np.maximum(splits.sets[steps[categorical, THRESHOLD]], 0) // PAGE_BITS)
    starts = end + TILE * starts_of(np.where(n_pages >= 0, 2 * n_pages + 4, 0))
    set_columns, key_columns = starts[:-1], starts[1:] - 4 * TILE
    steps[categorical, SLOT] = ~(key_columns[places] // 4)
    coded = np.flatnonzero(n_pages >= 0)
    codes = np.empty(len(coded), _CODES)
    codes["place"], codes["n_pages"] = coded, n_pages[coded]
    codes["first_column"], codes["key_column"] = set_columns[coded], key_columns[coded]
    return TilePlan(
        size=max(int(starts[-1]), TILE),
        pages=pages,
        tables=tables,
        codes=codes,
        steps=steps,
        set_columns=set_columns.astype(np.int32),
    )


def _plan_thresholds(steps: I32, numeric: Any, n_places: int) -> tuple[Any, I32, int]:
    """Rewrite the numeric `steps`. Return their pages, their search trees and the bytes of their columns."""
    places, sides = np.divmod(steps[numeric, SLOT].astype(np.int64), KEYS)
    wanted = (places << 32) + steps[numeric, THRESHOLD] - LOWEST_KEY
    distinct, which = np.unique(wanted, return_inverse=True)
    owners = distinct >> 32
    ranks = (
        np.arange(len(distinct)) - starts_of(np.bincount(owners, minlength=n_places))[owners]
    ) % _PAGE_THRESHOLDS
    page_starts = np.append(np.flatnonzero(ranks == 0), len(distinct))
    page_of = owners_of(page_starts)
    levels = np.frexp(np.diff(page_starts))[1].astype(np.int64)

    # In a complete search tree, the lowest set bit of a value's rank tells its height.
    table_starts = starts_of(1 << levels)
    tables = np.full(table_starts[-1] + TABLE_PADDING, HIGHEST_KEY, np.int32)
    ordinals = ranks + 1
    positions = (ordinals + (1 << levels[page_of])) // (2 * (ordinals & -ordinals))
    tables[table_starts[page_of] + positions] = (distinct & 0xFFFFFFFF) + LOWEST_KEY

    sided = 2 * page_of[which] + sides
    is_wanted = np.bincount(sided, minlength=2 * len(levels)) > 0
    columns = np.where(is_wanted, TILE * (np.cumsum(is_wanted) - 1), -1)
    steps[numeric, SLOT], steps[numeric, THRESHOLD] = columns[sided], ordinals[which] - 128

    pages = np.empty(len(levels), _PAGE)
    pages["place"], pages["table"], pages["levels"] = owners[page_starts[:-1]], table_starts[:-1], levels
    pages["missing_right"], pages["missing_left"] = columns[0::2], columns[1::2]
    return pages, tables, TILE * int(is_wanted.sum())


@inline
def _stage_dense(rows: Rows, start: int, count: int, features: I32, staged: F32) -> None:
    values, row_stride, column_stride = rows.values, rows.row_stride, rows.column_stride
    for place in range(len(features)):
        first = start * row_stride + features[place] * column_stride
        for row in range(count):
            staged[place * STRIP + row] = values[first + row * row_stride]


@inline
def _stage_sparse(rows: Rows, start: int, count: int, features: I32, places: I32, staged: F32) -> None:
    values, row_starts, columns, absent = rows.values, rows.row_starts, rows.columns, rows.absent
    for place in range(len(features)):
        store(staged, place * STRIP, splat(absent[features[place]], STRIP))
    for row in range(count):
        for cell in range(row_starts[start + row], row_starts[start + row + 1]):
            column = columns[cell]
            if column < len(places) and places[column] >= 0:
                staged[places[column] * STRIP + row] = values[cell]


@inline
def _bin_numbers(plan: TilePlan, staged: F32, strip: I8) -> None:
    pages, tables = plan.pages, plan.tables
    for index in range(len(pages)):
        page = pages[index]
        values = load(staged, page.place * STRIP, STRIP)
        keys, bins = ordered_bits(values), splat(np.int32(0), STRIP)
        for level in range(page.levels):
            is_above = keys >= look_up(tables, page.table + (1 << level), level, bins)
            bins = where(is_above, bins + bins + 1, bins + bins)
        # Bytes are signed because AVX2 compares no others.
        bins -= 128
        if page.missing_right >= 0:
            store(strip, page.missing_right, convert(where(values == values, bins, 127), np.int8))
        if page.missing_left >= 0:
            store(strip, page.missing_left, convert(where(values == values, bins, -128), np.int8))


@inline
def _bin_categories(plan: TilePlan, staged: F32, tile: I8, row: int) -> None:
    for index in range(len(plan.codes)):
        codes = plan.codes[index]
        keys = category_key(load(staged, codes.place * STRIP, STRIP))
        store(view(tile, np.int32), codes.key_column // 4 + row, keys)
        byte, bit = convert((keys >> 3) & 15, np.int8), convert(1 << (keys & 7), np.int8)
        page_of_key = convert(minimum(keys >> 7, 127), np.int8)
        for page in range(codes.n_pages):
            column = codes.first_column + 2 * TILE * page + row
            store(tile, column, byte)
            store(tile, column + TILE, where(page_of_key == page, bit, 0))


@kernel
def fill_tile(
    plan: TilePlan, splits: Splits, rows: Rows, start: int, count: int, staged: F32, tile: I8
) -> None:
    """Bin `count` rows from `start` on. `staged` is scratch for a strip of each feature in use."""
    for row in range(0, count, STRIP):
        size = minimum(count - row, STRIP)
        if len(rows.row_starts):
            _stage_sparse(rows, start + row, size, splits.features, splits.places, staged)
        else:
            _stage_dense(rows, start + row, size, splits.features, staged)
        _bin_numbers(plan, staged, tile[row:])
        _bin_categories(plan, staged, tile, row)
