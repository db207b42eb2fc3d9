"""To be removed once dask/ uses `TrainingRun`."""

from collections.abc import Callable, Sequence
from typing import Any

from hornbeam.api.callbacks import CallbackContainer, EarlyStopping, EvaluationMonitor, TrainingCallback
from hornbeam.errors import XGBoostError


def with_standard_callbacks(
    callbacks: Sequence[TrainingCallback] | None,
    verbose_eval: bool | int | None,
    early_stopping_rounds: int | None,
    maximize: bool | None,
    show_stdv: bool = False,
) -> list[TrainingCallback]:
    listed = list(callbacks or ())
    if verbose_eval:
        listed.append(EvaluationMonitor(period=int(verbose_eval), show_stdv=show_stdv))
    if early_stopping_rounds:
        if early_stopping_rounds < 0:
            raise XGBoostError(f"early_stopping_rounds cannot be negative, but is {early_stopping_rounds}.")
        listed.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    return listed


def run_rounds(
    model: Any,
    container: CallbackContainer,
    num_boost_round: int,
    dtrain: Any,
    evals: Any,
    obj: Any,
    update: Callable[[Any, int], None] | None = None,
) -> Any:
    """`update(model, epoch)`, if given, adds each round in place of the model's own method."""
    if num_boost_round < 0:
        raise XGBoostError(f"num_boost_round cannot be negative, but is {num_boost_round}.")
    container.score = container._score  # type: ignore
    container.prefers_higher = lambda model, evals, *names: container._prober(model, evals)(*names)  # type: ignore
    model = container.before_training(model)
    is_watched = bool(container.callbacks or evals or container.is_cv)
    try:
        for epoch in range(num_boost_round):
            if is_watched and container.before_iteration(model, epoch, dtrain, evals):
                break
            if update is None:
                model.update(dtrain, epoch, obj)
            else:
                update(model, epoch)
            if is_watched and container.after_iteration(model, epoch, dtrain, evals):
                break
    finally:
        container.history.probe = None  # it holds the data, and a callback may keep the history
    return container.after_training(model)
