"""What was trained, as far as the model records it. What it does not record is said to be unknown."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hornbeam.boosting.settings import usual_values
from hornbeam.objectives import parameters_in_block
from hornbeam.params import PARAMETERS, Params, make_params, unused_names
from hornbeam.report.subjects import AutoSubject, BoosterSubject, Subject
from hornbeam.runtime.version import VERSION

_CONSTRAINTS = ("monotone_constraints", "interaction_constraints")
_MAIN_OF_TREES = (
    *("learning_rate", "max_depth", "min_child_weight", "gamma", "reg_lambda", "reg_alpha"),
    *("subsample", "colsample_bytree", "max_bin", "seed"),
)
_MAIN_OF_LINEAR = ("learning_rate", "reg_lambda", "reg_alpha")
_OF_ESTIMATORS = ("class_weight", "early_stopping_rounds", "validation_fraction", "time_limit")
_LONGEST_VALUE = 200  # characters
_MOST_GROUPS = 20


@dataclass
class Description:
    """Each value is text, a list of names, or None where the model does not record it."""

    facts: dict[str, Any] = field(default_factory=dict)
    constraints: dict[str, list[str]] | None = None
    parameters: dict[str, str] = field(default_factory=dict)  # those that were set
    defaults: dict[str, str] = field(default_factory=dict)  # the main ones that were not
    has_all_parameters: bool = True
    is_from_xgboost: bool = False
    members: list[dict[str, Any]] = field(default_factory=list)  # of an Auto estimator's blend


def format_time(seconds: float) -> str:
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y-%m-%d %H:%M} UTC"


def name_of_target(y: Any) -> str | None:
    """The name of a series, or those of a frame's columns."""
    names = getattr(y, "column_names", None) if hasattr(y, "num_rows") else getattr(y, "columns", None)
    if hasattr(y, "dtype") or names is None:
        names = [getattr(y, "name", None)]
    return ", ".join(each for each in names if isinstance(each, str)) or None


def describe(subject: Subject, target: str | None) -> Description:
    learner = subject.booster.learner
    model, record = learner.model, learner.record
    description = _of_auto(subject) if isinstance(subject, AutoSubject) else _of_booster(subject)
    facts = description.facts
    facts["Target"] = target
    if subject.classes is not None and model.num_target <= 1:
        facts["Classes"] = [str(each) for each in subject.classes]
    facts["Objective"] = "A custom function" if model.has_custom_objective else model.objective
    if model.trained_with_base_margin:
        facts["Objective"] += ", with an offset for each row"
    facts["Model"] = f"{type(subject.model).__name__}: {_size(subject)}"
    facts["Columns"] = list(subject.schema.names or ()) or f"{subject.schema.n_features:,}, without names"
    facts["Training rows"] = record and f"{record.n_rows:,}{' with weights' * record.has_weights}"
    if record and record.has_earlier_rows:
        facts["Training rows"] += ", in the latest run, which added to a model trained earlier"
    elif record and isinstance(subject, AutoSubject):
        facts["Training rows"] += ", including any held out for validation"
    facts["Trained with"] = record and f"hornbeam {record.version}"
    facts["Date trained"] = format_time(record.started_at) if record and record.started_at else None
    facts["Report made"] = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d}, with hornbeam {VERSION}"
    return description


def _size(subject: Subject) -> str:
    model = subject.booster.learner.model
    if model.linear:
        return f"a linear model, after {_count(model.n_rounds, 'round')}"
    size = _count(model.forest.n_trees, "tree")
    if not isinstance(subject, BoosterSubject):
        return size
    size += f" in {_count(model.n_rounds, 'round')}"
    if subject.rounds_used < model.n_rounds:
        size += f", of which it predicts with the first {subject.rounds_used:,}"
    return size


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _of_booster(subject: Subject) -> Description:
    learner = subject.booster.learner
    model, record = learner.model, learner.record
    # Neither XGBoost nor an importer records which values were seen and also estimates the intercept.
    is_complete = record is not None or (model.schema.seen is not None and model.boost_from_average)
    if is_complete:
        params = (record and record.params) or learner.params
    else:
        stored = {name: each for name, each in model.parameters.items() if name in PARAMETERS}
        in_block = parameters_in_block(model.objective, learner.objective.to_block())
        params = make_params(in_block | stored, objective=model.objective)
    unused, given = set(unused_names(params)), params.as_given()
    chosen = {
        name: given[name]
        for name, each in PARAMETERS.items()
        if name in given.keys() - unused - set(_CONSTRAINTS)
        and (each.storage == "parameters" or name in ("base_score", "eval_metric"))
    }
    if model.forest.num_parallel_tree > 1:
        chosen["num_parallel_tree"] = model.forest.num_parallel_tree
    constraints = _constraints(subject, params)
    if not is_complete:
        return Description(
            constraints=constraints or None,
            parameters=_as_text(chosen),
            has_all_parameters=False,
            is_from_xgboost=model.schema.seen is None,
        )
    chosen |= {name: getattr(subject.model, name, None) for name in _OF_ESTIMATORS}
    objective, usual = learner.objective, usual_values(model.objective, model.linear is not None)
    main = (*objective.block_parameters, *(_MAIN_OF_LINEAR if model.linear else _MAIN_OF_TREES))
    defaults = {
        name: usual.get(
            name, getattr(objective.params if name in objective.block_parameters else params, name)
        )
        for name in main
        if name not in chosen and PARAMETERS[name].storage == "parameters"
    }
    return Description(constraints=constraints, parameters=_as_text(chosen), defaults=_as_text(defaults))


def _of_auto(subject: AutoSubject) -> Description:
    settings, record = subject.model.get_params(deep=False), subject.booster.learner.record
    params = make_params({name: settings.pop(name, None) for name in _CONSTRAINTS})
    hidden = {"objective", "n_jobs", "progress_bar"}
    if not (record and record.started_at):  # a file does not keep the seed, so this may be only the default
        hidden.add("random_state")
    if not record:  # the model is older than these settings
        hidden |= {"effort", "generate_features"}
    members = [
        {name: each.pop(name) for name in ("name", "weight", "rounds")} | {"parameters": _as_text(each)}
        for each in subject.model.members_
        if each["weight"]
    ]
    chosen = {name: each for name, each in settings.items() if name not in hidden}
    return Description(
        constraints=_constraints(subject, params), parameters=_as_text(chosen), members=members
    )


def _constraints(subject: Subject, params: Params) -> dict[str, list[str]]:
    def name_of(column: int | str) -> str:
        is_known = not isinstance(column, str) and column < subject.schema.n_features
        return subject.column_name(int(column)) if is_known else str(column)

    monotone, groups = params.monotone_constraints or (), params.interaction_constraints or ()
    signs = monotone.items() if isinstance(monotone, Mapping) else list(enumerate(monotone))
    found = {
        f"Monotone {way} in": [name_of(column) for column, sign in signs if sign == wanted]
        for way, wanted in (("increasing", 1), ("decreasing", -1))
    }
    for number, group in enumerate(groups[:_MOST_GROUPS], 1):
        found[f"May interact, group {number} of {len(groups):,}"] = [name_of(each) for each in group]
    return {label: names for label, names in found.items() if names}


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    def text(value: Any) -> str:
        if isinstance(value, float | np.floating):
            return f"{value:.6g}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(text, value[:_LONGEST_VALUE]))}]"
        return str(value)

    texts = {name: text(each) for name, each in values.items() if each is not None}
    return {
        name: each[:_LONGEST_VALUE] + "\N{HORIZONTAL ELLIPSIS}" * (len(each) > _LONGEST_VALUE)
        for name, each in texts.items()
    }
