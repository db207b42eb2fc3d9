"""The parser of dates and times in text, for Auto and the command line. It does not need PyArrow.

Parsing takes two steps, since `01/02/24` has no meaning of its own. `parse` splits one cell into a `Moment`.
Then `microseconds` reads that by a `DateFormat`, which is inferred from the whole column.
"""

import contextlib
import datetime
import functools
import re
from collections.abc import Callable, Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

from hornbeam.data.schema import DURATION, NAIVE, TimeKind


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"
    YEAR_FIRST = "year-first"


class DateFormat(NamedTuple):
    """A two-digit year belongs to the century that puts it nearest these years. The default is POSIX's."""

    order: DateOrder | None = None
    first_year: int = 1969
    last_year: int = 2068


class Moment(NamedTuple):
    day: str  # as written; empty for a time alone
    time: int  # microseconds since midnight
    utc_offset: int | None  # in microseconds

    @property
    def kind(self) -> TimeKind:
        return DURATION if not self.day else NAIVE if self.utc_offset is None else _ZONED


class DateError(ValueError):
    """The message is a clause, which the caller puts into a sentence that names the column and value."""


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
_ISO = r"^\d{4}[-/]\d\d[-/]\d\d(?:[T ]|$)"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d",
    rf"(?:{_DAY}[- /]?{_NAME}|{_NAME}[- /]{_DAY}[-, /])[-, /]*(?:\d{{4}}|\d\d)",
    rf"\d{{4}}[- /]{_NAME}[- /]\d\d?",
)
_MOMENT = (
    rf"^(?:{_WEEKDAY})?({'|'.join(_DAYS)})?(?:(?:^|t|,? +)(\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?"
    "[ \u00a0\u2009\u202f]?"
    r"([ap]m)? ?(z|utc|gmt)?([+-]\d\d(?::?\d\d)?)?)?$"
)
# Rarer spellings, and how each becomes one that `_MOMENT` knows. A month or quarter is its first day.
_RESPELLINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    rf"^({_YEAR})(\d\d)(\d\d)$": r"\1-\2-\3",
    rf"^({_YEAR})(\d\d)(\d\d)[t ](\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"^(\d{4})[年년.] ?(\d\d?)[月월.] ?(\d\d?)[日일.]": r"\1-\2-\3",
    r"^(\d\d?)\. (\d\d?)\. (\d{4})": r"\1.\2.\3",
    rf"^(\d\d?) (\d\d?) ({_YEAR})\b": r"\1/\2/\3",
    rf"^(?:{_WEEKDAY})?({_NAME}) +(\d\d?) (\d\d?:.*) (\d{{4}})$": r"\1 \2 \4 \3",
    r"(\d|th|st|nd|rd) (?:of|at) ": r"\1 ",
    r"(\d{4}):(\d\d:\d\d)": r"\1 \2",
    r"(\d) (\d\d?)\.(\d\d)\.(\d\d)\b": r"\1 \2:\3:\4",
    r"([ap])\.m\.": r"\1m",
    rf"^q([1-4])[-/ ]?({_YEAR})$": r"\2q\1",
    rf"^({_YEAR})[- ]?q([1-4])$": lambda found: f"{found[1]}-{3 * int(found[2]) - 2}-01",
    rf"^({_YEAR})[-/](\d\d)$": r"\1-\2-01",
    rf"^(\d\d)/({_YEAR})$": r"\2-\1-01",
    rf"^({_YEAR})[- ]({_NAME})$": r"1 \2 \1",
    rf"^({_NAME})(?:[-, ]+({_YEAR})|-(\d\d))$": r"1 \1 \2\3",
}
# Every date matches this, in a syntax that Arrow shares, so a long column can be filtered before parsing.
CANDIDATE = f"(?i){'|'.join([_ISO, _MOMENT, *_RESPELLINGS])}"

_ZONED = TimeKind("zoned")
_LONGEST = 100
_SECOND, _MINUTE, _WHOLE_DAY = 10**6, 60 * 10**6, 86400 * 10**6
_MICROSECOND = datetime.timedelta(microseconds=1)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


@functools.cache
def _regex(pattern: str) -> re.Pattern[str]:
    """Compiled at first use, which keeps `import hornbeam` quick."""
    return re.compile(pattern, re.IGNORECASE)


def parse(text: str) -> Moment | None:
    """None unless the text is a date in some order of day, month and year, or a time."""
    if not 0 < len(text) <= _LONGEST:
        return None
    if _regex(_ISO).match(text):
        with contextlib.suppress(ValueError):
            iso = datetime.datetime.fromisoformat(text.replace("/", "-"))
            time, shift = (iso.hour * 60 + iso.minute) * _MINUTE + iso.second * _SECOND, iso.utcoffset()
            return Moment(text[:10], time + iso.microsecond, None if shift is None else shift // _MICROSECOND)
    if not (found := _regex(_MOMENT).match(text) or _regex(_MOMENT).match(_respelled(text))):
        return None
    day, hour, minute, second, fraction, half, utc, zone = found.groups("")
    hours = int(hour or 0)
    if (day and not _readings(day)) or not (day or hour) or (half and hours > 12):
        return None
    if half:
        hours = hours % 12 + 12 * (half.lower() == "pm")
    time = (hours * 60 + int(minute or 0)) * _MINUTE + int(second or 0) * _SECOND
    offset = 0 if utc else None
    if zone:
        offset = int(f"{zone[0]}1") * (60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0)) * _MINUTE
    return Moment(day, time + int(fraction[:6].ljust(6, "0")), offset)


def _respelled(text: str) -> str:
    for pattern, replacement in _RESPELLINGS.items():
        text = _regex(pattern).sub(replacement, text)
    return text


def microseconds(moment: Moment, date_format: DateFormat) -> int:
    """Since 1970, in UTC if the moment has an offset. A time alone counts from midnight."""
    days = _day_number(moment.day, date_format) if moment.day else 0
    return days * _WHOLE_DAY + moment.time - (moment.utc_offset or 0)


def check_kind(moment: Moment, expected: TimeKind | None) -> None:
    """Text has no periods, so a date stands for the period that it starts."""
    if (
        expected is not None
        and expected != moment.kind
        and not moment.kind.matches(NAIVE if expected.name == "period" else expected)
    ):
        found = {DURATION: "a time alone", NAIVE: "a date without a time zone", _ZONED: "in a time zone"}
        raise DateError(f"it is {found[moment.kind]}, where {expected} is expected")


def check_clock(utc_offsets: Iterable[float | None], trained: TimeKind | None) -> None:
    """Raise if offsets, in microseconds, may be the one fixed offset of training after a clock change.

    A model that reads local hours cannot tell that from a neighbouring zone, so it may be an hour off.
    """
    if trained is None or (fixed := fixed_offset(trained)) is None:
        return
    if any(each is not None and 0 < abs(each - fixed) <= 60 * _MINUTE for each in utc_offsets):
        raise DateError(
            f"its offset from UTC differs from training's {trained.detail} as it would after a clock change, "
            "and hours are counted on training's clock. Train on times in a named zone, such as "
            f"America/New_York. If the clocks did not change, convert these times to {trained.detail}"
        )


def fixed_offset(kind: TimeKind) -> int | None:
    """In microseconds, for a zone that is known only by its offset."""
    is_fixed = kind.name == "zoned" and (kind.detail == "UTC" or kind.detail.startswith(("+", "-")))
    moment = parse(f"00:00{kind.detail}") if is_fixed else None
    return moment.utc_offset if moment else None


class _Reading(NamedTuple):
    year: str  # of two or four digits
    month: int
    day: int


@functools.lru_cache(2**16)
def _readings(day: str) -> dict[DateOrder | None, _Reading]:
    """By each order in which the text is a date. The only order is None if the spelling shows it."""
    first, second, third = _regex(r"\d+|[a-z]{3,}").findall(day.lower())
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
        with contextlib.suppress(ValueError):
            reading = _Reading(year, _MONTH_NUMBERS.get(month) or int(month), int(day_of_month))
            datetime.date(int(year) + 2000 * (len(year) == 2), reading.month, reading.day)  # or it raises
            readings[order] = reading
    return readings


def _reading(day: str, order: DateOrder | None) -> _Reading:
    readings = _readings(day)
    if order is None or None in readings:
        return next(iter(readings.values()))
    if order not in readings:
        raise DateError(f"it is no date if read {order}, as the others are")
    return readings[order]


@functools.lru_cache(2**16)
def _day_number(day: str, date_format: DateFormat) -> int:
    (digits, month, day_of_month), (_, first, last) = _reading(day, date_format.order), date_format
    year = int(digits)
    if len(digits) == 2:
        years = (2000 + year, 1900 + year, 1800 + year)
        year, second_best, _ = sorted(years, key=lambda each: max(first - each, each - last, 0))
        if first <= second_best <= last:
            raise DateError(f"it could be in {second_best} or in {year}")
    try:
        return datetime.date(year, month, day_of_month).toordinal() - _EPOCH.toordinal()
    except ValueError:
        raise DateError(f"it is no day of {year}") from None


def needs_order(day: str) -> bool:
    return bool(day) and None not in _readings(day)


def has_short_year(day: str) -> bool:
    return bool(day) and len(_reading(day, None).year) == 2


def possible_orders(days: Iterable[str]) -> set[DateOrder]:
    """The orders in which all are dates. A day that contradicts the earlier ones is passed over."""
    orders = set(DateOrder)
    for day in filter(needs_order, days):
        orders = orders.intersection(_readings(day)) or orders
    return orders


def infer_order(days: Iterable[str], known: DateOrder | None = None) -> DateOrder | None:
    """The `known` order if the days allow it, or else the one that they show. None if it does not matter."""
    days = list(filter(needs_order, days))
    orders = possible_orders(days)
    if known in orders or not days:
        return known
    if len(orders) > 1 and DateOrder.YEAR_FIRST in orders and not any("-" in day for day in days):
        # 24/01/31 is rare, so it stays a candidate only if it brings the dates closer together.
        others = orders - {DateOrder.YEAR_FIRST}
        if _span(days, DateOrder.YEAR_FIRST) >= min(_span(days, order) for order in others):
            orders = others
    if DateOrder.DAY_FIRST in orders and any("." in day for day in days):
        orders.discard(DateOrder.MONTH_FIRST)  # nobody writes the month first with points
    if len(orders) == 1:
        return orders.pop()
    for day in days:
        if len({_readings(day).get(order) for order in orders}) > 1:
            raise DateError(f"{day!r} is no date until it is known which part comes first")
    return None


def _span(days: Collection[str], order: DateOrder) -> int:
    numbers = [_day_number(day, DateFormat(order)) for day in days if order in _readings(day)]
    return max(numbers, default=0) - min(numbers, default=0)


def infer_format(days: Collection[str], order: DateOrder | None) -> DateFormat:
    """The format of a training column with these distinct days."""
    readings = (_readings(day).get(order) or _reading(day, None) for day in days if day)
    years = [reading.year for reading in readings]
    short = sorted(int(year) for year in years if len(year) == 2)
    if not years:
        return DateFormat(order)
    if 2 * len(short) < len(years):
        full = [int(year) for year in years if len(year) == 4]
        return DateFormat(order, min(full), max(full))
    # The century turns between 68 and 69, unless that would cut a run of years, as in 40 to 99.
    # Then it turns in the longest stretch without a date.
    in_full = sorted(1969 + (year - 69) % 100 for year in short)
    stretch, start = max((b - a, b) for a, b in zip([in_full[-1] - 100, *in_full], in_full, strict=False))
    if stretch > 2 * (in_full[0] + 100 - in_full[-1]):
        in_full = [year - 100 * (year >= start) for year in in_full]
    shift = 100 * (min(in_full) >= 2040)  # nobody has data that all lie so far ahead
    return DateFormat(order, min(in_full) - shift, max(in_full) - shift)


def infer_kind(moments: Collection[Moment], date_format: DateFormat) -> TimeKind:
    """The kind of a training column's first moment, with a time zone that explains all the UTC offsets.

    Text names no zone, but the local hour and weekday depend on one where the clocks change.
    """
    if (kind := next(iter(moments)).kind) != _ZONED:
        return kind
    with contextlib.suppress(ValueError, OverflowError):  # a bad date, or one beyond Python's range
        offsets = {
            _EPOCH + microseconds(each, date_format) * _MICROSECOND: each.utc_offset * _MICROSECOND
            for each in moments
            if each.utc_offset is not None
        }
        if len(distinct := set(offsets.values())) == 1:
            return TimeKind.in_zone(datetime.timezone(distinct.pop()))
        import zoneinfo

        for zone in map(zoneinfo.ZoneInfo, sorted(zoneinfo.available_timezones())):
            if all(instant.astimezone(zone).utcoffset() == offset for instant, offset in offsets.items()):
                return TimeKind.in_zone(zone)
    return kind
