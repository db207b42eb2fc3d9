"""What holds for a cell whatever its column's kind: its type in Arrow, its text, and whether it is a gap."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

_GAPS = (
    *("", "NA", "na", "N/A", "n/a", "N/a", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "Null", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
)
# Among words these may mean something. Among numbers or dates they cannot.
_PLACEHOLDERS = (
    *map(str.lower, _GAPS),
    *("none", "nil", "missing", "n.a.", "n.a", "#na", "-nan", "?", ".", "-", "--", "\u2013", "\u2014"),
)
_MARGIN = " \t\n\r\0\u00a0\u200b\u202f\u3000\ufeff"


def is_number(dtype: pa.DataType) -> bool:
    types = pa.types
    return (
        types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype) or dtype == pa.bool_()
    )


def is_bytes(dtype: pa.DataType) -> bool:
    types = pa.types
    return types.is_binary(dtype) or types.is_large_binary(dtype) or types.is_fixed_size_binary(dtype)


def has_value(values: pa.Array) -> pa.Array:
    return pc.invert(values.is_null(nan_is_null=True))


def decoded(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def as_floats(numbers: pa.Array) -> pa.Array:
    """Single precision only where it loses nothing."""
    if pa.types.is_decimal(numbers.type):
        numbers = numbers.cast(pa.string())  # Arrow's direct cast can miss the nearest float
        return numbers.cast(pa.float64())
    is_narrow = numbers.type == pa.float32() or numbers.type.bit_width <= 16
    return numbers.cast(pa.float32() if is_narrow else pa.float64(), safe=False)


def as_text(cells: pa.Array) -> pa.Array:
    """As a CSV file would have them. A whole number is written in full, even if it is stored as a float."""
    cells = decoded(cells)
    if isinstance(cells.type, pa.UuidType):
        return pa.array([each and str(each) for each in cells.to_pylist()], pa.string())
    text = cells.cast(pa.string())
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        return pc.coalesce(pc.if_else(is_whole, cells, None).cast(pa.int64()).cast(pa.string()), text)
    return text


def trimmed(text: pa.Array) -> pa.Array:
    return pc.utf8_trim(text, _MARGIN)


def is_gap(text: pa.Array, markers: Sequence[str]) -> pa.Array:
    """For trimmed text. `markers` are the user's own words for a gap."""
    return pc.is_in(text, pa.array([*_GAPS, *markers, None], pa.string()))


def is_placeholder(text: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(text), pa.array(_PLACEHOLDERS))


def without_gaps(text: pa.Array, markers: Sequence[str]) -> pa.Array:
    """The trimmed text of a column of numbers or dates, with null for each gap."""
    text = trimmed(text)
    return pc.if_else(pc.or_kleene(is_gap(text, markers), is_placeholder(text)), None, text)
