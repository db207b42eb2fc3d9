"""The reader of delimited text, for `DMatrix` and the command line. Importing it imports PyArrow.

Arrow parses the cells. This module cuts the text into blocks of whole rows, refuses the quotes that Arrow
would misread, and says which cells are missing values.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_MISSING = (
    *("", "NA", "na", "N/A", "n/a", "N/a", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "Null", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
)
# Among words these may be categories. Among numbers or dates they can only be missing values.
_PLACEHOLDERS = (
    *map(str.lower, _MISSING),
    *("none", "nil", "missing", "n.a.", "n.a", "#na", "-nan", "?", ".", "-", "--", "\u2013", "\u2014"),
)
_BLANKS = " \t\n\r\0\x1a\u00a0\u200b\u202f\u3000\ufeff"
_LONGEST_CELL = 2**25

NUMBER = r"(?i:[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan))"


class QuoteError(ValueError):
    """A quote opens a cell and does not close it."""


class WidthError(ValueError):
    """A row has too few or too many cells."""


def trimmed(text: pa.Array) -> pa.Array:
    return pc.utf8_trim(text, _BLANKS)


def is_missing(text: pa.Array, markers: Sequence[str] = ()) -> pa.Array:
    """For trimmed text in any kind of column. `markers` are the user's own words for a missing value."""
    return pc.is_in(text, pa.array([*_MISSING, *markers, None], pa.string()))


def with_nulls(text: pa.Array, markers: Sequence[str] = ()) -> pa.Array:
    """The trimmed text of a column of numbers or dates, with null for each missing value."""
    text = trimmed(text)
    is_placeholder = pc.is_in(pc.ascii_lower(text), pa.array(_PLACEHOLDERS))
    return pc.if_else(pc.or_kleene(is_missing(text, markers), is_placeholder), None, text)


@dataclass(frozen=True)
class CsvReader:
    separator: str
    quotes: bool = True
    is_spaced: bool = False  # a space follows each separator, so it may come before an opening quote

    def blocks(self, text: TextIO, first_line: int, size: int) -> Iterator[tuple[int, str]]:
        """Runs of whole rows of about `size` characters, each with the number of its first line."""
        ends = re.escape(self.separator) + r"\n"
        plain, edge = f'[^"{ends}][^{ends}]*', f"[{ends}]"
        quoted, partly_quoted = '"[^"]*(?:""[^"]*)*" *', rf'"[^"\n]*(?:""[^"\n]*)*"{plain}'
        cell = f"(?:{plain}|{quoted}|{partly_quoted}|)"
        line, block = first_line, ""
        while len(block) <= _LONGEST_CELL and (more := text.read(size) + text.readline()):
            block += more.replace(f'{self.separator} "', f'{self.separator}"') if self.is_spaced else more
            # Arrow would let a stray quote swallow the rows up to the next one.
            if (
                not (self.quotes and '"' in block)
                or pc.match_substring_regex(pa.scalar(block.encode()), f"^(?:{cell}{edge})*{cell}$").as_py()
            ):
                yield line, block
                line, block = line + block.count("\n"), ""
        if block:
            sound = re.match(f"(?:{cell}{edge})*+", block)
            line += block.count("\n", 0, sound.end() if sound else 0)
            raise QuoteError(f"Line {line:,} opens a quote that does not close at the end of a cell.")

    def parse_text(self, block: str, first_line: int, width: int) -> pa.Table:
        """Every cell as it is written, or null if it is empty. Blank rows of another width are skipped."""
        uneven = []

        def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.replace(self.separator, "").strip().strip('"\x1a'):
                uneven.append(row)
                return "error"
            return "skip"

        try:
            return self._parse(block, [pa.string()] * width, invalid_row_handler=skip_if_blank)
        except pa.ArrowInvalid:
            if not uneven:
                raise
        row = uneven[0]
        line = first_line + block.count("\n", 0, f"\n{block}\n".find(f"\n{row.text}\n"))
        raise WidthError(
            f"Line {line:,} should have {width} cells, but has {row.actual_columns}: {row.text[:60]!r}."
        )

    def parse_numbers(self, block: str, is_numeric: Sequence[bool]) -> pa.Table | None:
        """The fast path, which gives these columns as floats. None unless all are plain numbers or empty."""
        try:
            return self._parse(block, [pa.float64() if each else pa.string() for each in is_numeric])
        except pa.ArrowInvalid:
            return None

    def _parse(self, block: str, types: list[pa.DataType], **options: object) -> pa.Table:
        by_name = {str(at): each for at, each in enumerate(types)}
        content = f"\n{block}".encode()  # so that a block of one unfinished line is not empty
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=[*by_name]),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, quote_char=self.quotes and '"', newlines_in_values=True, **options
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=by_name, null_values=[""], strings_can_be_null=True
            ),
        )
