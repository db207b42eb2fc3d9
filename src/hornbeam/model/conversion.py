"""Converting a model for libraries that know only the public part of XGBoost's format."""

from dataclasses import replace

import numpy as np

from hornbeam.data.notices import warn
from hornbeam.errors import XGBoostError
from hornbeam.model.extensions import features_needing_offsets, features_needing_rules, public_values
from hornbeam.model.forest import Forest
from hornbeam.model.model import Model
from hornbeam.runtime.spans import F32


def check_convertible(model: Model, cure: str) -> None:
    """Raise if other libraries cannot score the model as hornbeam does. `cure` says how to go on anyway."""
    if model.n_derived_features:
        raise XGBoostError(
            f"The last {model.n_derived_features} of this model's features are derived from the others by an "
            f"Auto estimator, and other libraries cannot compute them. Score with the estimator, or {cure}."
        )
    if features := features_needing_offsets(model):
        raise XGBoostError(
            f"This model tells apart values of feature {model.schema.describe(features)} that merge in "
            "float32, so other libraries would predict differently. Subtract a constant from the feature "
            f"and train again, or {cure}."
        )
    if features := features_needing_rules(model):
        raise XGBoostError(
            f"This imported model reads feature {model.schema.describe(features)} in float64, or as "
            f"categories that are not codes, which other libraries cannot do. Score with hornbeam, or {cure}."
        )


def warn_of_missing_values(model: Model, marker: float = np.nan) -> None:
    """Warn where a library that is given `marker` as `missing` would take missing values for numbers."""
    schema = model.schema
    if not np.isnan(schema.missing) and schema.missing != marker:
        warn(
            f"This model was trained with missing={schema.missing:g}, which hornbeam remembers and other "
            "libraries do not. Give them the same `missing`, or replace the marker with NaN."
        )
    if marker != 0 and (features := _features_parting_zero_from_missing(model)):
        warn(
            f"This model was trained on sparse input, so hornbeam reads a dense 0 in feature "
            f"{schema.describe(features)} as missing, and other libraries do not. Give them sparse input, "
            "or missing=0, or NaN in place of those zeros."
        )


def _features_parting_zero_from_missing(model: Model) -> list[int]:
    """The features whose zeros count as missing, and where some split would send a zero the other way."""
    if model.linear or not len(model.schema.zero_is_missing):
        return []
    flat = model.forest.flat
    splits = flat.splits[np.isin(flat.nodes["feature"][flat.splits], model.schema.zero_is_missing)]
    nodes, zero_goes_left = flat.nodes[splits], public_values(model)[splits] > 0
    has_set = nodes["category_count"] > 0
    set_starts = flat.category_starts[flat.tree_of_node[splits]] + nodes["category_start"]
    zero_goes_left[has_set] = flat.categories[set_starts[has_set]] != 0
    return np.unique(nodes["feature"][zero_goes_left != (nodes["default_left"] != 0)]).tolist()


def convert(model: Model) -> Model:
    """The nearest model that has no offsets, dropout weights or derived features."""
    values, plain = public_values(model), replace(model.schema, offsets={})
    if model.linear:
        return replace(model, schema=plain, linear=replace(model.linear, bias=values))
    return replace(model, schema=plain, forest=_unweighted(model.forest, values), n_derived_features=0)


def _unweighted(forest: Forest, values: F32) -> Forest:
    """Dropout weights go into the leaves, because ONNX's converter and shap ignore them."""
    flat = forest.flat
    nodes, weights = flat.nodes.copy(), forest.weights[flat.tree_of_node]
    nodes["value"] = np.where(nodes["left"] < 0, values * weights, values)
    nodes["base_weight"] *= weights
    vectors = None if flat.vectors is None else flat.vectors * weights[:, None]
    trees = replace(flat, nodes=nodes, vectors=vectors)
    return Forest.of(trees, forest.outputs, forest.round_starts, None, forest.num_parallel_tree)
