"""The one entry of a file's `attributes` that holds what XGBoost's format has no place for."""

import json
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.errors import XGBoostError
from hornbeam.model.document import integer, invalid, member, numbers, require
from hornbeam.model.model import Model
from hornbeam.model.offsets import relative_values, with_relative_values

PRIVATE_ATTRIBUTE = "hornbeam"
_VERSION = 1


def make_private_entry(model: Model) -> str:
    if PRIVATE_ATTRIBUTE in model.attributes:
        raise XGBoostError(f"The attribute name {PRIVATE_ATTRIBUTE!r} is reserved.")
    entry = {
        "version": _VERSION,
        "schema": model.schema.to_json(),
        "parameters": dict(model.parameters),
        "classes": model.classes,
        "trained_with_base_margin": model.trained_with_base_margin,
        "relative_values": relative_values(model),
    }
    return json.dumps(entry, ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise XGBoostError(f"A model file cannot hold a parameter or class of type {type(value).__name__}.")


def apply_private_entry(model: Model, text: str) -> Model:
    """Complete a model that was read as XGBoost would read it."""
    try:
        entry = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        raise invalid("hornbeam's private entry in attributes is not JSON") from None
    require(isinstance(entry, dict), "hornbeam's private entry in attributes is not an object")
    if integer(entry, "version", 1, 2**31) > _VERSION:
        raise XGBoostError("This model was saved by a newer hornbeam. Upgrade to load it.")
    model = replace(
        model,
        parameters=member(entry, "parameters", dict),
        classes=entry.get("classes"),
        trained_with_base_margin=member(entry, "trained_with_base_margin", bool),
    )
    stored, public = Schema.from_json(entry.get("schema")), model.schema
    values = numbers(entry.get("relative_values"), "relative_values", np.float32)

    # XGBoost carries the entry along unread while it renames features, or adds and removes trees.
    if stored.n_features != public.n_features or not _has_categories_of(stored, public):
        _warn_of_change("its stored schema no longer fits and is dropped")
        return model
    if stored.names != public.names:
        stored = stored.with_names(public.names)
    if stored.feature_types != public.feature_types:
        stored = stored.with_feature_types(public.feature_types)
    exact = with_relative_values(replace(model, schema=stored), values)
    if exact is None:
        _warn_of_change("features with float64 offsets are now read at float32 resolution")
        return replace(model, schema=replace(stored, offsets={}))
    return exact


def _has_categories_of(stored: Schema, public: Schema) -> bool:
    return all(
        feature in stored.categories and stored.categories[feature].values == categories.values
        for feature, categories in public.categories.items()
    )


def _warn_of_change(consequence: str) -> None:
    warnings.warn(
        f"This model was changed after hornbeam saved it: {consequence}.", UserWarning, stacklevel=2
    )
