"""Dates that come as text, as `pandas.read_csv` leaves them. Only spellings with one meaning count."""

import datetime
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.reading import Reading
from hornbeam.data.schema import TIME
from hornbeam.data.table import with_own_values
from hornbeam.data.translation import recode
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F64

_YEAR_FIRST = re.compile(r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]|$)")


def with_evident_dates(reading: Reading) -> Reading:
    """Columns of plain text that hold nothing but dates become dates. Declared categories stay."""
    found = {}
    for column, categories in reading.schema.categories.items():
        if not categories.declared:
            try:
                seconds = _seconds_by_code(categories.values)
            except ValueError:
                continue
            if not np.isnan(seconds).all():
                found[column] = seconds
    return _with_seconds(reading, found)


def with_required_dates(reading: Reading, columns: Iterable[int]) -> Reading:
    """For the columns that a model knows as dates."""
    schema, found = reading.schema, {}
    for column in schema.categories.keys() & columns:
        try:
            found[column] = _seconds_by_code(schema.categories[column].values)
        except ValueError as error:
            raise XGBoostError(
                f"The data type doesn't match the one used in the training dataset: feature "
                f"{schema.describe([column])} was a date or duration, and {error}."
            ) from None
    return _with_seconds(reading, found)


def _seconds_by_code(values: Sequence[Any]) -> F64:
    """One more NaN at the end serves the gaps."""
    return np.array([*(_seconds(str(value).strip()) for value in values), math.nan])


def _seconds(text: str) -> float:
    if not text:
        return math.nan
    try:
        moment = _YEAR_FIRST.match(text) and datetime.datetime.fromisoformat(text.replace("/", "-"))
    except ValueError:
        moment = None
    if moment is None:
        raise ValueError(f"{text[:40]!r} is no date such as 2025-01-31 or 2025-01-31 14:30")
    return (moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)).timestamp()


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
