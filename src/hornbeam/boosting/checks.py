"""Refusing parameters and data under which a trained model's rounds would no longer mean what they did."""

import math

import numpy as np
from numpy.typing import NDArray

from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data.table import ragged_positions
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import FlatTrees, Forest
from hornbeam.model.model import Model
from hornbeam.objectives import objective_class
from hornbeam.params import Params, resolve_constraints
from hornbeam.runtime.spans import F32, I64

# These say which quantity a model estimates. An objective's other parameters only weigh rows or limit steps.
_DEFINE_THE_LOSS = (
    "aft_loss_distribution",
    "aft_loss_distribution_scale",
    "expectile_alpha",
    "huber_slope",
    "quantile_alpha",
    "tweedie_variance_power",
)
_ONE_LOSS = ({"multi:softmax", "multi:softprob"}, {"binary:logistic", "reg:logistic"})
_LARGEST = np.finfo(np.float32).max


def check_continued_params(snapshot: Snapshot, params: Params) -> None:
    """Raise if `params`, given along with a trained model, contradict those that define it."""
    model, objective = snapshot.model, snapshot.objective
    if not model.n_rounds:
        return
    name = objective_class(params.objective).name
    if name != objective.name and {name, objective.name} not in _ONE_LOSS:
        raise conflict("objective", name, objective.name)
    for name in objective.block_parameters:
        given, own = getattr(params, name), getattr(snapshot.params, name)
        if name in _DEFINE_THE_LOSS and given != own and (isinstance(own, str) or _differ(given, own)):
            raise conflict(name, given, own)
    if params.base_score is not None and params.base_score != snapshot.params.base_score:
        scores = params.base_score * model.n_outputs if len(params.base_score) == 1 else params.base_score
        count = 1 if model.linear else None  # gblinear starts every output from the first score
        if _differ(scores[:count], model.base_score[:count]):
            raise conflict("base_score", list(params.base_score), model.base_score)


def _differ(first: object, second: object) -> bool:
    """In float32, which is all that XGBoost's files keep."""
    return not np.array_equal(np.array(first, np.float32), np.array(second, np.float32))


def conflict(name: str, given: object, own: object) -> XGBoostError:
    return XGBoostError(
        f"`{name}` is {given}, but the model was trained with {own}, and its rounds would mean something "
        f"else. Leave `{name}` unset to keep the model's. To build on it under another, train a new model "
        "with this one's margins as `base_margin`."
    )


def check_built_in_objective(snapshot: Snapshot) -> None:
    """Raise if the objective is only a stand-in for the function that the earlier rounds were fitted to.

    Pruning alone takes no gradients.
    """
    if snapshot.model.has_custom_objective and snapshot.params.updater != ("prune",):
        raise XGBoostError(
            "The model was trained with a custom objective, which a model cannot hold. Pass that function "
            f"again (as `obj` or `fobj`), or name `objective` to go on under {snapshot.objective.name}."
        )


def check_continued_data(snapshot: Snapshot, dataset: Dataset) -> None:
    """Raise if rounds trained on `dataset` would not add up with those that the model has."""
    model, marker = snapshot.model, dataset.schema.missing
    is_marker_known = model.schema.seen is not None  # XGBoost's files do not record it
    if is_marker_known and not math.isnan(marker) and _differ(marker, model.schema.missing):
        raise XGBoostError(
            f"`missing` is {marker}, but the model was trained with {model.schema.missing}, and it keeps one "
            "marker for all rounds. Leave `missing` unset, and replace the new marker with NaN in the data."
        )
    check_base_margin(uses_base_margin(model), dataset, "the new training data")


def uses_base_margin(model: Model) -> bool | None:
    """Whether the model was trained with a `base_margin`, or None if there is no telling."""
    if model.trained_with_base_margin:
        return True
    # Neither XGBoost nor, when `base_score` was given, hornbeam 0.1 recorded it.
    return False if model.n_rounds and model.schema.seen is not None and model.boost_from_average else None


def check_base_margin(is_expected: bool | None, dataset: Dataset, description: str) -> None:
    if dataset.total_rows:
        match_margin(is_expected, dataset.targets.base_margin is not None, description)


def check_scored_margin(model: Model, base_margin: object) -> None:
    """Predictions can be compared with labels only if they have an offset exactly when training had one."""
    match_margin(uses_base_margin(model), base_margin is not None, "the data to score")


def match_margin(is_expected: bool | None, is_given: bool, description: str) -> None:
    if is_expected in (None, is_given):
        return
    if is_expected:
        raise XGBoostError(
            f"The model is trained with a base_margin, but {description} has none. Give it one, of zeros if "
            "its rows have no offset. An estimator's `eval_set` takes them as `base_margin_eval_set`."
        )
    raise XGBoostError(
        f"The model is trained without a base_margin, but {description} has one, which would replace the "
        "model's intercept. Give a `base_margin` (or `base_margin_eval_set`) to all of the data or to none."
    )


def with_values_if_needed(source: Dataset, model: Model) -> Dataset:
    """The matrix's rows, with their values back if it keeps only bins and those cannot decide the splits."""
    if source.table is not None or source.recover_values is None or not model.forest.n_trees:
        return source
    is_as_trained = source.schema is model.schema or source.reads_as(model.schema)
    return source if is_as_trained and _splits_on_cuts(source, model.forest.flat) else source.with_values()


def check_bins(source: Dataset, conformed: Dataset, model: Model, trees: FlatTrees) -> None:
    """Raise unless a matrix that keeps only bins can tell which way each row goes at each split.

    It can if every threshold is one of its cuts, and if its columns needed no translation after binning.
    """
    if model.linear is not None:
        raise XGBoostError(
            "`gblinear` needs the values, but a QuantileDMatrix keeps only bins, whatever its `ref`. "
            "Use a DMatrix."
        )
    if len(trees.splits) and not (conformed is source and _splits_on_cuts(source, trees)):
        raise XGBoostError(
            "This QuantileDMatrix keeps only bins, and they are not those that the model splits on, so rows "
            "would go the wrong way. Build it with `ref` set to the matrix that the model was trained on "
            "with tree_method='hist', or use a DMatrix, which keeps the values."
        )


def _splits_on_cuts(dataset: Dataset, trees: FlatTrees) -> bool:
    assert dataset.latest_bins is not None
    cuts, nodes, (used, _) = dataset.latest_bins.cuts, trees.nodes[trees.splits], trees.used_features
    counts = cuts.starts[used + 1] - cuts.starts[used]
    known = _keys(used.repeat(counts), cuts.values[ragged_positions(cuts.starts[used], counts)])

    # The lowest threshold parts missing values from all others, which any bins can do.
    numeric = nodes[(nodes["category_count"] == 0) & (nodes["value"] > -_LARGEST)]
    starts = trees.category_starts[trees.tree_of_node[trees.splits]] + nodes["category_start"]
    codes = trees.categories[ragged_positions(starts, nodes["category_count"])]
    needed = [
        _keys(numeric["feature"], numeric["value"]),
        _keys(nodes["feature"].repeat(nodes["category_count"]), codes.astype(np.float32) + 1),
    ]
    return bool(np.isin(np.concatenate(needed), known).all())


def _keys(features: NDArray[np.int32], values: F32) -> I64:
    """One integer for each pair of a feature and a cut. Adding zero turns -0.0 into 0.0."""
    return features.astype(np.int64) << 32 | (np.minimum(values, _LARGEST) + np.float32(0)).view(np.uint32)


def check_monotone(snapshot: Snapshot, forest: Forest, cure: str) -> None:
    """Raise unless, at each split on a constrained feature, no leaf on the low side exceeds any on the high.

    Trees that are grown or refreshed under the constraints always pass.
    """
    if not snapshot.params.monotone_constraints or not forest.n_trees:
        return
    schema, flat = snapshot.model.schema, forest.flat
    signs = resolve_constraints(snapshot.params, schema.names, schema.n_features).monotone_constraints
    if not signs:
        return
    nodes, splits = flat.nodes, flat.splits
    leaves = nodes["value"][:, None]
    if flat.vectors is not None:
        leaves = np.where(flat.has_vectors[flat.tree_of_node, None], flat.vectors, leaves)
    lowest, highest = leaves.copy(), leaves.copy()
    left = flat.node_starts[flat.tree_of_node] + nodes["left"]
    for level in reversed(splits_by_depth(np.where(nodes["left"] < 0, -1, left), flat.node_starts[:-1])):
        lowest[level] = np.minimum(lowest[left[level]], lowest[left[level] + 1])
        highest[level] = np.maximum(highest[left[level]], highest[left[level] + 1])
    directions = np.array(signs)[nodes["feature"][splits]] * (nodes["category_count"][splits] == 0)
    low, high = left[splits] + (directions < 0), left[splits] + (directions > 0)
    is_broken = (directions != 0) & (highest[low] - lowest[high] > 1e-6 * abs(highest[low])).any(axis=1)
    if is_broken.any():
        features = schema.describe(np.unique(nodes["feature"][splits[is_broken]]).tolist())
        raise XGBoostError(f"`monotone_constraints` would not hold for feature {features}: {cure}")


def splits_by_depth(left: NDArray[np.integer], roots: I64) -> list[I64]:
    """The nodes that split, level by level. `left` has each node's left child, or -1 at a leaf."""
    levels, level = [], roots
    while len(level := level[left[level] >= 0]):
        levels.append(level)
        level = np.concatenate([left[level], left[level] + 1])
    return levels
