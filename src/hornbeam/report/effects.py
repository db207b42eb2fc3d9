"""How the top columns move each output: the SHAP summary, partial dependence and SHAP dependence plots."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.api.grids import column_cells
from hornbeam.data.schema import DURATION, Schema
from hornbeam.report.axes import Axis, without_outliers
from hornbeam.report.charts import Plot, Swarms
from hornbeam.report.explanation import Explanation
from hornbeam.report.mean_predictions import MeanPredictions
from hornbeam.report.subjects import Subject, sample_rows
from hornbeam.runtime.spans import F64

_MOST_DOTS = 1000
_SUMMARY_COLUMNS, _DEPENDENCE_COLUMNS, _MOST_LEVELS = 12, 6, 8
_FEW_VALUES, _RUG_TICKS = 10, 39
_SHADES = np.array([f"shade{each}" for each in range(5)])
_MISSING_STRIP = 0.1  # of the width
_LONGEST_DURATION = 1e8  # seconds


@dataclass(frozen=True)
class Effects:
    output: str
    summary: Swarms
    partial: list[Plot | Swarms]
    dependence: list[Plot | Swarms]


@dataclass(frozen=True)
class _Column:
    number: int
    name: str
    values: F64  # NaN where missing
    shap: F64
    is_categorical: bool
    levels: tuple[Any, ...]  # none if the categories came as codes
    is_date: bool

    def level(self, code: float) -> str:
        return str(self.levels[int(code)]) if 0 <= code < len(self.levels) else f"{code:.0f}"


def effects_on(
    outputs: Any, subject: Subject, X: Any, explanation: Explanation, means: MeanPredictions
) -> list[Effects]:
    drawn = sample_rows(len(explanation.rows), _MOST_DOTS)
    schema, table = subject.schema, subject.table_of_rows(X, explanation.rows[drawn])
    found = []
    for output in outputs:
        shap = explanation.values[:, output]
        sizes = np.abs(shap).mean(axis=0)
        top = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _SUMMARY_COLUMNS)]
        columns = [
            _Column(
                at,
                subject.column_name(at),
                values := column_cells(table, at).astype(np.float64) + schema.offsets.get(at, 0),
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
            partial = _partial(columns[:_DEPENDENCE_COLUMNS], means, output)
            found.append(Effects(explanation.outputs[output], _summary(columns), partial, dependence))
    return found


def _is_date(schema: Schema, column: int, seconds: F64) -> bool:
    if (kind := schema.time_kinds.get(column)) is not None:
        return kind != DURATION
    # Older files do not say which times are durations. Those are seldom years long.
    return column in schema.times and bool((np.abs(seconds) > _LONGEST_DURATION).any())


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


def _plot_over(column: _Column, values: F64, y: Axis, of_missing: F64, style: str) -> Plot:
    """An empty plot, but for a strip on the left with the heights `of_missing`, if there are any."""
    x = Axis.around(values, is_date=column.is_date)
    plot = Plot(column.name, x, y)
    if len(of_missing):
        strip = _MISSING_STRIP * (x.high - x.low)
        plot.x = replace(x, low=x.low - strip, first_tick=x.low)
        plot.dots(np.full(len(of_missing), x.low - strip / 2), of_missing, style)
        plot.legend.append(("unordered", "missing"))
    return plot


def _by_value(column: _Column) -> Plot:
    y, of_missing = (
        Axis.around(np.append(column.shap, [0]), "SHAP value"),
        column.shap[np.isnan(column.values)],
    )
    plot = _plot_over(column, without_outliers(column.values), y, of_missing, "unordered")
    plot.level(0)
    plot.dots(column.values.clip(plot.x.first_tick), column.shap)
    return plot


def _partial(columns: list[_Column], means: MeanPredictions, output: int) -> list[Plot | Swarms]:
    """On one scale, so that a weak effect looks weak."""
    curves = [means.along(each.number) for each in columns]
    scale = Axis.around(np.concatenate([found[:, output] for _, found in curves]), means.title)
    charts: list[Plot | Swarms] = []
    for column, (values, found) in zip(columns, curves, strict=True):
        is_missing, heights = np.isnan(values), found[:, output]
        values, of_missing, heights = values[~is_missing], heights[is_missing], heights[~is_missing]
        if column.is_categorical:
            swarms = Swarms(column.name, scale, "The commonest levels." * (len(values) < len(column.levels)))
            for at in np.argsort(-heights, kind="stable"):
                swarms.point(column.level(values[at]), heights[at])
            for height in of_missing:
                swarms.point("(missing or new)", height, "unordered")
            charts.append(swarms)
            continue
        plot = _plot_over(column, values, scale, of_missing, "unordered large")
        plot.line(values, heights)
        if len(values) <= _FEW_VALUES:
            plot.dots(values, heights, "first large")
        if len(known := column.values[np.isfinite(column.values)]):
            plot.rug(np.quantile(known, np.linspace(0, 1, _RUG_TICKS + 2)[1:-1], method="nearest"))
        charts.append(plot)
    return charts


def _by_level(column: _Column) -> Swarms:
    swarms = Swarms(column.name, Axis.around(np.append(column.shap, [0]), "SHAP value"))
    is_missing = np.isnan(column.values)
    codes, level_of_row = np.unique(column.values[~is_missing], return_inverse=True)
    influence = np.bincount(level_of_row, np.abs(column.shap[~is_missing]))
    named = codes[np.argsort(-influence, kind="stable")[:_MOST_LEVELS]]
    for code in sorted(named, key=lambda each: -column.shap[column.values == each].mean()):
        swarms.add(column.level(code), column.shap[column.values == code])
    if len(codes) > len(named):
        is_other = ~is_missing & ~np.isin(column.values, named)
        swarms.add(f"({len(codes) - len(named):,} more)", column.shap[is_other])
    if is_missing.any():
        swarms.add("(missing or new)", column.shap[is_missing], "unordered")
    return swarms
