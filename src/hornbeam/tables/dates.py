"""Dates and times in their usual spellings, as microseconds since 1970 in UTC."""

import contextlib
import datetime
import re
from collections.abc import Callable
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.tables.numbers import cast_if_all
from hornbeam.tables.options import DateOrder

TIMESTAMP = pa.timestamp("us")

# Asked for the order of a date such as 01/02/2024. Without one, any order that makes a date will do.
OrderFinder: TypeAlias = Callable[[str], DateOrder] | None

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d",
    rf"(?:{_DAY}[- /]?{_NAME}|{_NAME}[- /]{_DAY}[-, /])[-, /]*(?:\d{{4}}|\d\d)",
    rf"\d{{4}}[- /]{_NAME}[- /]\d\d?",
)
_MOMENT = (
    rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>{'|'.join(_DAYS)})?"
    r"(?:(?:^|t|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\pZ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?$"
)
_LEAST_OF_A_DATE = r"\d\D+\d"
_TOKEN = re.compile(r"\d+|[a-z]{3,}")
_EPOCH = datetime.date(1970, 1, 1)


def read_dates(text: pa.Array, find_order: OrderFinder = None) -> pa.Array:
    """Null where a cell is no date or time. A time alone counts from midnight."""
    if (standard := cast_if_all(text, TIMESTAMP)) is not None:
        return standard
    if not pc.match_substring_regex(text, _LEAST_OF_A_DATE).true_count:  # `_MOMENT` is slow to compile
        return pa.nulls(len(text), TIMESTAMP)
    parts = _parts(text)
    days = _by_value(parts["day"], lambda day: _day_number(day, find_order) if day else 0)
    hours = _by_value(pc.binary_join_element_wise(parts["hour"], parts["half"], " "), _hour)
    minutes = pc.subtract(_whole(parts["minute"]), _by_value(parts["zone"], _zone_minutes))
    microseconds = _whole(pc.utf8_slice_codeunits(pc.utf8_rpad(parts["fraction"], 6, "0"), 0, 6))
    total = days
    for factor, part in ((24, hours), (60, minutes), (60, _whole(parts["second"])), (10**6, microseconds)):
        total = pc.add(pc.multiply(total, factor), part)
    return total.cast(TIMESTAMP)


def proven_orders(text: pa.Array) -> set[DateOrder]:
    """The orders without which some cell would be no date."""
    days = _parts(text)["day"].drop_null().unique().to_pylist()
    readings = (_readings(day) for day in days if day)
    return {order for each in readings if len(each) == 1 for order in each if order is not None}


def _parts(text: pa.Array) -> dict[str, pa.Array]:
    # Extracting is slow, and matching alone rules most text out.
    matches = pc.extract_regex(pc.if_else(pc.match_substring_regex(text, _MOMENT), text, None), _MOMENT)
    return dict(zip(matches.type.names, matches.flatten(), strict=True))


def _by_value(text: pa.Array, read: Callable[[str], int | None]) -> pa.Array:
    encoded = text.dictionary_encode()
    return pa.array(map(read, encoded.dictionary.to_pylist()), pa.int64()).take(encoded.indices)


def _whole(digits: pa.Array) -> pa.Array:
    return pc.utf8_lpad(digits, 1, "0").cast(pa.int64())


def _hour(text: str) -> int | None:
    digits, half = text.lower().split(" ")
    hour = int(digits or 0)
    if half:
        return hour % 12 + 12 * (half == "pm") if hour <= 12 else None
    return hour


def _zone_minutes(zone: str) -> int:
    digits = zone[1:].replace(":", "")
    return (-1 if zone.startswith("-") else 1) * (60 * int(digits[:2] or 0) + int(digits[2:] or 0))


def _day_number(day: str, find_order: OrderFinder) -> int | None:
    readings = _readings(day)
    is_spelt_out = None in readings or (len(readings) > 1 and len(set(readings.values())) == 1)
    if is_spelt_out or not (readings and find_order):
        return next(iter(readings.values()), None)
    return readings.get(find_order(day))


def _readings(day: str) -> dict[DateOrder | None, int]:
    """Days since 1970, by each order in which the text is a date. The order is None if it is evident."""
    first, second, third = _TOKEN.findall(day.lower())
    orders: dict[DateOrder | None, tuple[str, str, str]]
    if first.isalpha():
        orders = {None: (third, first, second)}
    elif len(first) == 4:
        orders = {None: (first, second, third)}
    elif second.isalpha():
        orders = {None: (third, second, first)}
    else:
        orders = {DateOrder.DAY_FIRST: (third, second, first), DateOrder.MONTH_FIRST: (third, first, second)}
        if len(third) == 2 and "-" in day:
            orders[DateOrder.YEAR_FIRST] = (first, second, third)
    readings = {}
    for order, (year, month, day_of_month) in orders.items():
        century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as POSIX has it
        with contextlib.suppress(ValueError):
            date = datetime.date(
                century + int(year), _MONTH_NUMBERS.get(month) or int(month), int(day_of_month)
            )
            readings[order] = (date - _EPOCH).days
    return readings
