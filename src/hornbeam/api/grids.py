"""Grids for partial dependence: a column's values as the user writes them and as the model reads them."""

import datetime
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hornbeam.data.ingest import read_for
from hornbeam.data.schema import NAIVE, TIME, Schema
from hornbeam.data.table import DenseTable, Table, locate_cells, with_own_values, with_stored_zeros
from hornbeam.runtime.spans import F32


class Axis(NamedTuple):
    shown: np.ndarray
    cells: F32


def column_cells(table: Table, column: int) -> F32:
    if isinstance(table, DenseTable):
        return table.values[:, column].copy()
    index, rows = locate_cells(table, [column])[column]
    cells = np.full(table.n_rows, table.absent[column], np.float32)
    cells[rows] = table.values[index]
    return cells


def default_axis(schema: Schema, cells: F32, column: int, size: int) -> Axis:
    """A column's distinct values, or `size` of them: quantiles, or the most frequent categories."""
    is_valid = np.isfinite(cells)
    if categories := schema.categories.get(column):
        is_valid &= (cells >= 0) & (cells < len(categories.values))
    ordered = np.sort(cells[is_valid])
    if not len(ordered):
        raise ValueError(f"Feature {schema.describe([column])} has no values in `X`, so it needs a `grid`.")
    is_first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    cells = ordered[is_first]
    if len(cells) > size and schema.categorical[column]:
        counts = np.diff(np.flatnonzero(is_first), append=len(ordered))
        cells = cells[np.sort(np.argsort(-counts, kind="stable")[:size])]
    elif len(cells) > size:
        cells = np.unique(ordered[np.linspace(1, len(ordered), size).round().astype(np.int64) - 1])
    return Axis(_as_written(schema, column, cells), cells)


def _as_written(schema: Schema, column: int, cells: F32) -> np.ndarray:
    if categories := schema.categories.get(column):
        values = [categories.values[int(code)] for code in cells]
        return np.array(values, categories.dtype if categories.are_integers else object)
    numbers = cells.astype(np.float64) + schema.offsets.get(column, 0)
    if schema.kinds[column] != TIME:
        return numbers
    kind, microseconds = schema.time_kinds.get(column, NAIVE).name, np.rint(numbers * 1e6).astype(np.int64)
    times = microseconds.view("m8[us]" if kind == "duration" else "M8[us]")
    return (
        np.array([each.replace(tzinfo=datetime.UTC) for each in times.tolist()]) if kind == "zoned" else times
    )


def read_axis(schema: Schema, column: int, values: Any, missing: float | None) -> Axis:
    """The user's own values, read as they would be in a column of `X`."""
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"The grid for feature {schema.describe([column])} must be a list of values.")
    name = schema.names[column] if schema.names else str(column)
    facts: dict[str, Any] = {
        field: {0: by_feature[column]} if column in (by_feature := getattr(schema, field)) else {}
        for field in ("categories", "offsets", "time_kinds", "date_formats")
    }
    seen = None if schema.seen is None else schema.seen[[column]]
    alone = replace(
        schema, kinds=schema.kinds[[column]], names=(name,), feature_types=None, seen=seen, **facts
    )
    given = list(values)
    cells = read_for(alone, [{name: each} for each in given], missing).values.ravel()
    if alone.categories:
        for each, code in zip(given, cells, strict=True):
            if np.isnan(code) and isinstance(each, str | int | np.integer):
                raise ValueError(f"Feature {schema.describe([column])} has no category {each!r}.")
    return Axis(np.array(given, object) if alone.categories else np.asarray(values), cells)


def with_columns(table: Table, columns: list[int], cells: F32) -> Table:
    """A copy in which every row has these cells in these columns."""
    table = with_own_values(table) if isinstance(table, DenseTable) else with_stored_zeros(table, columns)
    for (index, _), cell in zip(locate_cells(table, columns).values(), cells, strict=True):
        table.values[index] = cell
    return table
