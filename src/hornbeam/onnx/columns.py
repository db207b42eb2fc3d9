"""The part of a graph that reads the user's columns as `data/translation.py` does."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hornbeam.data.import_rules import LIGHTGBM_ZERO
from hornbeam.data.schema import TIME, Schema
from hornbeam.onnx.graph import Graph, Tensor, side_by_side
from hornbeam.onnx.inputs import EXACT, Input, codes_of_numbers, numeric_levels


@dataclass(frozen=True)
class FileRules:
    """What the command line reads into a file's cells, beyond the model's schema."""

    markers: Sequence[float] = ()  # more numbers that stand for a missing value
    spellings: Mapping[int, Mapping[str, int]] = field(default_factory=dict)  # by feature, more texts' codes


class Columns:
    """The graph's inputs for the user's columns. Only the features that are asked for get nodes."""

    def __init__(self, graph: Graph, schema: Schema, inputs: Sequence[Input], file_rules: FileRules) -> None:
        self._schema, self._inputs, self._file_rules = schema, inputs, file_rules
        self._tensors = [
            graph.add_input(each.name, each.numpy_type, each.width, each.describe()) for each in inputs
        ]
        self.is_matrix = inputs[0].holds == "matrix"
        self._codes: dict[int, Tensor] = {}
        self._zero_is_missing = np.zeros(schema.n_features, np.bool_)
        self._zero_is_missing[schema.zero_is_missing] = True

    def read(self, features: Sequence[int]) -> Tensor:
        """Rows by these features: codes, or numbers less their offsets. They are float64, and not rounded."""
        blocks: list[Tensor] = []
        for read, group in itertools.groupby(features, self._reader_of):
            run = list(group)
            blocks += [self._numbers(run)] if read is None else map(read, run)
        return side_by_side(blocks)

    def read_rounded(self, features: Sequence[int]) -> Tensor:
        """The same in float32, as a table holds them."""
        return self.read(features).cast(np.float32)

    def _reader_of(self, feature: int) -> Callable[[int], Tensor] | None:
        """None for plain numbers, of which many are read at once."""
        if feature in self._schema.categories:
            return self._category
        return None if self.is_matrix or self._inputs[feature].dtype == "float64" else self._long_integer

    def _given(self, features: list[int]) -> Tensor:
        if not self.is_matrix:
            return side_by_side([self._tensors[each].as_column() for each in features])
        is_whole = len(features) == self._schema.n_features and features == sorted(set(features))
        return (self._tensors[0] if is_whole else self._tensors[0].columns(features)).cast(np.float64)

    def _numbers(self, features: list[int]) -> Tensor:
        given, offsets = self._given(features), [self._schema.offsets.get(each, 0.0) for each in features]
        return self._without_markers(given - offsets if any(offsets) else given, given, features)

    def _long_integer(self, feature: int) -> Tensor:
        """The two halves are each exact in float64, as in `offsets.subtract`."""
        given = self._given([feature])
        low = given % 2**32
        if given.dtype == np.uint64:  # for which ONNX Runtime has little arithmetic
            high = given.apply("BitShift", 32, direction="RIGHT").cast(np.float64) * 2**32
            is_missing = given.cast(np.int64).equals(-1)
        else:
            high, is_missing = (given - low).cast(np.float64), given.equals(self._inputs[feature].missing)
        shifted = high - self._schema.offsets[feature] + low.cast(np.float64)
        return self._without_markers(shifted.unless(is_missing, np.nan), given.cast(np.float64), [feature])

    @np.errstate(over="ignore")
    def _without_markers(self, values: Tensor, given: Tensor, features: list[int]) -> Tensor:
        """NaN in place of the `values` whose `given` numbers mean that they are missing."""
        is_number, found = self._schema.kinds[features] != TIME, []
        if is_number.any():
            found = [given.equals(np.where(is_number, each, np.nan)) for each in self._file_rules.markers]
            if not np.isnan(marker := np.float32(self._schema.missing)):
                found.append(given.cast(np.float32).equals(np.where(is_number, marker, np.nan)))
        for is_marker in found:
            values = values.unless(is_marker, np.nan)
        return self._without_zeros(values, given, features)

    def _without_zeros(self, values: Tensor, given: Tensor, features: list[int]) -> Tensor:
        if not (is_affected := self._zero_is_missing[features]).any():
            return values
        is_lightgbm = self._schema.rules is not None and self._schema.rules.is_lightgbm
        largest_zero = LIGHTGBM_ZERO if is_lightgbm else 2.0**-150  # which float32 rounds to 0
        return values.unless(abs(given) < np.where(is_affected, np.nextafter(largest_zero, 1), 0), np.nan)

    def _category(self, feature: int) -> Tensor:
        if feature not in self._codes:
            given = self._given([feature])
            find = self._codes_of_numbers if given.dtype == np.float64 else self._codes_of_keys
            codes = find(given, feature)
            self._codes[feature] = self._without_zeros(codes, codes, [feature])
        return self._codes[feature]

    def _codes_of_keys(self, given: Tensor, feature: int) -> Tensor:
        levels = self._schema.categories[feature].values
        codes: dict[Any, float] = {**self._file_rules.spellings.get(feature, {})}
        codes |= {level: code for code, level in enumerate(levels)} | {self._inputs[feature].missing: np.nan}
        keys = [str(each).encode() for each in codes] if given.dtype == object else list(codes)
        found = given.look_up(np.array(keys, given.dtype), np.array(list(codes.values()), np.float32))
        return found.cast(np.float64)

    @np.errstate(over="ignore")
    def _codes_of_numbers(self, given: Tensor, feature: int) -> Tensor:
        categories, rules = self._schema.categories[feature], self._schema.rules
        levels = numeric_levels(categories)
        assert levels is not None
        if categories.are_integers and len(levels):
            whole = given.where(abs(given) < EXACT, EXACT).cast(np.int64)
            codes = whole.look_up(levels.astype(np.int64), np.arange(len(levels), dtype=np.float32))
            return codes.cast(np.float64).where(whole.cast(np.float64).equals(given), np.nan)
        if not (rules and feature in rules.by_value):  # a fraction is the same level after float32
            rounded = levels.astype(np.float32)
            levels = np.concatenate([levels, rounded, rounded.astype(str).astype(np.float64)])
        keys = np.unique(levels)
        found = given.count_up_to(keys)
        is_known = found.take_from(np.append([np.nan], keys)).equals(given)
        codes = found.take_from(np.append([np.nan], codes_of_numbers(categories, keys)))
        return codes.where(is_known, np.nan)
