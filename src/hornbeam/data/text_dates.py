"""Turning a table's columns of text into dates, since `pandas.read_csv` leaves dates as text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import dates
from hornbeam.data.dates import DateError, DateFormat, DateOrder, Moment
from hornbeam.data.reading import Reading
from hornbeam.data.schema import DURATION, TIME, Schema, TimeKind
from hornbeam.data.table import with_own_values
from hornbeam.data.translation import recode
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F64, I64


def with_evident_dates(reading: Reading) -> Reading:
    """For training: plain text that holds nothing but dates becomes dates. Declared categories stay."""
    schema, seconds = reading.schema, {}
    formats = {column: format_of_seconds(each) for column, each in reading.exact(schema.times).items()}
    kinds = dict(schema.time_kinds)
    for column, categories in schema.categories.items():
        try:
            moments = {} if categories.declared else _parse(categories.values)
        except DateError:
            continue
        if all(str(each).strip().isdigit() for each in moments):  # numbers kept as text are codes
            continue
        try:
            days = dict.fromkeys(each.day for each in moments.values())
            formats[column] = date_format = dates.infer_format(days, dates.infer_order(days))
            kinds[column] = dates.infer_kind(moments.values(), date_format)
            seconds[column] = _seconds_by_code(categories.values, moments, date_format, kinds[column])
        except DateError as error:
            raise XGBoostError(
                f"Feature {schema.describe([column])} holds dates, but {error}. Convert it first, as with "
                "pandas.to_datetime, or give it a categorical type."
            ) from None
    of_dates = {column: each for column, each in formats.items() if each and kinds.get(column) != DURATION}
    schema = replace(schema, time_kinds=kinds, date_formats=of_dates)
    return _with_seconds(replace(reading, schema=schema), seconds)


def with_required_dates(reading: Reading, model: Schema, order: I64 | None) -> Reading:
    """For scoring: text becomes dates where the `model` has dates. `order` gives each feature's column."""
    schema, seconds = reading.schema, {}
    for feature in model.times:
        if (column := feature if order is None else int(order[feature])) not in schema.categories:
            continue
        values, known = schema.categories[column].values, stored_format(model, feature)
        try:
            moments = _parse(values)
            days = dict.fromkeys(each.day for each in moments.values())
            date_format = known or DateFormat()
            date_format = date_format._replace(order=dates.infer_order(days, date_format.order))
            if known is None and (short := next(filter(dates.has_short_year, days), None)):
                raise DateError(f"{short!r} lacks its century")
            seconds[column] = _seconds_by_code(values, moments, date_format, model.time_kinds.get(feature))
        except DateError as error:
            raise XGBoostError(
                f"The data type doesn't match the one used in the training dataset: feature "
                f"{schema.describe([column])} was a date or duration, and {error}. Pass dates of the "
                "training type, or text such as 2025-01-31 or 2025-01-31 14:30."
            ) from None
    return _with_seconds(reading, seconds)


def stored_format(schema: Schema, feature: int) -> DateFormat | None:
    if feature not in schema.date_formats:
        return None
    order, first_year, last_year = schema.date_formats[feature]
    return DateFormat(DateOrder(order) if order else None, first_year, last_year)


def format_of_seconds(seconds: F64) -> DateFormat | None:
    """The years of dates that did not come as text. They settle the century of 6/20/55 in scoring."""
    if not len(known := seconds[np.isfinite(seconds)]):
        return None
    years = np.floor([known.min(), known.max()]).astype("M8[s]").astype("M8[Y]").astype(int) + 1970
    return DateFormat(None, *years.tolist())


def _parse(values: Sequence[Any]) -> dict[Any, Moment]:
    """By value, leaving out blanks."""
    moments = {}
    for value in values:
        if text := str(value).strip():
            if (moment := dates.parse(text)) is None:
                raise DateError(f"{text[:40]!r} is no date")
            moments[value] = moment
    return moments


def _seconds_by_code(
    values: Sequence[Any], moments: Mapping[Any, Moment], date_format: DateFormat, kind: TimeKind | None
) -> F64:
    """One more NaN at the end serves the missing values."""
    seconds = np.full(len(values) + 1, math.nan)
    for code, value in enumerate(values):
        if moment := moments.get(value):
            try:
                dates.check_kind(moment, kind)
                seconds[code] = dates.microseconds(moment, date_format) / 10**6
            except DateError as error:
                raise DateError(f"{value!r} cannot be read: {error}") from None
    return seconds


def _with_seconds(reading: Reading, by_code: Mapping[int, F64]) -> Reading:
    if not by_code:
        return reading
    table, schema = reading.table if reading.is_copy else with_own_values(reading.table), reading.schema
    seconds = {column: recode(table.values[:, column], each) for column, each in by_code.items()}
    kinds = schema.kinds.copy()
    for column, values in seconds.items():
        table.values[:, column], kinds[column] = values, TIME

    def exact(wanted: Sequence[int]) -> dict[int, NDArray[Any]]:
        return reading.exact(wanted) | {each: seconds[each] for each in wanted if each in seconds}

    types = schema.feature_types and tuple(
        "float" if column in seconds else each for column, each in enumerate(schema.feature_types)
    )
    categories = {column: each for column, each in schema.categories.items() if column not in seconds}
    return Reading(
        table, replace(schema, kinds=kinds, feature_types=types, categories=categories), True, exact
    )
