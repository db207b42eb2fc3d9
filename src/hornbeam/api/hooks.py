"""What a callback is, and what calls it. `hornbeam.callback` has the ready-made ones."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from hornbeam.api.history import CustomMetric, EvalsLog, History, Score, prefers_higher

_HOOKS = ("before_training", "after_training", "before_iteration", "after_iteration")


class TrainingCallback:
    """Override any of the four hooks. `model` is the booster, or in `cv` an object that holds every fold's.

    `evals_log[data name][metric name]` lists the scores so far; in `cv` each is (mean, deviation).
    """

    EvalsLog: TypeAlias = EvalsLog

    def __init__(self) -> None:
        pass

    def before_training(self, model: Any) -> Any:
        """Return the model to train."""
        return model

    def after_training(self, model: Any) -> Any:
        """Return the model to hand back."""
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Return True to stop."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Return True to stop."""
        return False


class CallbackContainer:
    """Scores each round into `history`, and runs the callbacks in order until one says stop."""

    def __init__(
        self,
        callbacks: Sequence[TrainingCallback],
        metric: CustomMetric | None = None,
        output_margin: bool = True,
        is_cv: bool = False,
    ) -> None:
        self.callbacks = list({id(callback): callback for callback in callbacks}.values())
        if not all(hasattr(callback, hook) for callback in self.callbacks for hook in _HOOKS) or any(
            isinstance(callback, type) for callback in self.callbacks
        ):
            raise TypeError("Each callback must be an instance of `TrainingCallback`.")
        if metric is not None and not callable(metric):
            raise TypeError("A custom metric must be callable. Name built-in metrics in `eval_metric`.")
        self.metric, self.is_cv = metric, is_cv
        self.history = History()
        self.has_stopped = False
        self._output_margin = output_margin

    def before_training(self, model: Any) -> Any:
        return self._pass_along("before_training", model)

    def after_training(self, model: Any) -> Any:
        return self._pass_along("after_training", model)

    def _pass_along(self, hook: str, model: Any) -> Any:
        for callback in self.callbacks:
            model = getattr(callback, hook)(model=model)
            if not hasattr(model, "num_boosted_rounds"):
                raise TypeError(f"{type(callback).__name__}.{hook} should return the model.")
        return model

    def before_iteration(self, model: Any, epoch: int, dtrain: Any, evals: Any) -> bool:
        return self._ask("before_iteration", model, epoch)

    def after_iteration(self, model: Any, epoch: int, dtrain: Any, evals: Any) -> bool:
        if evals or self.is_cv:
            self.history.record(self._score(model, evals))
            if self.history.probe is None:
                fold = model.cvfolds[0] if self.is_cv else None
                self.history.probe = self._prober(*((fold.bst, fold.watchlist) if fold else (model, evals)))
        return self._ask("after_iteration", model, epoch)

    def _ask(self, hook: str, model: Any, epoch: int) -> bool:
        for callback in self.callbacks:
            if getattr(callback, hook)(model, epoch, self.history):
                self.has_stopped = True
                return True
        return False

    def _score(self, model: Any, evals: Any) -> list[Score]:
        return model._scores(evals, self.metric, self._output_margin)

    def _prober(self, booster: Any, evals: Any) -> Callable[[str, str], bool | None]:
        def probe(data_name: str, metric_name: str) -> bool | None:
            for built_in in booster._session.metrics(booster._snapshot):
                if built_in.name == metric_name:
                    return built_in.maximize
            matrix = next((matrix for matrix, name in evals if name == data_name), None)
            if matrix is None or self.metric is None:
                return None
            shape = booster.predict(matrix, output_margin=self._output_margin, validate_features=False).shape
            return prefers_higher(self.metric, metric_name, matrix, shape, booster._snapshot.objective)

        return probe
