"""Counting a training column's cells, batch by batch, by what they could be."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.readers import cells, dates, numbers
from hornbeam.cli.readers.source import Source
from hornbeam.cli.readers.spelling import flag, show
from hornbeam.cli.readers.tally import ENOUGH_TO_TELL, Tally

# A padded cell, such as 007, also counts as a number. A marked one is a number with the right --decimal.
Sort = Literal["number", "padded", "marked", "date", "truth", "word"]


@dataclass(frozen=True)
class Role:
    """What the user said about a column."""

    is_target: bool = False
    is_categorical: bool = False
    is_numeric: bool = False
    keeps_case: bool = False


class Survey:
    """Unless it `tallies_all`, batches of nothing but numbers or dates stay out of the tally of texts.

    If it `keeps_numbers`, it has the first million as `first_numbers`.
    """

    def __init__(self, source: Source, name: str, role: Role, tallies_all: bool, keeps_numbers: bool) -> None:
        self.source, self.name, self.role = source, name, role
        self._tallies_all, self._keeps_numbers = tallies_all, keeps_numbers
        self.first_numbers: list[np.ndarray] = []
        self.is_declared_categorical = role.is_categorical  # by the user or by the file
        self.counts: Counter[Sort] = Counter()
        self.firsts: dict[Sort, tuple[str, int]] = {}  # a cell, and its row
        self.n_blank = 0
        self.n_compact_dates = 0  # numbers such as 20240131
        self.currencies: set[str] = set()
        self.tally = Tally(may_give_up=not (role.is_categorical or role.is_target))
        self.is_tally_partial = False

    @property
    def n_filled(self) -> int:
        return self.counts.total() - self.counts["padded"]

    @property
    def holds_truths(self) -> bool:
        return 0 < self.counts["truth"] == self.n_filled

    def add(self, raw: pa.Array, start: int) -> pa.Array:
        """Returns the cells in a compact form. That has lost their text if it makes the tally partial."""
        if pa.types.is_nested(raw.type):
            raise self.error(f"holds lists or records. Leave it out with {flag('ignore', self.name)}")
        if cells.is_bytes(raw.type) and numbers.cast_if_all(raw, pa.string()) is None:
            raise self.error(f"holds bytes that are not text. Leave it out with {flag('ignore', self.name)}")
        if raw.type == pa.uuid():
            raw = cells.as_text(raw)
        if raw.is_null(nan_is_null=True).true_count == len(raw):
            self.n_blank += len(raw)
            return raw
        self.is_declared_categorical |= pa.types.is_dictionary(raw.type) and not self.role.is_numeric
        if self._tallies_all or self.is_declared_categorical:
            return self._add_distinct(raw, start, must_tally=True)
        if cells.is_number(raw.type):
            sort: Sort = "truth" if raw.type == pa.bool_() else "number"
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
        if values is None or not cells.has_value(values).true_count or len(numbers.zero_padded(text)):
            return self._add_distinct(raw, start, must_tally=False)
        return self._add_values("number", values, text, start)

    def _add_values(self, sort: Sort, values: pa.Array, raw: pa.Array, start: int) -> pa.Array:
        is_filled = cells.has_value(values)
        if sort == "number":
            self._look_at_numbers(values.filter(is_filled) if is_filled.false_count else values)
        self.counts[sort] += is_filled.true_count
        if sort not in self.firsts:
            self._note_first(sort, is_filled, raw, start)
        self.is_tally_partial = True
        return values

    def _look_at_numbers(self, values: pa.Array) -> None:
        n_before = self.counts["number"]
        if self.n_compact_dates == n_before and dates.are_compact_dates(values):
            self.n_compact_dates += len(values)
        if self._keeps_numbers and n_before < ENOUGH_TO_TELL:
            self.first_numbers.append(values[: ENOUGH_TO_TELL - n_before].to_numpy())

    def _add_distinct(self, raw: pa.Array, start: int, must_tally: bool) -> pa.Array:
        encoded = raw.dictionary_encode()
        distinct, indices = cells.as_text(encoded.dictionary), encoded.indices
        counts = np.bincount(indices.drop_null().to_numpy(), minlength=len(distinct))
        self.n_blank += indices.null_count
        text, present = cells.without_gaps(distinct, self.source.options.na), set()
        masks = self.sort(text)
        self.currencies |= numbers.currencies(text.filter(masks["number"]))
        for sort, mask in masks.items():
            if count := int(counts[mask.to_numpy(zero_copy_only=False)].sum()):
                self.counts[sort] += count
                present.add(sort)
                if sort not in self.firsts:
                    self._note_first(sort, mask.take(indices), raw, start)
        if must_tally or not (self.role.is_numeric or (present and present <= {"number", "date"})):
            self.tally.add(distinct, counts)
        else:
            self.is_tally_partial = True
        return encoded

    def sort(self, text: pa.Array) -> dict[Sort, pa.Array]:
        """Which cells are of each sort."""
        is_number = numbers.read_numbers(text, self.source.options.decimal).is_valid()
        rest = pc.if_else(is_number, None, text)
        masks: dict[Sort, pa.Array] = {
            "truth": numbers.read_booleans(rest).is_valid(),
            "date": dates.read_dates(rest).is_valid(),
            "marked": numbers.has_unclear_marks(rest),
        }
        is_word = rest.is_valid()
        for mask in masks.values():
            is_word = pc.and_not(is_word, mask)
        is_padded = pc.is_in(text, numbers.zero_padded(text))
        return masks | {"number": is_number, "padded": is_padded, "word": is_word}

    def _note_first(self, sort: Sort, mask: pa.Array, raw: pa.Array, start: int) -> None:
        row = pc.index(mask, True).as_py()
        self.firsts[sort] = (cells.as_text(raw[row : row + 1])[0].as_py().strip(), start + row)

    def tallied_values(self) -> pa.Array:
        """The distinct texts that are not gaps."""
        return cells.without_gaps(self.tally.values, self.source.options.na).drop_null()

    def error(self, text: str) -> Exception:
        return self.source.error(f"Column {show(self.name)} {text}.")
