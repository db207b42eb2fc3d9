"""The one way in for feature values: any supported input becomes a `Table`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import cells
from hornbeam.data.arrays import read_array, read_row
from hornbeam.data.column_stats import survey
from hornbeam.data.dataset import Dataset
from hornbeam.data.frames import read_frame
from hornbeam.data.notices import warn
from hornbeam.data.offsets import choose_offset, deciding_values, huddled_columns, subtract
from hornbeam.data.reading import Reading, Request, is_on_gpu
from hornbeam.data.schema import Schema
from hornbeam.data.sparse import is_scipy_sparse, read_sparse
from hornbeam.data.table import DenseTable, SparseTable, Table, with_own_values
from hornbeam.data.targets import Targets
from hornbeam.data.text_dates import with_required_dates
from hornbeam.data.translation import Translation, match_columns, warn_of_values_for_codes
from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.spans import F32, I64

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_FEW_CELLS = 2**16


def read_for(
    schema: Schema,
    data: Any,
    missing: float | None = None,
    validate_features: bool = True,
    nthread: int | None = None,
) -> Table:
    """`data` as a model with this schema reads it. The table may share the caller's memory.

    With `missing` None or NaN, the marker that the model was trained with applies.
    """
    if (
        type(data) is np.ndarray
        and (missing is None or missing != missing)
        and data.shape[1:] == (schema.n_features,)
        and schema.takes_numbers_as_given
    ):
        if data.dtype is _FLOAT64 and data.size < _FEW_CELLS:
            data = _round(data)
        if data.dtype is _FLOAT32 and (flags := data.flags).forc and flags.aligned:
            if schema.confusable_codes:
                warn_of_values_for_codes(schema, data, schema.confusable_codes)
            return DenseTable(data)
    reading = read_input(schema, data, missing, nthread)
    if schema.times and reading.schema.categories:
        order = match_columns(reading.schema, schema, validate_features)
        times = schema.times if order is None else order[schema.times].tolist()
        reading = with_required_dates(reading, times)
    table = reading.table
    translation = Translation(reading.schema, schema, isinstance(table, SparseTable), validate_features)
    exact = reading.exact([translation.source_of(each) for each in schema.offsets]) if schema.offsets else {}
    return translation.apply(table, exact, may_overwrite=reading.is_copy)


def read_input(
    schema: Schema, data: Any, missing: float | None = None, nthread: int | None = None
) -> Reading:
    """The first step of `read_for`: `data` with its own column names, order and category codes."""
    request = Request(as_marker(missing), nthread, schema)
    is_row = isinstance(data, dict) and not is_scipy_sparse(data)  # SciPy's DOK format is a dict too
    return read_row(data, request) if is_row else read(data, request)


@np.errstate(over="ignore")
def _round(data: Any) -> Any:
    return data.astype(_FLOAT32)


def as_marker(missing: float | None) -> float:
    try:
        return math.nan if missing is None else float(missing)
    except (TypeError, ValueError):
        raise XGBoostError(f"missing must be a number, not {missing!r}.") from None


def read(data: Any, request: Request) -> Reading:
    """`data` on its own terms: its own category codes, and no offsets."""
    if not isinstance(data, np.ndarray | list | tuple):
        if is_on_gpu(data):
            from hornbeam.data.cuda.arrays import read_device_array

            return read_device_array(data, request)
        if is_scipy_sparse(data):
            return read_sparse(data, request)
        if (reading := read_frame(data, request)) is not None:
            return reading
        if not any(hasattr(data, f"__array{way}__") for way in ("", "_interface")):
            raise TypeError(
                f"Not supported type for data: {type(data)}. Pass an array, a sparse matrix or a data frame."
            )
    return read_array(data, request)


def to_dataset(reading: Reading, nthread: int | None, communicator: Communicator = ALONE) -> Dataset:
    """Complete the schema from the values: what each feature holds, and which need an offset."""
    table, schema = reading.table, reading.schema
    seen, large = survey(table, nthread, communicator)
    exact = _exact_where_needed(reading, large, communicator)
    offsets: dict[int, float] = {}
    candidates = list(exact) if communicator.count_rows(table.n_rows) > 1 else []
    for column, (index, rows) in cells.locate(table, candidates).items():
        values, rounded = exact[column][rows], table.values[index]
        if not schema.categorical[column] and (
            offset := choose_offset(deciding_values(exact[column], rows, rounded, communicator))
        ):
            if not (reading.is_copy or offsets):
                table = with_own_values(table)
            table.values[index] = subtract(values, offset, like=rounded)
            offsets[column] = offset
        elif _merges_at_infinity(values, rounded):
            warn(
                f"Feature {schema.describe([column])} holds different values beyond the range of float32, "
                "which all become infinite. Scale it down, or take its logarithm."
            )
    return Dataset(
        replace(schema, seen=seen, offsets=offsets),
        table,
        Targets(table.n_rows, communicator=communicator),
        exact=exact,
        is_sparse=isinstance(table, SparseTable),
        with_valid_codes=frozenset(schema.categories),
    )


def _merges_at_infinity(exact: NDArray[Any], rounded: F32) -> bool:
    beyond = np.abs(exact[np.isinf(rounded)])
    beyond = beyond[np.isfinite(beyond)]
    return bool((beyond != beyond[:1]).any())


def resurveyed(dataset: Dataset, nthread: int | None) -> Dataset:
    """For some of another dataset's rows, which may lack the zeros or gaps that the whole had."""
    seen, schema = survey(dataset.whole_table(), nthread, dataset.targets.communicator)[0], dataset.schema
    if schema.offsets and schema.seen is not None:
        seen[list(schema.offsets)] = schema.seen[list(schema.offsets)]
    return replace(dataset, schema=replace(schema, seen=seen))


def exact_of(reading: Reading, nthread: int | None) -> dict[int, NDArray[Any]]:
    """The unrounded values that these rows alone would need."""
    return _exact_where_needed(reading, survey(reading.table, nthread)[1], ALONE)


def detached(reading: Reading, nthread: int | None) -> Reading:
    """A copied reading that no longer needs its input for exact values."""
    exact = exact_of(reading, nthread)
    return replace(reading, exact=lambda wanted: {each: exact[each] for each in wanted if each in exact})


def _exact_where_needed(reading: Reading, large: I64, communicator: Communicator) -> dict[int, NDArray[Any]]:
    """The unrounded values of the columns that may need an offset, here or in a model that scores them."""
    table, n_rows = reading.table, communicator.count_rows(reading.table.n_rows)
    if isinstance(table, SparseTable) and len(large):
        # They are kept for every row, which a sparse table can afford for its fullest columns only.
        counts = communicator.sum(cells.count_stored(table))
        large = large[
            np.argsort(-counts[large], kind="stable")[: (2 * counts.sum() + _FEW_CELLS) // n_rows + 1]
        ]
    exact = reading.exact(large.tolist())
    if reading.is_copy:
        huddled = reading.exact(
            [each for each in huddled_columns(table, communicator).tolist() if each not in exact]
        )
        for column, (index, rows) in cells.locate(table, list(huddled)).items():
            values, rounded = huddled[column][rows], table.values[index]
            if n_rows == 1 or communicator.union(((values < rounded) | (values > rounded)).any()):
                exact[column] = huddled[column]
    return exact
