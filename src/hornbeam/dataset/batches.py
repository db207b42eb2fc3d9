"""Joining batches of rows into one table: one pass finds its schema and size, and a second fills it."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import ingest
from hornbeam.data.categories import Categories, merge_categories
from hornbeam.data.meta_info import FIELDS, MetaInfo, as_array, index_of, warn_if_misaligned
from hornbeam.data.reading import Reading, Request, check_shape
from hornbeam.data.schema import NUMBER, Schema
from hornbeam.data.space import MEMORY, Space
from hornbeam.data.table import SparseTable, locate_cells
from hornbeam.data.translation import labelled, match_columns, recoded
from hornbeam.dataset.building import detached, exact_of
from hornbeam.dataset.stacking import DenseStack, LoneTable, SparseStack, Stack
from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.threads import ThreadPool

_LABELS_BY_WIDTH = ("i", "int", "float", "q", "c")  # batches that disagree take the later type


class Batch(NamedTuple):
    reading: Reading
    meta_info: MetaInfo

    def detached(self, nthread: int | None, also: Sequence[int] = ()) -> "Batch":
        """Drop all references to an input read with `must_copy`, since an iterator may reuse its buffers."""
        meta_info = {name: array.copy() for name, array in self.meta_info.items()}
        return Batch(detached(self.reading, nthread, also), meta_info)

    def checksum(self) -> int:
        table, schema = self.reading.table, self.reading.schema
        arrays = [table.values, *(self.meta_info[name] for name in sorted(self.meta_info))]
        arrays += [table.row_starts, table.columns] if isinstance(table, SparseTable) else []
        checksum = zlib.crc32(
            repr((schema.names, schema.categories, [each.shape for each in arrays])).encode()
        )
        for array in arrays:
            plain = array if array.dtype.kind in "biuf" else np.array(repr(array.tolist()).encode())
            checksum = zlib.crc32(plain.ravel("K"), checksum)
        return checksum


def read_batch(
    request: Request,
    enable_categorical: bool,
    /,
    *positional: Any,
    data: Any = None,
    feature_names: Any = None,
    feature_types: Any = None,
    **fields: Any,
) -> Batch:
    """Read the arguments of one call of `input_data`."""
    if positional or data is None:
        raise TypeError("Keyword argument is required: call input_data(data=..., label=...).")
    if unknown := fields.keys() - set(FIELDS):
        raise TypeError(f"input_data got an unexpected keyword argument {min(unknown)!r}.")
    reading = labelled(ingest.read(data, request), feature_names, feature_types, enable_categorical)
    warn_if_misaligned(index_of(data), fields)
    given = {name: value for name, value in fields.items() if value is not None}
    return Batch(reading, {name: np.atleast_1d(as_array(value, name)) for name, value in given.items()})


class _Field(NamedTuple):
    """The type and size of one field of meta info."""

    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]
    length: int
    per_row: frozenset[float]  # the values for each row; empty if that may vary


@dataclass(frozen=True, eq=False)
class Outline:
    """The schema and sizes of some batches, which is enough to allocate their joined table."""

    schema: Schema
    is_sparse: bool
    n_rows: int
    n_cells: int
    exact_types: dict[int, np.dtype[Any]]  # of the columns whose unrounded values may be needed
    fields: dict[str, _Field]

    @classmethod
    def of(cls, batch: Batch, nthread: int | None) -> "Outline":
        table, given, fields = batch.reading.table, batch.meta_info, {}
        for name in given.keys() - {"feature_weights"}:
            is_per_query = name in ("group", "weight") and {"group", "qid"} & given.keys()
            per_row = frozenset(
                [given[name].size / table.n_rows] if table.n_rows and not is_per_query else []
            )
            fields[name] = _Field(given[name].dtype, given[name].shape[1:], len(given[name]), per_row)
        exact_types = {column: each.dtype for column, each in exact_of(batch.reading, nthread).items()}
        is_sparse = isinstance(table, SparseTable)
        return cls(batch.reading.schema, is_sparse, table.n_rows, table.values.size, exact_types, fields)

    def emptied(self) -> "Outline":
        fields = {name: field._replace(length=0) for name, field in self.fields.items()}
        return replace(self, n_rows=0, n_cells=0, fields=fields)


def merge_outlines(first: Outline | None, second: Outline | None) -> Outline | None:
    """The outline of the first's batches followed by the second's. None stands for no batch."""
    if first is None or second is None:
        return first or second
    schema, features = _common_schema(first.schema, second.schema)
    if lopsided := first.fields.keys() ^ second.fields.keys():
        raise XGBoostError(f"{min(lopsided)} must come with every batch or with none.")
    exact_types = dict(first.exact_types)
    for column, dtype in second.exact_types.items():
        exact_types[int(features[column])] = np.result_type(dtype, exact_types.get(features[column], dtype))
    return Outline(
        schema,
        first.is_sparse or second.is_sparse,
        first.n_rows + second.n_rows,
        first.n_cells + second.n_cells,
        exact_types,
        {name: _merge_fields(name, field, second.fields[name]) for name, field in first.fields.items()},
    )


def _merge_workers(first: Outline | None, second: Outline | None) -> Outline | None:
    """A worker without rows has no say: its columns and their types are often made up."""
    filled = [each for each in (first, second) if each is not None and each.n_rows]
    return merge_outlines(first, second) if len(filled) == 2 else next(iter(filled), first or second)


def _merge_fields(name: str, first: _Field, second: _Field) -> _Field:
    per_row = first.per_row | second.per_row
    if first.row_shape != second.row_shape or len(per_row) > 1:
        raise XGBoostError(f"Invalid size for `{name}`: it does not fit the rows of every batch.")
    return _Field(
        np.result_type(first.dtype, second.dtype), first.row_shape, first.length + second.length, per_row
    )


def _common_schema(first: Schema, second: Schema) -> tuple[Schema, NDArray[np.int64]]:
    """A schema for both, in the first's order, and the feature that each column of the second becomes.

    A column that holds only missing values takes its type from the other batch.
    """
    if second.n_features != first.n_features:
        raise XGBoostError(
            f"Inconsistent number of columns between batches: {first.n_features}, then {second.n_features}."
        )
    order = match_columns(second, first, validate_names=True)
    features = np.arange(first.n_features) if order is None else np.argsort(order)
    differ = np.flatnonzero(second.kinds != first.kinds[features]).tolist()
    if any(_holds_codes(second, each) or _holds_codes(first, features[each]) for each in differ):
        raise XGBoostError("Inconsistent feature types between batches.")
    first = _without_empty_categories(first, features[differ].tolist())
    second = _without_empty_categories(second, differ)
    kinds, categories = first.kinds.copy(), dict[int, Categories](first.categories)
    kinds[features] = np.maximum(kinds[features], second.kinds)
    for column, each in second.categories.items():
        categories[int(features[column])] = merge_categories([categories.get(features[column], each), each])
    labels = list(first.feature_types or ())
    if labels and second.feature_types:
        for feature, label in zip(features.tolist(), second.feature_types, strict=True):
            if label != labels[feature]:
                labels[feature] = max(label, labels[feature], key=_LABELS_BY_WIDTH.index)
    for feature in categories if labels else ():
        labels[feature] = "c"
    categories = dict(sorted(categories.items()))
    time_kinds = dict(first.time_kinds)
    for column, kind in second.time_kinds.items():
        feature = int(features[column])
        if not kind.matches(known := time_kinds.get(feature, kind)):
            raise XGBoostError(
                f"Inconsistent feature types between batches: feature {first.describe([feature])} is {known} "
                f"in one and {kind} in another."
            )
        time_kinds[feature] = kind.merged(known)
    types, first = tuple(labels) or None, replace(first, had_float64=first.had_float64 or second.had_float64)
    return replace(
        first, kinds=kinds, feature_types=types, categories=categories, time_kinds=time_kinds
    ), features


def _without_empty_categories(schema: Schema, features: list[int]) -> Schema:
    """Make these features numeric if they have no categories: CSV readers take an empty column for text."""
    empty = {each for each in features if each in schema.categories and not schema.categories[each].values}
    if not empty:
        return schema
    kinds = schema.kinds.copy()
    kinds[list(empty)] = NUMBER
    labels = schema.feature_types and tuple(
        "float" if feature in empty else label for feature, label in enumerate(schema.feature_types)
    )
    categories = {feature: each for feature, each in schema.categories.items() if feature not in empty}
    return replace(schema, kinds=kinds, feature_types=labels, categories=categories)


def _holds_codes(schema: Schema, feature: int) -> bool:
    return schema.categorical[feature] and feature not in schema.categories


class Joiner:
    """Fills a table with the outlined batches, given again in order. In a cluster it is the local part."""

    def __init__(
        self,
        own: Outline | None,
        space: Space = MEMORY,
        communicator: Communicator = ALONE,
        is_one_batch: bool = False,
    ) -> None:
        """With `is_one_batch`, the result may share that batch's values."""
        whole = communicator.reduce(own, _merge_workers)
        if whole is None:
            raise XGBoostError("A data iterator must have at least 1 batch.")
        self._schema, self._is_idle = whole.schema, bool(communicator) and not (own and own.n_rows)
        own = whole.emptied() if own is None or self._is_idle else own
        check_shape(whole.n_rows, whole.schema.n_features)
        self._stack: Stack
        # Offsets are subtracted in place, so a table that may get one is copied.
        if is_one_batch and own.n_rows and own.is_sparse == whole.is_sparse and not whole.exact_types:
            self._stack = LoneTable()
        elif whole.is_sparse:
            self._stack = SparseStack(own.n_rows, own.n_cells, whole.schema.absent, space)
        else:
            is_for_binning = space.is_disk or bool(communicator)
            self._stack = DenseStack(own.n_rows, whole.schema.n_features, space, is_for_binning)
        self._exact = {
            column: space.zeros(own.n_rows, dtype)
            for column, dtype in whole.exact_types.items()
            if not whole.schema.categorical[column]
        }
        self._meta_info: MetaInfo = dict.fromkeys(FIELDS)
        for name, field in whole.fields.items():
            make: Any = space.zeros if field.dtype.kind in "biuf" else np.empty
            self._meta_info[name] = make((own.fields[name].length, *field.row_shape), field.dtype)
        self._n_rows, self._lengths = 0, dict.fromkeys(whole.fields, 0)

    def add(self, batch: Batch, thread_pool: ThreadPool) -> None:
        if self._is_idle:
            return
        self._refuse_numbers_for_text(batch.reading)
        try:
            reading = recoded(batch.reading, self._schema)
        except XGBoostError as error:
            raise XGBoostError(
                f"Inconsistent feature types. Inconsistent number of categories between batches: {error}"
            ) from None
        self._stack.add(reading.table, thread_pool)
        self._add_exact(reading)
        self._n_rows += reading.table.n_rows
        for name, array in batch.meta_info.items():
            if name == "feature_weights":
                self._meta_info[name] = array.copy()
            else:
                self._meta_info[name][self._lengths[name] : self._lengths[name] + len(array)] = array
                self._lengths[name] += len(array)

    def _refuse_numbers_for_text(self, reading: Reading) -> None:
        """Raise if an array has numbers where other batches have text: they would be taken for codes."""
        own, schema = reading.schema, self._schema
        if own.feature_types is not None or not schema.categories:
            return
        order = match_columns(own, schema, validate_names=True)
        text = [feature for feature, each in schema.categories.items() if not each.declared]
        columns = text if order is None else order[text].tolist()
        for column, (index, _) in locate_cells(reading.table, columns).items():
            if column not in own.categories and not np.isnan(reading.table.values[index]).all():
                raise XGBoostError(
                    f"Inconsistent feature types between batches: feature {own.describe([column])} holds "
                    "text in one and only numbers in another. Use data frames, which keep a column's type."
                )

    def _add_exact(self, reading: Reading) -> None:
        """Store the unrounded values. If a batch has nothing finer than float32, its own values serve."""
        table, own_rows = reading.table, slice(self._n_rows, self._n_rows + reading.table.n_rows)
        known = reading.exact(list(self._exact)) if self._exact else {}
        for column, (index, rows) in locate_cells(table, list(self._exact)).items():
            values = known[column][rows] if column in known else table.values[index]
            if not np.can_cast(values.dtype, self._exact[column].dtype):
                self._exact[column] = self._exact[column].astype(np.float64)
            self._exact[column][own_rows][rows] = values

    def finish(self) -> tuple[Reading, MetaInfo]:
        known = self._exact

        def exact(wanted: Sequence[int]) -> dict[int, NDArray[Any]]:
            return {column: known[column] for column in wanted if column in known}

        return Reading(self._stack.finish(), self._schema, True, exact), self._meta_info


def join(
    batches: list[Batch], nthread: int | None, communicator: Communicator = ALONE
) -> tuple[Reading, MetaInfo]:
    """Join batches that are all in memory. This empties the list, so that each is freed once copied."""
    if len(batches) == 1 and not communicator:
        return batches.pop()
    outline = None
    for position in range(len(batches)):
        outline = merge_outlines(outline, Outline.of(batches[position], nthread))
    joiner = Joiner(outline, MEMORY, communicator, len(batches) == 1)
    batches.reverse()
    with ThreadPool(nthread) as thread_pool:
        while batches:
            joiner.add(batches.pop(), thread_pool)
    return joiner.finish()
