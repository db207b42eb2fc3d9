"""How parameters shape a model, and which of them a model file keeps."""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.boosting.checks import conflict
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data.meta_info import Targets
from hornbeam.data.schema import Schema
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.model.model import LinearWeights, Model
from hornbeam.objectives import make_objective, parameters_in_block
from hornbeam.params import PARAMETERS, Params, changed_names, make_params, names_stored_as
from hornbeam.params.parsing import parse_value
from hornbeam.runtime.records import replaced
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool

_STRUCTURE = names_stored_as("field")  # the model file has fields of its own for these
_PASSING = names_stored_as("none")  # these concern one run: without them, equal models are equal files
_STORED = PARAMETERS.keys() - _STRUCTURE - _PASSING

_DEFAULT_BASE_SCORE = 0.5


def blank(params: Params, schema: Schema, targets: Targets | None = None) -> Snapshot:
    """A model without rounds. If the schema has no features, it only serves to hold the parameters."""
    objective = make_objective(params)
    if not schema.n_features:
        model = Model(schema=schema, base_score=np.full(1, _DEFAULT_BASE_SCORE, np.float32))
        return Snapshot(model, params, objective)
    n_outputs = objective.n_outputs(targets or Targets(0))
    zeros = np.zeros((schema.n_features + 1, n_outputs), np.float32) if params.booster == "gblinear" else None
    model = Model(
        schema=schema,
        base_score=_given_base_score(params, n_outputs),
        forest=Forest(params.num_parallel_tree),
        linear=None if zeros is None else LinearWeights(zeros[:-1], zeros[-1]),
        num_class=params.num_class,
        num_target=n_outputs if params.num_class <= 1 else 1,
        boost_from_average=params.boost_from_average and params.base_score is None,
        objective=objective.name,
    )
    return Snapshot(model, params, objective)


def empty() -> Snapshot:
    return blank(make_params(), Schema.from_xgboost(0))


def _given_base_score(params: Params, n_outputs: int) -> F32:
    scores = np.array(params.base_score or [_DEFAULT_BASE_SCORE], np.float32)
    if len(scores) not in (1, n_outputs):
        raise XGBoostError(f"Invalid `base_score`: it has {len(scores)} values for {n_outputs} outputs.")
    return np.repeat(scores, n_outputs // len(scores))


def _reshaped(snapshot: Snapshot, params: Params, schema: Schema, targets: Targets) -> Snapshot:
    """A blank model under new parameters or features. It keeps the classes, and any fixed intercept."""
    before, fresh = snapshot.model, blank(params, schema, targets)
    if (
        params.base_score is None
        and not before.boost_from_average
        and before.n_outputs == fresh.model.n_outputs
    ):
        fresh = fresh.changed(base_score=before.base_score, boost_from_average=False)
    return fresh.changed(
        classes=before.classes, parameters=before.parameters, has_custom_objective=before.has_custom_objective
    )


def started(snapshot: Snapshot, dataset: Dataset, thread_pool: ThreadPool, is_custom: bool) -> Snapshot:
    """The model that the first round builds on: it has the data's schema, and an intercept."""
    schema, names, targets = dataset.schema, snapshot.model.schema.names, dataset.targets
    if not schema.n_features:
        raise XGBoostError("0 feature is supplied: the training data has no columns.")
    if snapshot.params.num_feature not in (0, schema.n_features):
        raise XGBoostError(
            f"Number of columns does not match: num_feature is {snapshot.params.num_feature}, but the data "
            f"has {schema.n_features}."
        )
    if names and not schema.names and len(names) == schema.n_features:
        schema = schema.with_names(names)
    snapshot = _reshaped(snapshot, snapshot.params, schema, targets)
    model, objective = snapshot.model, snapshot.objective
    if not dataset.total_rows:
        return snapshot
    if not is_custom:
        objective.check(targets)
    if targets.base_margin is not None and not model.boost_from_average:
        return snapshot.changed(trained_with_base_margin=True)
    if targets.base_margin is not None:
        # Rows scored without a margin then start from zero, also where XGBoost reads the file.
        zeros = np.zeros(model.n_outputs, np.float32)
        neutral = objective.link.apply(zeros[None])[0] if objective.to_margin(zeros).any() else zeros
        return snapshot.changed(base_score=neutral, trained_with_base_margin=True)
    if is_custom or not model.boost_from_average:
        return snapshot
    return snapshot.changed(base_score=objective.estimate_base_score(targets, thread_pool))


def retuned(snapshot: Snapshot, params: Params) -> Snapshot:
    """The same rounds under other parameters. It raises if the rounds cannot be read under them."""
    model, objective, changed = snapshot.model, snapshot.objective, changed_names(snapshot.params, params)
    if changed <= {"learning_rate", "nthread", "verbosity"}:
        return snapshot.with_params(params)
    if not model.n_rounds:
        schema = (
            model.schema
            if model.n_features or not params.num_feature
            else Schema.from_xgboost(params.num_feature)
        )
        return _reshaped(snapshot, params, schema, Targets(0, np.empty((model.num_target, 0), np.float32)))
    if (params.booster == "gblinear") != (model.linear is not None):
        raise XGBoostError(f"booster cannot become {params.booster!r} once the model has been trained.")
    if "num_class" in changed and max(params.num_class, 1) != model.n_outputs:
        raise XGBoostError(
            f"num_class cannot be {params.num_class}: the model has {model.n_outputs} outputs."
        )
    objective = make_objective(params, None if "objective" in changed else objective.to_block())
    if type(objective.link) is not type(snapshot.objective.link) and "objective" in changed:
        raise conflict("objective", objective.name, model.objective)
    model = replace(model, objective=objective.name)
    if "base_score" in changed:
        scores = _given_base_score(params, model.n_outputs)
        model = replace(model, base_score=scores, boost_from_average=False)
    return Snapshot(
        model, params, objective, None if changed & {"objective", "base_score"} else snapshot.lineage
    )


def _for_growing_again(params: Params) -> Params:
    """Drop `process_type="update"`, which lasts one run. A copy of the result goes on by adding trees."""
    if params.process_type != "update":
        return params
    return replaced(
        params, process_type="default", updater=(), given=params.given - {"process_type", "updater"}
    )


def for_saving(snapshot: Snapshot, attributes: dict[str, str]) -> Model:
    """The model with the attributes, and with the parameters that its file keeps."""
    params = _for_growing_again(snapshot.params)
    kept = {name: getattr(params, name) for name in sorted(params.given & _STORED)}
    block = snapshot.objective.to_block()
    return replaced(snapshot.model, parameters=kept, objective_block=block, attributes=attributes)


def usual_values(objective: str, is_linear: bool) -> dict[str, float]:
    """What XGBoost writes for the parameters whose default depends on others."""
    usual = {"reg_lambda": float(not is_linear), "min_child_weight": 1.0}
    usual["max_delta_step"] = 0.7 if objective == "count:poisson" else 0.0
    return usual | {"learning_rate": 0.5} if is_linear else usual


def loaded(model: Model, previous: Snapshot | None = None) -> Snapshot:
    """A model from a file, with its parameters. Those set on `previous` win, unless they define the model."""
    stored, chosen = _stored_parameters(model), _chosen_parameters(previous) if previous else {}
    texts = parameters_in_block(model.objective, model.objective_block)
    in_block = {name: parse_value(name, name, text) for name, text in texts.items()}
    usual = usual_values(model.objective, model.linear is not None)

    def is_default(name: str, value: Any) -> bool:
        if name in usual:
            return bool(value == usual[name] or np.float32(value) == np.float32(usual[name]))
        return bool(value == PARAMETERS[name].default)

    values = (
        {name: value for name, value in in_block.items() if not is_default(name, value)}
        | stored  # to full precision, unlike the block
        | {name: value for name, value in chosen.items() if name not in in_block}
    )
    if model.forest.n_trees and model.forest.flat.has_vectors[-1]:
        values["multi_strategy"] = "multi_output_tree"
    params = make_params(
        values,
        booster="gbtree" if model.linear is None else "gblinear",
        objective=model.objective,
        num_class=model.num_class,
        num_target=model.num_target,
        num_parallel_tree=model.forest.num_parallel_tree,
    )
    return restored(model, params)


def restored(model: Model, params: Params) -> Snapshot:
    """A model from a pickle, which holds all of its parameters."""
    return Snapshot(model, _for_growing_again(params), make_objective(params, model.objective_block))


def detached(snapshot: Snapshot) -> Snapshot:
    """A copy with an objective of its own, since some objectives learn as they train."""
    params = _for_growing_again(snapshot.params)
    return Snapshot(snapshot.model, params, make_objective(params, snapshot.objective.to_block()))


def _stored_parameters(model: Model) -> dict[str, Any]:
    """The parameters in a model's file, not yet checked, without any that a later version added."""
    return {name: value for name, value in model.parameters.items() if name in _STORED and value is not None}


def _chosen_parameters(snapshot: Snapshot) -> dict[str, Any]:
    """The parameters that were set rather than loaded, but for those that define a model."""
    inherited = make_params(_stored_parameters(snapshot.model)).as_given()
    return {
        name: value
        for name, value in snapshot.params.as_given().items()
        if inherited.get(name) != value and name not in _STRUCTURE and name != "multi_strategy"
    }
