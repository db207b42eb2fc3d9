"""How the top columns move each output: the SHAP summary and dependence plots."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.data.schema import DURATION, Schema
from hornbeam.data.table import SparseTable, Table, locate_cells
from hornbeam.report.axes import Axis, without_outliers
from hornbeam.report.charts import Plot, Swarms
from hornbeam.report.explanation import Explanation
from hornbeam.report.subjects import Subject, sample_rows, take_rows
from hornbeam.runtime.spans import F64

_MOST_DOTS = 1000
_SUMMARY_COLUMNS, _DEPENDENCE_COLUMNS, _MOST_LEVELS = 12, 6, 8
_SHADES = np.array([f"shade{each}" for each in range(5)])
_MISSING_STRIP = 0.1  # of the width
_LONGEST_DURATION = 1e8  # seconds


@dataclass(frozen=True)
class Effects:
    output: str
    summary: Swarms
    dependence: list[Plot | Swarms]


@dataclass(frozen=True)
class _Column:
    name: str
    values: F64  # NaN where missing
    shap: F64
    is_categorical: bool
    levels: tuple[Any, ...]  # none if the categories came as codes
    is_date: bool


def effects_on(outputs: Any, subject: Subject, X: Any, explanation: Explanation) -> list[Effects]:
    drawn = sample_rows(len(explanation.rows), _MOST_DOTS)
    rows = take_rows(X, explanation.rows[drawn])
    schema, table = subject.schema, subject.table(rows)
    found = []
    for output in outputs:
        shap = explanation.values[:, output]
        sizes = np.abs(shap).mean(axis=0)
        top = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _SUMMARY_COLUMNS)]
        columns = [
            _Column(
                subject.column_name(at),
                values := _values_of(table, at) + schema.offsets.get(at, 0),
                shap[drawn, position].astype(np.float64),
                bool(schema.categorical[at]),
                schema.categories[at].values if at in schema.categories else (),
                _is_date(schema, at, values),
            )
            for position, at in zip(top, explanation.columns[top].tolist(), strict=True)
        ]
        dependence = [
            _by_level(each) if each.is_categorical else _by_value(each)
            for each in columns[:_DEPENDENCE_COLUMNS]
        ]
        if columns:
            found.append(Effects(explanation.outputs[output], _summary(columns), dependence))
    return found


def _is_date(schema: Schema, column: int, seconds: F64) -> bool:
    if (kind := schema.time_kinds.get(column)) is not None:
        return kind != DURATION
    # Older files do not say which times are durations. Those are seldom years long.
    return column in schema.times and bool((np.abs(seconds) > _LONGEST_DURATION).any())


def _values_of(table: Table, column: int) -> F64:
    values = np.full(table.n_rows, table.absent[column] if isinstance(table, SparseTable) else 0, np.float64)
    index, rows = locate_cells(table, [column])[column]
    values[rows] = table.values[index]
    return values


def _summary(columns: list[_Column]) -> Swarms:
    swarms = Swarms(
        "SHAP summary", Axis.around(np.append([each.shap for each in columns], [0]), "SHAP value")
    )
    for column in columns:
        swarms.add(column.name, column.shap, "unordered" if column.is_categorical else _shades(column.values))
    return swarms


def _shades(values: F64) -> Any:
    """By rank, stretched so that even a column of two values gets both ends of the scale."""
    styles, is_known = np.full(len(values), "unordered"), ~np.isnan(values)
    if is_known.any():
        _, places, counts = np.unique(values[is_known], return_inverse=True, return_counts=True)
        ranks = (counts.cumsum() - counts / 2)[places]  # equal values share their mean rank
        shares = (ranks - ranks.min()) / np.ptp(ranks) if np.ptp(ranks) else np.full(len(ranks), 0.5)
        styles[is_known] = _SHADES.take((shares * len(_SHADES)).astype(np.int64), mode="clip")
    return styles


def _by_value(column: _Column) -> Plot:
    is_missing = np.isnan(column.values)
    x = Axis.around(without_outliers(column.values), is_date=column.is_date)
    plot = Plot(column.name, x, Axis.around(np.append(column.shap, [0]), "SHAP value"))
    shown = column.values.clip(x.low, x.high)
    if is_missing.any():
        strip = _MISSING_STRIP * (x.high - x.low)
        plot.x = replace(plot.x, low=x.low - strip, first_tick=x.low)
        plot.dots(np.full(is_missing.sum(), x.low - strip / 2), column.shap[is_missing], "unordered")
        plot.legend.append(("unordered", "missing"))
    plot.level(0)
    plot.dots(shown, column.shap)
    return plot


def _by_level(column: _Column) -> Swarms:
    swarms = Swarms(column.name, Axis.around(np.append(column.shap, [0]), "SHAP value"))
    is_missing = np.isnan(column.values)
    codes, level_of_row = np.unique(column.values[~is_missing], return_inverse=True)
    influence = np.bincount(level_of_row, np.abs(column.shap[~is_missing]))
    named = codes[np.argsort(-influence, kind="stable")[:_MOST_LEVELS]]
    for code in sorted(named, key=lambda each: -column.shap[column.values == each].mean()):
        name = column.levels[int(code)] if 0 <= code < len(column.levels) else f"{code:.0f}"
        swarms.add(str(name), column.shap[column.values == code])
    if len(codes) > len(named):
        is_other = ~is_missing & ~np.isin(column.values, named)
        swarms.add(f"({len(codes) - len(named):,} more)", column.shap[is_other])
    if is_missing.any():
        swarms.add("(missing or new)", column.shap[is_missing], "unordered")
    return swarms
