"""Joining the batches of an iterator into one table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data import cells, door
from hornbeam.data.categories import Categories, merge_categories
from hornbeam.data.information import FIELDS, as_array
from hornbeam.data.labelling import labelled, recoded
from hornbeam.data.reading import Reading, Request, check_shape
from hornbeam.data.schema import Schema
from hornbeam.data.translation import match_columns
from hornbeam.errors import XGBoostError


class Batches:
    """Call it with each batch, which it copies: an iterator may reuse its buffers."""

    def __init__(self, request: Request, enable_categorical: bool) -> None:
        self._request, self.enable_categorical = replace(request, must_copy=True), enable_categorical
        self._readings: list[Reading] = []
        self._information: list[dict[str, NDArray[Any]]] = []

    def __call__(
        self,
        *positional: Any,
        data: Any = None,
        feature_names: Any = None,
        feature_types: Any = None,
        **fields: Any,
    ) -> None:
        if positional or data is None:
            raise TypeError("Keyword argument is required: call input_data(data=..., label=...).")
        if unknown := fields.keys() - set(FIELDS):
            raise TypeError(f"input_data got an unexpected keyword argument {min(unknown)!r}.")
        reading = labelled(
            door.read(data, self._request), feature_names, feature_types, self.enable_categorical
        )
        self._readings.append(door.detached(reading, self._request.nthread))
        self._information.append(
            {
                name: np.array(as_array(value, name), ndmin=1)
                for name, value in fields.items()
                if value is not None
            }
        )

    @property
    def count(self) -> int:
        return len(self._readings)

    def join(self) -> tuple[Reading, dict[str, Any]]:
        """All the rows, and their labels, weights and so on."""
        if not self._readings:
            raise XGBoostError("A data iterator must have at least 1 batch.")
        schema = self._common_schema()
        check_shape(sum(each.table.n_rows for each in self._readings), schema.n_features)
        try:
            readings = [recoded(each, schema) for each in self._readings]
        except XGBoostError as error:
            raise XGBoostError(
                f"Inconsistent feature types. Inconsistent number of categories between batches: {error}"
            ) from None
        information = {name: self._joined(name) for name in FIELDS}
        self._readings, self._information = [], []
        if len(readings) == 1:
            return readings[0], information
        parts = [(each.table.n_rows, each.exact) for each in readings]
        tables = [each.table for each in readings]
        del readings
        table = cells.stack(tables)

        def exact(wanted: Sequence[int]) -> dict[int, NDArray[Any]]:
            known = [find(wanted) for _, find in parts]
            joined = {}
            for column, (index, rows) in cells.locate(table, sorted(set().union(*known))).items():
                rounded = np.zeros(table.n_rows, np.float32)
                rounded[rows] = table.values[index]
                pieces = np.split(rounded, np.cumsum([n_rows for n_rows, _ in parts[:-1]]))
                joined[column] = np.concatenate(
                    [each.get(column, piece) for each, piece in zip(known, pieces, strict=True)]
                )
            return joined

        return Reading(table, schema, True, exact), information

    def _common_schema(self) -> Schema:
        """A column of nothing but gaps has no type to speak of, so a later batch may settle it."""
        first = self._readings[0].schema
        kinds, categories = first.kinds.copy(), dict[int, list[Categories]]()
        for schema in (each.schema for each in self._readings):
            if schema.n_features != first.n_features:
                raise XGBoostError(
                    f"Inconsistent number of columns between batches: {first.n_features}, "
                    f"then {schema.n_features}."
                )
            order = match_columns(first, schema, validate_names=True)
            features = np.arange(first.n_features) if order is None else order
            differ = np.flatnonzero(schema.kinds != first.kinds[features]).tolist()
            if any(_holds_codes(schema, each) or _holds_codes(first, features[each]) for each in differ):
                raise XGBoostError("Inconsistent feature types between batches.")
            kinds[features] = np.maximum(kinds[features], schema.kinds)
            for column, each in schema.categories.items():
                categories.setdefault(int(features[column]), []).append(each)
        labels = first.feature_types and tuple(
            "c" if feature in categories else label for feature, label in enumerate(first.feature_types)
        )
        merged = {feature: merge_categories(parts) for feature, parts in categories.items()}
        return replace(first, kinds=kinds, feature_types=labels, categories=merged)

    def _joined(self, name: str) -> Any:
        parts = [each[name] for each in self._information if name in each]
        if not parts or name == "feature_weights":
            return parts[-1] if parts else None
        if len(parts) < len(self._information):
            raise XGBoostError(f"{name} must come with every batch or with none.")
        is_per_query = name in ("group", "weight") and {"group", "qid"} & self._information[0].keys()
        sizes = zip(parts, self._readings, strict=True)
        per_row = {part.size / reading.table.n_rows for part, reading in sizes if reading.table.n_rows}
        if len({part.shape[1:] for part in parts}) > 1 or (len(per_row) > 1 and not is_per_query):
            raise XGBoostError(f"Invalid size for `{name}`: it does not fit the rows of every batch.")
        return np.concatenate(parts)


def _holds_codes(schema: Schema, feature: int) -> bool:
    return schema.categorical[feature] and feature not in schema.categories
