"""Deciding from a column's survey what it holds. A column that could be several things raises."""

import re
import statistics
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.readers import cells
from hornbeam.cli.readers.column_stats import Sort, Survey
from hornbeam.cli.readers.columns import Column, Kind, stray_error
from hornbeam.cli.readers.levels import Levels, choose_levels
from hornbeam.cli.readers.spelling import flag, show, show_all

_DIGITS = re.compile(r"[\d.,]+")
_NUMBER = re.compile(r"-?\d+([,_]\d{3})*([.,]\d+)?")
# With the number as 0. A letter before it makes a code, and `.jpg` or `@` after it a name.
_WRAPPED_NUMBER = re.compile(r"[^\w#]*0(?!\.\w)[^0@]*")
_CAPITALS = re.compile(r"[A-Z]{2,5}")
_FRACTION = r"^-?\d*[.,]\d*[1-9]\d*$"
_AMOUNT = r"-?\d[\d,.]*"
# Text that would make a poor category in silence, and what to do about it.
_DISGUISES = {
    "dates in an unknown spelling": (
        r"^\d{4}\D\d\d?\D\d\d?[ T]\d\d?[:.]|^\d\d?\.?[- ](de )?[^\s\d]{3,}[- ](de )?\d{4}\b"
        r"|^\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})( |$)|\d:\d\d.*\b(19|20)\d\d\b|\b(19|20)\d\d\b.*\d:\d\d",
        "Write them like 2024-01-31 14:30",
    ),
    "numbers with a unit": (
        rf"^{_AMOUNT}(\.\d+ ?| )[^\s\d.]\S{{0,7}}$|^{_AMOUNT}([kKM]|[kcm]?[gml]|lbs?|[KMG]B|°[CF]?)$"
        rf"|^([A-Z]{{1,2}}\$|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|Rs\.?|kr\.?|[<>~]=?) ?{_AMOUNT}$"
        rf"|^\p{{Sc}} ?{_AMOUNT} ?[kKmMB]$|^-?\d+ days?,? \+?\d\d?:\d\d",
        "Remove the unit",
    ),
}
_FEW_LEVELS = 20
_ENOUGH_CELLS = 1000


def choose_kind(survey: Survey) -> Kind | None:
    """None for a column of nothing but gaps."""
    counts = survey.counts
    if not survey.n_filled:
        return None
    if survey.is_declared_categorical:
        return Kind.CATEGORY
    if survey.role.is_numeric or survey.holds_truths:
        return Kind.NUMBER
    if survey.n_compact_dates == survey.n_filled and not survey.role.is_target:
        return Kind.DATE
    if 2 * counts["date"] > survey.n_filled:
        _refuse_strays(survey, Kind.DATE, ("number", "marked", "truth", "word"))
        return Kind.DATE
    if _holds_padded_codes(survey) or _holds_words(survey):
        return Kind.CATEGORY
    _refuse_strays(survey, Kind.NUMBER, ("marked", "word", "date"))
    if len(survey.currencies) > 1:
        raise survey.error(f"mixes the currencies {show_all(sorted(survey.currencies))}. Convert them to one")
    return Kind.NUMBER


def refuse_early(survey: Survey) -> None:
    """Decimal commas need no reading to the end of a long file."""
    if survey.counts["marked"] > _ENOUGH_CELLS and not survey.counts["word"]:
        choose_kind(survey)


def _holds_padded_codes(survey: Survey) -> bool:
    counts = survey.counts
    if not counts["padded"] or counts["marked"]:
        return False
    values = survey.tallied_values()
    if 2 * pc.match_substring_regex(values, _FRACTION).true_count > len(values):
        return False
    # Codes have one width. Among many numbers of several widths, one 045 may be a slip.
    is_rare = 100 * counts["padded"] < counts["number"] and len(values) > _FEW_LEVELS
    if is_rare and len(pc.utf8_length(values).unique()) > 1:
        value, row = survey.firsts["padded"]
        raise survey.error(
            f"holds numbers, but data row {row + 1:,} has {show(value)}, which looks like a code. "
            f"Pass {flag('numeric', survey.name)} or {flag('categorical', survey.name)}"
        )
    return True


def _holds_words(survey: Survey) -> bool:
    """Whether words are what the column is about, rather than strays among numbers."""
    n_words, n_numbers = survey.counts["word"], survey.counts["number"] + survey.counts["marked"]
    if not n_words:
        return False
    values = survey.tallied_values()
    words = values.filter(survey.sort(values)["word"]) if n_words < survey.n_filled else values
    if len(words) > _FEW_LEVELS:
        _refuse_disguises(survey, words[:_ENOUGH_CELLS])
    has_many_numbers = survey.is_tally_partial or len(values) - len(words) > _FEW_LEVELS
    if not n_numbers or (n_numbers < n_words and not (has_many_numbers and len(words) <= _FEW_LEVELS)):
        return True
    # Ticket numbers and the like: many cells have letters, and in many patterns.
    patterns = {_DIGITS.sub("0", word) for word in words[:_ENOUGH_CELLS].to_pylist()}
    return len(patterns) > _FEW_LEVELS and 10 * n_words >= n_numbers


def _refuse_disguises(survey: Survey, words: pa.Array) -> None:
    for content, (pattern, advice) in _DISGUISES.items():
        matching = words.filter(pc.match_substring_regex(words, pattern))
        if 2 * len(matching) > len(words):
            raise _disguise_error(survey, content, matching[0].as_py(), advice)
    if len(wrapped := _wrapped_numbers(words.to_pylist())) > _FEW_LEVELS:
        raise _disguise_error(survey, "numbers with a unit or marks", wrapped[0], "Remove those")


def _disguise_error(survey: Survey, content: str, example: str, advice: str) -> Exception:
    otherwise = f"{flag('categorical', survey.name)} or {flag('ignore', survey.name)}"
    return survey.error(f"holds {content}, such as {show(example)}. {advice}, or pass {otherwise}")


def _wrapped_numbers(words: list[str]) -> list[str]:
    """Those that differ in one number only, whatever stands around it. None unless most do."""
    shapes = [_NUMBER.sub("0", word) for word in words]
    commonest = statistics.mode(shapes)
    alike = [word for word, shape in zip(words, shapes, strict=True) if shape == commonest]
    return alike if len(alike) > max(len(words) / 2, 1) and _WRAPPED_NUMBER.fullmatch(commonest) else []


def _refuse_strays(survey: Survey, kind: Kind, sorts: tuple[Sort, ...]) -> None:
    for sort in sorts:
        if sort in survey.firsts:
            more = f" For a column of codes, pass {flag('categorical', survey.name)}."
            if sort == "word" and kind is Kind.NUMBER:
                more += f" To read all its text as missing, pass {flag('numeric', survey.name)}."
            raise stray_error(survey.source, survey.name, kind, *survey.firsts[sort], more)


def categorical_column(survey: Survey) -> Column:
    """From a whole tally. Whatever the user might not expect goes into the source's notes."""
    text = cells.trimmed(survey.tally.values)
    is_level = pc.invert(cells.is_gap(text, survey.source.options.na)).to_numpy(zero_copy_only=False)
    counts = Counter[str]()
    for value, count in zip(text.filter(is_level).to_pylist(), survey.tally.counts[is_level], strict=True):
        counts[value] += count
    if survey.counts["number"] and not survey.is_declared_categorical:
        example = survey.firsts["padded" if survey.counts["padded"] else "word"][0]
        _note(survey, f"has numbers but also codes such as {show(example)}, so it is categorical", "numeric")
    elif not survey.is_declared_categorical and (wrapped := _wrapped_numbers([*counts][:_ENOUGH_CELLS])):
        _note(
            survey, f"has text around numbers, as in {show(wrapped[0])}, so it is categorical", "categorical"
        )
    if pc.index(text, "NA").as_py() >= 0 and _na_is_a_place(survey, counts):
        counts["NA"] = 1
        _note(survey, "has codes in capitals, so 'NA' is taken as one of them", "na")
    levels = choose_levels(counts, survey.role.keeps_case)
    if merged := next(([level, *others] for level, others in levels.items() if others), None):
        _note(survey, f"has spellings such as {show_all(merged, 3)}, which count as one", "keep-case")
    return Column(survey.name, Kind.CATEGORY, Levels(list(levels)))


def _na_is_a_place(survey: Survey, levels: Counter[str]) -> bool:
    """NA is also Namibia and North America. As a feature's only gap it stays apart either way."""
    is_needed = survey.role.is_target or survey.n_blank > 0
    return is_needed and "NA" not in survey.source.options.na and all(map(_CAPITALS.fullmatch, levels))


def _note(survey: Survey, text: str, option: str) -> None:
    survey.source.note(f"Column {show(survey.name)} {text} (see --{option}).")
