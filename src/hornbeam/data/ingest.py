"""Ingestion: every supported kind of input becomes a `Table` here, for training and for scoring."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.arrays import as_named_rows, read_array, read_array_like, read_named_rows, read_plain_dict
from hornbeam.data.frames import read_frame
from hornbeam.data.reading import Reading, Request, is_on_gpu
from hornbeam.data.rounding import rounded_by
from hornbeam.data.schema import Schema
from hornbeam.data.sparse import is_scipy_sparse, read_sparse, sparse_table
from hornbeam.data.table import DenseTable, SparseTable, Table
from hornbeam.data.text_dates import with_required_dates
from hornbeam.data.translation import Translation, match_columns, refuse_values_for_codes
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F32

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_FEW_CELLS = 2**16


def read_for(
    schema: Schema,
    data: Any,
    missing: float | None = None,
    validate_features: bool = True,
    nthread: int | None = None,
) -> Table:
    """Read `data` for scoring by a model with this schema. The table may share the caller's memory.

    With `missing` None or NaN, the marker that the model was trained with applies.
    """
    if (  # the quick path for plain arrays
        type(data) is np.ndarray
        and (missing is None or missing != missing)
        and data.shape[1:] == (schema.n_features,)
        and schema.takes_numbers_as_given
    ):
        if data.dtype == _FLOAT64 and schema.rules and (flags := data.flags).forc and flags.aligned:
            data = rounded_by(schema.rules.for_rounding, data, nthread)
        elif data.dtype == _FLOAT64 and not schema.rules and data.size < _FEW_CELLS:
            data = _round(data)
        if data.dtype == _FLOAT32 and (flags := data.flags).forc and flags.aligned:
            if schema.confusable_codes:
                refuse_values_for_codes(schema, data, schema.confusable_codes)
            return DenseTable(data)
    elif type(data) is dict:
        is_plain = (missing is None or missing != missing) and schema.takes_dicts_as_given
        if is_plain and schema.rules is None and (row := read_plain_dict(data, schema)) is not None:
            return DenseTable(_round(row))
    elif (  # and for sparse rows, which then cost nothing for the columns that they leave out
        is_scipy_sparse(data)
        and (missing is None or missing != missing)
        and data.shape[1:] == (schema.n_features,)
        and schema.takes_sparse_as_given
    ):
        rows, _ = sparse_table(data, Request(nthread=nthread), schema.absent)
        if not len(schema.zero_is_missing) or np.count_nonzero(rows.values) == len(rows.values):
            return rows
    return table_for(schema, read_input(schema, data, missing, nthread), validate_features)


def table_for(schema: Schema, reading: Reading, validate_features: bool = True) -> Table:
    """The second step of `read_for`: translate what `read_input` gave."""
    if schema.times and reading.schema.categories:
        order = match_columns(reading.schema, schema, validate_features)
        reading = with_required_dates(reading, schema, order)
    table = reading.table
    translation = Translation(reading.schema, schema, isinstance(table, SparseTable), validate_features)
    exact = reading.exact([translation.source_of(each) for each in schema.offsets]) if schema.offsets else {}
    return translation.apply(table, exact, reading.is_copy, reading.exact)


def read_input(
    schema: Schema, data: Any, missing: float | None = None, nthread: int | None = None
) -> Reading:
    """The first step of `read_for`: `data` with its own column names, order and category codes."""
    return read(data, Request(as_marker(missing), nthread, schema))


@np.errstate(over="ignore")
def _round(data: NDArray[Any]) -> F32:
    return data.astype(_FLOAT32)


def as_marker(missing: float | None) -> float:
    """The `missing` argument as a float. None means NaN."""
    try:
        return math.nan if missing is None else float(missing)
    except (TypeError, ValueError):
        raise XGBoostError(f"missing must be a number, not {missing!r}.") from None


def read(data: Any, request: Request) -> Reading:
    """Read `data` with its own column order and category codes, and without offsets."""
    if isinstance(data, np.ndarray):
        return read_array(data, request)
    if type(data) is not dict and not isinstance(data, list | tuple):
        if is_on_gpu(data):
            from hornbeam.data.cuda.arrays import read_device_array

            return read_device_array(data, request)
        if is_scipy_sparse(data):
            return read_sparse(data, request)
        if (reading := read_frame(data, request)) is not None:
            return reading
    if rows := as_named_rows(data, request.model):
        return read_named_rows(*rows, request)
    if isinstance(data, list | tuple):
        return read_array(data, request)
    if not any(hasattr(data, f"__array{way}__") for way in ("", "_interface")):
        raise TypeError(
            f"Not supported type for data: {type(data)}. Pass an array, a sparse matrix or a data frame."
        )
    return read_array_like(data, request)
