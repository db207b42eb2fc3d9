"""An Auto model for the ONNX exporter. Each derived feature is computed as in `features.py`, bit for bit."""

import calendar
import datetime
import functools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.auto.features import FURTHEST, PARTS, Features
from hornbeam.auto.generated import GRID, LIMIT, Generated
from hornbeam.auto.solution import AutoModel
from hornbeam.auto.target_encoding import TargetEncoding
from hornbeam.data.categories import MAX_CATEGORIES
from hornbeam.data.zones import DATETIME_RANGE, DAY, utc_offsets, zone_of
from hornbeam.errors import XGBoostError
from hornbeam.onnx.columns import Columns
from hornbeam.onnx.graph import Tensor, side_by_side
from hornbeam.onnx.pipeline import Pipeline, base_margin_input
from hornbeam.runtime.spans import F64

_CYCLE = 146_097  # the days of 400 years, after which dates and weekdays repeat
_SINCE_CYCLE_START = 719_468  # the days from 1 March of year 0 to 1970
# No clock changed before 1800. From 2100 on, every zone follows a yearly rule, if any.
_FIRST_CHANGE, _RULES_START = -62_091 * DAY, 47_482 * DAY
_DAYS_UNDER_RULES = 16  # fewer than lie between two changes
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}

# It computes some of a group's features, given their ascending positions in the group.
_Compute = Callable[[Columns, list[int]], Tensor]


def auto_pipeline(model: AutoModel, classes: NDArray[Any] | None) -> Pipeline:
    snapshot = model.booster.learner.snapshot
    width = 1 if classes is None else len(model.intercept)  # quantiles share one offset
    return Pipeline(
        columns=model.features.columns,
        derive=partial(derive, model.features),
        forest=snapshot.model.forest,
        intercept=model.intercept,
        base_margin=base_margin_input(width) if snapshot.model.trained_with_base_margin else None,
        objective=snapshot.objective,
        is_multiclass=snapshot.model.num_class > 1,
        classes=classes,
        dtype=np.float64,
    )


def _groups(features: Features) -> Iterator[tuple[int, _Compute]]:
    """The derived features in order, as the size of each group and the way to compute it."""
    for column in features.columns.times:
        yield len(PARTS), partial(_calendar_parts, features, column)
    for encoding in features.encodings:
        yield encoding.table.shape[1], partial(_encoded, encoding)
    if generated := features.generated:
        yield len(generated.operations), partial(_operations, generated)
        yield generated.weights.shape[1], partial(_projections, generated)


def derive(features: Features, columns: Columns, wanted: Sequence[int]) -> Tensor:
    blocks, start = [], features.columns.n_features
    for size, compute in _groups(features):
        if chosen := [each - start for each in wanted if start <= each < start + size]:
            blocks.append(compute(columns, chosen))
        start += size
    if start != len(features):
        raise XGBoostError(
            "This model cannot be exported to ONNX: it has an unknown kind of derived feature."
        )
    return side_by_side(blocks)


def _encoded(encoding: TargetEncoding, columns: Columns, chosen: list[int]) -> Tensor:
    parts = []
    for column in encoding.columns:
        codes = columns.read_rounded([column])
        parts.append(codes.where((codes >= 0) & (codes < MAX_CATEGORIES), -1).cast(np.int64) + 1)
    keys = functools.reduce(lambda first, second: first * (MAX_CATEGORIES + 1) + second, parts)
    rows = keys.as_vector().look_up(encoding.keys, np.arange(len(encoding.keys)))
    return rows.take_from(np.pad(encoding.table[:, chosen], [(0, 1), (0, 0)]))  # -1 takes the row of zeros


def _operations(generated: Generated, columns: Columns, chosen: list[int]) -> Tensor:
    """All of one operator are computed together, and then put back in order."""
    operations = [generated.operations[each] for each in chosen]
    sources, places = np.unique([(each.left, each.right) for each in operations], return_inverse=True)
    values, (left, right) = columns.read_rounded(sources.tolist()), places.reshape(-1, 2).T
    operators, factors = (
        np.array([each.operator for each in operations]),
        np.array([each.factor for each in operations]),
    )
    groups = {name: np.flatnonzero(operators == name) for name in np.unique(operators).tolist()}
    blocks = [
        values.columns(left[at]).apply(_OPERATORS[name], values.columns(right[at]) * factors[at])
        for name, at in groups.items()
    ]
    found = side_by_side(blocks).columns(np.argsort(np.concatenate(list(groups.values()))))
    return found.where(abs(found) < np.inf, np.nan)


def _projections(generated: Generated, columns: Columns, chosen: list[int]) -> Tensor:
    values = columns.read_rounded(generated.columns.tolist()).cast(np.float64)
    scores = (values - generated.centres) * generated.scales
    steps = (scores.where(scores.equals(scores), 0).apply("Clip", -LIMIT, LIMIT) * GRID).apply("Round")
    return steps.apply("MatMul", generated.weights[:, chosen] / GRID).cast(np.float32)


def _calendar_parts(features: Features, column: int, columns: Columns, chosen: list[int]) -> Tensor:
    seconds = columns.read_rounded([column]).cast(np.float64) + features.columns.offsets.get(column, 0.0)
    is_known = abs(seconds) < FURTHEST
    seconds = seconds.where(is_known, 0)
    if (zone := zone_of(features.columns, column)) is not None:
        seconds = seconds + _utc_offsets(seconds, zone)
    whole = seconds.apply("Floor") // DAY
    days = whole.cast(np.int64)
    dates = functools.cache(lambda: _days_of_month_and_year(days))
    ways: dict[str, Callable[[], Tensor]] = {
        "hour": lambda: (seconds - whole * DAY) / 3600,
        "weekday": lambda: (days + 3) % 7,
        "day of month": lambda: dates()[0],
        "day of year": lambda: dates()[1],
    }
    return side_by_side([ways[PARTS[each]]().cast(np.float32) for each in chosen]).where(is_known, np.nan)


def _days_of_month_and_year(days: Tensor) -> tuple[Tensor, Tensor]:
    """By Hinnant's `civil_from_days`. Years start in March, which puts a leap day at the end."""
    in_cycle = (days + _SINCE_CYCLE_START) % _CYCLE
    year = (in_cycle - in_cycle // 1460 + in_cycle // 36_524 - in_cycle // 146_096) // 365
    since_march = in_cycle - (year * 365 + year // 4 - year // 100)
    dates = np.datetime64("2003-03-01") + np.arange(366)  # a common year, and then a leap day
    of_month, of_year = ((dates - dates.astype(unit)).astype(np.int64) + 1 for unit in ("M8[M]", "M8[Y]"))
    is_leap = year.take_from(np.array([calendar.isleap(each) for each in range(400)]))
    follows_leap_day = is_leap & since_march.take_from(dates < np.datetime64("2004"))
    return since_march.take_from(of_month), since_march.take_from(of_year) + follows_leap_day.cast(np.int64)


def _utc_offsets(seconds: Tensor, zone: datetime.tzinfo) -> Tensor:
    if (fixed := zone.utcoffset(None)) is not None:
        return seconds.graph.constant(fixed.total_seconds())
    instants, offsets = _clock_changes(zone)
    whole = seconds.apply("Clip", *DATETIME_RANGE).apply("Floor")
    cycles = ((whole - _RULES_START) // (_CYCLE * DAY)).apply("Max", 0.0)
    return (whole - cycles * (_CYCLE * DAY)).count_up_to(instants).take_from(offsets)


@functools.lru_cache(16)
def _clock_changes(zone: datetime.tzinfo) -> tuple[F64, F64]:
    """When the zone's offset changes, up to a whole cycle of its rule, and the offsets before and after.

    `zoneinfo` does not list the changes, so they are found by bisection.
    """
    under_rules = np.arange(0, _CYCLE + _DAYS_UNDER_RULES, _DAYS_UNDER_RULES) * DAY + _RULES_START
    probes = np.append(np.arange(_FIRST_CHANGE, _RULES_START, DAY), under_rules).astype(np.float64)
    offsets = utc_offsets(probes, zone)
    changes = np.flatnonzero(np.diff(offsets))
    before, after = probes[changes], probes[changes + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        has_changed = utc_offsets(middle, zone) != offsets[changes]
        before, after = np.where(has_changed, before, middle), np.where(has_changed, middle, after)
    return after, np.append(offsets[:1], offsets[changes + 1])
