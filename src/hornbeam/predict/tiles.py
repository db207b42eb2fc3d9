"""Turning rows into tiles: columns of one byte a row, binned against the model's own thresholds.

A numeric feature's thresholds are cut into chunks of 255. A chunk gives a column for each way that its splits
send missing values, which get the lowest or the highest byte. Every 128 codes of a categorical feature give
two columns, which say in which byte and bit of a bitset to find the row's code. The feature's keys follow,
four columns wide.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.data.table import starts_of
from hornbeam.model.forest import owners_of
from hornbeam.predict.rows import Rows
from hornbeam.predict.splits import (
    CHUNK_BITS,
    HIGHEST_KEY,
    KEY_INDEX,
    KEYS,
    LOWEST_KEY,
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

_CHUNK_THRESHOLDS = 255
I8 = Annotated[Any, np.dtype(np.int8)]

# Columns are given by their first byte in the tile, and are -1 when no split wants them.
_CHUNK = np.dtype(
    [(name, np.int32) for name in ("place", "table", "levels", "missing_right", "missing_left")]
)
_CODES = np.dtype([(name, np.int32) for name in ("place", "n_chunks", "first_column", "key_column")])


class TilePlan(Struct):
    size: int  # of a tile, in bytes
    n_numeric_columns: int  # they come first
    chunks: Annotated[Any, _CHUNK]
    tables: I32  # per chunk, its thresholds as a search tree: level `d` starts at `2**d`
    codes: Annotated[Any, _CODES]
    records: I32  # the splits, with key indices and thresholds that refer to a tile
    set_columns: I32  # per feature in use, the first column of its codes


def plan_tiles(splits: Splits) -> TilePlan:
    records = splits.records.copy()
    is_numeric = records[:, KEY_INDEX] >= 0
    numeric, categorical = np.flatnonzero(is_numeric), np.flatnonzero(~is_numeric)
    chunks, tables, end = _plan_thresholds(records, numeric, len(splits.features))

    places = ~records[categorical, KEY_INDEX] // KEYS
    n_chunks = np.full(len(splits.features), -1, np.int32)
    np.maximum.at(n_chunks, places, np.maximum(splits.sets[records[categorical, THRESHOLD]], 0) // CHUNK_BITS)
    starts = end + TILE * starts_of(np.where(n_chunks >= 0, 2 * n_chunks + 4, 0))
    set_columns, key_columns = starts[:-1], starts[1:] - 4 * TILE
    records[categorical, KEY_INDEX] = ~(key_columns[places] // 4)
    coded = np.flatnonzero(n_chunks >= 0)
    codes = np.empty(len(coded), _CODES)
    codes["place"], codes["n_chunks"] = coded, n_chunks[coded]
    codes["first_column"], codes["key_column"] = set_columns[coded], key_columns[coded]
    return TilePlan(
        size=max(int(starts[-1]), TILE),
        n_numeric_columns=end // TILE,
        chunks=chunks,
        tables=tables,
        codes=codes,
        records=records,
        set_columns=set_columns.astype(np.int32),
    )


def _plan_thresholds(records: I32, numeric: Any, n_places: int) -> tuple[Any, I32, int]:
    """Rewrite the numeric `records`. Return their chunks, search trees, and the bytes of their columns."""
    places, sides = np.divmod(records[numeric, KEY_INDEX].astype(np.int64), KEYS)
    wanted = (places << 32) + records[numeric, THRESHOLD] - LOWEST_KEY
    distinct, which = np.unique(wanted, return_inverse=True)
    owners = distinct >> 32
    feature_starts = starts_of(np.bincount(owners, minlength=n_places))
    ranks = (np.arange(len(distinct)) - feature_starts[owners]) % _CHUNK_THRESHOLDS
    chunk_starts = np.append(np.flatnonzero(ranks == 0), [len(distinct)])
    chunk_of = owners_of(chunk_starts)
    levels = np.frexp(np.diff(chunk_starts))[1].astype(np.int64)

    # The search trees have Eytzinger's layout, where the lowest set bit of a value's rank tells its height.
    table_starts = starts_of(1 << levels)
    tables = np.full(table_starts[-1] + TABLE_PADDING, HIGHEST_KEY, np.int32)
    ordinals = ranks + 1
    positions = (ordinals + (1 << levels[chunk_of])) // (2 * (ordinals & -ordinals))
    tables[table_starts[chunk_of] + positions] = (distinct & 0xFFFFFFFF) + LOWEST_KEY

    sided = 2 * chunk_of[which] + sides
    is_wanted = np.bincount(sided, minlength=2 * len(levels)) > 0
    columns = np.where(is_wanted, TILE * (np.cumsum(is_wanted) - 1), -1)
    records[numeric, KEY_INDEX], records[numeric, THRESHOLD] = columns[sided], ordinals[which] - 128

    chunks = np.empty(len(levels), _CHUNK)
    chunks["place"], chunks["table"], chunks["levels"] = owners[chunk_starts[:-1]], table_starts[:-1], levels
    chunks["missing_right"], chunks["missing_left"] = columns[0::2], columns[1::2]
    return chunks, tables, TILE * int(is_wanted.sum())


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
    chunks, tables = plan.chunks, plan.tables
    for index in range(len(chunks)):
        chunk = chunks[index]
        values = load(staged, chunk.place * STRIP, STRIP)
        keys, bins = ordered_bits(values), splat(np.int32(0), STRIP)
        for level in range(chunk.levels):
            is_above = keys >= look_up(tables, chunk.table + (1 << level), level, bins)
            bins = where(is_above, bins + bins + 1, bins + bins)
        # Bytes are signed because AVX2 compares no others.
        bins -= 128
        if chunk.missing_right >= 0:
            store(strip, chunk.missing_right, convert(where(values == values, bins, 127), np.int8))
        if chunk.missing_left >= 0:
            store(strip, chunk.missing_left, convert(where(values == values, bins, -128), np.int8))


@inline
def _bin_categories(plan: TilePlan, staged: F32, tile: I8, row: int) -> None:
    for index in range(len(plan.codes)):
        codes = plan.codes[index]
        keys = category_key(load(staged, codes.place * STRIP, STRIP))
        store(view(tile, np.int32), codes.key_column // 4 + row, keys)
        byte, bit = convert((keys >> 3) & 15, np.int8), convert(1 << (keys & 7), np.int8)
        chunk_of_key = convert(minimum(keys >> 7, 127), np.int8)
        for chunk in range(codes.n_chunks):
            column = codes.first_column + 2 * TILE * chunk + row
            store(tile, column, byte)
            store(tile, column + TILE, where(chunk_of_key == chunk, bit, 0))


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
