"""Counting a training column's cells, batch by batch, by what they could be."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hornbeam.cli.messages import flag, show
from hornbeam.cli.readers import cells, numbers
from hornbeam.cli.readers.columns import TIMESTAMP, parse_dates
from hornbeam.cli.readers.source import Source
from hornbeam.data import dates
from hornbeam.data.delimited import with_nulls

# A padded cell, such as 007, also counts as a number. A marked one is a number with the right --decimal.
CellType = Literal["number", "padded", "marked", "date", "boolean", "word"]

_ENOUGH_ROWS = 2**20  # to tell an id


@dataclass(frozen=True)
class Role:
    """What the user said about a column."""

    is_target: bool = False
    is_categorical: bool = False
    is_numeric: bool = False
    keeps_case: bool = False
    is_needed: bool = False  # an option names it, so it is kept even if it looks like an id


class ValueCounts:
    """Counts distinct texts. It gives up if the first million all differ, to keep ids out of memory."""

    def __init__(self, may_give_up: bool) -> None:
        self._parts = [(pa.array([], pa.large_string()), np.empty(0, np.int64))]
        self._n_unmerged, self._may_give_up, self.has_given_up = 0, may_give_up, False

    def add(self, values: pa.Array, counts: NDArray[np.int64]) -> None:
        if self.has_given_up:
            return
        self._parts.append((values.filter(counts > 0).cast(pa.large_string()), counts[counts > 0]))
        self._n_unmerged += len(values)
        if self._n_unmerged > len(self._parts[0][0]):  # merging at each doubling keeps the time linear
            n_repeated = int(np.count_nonzero(self.counts > 1))
            self.has_given_up = self._may_give_up and len(self.counts) > _ENOUGH_ROWS and n_repeated <= 1

    @property
    def values(self) -> pa.Array:
        return self._merged()[0].cast(pa.string())

    @property
    def counts(self) -> NDArray[np.int64]:
        return self._merged()[1]

    def _merged(self) -> tuple[pa.Array, NDArray[np.int64]]:
        if len(self._parts) > 1:
            values, counts = zip(*self._parts, strict=True)
            encoded = pa.concat_arrays(values).dictionary_encode(null_encoding="encode")
            totals = np.bincount(encoded.indices.to_numpy(), np.concatenate(counts))
            self._parts, self._n_unmerged = [(encoded.dictionary, totals.astype(np.int64))], 0
        return self._parts[0]


def is_monotone(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


class ColumnStats:
    """Unless it `counts_all_texts`, batches of nothing but numbers or dates stay out of `texts`.

    A column of whole numbers could be an id if they come in order, or if its name or place `suggests_id`.
    """

    def __init__(
        self, source: Source, name: str, role: Role, counts_all_texts: bool, suggests_id: bool
    ) -> None:
        self.source, self.name, self.role = source, name, role
        self._counts_all_texts, self._suggests_id = counts_all_texts, suggests_id
        self.is_declared_categorical = role.is_categorical  # by the user or by the file
        self.counts: Counter[CellType] = Counter()
        self.firsts: dict[CellType, tuple[str, int]] = {}  # a cell, and its row
        self.n_blank = 0
        self.n_compact_dates = 0  # numbers such as 20240131
        self.texts = ValueCounts(may_give_up=not (role.is_categorical or role.is_target))
        self.lacks_texts = False
        self.moments: dict[tuple[str, int | None], dates.Moment] = {}  # one for each day and UTC offset
        self.first_rows: list[pa.Array] = []  # kept for the target, and while the column could be an id

    @property
    def n_filled(self) -> int:
        return self.counts.total() - self.counts["padded"]

    @property
    def holds_booleans(self) -> bool:
        return 0 < self.counts["boolean"] == self.n_filled

    def add(self, raw: pa.Array, start: int) -> pa.Array:
        """Count a batch's cells, and return them in a compact form, in which numbers may have no text."""
        compact = self._add(raw, start)
        if start < _ENOUGH_ROWS and (self.first_rows or not start):
            is_wanted = self.role.is_target or self._may_be_ids(compact)
            self.first_rows = [*self.first_rows, compact] if is_wanted else []
        return compact

    def _may_be_ids(self, values: pa.Array) -> bool:
        head = numbers.read_floats(values[:64], self.source.options.decimal).drop_null().to_numpy()
        are_whole = bool((head == np.rint(head)).all()) and 0 < len(head) <= 2 * len(np.unique(head))
        return are_whole and (self._suggests_id or is_monotone(head))

    def _add(self, raw: pa.Array, start: int) -> pa.Array:
        if pa.types.is_nested(raw.type):
            raise self.error(f"holds lists or records. Leave it out with {flag('ignore', self.name)}")
        if "binary" in str(raw.type) and numbers.cast_if_all(raw, pa.string()) is None:
            raise self.error(f"holds bytes that are not text. Leave it out with {flag('ignore', self.name)}")
        if raw.type == pa.uuid():
            raw = cells.as_text(raw)
        if raw.is_null(nan_is_null=True).true_count == len(raw):
            self.n_blank += len(raw)
            return raw
        self.is_declared_categorical |= pa.types.is_dictionary(raw.type) and not self.role.is_numeric
        if self._counts_all_texts or self.is_declared_categorical:
            return self._add_distinct(raw, start, must_count=True)
        if cells.is_number(raw.type):
            cell_type: CellType = "boolean" if raw.type == pa.bool_() else "number"
            return self._add_values(cell_type, cells.as_floats(raw), raw, start)
        if pa.types.is_temporal(raw.type):
            return self._add_values("date", raw, raw, start)
        return self._add_text(cells.as_text(raw), start)

    def _add_text(self, raw: pa.Array, start: int) -> pa.Array:
        options = self.source.options
        values = numbers.read_plain_numbers(text := raw, options.decimal)
        if values is None:
            values = numbers.read_plain_numbers(text := with_nulls(raw, options.na), options.decimal)
        if values is None and numbers.cast_if_all(text, TIMESTAMP) is not None:
            return self._add_values("date", text, text, start)
        if values is None or not cells.has_value(values).true_count or len(numbers.zero_padded(text)):
            return self._add_distinct(raw, start, must_count=False)
        return self._add_values("number", values, text, start)

    def _add_values(self, cell_type: CellType, values: pa.Array, raw: pa.Array, start: int) -> pa.Array:
        is_filled = cells.has_value(values)
        if cell_type == "number" and self.n_compact_dates == self.counts["number"]:
            filled = values.filter(is_filled)
            if 19e6 < filled[0].as_py() < 21e6 and self._find_dates(cells.as_text(filled.unique())).all():
                self.n_compact_dates += len(filled)
        elif cell_type == "date" and not pa.types.is_duration(values.type):
            ends = pa.array(pc.min_max(values).values()).cast(pa.string())
            self._find_dates(pc.utf8_slice_codeunits(ends, 0, 10))  # for the range of years
        self.counts[cell_type] += is_filled.true_count
        if cell_type not in self.firsts:
            self._note_first(cell_type, is_filled, raw, start)
        self.lacks_texts = True
        return values

    def _add_distinct(self, raw: pa.Array, start: int, must_count: bool) -> pa.Array:
        encoded = raw.dictionary_encode()
        distinct, indices = cells.as_text(encoded.dictionary), encoded.indices
        counts = np.bincount(indices.drop_null().to_numpy(), minlength=len(distinct))
        self.n_blank += indices.null_count
        present = set()
        for cell_type, mask in self.classify(with_nulls(distinct, self.source.options.na)).items():
            if count := int(counts[mask.to_numpy(zero_copy_only=False)].sum()):
                self.counts[cell_type] += count
                present.add(cell_type)
                if cell_type not in self.firsts:
                    self._note_first(cell_type, mask.take(indices), raw, start)
        if must_count or not (self.role.is_numeric or (present and present <= {"number", "date"})):
            self.texts.add(distinct, counts)
        else:
            self.lacks_texts = True
        return encoded

    def classify(self, text: pa.Array) -> dict[CellType, pa.Array]:
        """Which cells are of each type."""
        is_number = numbers.read_numbers(text, self.source.options.decimal).is_valid()
        rest = pc.if_else(is_number, None, text)
        masks: dict[CellType, pa.Array] = {
            "boolean": numbers.read_booleans(rest).is_valid(),
            "date": pa.array(self._find_dates(rest)),
            "marked": numbers.has_unclear_marks(rest),
        }
        is_word = rest.is_valid()
        for mask in masks.values():
            is_word = pc.and_not(is_word, mask)
        is_padded = pc.is_in(text, numbers.zero_padded(text))
        return masks | {"number": is_number, "padded": is_padded, "word": is_word}

    def _find_dates(self, text: pa.Array) -> NDArray[np.bool_]:
        # Minutes and seconds do not matter yet, and without them there are far fewer texts to parse.
        hours = pc.replace_substring_regex(
            text, r"(\d:)[0-5]\d(:[0-5]\d([.,]\d+)?)?", r"\100", max_replacements=1
        )
        encoded = hours.dictionary_encode(null_encoding="encode")
        moments = parse_dates(encoded.dictionary)
        self.moments.update(((each.day, each.utc_offset), each) for each in moments if each)
        return np.array([each is not None for each in moments], bool)[encoded.indices.to_numpy()]

    def _note_first(self, cell_type: CellType, mask: pa.Array, raw: pa.Array, start: int) -> None:
        row = pc.index(mask, True).as_py()
        self.firsts[cell_type] = (cells.as_text(raw[row : row + 1])[0].as_py().strip(), start + row)

    def distinct_texts(self) -> pa.Array:
        """Without the missing values."""
        return with_nulls(self.texts.values, self.source.options.na).drop_null()

    def error(self, text: str) -> Exception:
        return self.source.error(f"Column {show(self.name)} {text}.")

    def note(self, text: str, option: str) -> None:
        self.source.note(f"Column {show(self.name)} {text} (see --{option}).")
