"""Ready-made callbacks: code that runs between boosting rounds."""

import math
import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from hornbeam.api.history import EvalsLog, Score, is_maximised
from hornbeam.api.hooks import CallbackContainer, TrainingCallback
from hornbeam.api.progress import Deadline, ProgressLine
from hornbeam.api.signatures import keywords_by_position
from hornbeam.errors import XGBoostError
from hornbeam.runtime.files import write_atomically

__all__ = [
    "CallbackContainer",
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "ProgressBar",
    "TimeLimit",
    "TrainingCallback",
    "TrainingCheckPoint",
]


class LearningRateScheduler(TrainingCallback):
    """After round `epoch`, set the learning rate to `learning_rates[epoch]` or `learning_rates(epoch)`."""

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if callable(learning_rates):
            self.learning_rates = learning_rates
        elif hasattr(learning_rates, "__getitem__"):
            self.learning_rates = learning_rates.__getitem__
        else:
            raise TypeError(
                f"Invalid learning rates: expected a callable or a sequence, not {learning_rates!r}."
            )

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        model.set_param("learning_rate", self.learning_rates(epoch))
        return False


class EarlyStopping(TrainingCallback):
    """Stop after `rounds` rounds in a row fail to beat the best score by more than `min_delta`.

    It watches the last metric of the last validation set, unless others are named, and sets the model's
    `best_iteration` and `best_score`. With `maximize` unset, the metric decides the direction. `save_best`
    drops the rounds after the best. Each training run starts afresh.
    """

    @keywords_by_position
    def __init__(
        self,
        *,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        if not min_delta >= 0:
            raise ValueError(f"min_delta must be greater or equal to 0, not {min_delta}.")
        self.data, self.metric_name = data_name, metric_name
        self.rounds, self.maximize, self.save_best, self._min_delta = rounds, maximize, save_best, min_delta
        self._start(0)

    def _start(self, starting_round: int) -> None:
        self.starting_round, self.current_rounds = starting_round, 0
        self.stopping_history: EvalsLog = {}
        self.best_scores: EvalsLog = {}
        self._watched: tuple[str, str, int] | None = None  # data, metric, and 1 or -1 for the better way
        self._best = math.nan

    def before_training(self, model: Any) -> Any:
        if self.save_best and hasattr(model, "cvfolds"):
            raise ValueError(
                "`save_best` is not applicable to the `cv` function, whose early stopping cuts every fold."
            )
        self._start(model.num_boosted_rounds())
        return model

    def _choose(self, evals_log: EvalsLog) -> tuple[str, str, int]:
        if not evals_log:
            raise ValueError("Must have at least 1 validation dataset for early stopping, and a metric.")
        data = self.data or next(reversed(evals_log))
        if data not in evals_log:
            raise ValueError(f"No dataset named: {data}. There are {', '.join(evals_log)}.")
        metric = self.metric_name or next(reversed(evals_log[data]))
        if metric not in evals_log[data]:
            raise ValueError(f"No metric named: {metric}. There are {', '.join(evals_log[data])}.")
        self.stopping_history, self.best_scores = {data: {metric: []}}, {data: {metric: []}}
        maximize = is_maximised(evals_log, data, metric) if self.maximize is None else self.maximize
        return data, metric, 1 if maximize else -1

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        data, metric, sign = self._watched = self._watched or self._choose(evals_log)
        score = evals_log[data][metric][-1]
        value = _mean(score)
        if math.isnan(value):
            raise XGBoostError(
                f"Early stopping cannot compare rounds: {data}-{metric} is NaN in round {epoch}."
            )
        self.stopping_history[data][metric].append(score)
        if math.isnan(self._best) or sign * value - self._min_delta > sign * self._best:
            self._best, self.current_rounds = value, 0
            self.best_scores[data][metric].append(score)
            model.set_attr(best_score=value, best_iteration=epoch + self.starting_round)
        else:
            self.current_rounds += 1
        return self.current_rounds >= max(self.rounds, 1)

    def after_training(self, model: Any) -> Any:
        if not self.save_best or math.isnan(self._best):
            return model
        try:
            best = model[: model.best_iteration + 1]
        except XGBoostError as error:
            raise XGBoostError("`save_best` is not applicable to the current booster.") from error
        best.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return best


class TimeLimit(TrainingCallback):
    """Start no round once `seconds` have passed since training began. The first round always runs."""

    def __init__(self, seconds: float | Deadline) -> None:
        self.seconds = seconds
        self._deadline = self._start()  # a bad limit is refused here

    def _start(self) -> Deadline:
        return self.seconds if isinstance(self.seconds, Deadline) else Deadline(self.seconds)

    def before_training(self, model: Any) -> Any:
        self._deadline = self._start()
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        return epoch > 0 and not self._deadline.remaining


class ProgressBar(TrainingCallback):
    """Show the round out of `rounds`, the latest score and the time left, on a terminal or in a notebook.

    List it first: it makes room for what later callbacks print, unless `makes_room` is off. Without
    validation sets it shows the metric of `training`, if given. `close` takes the bar away after an error.
    """

    def __init__(
        self, rounds: int, deadline: Deadline | None = None, training: Any = None, makes_room: bool = True
    ) -> None:
        self.rounds, self._deadline, self._training, self._makes_room = rounds, deadline, training, makes_room
        self._line = ProgressLine(enabled=False)

    def close(self) -> None:
        self._line.close()

    def before_training(self, model: Any) -> Any:
        self._line = ProgressLine(deadline=self._deadline)
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch == 1:
            self._line.note(1 / self.rounds)  # the first round also prepares the data
        if epoch and self._line.is_due:
            self._line.update(epoch / self.rounds, f"{epoch}/{self.rounds}{self._score(model, evals_log)}")
        elif self._makes_room:
            self._line.restore()
        return False

    def _score(self, model: Any, evals_log: EvalsLog) -> str:
        scores = _latest_scores(evals_log)
        if not scores and self._training is not None:
            try:
                scores = model._scores([(self._training, "train")])
            except XGBoostError:  # some objectives take labels that their metric refuses
                self._training = None
        return "".join(f"  {data}-{name} {_mean(score):.5g}" for data, name, score in scores[-1:])

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if self._makes_room:
            self._line.hide()
        return False

    def after_training(self, model: Any) -> Any:
        self.close()
        return model


def _latest_scores(evals_log: EvalsLog) -> list[Score]:
    return [(data, name, log[-1]) for data, logs in evals_log.items() for name, log in logs.items()]


def _mean(score: Any) -> float:
    return score[0] if isinstance(score, tuple) else score


def _print_line(message: str) -> None:
    print(message.strip(), flush=True)


class EvaluationMonitor(TrainingCallback):
    """Log the scores every `period` rounds, and those of the last round. Only `rank` 0 exists and logs."""

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] = _print_line,
    ) -> None:
        if period <= 0:
            raise ValueError(f"period must be positive, not {period}.")
        self.printer_rank, self.period, self.show_stdv, self._logger = rank, period, show_stdv, logger
        self._unlogged: tuple[int, list[Score]] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if evals_log and self.printer_rank == 0:
            self._unlogged = epoch, _latest_scores(evals_log)
            if epoch % self.period == 0:
                self._flush()
        return False

    def after_training(self, model: Any) -> Any:
        self._flush()
        return model

    def _flush(self) -> None:
        if self._unlogged:
            (epoch, scores), self._unlogged = self._unlogged, None
            parts = "".join(f"\t{data}-{name}:{self._format(score)}" for data, name, score in scores)
            self._logger(f"[{epoch}]{parts}\n")

    def _format(self, score: Any) -> str:
        if not isinstance(score, tuple):
            return f"{score:.5f}"
        return f"{score[0]:.5f}+{score[1]:.5f}" if self.show_stdv else f"{score[0]:.5f}"


class TrainingCheckPoint(TrainingCallback):
    """Save `<directory>/<name>_<round>.ubj`, or `.pkl`, every `interval` rounds, whole or not at all."""

    default_format = "ubj"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        if interval <= 0:
            raise ValueError(f"interval must be positive, not {interval}.")
        self._path, self._name, self._as_pickle = os.fspath(directory), name, as_pickle
        self._iterations, self._start = interval, 0

    def before_training(self, model: Any) -> Any:
        if hasattr(model, "cvfolds") and not self._as_pickle:
            raise ValueError("`TrainingCheckPoint` cannot write the folds of `cv` to one model file.")
        os.makedirs(self._path, exist_ok=True)  # now, rather than failing a hundred rounds in
        self._start = model.num_boosted_rounds()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch and epoch % self._iterations == 0:
            stem = os.path.join(self._path, f"{self._name}_{epoch + self._start}")
            if self._as_pickle:
                write_atomically(f"{stem}.pkl", pickle.dumps(model))
            else:
                model.save_model(f"{stem}.{self.default_format}")
        return False
