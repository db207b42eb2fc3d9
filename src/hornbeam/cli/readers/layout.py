"""Finding the separator and the header among the first lines of delimited text."""

import contextlib
import csv
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.spelling import fold_name, tidy

_SEPARATORS = "\t;|,"  # of two that fit equally well, the earlier is less likely to be there by chance


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    lines_above: int  # titles and the like
    lines_before_data: int
    is_spaced: bool  # a space follows each separator, so it may come before an opening quote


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


def find_layout(lines: Sequence[str], options: FileOptions, expected: Collection[str]) -> Layout | None:
    """The reading whose header has the most `expected` names, and then the most even rows. None if blank."""
    keys = set(map(fold_name, expected))
    readings = [
        _read_with(separator, rows, lines, keys, options.skip_lines is None)
        for separator in options.separator or _SEPARATORS
        if (rows := _split(lines, separator, options.quotes))
    ]
    return max(readings, key=lambda reading: reading[0])[1] if readings else None


def _split(lines: Sequence[str], separator: str, quotes: bool) -> list[_Row]:
    rows, start = [], 0
    reader = csv.reader(lines, delimiter=separator, quotechar='"' if quotes else None, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # a huge cell: the rows before it will do
        for cells in reader:
            row = _Row(list(map(str.strip, cells)), start, start := reader.line_num)
            if row.n_filled:
                rows.append(row)
    return rows


def _read_with(
    separator: str, rows: list[_Row], lines: Sequence[str], keys: set[str], may_have_title: bool
) -> tuple[tuple[int, int], Layout]:
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda each: each * widths[each])
    n_expected, header = _choose_header(rows if may_have_title else rows[:1], keys)
    names = list(map(tidy, header.cells))
    # Some programs end only the header with a separator, and some only the other rows.
    if not any(cell for row in rows for cell in row.cells[min(width, len(names)) :]):
        names = (names + [""] * width)[:width]
    n_even = sum(len(row.cells) == width for row in rows) if width > 1 else 0
    spaced = separator + " "
    is_spaced = lines[header.first_line].count(spaced) > sum(name.count(spaced) for name in names)
    below = next((row for row in rows if row.first_line > header.first_line), header)
    is_ruled = width > 1 and not "".join(below.cells).strip("-")  # dashes, as a rule or for "no unit"
    end_line = (below if is_ruled else header).end_line
    return (n_expected, n_even), Layout(separator, names, header.first_line, end_line, is_spaced)


def _choose_header(rows: list[_Row], keys: set[str]) -> tuple[int, _Row]:
    """Titles are narrower than the table. A wide header may lack one name."""
    matches = []
    for row in rows:
        matches.append(len(keys.intersection(map(fold_name, set(row.cells)))))
        if matches[-1] == len(keys) > 1:
            return len(keys), row
    most = max(matches)
    candidates = [row for row, count in zip(rows, matches, strict=False) if count == most]
    fullest = max(row.n_filled for row in candidates)
    enough = fullest - 1 if fullest > 3 else fullest
    return most, next(row for row in candidates if row.n_filled >= enough)
