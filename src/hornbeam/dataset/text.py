"""Reading a `DMatrix` from `path?format=libsvm` or `path?format=csv`."""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TextIO
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import ingest
from hornbeam.data.reading import Request
from hornbeam.data.schema import MAX_FEATURES
from hornbeam.dataset import Dataset, make_dataset, with_meta_info
from hornbeam.errors import XGBoostError
from hornbeam.runtime.optional import needs

with needs("Reading a text file"):
    import pyarrow as pa
    import pyarrow.compute as pc

    from hornbeam.data.delimited import NUMBER, CsvReader, trimmed, with_nulls

_OPTIONS = {"libsvm": {"indexing_mode"}, "csv": {"label_column", "weight_column", "delimiter"}}
_LABEL, _ITEM = rf"{NUMBER}(:{NUMBER}?)?", rf"qid:[+-]?\d+|[+-]?\d+(:{NUMBER})?"
_BLOCK_LENGTH = 2**19


def read_text(uri: str, request: Request) -> Dataset:
    path, _, query = uri.rpartition("?")
    options = {key: unquote(value) for key, _, value in (each.partition("=") for each in query.split("&"))}
    name = options.pop("format", "")
    if name not in _OPTIONS:
        raise XGBoostError(f"URI parameter `format` must be libsvm or csv in {uri!r}.")
    if unknown := options.keys() - _OPTIONS[name]:
        raise XGBoostError(
            f"URI parameter `{min(unknown)}` is unknown; {name} takes {sorted(_OPTIONS[name])}."
        )
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig") as file:
            data, names, information = (_read_csv if name == "csv" else _read_libsvm)(file, options)
    except (OSError, ValueError, OverflowError, csv.Error) as error:
        raise XGBoostError(f"Cannot read {path!r} as {name}: {error}") from None
    dataset = make_dataset(ingest.read(data, request), request.nthread)
    dataset = replace(dataset, schema=dataset.schema.with_names(names), may_be_narrow=name == "libsvm")
    return with_meta_info(dataset, information)


def _match(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, f"^({pattern})$"))


def _libsvm_block(first_line: int, block: str) -> dict[str, NDArray[Any]]:
    """Parse whole lines. Every word is a number or a pair of numbers, and a line's first is its label."""
    by_line = pc.utf8_split_whitespace(re.sub("#.*", "", block).split("\n"))
    is_word = pc.not_equal(by_line.values, "")
    words, lines = by_line.values.filter(is_word), np.asarray(by_line.value_parent_indices().filter(is_word))
    is_label, is_sound = np.diff(lines, prepend=-1) > 0, _match(words, _ITEM)
    is_sound[is_label] = _match(words.filter(is_label), _LABEL)
    if not is_sound.all():
        number, word = first_line + lines[is_sound.argmin()], words[is_sound.argmin()].as_py()
        raise ValueError(f"line {number} holds {word!r}; the form is `label index:value ...`.")
    pairs = pc.split_pattern(pc.ascii_rtrim(words, ":"), ":")  # a label's weight may be empty
    is_qid = np.asarray(pc.starts_with(words, "qid"))
    numbers = np.asarray(pc.if_else(pc.equal(pairs.values, "qid"), None, pairs.values).cast(pa.float64()))
    starts, ends = np.asarray(pairs.offsets[:-1]), np.asarray(pairs.offsets[1:])
    has_value, is_cell = ends - starts > 1, ~(is_label | is_qid)
    return {
        "label": numbers[starts[is_label]],
        "weight": numbers[ends[is_label & has_value] - 1],
        "qid": np.array([int(each) for each in pairs.values.take(ends[is_qid] - 1).to_pylist()], object),
        "length": np.bincount(lines[is_cell], minlength=len(by_line))[lines[is_label]],
        "index": numbers[starts[is_cell]],
        "value": np.where(has_value, numbers[ends - 1], 1.0)[is_cell],
    }


def _read_libsvm(file: TextIO, options: dict[str, str]) -> tuple[Any, None, dict[str, Any]]:
    with needs("Reading libsvm text"):
        from scipy.sparse import csr_array

    whole_lines = CsvReader(" ", quotes=False).blocks(file, 1, _BLOCK_LENGTH)
    blocks = [_libsvm_block(*each) for each in whole_lines] or [_libsvm_block(1, "")]
    information = {name: np.concatenate([each.pop(name) for each in blocks]) for name in list(blocks[0])}
    lengths, indices, values = map(information.pop, ("length", "index", "value"))
    for name, found in information.items():
        if 0 < len(found) != len(lengths):
            raise ValueError(f"only some lines have a {name}.")
    mode = int(options.get("indexing_mode", 0))
    if mode > 0 or (mode < 0 and indices.all()):
        indices -= 1
    if not 0 <= indices.min(initial=0) <= indices.max(initial=0) < MAX_FEATURES:
        raise ValueError(f"a feature index is below the first or above {MAX_FEATURES - 1}.")
    shape = len(lengths), int(indices.max(initial=-1)) + 1
    matrix = csr_array((values, indices.astype(np.int64), np.append(0, lengths.cumsum())), shape=shape)
    matrix.sum_duplicates()
    if matrix.nnz < len(values):
        raise ValueError("a line gives a feature index twice.")
    return matrix, None, information


def _rows(block: str, first_line: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """A block's rows, each with the number of its last line. This is too slow for more than a few."""
    reader = csv.reader(io.StringIO(block), delimiter=delimiter)
    return ((first_line + reader.line_num - 1, [each.strip() for each in row]) for row in reader)


def _is_header(fields: list[str]) -> bool:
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


def _csv_table(file: TextIO, delimiter: str, has_label: bool) -> tuple[NDArray[Any], list[str] | None]:
    header, width, parts = None, 0, []
    reader = CsvReader(delimiter)
    for line, block in reader.blocks(file, 1, _BLOCK_LENGTH):
        if not width:
            rows = _rows(block, line, delimiter)
            end, first = next(
                ((at, row) for at, row in rows if any(row) or (row[1:] and not has_label)), (0, [])
            )
            width = len(first)
            if first and _is_header(first):
                if "" in (header := first):
                    raise ValueError(f"column {header.index('')} has no name on line {end}.")
                block, line = "".join(block.split("\n", end - line + 1)[end - line + 1 :]), end + 1
        if width:
            parts.append(_csv_block(reader, block, line, width, has_label))
    if not width:
        raise ValueError("it is empty.")
    return np.concatenate(parts), header


def _read_csv(file: TextIO, options: dict[str, str]) -> tuple[Any, list[str] | None, dict[str, Any]]:
    delimiter = options.get("delimiter", ",")
    if len(delimiter) != 1:
        raise ValueError("delimiter must be one character; a tab is %09.")
    if not delimiter.isascii():  # which Arrow requires
        file, delimiter = io.StringIO(file.read().replace(delimiter, "\x1f")), "\x1f"
    table, header = _csv_table(file, delimiter, "label_column" in options)
    width = table.shape[1]
    special = {name: int(options.get(f"{name}_column", -1)) for name in ("label", "weight")}
    special = {name: column for name, column in special.items() if column >= 0}
    if any(column >= width for column in special.values()) or len(set(special.values())) < len(special):
        raise ValueError(f"label_column and weight_column must differ and be below its {width} columns.")
    kept = [column for column in range(width) if column not in special.values()]
    names = header and [header[column] for column in kept]
    return table[:, kept], names, {name: table[:, column] for name, column in special.items()}
