"""Reading a `DMatrix` from `path?format=libsvm` or `path?format=csv`."""

import codecs
import csv
import io
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import ingest
from hornbeam.data.reading import Request
from hornbeam.data.schema import MAX_FEATURES
from hornbeam.data.table import starts_of
from hornbeam.dataset import Dataset, make_dataset, with_meta_info
from hornbeam.dataset.parsing import PADDING, parse_csv, parse_libsvm
from hornbeam.errors import XGBoostError
from hornbeam.runtime.optional import needs
from hornbeam.runtime.threads import parallel_map, thread_count

_OPTIONS = {"libsvm": {"indexing_mode"}, "csv": {"label_column", "weight_column", "delimiter"}}
_LABEL = re.compile(r"([^:_]+)(?::([^:_]*))?")
_ITEM = re.compile(r"qid:([+-]?\d+)|([+-]?\d+)(?::([^:_]+))?")
_BLOCK_BYTES = 2**18
_BLOCKS_PER_THREAD = 4  # that are read before they are parsed

_Read = tuple[Any, list[str] | None, dict[str, Any]]  # the features, their names, and the meta info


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
        with open(os.path.expanduser(path), "rb") as file:
            read = _read_csv if name == "csv" else _read_libsvm
            data, names, information = read(file, options, request.nthread)
    except (OSError, ValueError, OverflowError, csv.Error) as error:
        raise XGBoostError(f"Cannot read {path!r} as {name}: {error}") from None
    dataset = make_dataset(ingest.read(data, request), request.nthread)
    dataset = replace(dataset, schema=dataset.schema.with_names(names), may_be_narrow=name == "libsvm")
    return with_meta_info(dataset, information)


class _Joiner:
    """Joins arrays as a file's blocks give them, in room that is estimated from the share read so far."""

    def __init__(self, file: BinaryIO, dtype: Any) -> None:
        self._file_size, self._n_read = os.fstat(file.fileno()).st_size, 0
        self.joined = self._room = np.empty(0, dtype)

    def add(self, block: bytes, part: NDArray[Any]) -> None:
        start, stop = len(self.joined), len(self.joined) + part.size
        self._n_read += len(block) - len(PADDING)
        if stop > len(self._room):
            growth = 1.1 * self._file_size / self._n_read if self._n_read >= _BLOCK_BYTES else 0
            self._room = np.empty(int(stop * max(growth, 1.3)), self._room.dtype)
            self._room[:start] = self.joined
        self._room[start:stop] = part.reshape(-1)
        self.joined = self._room[:stop]


def _parsed_blocks(
    file: BinaryIO, parse: Callable[[bytes], Any], nthread: int | None, first: bytes
) -> Iterator[tuple[bytes, Any]]:
    """`first` and the rest of the file, in blocks of whole lines, each with what `parse` made of it."""

    def blocks() -> Iterator[bytes]:
        yield first.removeprefix(codecs.BOM_UTF8) + PADDING
        while more := file.read(_BLOCK_BYTES):
            yield b"".join([more, file.readline(), PADDING])

    unread, at_once = blocks(), _BLOCKS_PER_THREAD * thread_count(nthread)
    while some := list(islice(unread, at_once)):
        yield from zip(some, parallel_map(parse, some, nthread), strict=True)


def _parse_unusual_libsvm(block: bytes, first_line: int) -> list[NDArray[Any]]:
    """`parse_libsvm` for any valid text. It is slow, and it says what is wrong with the rest."""
    labels, weights, qids, lengths, indices, values = [], [], [], [], [], []
    for number, line in enumerate(block.splitlines(), first_line):
        for position, word in enumerate(line.partition(b"#")[0].decode().split()):
            try:
                if not (found := word.isascii() and (_ITEM if position else _LABEL).fullmatch(word)):
                    raise ValueError
                if not position:
                    labels.append(float(found[1]))
                    weights += [float(found[2])] if found[2] else []
                    lengths.append(0)
                elif found[1]:
                    qids.append(int(found[1]))
                else:
                    indices.append(min(max(int(found[2]), -1), 2**31 - 1))
                    values.append(float(found[3] or 1))
                    lengths[-1] += 1
            except ValueError:
                raise ValueError(
                    f"line {number} holds {word!r}; the form is `label index:value ...`."
                ) from None
    fields = labels, weights, qids, lengths, indices, values
    return list(map(np.array, fields, (float, float, object, np.int32, np.int32, float)))


def _read_libsvm(file: BinaryIO, options: dict[str, str], nthread: int | None) -> _Read:
    with needs("Reading libsvm text"):
        from scipy.sparse import csr_array

    by_line, by_cell, line = [], (_Joiner(file, np.int32), _Joiner(file, np.float64)), 1
    for block, parsed in _parsed_blocks(file, parse_libsvm, nthread, file.readline()):
        parsed = parsed or _parse_unusual_libsvm(block, line)
        by_line.append(parsed[:4])
        for joiner, part in zip(by_cell, parsed[4:], strict=True):
            joiner.add(block, part)
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) - len(PADDING)
    labels, weights, qids, lengths = map(np.concatenate, zip(*by_line, strict=True))
    indices, values = (joiner.joined for joiner in by_cell)
    information = {"label": labels, "weight": weights, "qid": qids}
    for name, found in information.items():
        if 0 < len(found) != len(lengths):
            raise ValueError(f"only some lines have a {name}.")
    mode = int(options.get("indexing_mode", 0))
    if mode > 0 or (mode < 0 and indices.all()):
        indices -= 1
    if not 0 <= indices.min(initial=0) <= indices.max(initial=0) < MAX_FEATURES:
        raise ValueError(f"a feature index is below the first or above {MAX_FEATURES - 1}.")
    shape = len(lengths), int(indices.max(initial=-1)) + 1
    integer = np.int32 if len(values) < 2**31 else np.int64
    matrix = csr_array(
        (values, np.asarray(indices, integer), starts_of(lengths).astype(integer)), shape=shape
    )
    matrix.sum_duplicates()
    if matrix.nnz < len(values):
        raise ValueError("a line gives a feature index twice.")
    return matrix, None, information


def _read_plain_csv(
    file: BinaryIO, delimiter: str, nthread: int | None
) -> tuple[NDArray[Any], list[str] | None] | None:
    """The numbers and the header, unless the file needs `irregular_csv`."""
    first, header = file.readline().removeprefix(codecs.BOM_UTF8), None
    parse = partial(parse_csv, delimiter=delimiter, width=first.count(delimiter.encode()) + 1)
    if parse(first + PADDING) is None:
        from hornbeam.dataset.irregular_csv import is_header

        if not re.fullmatch(rb'([^"\r\n]|"[^"\r\n]*")*\r?\n?', first):
            return None
        header = [each.strip() for each in next(csv.reader([first.decode()], delimiter=delimiter))]
        if "" in header or not is_header(header):
            return None
        first, parse = b"", partial(parse, width=len(header))
    cells, width = _Joiner(file, np.float64), 0
    for block, part in _parsed_blocks(file, parse, nthread, first):
        if part is None:
            return None
        cells.add(block, part)
        width = part.shape[1]
    return (cells.joined.reshape(-1, width), header) if len(cells.joined) else None


def _read_csv(file: BinaryIO, options: dict[str, str], nthread: int | None) -> _Read:
    delimiter, found = options.get("delimiter", ","), None
    if len(delimiter) != 1:
        raise ValueError("delimiter must be one character; a tab is %09.")
    if delimiter in ",;|\t " and file.seekable():
        found = _read_plain_csv(file, delimiter, nthread)
        file.seek(0)
    if found is None:
        from hornbeam.dataset.irregular_csv import read_table

        with io.TextIOWrapper(file, "utf-8-sig") as text:
            found = read_table(text, delimiter, "label_column" in options)
    table, header = found
    width = table.shape[1]
    special = {name: int(options.get(f"{name}_column", -1)) for name in ("label", "weight")}
    special = {name: column for name, column in special.items() if column >= 0}
    if any(column >= width for column in special.values()) or len(set(special.values())) < len(special):
        raise ValueError(f"label_column and weight_column must differ and be below its {width} columns.")
    kept = [column for column in range(width) if column not in special.values()]
    names = header and [header[column] for column in kept]
    is_run = kept and kept[-1] - kept[0] < len(kept)
    features = table[:, kept[0] : kept[-1] + 1] if is_run else table[:, kept]  # a slice is not copied
    return features, names, {name: table[:, column] for name, column in special.items()}
