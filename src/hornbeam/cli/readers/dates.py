"""Dates and times in their usual spellings, as microseconds since 1970 in UTC."""

import contextlib
import datetime
import functools
import re
from collections.abc import Callable, Collection
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.readers.cells import as_text
from hornbeam.cli.readers.numbers import cast_if_all
from hornbeam.cli.readers.options import DateOrder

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
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_YEAR = r"(?:19|20)\d\d"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d",
    rf"(?:{_DAY}[- /]?{_NAME}|{_NAME}[- /]{_DAY}[-, /])[-, /]*(?:\d{{4}}|\d\d)",
    rf"\d{{4}}[- /]{_NAME}[- /]\d\d?",
)
_MOMENT = (
    rf"(?i)^(?:{_WEEKDAY})?(?P<day>{'|'.join(_DAYS)})?"
    r"(?:(?:^|t|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?"
    r"\pZ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?$"
)
# Rarer spellings, and how each becomes one that `_MOMENT` knows. A month stands for its first day.
_RESPELLINGS = (
    (rf"^({_YEAR})(\d\d)(\d\d)$", r"\1-\2-\3"),
    (rf"^({_YEAR})(\d\d)(\d\d)[t ](\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"^(\d{4})[年년.] ?(\d\d?)[月월.] ?(\d\d?)[日일.]", r"\1-\2-\3"),
    (r"^(\d\d?)\. (\d\d?)\. (\d{4})", r"\1.\2.\3"),
    (rf"^(\d\d?) (\d\d?) ({_YEAR})\b", r"\1/\2/\3"),
    (rf"^(?:{_WEEKDAY})?({_NAME}) +(\d\d?) (\d\d?:.*) (\d{{4}})$", r"\1 \2 \4 \3"),
    (r" (?:of|at) ", " "),
    (r"(\d{4}):(\d\d:\d\d)", r"\1 \2"),
    (r"(\d) (\d\d?)\.(\d\d)\.(\d\d)\b", r"\1 \2:\3:\4"),
    (r"([ap])\.m\.", r"\1m"),
    (rf"^({_YEAR})[-/](\d\d)$", r"\1-\2-01"),
    (rf"^(\d\d)/({_YEAR})$", r"\2-\1-01"),
    (rf"^({_NAME})[-, ]+({_YEAR})$", r"1 \1 \2"),
)
_MAY_BE_RESPELT = rf"(?i)^(?:\d|{_NAME}|{_WEEKDAY})"
_LEAST_OF_A_DATE = rf"\d\D+\d|{_YEAR}"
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


def are_compact_dates(numbers: pa.Array) -> bool:
    """Whether all are such as 20240131."""
    return 19e6 < numbers[0].as_py() < 21e6 and not read_dates(as_text(numbers.unique())).null_count


def distinct_days(text: pa.Array) -> list[str]:
    return [day for day in _parts(text)["day"].unique().to_pylist() if day]


def possible_orders(days: Collection[str]) -> set[DateOrder]:
    """Those in which all are dates. A day that contradicts the earlier ones is passed over."""
    orders = set(DateOrder)
    for day in days:
        orders = orders.intersection(_readings(day)) or orders
    return orders


def likely_orders(days: Collection[str]) -> set[DateOrder]:
    """Fewer than the possible ones, by custom."""
    orders = possible_orders(days)
    if len(orders) > 1 and DateOrder.YEAR_FIRST in orders and not any("-" in day for day in days):
        # 24/01/31 is rare, so it is in the running only if it brings the dates closer together.
        others = orders - {DateOrder.YEAR_FIRST}
        if _span(days, DateOrder.YEAR_FIRST) >= min(_span(days, order) for order in others):
            orders = others
    if DateOrder.DAY_FIRST in orders and any("." in day for day in days):
        orders.discard(DateOrder.MONTH_FIRST)  # nobody writes the month first with points
    return orders


def _span(days: Collection[str], order: DateOrder) -> int:
    numbers = [each[order] for each in map(_readings, days) if order in each]
    return max(numbers, default=0) - min(numbers, default=0)


def _parts(text: pa.Array) -> dict[str, pa.Array]:
    # Extracting is slow, and matching alone rules most text out.
    is_moment = pc.match_substring_regex(text, _MOMENT)
    is_other = pc.and_not(pc.match_substring_regex(text, _MAY_BE_RESPELT), is_moment).fill_null(False)
    if is_other.true_count:
        text = pc.replace_with_mask(text, is_other, _respelt(text.filter(is_other)))
        is_moment = pc.match_substring_regex(text, _MOMENT)
    matches = pc.extract_regex(pc.if_else(is_moment, text, None), _MOMENT)
    return dict(zip(matches.type.names, matches.flatten(), strict=True))


def _respelt(text: pa.Array) -> pa.Array:
    encoded = text.dictionary_encode()
    distinct = encoded.dictionary
    for pattern, replacement in _RESPELLINGS:
        if pc.match_substring_regex(distinct, f"(?i){pattern}").true_count:  # far quicker than replacing
            distinct = pc.replace_substring_regex(distinct, f"(?i){pattern}", replacement)
    return distinct.take(encoded.indices)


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


@functools.lru_cache(2**16)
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
        if len(first) == len(third) == 2:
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
