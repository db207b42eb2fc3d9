"""Numbers as people and spreadsheets write them, and finding a file's decimal mark."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.messages import show
from hornbeam.cli.readers import cells
from hornbeam.cli.readers.options import DecimalMark
from hornbeam.cli.readers.source import Source
from hornbeam.data.delimited import NUMBER, trimmed

_PLAIN = f"^{NUMBER}$"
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
    """The fast path, for a column with nothing but digits, signs and decimal marks."""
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


def read_floats(raw: pa.Array, decimal: DecimalMark | None) -> pa.Array:
    """For cells of any type. Null where one is no number."""
    if cells.is_number((raw := cells.decoded(raw)).type):
        return cells.as_floats(raw).cast(pa.float64())
    if not cells.is_text(raw.type):
        return pa.nulls(len(raw), pa.float64())
    return read_plain_numbers(text := cells.as_text(raw), decimal) or read_numbers(trimmed(text), decimal)


def read_booleans(text: pa.Array) -> pa.Array:
    """1 for true and 0 for false, in any letter case, and otherwise null."""
    return pc.index_in(pc.ascii_lower(text), pa.array(["false", "true"])).cast(pa.float64())


def has_unclear_marks(text: pa.Array) -> pa.Array:
    """Which of the cells that `read_numbers` refused are numbers with one decimal mark or the other."""
    return pc.coalesce(*(read_numbers(text, mark) for mark in DecimalMark)).is_valid()


def zero_padded(text: pa.Array) -> pa.Array:
    """The cells such as 007."""
    candidates = text.filter(pc.and_(pc.greater_equal(text, "00"), pc.less(text, "0:")))
    return candidates.filter(pc.ascii_is_decimal(candidates))


def settle_decimal_mark(source: Source, names: Sequence[str], known: DecimalMark | None = None) -> None:
    """Set the source's decimal mark to the one that these columns prove, or else to the `known` one.

    `12,5` and `2,192,098` prove a mark, and `4,211` does not. Without a mark, `4,211` is refused when it is
    read. `4.211` is refused here, if the file gives reason to doubt its point.
    """
    if source.options.decimal:
        return
    may_group_with_points = source.separator not in (",", None)
    proofs, unclear = _search(source, names, may_group_with_points or known is not None)
    mark = next(iter(proofs)) if len(proofs) == 1 else known
    if may_group_with_points and mark is not DecimalMark.COMMA and not (known or source.options.is_legacy):
        for name, (example, has_hundreds) in unclear.items():
            # 983 beside 4.211 is how thousands look, and is not how three decimals look.
            if "." in example and (has_hundreds or (source.separator == ";" and not mark)):
                raise source.error(
                    f"Column {show(name)} has {show(example)}, whose point may separate thousands. Pass "
                    "--decimal , if it does, or --decimal . if it is a decimal point."
                )
    if mark is DecimalMark.POINT and mark is not known and "," not in proofs[mark]:
        # 12.5 proves the point, but not that a comma elsewhere separates thousands.
        has_commas = any("," in example for example, _ in unclear.values())
        mark = None if has_commas or source.separator != ";" else mark
    if mark is DecimalMark.COMMA and not known:
        source.note("Took the comma as the decimal mark (see --decimal).")
    source.options = replace(source.options, decimal=mark)


def _search(
    source: Source, names: Sequence[str], doubts_points: bool
) -> tuple[dict[DecimalMark, str], dict[str, tuple[str, bool]]]:
    """Read until some cell proves a mark, and return such a cell for each mark.

    Also, for each column without a proof: an unclear cell, and whether any is a whole number of three digits.
    """
    proofs: dict[DecimalMark, str] = {}
    unclear: dict[str, tuple[str, bool]] = {}
    with_hundreds = set()
    for batch in source.batches(names):
        columns = {name: cells.decoded(batch[name]) for name in names}
        texts = {name: cells.as_text(raw) for name, raw in columns.items() if cells.is_text(raw.type)}
        grouped = (pc.match_substring_regex(each, r"\d,\d|\d\.\d{3}\.").true_count for each in texts.values())
        if not (doubts_points or unclear or any(grouped)):
            break
        for name, text in texts.items():
            marked = trimmed(text.filter(pc.match_substring_regex(text, "[.,]")))
            found, example = _evidence(marked[:_FIRST_LOOK])
            if example and not found:
                found, example = _evidence(marked)
            if found:
                proofs |= {mark: cell for mark, cell in found.items() if "," not in proofs.get(mark, "")}
                unclear.pop(name, None)
                continue
            if pc.match_substring_regex(text, r"^\D*[1-9]\d\d\D*$").true_count:
                with_hundreds.add(name)
            if example:
                unclear[name] = (unclear.get(name, (example,))[0], name in with_hundreds)
        if proofs or not (doubts_points or unclear):
            break
    return proofs, unclear


def _evidence(marked: pa.Array) -> tuple[dict[DecimalMark, str], str | None]:
    """For each mark, a cell that is a number only with that mark; and a cell that is one with either."""
    if not len(marked):
        return {}, None
    by_point, by_comma = (read_numbers(marked, mark).is_valid() for mark in DecimalMark)
    if 2 * pc.or_(by_point, by_comma).true_count <= len(marked):  # text, dates or the like
        return {}, None
    only = marked.filter(pc.and_not(by_point, by_comma)), marked.filter(pc.and_not(by_comma, by_point))
    proofs = {mark: each[0].as_py() for mark, each in zip(DecimalMark, only, strict=True) if len(each)}
    either = marked.filter(pc.and_(by_point, by_comma))
    return proofs, either[0].as_py() if len(either) else None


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
