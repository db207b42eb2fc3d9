"""The grower's parameters, from the user's and from the data."""

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.data.schema import Schema
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.model.limits import MAX_DEPTH
from hornbeam.objectives import Objective
from hornbeam.objectives.pointwise import PositiveWeighted
from hornbeam.objectives.sums import extremes, mean
from hornbeam.params import Params
from hornbeam.runtime.spans import I32
from hornbeam.runtime.structs import EMPTY
from hornbeam.tree.grower import FeatureParams
from hornbeam.tree.shrinkage import TRUST_THRESHOLDS, EarlierGains
from hornbeam.tree.state import TreeParams

_GAIN_FLOOR = 1e-6  # XGBoost's
_TINY_WEIGHTS = 0.01
_LEAST_FEATURE_WEIGHT = 1e-6
_NO_LIMIT = 1 << 30
_LARGEST = float(np.finfo(np.float32).max)


def _single(value: float) -> float:
    """XGBoost keeps parameters in float32, and comparisons with sums should come out as they do there."""
    return float(np.float32(min(value, _LARGEST)))


def _mean_weight(targets: Targets) -> float:
    """The mean row weight, to three digits. It is 1 for ranking, which rescales its weights."""
    if targets.weights is None or targets.query_starts is not None:
        return 1.0
    return float(f"{mean(targets.weights, None, targets.communicator):.2e}")


def _gain_floor(targets: Targets, mean_weight: float) -> float:
    """The least gain that counts. A gain is a squared label times a weight, so this shrinks with either."""
    spread = 1.0
    if targets.labels is not None:
        lowest, highest = extremes(targets.labels, targets.communicator)
        ranges = zip(lowest.tolist(), highest.tolist(), strict=True)
        spread = min([1.0, *(high - low for low, high in ranges if high > low)])
    # A range is many typical deviations wide. The extra factor allows for that, and fades out towards 1.
    return _GAIN_FLOOR * spread**2 * max(spread, 1 / 256) * min(mean_weight, 1.0)


def _weight_evenness(objective: Objective, dataset: Dataset) -> float:
    """Kish's effective number of rows over their count: 1 for equal weights, and less for others."""
    targets = dataset.targets
    if targets.query_starts is not None or not dataset.schema.categorical.any():
        return 1.0
    weights = targets.weights
    if isinstance(objective, PositiveWeighted) and targets.labels is not None:
        weights = objective.weights(targets)  # with `scale_pos_weight`
    if weights is None:
        return 1.0
    weights = weights.ravel()
    weighted_mean = mean(weights, weights, targets.communicator)
    return mean(weights, None, targets.communicator) / weighted_mean if weighted_mean > 0 else 1.0


def _monotone_directions(params: Params, schema: Schema) -> I32:
    """The constraint on each feature, or `EMPTY` if there is none."""
    if not any(params.monotone_constraints):
        return EMPTY
    directions = np.zeros(schema.n_features, np.int32)
    directions[: len(params.monotone_constraints)] = params.monotone_constraints
    if len(unordered := np.flatnonzero(directions * schema.categorical)):
        feature = schema.names[unordered[0]] if schema.names else int(unordered[0])
        raise XGBoostError(
            f"monotone_constraints constrains feature {feature!r}, which is categorical, and splits on "
            "categories follow no order. Set its constraint to 0 or, if its levels are ordered, pass it as "
            "numbers, such as `column.cat.codes`."
        )
    return directions


def make_tree_params(params: Params, objective: Objective, dataset: Dataset) -> TreeParams:
    """An unset `reg_lambda` or `min_child_weight` is 1, or a typical row's Hessian where that is tiny."""
    targets, mean_weight = dataset.targets, _mean_weight(dataset.targets)
    label_unit = objective.hessian_unit(targets)
    unit = min(mean_weight * label_unit, 1.0) if mean_weight < _TINY_WEIGHTS or label_unit < 1 else 1.0
    max_step = objective.max_delta_step(targets) if params.max_delta_step is None else params.max_delta_step
    return TreeParams(
        learning_rate=rate_of(params),
        l2=unit if params.reg_lambda is None else _single(params.reg_lambda),
        l1=_single(params.reg_alpha),
        max_step=_single(max_step) or np.inf,
        min_child_weight=unit if params.min_child_weight is None else _single(params.min_child_weight),
        min_child_samples=params.min_child_samples * (params.min_child_samples > 1),  # no child is empty
        path_smooth=params.path_smooth,
        counts_rows=params.min_child_samples > 1 or params.path_smooth > 0,
        extra_trees=params.extra_trees,
        gamma=_single(params.gamma),
        gain_floor=_gain_floor(targets, mean_weight),
        max_depth=min(params.max_depth or MAX_DEPTH, MAX_DEPTH),
        max_leaves=min(params.max_leaves, _NO_LIMIT),
        by_gain=params.grow_policy == "lossguide",
        is_symmetric=params.symmetric_trees,
        max_cat_to_onehot=min(params.max_cat_to_onehot, _NO_LIMIT),
        max_cat_threshold=min(params.max_cat_threshold, _NO_LIMIT),
        trust_threshold=TRUST_THRESHOLDS[params.category_shrinkage],
        weight_evenness=_weight_evenness(objective, dataset),
        monotone=_monotone_directions(params, dataset.schema),
    )


def rate_of(params: Params) -> float:
    """The learning rate of one tree. Parallel trees share that of their round."""
    return _single(_single(params.learning_rate) / params.num_parallel_tree)


def make_feature_params(params: Params, dataset: Dataset) -> FeatureParams:
    weights = dataset.feature_weights
    if weights is not None:
        if not weights.any():
            raise XGBoostError(
                "Every feature has a weight of 0, so none could be used. Check feature_weights."
            )
        weights = np.maximum(weights / weights.max(), np.float32(_LEAST_FEATURE_WEIGHT)) * (weights > 0)
    return FeatureParams(
        tree_fraction=params.colsample_bytree,
        level_fraction=params.colsample_bylevel,
        node_fraction=params.colsample_bynode,
        weights=weights,
        interaction_groups=params.interaction_constraints,
        earlier_gains=EarlierGains(dataset.schema.n_features),
    )
