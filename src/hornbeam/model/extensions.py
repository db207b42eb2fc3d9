"""What hornbeam adds to XGBoost's format: one private entry in a file's `attributes`.

The public part of a file is what other libraries score, so it holds absolute, finite thresholds. In memory,
a feature with an offset has thresholds relative to it, and a threshold may be infinite. The private entry
keeps those exact values, and a linear model's exact bias.
"""

import json
import warnings
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from hornbeam.data.schema import NEGATIVE_INFINITY, Schema
from hornbeam.errors import XGBoostError
from hornbeam.model.digits import OVERFLOWING
from hornbeam.model.document import integer, invalid, member, numbers, require
from hornbeam.model.model import Model
from hornbeam.runtime.records import replaced
from hornbeam.runtime.spans import F32, F64, I64

PRIVATE_ATTRIBUTE = "hornbeam"
# Other libraries refuse a booster of this name, and XGBoost shows it in its error.
PRIVATE_BOOSTER = "gbtree with derived features, which only hornbeam.load_estimator computes"

# Version 2 added derived features, import rules, finite thresholds and brief schemas. It also rounds
# absolute thresholds anew.
_VERSION = 2
_NO_SPLITS, _NO_VALUES = np.empty(0, np.int64), np.empty(0, np.float32)
_LARGEST = np.finfo(np.float32).max


def make_private_entry(model: Model) -> str:
    """The entry has the lowest version that can describe the model, so that more releases read it."""
    if PRIVATE_ATTRIBUTE in model.attributes:
        raise XGBoostError(f"The attribute name {PRIVATE_ATTRIBUTE!r} is reserved.")
    exact = [min(max(each, -OVERFLOWING), OVERFLOWING) for each in _exact_values(model, _VERSION).tolist()]
    is_brief = model.schema.is_large and not model.linear  # whose public part has no categories
    is_recent = (
        model.n_derived_features or model.schema.rules or is_brief or (len(exact) and not model.linear)
    )
    entry = {
        "version": _VERSION if is_recent else 1,
        "schema": model.schema.to_json(is_brief),
        "parameters": _with_any_floats(dict(model.parameters)),
        "classes": None if model.classes is None else _with_any_floats(model.classes),
        "trained_with_base_margin": model.trained_with_base_margin,
        "relative_values": exact and _with_any_floats(exact),
    }
    if model.has_custom_objective:
        entry["custom_objective"] = True
    if model.n_derived_features:
        entry["n_derived_features"] = model.n_derived_features
    return msgspec.json.encode(entry, enc_hook=_plain, order="sorted").decode()


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise XGBoostError(f"A model file cannot hold a parameter or class of type {type(value).__name__}.")


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=_plain).encode


def _with_any_floats(value: Any) -> msgspec.Raw:
    """msgspec is far quicker at a long schema, but would write NaN and infinity as null."""
    return msgspec.Raw(_encode(value).encode())


def _decode(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:  # the slower parser knows NaN
        return json.loads(text, strict=False)


def apply_private_entry(model: Model, text: str) -> Model:
    """Complete a model that was read as XGBoost would read it."""
    try:
        entry = _decode(text)
    except (ValueError, RecursionError):
        raise invalid("hornbeam's private entry in attributes is not JSON") from None
    require(isinstance(entry, dict), "hornbeam's private entry in attributes is not an object")
    if (version := integer(entry, "version", 1, 2**31)) > _VERSION:
        raise XGBoostError("This model was saved by a newer hornbeam. Upgrade to load it.")
    model = replaced(
        model,
        parameters=member(entry, "parameters", dict),
        classes=entry.get("classes"),
        trained_with_base_margin=member(entry, "trained_with_base_margin", bool),
        has_custom_objective=entry.get("custom_objective") is True,
        n_derived_features=integer(entry, "n_derived_features", 0, model.n_features, 0),
    )
    stored, public = Schema.from_json(entry.get("schema"), model.schema), model.schema
    values = numbers(entry.get("relative_values"), "relative_values", np.float32)

    # XGBoost carries the entry along unread while it renames features, or adds and removes trees.
    if stored.n_features != public.n_features or not _has_categories_of(stored, public):
        _warn_of_change("its stored schema no longer fits and is dropped")
        return model
    if stored.names != public.names:
        stored = stored.with_names(public.names)
    if stored.feature_types != public.feature_types:
        stored = stored.with_feature_types(public.feature_types)
    if exact := _with_exact_values(replaced(model, schema=stored), values, version):
        return exact
    if any(stored.offsets.values()):
        _warn_of_change("features with float64 offsets are now read at float32 resolution")
    return replace(model, schema=replace(stored, offsets={}))


def _has_categories_of(stored: Schema, public: Schema) -> bool:
    return all(
        feature in stored.categories and stored.categories[feature].has_values_of(categories)
        for feature, categories in public.categories.items()
    )


def _warn_of_change(consequence: str) -> None:
    warnings.warn(
        f"This model was changed after hornbeam saved it: {consequence}.", UserWarning, stacklevel=2
    )


def _offsets_of(schema: Schema, features: I64) -> F64:
    offsets = np.zeros(schema.n_features)
    offsets[list(schema.offsets)] = list(schema.offsets.values())
    return offsets[features]


def _altered_splits(model: Model, version: int) -> I64:
    """The splits whose thresholds a file may alter. Memory and file give the same answer."""
    flat = model.forest.flat
    if not (model.schema.offsets or (version > 1 and flat.has_extreme_values)):  # the usual case
        return _NO_SPLITS
    nodes = flat.nodes
    is_altered = np.abs(nodes["value"]) >= _LARGEST if version > 1 else np.zeros(len(nodes), np.bool_)
    is_altered |= np.isin(nodes["feature"], [key for key, by in model.schema.offsets.items() if by])
    return flat.splits[is_altered[flat.splits] & (nodes["category_count"][flat.splits] == 0)]


def public_values(model: Model, version: int = _VERSION) -> F32:
    """What the public part of a file holds as every node's value, or as a linear model's bias."""
    if model.linear and not any(model.schema.offsets.values()):
        return model.linear.bias
    if not model.linear and not len(_altered_splits(model, version)):
        return model.forest.flat.nodes["value"]
    return _altered_values(model, version)


@np.errstate(all="ignore")
def _altered_values(model: Model, version: int) -> F32:
    if linear := model.linear:
        offsets = _offsets_of(model.schema, np.arange(model.n_features))
        return (linear.bias - (offsets[:, None] * linear.coefficients).sum(axis=0)).astype(np.float32)
    nodes, splits = model.forest.flat.nodes, _altered_splits(model, version)
    values, offsets = nodes["value"].copy(), _offsets_of(model.schema, nodes["feature"][splits])
    thresholds = values[splits].astype(np.float64)
    if version > 1:
        # A shifted value goes right as soon as it rounds to the threshold, which is half a step below it.
        midpoints = (thresholds + np.nextafter(values[splits], -np.inf)) / 2
        # XGBoost dumps an infinite threshold as invalid JSON, which stops ONNX's converter. A finite one
        # would send -inf the wrong way, so it is not used where training saw that value.
        seen = 0 if model.schema.seen is None else model.schema.seen[nodes["feature"][splits]]
        lowest = np.where(seen & NEGATIVE_INFINITY, -np.inf, -_LARGEST)
        values[splits] = np.where(offsets != 0, midpoints + offsets, thresholds).clip(lowest, _LARGEST)
    else:
        values[splits] = thresholds + offsets
    return values


def features_needing_offsets(model: Model) -> list[int]:
    """The features in which the model tells apart values that float32 merges."""
    if not model.schema.offsets:
        return []
    if model.linear:
        offsets = sorted(model.schema.offsets.items())
        return [feature for feature, by in offsets if by and model.linear.coefficients[feature].any()]
    splits = _altered_splits(model, version=1)
    nodes = model.forest.flat.nodes[splits]
    with np.errstate(all="ignore"):
        highest_left = np.nextafter(nodes["value"], -np.inf) + _offsets_of(model.schema, nodes["feature"])
        merges = np.isfinite(nodes["value"]) & (
            highest_left.astype(np.float32) >= public_values(model)[splits]
        )
    return np.unique(nodes["feature"][merges]).tolist()


def features_needing_rules(model: Model) -> list[int]:
    """The features of an imported model in which other libraries would misread even float32 values."""
    if (rules := model.schema.rules) is None:
        return []
    values = {feature: model.schema.categories[feature].values for feature in rules.by_value}
    return sorted([*rules.crowded, *(at for at, each in values.items() if each != tuple(range(len(each))))])


def _exact_values(model: Model, version: int) -> F32:
    """The values that `public_values` alters, as they are in memory."""
    if model.linear:
        return model.linear.bias if any(model.schema.offsets.values()) else _NO_VALUES
    splits = _altered_splits(model, version)
    return model.forest.flat.nodes["value"][splits] if len(splits) else _NO_VALUES


def _with_exact_values(model: Model, values: F32, version: int) -> Model | None:
    """Put `values` into a model just read. The result is None if they no longer describe it."""
    if len(values) != len(_exact_values(model, version)):
        return None
    if not len(values):
        return model
    if np.isnan(values).any():
        return None
    if model.linear:
        written, exact = model.linear.bias, replace(model, linear=replace(model.linear, bias=values))
    else:
        flat = model.forest.flat
        written, nodes = flat.nodes["value"], flat.nodes.copy()
        nodes["value"][_altered_splits(model, version)] = values
        exact = replace(model, forest=model.forest.with_trees(replace(flat, nodes=nodes)))
    return exact if np.array_equal(public_values(exact, version), written, equal_nan=True) else None
