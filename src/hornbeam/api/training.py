"""The training loop."""

import os
import warnings
from collections.abc import MutableMapping, Sequence
from typing import Any

from hornbeam.api.booster import Booster, require_matrix
from hornbeam.api.callbacks import CallbackContainer, TrainingCallback
from hornbeam.api.custom_objective import CustomObjective
from hornbeam.api.history import CustomMetric
from hornbeam.api.loop import run_rounds, with_standard_callbacks
from hornbeam.api.matrix import DMatrix
from hornbeam.api.quantile_matrix import QuantileDMatrix
from hornbeam.api.signatures import keywords_by_position
from hornbeam.params import RawParams
from hornbeam.runtime.config import config_context


@keywords_by_position
def train(
    params: RawParams,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: MutableMapping[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: str | os.PathLike[str] | Booster | bytearray | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Boost for `num_boost_round` rounds, from nothing or on top of a copy of `xgb_model`.

    `evals` are (matrix, name) pairs, scored after each round into `evals_result` and logged every
    `verbose_eval` rounds. Training stops once the last metric of the last pair has not improved for
    `early_stopping_rounds` rounds; every round is kept, and `best_iteration` names the best.

    `obj(margins, dtrain)` returns a gradient and a Hessian. `custom_metric(predictions, matrix)` returns
    (name, value) or a list of them, and is given margins if `obj` is set.
    """
    require_matrix(dtrain, "dtrain")
    evals = list(evals or ())
    check_evals(evals, dtrain, DMatrix, QuantileDMatrix)
    booster = Booster(params, [dtrain, *(matrix for matrix, _ in evals)], xgb_model)
    if num_boost_round > 0:
        booster.set_attr(best_iteration=None, best_score=None)  # they would hide the new rounds
    container = CallbackContainer(
        with_standard_callbacks(callbacks, verbose_eval if evals else False, early_stopping_rounds, maximize),
        metric=custom_metric,
        output_margin=callable(obj),
    )
    try:
        with config_context(verbosity=booster.learner.params.verbosity):
            result = run_rounds(booster, container, num_boost_round, dtrain, evals, obj)
    finally:
        booster.reset()
        if evals_result is not None:
            evals_result.update(container.history)
    result.learner.stage_seconds = booster.stage_seconds
    return result.reset()


def check_evals(evals: Sequence[tuple[Any, str]], dtrain: Any, matrix_class: Any, binned_class: Any) -> None:
    for pair in evals:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], matrix_class):
            raise TypeError(
                f"Invalid type for the `evals`: it takes pairs of a {matrix_class.__name__} and its name."
            )
        if isinstance(pair[0], binned_class) and pair[0] is not dtrain and pair[0].ref is None:
            raise ValueError(
                f"Training dataset should be used as a reference for a `{binned_class.__name__}` in `evals`: "
                "build it with ref=dtrain."
            )
    names = [name for _, name in evals]
    if len(set(names)) < len(names):
        warnings.warn(f"Sets in `evals` that share a name share one list of scores: {names}.", stacklevel=4)
