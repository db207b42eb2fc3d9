"""CSV and TSV."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hornbeam.cli.readers import source
from hornbeam.cli.readers.layout import find_layout
from hornbeam.cli.readers.options import DecimalMark, FileOptions
from hornbeam.cli.readers.source import Batch, Source
from hornbeam.cli.readers.spelling import fold, show, tidy

_LINES_INSPECTED = 200
_CHARACTERS_INSPECTED = 2**20
_LONGEST_CELL = 2**25
_NUMBER = re.compile(r"(?i)[+-]?([\d.]+(e[+-]?\d+)?|nan|inf|infinity)")
_TOTAL = re.compile(r"((grand|overall) )?(totals?|sum):?")


def _cell_patterns(separator: str) -> tuple[str, str]:
    """A cell, and what ends one. Arrow would let a stray quote swallow the rows up to the next one."""
    ends = rf"\x{ord(separator):02x}\n"
    plain = f'[^"{ends}][^{ends}]*'
    quoted, partly_quoted = '"[^"]*(?:""[^"]*)*" *', rf'"[^"\n]*(?:""[^"\n]*)*"{plain}'
    return f"(?:{plain}|{quoted}|{partly_quoted}|)", f"[{ends}]"


class DelimitedText(Source):
    def __init__(self, path: Path, options: FileOptions, expected: Collection[str]) -> None:
        super().__init__(path, options)
        skipped = options.skip_lines or 0
        with self.open_text() as text:
            all(itertools.islice(text, skipped))
            lines = [text.readline(), *text.readlines(_CHARACTERS_INSPECTED)[:_LINES_INSPECTED]]
        if lines[0].count("\0") > len(lines[0]) // 4:
            raise self.error("This is not text, or it needs a flag such as --encoding utf-16-le.")
        lines = source.without_byte_order_mark(lines)
        layout = find_layout(lines, options, expected)
        if layout is None:
            raise self.error("The file is empty.")
        self.names, self._lines_before_data = layout.names, skipped + layout.lines_before_data
        self.separator = self._separator = layout.separator
        self._is_spaced = layout.is_spaced
        if any(map(str.strip, lines[: layout.lines_above])):
            self.note(f"Took line {layout.lines_above + 1} as the header (see --skip-lines).")
        self._cell, self._edge = _cell_patterns(self._separator)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[Batch]:
        start, held = 0, None  # each table waits for the next, since only the last can end in totals
        numeric = self._plainly_numeric()
        for first_line, block in self._blocks():
            if len(self.names) == 1 and "\n\n" in block.rstrip():
                self.note("Skipped blank lines. In a lone column, write a missing value as NA.")
            if not numeric or (table := self._parse_numbers(block, numeric)) is None:
                numeric.clear()  # or every block might be parsed twice
                table = self._without_empty_rows(self._parse_text(block, first_line))
            if table:
                if held:
                    yield self._batch(start, held)
                    start += len(held)
                held = table
        if held := held and self._without_total(held):
            yield self._batch(start, held)

    def _batch(self, start: int, table: pa.Table) -> Batch:
        cells = (each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns)
        if self._is_spaced:
            cells = (pc.utf8_ltrim(each, " ") if each.type == pa.string() else each for each in cells)
        return Batch(start, len(table), dict(zip(self.names, cells, strict=True)))

    def _blocks(self) -> Iterator[tuple[int, str]]:
        """Runs of whole rows, each with the number of its first line."""
        with self.open_text() as text:
            all(itertools.islice(text, self._lines_before_data))
            line, block = self._lines_before_data + 1, ""
            while more := text.read(self.batch_bytes) + text.readline():
                block += (
                    more.replace(f'{self._separator} "', f'{self._separator}"') if self._is_spaced else more
                )
                if self._closes_its_quotes(block):
                    yield line, block
                    line, block = line + block.count("\n"), ""
                elif len(block) > _LONGEST_CELL:
                    break
        if block:
            sound = re.match(f"(?:{self._cell}{self._edge})*+", block)
            line += block.count("\n", 0, sound.end() if sound else 0)
            raise self.error(
                f"Line {line:,} opens a quote that does not close at the end of a cell. Mend it, or pass "
                "--no-quotes if quotes are plain characters."
            )

    def _closes_its_quotes(self, block: str) -> bool:
        if not (self.options.quotes and '"' in block):
            return True
        pattern = f"^(?:{self._cell}{self._edge})*{self._cell}$"
        return pc.match_substring_regex(pa.scalar(block.encode()), pattern).as_py()

    def _read_block(self, block: str, numeric: Collection[str], on_ragged: Callable[[Any], str]) -> pa.Table:
        types = {
            str(at): pa.float64() if name in numeric else pa.string() for at, name in enumerate(self.names)
        }
        content = f"\n{block}".encode()  # so that a block of one unfinished line is not empty
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=list(types)),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                quote_char=self.options.quotes and '"',
                newlines_in_values=True,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True
            ),
        )

    def _plainly_numeric(self) -> set[str]:
        """Under a name that is a number, a repeat of the header would pass for a row."""
        if self.options.decimal is DecimalMark.COMMA:
            return set()
        return {name for name in self.numeric_names if not _NUMBER.fullmatch(name)}

    def _parse_numbers(self, block: str, numeric: Collection[str]) -> pa.Table | None:
        """The quick way. None if a cell is no plain number, or if a row may be empty."""
        try:
            table = self._read_block(block, numeric, lambda row: "error")
        except pa.ArrowInvalid:
            return None
        has_full_column = any(each.type == pa.float64() and not each.null_count for each in table.columns)
        return table if has_full_column else None

    def _parse_text(self, block: str, first_line: int) -> pa.Table:
        ragged = []

        def skip_if_blank(row: Any) -> str:
            if row.text.replace(self._separator, "").strip().strip('"\x1a'):
                ragged.append(row)
                return "error"
            return "skip"

        try:
            return self._read_block(block, (), skip_if_blank)
        except pa.ArrowInvalid:
            if not ragged:
                raise
        row = ragged[0]
        line = first_line + block.count("\n", 0, f"\n{block}\n".find(f"\n{row.text}\n"))
        raise self.error(
            f"Line {line:,} should have {row.expected_columns} cells, but has {row.actual_columns}: "
            f"{show(row.text)}. Mend that line, or see --separator and --skip-lines."
        )

    def _without_empty_rows(self, table: pa.Table) -> pa.Table:
        """Rows of bare separators, and repeats of the header. With one column, an empty cell is a row."""
        if table.num_columns == 1:
            return table
        for topic, cells in (("empty rows", [""] * len(self.names)), ("repeats of the header", self.names)):
            matches = None
            for column, cell in zip(table.columns, cells, strict=True):
                same = pc.equal(pc.utf8_trim(column, " \t\ufeff").fill_null(""), cell)
                matches = same if matches is None else pc.and_(matches, same)
                if not pc.any(matches).as_py():
                    break
            else:
                self.note(f"Skipped {topic}.")
                table = table.filter(pc.invert(matches))
        return table

    def _without_total(self, table: pa.Table) -> pa.Table:
        cells = [tidy(column[-1].cast(pa.string()).as_py() or "") for column in table.columns]
        at = next((at for at, cell in enumerate(cells) if cell), 0)
        if self.options.drop_total is False or not _TOTAL.fullmatch(fold(cells[at])):
            return table
        if self.options.drop_total:
            return table[:-1]
        is_common = pc.any(pc.equal(table.column(at)[:-1], table.column(at)[-1])).as_py()
        if is_common or any(cell.isalpha() for cell in cells[at + 1 :]):
            return table
        raise self.error(
            f"The last row begins with {show(cells[at])}, so it seems to be a row of totals. "
            "Pass --drop-total, or --keep-total if it is data."
        )
