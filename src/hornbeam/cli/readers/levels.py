"""The levels of a categorical column: choosing them in training, and matching cells to them ever after."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from hornbeam.cli.readers import cells
from hornbeam.cli.readers.cells import fold, tidy
from hornbeam.data.delimited import is_missing, trimmed

_WHOLE = re.compile(r"([+-]?)0*([0-9]+)(?:\.0*)?")
_POINT_ZERO = re.compile(r"^(-?[0-9]+)\.0+$")
_KEPT_AS_TEXT = re.compile(r"""^="([0-9]+)"$|^'([0-9]+)$""")
_TRUTH = {"false": "0", "true": "1"}


def choose_levels(counts: Mapping[str, int], keep_case: bool) -> dict[str, list[str]]:
    """Each level, in its commonest spelling, with the other spellings that were merged into it.

    Their order does not depend on letter case, so neither does a model.
    """
    groups: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for text, count in counts.items():
        spelling = _spelling(text)
        groups[spelling if keep_case else fold(spelling)][spelling] += count
    levels = {}
    for _, spellings in sorted(groups.items()):
        commonest, *others = sorted(spellings, key=lambda each: (-spellings[each], each))
        levels[commonest] = others
    return levels


def _spelling(text: str) -> str:
    """pandas writes the code 12 as 12.0 if any is missing, and ="007" keeps the zeros in a spreadsheet."""
    return _POINT_ZERO.sub(r"\1", _KEPT_AS_TEXT.sub(r"\1\2", tidy(text)))


def _value(text: str) -> str:
    folded = fold(text)
    if whole := _WHOLE.fullmatch(folded):
        return whole[1].strip("+") + whole[2]
    return _TRUTH.get(folded, folded)


class Levels:
    """A cell means the level that is spelt the same or, failing that, the only one that it resembles.

    So 007 and 7 are different if training had both, and otherwise 7 is a 007 that has lost its zeros.
    Unless it `lists_all`, an encoded column has only the levels that occur in it, which is quicker to score.
    """

    def __init__(self, values: Sequence[str] | Sequence[int], lists_all: bool = True) -> None:
        self.values = pa.array(values) if values else pa.array([], pa.string())
        self._lists_all = lists_all
        self._codes = {text: code for code, text in enumerate(self.values.cast(pa.string()).to_pylist())}

    @cached_property
    def _codes_by_likeness(self) -> list[tuple[Callable[[str], str], dict[str, int | None]]]:
        found: list[tuple[Callable[[str], str], dict[str, int | None]]] = []
        for likeness in (_spelling, fold, _value):
            codes: dict[str, int | None] = {}
            for text, code in self._codes.items():
                key = likeness(text)
                codes[key] = None if key in codes else code
            found.append((likeness, codes))
        return found

    def encode(self, column: pa.Array, markers: Sequence[str]) -> tuple[pa.Array, pa.Array]:
        """The column as a dictionary of the levels, and its cells that are neither a level nor missing."""
        column = (cells.as_text(column) if column.type == pa.uuid() else column).dictionary_encode()
        text = cells.as_text(column.dictionary)
        codes = pa.array(map(self._codes.get, text.to_pylist()), pa.int32())
        is_other = pc.and_not(codes.is_null(), is_missing(trimmed(text), markers))
        if is_other.true_count:
            resembled = pa.array(map(self._resembled, text.filter(is_other).to_pylist()), codes.type)
            codes = pc.replace_with_mask(codes, is_other, resembled)
        is_unseen = pc.and_(is_other, codes.is_null())
        unseen = text.take(column.indices.filter(is_unseen.take(column.indices)))
        levels = self.values
        if not self._lists_all:
            present = codes.dictionary_encode()
            codes, levels = present.indices, levels.take(present.dictionary)
        return pa.DictionaryArray.from_arrays(codes.take(column.indices), levels), unseen

    def _resembled(self, text: str) -> int | None:
        matches = (codes.get(likeness(text)) for likeness, codes in self._codes_by_likeness)
        return next((code for code in matches if code is not None), None)
