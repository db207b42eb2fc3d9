"""Numbers as people and spreadsheets write them. A cell's value never depends on the other cells."""

import contextlib

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.readers.options import DecimalMark

_PLAIN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_HAS_DIGIT = r"[0-9\x{ff10}-\x{ff19}]"
_HAS_LETTER = r"[A-Za-z\x{b2}\x{b3}\x{b9}\x{2070}-\x{209f}]"  # or a raised digit, which NFKC would lower
_REWRITES = (
    (r"[\x{2212}\x{2013}]", "-"),
    (r"^([(+-]?) ?\p{Sc} ?| ?\p{Sc}$", r"\1"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^(.*\d)-$", r"-\1"),
)
_GROUPED = r"^[+-]?[1-9](\d{0,2}([ ',\x{2019}]\d{3})+|\d?(,\d\d)+,\d{3})(\.\d*)?( ?%)?$"
_ONE_COMMA = r"^[+-]?\d+,\d{3}( ?%)?$"  # a thousand times more to some than to others
_FIRST_LOOK = 16


def cast_if_all(text: pa.Array, dtype: pa.DataType) -> pa.Array | None:
    """None unless Arrow can read every cell. Failing is slow, so a few cells go first."""
    with contextlib.suppress(pa.ArrowInvalid):
        text[:_FIRST_LOOK].cast(dtype)
        return text.cast(dtype)
    return None


def read_plain_numbers(text: pa.Array, decimal: DecimalMark | None) -> pa.Array | None:
    """The quick way, for a column with nothing but digits, signs and decimal marks."""
    return cast_if_all(_with_points(text, decimal), pa.float64())


def read_numbers(text: pa.Array, decimal: DecimalMark | None) -> pa.Array:
    """Null where a cell is no number, or where it takes `decimal` to know which."""
    text = _with_points(text, decimal)
    is_plain = pc.match_substring_regex(text, _PLAIN).fill_null(False)
    is_other = pc.or_(is_plain, pc.match_substring_regex(text, _HAS_LETTER))
    is_decorated = pc.and_not(pc.match_substring_regex(text, _HAS_DIGIT), is_other).fill_null(False)
    plain = pc.if_else(is_plain, text, None)
    if is_decorated.true_count:
        plain = pc.replace_with_mask(plain, is_decorated, _undecorated(text.filter(is_decorated), decimal))
    return plain.cast(pa.float64())


def read_booleans(text: pa.Array) -> pa.Array:
    """1 for true and 0 for false, in any letter case, and otherwise null."""
    return pc.index_in(pc.ascii_lower(text), pa.array(["false", "true"])).cast(pa.float64())


def has_unclear_marks(text: pa.Array) -> pa.Array:
    """Which of the cells that `read_numbers` refused are numbers with one decimal mark or the other."""
    return pc.coalesce(*(read_numbers(text, mark) for mark in DecimalMark)).is_valid()


def currencies(text: pa.Array) -> set[str]:
    if not len(text):
        return set()
    with_symbol = text.filter(pc.match_substring_regex(text, r"\p{Sc}"))
    return set(pc.extract_regex(with_symbol, r"(?P<symbol>\p{Sc})").field(0).unique().to_pylist())


def zero_padded(text: pa.Array) -> pa.Array:
    """The cells such as 007."""
    candidates = text.filter(pc.and_(pc.greater_equal(text, "00"), pc.less(text, "0:")))
    return candidates.filter(pc.ascii_is_decimal(candidates))


def _with_points(text: pa.Array, decimal: DecimalMark | None) -> pa.Array:
    if decimal is DecimalMark.COMMA:
        for old, new in ((".", "\x1f"), (",", "."), ("\x1f", ",")):
            text = pc.replace_substring(text, old, new)
    return text


def _undecorated(text: pa.Array, decimal: DecimalMark | None) -> pa.Array:
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    is_grouped = pc.match_substring_regex(text, _GROUPED)
    if decimal is None:
        is_grouped = pc.and_not(is_grouped, pc.match_substring_regex(text, _ONE_COMMA))
    text = pc.if_else(is_grouped, pc.replace_substring_regex(text, r"[ ',\x{2019}]", ""), text)
    text = pc.replace_substring_regex(text, " ?%$", "e-2")
    return pc.if_else(pc.match_substring_regex(text, _PLAIN), text, None)
