"""Reading a file's cells as the kind that training gave their column."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.readers import cells, dates, numbers
from hornbeam.cli.readers.levels import Levels
from hornbeam.cli.readers.options import DateOrder
from hornbeam.cli.readers.source import Batch, Source
from hornbeam.cli.readers.spelling import flag, show
from hornbeam.errors import XGBoostError

_ENOUGH_DAYS = 31  # distinct ones, for their spread to show which part is the year


class Kind(Enum):
    NUMBER = "numbers"
    CATEGORY = "categories"
    DATE = "dates"


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    levels: Levels | None = None
    date_order: DateOrder | None = None  # for a file whose own dates do not tell
    ignores_text: bool = False  # among numbers, text is a gap rather than an error


class ColumnReader:
    """Converts batches of `source`, in which the `columns` are called `own_names`."""

    def __init__(self, source: Source, columns: Sequence[Column], own_names: Sequence[str]) -> None:
        self.source, self.columns = source, dict(zip(own_names, columns, strict=True))
        self.date_orders: dict[str, DateOrder] = {}
        self.n_unseen: Counter[str] = Counter()
        self.first_unseen: dict[str, str] = {}

    def convert(self, batch: Batch, own_names: Sequence[str] | None = None) -> pa.Table:
        """These columns, or all."""
        names = own_names or self.columns
        arrays = [self._convert_column(name, batch[name], batch.start) for name in names]
        return pa.Table.from_arrays(arrays, [self.columns[name].name for name in names])

    def _convert_column(self, name: str, raw: pa.Array, start: int) -> pa.Array:
        column = self.columns[name]
        if pa.types.is_nested(raw.type):
            raise self.source.error(f"Column {show(name)} holds lists or records, not {column.kind.value}.")
        if column.levels is not None:
            encoded, unseen = column.levels.encode(raw, self.source.options.na)
            if len(unseen):
                self.n_unseen[name] += len(unseen)
                self.first_unseen.setdefault(name, unseen[0].as_py())
            return encoded
        read = self._read_dates if column.kind is Kind.DATE else self._read_numbers
        return read(name, cells.decoded(raw), start)

    def _read_numbers(self, name: str, raw: pa.Array, start: int) -> pa.Array:
        options = self.source.options
        if cells.is_number(raw.type):
            values = cells.as_floats(raw)
        elif (values := numbers.read_plain_numbers(raw := cells.as_text(raw), options.decimal)) is None:
            text = cells.without_gaps(raw, options.na)
            if (values := numbers.read_plain_numbers(text, options.decimal)) is None:
                values = pc.coalesce(numbers.read_numbers(text, options.decimal), numbers.read_booleans(text))
                is_stray = pc.and_(values.is_null(), text.is_valid())
                if self.columns[name].ignores_text:
                    is_stray = pc.and_(is_stray, numbers.has_unclear_marks(text))
                self._refuse_any(is_stray, name, text, start)
        if options.na:
            markers = numbers.read_numbers(pa.array(options.na), options.decimal).cast(values.type)
            values = pc.if_else(pc.is_in(values, markers), None, values)
        return values

    def _read_dates(self, name: str, raw: pa.Array, start: int) -> pa.Array:
        if pa.types.is_temporal(raw.type):
            return raw
        text = cells.without_gaps(cells.as_text(raw), self.source.options.na)
        values = dates.read_dates(text, partial(self._date_order, name))
        self._refuse_any(pc.and_(values.is_null(), text.is_valid()), name, text, start)
        return values

    def _date_order(self, name: str, example: str) -> DateOrder:
        if name not in self.date_orders:
            self.date_orders[name] = self.source.options.dates or self._find_order(name, example)
        return self.date_orders[name]

    def _find_order(self, name: str, example: str) -> DateOrder:
        """It reads as far down as it takes. Dates that contradict the result are refused later."""
        days: dict[str, None] = {}
        for batch in self.source.batches([name]):
            days |= dict.fromkeys(dates.distinct_days(cells.trimmed(cells.as_text(batch[name]))))
            orders = dates.likely_orders(days) if len(days) > _ENOUGH_DAYS else dates.possible_orders(days)
            if len(orders) == 1:
                break
        if (known := self.columns[name].date_order) and known in dates.possible_orders(days):
            return known
        if len(orders := dates.likely_orders(days)) > 1:
            raise self.source.error(
                f"Column {show(name)} has dates such as {show(example)}, and none shows which part comes "
                "first. Pass --dates day-first, month-first or year-first."
            )
        return orders.pop()

    def _refuse_any(self, is_stray: pa.Array, name: str, text: pa.Array, start: int) -> None:
        if is_stray.true_count:
            row = pc.index(is_stray, True).as_py()
            kind, value = self.columns[name].kind, text[row].as_py()
            if name in self.date_orders and dates.read_dates(text[row : row + 1]).null_count == 0:
                raise self.source.error(
                    f"Column {show(name)} is read with --dates {self.date_orders[name]}, which makes no date "
                    f"of {show(value)} in data row {start + row + 1:,}. Write all its dates in one order."
                )
            raise stray_error(self.source, name, kind, value, start + row)


def stray_error(source: Source, name: str, kind: Kind, value: str, row: int, more: str = "") -> XGBoostError:
    """For a cell that does not fit its column. `more` is further advice."""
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
