"""Translating a table from one schema to another: column order, category codes, offsets and markers."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.categories import Categories
from hornbeam.data.notices import warn
from hornbeam.data.offsets import subtract
from hornbeam.data.reading import Reading
from hornbeam.data.schema import (
    CATEGORY,
    KIND_NAMES,
    MISSING,
    NUMBER,
    TIME,
    ZEROS,
    FeatureCategories,
    Schema,
    list_briefly,
)
from hornbeam.data.table import (
    DenseTable,
    SparseTable,
    Table,
    column_mask,
    count_stored,
    locate_cells,
    select_columns,
    with_own_values,
    with_stored_zeros,
)
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F32, I64

_NAN = np.float32(np.nan)
_FEW_ROWS = 32
_TIME_CURES = {
    "naive": "Give it as training did. In pandas, `dt.tz_localize(None)` drops a zone.",
    "zoned": "Say which zone its times are in. In pandas, that is `dt.tz_localize(zone)`.",
    "duration": "Give it as a duration.",
    "period": "Give it as training did. In pandas, that is `dt.to_period(frequency)`.",
}


class Translation:
    """The steps from a table with the schema `own` to one with the schema `target`.

    The constructor raises if the two cannot be matched. Features are numbered as in the target.
    """

    def __init__(self, own: Schema, target: Schema, is_sparse: bool, validate_names: bool) -> None:
        self._rules, self._model = None if own.rules else target.rules, target  # rules apply only once
        if self._rules:
            own, target = self._rules.adapted(own, target)
        self._own, self._target, self._is_sparse = own, target, is_sparse
        self._order = match_columns(own, target, validate_names)
        self._recodings = self._match_categories()
        # Columns of another kind are fine if they are empty, which only the values can tell.
        self._must_be_empty = self._mismatched_kinds()
        self._own_offsets = {self.target_of(column): offset for column, offset in own.offsets.items()}
        # The model's marker applies unless the caller named one.
        self._marker = target.missing if math.isnan(own.missing) else math.nan
        self._zero_is_missing = target.zero_is_missing
        if own.seen is not None:
            self._zero_is_missing = self._that_saw(target.zero_is_missing, ZEROS)

    @property
    def changes_nothing(self) -> bool:
        return not (self._changes_values or self._order is not None or self._changes_absent)

    @property
    def _changes_values(self) -> bool:
        return bool(
            self._recodings
            or self._rules
            or self._must_be_empty
            or self._own_offsets != self._target.offsets
            or len(self._zero_is_missing)
            or not math.isnan(self._marker)
        )

    @property
    def _changes_absent(self) -> bool:
        return self._is_sparse and not np.array_equal(self._own.absent, self.absent(), equal_nan=True)

    @property
    def with_unseen_categories(self) -> tuple[int, ...]:
        return tuple(feature for feature, codes in self._recodings.items() if np.isnan(codes[:-1]).any())

    def target_of(self, column: int) -> int:
        """The feature that an input column becomes."""
        if self._order is None or self._own.names is None:
            return column
        return self._target.positions[self._own.names[column]]

    def source_of(self, feature: int) -> int:
        """The input column that a feature comes from."""
        return feature if self._order is None else int(self._order[feature])

    def apply(
        self,
        table: Table,
        exact: Mapping[int, NDArray[Any]],
        may_overwrite: bool = False,
        find_exact: Callable[[Sequence[int]], Mapping[int, NDArray[Any]]] | None = None,
    ) -> Table:
        """Translate `table`. `exact` maps some of its columns to their values before rounding to float32.

        While the input is still at hand, `find_exact` gives those of any others.
        """
        self.warn_if_unclear(table)
        if self._order is not None:
            table, may_overwrite = select_columns(table, self._order), True
        if isinstance(table, SparseTable):
            table = replace(table, absent=self.absent())
            if shifted_zeros := [each for each in self._target.offsets if table.absent[each] == 0]:
                table = with_stored_zeros(table, shifted_zeros)
        if not self._changes_values:
            return table
        if not may_overwrite:
            table = with_own_values(table)
        values, offsets = table.values, self._target.offsets
        located = locate_cells(table, [*self._must_be_empty, *self._recodings, *self._own_offsets, *offsets])
        for feature in self._must_be_empty:
            if not np.isnan(values[located[feature][0]]).all():
                raise self._kind_error(feature)
        unshifted = {}
        for feature in {*self._own_offsets, *offsets}:
            index, rows = located[feature]
            known = exact.get(self.source_of(feature))
            own_offset = np.float64(self._own_offsets.get(feature, 0))
            unshifted[feature] = values[index] + own_offset if known is None else known[rows]
            values[index] = subtract(unshifted[feature], 0.0, like=values[index])
        for feature, codes in self._recodings.items():
            values[located[feature][0]] = recode(values[located[feature][0]], codes)
        if rules := self._rules:

            def find(features: Sequence[int]) -> dict[int, NDArray[Any]]:
                found = find_exact(list(map(self.source_of, features))) if find_exact else exact
                return {self.target_of(column): each for column, each in found.items()}

            numbers = [feature for feature in rules.by_value if feature not in self._target.categories]
            if numbers and isinstance(table, SparseTable):
                table = with_stored_zeros(table, numbers)
            rules.apply(table, self._own, self._model, numbers, find, is_matrix=find_exact is None)
        self._blank_markers(table)
        for feature, offset in offsets.items():
            index = located[feature][0]
            values[index] = subtract(unshifted[feature], offset, like=values[index])
        return table

    def warn_if_unclear(self, table: Table | None) -> None:
        """Warn where training leaves open what a zero or an absent cell means. Also check array codes."""
        target = self._target
        if target.confusable_codes and self._order is None and isinstance(table, DenseTable):
            as_codes = target.confusable_codes.keys() - {*self._own.categories, *self._must_be_empty}
            refuse_values_for_codes(target, table.values, sorted(as_codes))
        unclear = target.unclear_when_absent if self._is_sparse else target.unclear_when_zero
        if not len(unclear) or self._own.missing == 0:
            return
        columns = unclear if self._order is None else self._order[unclear]
        if isinstance(table, SparseTable):
            unclear = unclear[count_stored(table)[columns] < table.n_rows]
        elif isinstance(table, DenseTable):
            unclear = unclear[(table.values == 0).any(axis=0)[columns]]
        else:
            unclear = self._that_saw(unclear, MISSING if self._is_sparse else ZEROS)
        if len(unclear):
            rule = "an absent cell is read as missing" if self._is_sparse else "a zero is read as a value"
            warn(
                f"Training saw both zeros and missing values in feature {target.describe(unclear)}, so "
                f"{'sparse' if self._is_sparse else 'dense'} input is ambiguous: {rule}."
            )

    def _that_saw(self, features: I64, flag: int) -> I64:
        if self._own.seen is None:
            return features
        return features[self._own.seen[features if self._order is None else self._order[features]] & flag > 0]

    def absent(self) -> F32:
        """What the cells that a sparse table leaves out will mean."""
        if self._own.missing == 0:
            return np.full(self._target.n_features, _NAN)
        return self._target.absent

    def _blank_markers(self, table: Table) -> None:
        if not math.isnan(self._marker):
            spare = [*self._own.categories, *np.flatnonzero(self._own.kinds == TIME).tolist()]
            _blank(table, self._marker, spare=list(map(self.target_of, spare)))
        if len(self._zero_is_missing):
            mask = column_mask(table, self._zero_is_missing)
            where = mask[table.columns] if isinstance(table, SparseTable) else mask
            np.copyto(table.values, _NAN, where=(table.values == 0) & where)

    def _match_categories(self) -> dict[int, F32]:
        recodings = {}
        for column, own in self._own.categories.items():
            feature = self.target_of(column)
            known = self._target.categories.get(feature)
            if known is not None and (codes := known.recoding(own)) is not None:
                recodings[feature] = codes
        return recodings

    def _mismatched_kinds(self) -> list[int]:
        own, target = self._own, self._target
        kinds = own.kinds if self._order is None else own.kinds[self._order]
        mismatched = []
        if kinds.tobytes() != target.kinds.tobytes():
            differ = kinds != target.kinds
            may_be_codes = (kinds == NUMBER) & (target.kinds == CATEGORY)
            if own.feature_types is not None:  # in a frame they might as well be the categories' values
                may_be_codes[list(target.categories)] = False
            mismatched = np.flatnonzero(differ & ~may_be_codes).tolist()
        for column, given in own.categories.items():
            known = target.categories.get(feature := self.target_of(column))
            if not given.declared if known is None else known.contradicts(given):
                mismatched.append(feature)
            elif known is None and target.seen is not None and target.categorical[feature]:
                self._warn_of_unknown_values(feature, given)
        for column, kind in own.time_kinds.items():
            if not kind.matches(target.time_kinds.get(feature := self.target_of(column), kind)):
                mismatched.append(feature)
        if target.categories and len(own.categories) < len(target.categories):
            self._warn_of_foreign_codes()
        return mismatched

    def _warn_of_unknown_values(self, feature: int, given: Categories) -> None:
        if given.values != tuple(range(len(given.values))):
            warn(
                f"Feature {self._target.describe([feature])} was trained on codes, so its categories cannot "
                "be matched by value: the column's own codes are used."
            )

    def _warn_of_foreign_codes(self) -> None:
        own, guessed = self._own, []
        for feature, known in self._target.categories.items():
            column = self.source_of(feature)
            holds_codes = own.feature_types is None or own.categorical[column]
            if holds_codes and not known.declared and column not in own.categories:
                guessed.append(feature)
        if guessed:
            warn(
                f"Feature {self._target.describe(guessed)} had no category order of its own in training, so "
                "its numbers are read as positions in get_categories(), which is sorted. Pass the values "
                "themselves to be safe."
            )

    def _kind_error(self, feature: int) -> XGBoostError:
        def describe(schema: Schema, column: int) -> str:
            kind, categories = schema.kinds[column], schema.categories.get(column)
            if kind != CATEGORY:
                return str(schema.time_kinds.get(column, KIND_NAMES[kind]))
            return f"categorical ({categories.dtype if categories else 'codes'})"

        column, known = self.source_of(feature), self._target.time_kinds.get(feature)
        cure = "Its kind and its categories' index type must match."
        if known and column in self._own.time_kinds:
            cure = _TIME_CURES[known.name]
        return XGBoostError(
            f"The data type doesn't match the one used in the training dataset: feature "
            f"{self._target.describe([feature])} is {describe(self._own, column)} here and "
            f"was {describe(self._target, feature)}. {cure}"
        )


def refuse_values_for_codes(schema: Schema, values: F32, features: Iterable[int]) -> None:
    """Raise if an array holds categories in place of their codes, as `frame.to_numpy()` does."""
    for feature in features:
        column = values[:, feature]
        if len(column) > _FEW_ROWS:
            is_code = (column >= 0) & (column < len(schema.categories[feature].values))
            column = np.unique(column[~is_code | (column != np.floor(column))])
        if not schema.confusable_codes[feature].isdisjoint(column.tolist()):
            raise XGBoostError(
                f"Feature {schema.describe([feature])} seems to hold the values of its categories, but "
                "numbers in an array are read as codes. Pass a data frame with categorical columns, or the "
                "training codes."
            )


def recode(codes: F32, new_codes: NDArray[Any]) -> NDArray[Any]:
    """Look up codes, or NaN, in the result of `Categories.codes_of`."""
    return new_codes.take(np.fmin(codes, len(new_codes) - 1).astype(np.intp), mode="clip")


def _blank(table: Table, marker: float, spare: list[int]) -> None:
    """Overwrite the marker with NaN, except in the `spare` columns, which hold codes or seconds."""
    with np.errstate(over="ignore"):
        found = table.values == np.float32(marker)
    if spare:
        wanted = ~column_mask(table, spare)
        found &= wanted[table.columns] if isinstance(table, SparseTable) else wanted
    np.copyto(table.values, _NAN, where=found)


def match_columns(own: Schema, target: Schema, validate_names: bool) -> I64 | None:
    """The column of `own` for each of the target's features, or None if they are in the same order."""
    if own.names and target.names and own.names != target.names:
        lacking = [name for name in target.names if name not in own.positions]
        extra = [name for name in own.names if name not in target.positions]
        if not lacking and not extra:
            return np.array([own.positions[name] for name in target.names])
        if validate_names:
            problems = [f"expected {list_briefly(lacking)} in input data"] if lacking else []
            if extra:
                problems.append(f"training data did not have the following fields: {list_briefly(extra)}")
            raise XGBoostError(f"feature_names mismatch: {'; '.join(problems)}.")
    if own.n_features != target.n_features:
        lacks = range(own.n_features, target.n_features)
        raise XGBoostError(
            f"Feature shape mismatch, expected: {target.n_features}, got {own.n_features}. Number of columns "
            "does not match number of features in the model"
            + (f": the data has no column for feature {target.describe(lacks)}." if lacks else ".")
        )
    return None


def labelled(reading: Reading, names: Any, feature_types: Any, enable_categorical: bool) -> Reading:
    """Apply the caller's `feature_names` and `feature_types`, in place of those that came with the data."""
    schema, own_names = reading.schema, reading.schema.names
    if names is not None:
        schema = schema.with_names(names)
        if own_names and schema.names != own_names and set(own_names) == set(schema.positions):
            raise XGBoostError(
                "feature_names holds the data's own column names in another order, which would mislabel "
                "them. Leave it out, as columns are matched by name, or reorder the data to fit."
            )
    if schema.categories and not enable_categorical:
        raise XGBoostError(
            "DataFrame.dtypes for data must be int, float or bool unless `enable_categorical` is True. "
            f"Columns of categories or text: {schema.describe(sorted(schema.categories))}."
        )
    if isinstance(feature_types, FeatureCategories):
        reading = replace(reading, schema=schema)
        return reading if feature_types.empty() else recoded(reading, feature_types.schema)
    if feature_types is not None:
        schema = schema.with_feature_types(feature_types)
    return reading if schema is reading.schema else replace(reading, schema=schema)


def recoded(reading: Reading, like: Schema) -> Reading:
    """Give `reading` the kinds, column order and category codes of `like`."""
    own = reading.schema
    target = replace(like, names=like.names or own.names, seen=None, offsets={}, missing=own.missing)
    target = replace(target, rules=None, had_float64=own.had_float64)
    as_codes = {feature: replace(each, declared=True) for feature, each in like.categories.items()}
    is_sparse = isinstance(reading.table, SparseTable)
    translation = Translation(own, replace(target, categories=as_codes), is_sparse, True)
    table = translation.apply(reading.table, {}, reading.is_copy)
    given_as_codes = [each for each in like.categories if translation.source_of(each) not in own.categories]
    for feature, (index, _) in locate_cells(table, given_as_codes).items():
        codes = table.values[index]
        if ((codes < 0) | (codes >= len(like.categories[feature].values)) | (codes > np.floor(codes))).any():
            raise XGBoostError(
                f"Invalid categorical value in feature {target.describe([feature])}: it is not the code "
                "of one of the categories in feature_types."
            )

    find = reading.exact  # a closure over `reading` would keep its old table alive

    def exact(wanted: Any) -> dict[int, Any]:
        found = find([translation.source_of(each) for each in wanted if like.kinds[each] != CATEGORY])
        return {translation.target_of(column): values for column, values in found.items()}

    return Reading(table, target, reading.is_copy, exact)
