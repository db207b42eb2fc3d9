"""What the user can say about a file that the file itself leaves open."""

from dataclasses import dataclass
from enum import StrEnum


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"
    YEAR_FIRST = "year-first"


class DecimalMark(StrEnum):
    POINT = "."
    COMMA = ","


@dataclass(frozen=True)
class FileOptions:
    """Each field is the flag of that name. None leaves it to the file, or to a message if that is unclear."""

    encoding: str = "utf-8"
    separator: str | None = None
    quotes: bool = True
    skip_lines: int | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    na: tuple[str, ...] = ()
    drop_total: bool | None = None
