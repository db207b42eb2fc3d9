"""Reading a file's cells as the kind that training gave their column."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.messages import flag, show
from hornbeam.cli.readers import cells, numbers
from hornbeam.cli.readers.levels import Levels
from hornbeam.cli.readers.scales import Scale, ScaleStats
from hornbeam.cli.readers.source import Batch, Source
from hornbeam.data import dates
from hornbeam.data.dates import DateFormat, DateOrder, Moment
from hornbeam.data.delimited import trimmed, with_nulls
from hornbeam.data.schema import DURATION, TimeKind
from hornbeam.errors import XGBoostError

TIMESTAMP = pa.timestamp("us")
_ENOUGH_DAYS = 31  # distinct ones, for their spread to show which part is the year


class Kind(Enum):
    NUMBER = "numbers"
    CATEGORY = "categories"
    DATE = "dates"


@dataclass(frozen=True)
class Column:
    """What training knows of a column."""

    name: str
    kind: Kind
    levels: Levels | None = None
    date_format: DateFormat | None = None
    time_kind: TimeKind | None = None
    scale: Scale | None = None
    ignores_text: bool = False  # among numbers, text is a missing value rather than an error
    has_local_hours: bool = False  # the model derives the hour and day from these times


class ColumnReader:
    """Converts batches of `source`, in which the `columns` are called `own_names`."""

    def __init__(self, source: Source, columns: Sequence[Column], own_names: Sequence[str]) -> None:
        self.source, self.columns = source, dict(zip(own_names, columns, strict=True))
        self.date_orders: dict[str, DateOrder | None] = {}  # in this file
        self.scales: dict[str, ScaleStats] = defaultdict(ScaleStats)
        self.n_unseen: Counter[str] = Counter()
        self.with_seen_levels: set[str] = set()
        self.first_unseen: dict[str, list[str]] = {}  # of the first batch that had any

    def convert(self, batch: Batch, own_names: Sequence[str] | None = None) -> pa.Table:
        """These columns of the batch, or all, under the model's names."""
        names = own_names or self.columns
        arrays = [self._convert_column(name, batch[name], batch.start) for name in names]
        return pa.Table.from_arrays(arrays, [self.columns[name].name for name in names])

    def _convert_column(self, name: str, raw: pa.Array, start: int) -> pa.Array:
        column = self.columns[name]
        if pa.types.is_nested(raw.type):
            raise self.source.error(f"Column {show(name)} holds lists or records, not {column.kind.value}.")
        if column.levels is not None:
            encoded, unseen = column.levels.encode(raw, self.source.options.na)
            if encoded.null_count < len(encoded):
                self.with_seen_levels.add(name)
            if len(unseen):
                self.n_unseen[name] += len(unseen)
                if name not in self.first_unseen:
                    self.first_unseen[name] = unseen.unique().to_pylist()
            return encoded
        read = self._read_dates if column.kind is Kind.DATE else self._read_numbers
        return read(name, cells.decoded(raw), start)

    def _read_numbers(self, name: str, raw: pa.Array, start: int) -> pa.Array:
        options, column, decorated = self.source.options, self.columns[name], None
        if cells.is_number(raw.type):
            values = cells.as_floats(raw)
        elif (values := numbers.read_plain_numbers(raw := cells.as_text(raw), options.decimal)) is None:
            text = with_nulls(raw, options.na)
            if (values := numbers.read_plain_numbers(text, options.decimal)) is None:
                values = pc.coalesce(numbers.read_numbers(text, options.decimal), numbers.read_booleans(text))
                is_stray, decorated = pc.and_(values.is_null(), text.is_valid()), text
                if column.ignores_text:
                    is_stray = pc.and_(is_stray, numbers.has_unclear_marks(text))
                if (row := pc.index(is_stray, True).as_py()) >= 0:
                    raise stray_error(self.source, name, Kind.NUMBER, text[row].as_py(), start + row)
        if options.na:
            markers = numbers.read_numbers(pa.array(options.na), options.decimal).cast(values.type)
            values = pc.if_else(pc.is_in(values, markers), None, values)
        self.scales[name].add(values, decorated)
        if not options.is_legacy and (conflict := self.scales[name].conflict(column.scale)):
            raise self.source.error(f"Column {show(name)} {conflict}.")
        return values

    def _read_dates(self, name: str, raw: pa.Array, start: int) -> pa.Array:
        if pa.types.is_temporal(raw.type):
            return raw
        text = with_nulls(cells.as_text(raw), self.source.options.na)
        if text.null_count == len(text):
            return pa.nulls(len(text))
        kind = self.columns[name].time_kind
        if self.columns[name].has_local_hours and kind and dates.fixed_offset(kind) is not None:
            self._check_clock(name, text, kind)
        zone = kind.detail or "UTC" if kind and kind.name == "zoned" else None
        dtype = pa.duration("us") if kind == DURATION else pa.timestamp("us", zone)
        if kind != DURATION and (iso := numbers.cast_if_all(text, dtype)) is not None:
            return iso
        encoded, values = text.dictionary_encode(), []
        date_format = self._date_format(name, moments := parse_dates(encoded.dictionary))
        for code, moment in enumerate(moments):
            try:
                if moment is None:
                    raise dates.DateError
                dates.check_kind(moment, kind)
                values.append(dates.microseconds(moment, date_format))
            except dates.DateError as error:
                value, row = encoded.dictionary[code].as_py(), start + encoded.indices.index(code).as_py()
                if moment is None:
                    raise stray_error(self.source, name, Kind.DATE, value, row) from None
                raise self.source.error(
                    f"Column {show(name)} has {show(value)} in data row {row + 1:,}, but {error}. Write all "
                    "its dates in one form, the same in training and scoring."
                ) from None
        return pa.array(values, dtype).take(encoded.indices)

    def _check_clock(self, name: str, text: pa.Array, kind: TimeKind) -> None:
        endings = pc.extract_regex(text, r":\d\d[^+-]*(?P<offset>[+-][\d:]+)$").flatten()[0].unique()
        moments = (dates.parse(f"00:00{each}") for each in endings.drop_null().to_pylist())
        try:
            dates.check_clock([each.utc_offset for each in moments if each], kind)
        except dates.DateError as error:
            raise self.source.error(f"Column {show(name)} cannot be read: {error}.") from None

    def _date_format(self, name: str, moments: list[Moment | None]) -> DateFormat:
        """The years are those of training. The order of day and month may be this file's own."""
        trained, days = self.columns[name].date_format or DateFormat(), {each.day for each in moments if each}
        if name not in self.date_orders and any(map(dates.needs_order, days)):
            self.date_orders[name] = self.source.options.dates or self._find_order(name, trained.order)
        if any(map(dates.has_short_year, days)) and not self.source.options.is_legacy:
            years = f"{trained.first_year} to {trained.last_year}"
            self.source.note(
                f"Column {show(name)} has two-digit years, which are read as in or near {years}."
            )
        return trained._replace(order=self.date_orders.get(name))

    def _find_order(self, name: str, known: DateOrder | None) -> DateOrder | None:
        """Read as far down as it takes. Dates that contradict the result are refused later."""
        days: dict[str, None] = {}
        for batch in self.source.batches([name]):
            moments = parse_dates(trimmed(cells.as_text(batch[name])).unique())
            days |= dict.fromkeys(each.day for each in moments if each)
            with contextlib.suppress(dates.DateError):
                if len(dates.possible_orders(days)) == 1 or (
                    len(days) > _ENOUGH_DAYS and dates.infer_order(days)
                ):
                    break
        return infer_order(self.source, name, days, known)


def parse_dates(text: pa.Array) -> list[Moment | None]:
    """Arrow first rules out most text that is no date, far quicker than the parser would."""
    if pc.match_substring_regex(
        text, r"\d\D+\d|(19|20)\d\d|-\d\d$"
    ).true_count:  # the next is slow to compile
        candidates = pc.if_else(pc.match_substring_regex(text, dates.CANDIDATE), text, None)
        return [each and dates.parse(each) for each in candidates.to_pylist()]
    return [None] * len(text)


def infer_order(source: Source, name: str, days: Iterable[str], known: DateOrder | None) -> DateOrder | None:
    try:
        return dates.infer_order(days, known)
    except dates.DateError as error:
        raise source.error(
            f"In column {show(name)}, {error}. Pass --dates day-first, month-first or year-first."
        ) from None


def stray_error(source: Source, name: str, kind: Kind, value: str, row: int, more: str = "") -> XGBoostError:
    """The error for a cell that does not fit its column. `more` is further advice."""
    found = f"Column {show(name)} holds {kind.value}, but data row {row + 1:,} has {show(value)}"
    if kind is Kind.NUMBER and numbers.has_unclear_marks(pa.array([value]))[0].as_py():
        advice = "Pass --decimal , if commas are decimal marks, or --decimal . if they separate thousands"
        if source.options.decimal:
            advice = f"That is no number with --decimal {source.options.decimal}"
    elif kind is Kind.DATE and numbers.read_plain_numbers(pa.array([value]), None):
        advice = "If that counts days or seconds, save the file again with the column written as dates"
    else:
        advice = f"Mend it, or pass {flag('na', value)} if it means that the value is missing"
    return source.error(f"{found}. {advice}.{more}")
