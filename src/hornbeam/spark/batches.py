"""On a worker: reading Spark's Arrow batches, with no step for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow
from numpy.typing import NDArray

from hornbeam.errors import XGBoostError

DENSE = -1  # in place of the size, which only a sparse vector stores
MOST_CELLS = 2**24  # of dense rows that are made at once


def to_numpy(array: Any) -> NDArray[Any]:
    """An array of floats or integers. Only floats may hold nulls, which become NaN."""
    dtype = np.dtype(f"{'f' if pyarrow.types.is_floating(array.type) else 'i'}{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    validity, data = array.buffers()
    values = np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    return np.where(_bits(validity, array), values, np.nan) if array.null_count else values


def to_arrow(values: NDArray[Any]) -> Any:
    """Floats, in lists for each axis after the first. `pyarrow.array` would import pandas."""
    flat, kind = np.ravel(values), pyarrow.from_numpy_dtype(values.dtype)
    array = pyarrow.Array.from_buffers(kind, len(flat), [None, pyarrow.py_buffer(flat)])
    for length in values.shape[:0:-1]:
        starts = pyarrow.py_buffer(np.arange(0, len(array) + 1, length, dtype=np.int32))
        kind = pyarrow.list_(pyarrow.field("element", array.type))
        array = pyarrow.Array.from_buffers(kind, len(array) // length, [None, starts], children=[array])
    return array


def to_mask(array: Any) -> NDArray[np.bool_]:
    return _bits(array.buffers()[1], array)


def _bits(buffer: Any, array: Any) -> NDArray[np.bool_]:
    unpacked = np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")
    return unpacked[array.offset : array.offset + len(array)].view(np.bool_)


def require_values(array: Any, name: str) -> Any:
    if array.null_count:
        raise XGBoostError(f"The column {name!r} holds nulls. Filter those rows out, or fill them.")
    return array


def _items(lists: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """All the lists' items, and where each list starts among them."""
    starts = to_numpy(lists.offsets).astype(np.int64)
    return to_numpy(lists.values.slice(starts[0], starts[-1] - starts[0])), starts - starts[0]


def _common_length(lengths: NDArray[Any], name: str) -> int:
    if (least := int(lengths.min())) != (most := int(lengths.max())):
        raise XGBoostError(f"The rows of {name!r} must all have one length, but have {least} and {most}.")
    return least


def read_numbers(array: Any, name: str) -> NDArray[Any]:
    """A column of numbers, or rows by items of a column of arrays. Only an item may be null."""
    require_values(array, name)
    if not pyarrow.types.is_nested(array.type):
        return to_numpy(array)
    values, starts = _items(array)
    return values.reshape(len(array), _common_length(np.diff(starts), name))


@dataclass(frozen=True)
class Layout:
    """How a batch's first columns hold the features. A vector comes as its values, size and indices."""

    form: Literal["array", "columns", "sparse", "vector"]
    names: tuple[str, ...]  # of the user's columns

    @property
    def n_columns(self) -> int:
        return 3 if self.form in ("sparse", "vector") else len(self.names)

    def width(self, batch: Any) -> int:
        """The number of features, in a batch that has rows."""
        if self.form == "columns":
            return len(self.names)
        lengths = np.diff(to_numpy(require_values(batch.column(0), self.names[0]).offsets))
        if self.form != "array":
            sizes = to_numpy(batch.column(1))
            lengths = np.where(sizes == DENSE, lengths, sizes)
        return _common_length(lengths, self.names[0])

    def slices(self, batch: Any) -> Iterator[Any]:
        """The batch's rows, in parts that stay small when wide sparse vectors are expanded."""
        if batch.num_rows:
            step = batch.num_rows if self.form == "sparse" else MOST_CELLS // max(self.width(batch), 1) + 1
            yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))

    def read(self, batch: Any) -> Any:
        """The features of a batch that has rows, as an array, a CSR matrix or an Arrow table."""
        if self.form == "columns":
            filled = [  # floats without nulls are read without pandas
                to_arrow(to_numpy(each)) if each.null_count and pyarrow.types.is_floating(each.type) else each
                for each in batch.columns[: len(self.names)]
            ]
            return pyarrow.Table.from_arrays(filled, list(self.names))
        shape, (values, starts) = (batch.num_rows, self.width(batch)), _items(batch.column(0))
        if self.form != "sparse" and len(values) == shape[0] * shape[1]:
            return values.reshape(shape)
        columns = self._columns(batch.columns, starts, shape[1])
        if self.form == "sparse":
            import scipy.sparse

            return scipy.sparse.csr_matrix((values, columns, starts), shape)
        dense = np.zeros(shape)  # as in Spark and XGBoost, what a sparse vector leaves out is 0
        dense.ravel()[np.repeat(np.arange(shape[0]) * shape[1], np.diff(starts)) + columns] = values
        return dense

    def _columns(self, parts: Sequence[Any], starts: NDArray[np.int64], width: int) -> NDArray[Any]:
        """The feature of each value that the vectors store."""
        (indices, index_starts), lengths = _items(parts[2]), np.diff(starts)
        is_dense = to_numpy(parts[1]) == DENSE
        is_outside = len(indices) and not 0 <= indices.min() <= indices.max() < width
        if is_outside or (np.diff(index_starts) != np.where(is_dense, 0, lengths)).any():
            raise XGBoostError(f"A sparse vector in {self.names[0]!r} has indices that do not fit it.")
        if not is_dense.any():
            return indices
        columns = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
        columns[np.repeat(~is_dense, lengths)] = indices
        return columns
