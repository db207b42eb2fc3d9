"""Reading pandas, Polars and Arrow tables. A library is imported only if the input needs it."""

import contextlib
import json
import re
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data import columns
from hornbeam.data.arrays import read_array
from hornbeam.data.categories import MANY_CATEGORIES, arrow_categories, make_categories
from hornbeam.data.columns import Column
from hornbeam.data.notices import warn
from hornbeam.data.reading import Reading, Request
from hornbeam.data.schema import CATEGORY, TimeKind
from hornbeam.errors import XGBoostError
from hornbeam.runtime.optional import needs

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_PERIOD = "pandas.period"
_FEW_ROWS = 2**10  # up to here, a copy of a column costs less than the calls that read it alone
_by_index: dict[tuple[int, Any], tuple[Any, Any]] = {}


def read_frame(data: Any, request: Request) -> Reading | None:
    """Read a data frame, or a series as one column. The result is None for anything else."""
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame | pandas.Series):
        if data.ndim == 2:
            return _read_pandas(data, request)
        return None if _is_row(data, request) else _read_pandas(data.to_frame(), request)
    if polars := sys.modules.get("polars"):
        if isinstance(data, polars.LazyFrame):
            data = data.collect()
        if isinstance(data, polars.DataFrame | polars.Series):
            return _read_polars(data.to_frame() if isinstance(data, polars.Series) else data, request)
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        with needs(f"Reading a {type(data).__name__}"):
            import pyarrow

        if not isinstance(data, pyarrow.Table):  # or each of its chunks would be exported and imported again
            is_column = isinstance(data, pyarrow.Array | pyarrow.ChunkedArray)
            data = pyarrow.table({"0": data} if is_column else data)
        table = _without_pandas_index(data, request)
        parts = list(enumerate(map(_arrow_field, table.columns, table.schema)))
        return columns.assemble(parts, table.shape, tuple(table.column_names), request)
    return None


def _is_row(series: Any, request: Request) -> bool:
    """Whether the series is labelled by the model's features, as `frame.iloc[0]` is."""
    names = request.model.positions if request.model else {}
    return 0 < len(series) == len(names) and names.keys() == set(map(str, series.index))


def _without_pandas_index(table: Any, request: Request) -> Any:
    """Drop the column in which Arrow stores the row labels of a shuffled or filtered pandas frame."""
    wanted = request.model.positions if request.model else {}
    names = [name for name in table.column_names if _UNNAMED_INDEX.fullmatch(name) and name not in wanted]
    return table.drop_columns(names) if names else table


def _once_per_index(index: Any, derive: Callable[[Any], Any]) -> Any:
    """Cache `derive(index)`. Indexes are immutable, and slices of a frame share its names and categories."""
    key = id(index), derive
    if (entry := _by_index.get(key)) is None:
        forget = _by_index.pop
        entry = _by_index[key] = weakref.ref(index, lambda _: forget(key, None)), derive(index)
    return entry[1]


def _names(index: Any) -> tuple[str, ...]:
    if index.nlevels > 1:
        return tuple(" ".join(map(str, name)) for name in index.tolist())
    return tuple(map(str, index.tolist()))


def _categories(index: Any) -> Any:
    is_arrow = len(index) >= MANY_CATEGORIES and getattr(index.dtype, "storage", None) == "pyarrow"
    packed = arrow_categories(index.array.__arrow_array__().combine_chunks()) if is_arrow else None
    return packed or make_categories(index.tolist(), str(index.dtype).lower())


def _private_blocks(frame: Any) -> list[tuple[Any, Any]]:
    return [(block.mgr_locs.as_array, block.values) for block in frame._mgr.blocks]


def _pandas_arrays(frame: Any) -> Iterator[tuple[Any, Any]]:
    """The frame's arrays, each with its column's position or, if 2-D, an array of positions.

    The public way builds a `Series` for each column, which costs several times as much as scoring a row.
    So pandas' private blocks are read where they exist, and the public way is the fallback.
    """
    try:
        blocks = _private_blocks(frame)
    except AttributeError:
        blocks = [(np.array([position]), each.array) for position, (_, each) in enumerate(frame.items())]
    for positions, values in blocks:
        if values.ndim == 1:
            yield int(positions[0]), values
        elif len(positions) == 1:
            yield int(positions[0]), values[0]
        elif isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            yield positions, values
        else:
            yield from zip(positions.tolist(), values, strict=True)


def _read_pandas(frame: Any, request: Request) -> Reading:
    # Writing to `columns.values` renames columns in place, so names are cached only for scoring.
    names = _once_per_index(frame.columns, _names) if request.model else _names(frame.columns)
    parts = [
        (position, Column(values) if values.ndim == 2 else _pandas_column(values, names[position]))
        for position, values in _pandas_arrays(frame)
    ]
    if len(parts) == 1 and parts[0][1].values.ndim == 2 and _is_in_order(parts[0][0]):
        block = parts[0][1]
        reading = read_array(block.values.T, request)
        labelled = replace(reading.schema, names=names, feature_types=(block.label,) * len(names))
        reading.schema = columns.check_names(labelled, request)
        return reading
    return columns.assemble(parts, frame.shape, names, request)


def _is_in_order(positions: Any) -> bool:
    return bool((positions[1:] > positions[:-1]).all())


def _pandas_column(array: Any, name: str) -> Column:
    if type(array) is np.ndarray and array.dtype.kind != "O":
        return columns.from_numpy(array, name)
    pandas, dtype = sys.modules["pandas"], array.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return Column(array.codes, CATEGORY, _once_per_index(dtype.categories, _categories))
    if isinstance(dtype, pandas.ArrowDtype):
        return _arrow_column(array.__arrow_array__(), name)
    if isinstance(dtype, pandas.StringDtype):
        codes, values = array.factorize()
        return columns.from_unordered_codes(codes, values.tolist())
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return columns.from_times(np.asarray(array.tz_convert(None)), TimeKind.in_zone(dtype.tz))
    if isinstance(dtype, pandas.PeriodDtype):
        return columns.from_periods(array)
    if isinstance(dtype, pandas.SparseDtype):
        warn("Sparse arrays from pandas are converted into dense ones. To save memory, pass a SciPy matrix.")
    elif isinstance(dtype, pandas.IntervalDtype):
        return columns.from_labels(array.tolist())
    elif dtype.kind in "biu" and hasattr(dtype, "numpy_dtype"):
        return Column(array.to_numpy(dtype.numpy_dtype, na_value=False), mask=array.isna())
    elif dtype.kind == "f" and hasattr(dtype, "numpy_dtype"):
        array = array.to_numpy(dtype.numpy_dtype, na_value=np.nan)
    values = np.asarray(array)
    if values.dtype.kind == "O" and pandas.api.types.infer_dtype(values) == "string":
        codes, distinct = pandas.factorize(values)
        return columns.from_unordered_codes(codes, distinct.tolist())
    return columns.from_numpy(values, name)


def _read_polars(frame: Any, request: Request) -> Reading:
    parts: list[tuple[Any, Column]]
    if frame.height <= _FEW_ROWS and len(types := set(frame.dtypes)) == 1 and types.pop().is_float():
        parts = [(np.arange(frame.width), Column(frame.to_numpy().T))]
    else:
        parts = list(enumerate(map(_polars_column, frame.get_columns())))
    return columns.assemble(parts, frame.shape, tuple(frame.columns), request)


def _polars_column(series: Any) -> Column:
    polars, dtype = sys.modules["polars"], series.dtype
    if dtype.is_float():
        return Column(series.to_numpy())
    if hasattr(dtype, "ext_name") and dtype.ext_name() == _PERIOD:
        return _periods(series.ext.storage().to_arrow(), dtype.ext_metadata(), series.name)
    if isinstance(dtype, polars.Enum):
        codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        return columns.from_codes(codes, dtype.categories.to_list())
    if isinstance(dtype, polars.Categorical | polars.String):
        # The codes of a Categorical depend on what else the process has read.
        text = series.cast(polars.String)
        values = text.drop_nulls().unique()
        codes = text.cast(polars.Enum(values)).to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        return columns.from_unordered_codes(codes, values.to_list(), isinstance(dtype, polars.String))
    if dtype.is_nested():
        raise columns.unsupported(series.name, dtype)
    if isinstance(dtype, polars.Datetime):
        return columns.from_times(series.to_numpy(), TimeKind.in_zone(dtype.time_zone))
    if isinstance(dtype, polars.Time):
        series = series.cast(polars.Duration("ns"))
    if dtype.is_decimal() or isinstance(dtype, polars.Null) or str(dtype).endswith("Int128"):
        integers = None if getattr(dtype, "scale", 0) else series.cast(polars.Int64, strict=False)
        fits = integers is not None and integers.null_count() == series.null_count() < len(series)
        return _polars_column(integers if fits else series.cast(polars.Float64))
    if series.null_count() and (dtype.is_integer() or isinstance(dtype, polars.Boolean)):
        return Column(series.fill_null(strategy="zero").to_numpy(), mask=series.is_null().to_numpy())
    return columns.from_numpy(series.to_numpy(), series.name)


def to_pandas_periods(ordinals: Any, metadata: str | bytes, name: str) -> Any:
    """The `PeriodIndex` of an Arrow column of periods. Only pandas can decode its ordinals."""
    with needs(f"Reading the periods in column {name!r}"):
        import pandas

    counts = np.asarray(ordinals.fill_null(pandas.NaT.value))
    return pandas.PeriodIndex.from_ordinals(counts, freq=json.loads(metadata)["freq"])


def _periods(ordinals: Any, metadata: str | bytes, name: str) -> Column:
    return columns.from_periods(to_pandas_periods(ordinals, metadata, name))


def _arrow_field(chunks: Any, field: Any) -> Column:
    """Read a column. If pandas has not registered its period type, only the field's metadata names it."""
    if (metadata := field.metadata) and metadata.get(b"ARROW:extension:name") == _PERIOD.encode():
        return _periods(chunks, metadata[b"ARROW:extension:metadata"], field.name)
    return _arrow_column(chunks, field.name)


def _arrow_column(chunks: Any, name: str) -> Column:
    import pyarrow
    import pyarrow.compute

    types, dtype = pyarrow.types, chunks.type
    if types.is_floating(dtype) or (types.is_integer(dtype) and not chunks.null_count):
        if chunks.num_chunks > 1 or chunks.null_count:
            return Column(chunks.slice(0, 0).to_numpy(), fetch=chunks.to_numpy)
        if chunks.num_chunks and "pandas" not in sys.modules:  # `to_numpy` would import it, which is slow
            return Column(np.from_dlpack(chunks.chunk(0)))
        return Column(chunks.to_numpy())
    if getattr(dtype, "extension_name", None) == _PERIOD:
        return _periods(chunks.cast(dtype.storage_type), dtype.__arrow_ext_serialize__(), name)
    if types.is_run_end_encoded(dtype):
        return _arrow_column(pyarrow.compute.run_end_decode(chunks), name)
    if types.is_dictionary(dtype):
        if types.is_nested(getattr(dtype.value_type, "storage_type", dtype.value_type)):
            raise columns.unsupported(name, dtype)
        return _arrow_dictionary(chunks)
    if types.is_string(dtype) or types.is_large_string(dtype) or types.is_string_view(dtype):
        encoded = chunks.cast(pyarrow.large_string()).combine_chunks().dictionary_encode()
        return columns.from_unordered_codes(_arrow_codes(encoded), encoded.dictionary.to_pylist())
    if types.is_nested(dtype):
        raise columns.unsupported(name, dtype)
    if types.is_timestamp(dtype):
        return columns.from_times(chunks.to_numpy(), TimeKind.in_zone(dtype.tz))
    if types.is_decimal(dtype) and dtype.scale == 0:  # as databases hand over identifiers
        with contextlib.suppress(pyarrow.ArrowInvalid):
            return _arrow_column(chunks.cast(pyarrow.int64()), name)
    if types.is_decimal(dtype) or types.is_null(dtype):
        chunks = chunks.cast(pyarrow.float64())
    elif types.is_time(dtype):
        chunks = chunks.cast(pyarrow.time64("ns")).cast(pyarrow.int64()).cast(pyarrow.duration("ns"))
    elif chunks.null_count and (types.is_integer(dtype) or types.is_boolean(dtype)):
        filled = chunks.fill_null(pyarrow.scalar(False).cast(dtype))
        return Column(filled.to_numpy(), mask=chunks.is_null().to_numpy())
    return columns.from_numpy(chunks.to_numpy(), name)


def _arrow_dictionary(chunks: Any) -> Column:
    parts: list[tuple[Any, Any]] = []  # dictionaries, with the codes of the chunks that share them
    for chunk in chunks.chunks:
        if not (parts and chunk.dictionary.equals(parts[-1][0])):
            parts.append((chunk.dictionary, []))
        codes = _arrow_codes(chunk)
        if codes.size and not -1 <= codes.min() <= codes.max() < len(chunk.dictionary):
            raise XGBoostError("data holds an Arrow dictionary column with an index out of range.")
        parts[-1][1].append(codes)
    if len(parts) == 1 and (packed := arrow_categories(parts[0][0])):
        return Column(np.concatenate(parts[0][1]), CATEGORY, packed)
    values = [value for dictionary, _ in parts for value in dictionary.to_pylist()]
    if len(parts) == 1 and len({value for value in values if value == value} - {None}) == len(values):
        return columns.from_codes(np.concatenate(parts[0][1]), values, str(chunks.type.value_type))
    # Each chunk has codes of its own, or the dictionary holds repeats or nulls.
    merged = columns.from_labels(values)
    lookups = np.split(merged.values, np.cumsum([len(dictionary) for dictionary, _ in parts[:-1]], dtype=int))
    recoded = [
        np.append(lookup, [-1])[np.concatenate(codes)]
        for lookup, (_, codes) in zip(lookups, parts, strict=False)
    ]
    return replace(merged, values=np.concatenate(recoded or lookups))


def _arrow_codes(encoded: Any) -> Any:
    return encoded.indices.cast("int32").fill_null(-1).to_numpy()
