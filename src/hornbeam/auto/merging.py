"""A blend as one booster. Margins add up, so scaling the leaves and joining the forests is exact."""

from dataclasses import replace

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.auto.folds import Folds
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


def merge(ensemble: BlendedEnsemble, folds: Folds, trained_on: Folds) -> AutoModel:
    """`folds` validated the members. After a refit, their trees were `trained_on` others."""
    return AutoModel(*_one_booster(ensemble, trained_on), folds.features, _validation(ensemble, folds))


def _validation(ensemble: BlendedEnsemble, folds: Folds) -> Validation:
    examples = folds.examples
    objective, rows = examples.objective, ensemble.rows
    weighed = zip(ensemble.blend.weights.tolist(), ensemble.members, strict=True)
    ranked = sorted(weighed, key=lambda pair: -pair[0])
    members = [
        {"name": each.recipe.name, "weight": weight, "from_linear": each.from_linear}
        | {"folds": each.n_folds, "rounds": each.n_rounds, **each.params}
        for weight, each in ranked
        if weight
    ]
    calibration = None
    if not isinstance(objective, Classification):
        predictions = objective.predictions(examples.user_margins(rows, ensemble.margins))
        calibration = calibrate(predictions[:, objective.central], examples.user_labels(rows))
    sizes = [len(held) for held in folds.held]
    priors = np.repeat([folds.prior(fold) for fold in range(len(sizes))], sizes, axis=0)[: len(rows)]
    score, baseline = (
        float(np.float32(examples.scale * objective.score(loss)))
        for loss in (ensemble.loss, examples.mean_loss(rows, priors))
    )
    curve = [examples.scale * each for each in ranked[0][1].curve]
    return Validation(objective.metric, score, curve, members, calibration, baseline=baseline)


def _one_booster(ensemble: BlendedEnsemble, folds: Folds) -> tuple[Booster, F64]:
    """A booster in the user's units, and its intercept before rounding to float32."""
    examples, intercept = folds.examples, ensemble.blend.intercept
    trees: list[Tree] = []
    shares: list[tuple[float, float]] = []  # for each tree, of its leaves and of its gains

    def add(more: list[Tree], share: float, rate: float) -> None:
        trees.extend(more)
        shares.extend([(share, share * rate * (2 - rate))] * len(more))  # a shortened step gains less

    for member, weight in zip(ensemble.members, ensemble.blend.weights.tolist(), strict=True):
        n_folds = member.n_folds
        if member.from_linear and weight and (linear_model := folds.linear_model(0)):
            fits = [fit for fold in range(n_folds) if (fit := folds.linear_fit(fold))]
            add(linear_model.trees(np.mean([fit.coefficients for fit in fits], axis=0)), weight, 1.0)
            intercept = intercept + weight * np.mean([fit.offset for fit in fits], axis=0)
        for forest in member.forests if weight else ():
            add(list(forest.trees), weight / n_folds, member.params["learning_rate"])

    intercept = examples.in_user_units(intercept)
    if has_offsets := examples.offsets is not None:  # a booster's `base_margin` replaces its intercept
        rounded = intercept.astype(np.float32)
        add([constant_tree(rounded, examples.n_learnt * examples.hessian)], 1 / examples.scale, 1.0)
        intercept = intercept - rounded
    of_leaves, of_gains = np.reshape(shares, (-1, 2)).T
    flat = _scaled(FlatTrees.join(trees), of_leaves * examples.scale, of_gains)
    forest = Forest.of(flat, [0] * len(trees), range(len(trees) + 1))
    # XGBoost's files hold one output's intercept as a prediction, and those of several as margins.
    base_score = intercept if len(intercept) > 1 else examples.objective.predictions(intercept[None])[0]
    blank = settings.blank(make_params(examples.objective.params, nthread=folds.nthread), folds.schema)
    snapshot = blank.changed(
        forest=forest,
        base_score=base_score.astype(np.float32),
        boost_from_average=False,
        trained_with_base_margin=has_offsets,
        n_derived_features=folds.features.n_derived,
    )
    return Booster.from_learner(Learner(snapshot)), intercept


def _scaled(flat: FlatTrees, of_leaves: F64, of_gains: F64) -> FlatTrees:
    nodes, factors = flat.nodes.view(np.uint8).copy().view(flat.nodes.dtype), of_leaves[flat.tree_of_node]
    nodes["value"] *= np.where(nodes["left"] < 0, factors, 1)
    nodes["base_weight"] *= factors
    nodes["gain"] *= of_gains[flat.tree_of_node]
    vectors = None if flat.vectors is None else flat.vectors * factors[:, None].astype(np.float32)
    return replace(flat, nodes=nodes, vectors=vectors)
