"""The format of `save_binary` and of a matrix's pickle. It holds only data, so reading it runs no code.

In order: the signature, the version and the header's length as uint32, a JSON header that lists the arrays,
their bytes, and a CRC-32 of all that. Every number is little-endian.
"""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BufferedReader
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.meta_info import FIELDS, Targets
from hornbeam.data.reading import check_shape
from hornbeam.data.schema import Schema
from hornbeam.data.sparse import check_compressed, is_ascending
from hornbeam.data.table import DenseTable, SparseTable, Table
from hornbeam.dataset.building import meta_info_of, with_meta_info
from hornbeam.dataset.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.runtime.files import PathLike, atomic_writer

_SIGNATURE = b"hornbeam matrix\n"
_VERSION = 1
_START = struct.Struct("<16sII")
_CHECKSUM = struct.Struct("<I")
_STORED_TYPES = ("<f4", "<f8", "<i4", "<i8", "<u8")


@dataclass
class _Header:
    schema: Any
    n_rows: int
    may_be_narrow: bool
    arrays: list[tuple[str, Literal["<f4", "<f8", "<i4", "<i8", "<u8"], list[int]]]
    training_error: str = ""
    had_float64: bool = False


def save(dataset: Dataset, path: PathLike) -> None:
    with atomic_writer(path) as file:
        for piece in _pieces(dataset):
            file.write(piece)


def to_bytes(dataset: Dataset) -> bytes:
    return b"".join(_pieces(dataset))


def _pieces(dataset: Dataset) -> Iterator[bytes | memoryview]:
    dataset.targets.check_row_count()
    table = dataset.whole_table()
    arrays = {name: each for name, each in meta_info_of(dataset).items() if each is not None}
    arrays |= {f"exact {column}": values for column, values in dataset.exact.items()}
    arrays["values"] = table.values
    if isinstance(table, SparseTable):
        arrays |= {"row_starts": table.row_starts, "columns": table.columns}
    listed: Any = [(name, _stored_type(each), list(each.shape)) for name, each in arrays.items()]
    content = _Header(
        dataset.schema.to_json(), dataset.n_rows, dataset.may_be_narrow, listed, dataset.training_error
    )
    content.had_float64 = dataset.schema.had_float64
    header = json.dumps(vars(content)).encode()
    start = _START.pack(_SIGNATURE, _VERSION, len(header)) + header
    yield start
    checksum = zlib.crc32(start)
    for name, dtype, _ in listed:
        piece = np.ascontiguousarray(arrays[name], dtype).reshape(-1).data
        yield piece
        checksum = zlib.crc32(piece, checksum)
    yield _CHECKSUM.pack(checksum)


def _stored_type(array: NDArray[Any]) -> str:
    name = array.dtype.newbyteorder("<").str
    return name if name in _STORED_TYPES else "<f8"


def load(path: str) -> Dataset:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = _read_aligned(file)
    except (OSError, ValueError) as error:
        raise XGBoostError(
            f"Cannot read {path!r}: {error}. For text, the URI parameter `format` is required, as in "
            "filename?format=csv or filename?format=libsvm."
        ) from None
    try:
        return from_bytes(content)
    except XGBoostError as error:
        raise XGBoostError(f"{path!r} is not a valid matrix file. {error}") from None


def _read_aligned(file: BufferedReader) -> bytes | memoryview:
    """The whole file, placed so that its arrays can be used where they lie."""
    start = file.read(_START.size)
    if not start.startswith(_SIGNATURE):
        raise ValueError("hornbeam's save_binary did not write it")
    size = os.fstat(file.fileno()).st_size
    if size <= _START.size:  # it is cut short, or a pipe
        return start + file.read()
    content = np.empty(size + 8, np.uint8).data[-_START.unpack(start)[2] % 8 :]
    content[: len(start)] = start
    return content[: len(start) + file.readinto(content[len(start) :])]


def from_bytes(content: bytes | memoryview) -> Dataset:
    header, arrays = _unpack(memoryview(content))
    schema = replace(Schema.from_json(header.schema), had_float64=header.had_float64)
    _require(header.n_rows >= 0, "Its row count is negative.")
    check_shape(header.n_rows, schema.n_features)
    table = _table(arrays, header.n_rows, schema)
    meta_info = {name: arrays.pop(name) for name in FIELDS if name in arrays}
    exact = {}
    for name, values in arrays.items():
        number = name.removeprefix("exact ")
        is_column = number != name and number.isdecimal() and len(number) < 10
        _require(is_column and int(number) < schema.n_features, f"It holds an unknown array, {name[:20]!r}.")
        _require(values.shape == (header.n_rows,), f"{name!r} has the wrong shape.")
        exact[int(number)] = values
    dataset = Dataset(
        schema,
        table,
        Targets(header.n_rows),
        exact=exact,
        is_sparse=isinstance(table, SparseTable),
        may_be_narrow=header.may_be_narrow and isinstance(table, SparseTable),
        training_error=header.training_error,
    )
    return with_meta_info(dataset, meta_info)


def _unpack(content: memoryview) -> tuple[_Header, dict[str, NDArray[Any]]]:
    import msgspec

    end = len(content) - _CHECKSUM.size
    _require(end >= _START.size, "It is cut short.")
    _, version, header_size = _START.unpack_from(content)
    _require(version == _VERSION, f"Its format version is {version}, and this hornbeam reads {_VERSION}.")
    _require(
        _CHECKSUM.unpack_from(content, end)[0] == zlib.crc32(content[:end]), "It is damaged or cut short."
    )
    position = _START.size + header_size
    try:
        header = msgspec.json.decode(content[_START.size : position], type=_Header)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise XGBoostError(f"Its header is invalid: {error}") from None
    arrays = {}
    for name, dtype, shape in header.arrays:
        _require(len(shape) in (1, 2) and all(0 <= each < 2**40 for each in shape), "A shape is invalid.")
        stop = position + math.prod(shape) * np.dtype(dtype).itemsize
        _require(stop <= end, "An array runs past its end.")
        arrays[name] = np.require(
            np.frombuffer(content[position:stop], dtype).reshape(shape), dtype[1:], ["A", "W"]
        )
        position = stop
    _require(position == end, "It is longer than its header says.")
    return header, arrays


def _table(arrays: dict[str, NDArray[Any]], n_rows: int, schema: Schema) -> Table:
    def take(name: str, dtype: Any, dimensions: int) -> NDArray[Any]:
        array = arrays.pop(name, np.empty((), object))
        _require(array.dtype == dtype and array.ndim == dimensions, f"Its {name} are absent or malformed.")
        return array

    if "row_starts" not in arrays:
        values = take("values", np.float32, 2)
        _require(values.shape == (n_rows, schema.n_features), "Its values have the wrong shape.")
        return DenseTable(values)
    starts, columns = take("row_starts", np.int64, 1), take("columns", np.int32, 1)
    values = take("values", np.float32, 1)
    check_compressed(starts, columns, len(values), n_rows, schema.n_features)
    _require(starts[-1] == len(values) and is_ascending(starts, columns), "Its columns are out of order.")
    return SparseTable(starts, columns, values, schema.absent)


def _require(holds: Any, problem: str) -> None:
    if not holds:
        raise XGBoostError(problem)
