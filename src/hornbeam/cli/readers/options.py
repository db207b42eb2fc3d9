"""What the user can say about a file that the file itself leaves open."""

from dataclasses import dataclass
from enum import StrEnum

from hornbeam.data.dates import DateOrder


class DecimalMark(StrEnum):
    POINT = "."
    COMMA = ","


@dataclass(frozen=True)
class FileOptions:
    """The flags of these names. None leaves the choice to the file, or to an error if that is ambiguous."""

    encoding: str | None = None
    separator: str | None = None
    quotes: bool | None = None
    skip_lines: int | None = None
    header_rows: int | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    na: tuple[str, ...] = ()
    drop_total: bool | None = None
    # No flag. A model from hornbeam 0.1.0 learned from files read without some checks, and scores them so.
    is_legacy: bool = False
