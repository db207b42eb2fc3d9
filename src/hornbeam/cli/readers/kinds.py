"""Deciding from a column's statistics what it holds. A column that could be several things raises."""

import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.messages import flag, show, show_all
from hornbeam.cli.readers.column_stats import CellType, ColumnStats
from hornbeam.cli.readers.columns import Column, Kind, infer_order, stray_error
from hornbeam.cli.readers.levels import Levels, choose_levels
from hornbeam.data import dates
from hornbeam.data.delimited import is_missing, trimmed

_NUMBER = re.compile(r"-?\d+([,_]\d{3})*([.,]\d+)?")
# The shape of a quantity, with each number written as 0: `0 kg`, `EUR 0`, `0h 0m`. Other letters before a
# number make a code, as does one capital after it, and `.jpg` or `@` makes a name.
_QUANTITY = re.compile(
    r"(?:[A-Z]{1,2}\$|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|Rs|kr)?[^\w#]*0(?!\.\w|[A-JLN-Z]$)[^@]*"
)
_UNIT = re.compile(r"""[^\W\d_]|['"°]""")
_UNKNOWN_DATE = (
    r"^\d{4}\D\d\d?\D\d\d?[ T]\d\d?[:.]|^\d\d?\.?[- ](de )?[^\s\d]{3,}[- ](de )?\d{4}\b"
    r"|^\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})( |$)|\d:\d\d.*\b(19|20)\d\d\b|\b(19|20)\d\d\b.*\d:\d\d"
)
_CAPITALS = re.compile(r"[A-Z]{2,5}")
_FRACTION = r"^-?\d*[.,]\d*[1-9]\d*$"
_FEW_LEVELS = 20
_ENOUGH_CELLS = 1000


def choose_kind(stats: ColumnStats) -> Kind | None:
    """None for a column of nothing but missing values."""
    counts = stats.counts
    if not stats.n_filled:
        return None
    if stats.is_declared_categorical:
        return Kind.CATEGORY
    if stats.role.is_numeric or stats.holds_booleans:
        return Kind.NUMBER
    if stats.n_compact_dates == stats.n_filled and not stats.role.is_target:
        return Kind.DATE
    if 2 * counts["date"] > stats.n_filled:
        _refuse_strays(stats, Kind.DATE, ("number", "marked", "boolean", "word"))
        return Kind.DATE
    if _holds_padded_codes(stats) or _holds_words(stats):
        return Kind.CATEGORY
    _refuse_strays(stats, Kind.NUMBER, ("marked", "word", "date"))
    return Kind.NUMBER


def refuse_early(stats: ColumnStats) -> None:
    """Raise for an unclear decimal mark without reading to the end of a long file."""
    if stats.counts["marked"] > _ENOUGH_CELLS and not stats.counts["word"]:
        choose_kind(stats)


def _holds_padded_codes(stats: ColumnStats) -> bool:
    counts = stats.counts
    if not counts["padded"] or counts["marked"]:
        return False
    values = stats.distinct_texts()
    if 2 * pc.match_substring_regex(values, _FRACTION).true_count > len(values):
        return False
    # Codes have one width. Among many numbers of several widths, one 045 may be a slip.
    is_rare = 100 * counts["padded"] < counts["number"] and len(values) > _FEW_LEVELS
    if is_rare and len(pc.utf8_length(values).unique()) > 1:
        value, row = stats.firsts["padded"]
        raise stats.error(
            f"holds numbers, but data row {row + 1:,} has {show(value)}, which looks like a code. "
            f"Pass {flag('numeric', stats.name)} or {flag('categorical', stats.name)}"
        )
    return True


def _holds_words(stats: ColumnStats) -> bool:
    """Whether words are what the column is about, rather than strays among numbers."""
    n_words, n_numbers = stats.counts["word"], stats.counts["number"] + stats.counts["marked"]
    if not n_words:
        return False
    values = stats.distinct_texts()
    words = values.filter(stats.classify(values)["word"]) if n_words < stats.n_filled else values
    if len(words) > _FEW_LEVELS:
        _refuse_disguises(stats, words)
    has_many_numbers = stats.lacks_texts or len(values) - len(words) > _FEW_LEVELS
    if not n_numbers or (n_numbers < n_words and not (has_many_numbers and len(words) <= _FEW_LEVELS)):
        return True
    # Ticket numbers and the like: many cells have letters, and in many patterns.
    patterns = {re.sub(r"[\d.,]+", "0", word) for word in words[:_ENOUGH_CELLS].to_pylist()}
    return len(patterns) > _FEW_LEVELS and 10 * n_words >= n_numbers


def _refuse_disguises(stats: ColumnStats, words: pa.Array) -> None:
    """Many distinct dates or quantities, in a form that cannot be read, would make a poor category."""
    sample = words[:_ENOUGH_CELLS]
    if 2 * len(found := sample.filter(pc.match_substring_regex(sample, _UNKNOWN_DATE))) > len(sample):
        content, example, advice = "dates in an unknown spelling", found[0].as_py(), "like 2024-01-31 14:30"
    else:
        simple, compound = _quantities(sample.to_pylist())
        # Bands such as `0-4 years` repeat, and are fine. Ids have one width, and no spaces.
        are_ids = len(set(map(len, compound))) == 1 and " " not in compound[0]
        is_measured = 2 * len(words) > stats.n_filled and not are_ids
        if len(found := simple + compound * is_measured) <= max(_FEW_LEVELS, len(sample) / 2):
            return
        content, example, advice = "numbers with a unit or marks", found[0], "as plain numbers"
    raise stats.error(
        f"holds {content}, such as {show(example)}. Write them {advice}, or pass "
        f"{flag('categorical', stats.name)} or {flag('ignore', stats.name)}"
    )


def _quantities(words: list[str]) -> tuple[list[str], list[str]]:
    """Among the words of the commonest shapes, those like `5 kg` and those like `2h 50m`."""
    shapes = [_NUMBER.sub("0", word) for word in words]
    common = {each for each, n in Counter(shapes).most_common(8) if n > 1 and _QUANTITY.fullmatch(each)}
    found = [(word, shape.count("0")) for word, shape in zip(words, shapes, strict=True) if shape in common]
    return [word for word, n in found if n == 1], [
        word for word, n in found if n > 1 and len(word) < 25 and _UNIT.search(word)
    ]


def _refuse_strays(stats: ColumnStats, kind: Kind, cell_types: tuple[CellType, ...]) -> None:
    for cell_type in cell_types:
        if cell_type in stats.firsts:
            more = f" For a column of codes, pass {flag('categorical', stats.name)}."
            if cell_type == "word" and kind is Kind.NUMBER:
                more += f" To read all its text as missing, pass {flag('numeric', stats.name)}."
            raise stray_error(stats.source, stats.name, kind, *stats.firsts[cell_type], more)


def date_column(stats: ColumnStats) -> Column:
    days = dict.fromkeys(day for day, _ in stats.moments)
    order = stats.source.options.dates or infer_order(stats.source, stats.name, days, None)
    date_format = dates.infer_format(days, order if any(map(dates.needs_order, days)) else None)
    time_kind = dates.infer_kind(stats.moments.values(), date_format) if days else None
    return Column(stats.name, Kind.DATE, date_format=date_format, time_kind=time_kind)


def categorical_column(stats: ColumnStats) -> Column:
    """It needs all the texts. Whatever the user might not expect goes into the source's notes."""
    text = trimmed(stats.texts.values)
    is_level = pc.invert(is_missing(text, stats.source.options.na)).to_numpy(zero_copy_only=False)
    counts = Counter[str]()
    for value, count in zip(text.filter(is_level).to_pylist(), stats.texts.counts[is_level], strict=True):
        counts[value] += count
    if not stats.is_declared_categorical:
        _note_odd_levels(stats, counts)
    if pc.index(text, "NA").as_py() >= 0 and _na_is_a_place(stats, counts):
        counts["NA"] = 1
        stats.note("has codes in capitals, so 'NA' is taken as one of them", "na")
    levels = choose_levels(counts, stats.role.keeps_case)
    if merged := next(([level, *others] for level, others in levels.items() if others), None):
        stats.note(f"has spellings such as {show_all(merged, 3)}, which count as one", "keep-case")
    return Column(stats.name, Kind.CATEGORY, Levels(list(levels)))


def _note_odd_levels(stats: ColumnStats, counts: Counter[str]) -> None:
    simple, compound = _quantities(sample := [*counts][:_ENOUGH_CELLS])
    if stats.counts["number"]:
        example = stats.firsts["padded" if stats.counts["padded"] else "word"][0]
        stats.note(f"has numbers but also codes such as {show(example)}, so it is categorical", "numeric")
    elif 2 * len(found := simple + compound) > len(sample):
        stats.note(f"has text around numbers, as in {show(found[0])}, so it is categorical", "categorical")
    elif len(counts) > max(_FEW_LEVELS, counts.total() / 2):
        stats.note(f"has values such as {show(sample[0])} that seldom repeat, so they teach little", "ignore")


def _na_is_a_place(stats: ColumnStats, levels: Counter[str]) -> bool:
    """NA is also Namibia and North America. As a feature's only missing value it stays apart either way."""
    is_needed = stats.role.is_target or stats.n_blank > 0
    return is_needed and "NA" not in stats.source.options.na and all(map(_CAPITALS.fullmatch, levels))
