"""A cell's type in Arrow, its text, and when two spellings of a text are the same."""

import functools
import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

_INVISIBLE = re.compile("[\0\u00ad\u200b\ufeff]")
_BETWEEN_WORDS = re.compile(r"[\s_-]+")


def is_number(dtype: pa.DataType) -> bool:
    types = pa.types
    return (
        types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype) or dtype == pa.bool_()
    )


def is_text(dtype: pa.DataType) -> bool:
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def has_value(values: pa.Array) -> pa.Array:
    return pc.invert(values.is_null(nan_is_null=True))


def decoded(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def as_floats(numbers: pa.Array) -> pa.Array:
    """In single precision only where that loses nothing."""
    if pa.types.is_decimal(numbers.type):
        numbers = numbers.cast(pa.string())  # Arrow's direct cast can miss the nearest float
        return numbers.cast(pa.float64())
    is_narrow = numbers.type == pa.float32() or numbers.type.bit_width <= 16
    return numbers.cast(pa.float32() if is_narrow else pa.float64(), safe=False)


def as_text(cells: pa.Array) -> pa.Array:
    """The cells as a CSV file would have them. A whole number has all its digits, even if it is a float."""
    cells = decoded(cells)
    if isinstance(cells.type, pa.UuidType):
        return pa.array([each and str(each) for each in cells.to_pylist()], pa.string())
    text = cells.cast(pa.string())
    if pa.types.is_floating(cells.type):
        cells = cells.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        return pc.coalesce(pc.if_else(is_whole, cells, None).cast(pa.int64()).cast(pa.string()), text)
    return text


def tidy(text: str) -> str:
    """Without the differences that nobody can see."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def fold(text: str) -> str:
    """The same for spellings that differ in letter case, letter width or a final full stop."""
    folded = unicodedata.normalize("NFKC", tidy(text)).casefold()
    return folded[:-1] if folded.endswith(".") and folded[-2:-1].isalpha() else folded


@functools.lru_cache(2**16)
def fold_name(name: str) -> str:
    """The same for `signed_up`, `Signed Up` and `SignedUp`."""
    return _BETWEEN_WORDS.sub("", fold(name))
