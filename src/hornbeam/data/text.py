"""Reading `path?format=libsvm` and `path?format=csv`."""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TextIO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hornbeam.data import ingest
from hornbeam.data.dataset import Dataset
from hornbeam.data.meta_info import with_information
from hornbeam.data.reading import Request
from hornbeam.data.schema import MAX_FEATURES
from hornbeam.errors import XGBoostError

_OPTIONS = {"libsvm": {"indexing_mode"}, "csv": {"label_column", "weight_column", "delimiter"}}
_GAP_WORDS = ["", "na", "n/a", "#n/a", "null"]
_NUMBER = r"(?i:[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan))"
_LABEL, _ITEM = rf"{_NUMBER}(:{_NUMBER}?)?", rf"qid:[+-]?\d+|[+-]?\d+(:{_NUMBER})?"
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
    dataset = ingest.to_dataset(ingest.read(data, request), request.nthread)
    dataset = replace(dataset, schema=dataset.schema.with_names(names), may_be_narrow=name == "libsvm")
    return with_information(dataset, information)


def _blocks(file: TextIO) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first."""
    first_line = 1
    while block := file.read(_BLOCK_LENGTH) + file.readline():
        yield first_line, block
        first_line += block.count("\n")


def _match(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, f"^({pattern})$"))


def _libsvm_block(first_line: int, block: str) -> dict[str, NDArray[Any]]:
    """Every word is a number or a pair of them, and the first of a line is its label."""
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
    from scipy.sparse import csr_array

    blocks = [_libsvm_block(*each) for each in _blocks(file)] or [_libsvm_block(1, "")]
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


def _gaps_as_nan(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(_GAP_WORDS)), "nan", cells)


def _header(fields: list[str], line: int) -> list[str] | None:
    """The names, if the first row has two or more words and no numbers."""
    names = [each.strip() for each in fields]
    cells = _gaps_as_nan(pa.array(names))
    is_number = _match(cells, _NUMBER)
    if (~is_number).sum() < 2 or (is_number & ~_match(cells, "(?i:[+-]?nan)")).any():
        return None
    if "" in names:
        raise ValueError(f"column {names.index('')} has no name on line {line}.")
    return names


def _not_a_number(line: str, number: int, column: int, delimiter: str) -> ValueError:
    text = next(csv.reader([line], delimiter=delimiter))[column]
    return ValueError(
        f"line {number} holds {text!r}, which is not a number. Name another separator with &delimiter=, or "
        "read the file with a data frame library."
    )


def _csv_table(file: TextIO, delimiter: str, has_label: bool) -> tuple[NDArray[Any], list[str] | None]:
    """Arrow's CSV reader is not used: it is strict about gap words and lines of blanks."""
    quoted_cell = re.compile(r'"(?<![^{0}\n]")([^"{0}\n]*)"'.format(re.escape(delimiter)))
    header, width, parts = None, 0, []
    for first_line, block in _blocks(file):
        unquoted = "".join(quoted_cell.split(block))
        by_line = pc.split_pattern(unquoted.split("\n"), delimiter)
        cells, starts = pc.utf8_trim_whitespace(by_line.values), np.asarray(by_line.offsets)
        widths = np.diff(starts)
        is_row = np.logical_or.reduceat(np.asarray(pc.binary_length(cells)), starts[:-1])
        # Without a label to give it away, a line of separators may be a row whose values are all missing.
        if not has_label:
            is_row |= widths > 1
        if not width and is_row.any():
            top = int(is_row.argmax())
            reader = csv.reader(list(io.StringIO(block))[top:], delimiter=delimiter)
            width = len(fields := next(reader))
            if header := _header(fields, first_line + top + reader.line_num - 1):
                is_row[: top + reader.line_num] = False
        is_kept = np.repeat(is_row, widths)
        cells = _gaps_as_nan(cells.filter(is_kept))
        try:
            parts.append(np.asarray(cells.cast(pa.float64())))
        except pa.ArrowInvalid:
            cell = np.flatnonzero(is_kept)[_match(cells, _NUMBER).argmin()]
            at = starts.searchsorted(cell, "right") - 1
            line = block.split("\n")[at]
            raise _not_a_number(line, first_line + at, cell - starts[at], delimiter) from None
        if (is_ragged := is_row & (widths != width)).any():
            at = is_ragged.argmax()
            raise ValueError(f"line {first_line + at} has {widths[at]} fields, and those before it {width}.")
    if not width:
        raise ValueError("it is empty.")
    return np.concatenate(parts).reshape(-1, width), header


def _read_csv(file: TextIO, options: dict[str, str]) -> tuple[Any, list[str] | None, dict[str, Any]]:
    delimiter = options.get("delimiter", ",")
    if len(delimiter) != 1:
        raise ValueError("delimiter must be one character; a tab is %09.")
    table, header = _csv_table(file, delimiter, "label_column" in options)
    width = table.shape[1]
    special = {name: int(options.get(f"{name}_column", -1)) for name in ("label", "weight")}
    special = {name: column for name, column in special.items() if column >= 0}
    if any(column >= width for column in special.values()) or len(set(special.values())) < len(special):
        raise ValueError(f"label_column and weight_column must differ and be below its {width} columns.")
    kept = [column for column in range(width) if column not in special.values()]
    names = header and [header[column] for column in kept]
    return table[:, kept], names, {name: table[:, column] for name, column in special.items()}
