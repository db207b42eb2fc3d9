"""Reading CSV text that is not plain, with PyArrow: quotes, padding, words for missing values, mistakes."""

import csv
import io
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.optional import needs

with needs("Reading a CSV file that holds more than numbers"):
    import pyarrow as pa
    import pyarrow.compute as pc

    from hornbeam.data.delimited import NUMBER, CsvReader, trimmed, with_nulls

_BLOCK_LENGTH = 2**19


def _match(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, f"^({pattern})$"))


def _rows(block: str, first_line: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """A block's rows, each with the number of its last line. This is too slow for more than a few."""
    reader = csv.reader(io.StringIO(block), delimiter=delimiter)
    return ((first_line + reader.line_num - 1, [each.strip() for each in row]) for row in reader)


def is_header(fields: list[str]) -> bool:
    """Whether a row has two or more words and no numbers."""
    cells = with_nulls(pa.array(fields)).drop_null()
    return len(cells) > 1 and not _match(cells, NUMBER).any()


def _csv_block(reader: CsvReader, block: str, line: int, width: int, has_label: bool) -> NDArray[Any]:
    # Without a label to give it away, a line of separators may be a row whose values are all missing.
    keeps_empty_rows = width > 1 and not has_label
    table = reader.parse_numbers(block, [True] * width)
    if table is not None and (keeps_empty_rows or not all(each.null_count for each in table.columns)):
        return np.column_stack(table.columns)
    cells = pa.concat_arrays(
        [each.combine_chunks() for each in reader.parse_text(block, line, width).columns]
    )
    try:
        values = np.asarray((text := with_nulls(cells)).cast(pa.float64())).reshape(width, -1).T
    except pa.ArrowInvalid:
        words = {each.strip() for each in cells.filter(~_match(text.fill_null("0"), NUMBER)).to_pylist()}
        line, word = next(
            (at, each) for at, row in _rows(block, line, reader.separator) for each in row if each in words
        )
        raise ValueError(
            f"line {line} holds {word!r}, which is not a number. Name another separator with &delimiter=, or "
            "read the file with a data frame library."
        ) from None
    is_filled = np.asarray(pc.not_equal(trimmed(cells), "").fill_null(False)).reshape(width, -1)
    return values if keeps_empty_rows else values[is_filled.any(axis=0)]


def read_table(file: TextIO, delimiter: str, has_label: bool) -> tuple[NDArray[Any], list[str] | None]:
    """The file's numbers, as rows by columns, and its header if it has one."""
    if not delimiter.isascii():  # which Arrow requires
        file, delimiter = io.StringIO(file.read().replace(delimiter, "\x1f")), "\x1f"
    header, width, parts = None, 0, []
    reader = CsvReader(delimiter)
    for line, block in reader.blocks(file, 1, _BLOCK_LENGTH):
        if not width:
            rows = _rows(block, line, delimiter)
            end, first = next(
                ((at, row) for at, row in rows if any(row) or (row[1:] and not has_label)), (0, [])
            )
            width = len(first)
            if first and is_header(first):
                if "" in (header := first):
                    raise ValueError(f"column {header.index('')} has no name on line {end}.")
                block, line = "".join(block.split("\n", end - line + 1)[end - line + 1 :]), end + 1
        if width:
            parts.append(_csv_block(reader, block, line, width, has_label))
    if not width:
        raise ValueError("it is empty.")
    return np.concatenate(parts), header
