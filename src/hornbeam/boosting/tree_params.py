"""From parameters and data to the grower's rules."""

import numpy as np

from hornbeam.data.dataset import Dataset
from hornbeam.data.targets import Targets
from hornbeam.model.limits import MAX_DEPTH
from hornbeam.objectives import Objective
from hornbeam.objectives.sums import extremes, mean
from hornbeam.params import Params
from hornbeam.runtime.structs import EMPTY
from hornbeam.tree.grower import FeatureRules
from hornbeam.tree.state import TreeParams

_GAIN_FLOOR = 1e-6  # XGBoost's
_TINY_WEIGHTS = 0.01
_LEAST_FEATURE_WEIGHT = 1e-6
_NO_LIMIT = 1 << 30


def _single(value: float) -> float:
    """XGBoost keeps parameters in float32, and comparisons with sums should come out as they do there."""
    return float(np.float32(min(value, float(np.finfo(np.float32).max))))


def _mean_weight(targets: Targets) -> float:
    """To three digits. Queries' weights are rescaled anyway."""
    if targets.weights is None or targets.query_starts is not None:
        return 1.0
    return float(f"{mean(targets.weights, None, targets.communicator):.2e}")


def _gain_floor(targets: Targets, mean_weight: float) -> float:
    """Gains are in squared label units times weight units, so the floor shrinks with either."""
    spread = 1.0
    if targets.labels is not None:
        lowest, highest = extremes(targets.labels, targets.communicator)
        spreads = highest.astype(np.float64) - lowest
        spread = spreads[spreads > 0].min(initial=1.0)
    # A range is many typical deviations wide. The extra factor allows for that, and fades out towards 1.
    return _GAIN_FLOOR * spread**2 * max(spread, 1 / 256) * min(mean_weight, 1.0)


def make_tree_params(params: Params, objective: Objective, dataset: Dataset) -> TreeParams:
    targets, mean_weight = dataset.targets, _mean_weight(dataset.targets)
    label_unit = objective.hessian_unit(targets)
    unit = min(mean_weight * label_unit, 1.0) if mean_weight < _TINY_WEIGHTS or label_unit < 1 else 1.0
    max_step = objective.max_delta_step(targets) if params.max_delta_step is None else params.max_delta_step
    monotone = np.zeros(dataset.schema.n_features, np.int32)
    monotone[: len(params.monotone_constraints)] = params.monotone_constraints
    return TreeParams(
        learning_rate=rate_of(params),
        l2=unit if params.reg_lambda is None else _single(params.reg_lambda),
        l1=_single(params.reg_alpha),
        max_step=_single(max_step) or np.inf,
        min_child_weight=unit if params.min_child_weight is None else _single(params.min_child_weight),
        gamma=_single(params.gamma),
        gain_floor=_gain_floor(targets, mean_weight),
        max_depth=min(params.max_depth or MAX_DEPTH, MAX_DEPTH),
        max_leaves=min(params.max_leaves, _NO_LIMIT),
        by_gain=params.grow_policy == "lossguide",
        is_symmetric=params.symmetric_trees,
        max_cat_to_onehot=min(params.max_cat_to_onehot, _NO_LIMIT),
        max_cat_threshold=min(params.max_cat_threshold, _NO_LIMIT),
        monotone=monotone if monotone.any() else EMPTY,
    )


def rate_of(params: Params) -> float:
    return _single(_single(params.learning_rate) / params.num_parallel_tree)


def make_feature_rules(params: Params, dataset: Dataset) -> FeatureRules:
    weights = dataset.feature_weights
    if weights is not None:
        weights = np.maximum(weights / (weights.max() or 1), np.float32(_LEAST_FEATURE_WEIGHT))
    return FeatureRules(
        tree_share=params.colsample_bytree,
        level_share=params.colsample_bylevel,
        node_share=params.colsample_bynode,
        weights=weights,
        interaction_groups=params.interaction_constraints,
    )
