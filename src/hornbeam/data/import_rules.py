"""How a model from LightGBM or scikit-learn reads its input, where that differs from hornbeam's way.

Those libraries send a value left if it is at most a float64 threshold. Kernels compare in float32, so each
threshold has a float32 *cut*, below which values go left. Rounding can carry a value across a cut. Such
values are found, and moved back to the nearest float32 on their own side.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.categories import Categories
from hornbeam.data.notices import warn
from hornbeam.data.offsets import LARGE
from hornbeam.data.rounding import Thresholds, index_thresholds, rounded_by
from hornbeam.data.schema import CATEGORY, NUMBER, Schema
from hornbeam.data.table import SparseTable, Table, column_mask, locate_cells
from hornbeam.errors import XGBoostError
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F32, F64, I64
from hornbeam.runtime.structs import EMPTY

FindExact = Callable[[Sequence[int]], Mapping[int, NDArray[Any]]]

LIGHTGBM_ZERO = float(np.float32(1e-35))  # LightGBM reads anything this small as zero

_INFINITY = np.float32(np.inf)
_HASH_FACTOR, _HASH_BITS = np.uint32(0x9E3779B1), 20
_HASHED_AT_ONCE = 2**14


@np.errstate(over="ignore")
def cuts_above(thresholds: F64) -> F32:
    """The least float32 above each threshold. For a float32 x, `x < cut` is then `x <= threshold`."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, nearest, np.nextafter(nearest, _INFINITY))


@np.errstate(over="ignore")
def distinct_cuts(thresholds: F64) -> F32:
    """`cuts_above` for ascending thresholds. Where several would share a cut, the later ones move up."""
    cuts = cuts_above(thresholds)
    for index in range(1, len(cuts)) if (cuts[1:] <= cuts[:-1]).any() else ():
        cuts[index] = max(cuts[index], np.nextafter(cuts[index - 1], _INFINITY))
    return cuts


def _hash(values: F32) -> NDArray[np.uint32]:
    hashes = values.view(np.uint32) * _HASH_FACTOR
    hashes >>= 32 - _HASH_BITS
    return hashes


def _keys(features: Any, values: F32) -> I64:
    return features << 32 | (values + np.float32(0)).view(np.uint32)  # the sum turns -0 into 0


@dataclass(frozen=True, eq=False)
class ImportRules:
    """The part of an imported model's schema that says how its own library reads input."""

    thresholds: Mapping[int, F64] = field(default_factory=dict)  # by feature, finite or -inf, and ascending
    by_value: tuple[int, ...] = ()  # the features in which a number is a category itself, not its code
    # LightGBM keeps the levels of a frame's categorical columns in order, but not which columns those were.
    levels: tuple[Categories, ...] = ()
    is_lightgbm: bool = False

    @cached_property
    def cuts(self) -> dict[int, F32]:
        return {feature: distinct_cuts(each) for feature, each in self.thresholds.items()}

    @cached_property
    def crowded(self) -> list[int]:
        """The features with thresholds closer together than float32 values, whose cuts have moved."""
        return [at for at, each in self.thresholds.items() if (self.cuts[at] != cuts_above(each)).any()]

    def check(self, schema: Schema) -> None:
        """Raise unless the rules fit the schema, and can be followed in float32."""
        is_in_range = all(0 <= feature < schema.n_features for feature in self.thresholds)
        are_ascending = all(
            len(each) and each[-1] < np.inf and (each[1:] > each[:-1]).all()
            for each in self.thresholds.values()
        )
        if not (is_in_range and are_ascending and set(self.by_value) <= schema.categories.keys()):
            raise XGBoostError("The stored schema is invalid: its import rules disagree with the features.")
        for feature in self.crowded:
            # An absent cell of a sparse matrix cannot be moved, so zero must already be on its side.
            keeps_zero = np.array_equal(self.thresholds[feature] >= 0, self.cuts[feature] > 0)
            if self.cuts[feature][-2] == _INFINITY or not keeps_zero:
                raise XGBoostError(
                    f"Feature {schema.describe([feature])} is split at values beyond the range of float32, "
                    "which hornbeam cannot tell apart. Rescale it and train again."
                )

    def adapted(self, own: Schema, target: Schema) -> tuple[Schema, Schema]:
        """The schemas of an input and of the model, changed to match wherever the library matches them."""
        if self.is_lightgbm and tuple(name.replace(" ", "_") for name in own.names or ()) == target.names:
            own = replace(own, names=target.names)
        if not (self.levels or self.by_value) or own.n_features != target.n_features:
            return own, target
        is_by_name = own.names and own.positions.keys() == target.positions.keys()
        given = sorted(
            target.positions[own.names[at]] if own.names and is_by_name else at for at in own.categories
        )
        kinds, categories = target.kinds.copy(), dict(target.categories)
        as_numbers = [feature for feature in self.by_value if feature not in given]
        for feature in as_numbers:
            kinds[feature] = NUMBER
            del categories[feature]
        if self.levels and len(given) == len(self.levels):
            kinds[given], categories = CATEGORY, dict(zip(given, self.levels, strict=True))
        elif self.levels and not categories and own.feature_types is not None:
            raise XGBoostError(
                f"LightGBM trained this model on a frame with {len(self.levels)} categorical columns, but "
                f"the data has {len(given)}. Give the columns the types that they had in training."
            )
        return own, replace(target, kinds=kinds, categories=categories)

    def apply(
        self, table: Table, own: Schema, target: Schema, numbers: list[int], find: FindExact, is_matrix: bool
    ) -> None:
        """Overwrite the values of a table in the model's column order, which was read as `own`.

        `numbers` are the features of `by_value` that came as numbers. `find` gives the unrounded values
        of features that were finer than float32. A `DMatrix` has kept only some of those.
        """
        cells = locate_cells(table, [*self.crowded, *numbers])
        if own.had_float64 or self._has_large_thresholds:
            cells = dict(self._cells_at_thresholds(table)) | cells
        exact, values, doubtful = find(list(cells)), table.values, []
        for feature, (index, rows) in cells.items():
            rounded, known = values[index], exact.get(feature)
            if (
                known is not None
                and self.is_lightgbm
                and own.feature_types is None
                and known.dtype.kind != "f"
            ):
                known = known.astype(np.float32)  # as LightGBM does with an array of integers
            is_lost = known is None and own.had_float64 and is_matrix
            unrounded = (rounded if known is None else known[rows]).astype(np.float64)
            if feature in numbers:
                codes = _codes_of(target.categories[feature], rounded if is_lost else unrounded)
                values[index] = np.where(np.isnan(rounded), rounded, codes)
                continue
            if is_lost and self._assume_at_thresholds(feature, rounded, unrounded):
                doubtful.append(feature)
            values[index] = self._on_own_side(feature, rounded, unrounded)
        if self.is_lightgbm and len(target.zero_is_missing):
            mask = column_mask(table, target.zero_is_missing)
            where = mask[table.columns] if isinstance(table, SparseTable) else mask
            np.copyto(values, np.float32(np.nan), where=(np.abs(values) <= LIGHTGBM_ZERO) & where)
        if doubtful:
            warn(
                "A DMatrix rounds to float32, but this imported model compares in float64. Some values of "
                f"feature {target.describe(sorted(doubtful))} now equal a rounded threshold, and are read as "
                "that threshold. For exact results, pass the array or frame itself to `inplace_predict`, "
                "`interpret.shap_values` or an estimator's `predict`."
            )

    @cached_property
    def for_rounding(self) -> Thresholds:
        """Its filter passes over the cuts that have moved, so it serves only if no feature is crowded."""
        return index_thresholds(self.thresholds, self.cuts)

    def _on_own_side(self, feature: int, rounded: F32, unrounded: F64) -> F32:
        moved = rounded_by(self.for_rounding.replaced(bloom=EMPTY), unrounded[:, None], 1, feature)
        return np.where(np.isnan(rounded), rounded, moved[:, 0])

    @np.errstate(over="ignore")
    def _assume_at_thresholds(self, feature: int, rounded: F32, unrounded: F64) -> bool:
        """Put a threshold into `unrounded` wherever it rounds as the value did. Return whether any does."""
        thresholds = self.thresholds[feature]
        nearest = thresholds.astype(np.float32)
        position = np.searchsorted(nearest, rounded).clip(max=len(nearest) - 1)
        is_equal = nearest[position] == rounded
        unrounded[is_equal] = thresholds[position[is_equal]]
        return bool(is_equal.any())

    @cached_property
    def _has_large_thresholds(self) -> bool:
        """Whether an integer could be rounded across one."""
        return any(np.abs(each).max() >= LARGE for each in self.thresholds.values())

    @cached_property
    @np.errstate(over="ignore")
    def _index(self) -> tuple[NDArray[np.bool_], I64]:
        """For the rounded thresholds: a Bloom filter with one hash, and their sorted keys."""
        features = np.repeat(
            np.array(list(self.thresholds), np.int64), list(map(len, self.thresholds.values()))
        )
        nearest = np.concatenate([np.empty(0), *self.thresholds.values()]).astype(np.float32)
        bloom = np.zeros(1 << _HASH_BITS, np.bool_)
        bloom[_hash(nearest)] = bloom[_hash(-nearest[nearest == 0])] = True
        return bloom, np.sort(_keys(features, nearest))

    def _cells_at_thresholds(self, table: Table) -> Iterator[tuple[int, tuple[Any, Any]]]:
        """As `locate_cells`, for the cells that equal a rounded threshold. No others can have crossed one."""
        (bloom, keys), flat = self._index, table.values.ravel("K")
        is_found = np.empty(len(flat), np.bool_)
        for start in range(0, len(flat), _HASHED_AT_ONCE):
            block = slice(start, start + _HASHED_AT_ONCE)
            bloom.take(_hash(flat[block]), out=is_found[block], mode="clip")
        positions = np.flatnonzero(is_found)
        if isinstance(table, SparseTable):
            rows = np.searchsorted(table.row_starts, positions, side="right") - 1
            features = table.columns[positions].astype(np.int64)
        elif table.values.flags.c_contiguous:
            rows, features = np.divmod(positions, table.n_columns)
        else:
            features, rows = np.divmod(positions, table.n_rows)
        found = _keys(features, flat[positions])
        kept = np.flatnonzero(keys.take(np.searchsorted(keys, found), mode="clip") == found)
        kept = kept[np.argsort(features[kept], kind="stable")]
        for each in np.split(kept, np.flatnonzero(np.diff(features[kept])) + 1) if len(kept) else ():
            feature = int(features[each[0]])
            yield (
                feature,
                (positions[each] if isinstance(table, SparseTable) else (rows[each], feature), rows[each]),
            )

    def to_json(self) -> dict[str, Any]:
        return {
            # As text, since JSON has no -inf.
            "thresholds": [[at, " ".join(map(repr, each.tolist()))] for at, each in self.thresholds.items()],
            "by_value": list(self.by_value),
            "levels": [[list(each.values), each.dtype] for each in self.levels],
            "is_lightgbm": self.is_lightgbm,
        }

    @classmethod
    def from_json(cls, stored: Any, schema: Schema) -> "ImportRules":
        import msgspec

        try:
            found = msgspec.convert(stored, _StoredRules)
            thresholds = {feature: np.array(text.split(), np.float64) for feature, text in found.thresholds}
        except (msgspec.ValidationError, ValueError) as error:
            raise XGBoostError(f"The stored schema is invalid: {error}") from None
        levels = tuple(Categories(tuple(values), dtype) for values, dtype in found.levels)
        rules = cls(thresholds, tuple(found.by_value), levels, found.is_lightgbm)
        rules.check(schema)
        return rules


@dataclass
class _StoredRules:
    thresholds: list[tuple[int, str]]
    by_value: list[int]
    levels: list[tuple[list[int | str], str]]
    is_lightgbm: bool


def _codes_of(categories: Categories, numbers: NDArray[Any]) -> F32:
    """The code of the category that equals each number in its own precision, or NaN."""
    try:
        known = np.array([float(each) for each in categories.values]).astype(numbers.dtype)
    except ValueError:  # they are text, so no number is among them
        known = np.empty(0)
    order = np.argsort(known)
    known, codes = np.append(known[order], [np.nan]), np.append(order, [0])
    position = np.searchsorted(known, numbers)
    return np.where(known[position] == numbers, codes[position], np.nan).astype(np.float32)
