"""Which inputs a graph has, and how its metadata describes them."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import msgspec
import numpy as np

from hornbeam.data.categories import Categories
from hornbeam.data.schema import CATEGORY, TIME, Schema
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import FlatTrees
from hornbeam.runtime.spans import F64

_INPUTS, _SCHEMA = "hornbeam_inputs", "hornbeam_schema"
EXACT = 2**53  # from here on float64 skips integers

Holds = Literal["number", "category", "category code", "time", "duration", "matrix", "base margin"]

_MEANINGS: dict[str, str] = {
    "number": "A number",
    "category": "A category's own value. One that training never saw counts as missing",
    "category code": "A category's code, as in training",
    "time": "Seconds since 1970-01-01 00:00",
    "duration": "A duration in seconds",
    "matrix": "Rows by features",
    "base margin": "Each row's offset on the scale of the margin",
}


class Input(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    holds: Holds
    dtype: Literal["float32", "float64", "int64", "uint64", "string"]
    missing: str | int | None = None  # what stands for a missing value, in a type that has no NaN
    column: str | None = None
    width: int | None = None  # only if it has two dimensions
    zone: str | None = None  # only for times that have one. They are given in UTC
    derives_calendar: bool = False  # the graph finds their hour and day, on the clock of that zone

    @property
    def numpy_type(self) -> np.dtype[Any]:
        return np.dtype(object if self.dtype == "string" else self.dtype)

    def describe(self) -> str:
        clock = "" if self.holds != "time" else " on its own clock" if self.zone is None else " UTC"
        missing = "NaN" if self.missing is None else repr(self.missing)
        gaps = "" if self.holds == "base margin" else f" Give {missing} for a missing value."
        return f"{_MEANINGS[self.holds]}{clock}.{gaps}"


def numeric_levels(categories: Categories) -> F64 | None:
    """The levels as float64, if they are all numbers that it holds exactly."""
    if categories.dtype == "string":
        return None
    try:
        numbers = np.array([float(each) for each in categories.values])
    except (OverflowError, ValueError):
        return None
    is_exact = not categories.are_integers or (np.abs(numbers) < EXACT).all()
    return numbers if is_exact and not np.isnan(codes_of_numbers(categories, numbers)).any() else None


def codes_of_numbers(categories: Categories, numbers: F64) -> F64:
    plain = (int(each) if each.is_integer() else each for each in numbers.tolist())
    return categories.codes_of(plain)[:-1].astype(np.float64)


def _category_input(name: str, categories: Categories) -> Input:
    if numeric_levels(categories) is not None:
        return Input(name, "category", "float64")
    if categories.are_integers and max(categories.values) < 2**63:
        taken = set(categories.values)
        spare = next(each for each in range(-(2**63), 0) if each not in taken)
        return Input(name, "category", "int64", spare)
    taken, text = set(categories.values), ""
    while text in taken:
        text = text + "_" if text else "<missing>"
    return Input(name, "category", "string", text)


def _is_long_integer(schema: Schema, feature: int, trees: FlatTrees) -> bool:
    """Whether the feature held integers beyond float64. In an array, only the trees' cuts show that."""
    offset = schema.offsets.get(feature, 0.0)
    if not EXACT / 2 <= abs(offset) < 2**64 or schema.kinds[feature] == TIME:
        return False
    if schema.feature_types:
        return schema.feature_types[feature] == "int"
    splits = trees.splits[trees.nodes["feature"][trees.splits] == feature]
    cuts = trees.nodes["value"][splits].astype(np.float64)
    cuts = cuts[np.isfinite(cuts)]
    return bool(((offset + cuts) - offset != cuts).any())


def _column_input(schema: Schema, feature: int, name: str, is_long_integer: bool) -> Input:
    if feature in schema.categories:
        return _category_input(name, schema.categories[feature])
    if is_long_integer:
        is_signed = schema.offsets[feature] < 2**63
        return (
            Input(name, "number", "int64", -(2**63))
            if is_signed
            else Input(name, "number", "uint64", 2**64 - 1)
        )
    if schema.kinds[feature] != TIME:
        return Input(name, "category code" if schema.kinds[feature] == CATEGORY else "number", "float64")
    kind = schema.time_kinds.get(feature)
    zone = kind.detail if kind and kind.name == "zoned" else None
    return Input(name, "duration" if kind and kind.name == "duration" else "time", "float64", zone=zone)


def choose_inputs(schema: Schema, trees: FlatTrees) -> list[Input]:
    """An input for each column or, for a model trained on an array of numbers, one for the array."""
    long_integers = {each for each in schema.offsets if _is_long_integer(schema, each, trees)}
    rules = schema.rules
    has_only_numbers = all(
        rules and feature in rules.by_value and numeric_levels(each) is not None
        for feature, each in schema.categories.items()
    )
    if schema.names is None and has_only_numbers and not long_integers:
        is_fine = schema.offsets or schema.times or schema.categories or (rules and rules.thresholds)
        return [Input("X", "matrix", "float64" if is_fine else "float32", width=schema.n_features)]
    inputs = []
    for feature in range(schema.n_features):
        column = schema.names[feature] if schema.names else None
        name = column or f"f{feature}"
        while name != column and name in schema.positions:  # in ONNX, an empty name means no input
            name += "_"
        found = _column_input(schema, feature, name, feature in long_integers)
        inputs.append(msgspec.structs.replace(found, column=column))
    return inputs


def write_metadata(inputs: list[Input], schema: Schema) -> dict[str, str]:
    """The schema lets `make_inputs` read rows as the model does, short of what the graph does to them."""
    rules = schema.rules
    if rules:  # only these thresholds decide what is missing
        kept = rules.thresholds.keys() & set(schema.zero_is_missing.tolist())
        rules = replace(rules, thresholds={feature: rules.thresholds[feature] for feature in sorted(kept)})
    stored = {_INPUTS: inputs, _SCHEMA: replace(schema, rules=rules).to_json()}
    return {key: msgspec.json.encode(each).decode() for key, each in stored.items()}


def read_metadata(metadata: Mapping[str, str]) -> tuple[tuple[Input, ...], Schema]:
    if not {_INPUTS, _SCHEMA} <= metadata.keys():
        raise XGBoostError(f"This graph did not come from `to_onnx`: its metadata lacks `{_INPUTS}`.")
    return _decoded(metadata[_INPUTS], metadata[_SCHEMA])


@functools.lru_cache(4)  # with many levels, decoding takes longer than scoring a small batch
def _decoded(inputs: str, schema: str) -> tuple[tuple[Input, ...], Schema]:
    try:
        found = msgspec.json.decode(inputs, type=tuple[Input, ...])
        return found, Schema.from_json(msgspec.json.decode(schema))
    except msgspec.DecodeError as error:
        raise XGBoostError(f"The graph's metadata is damaged: {error}.") from None
