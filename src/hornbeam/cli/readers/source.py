"""What every file format offers: column names, and rows in batches of bounded size."""

import contextlib
import difflib
import gzip
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from hornbeam.cli.messages import show, show_all
from hornbeam.cli.readers.cells import fold_name
from hornbeam.cli.readers.options import FileOptions
from hornbeam.errors import XGBoostError

BATCH_BYTES = 2**21


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file. `start` is the number of data rows before them."""

    start: int
    n_rows: int
    columns: dict[str, pa.Array]

    @classmethod
    def of(cls, start: int, rows: pa.RecordBatch) -> "Batch":
        return cls(start, len(rows), dict(zip(rows.schema.names, rows.columns, strict=True)))

    def __getitem__(self, name: str) -> pa.Array:
        """A JSON key that none of these records has is a column of missing values."""
        return self.columns[name] if name in self.columns else pa.nulls(self.n_rows)

    def slice(self, begin: int, end: int) -> "Batch":
        return Batch(self.start, end - begin, {name: each[begin:end] for name, each in self.columns.items()})


class Source(ABC):
    """A file that can be read any number of times. Text comes as it is written: nothing is guessed here."""

    names: list[str]
    separator: str | None = None
    numeric_names: Collection[str] = ()  # these may come as numbers, since nobody needs their text

    def __init__(self, path: Path, options: FileOptions) -> None:
        self.path, self.options = path, options
        self.notes: list[str] = []  # for the user
        self.n_bytes = path.stat().st_size

    @abstractmethod
    def batches(self, columns: Sequence[str] | None = None) -> Iterator[Batch]:
        """The rows, with at least these columns, or all. No batch is empty."""

    @property
    def batch_bytes(self) -> int:
        """A wide table gets larger batches, since each column of each batch costs some calls."""
        return BATCH_BYTES * min(len(self.names) // 32 + 1, 8)

    def find(self, wanted: Sequence[str]) -> dict[str, str]:
        """The file's own name for each wanted column that it has."""
        alike = defaultdict(list)
        for name in self.names:
            alike[fold_name(name)].append(name)
        found, taken = {}, set(wanted)
        for name in wanted:
            candidates = alike[fold_name(name)]
            candidates = [each for each in candidates if each == name] or [
                each for each in candidates if each not in taken
            ]
            if len(candidates) > 1:
                raise self.error(
                    f"Several columns could be {show(name)}: {show_all(candidates)}. Rename one."
                )
            if candidates:
                found[name] = candidates[0]
        return found

    def require(self, wanted: Sequence[str], purpose: str) -> list[str]:
        found = self.find(wanted)
        if lacking := [name for name in wanted if name not in found]:
            close = difflib.get_close_matches(lacking[0], set(self.names) - set(found.values()), 1)
            hint = f"Is it {show(close[0])}?" if close else f"Its columns are {show_all(self.names)}."
            if self.separator and len(self.names) == 1:
                hint += " Only one column was found: see --separator."
            if self.options.encoding:
                hint += f" It was read with --encoding {self.options.encoding}."
            raise self.error(f"There is no column {show_all(lacking)} {purpose}. {hint}")
        return [found[name] for name in wanted]

    def require_listed(self, typed: Sequence[str], purpose: str) -> list[str]:
        """`a,b` is two columns, unless one is called that."""
        found = self.find([each for each in typed if "," in each])
        names = [name for each in typed for name in ([each] if each in found else each.split(","))]
        return self.require(names, purpose)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def error(self, message: str) -> XGBoostError:
        return XGBoostError(f"{self.path}: {message}")

    @contextlib.contextmanager
    def open_text(self) -> Iterator[TextIO]:
        encoding = self.options.encoding or "utf-8"
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            with opener(self.path, "rt", encoding=encoding) as text:
                yield text
        except UnicodeError:
            raise self.error(
                f"This is not {encoding} text. Name its encoding, such as --encoding cp1252 for Western "
                "Windows, --encoding utf-16 for Excel's Unicode text, or utf-8."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.error(f"The compressed file is damaged: {error}.") from None


def without_byte_order_mark(lines: Iterable[str]) -> list[str]:
    """Files that were joined have one at the start of each part."""
    return [line.removeprefix("\ufeff") for line in lines]
