"""CSV and TSV: finding the separator and the header, and reading the rows below."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.readers.cells import fold_name, tidy
from hornbeam.cli.readers.options import DecimalMark, FileOptions
from hornbeam.cli.readers.source import Batch, Source, without_byte_order_mark
from hornbeam.data import dates
from hornbeam.data.delimited import NUMBER, CsvReader, QuoteError, WidthError, with_nulls

_SEPARATORS = "\t;|,"  # of two that fit equally well, the earlier is less likely to be there by chance
_LINES_INSPECTED = 200
_CHARACTERS_INSPECTED = 2**20
_MOST_HEADER_ROWS = 4
_FIGURES = re.compile(rf"{NUMBER}|\W*\d[\W\d]*")


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    first_line: int
    end_line: int

    @property
    def n_filled(self) -> int:
        """Blanks before the first cell count too: in a header they stand above row numbers."""
        first = next((at for at, cell in enumerate(self.cells) if cell), 0)
        return first + sum(map(bool, self.cells))


class DelimitedText(Source):
    separator: str

    def __init__(self, path: Path, options: FileOptions, expected: Collection[str], likely: str) -> None:
        super().__init__(path, options)
        skipped = options.skip_lines or 0
        with self.open_text() as text:
            all(itertools.islice(text, skipped))
            lines = [text.readline(), *text.readlines(_CHARACTERS_INSPECTED)[:_LINES_INSPECTED]]
        if lines[0].count("\0") > len(lines[0]) // 4:
            raise self.error("This is not text, or it needs a flag such as --encoding utf-16-le.")
        lines = without_byte_order_mark(lines)
        separators = options.separator or dict.fromkeys(_SEPARATORS + likely)
        header, *below = self._find_header(lines, separators, set(map(fold_name, expected)))
        self.names, width = list(map(tidy, header.cells)), _usual_width([header, *below])
        # Some programs end only the header with a separator, and some only the other rows.
        if not any(cell for row in (header, *below) for cell in row.cells[min(width, len(self.names)) :]):
            self.names = (self.names + [""] * width)[:width]
        spaced = self.separator + " "
        self._is_spaced = lines[header.first_line].count(spaced) > sum(n.count(spaced) for n in self.names)
        if any(map(str.strip, lines[: header.first_line])):
            self.note(f"Took line {header.first_line + 1} as the header (see --skip-lines).")
        below = list(itertools.takewhile(lambda row: row.cells != header.cells, below))  # in joined files
        self._subheaders = below[: self._count_subheaders(below)]
        for row in self._subheaders:
            self.note(f"Took line {skipped + row.first_line + 1} as part of the header (see --header-rows).")
        self._lines_before_data = skipped + [header, *self._subheaders][-1].end_line

    def _find_header(self, lines: list[str], separators: Collection[str], keys: set[str]) -> list[_Row]:
        """The rows from the header on. The best separator finds the most `keys`, then the most even rows."""
        readings = []
        for separator in separators:
            if rows := _split(lines, separator, self.options.quotes is not False):
                n_keys, at = _choose_header(rows if self.options.skip_lines is None else rows[:1], keys)
                width = _usual_width(rows)
                n_even = sum(len(row.cells) == width > 1 for row in rows)
                readings.append(((n_keys, n_even), separator, rows[at:]))
        if not readings:
            raise self.error("The file is empty.")
        _, self.separator, rows = max(readings, key=lambda reading: reading[0])
        return rows

    def _count_subheaders(self, rows: list[_Row]) -> int:
        """Rows between the names and the data hold units, a survey's questions, or a rule of dashes."""
        if self.options.header_rows:
            return self.options.header_rows - 1
        for at, row in enumerate(rows[: _MOST_HEADER_ROWS - 1]):
            is_rule = len(self.names) > 1 and not "".join(row.cells).strip("-")
            if not (is_rule or self._describes_columns(row, rows[at + 1 :])):
                return at
        return min(len(rows), _MOST_HEADER_ROWS - 1)

    def _describes_columns(self, row: _Row, below: list[_Row]) -> bool:
        """Whether no cell of the row could be data, and some plainly could not."""
        if self.options.is_legacy or len(below) < 2:
            return False
        n_misfits = n_holes = 0
        for at, cell in enumerate(with_nulls(pa.array(row.cells), self.options.na).to_pylist()):
            others = [each.cells[at] for each in below if at < len(each.cells) and each.cells[at]]
            if cell is None:
                n_holes += not row.cells[at] and len(others) == len(below)
            elif set(others) != {cell}:  # a survey's tick box repeats its label in every answer
                if cell in others or _is_quantity(cell):
                    return False
                has_few_levels = 0 < 4 * len(set(others)) <= len(others)
                n_misfits += has_few_levels or 2 * sum(map(_is_quantity, others)) > len(others)
        return n_misfits > 1 or (n_misfits > 0 and n_holes > 0)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[Batch]:
        start = 0
        try:
            for table in filter(len, self._tables()):
                cells = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
                if self._is_spaced:
                    cells = (pc.utf8_ltrim(each, " ") if each.type == pa.string() else each for each in cells)
                yield Batch(start, len(table), dict(zip(self.names, cells, strict=True)))
                start += len(table)
        except QuoteError as error:
            raise self.error(
                f"{error} Mend it, or pass --no-quotes if quotes are plain characters."
            ) from None
        except WidthError as error:
            raise self.error(f"{error} Mend that line, or see --separator and --skip-lines.") from None

    def _tables(self) -> Iterator[pa.Table]:
        reader = CsvReader(self.separator, self.options.quotes is not False, self._is_spaced)
        # Under a name that is a number, a repeat of the header would pass for a row.
        is_numeric = [name in self.numeric_names and not re.fullmatch(NUMBER, name) for name in self.names]
        is_plain = any(is_numeric) and self.options.decimal is not DecimalMark.COMMA
        with self.open_text() as text:
            all(itertools.islice(text, self._lines_before_data))
            for line, block in reader.blocks(text, self._lines_before_data + 1, self.batch_bytes):
                if len(self.names) == 1 and "\n\n" in block.rstrip():
                    self.note("Skipped blank lines. In a lone column, write a missing value as NA.")
                table = reader.parse_numbers(block, is_numeric) if is_plain else None
                # A column with a number in every row shows that no row is empty.
                if table and any(each.type == pa.float64() and not each.null_count for each in table.columns):
                    yield table
                else:
                    is_plain = False  # or every block might be parsed twice
                    yield self._without_empty_rows(reader.parse_text(block, line, len(self.names)))

    def _without_empty_rows(self, table: pa.Table) -> pa.Table:
        """Drop rows of bare separators, and repeats of the header. In a lone column, an empty cell stays."""
        if table.num_columns == 1:
            return table
        found = [] if self.options.is_legacy or self.options.header_rows else self._subheaders
        headers = [self.names, *(row.cells for row in found)]
        for cells in ([], *headers):
            matches = None
            for column, cell in zip(
                table.columns, itertools.chain(cells, itertools.repeat("")), strict=False
            ):
                same = pc.equal(pc.utf8_trim(column, " \t\ufeff").fill_null(""), cell)
                matches = same if matches is None else pc.and_(matches, same)
                if not pc.any(matches).as_py():
                    break
            else:
                self.note("Skipped repeats of the header." if cells else "Skipped empty rows.")
                table = table.filter(pc.invert(matches))
        return table


def _split(lines: Sequence[str], separator: str, quotes: bool) -> list[_Row]:
    rows, start = [], 0
    reader = csv.reader(lines, delimiter=separator, quotechar='"' if quotes else None, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # a huge cell: the rows before it will do
        for cells in reader:
            row = _Row(list(map(str.strip, cells)), start, start := reader.line_num)
            if row.n_filled:
                rows.append(row)
    return rows


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda each: each * widths[each])


def _choose_header(rows: list[_Row], keys: set[str]) -> tuple[int, int]:
    """How many `keys` the header has, and its index. Titles are narrower. A wide header may lack one name."""
    matches = []
    for at, row in enumerate(rows):
        matches.append(len(keys.intersection(map(fold_name, set(row.cells)))))
        if matches[-1] == len(keys) > 1:
            return len(keys), at
    most = max(matches)
    candidates = {at: rows[at].n_filled for at, count in enumerate(matches) if count == most}
    fullest = max(candidates.values())
    return most, next(at for at, n_filled in candidates.items() if n_filled >= fullest - (fullest > 3))


def _is_quantity(cell: str) -> bool:
    return bool(_FIGURES.fullmatch(cell) or dates.parse(cell))
