"""On the driver: choosing the columns that go to the workers, in the form that Spark sends fastest."""

from collections.abc import Sequence

from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, functions, types

from hornbeam.errors import XGBoostError
from hornbeam.spark.batches import DENSE, Layout

_NUMBERS = (types.NumericType, types.BooleanType)
_TEXT = (types.StringType, types.CharType, types.VarcharType)
_TIMES = (types.DateType, types.TimestampType, types.TimestampNTZType, types.DayTimeIntervalType)


def has_columns(frame: DataFrame, names: Sequence[str]) -> bool:
    return set(map(str.lower, names)) <= set(map(str.lower, frame.columns))


def _find(frame: DataFrame, names: Sequence[str]) -> list[tuple[Column, types.DataType]]:
    """Each column and its type. A name is taken literally if a column has it, and else as a nested field."""
    own = set(frame.columns)
    found = [functions.col("`" + name.replace("`", "``") + "`" if name in own else name) for name in names]
    return [(column, field.dataType) for column, field in zip(found, frame.select(found).schema, strict=True)]


def _as_floats(column: Column, kind: types.DataType) -> Column | None:
    """An array of numbers as one of floats, or None for any other type."""
    if not (isinstance(kind, types.ArrayType) and isinstance(kind.elementType, _NUMBERS)):
        return None
    return column if isinstance(kind.elementType, types.FloatType) else column.cast("array<double>")


def features(frame: DataFrame, source: str | list[str], is_sparse: bool) -> tuple[list[Column], Layout]:
    """The columns that hold the features, and how to read them.

    Doubles stay doubles, so that the model tells apart what it would on one machine. A cast would also cost
    the JVM more than the bytes that it saves.
    """
    found = _find(frame, [source] if isinstance(source, str) else source)
    column, kind = found[0]
    if isinstance(source, str) and isinstance(kind, VectorUDT):
        # Spark writes a batch of null arrays in quadratic time, and a dense vector's indices are null.
        parts = functions.unwrap_udt(column)
        sizes = functions.coalesce(parts["size"], functions.lit(DENSE))
        indices = functions.coalesce(parts["indices"], functions.array().cast("array<int>"))
        return [parts["values"], sizes, indices], Layout("sparse" if is_sparse else "vector", (source,))
    if is_sparse:
        raise XGBoostError(
            "With enable_sparse_data_optim, features_col must be one column of Spark's vectors."
        )
    if isinstance(source, str):
        if (array := _as_floats(column, kind)) is None:
            raise XGBoostError(
                f"The feature column {source!r} has the type {kind.simpleString()}, but must hold vectors or "
                "arrays of numbers. For features in columns of their own, give features_col a list."
            )
        return [array], Layout("array", (source,))
    for name, (_, kind) in zip(source, found, strict=True):
        if not isinstance(kind, (*_NUMBERS, *_TEXT, *_TIMES, types.NullType)):
            raise XGBoostError(
                f"The feature column {name!r} has the type {kind.simpleString()}. In a list, each must "
                "hold numbers, booleans, strings, dates or times. Give a vector or an array as one name."
            )
    return [column for column, _ in found], Layout("columns", tuple(source))


def numbers(frame: DataFrame, name: str, keyword: str, may_be_several: bool = False) -> Column:
    """A label, weight or margin for each row, as doubles."""
    ((column, kind),) = _find(frame, [name])
    if isinstance(kind, _NUMBERS):
        return column.cast("double")
    several = vector_to_array(column) if isinstance(kind, VectorUDT) else _as_floats(column, kind)
    if several is None or not may_be_several:
        cure = " StringIndexer numbers a column's classes." if keyword == "label_col" else ""
        raise XGBoostError(
            f"{keyword} must hold numbers, but {name!r} has the type {kind.simpleString()}.{cure}"
        )
    return several


def time_bounds(frame: DataFrame, label: Column) -> dict[str, Column]:
    """For `survival:aft`, whose label is a time, or an array of its lower and upper bound."""
    lower = upper = label
    if isinstance(frame.select(label).schema[0].dataType, types.ArrayType):
        refusal = functions.raise_error(
            "For survival:aft, a label's array must hold a lower and an upper bound."
        )
        pair = functions.when(functions.size(label) == 2, label).otherwise(refusal)
        lower, upper = pair[0], pair[1]
    return {"label_lower_bound": lower, "label_upper_bound": upper}


def indicator(frame: DataFrame, name: str) -> Column:
    ((column, kind),) = _find(frame, [name])
    if not isinstance(kind, types.BooleanType):
        raise TypeError(f"The validation indicator must be boolean, but {name!r} is {kind.simpleString()}.")
    return column


def query_ids(frame: DataFrame, name: str) -> Column:
    ((column, kind),) = _find(frame, [name])
    if not isinstance(kind, (*_NUMBERS, *_TEXT, *_TIMES, types.BinaryType)):
        raise XGBoostError(f"qid_col must hold numbers or strings, but {name!r} is {kind.simpleString()}.")
    return column
