"""Deciding what a column of a training file holds, from every one of its cells."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.tables import cells, dates, numbers
from hornbeam.tables.columns import Column, Kind, stray_error
from hornbeam.tables.levels import Levels, choose_levels
from hornbeam.tables.source import Source
from hornbeam.tables.spelling import flag, show, show_all
from hornbeam.tables.tally import Tally

_DIGITS = re.compile(r"[\d.,]+")
_CAPITALS = re.compile(r"[A-Z]{2,5}")
_MEASURE = r"^(\pL{1,4}\.? |[<>~]=? ?)?-?\d[\d,]*(\.\d+ ?| )[\pL°][\pL\pN/°]{0,7}$|^[A-Z]{3} -?\d[\d,]*\.\d+$"
_FEW_LEVELS = 20


@dataclass(frozen=True)
class Role:
    """What the user said about a column."""

    is_target: bool = False
    is_categorical: bool = False
    is_numeric: bool = False
    keeps_case: bool = False


class ColumnSurvey:
    """Counts a column's cells by what they could be. Levels are tallied only from batches that hold words."""

    def __init__(self, source: Source, name: str, role: Role, tallies_all: bool = False) -> None:
        self.source, self.name, self.role = source, name, role
        self._tallies_all = tallies_all or role.is_categorical
        self._tally = Tally(may_give_up=not (role.is_categorical or role.is_target))
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, tuple[str, int]] = {}  # the first cell of each sort, and its row
        self._currencies: set[str] = set()
        self.lacks_levels = False
        self.notes: dict[str, str] = {}

    def add(self, raw: pa.Array, start: int) -> pa.Array:
        """Returns the cells in a compact form, which converts like them unless `lacks_levels` matters."""
        if pa.types.is_nested(raw.type):
            raise self._error(f"holds lists or records. Leave it out with {flag('ignore', self.name)}")
        if pa.types.is_dictionary(raw.type) and not self.role.is_numeric:
            self._counts["declared"], self._tallies_all = 1, True
        if self._tallies_all:
            return self._add_levels(raw, start)
        if raw.null_count == len(raw):
            self._counts["blank"] += len(raw)
            return raw
        if cells.is_number(raw.type):
            sort = "truth" if raw.type == pa.bool_() else "number"
            return self._add_values(sort, cells.as_floats(raw), raw, start)
        if pa.types.is_temporal(raw.type):
            return self._add_values("date", raw, raw, start)
        return self._add_text(cells.as_text(raw), start)

    def _add_text(self, raw: pa.Array, start: int) -> pa.Array:
        options = self.source.options
        values = numbers.read_plain_numbers(text := raw, options.decimal)
        if values is None:
            values = numbers.read_plain_numbers(text := cells.without_gaps(raw, options.na), options.decimal)
        if values is None and numbers.cast_if_all(text, dates.TIMESTAMP) is not None:
            return self._add_values("date", text, text, start)
        if values is None or values.null_count == len(raw) or len(numbers.zero_padded(text)):
            return self._add_levels(raw, start)
        return self._add_values("number", values, text, start)

    def _add_values(self, sort: str, values: pa.Array, raw: pa.Array, start: int) -> pa.Array:
        self._counts[sort] += len(values) - values.null_count
        if sort not in self._firsts:
            self._note_first(sort, raw.is_valid(), raw, start)
        self.lacks_levels = True
        return values

    def _add_levels(self, raw: pa.Array, start: int) -> pa.Array:
        encoded = raw.dictionary_encode()
        distinct, indices = cells.as_text(encoded.dictionary), encoded.indices
        counts = np.bincount(indices.drop_null().to_numpy(), minlength=len(distinct))
        self._counts["blank"] += indices.null_count
        sorts = self._sort(cells.without_gaps(distinct, self.source.options.na))
        for sort, mask in sorts.items():
            self._counts[sort] += int(counts[mask.to_numpy(zero_copy_only=False)].sum())
            if self._counts[sort] and sort not in self._firsts:
                self._note_first(sort, mask.take(indices), raw, start)
        present = {sort for sort, mask in sorts.items() if mask.true_count}
        if present and present <= {"number", "date"} and not self._tallies_all:
            self.lacks_levels = True
        else:
            self._tally.add(distinct, counts)
        return encoded

    def _sort(self, text: pa.Array) -> dict[str, pa.Array]:
        """Which cells are of each sort. Padded ones are numbers too."""
        is_number = numbers.read_numbers(text, self.source.options.decimal).is_valid()
        self._currencies |= numbers.currencies(text.filter(is_number))
        rest = pc.if_else(is_number, None, text)
        sorts = {
            "truth": numbers.read_booleans(rest).is_valid(),
            "date": dates.read_dates(rest).is_valid(),
            "marked": numbers.has_unclear_marks(rest),
        }
        is_word = rest.is_valid()
        for mask in sorts.values():
            is_word = pc.and_not(is_word, mask)
        is_padded = pc.is_in(text, numbers.zero_padded(text))
        return sorts | {"number": is_number, "padded": is_padded, "word": is_word}

    def _note_first(self, sort: str, mask: pa.Array, raw: pa.Array, start: int) -> None:
        row = pc.index(mask, True).as_py()
        self._firsts[sort] = (cells.as_text(raw[row : row + 1])[0].as_py().strip(), start + row)

    @property
    def holds_truths(self) -> bool:
        return 0 < self._counts["truth"] == self._n_filled

    @property
    def _n_filled(self) -> int:
        return sum(self._counts[sort] for sort in ("number", "marked", "date", "truth", "word"))

    def choose_kind(self) -> Kind | None:
        """None for a column of nothing but gaps. A column that could be several things raises."""
        counts, n_filled = self._counts, self._n_filled
        if not n_filled:
            return None
        if self.role.is_numeric:
            return Kind.NUMBER
        if self.role.is_categorical or counts["declared"]:
            return Kind.CATEGORY
        if counts["truth"] == n_filled:
            return Kind.NUMBER
        if 2 * counts["date"] > n_filled:
            self._refuse_strays(Kind.DATE, ("number", "marked", "truth", "word"))
            return Kind.DATE
        if counts["padded"] and not counts["marked"] and not self._has_fractions():
            self._refuse_rare_padding()
            self._note(f"has codes such as {show(self._firsts['padded'][0])}, so it is categorical")
            return Kind.CATEGORY
        if counts["word"] and self._holds_words():
            return Kind.CATEGORY
        self._refuse_strays(Kind.NUMBER, ("marked", "word", "date"))
        if len(self._currencies) > 1:
            raise self._error(
                f"mixes the currencies {show_all(sorted(self._currencies))}. Convert them to one"
            )
        return Kind.NUMBER

    def _has_fractions(self) -> bool:
        """Then a leading zero is a slip or padding, rather than part of a code."""
        is_fraction = pc.match_substring_regex(self._tally.values, r"^\s*-?\d*[.,]\d*[1-9]\d*\s*$")
        return 2 * is_fraction.true_count > len(is_fraction)

    def _refuse_rare_padding(self) -> None:
        """Codes have one width. Among many numbers of several widths, one 045 may be a slip."""
        text = cells.without_gaps(self._tally.values, self.source.options.na).drop_null()
        is_rare = 100 * self._counts["padded"] < self._counts["number"] and len(text) > _FEW_LEVELS
        if is_rare and not self._counts["word"] and len(pc.utf8_length(text).unique()) > 1:
            value, row = self._firsts["padded"]
            raise self._error(
                f"holds numbers, but data row {row + 1:,} has {show(value)}, which looks like a code. "
                f"Pass {flag('numeric', self.name)} or {flag('categorical', self.name)}"
            )

    def _holds_words(self) -> bool:
        """Whether the words are what the column is about, rather than strays among numbers."""
        counts, text = self._counts, cells.without_gaps(self._tally.values, self.source.options.na)
        words = text.filter(self._sort(text)["word"])
        is_measure = pc.match_substring_regex(words, _MEASURE)
        if len(words) > _FEW_LEVELS and 10 * is_measure.true_count > 9 * len(words):
            raise self._error(
                f"holds numbers with a unit, such as {show(words.filter(is_measure)[0].as_py())}. "
                f"Remove the unit, or pass {flag('categorical', self.name)}"
            )
        n_numbers, n_other_values = counts["number"] + counts["marked"], len(text.drop_null()) - len(words)
        is_outnumbered = self.lacks_levels or n_other_values > max(_FEW_LEVELS, len(words))
        if n_numbers and (n_numbers >= counts["word"] or (is_outnumbered and len(words) <= _FEW_LEVELS)):
            # Ticket numbers and the like: many cells have letters, and in many patterns.
            patterns = {_DIGITS.sub("0", word) for word in words[:1000].to_pylist()}
            if len(patterns) < _FEW_LEVELS or 10 * counts["word"] < n_numbers:
                return False
        if n_other_values > _FEW_LEVELS or n_numbers >= counts["word"]:
            self._note(
                f"mixes numbers with text such as {show(self._firsts['word'][0])}, so it is categorical"
            )
        return True

    def _refuse_strays(self, kind: Kind, sorts: tuple[str, ...]) -> None:
        for sort in filter(self._firsts.__contains__, sorts):
            more = f" For a column of codes, pass {flag('categorical', self.name)}."
            if sort == "word" and kind is Kind.NUMBER:
                more += f" To read all its text as missing, pass {flag('numeric', self.name)}."
            raise stray_error(self.source, self.name, kind, *self._firsts[sort], more)

    @property
    def is_identifier(self) -> bool:
        """Whether no value repeats, so that no later row could be expected to have one of them."""
        if self.role.is_categorical or self.role.is_target or self._n_filled <= _FEW_LEVELS:
            return False
        n_distinct = len(cells.without_gaps(self._tally.values, self.source.options.na).drop_null())
        return self._tally.has_given_up or n_distinct == self._n_filled

    def column(self, kind: Kind) -> Column:
        if kind is not Kind.CATEGORY:
            return Column(self.name, kind, ignores_text=self.role.is_numeric)
        text = cells.trimmed(self._tally.values)
        is_level = pc.invert(cells.is_gap(text, self.source.options.na)).to_numpy(zero_copy_only=False)
        counts = Counter[str]()
        for value, count in zip(text.filter(is_level).to_pylist(), self._tally.counts[is_level], strict=True):
            counts[value] += count
        if pc.index(text, "NA").as_py() >= 0 and self._means_a_place(counts):
            counts["NA"] = 1
            self._note("has codes in capitals, so 'NA' is taken as one of them (see --na)")
        levels = choose_levels(counts, self.role.keeps_case)
        if merged := next(([level, *others] for level, others in levels.items() if others), None):
            self._note(f"has spellings such as {show_all(merged, 3)}, which count as one (see --keep-case)")
        return Column(self.name, kind, Levels(list(levels)))

    def _means_a_place(self, levels: Counter[str]) -> bool:
        """NA is also Namibia and North America. As a feature's only gap it stays apart either way."""
        is_needed = self.role.is_target or self._counts["blank"] > 0
        return is_needed and "NA" not in self.source.options.na and all(map(_CAPITALS.fullmatch, levels))

    def _note(self, text: str) -> None:
        self.notes[f"{self.name} {text}"] = f"Column {show(self.name)} {text}."

    def _error(self, text: str) -> Exception:
        return self.source.error(f"Column {show(self.name)} {text}.")
