"""A blend as one booster. Margins add up, so scaling the leaves and joining the forests is exact."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.auto.features import Features
from hornbeam.auto.fold_ensembles import FoldEnsemble, refit
from hornbeam.auto.folds import Folds
from hornbeam.auto.generated import Generated, join
from hornbeam.auto.intervals import calibrate
from hornbeam.auto.objectives import Classification
from hornbeam.auto.search import BlendedEnsemble
from hornbeam.auto.solution import AutoModel, Validation
from hornbeam.auto.step_trees import constant_tree
from hornbeam.boosting import settings
from hornbeam.boosting.learner import Learner
from hornbeam.model.forest import FlatTrees, Forest
from hornbeam.model.tree import Tree
from hornbeam.params import make_params
from hornbeam.runtime.spans import F64

_REFIT_WEIGHT, _REFIT_STRETCH = 0.6, 2.0


class Part(NamedTuple):
    """Models that enter the booster, with the weight of their mean and the folds that trained them."""

    ensemble: FoldEnsemble
    weight: float
    folds: Folds


def merge(ensemble: BlendedEnsemble, folds: Folds, parts: list[Part] | None = None) -> AutoModel:
    """By default the trees are those of the folds' own models."""
    parts = parts or _parts_of(ensemble, folds)
    return AutoModel(*_one_booster(parts, ensemble.blend.intercept, folds), _validation(ensemble, folds))


def _parts_of(ensemble: BlendedEnsemble, folds: Folds) -> list[Part]:
    weighed = zip(ensemble.members, ensemble.blend.weights.tolist(), strict=True)
    return [Part(member, weight, folds) for member, weight in weighed if weight]


def with_refits(
    ensemble: BlendedEnsemble, folds: Folds, seed: int, has_time: Callable[[], bool]
) -> list[Part]:
    """Give some of each member's weight to one more model like it, which is trained on all rows.

    A member whose refit runs out of time goes without. But if the folds waste rows, refits with the same
    settings replace their models, whatever the time.
    """
    share, stretch, parts, found = _REFIT_WEIGHT, _REFIT_STRETCH, _parts_of(ensemble, folds), []
    if folds.splits.needs_refit:
        share, stretch, has_time = 1.0, 1.0, lambda: True
    if not (parts and has_time()):
        return parts
    whole = folds.with_split((np.arange(len(folds.examples)), np.arange(0)))
    refits = refit([each.ensemble for each in parts], whole, stretch, seed, has_time)
    for part, again in zip(parts, refits, strict=True):
        moved = Part(again, part.weight * share, whole) if again else None
        found += [part._replace(weight=part.weight - moved.weight), moved] if moved else [part]
    return [each for each in found if each.weight]


def _validation(ensemble: BlendedEnsemble, folds: Folds) -> Validation:
    examples = folds.examples
    objective, rows = examples.objective, ensemble.rows
    weighed = zip(ensemble.blend.weights.tolist(), ensemble.members, strict=True)
    ranked = sorted(weighed, key=lambda pair: -pair[0])
    members = [
        {
            "name": each.recipe.name,
            "weight": weight,
            "from_linear": each.from_linear,
            "generated": list(each.recipe.generates),
        }
        | {"folds": each.n_folds, "rounds": each.n_rounds, **each.params}
        for weight, each in ranked
        if weight
    ]
    calibration = None
    if not isinstance(objective, Classification):
        predictions = objective.predictions(examples.user_margins(rows, ensemble.margins))
        calibration = calibrate(
            predictions[:, objective.central], examples.user_labels(rows), not objective.is_additive
        )
    sizes = [len(held) for held in folds.held]
    priors = np.repeat([folds.prior(fold) for fold in range(len(sizes))], sizes, axis=0)[: len(rows)]
    score, baseline = (
        float(np.float32(examples.scale * objective.score(loss)))
        for loss in (ensemble.loss, examples.mean_loss(rows, priors))
    )
    curve = [examples.scale * each for each in ranked[0][1].curve]
    return Validation(objective.metric, score, curve, members, calibration, baseline=baseline)


def _one_booster(parts: list[Part], intercept: F64, folds: Folds) -> tuple[Booster, F64, Features]:
    """A booster in the user's units, its intercept before rounding to float32, and its features."""
    examples = folds.examples
    trees: list[Tree] = []
    shares: list[tuple[float, float]] = []  # for each tree, of its leaves and of its gains
    generating: list[tuple[range, Generated]] = []  # trees, and the features that they have to themselves

    def add(more: list[Tree], share: float, rate: float) -> None:
        trees.extend(more)
        shares.extend([(share, share * rate * (2 - rate))] * len(more))  # a shortened step gains less

    for own in dict.fromkeys(part.folds for part in parts):  # members share their folds' linear models
        linear = [part for part in parts if part.folds is own and part.ensemble.from_linear]
        if linear and (linear_model := own.linear_model(0)):
            fits = [fit for fold in range(linear[0].ensemble.n_folds) if (fit := own.linear_fit(fold))]
            weight = sum(part.weight for part in linear)
            add(linear_model.trees(np.mean([fit.coefficients for fit in fits], axis=0)), weight, 1.0)
            intercept = intercept + weight * np.mean([fit.offset for fit in fits], axis=0)
    for member, weight, _ in parts:
        n_folds = member.n_folds
        for forest, generated in zip(member.forests, member.generated, strict=True):
            first = len(trees)
            add(list(forest.trees), weight / n_folds, member.params["learning_rate"])
            if generated:
                generating.append((range(first, len(trees)), generated))

    intercept = examples.in_user_units(intercept)
    if has_offsets := examples.offsets is not None:  # a booster's `base_margin` replaces its intercept
        rounded = intercept.astype(np.float32)
        add([constant_tree(rounded, examples.n_learnt * examples.hessian)], 1 / examples.scale, 1.0)
        intercept = intercept - rounded
    of_leaves, of_gains = np.reshape(shares, (-1, 2)).T
    flat = _scaled(FlatTrees.join(trees), of_leaves * examples.scale, of_gains)
    features = folds.features.with_generated(_renumber(flat, generating, len(folds.features)))
    forest = Forest.of(flat, [0] * len(trees), range(len(trees) + 1))
    # XGBoost's files hold one output's intercept as a prediction, and those of several as margins.
    base_score = intercept if len(intercept) > 1 else examples.objective.predictions(intercept[None])[0]
    blank = settings.blank(make_params(examples.objective.params, nthread=folds.nthread), features.schema())
    snapshot = blank.changed(
        forest=forest,
        base_score=base_score.astype(np.float32),
        boost_from_average=False,
        trained_with_base_margin=has_offsets,
        n_derived_features=features.n_derived,
    )
    return Booster.from_learner(Learner(snapshot)), intercept, features


def _renumber(flat: FlatTrees, generating: list[tuple[range, Generated]], n_shared: int) -> Generated | None:
    """Join the generated features that are in use, and change the nodes to read them there."""
    if not generating:
        return None
    joined, places = join([generated for _, generated in generating])
    features = flat.nodes["feature"]
    reads_one = (flat.nodes["left"] >= 0) & (features >= n_shared)
    for (trees, _), own in zip(generating, places, strict=True):
        start, stop = flat.node_starts[[trees.start, trees.stop]]
        nodes = start + np.flatnonzero(reads_one[start:stop])
        features[nodes] = n_shared + own[features[nodes] - n_shared]
    used, numbers = np.unique(features[reads_one] - n_shared, return_inverse=True)
    features[reads_one] = n_shared + numbers
    return joined.take(used).without_unused_columns()


def _scaled(flat: FlatTrees, of_leaves: F64, of_gains: F64) -> FlatTrees:
    nodes, factors = flat.nodes.view(np.uint8).copy().view(flat.nodes.dtype), of_leaves[flat.tree_of_node]
    nodes["value"] *= np.where(nodes["left"] < 0, factors, 1)
    nodes["base_weight"] *= factors
    nodes["gain"] *= of_gains[flat.tree_of_node]
    vectors = None if flat.vectors is None else flat.vectors * factors[:, None].astype(np.float32)
    return replace(flat, nodes=nodes, vectors=vectors)
