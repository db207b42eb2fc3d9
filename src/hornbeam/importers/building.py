"""From another library's trees to a checked booster or estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.api.booster import Booster
from hornbeam.data.categories import Categories
from hornbeam.data.import_rules import ImportRules, cuts_above
from hornbeam.data.schema import ZEROS, Schema
from hornbeam.data.table import starts_of
from hornbeam.errors import XGBoostError
from hornbeam.estimators import labels
from hornbeam.estimators.base import XGBModel
from hornbeam.estimators.classes import XGBClassifier, XGBRanker, XGBRegressor
from hornbeam.estimators.saving import Description
from hornbeam.model import formats
from hornbeam.model.document import require
from hornbeam.model.forest import FlatTrees, Forest, owners_of
from hornbeam.model.limits import MAX_DEPTH
from hornbeam.model.model import Model
from hornbeam.model.tree import make_nodes
from hornbeam.objectives import make_objective
from hornbeam.params import make_params
from hornbeam.runtime.spans import F32, F64, I64

_ESTIMATORS: dict[str, type[XGBModel]] = {
    "classifier": XGBClassifier,
    "ranker": XGBRanker,
    "regressor": XGBRegressor,
}


def refusal(part: str, cure: str = "") -> XGBoostError:
    return XGBoostError(f"This model cannot be imported: hornbeam cannot reproduce {part}. {cure}".strip())


@dataclass(eq=False)
class SourceTree:
    """An entry for each node, with the root first and the rest in any order. They are not yet checked."""

    left: I64  # -1 at a leaf
    right: I64
    feature: I64
    threshold: F64  # values up to it go left
    default_left: NDArray[np.bool_]
    value: F64  # read at leaves only; nodes by outputs for vector leaves
    cover: F64  # read at leaves only
    gain: F64 | None = None  # by default, the variance of the leaves that a split explains
    # At categorical splits, the ascending codes that go left. All others, and missing values, go right.
    sets: Mapping[int, I64] = field(default_factory=dict)


@dataclass(eq=False)
class SourceModel:
    """Scalar trees take turns by output, round after round. A tree with vector leaves is a whole round."""

    trees: list[SourceTree]
    schema: Schema
    params: dict[str, Any]  # the objective, and its parameters
    n_outputs: int = 1
    scale: float = 1.0  # of the trees and the intercept
    intercept: Any = 0.0  # as a margin, for all outputs or for each
    is_forest: bool = False  # whether the rounds are averaged
    rounds_input: bool = True  # to float32, as hornbeam does. If not, the schema's rules get the thresholds


def make_schema(
    n_features: int,
    names: Sequence[str] | None,
    categorical: Sequence[int] = (),
    categories: Mapping[int, Categories] | None = None,
    rules: ImportRules | None = None,
) -> Schema:
    """All three libraries read an absent sparse cell as 0."""
    require(n_features > 0, "it has no features")
    types = np.where(np.isin(np.arange(n_features), categorical), "c", "float").tolist()
    schema = Schema.from_xgboost(n_features, names, types if len(categorical) else None, categories)
    return replace(schema, seen=np.full(n_features, ZEROS, np.uint8), rules=rules)


@np.errstate(all="ignore")
def make_booster(source: SourceModel) -> Booster:
    """The model is written and read back, so that it passes every check that a file of our own does."""
    require(source.trees, "it has no trees")
    per_round = source.n_outputs if source.trees[0].value.ndim == 1 else 1
    n_rounds, rest = divmod(len(source.trees), per_round)
    require(not rest, "the trees do not divide into rounds")
    order, n_parallel = np.arange(len(source.trees)), n_rounds if source.is_forest else 1
    if source.is_forest:  # one round, whose trees are grouped by output
        order = order.reshape(n_rounds, per_round).T.ravel()

    params = make_params(source.params)
    objective = make_objective(params)
    intercept = np.broadcast_to(source.intercept, source.n_outputs) * source.scale
    base_score = intercept.astype(np.float32)
    if objective.name != "multi:softprob":  # which stores margins
        base_score = objective.link.apply(base_score[None])[0]
    require(np.isfinite(base_score).all(), "the intercept is not finite")
    # A probability near 1 holds few digits of its margin. The first round makes up the difference.
    shortfall = (intercept - objective.to_margin(base_score)).reshape(per_round, -1)
    trees = [
        replace(
            tree, value=tree.value * (source.scale / n_parallel) + (shortfall[at] if at < per_round else 0)
        )
        for at, tree in enumerate(source.trees)
    ]
    flat, schema = _flatten([trees[at] for at in order], source.schema, source.rounds_input)
    starts = np.arange(0, len(trees) + 1, per_round * n_parallel)
    model = Model(
        schema=schema,
        base_score=base_score,
        forest=Forest.of(flat, order % per_round, starts, None, n_parallel),
        num_class=params.num_class,
        num_target=1 if params.num_class > 1 else source.n_outputs,
        boost_from_average=False,
        objective=objective.name,
        objective_block=objective.to_block(),
    )
    return Booster(model_file=formats.to_bytes(model, warn=False))


def make_estimator(booster: Booster, estimator_type: str, classes: Any = None) -> XGBModel:
    if classes is not None:
        classes = np.asarray(classes)
        is_small_integer = classes.dtype.kind in "iu" and classes.dtype.itemsize < 8
        stored = labels.classes_to_json(classes.astype(np.int64) if is_small_integer else classes)
        if stored is None:
            raise refusal(f"class labels of type {type(classes[0]).__name__}")
        booster.learner.change_model(classes=stored)
    forest = booster.learner.model.forest
    params = {"n_estimators": forest.n_rounds}
    if forest.num_parallel_tree > 1:
        params["num_parallel_tree"] = forest.num_parallel_tree
    return _ESTIMATORS[estimator_type].from_saved(booster, Description(estimator_type, params))


def _levels(left: I64, right: I64, starts: I64) -> list[I64]:
    """The nodes at each depth, with siblings adjacent. It raises unless the nodes form trees."""
    levels, n_left = [starts[:-1]], starts[-1] - len(starts) + 1
    while len(splits := levels[-1][left[levels[-1]] >= 0]):
        n_left -= 2 * len(splits)
        require(n_left >= 0, "a node has several parents, or the nodes form a cycle")
        require(len(levels) <= MAX_DEPTH, f"the depth exceeds the limit of {MAX_DEPTH}")
        levels.append(np.column_stack([left[splits], right[splits]]).ravel())
    visits = np.bincount(np.concatenate(levels), minlength=starts[-1])
    require((visits == 1).all(), "a node has several parents, or none")
    return levels


def _flatten(trees: list[SourceTree], schema: Schema, rounds_input: bool) -> tuple[FlatTrees, Schema]:
    """Renumber the nodes breadth first, and turn the thresholds into cuts."""

    def joined(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, name) for tree in trees])

    starts = starts_of([len(tree.left) for tree in trees])
    owner, left, right = owners_of(starts), joined("left"), joined("right")
    is_split, root, size = left >= 0, starts[owner], np.diff(starts)[owner]
    require(((right >= 0) & (left < size) & (right < size))[is_split].all(), "a child index is out of range")
    feature, threshold = joined("feature") * is_split, joined("threshold")
    require(((feature >= 0) & (feature < schema.n_features)).all(), "a feature is out of range")
    sets = {starts[at] + node: codes for at, tree in enumerate(trees) for node, codes in tree.sets.items()}
    n_codes = np.zeros(len(left), np.int64)
    n_codes[list(sets)] = list(map(len, sets.values()))
    is_numeric = is_split & ~schema.categorical[feature]
    is_consistent = (n_codes > 0) == (is_split & ~is_numeric)
    require(is_consistent.all(), "a categorical feature has a numeric split, or an empty set of categories")
    require(not np.isnan(threshold[is_numeric]).any(), "a threshold is not a number")
    default_left = joined("default_left") & is_numeric

    # Here a set's members go right. No cut is above inf, so such a split is mirrored too, with a cut of -inf.
    is_mirrored = (n_codes > 0) | (is_numeric & (threshold == np.inf))
    left, right = np.where(is_mirrored, right, left), np.where(is_mirrored, left, right)
    left, right = np.where(is_split, left + root, -1), right + root
    cuts, has_cut = np.full(len(left), -np.inf, np.float32), is_numeric & ~is_mirrored
    if rounds_input:
        cuts[has_cut] = cuts_above(threshold[has_cut])
    else:
        cuts[has_cut], schema = _exact_cuts(feature[has_cut], threshold[has_cut], schema)

    levels = _levels(left, right, starts)
    value, cover = joined("value").reshape(len(left), -1), joined("cover").astype(np.float64)
    require(np.isfinite(value[~is_split].astype(np.float32)).all(), "a leaf value is not finite in float32")
    require((cover[~is_split] >= 0).all(), "a leaf's weight is negative")
    gain = _fill_splits(levels, left, right, value, cover)
    gain = gain if trees[0].gain is None else joined("gain") * is_split
    require(np.isfinite(cover.astype(np.float32)).all(), "a leaf's weight is not finite")

    order = np.concatenate(levels)
    order = order[np.argsort(owner[order], kind="stable")]
    new_id = np.argsort(order) - root
    set_starts, width = starts_of(n_codes[order]), value.shape[1]
    nodes = make_nodes(
        left=np.where(is_split, new_id[left], -1)[order],
        feature=feature[order],
        value=np.where(is_split, cuts, value[:, 0] if width == 1 else 0)[order],
        base_weight=value[order, 0],
        gain=np.nan_to_num(gain[order].astype(np.float32)),
        cover=cover[order],
        category_start=set_starts[:-1] - set_starts[root],
        category_count=n_codes[order],
        default_left=(default_left ^ is_mirrored)[order],
    )
    codes = np.concatenate([np.empty(0, np.int32), *(sets[at] for at in order[n_codes[order] > 0])])
    vectors = value[order].astype(np.float32) if width > 1 else None
    has_vectors = np.full(len(trees), width > 1)
    return FlatTrees(nodes, starts, codes.astype(np.int32), set_starts[starts], vectors, has_vectors), schema


def _exact_cuts(features: I64, thresholds: F64, schema: Schema) -> tuple[F32, Schema]:
    """The cuts, and a schema whose rules keep every float64 value on its side of them."""
    rules = schema.rules or ImportRules()
    order = np.argsort(features, kind="stable")
    used, firsts = np.unique(features[order], return_index=True)
    splits = dict(zip(used.tolist(), np.split(order, firsts[1:]), strict=False))
    tables = dict(rules.thresholds)
    for feature, each in splits.items():
        tables[feature] = np.union1d(thresholds[each], tables.get(feature, ()))
    rules, cuts = replace(rules, thresholds=tables), np.empty(len(features), np.float32)
    rules.check(schema)
    for feature, each in splits.items():
        cuts[each] = rules.cuts[feature][np.searchsorted(tables[feature], thresholds[each])]
    return cuts, replace(schema, rules=rules)


def _fill_splits(levels: list[I64], left: I64, right: I64, value: F64, cover: F64) -> F64:
    """Give each split its leaves' total cover and mean value. Return the variance that it explains."""
    gain = np.zeros(len(left))
    for level in reversed(levels):
        splits = level[left[level] >= 0]
        first, second = left[splits], right[splits]
        cover[splits] = cover[first] + cover[second]
        share, step = np.nan_to_num(cover[second] / cover[splits], nan=0.5), value[second] - value[first]
        value[splits] = value[first] + share[:, None] * step
        gain[splits] = cover[first] * share * (step**2).sum(axis=1)
    return gain
