"""The names and types that a caller gives to features, over those that came with the data."""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data import cells
from hornbeam.data.reading import Reading
from hornbeam.data.schema import CATEGORY, Schema
from hornbeam.data.table import SparseTable
from hornbeam.data.translation import Translation
from hornbeam.errors import XGBoostError


class FeatureCategories:
    """What `get_categories` returns. Given as `feature_types`, it makes a new matrix use the same codes."""

    def __init__(self, schema: Schema, export_to_arrow: bool = False) -> None:
        self._schema, self._export_to_arrow = schema, export_to_arrow

    @classmethod
    def from_json(cls, stored: Any, export_to_arrow: bool) -> "FeatureCategories":
        return cls(Schema.from_json(stored), export_to_arrow)

    def __reduce__(self) -> Any:
        return self.from_json, (self._schema.to_json(), self._export_to_arrow)

    def __setstate__(self, state: Any) -> None:  # until this module has moved
        old = {
            name: value for name, value in vars(state["_schema"]).items() if name in Schema.__annotations__
        }
        vars(self).update(state, _schema=Schema(**old))

    def empty(self) -> bool:
        return not self._schema.categories

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Each feature's name with its categories in order of code, or with None if it has none."""
        if not self._export_to_arrow:
            raise XGBoostError("to_arrow needs the `export_to_arrow` option of get_categories.")
        import pyarrow

        arrays = {
            feature: pyarrow.array(each.values, each.dtype if each.are_integers else "string")
            for feature, each in self._schema.categories.items()
        }
        names = self._schema.names or map(str, range(self._schema.n_features))
        return [(name, arrays.get(feature)) for feature, name in enumerate(names)]


def labelled(reading: Reading, names: Any, feature_types: Any, enable_categorical: bool) -> Reading:
    schema = reading.schema
    if names is not None:
        schema = schema.with_names(names)
    if schema.categories and not enable_categorical:
        raise XGBoostError(
            "DataFrame.dtypes for data must be int, float or bool unless `enable_categorical` is True. "
            f"Columns of categories or text: {schema.describe(sorted(schema.categories))}."
        )
    if isinstance(feature_types, FeatureCategories):
        reading = replace(reading, schema=schema)
        return reading if feature_types.empty() else recoded(reading, feature_types._schema)
    return replace(
        reading, schema=schema if feature_types is None else schema.with_feature_types(feature_types)
    )


def recoded(reading: Reading, like: Schema) -> Reading:
    """`reading` with the kinds, column order and category codes of `like`."""
    own = reading.schema
    target = replace(like, names=like.names or own.names, seen=None, offsets={}, missing=own.missing)
    as_codes = {feature: replace(each, declared=True) for feature, each in like.categories.items()}
    is_sparse = isinstance(reading.table, SparseTable)
    translation = Translation(own, replace(target, categories=as_codes), is_sparse, True)
    table = translation.apply(reading.table, {}, reading.is_copy)
    given_as_codes = [each for each in like.categories if translation.source_of(each) not in own.categories]
    for feature, (index, _) in cells.locate(table, given_as_codes).items():
        codes = table.values[index]
        if ((codes < 0) | (codes >= len(like.categories[feature].values)) | (codes > np.floor(codes))).any():
            raise XGBoostError(
                f"Invalid categorical value in feature {target.describe([feature])}: it is not the code "
                "of one of the categories in feature_types."
            )

    find = reading.exact  # the reading itself would keep its table alive

    def exact(wanted: Any) -> dict[int, Any]:
        found = find([translation.source_of(each) for each in wanted if like.kinds[each] != CATEGORY])
        return {translation.target_of(column): values for column, values in found.items()}

    return Reading(table, target, reading.is_copy, exact)
