"""Losses to minimise. Importing a module of objectives registers them."""

from collections.abc import Mapping
from typing import Any

from hornbeam.errors import XGBoostError
from hornbeam.objectives import aft, binary, cox, multiclass, normal, quantiles, ranking, regression, robust  # noqa: F401
from hornbeam.objectives.base import OBJECTIVES, LearningTask, Objective
from hornbeam.objectives.imported import IMPORTED_OBJECTIVES
from hornbeam.params import Params
from hornbeam.params.other_libraries import objective_advice

__all__ = [
    "OBJECTIVES",
    "LearningTask",
    "Objective",
    "make_objective",
    "objective_class",
    "parameters_in_block",
]

_OLD_NAMES = {"reg:linear": "reg:squarederror"}


def objective_class(name: str) -> type[Objective]:
    """The objective of this name, whose class attributes, such as `task`, say what it is for."""
    found = OBJECTIVES.get(_OLD_NAMES.get(name, name)) or IMPORTED_OBJECTIVES.get(name)
    if found is None:
        raise XGBoostError(
            f"Unknown objective function: `{name}`.{objective_advice(name)} "
            f"Choose from {', '.join(sorted(OBJECTIVES))}."
        )
    return found


def make_objective(params: Params, block: Mapping[str, Any] | None = None) -> Objective:
    """The objective that `params` names. `block` is an earlier `to_block()`, to carry on from."""
    objective = objective_class(params.objective)(params)
    if block:
        objective.restore(block)
    return objective


def parameters_in_block(name: str, block: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that a model file holds for its objective, not yet checked."""
    return objective_class(name).parameters_in(block)
