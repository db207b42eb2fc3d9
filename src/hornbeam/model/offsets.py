"""Features whose values have a float64 offset subtracted before they are rounded to float32.

In memory their thresholds are relative to the offset. A file holds absolute thresholds, which XGBoost can
use at float32 resolution, and its private entry holds the relative ones. A linear model's bias is treated
in the same way.
"""

import warnings
from dataclasses import replace

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.model.forest import Forest
from hornbeam.model.model import Model
from hornbeam.runtime.spans import F32, F64, I64


def _offsets_of(schema: Schema) -> F64 | None:
    """Each feature's offset, or None if all are zero."""
    if not any(schema.offsets.values()):
        return None
    offsets = np.zeros(schema.n_features)
    offsets[list(schema.offsets)] = list(schema.offsets.values())
    return offsets


def warn_of_offsets(schema: Schema) -> None:
    if features := sorted(feature for feature, offset in schema.offsets.items() if offset):
        warnings.warn(
            f"This model has float64 offsets (features: {schema.describe(features)}). hornbeam reloads it "
            "exactly, but other libraries work at float32 resolution and may predict differently.",
            UserWarning,
            stacklevel=4,
        )


def _shifted_splits(forest: Forest, offsets: F64) -> I64:
    nodes, splits = forest.flat.nodes, forest.flat.splits
    return splits[(offsets[nodes["feature"][splits]] != 0) & (nodes["category_count"][splits] == 0)]


def absolute_values(model: Model) -> F32:
    """What the file holds as every node's value, or as a linear model's bias."""
    offsets, linear, nodes = _offsets_of(model.schema), model.linear, model.forest.flat.nodes
    if offsets is None:
        return linear.bias if linear else nodes["value"]
    with np.errstate(all="ignore"):
        if linear:
            return (linear.bias - (offsets[:, None] * linear.coefficients).sum(axis=0)).astype(np.float32)
        values, shifted = nodes["value"].copy(), _shifted_splits(model.forest, offsets)
        values[shifted] = values[shifted] + offsets[nodes["feature"][shifted]]
    return values


def relative_values(model: Model) -> F32:
    """Those that `absolute_values` changes, as they are in memory."""
    if (offsets := _offsets_of(model.schema)) is None:
        return np.empty(0, np.float32)
    if model.linear:
        return model.linear.bias
    return model.forest.flat.nodes["value"][_shifted_splits(model.forest, offsets)]


def with_relative_values(model: Model, values: F32) -> Model | None:
    """Put `values` into a model just read. None if they no longer describe it."""
    if (offsets := _offsets_of(model.schema)) is None:
        return model
    if len(values) != len(relative_values(model)):
        return None
    if model.linear:
        written, exact = model.linear.bias, replace(model, linear=replace(model.linear, bias=values))
    else:
        old = model.forest
        written, nodes = old.flat.nodes["value"], old.flat.nodes.copy()
        nodes["value"][_shifted_splits(old, offsets)] = values
        flat = replace(old.flat, nodes=nodes)
        forest = Forest.of(flat, old.outputs, old.round_starts, old.weights, old.num_parallel_tree)
        exact = replace(model, forest=forest)
    return exact if np.array_equal(absolute_values(exact), written, equal_nan=True) else None
