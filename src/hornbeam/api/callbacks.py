"""Callbacks, which run between boosting rounds, and the container that scores each round and calls them."""

import math
import os
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from hornbeam.api.booster import Booster, evaluate
from hornbeam.api.interop import real_xgboost_hint
from hornbeam.api.progress import Deadline, ProgressLine
from hornbeam.api.signatures import keywords_by_position
from hornbeam.boosting.custom import CustomMetric, Score, prefers_higher
from hornbeam.errors import XGBoostError
from hornbeam.runtime import membership
from hornbeam.runtime.files import write_atomically

EvalsLog = dict[str, dict[str, list[Any]]]

_HOOKS = ("before_training", "after_training", "before_iteration", "after_iteration")
# What a callback raises when it takes our booster for some other object.
_TYPE_MISTAKES = (AssertionError, AttributeError, IndexError, TypeError)


class TrainingCallback:
    """The base class of callbacks. Override any of its four hooks.

    The hooks get the `Booster` as `model`. In `cv` they get an object whose `cvfolds` lists every fold.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> class StopAtRound(xgb.callback.TrainingCallback):
    ...     def after_iteration(self, model, epoch, evals_log):
    ...         return epoch == 2
    >>> dtrain = xgb.DMatrix([[0], [1], [2], [3]], [0, 1, 2, 3])
    >>> xgb.train({}, dtrain, 100, callbacks=[StopAtRound()]).num_boosted_rounds()
    3
    """

    __module__ = "hornbeam.callback"
    EvalsLog: TypeAlias = EvalsLog

    def __init__(self) -> None:
        pass

    def before_training(self, model: Any) -> Any:
        """Run once, before the first round.

        Parameters
        ----------
        model : Booster
            The model that is about to be trained.

        Returns
        -------
        Booster
            The model to train, which is usually `model`.
        """
        return model

    def after_training(self, model: Any) -> Any:
        """Run once, after the last round. It does not run if training raises.

        Parameters
        ----------
        model : Booster
            The trained model.

        Returns
        -------
        Booster
            The model for `train` to return, which is usually `model`.
        """
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Run before each round.

        Parameters
        ----------
        model : Booster
            The model so far.
        epoch : int
            The round's number within this run, from 0.
        evals_log : dict
            The scores so far: `evals_log[data name][metric name]` has one for each round. In `cv`, a score
            is a pair of the mean and the standard deviation over the folds.

        Returns
        -------
        bool
            True to stop training without this round.
        """
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Run after each round has been added and scored.

        Parameters
        ----------
        model : Booster
            The model so far.
        epoch : int
            The round's number within this run, from 0.
        evals_log : dict
            The scores so far, as in `before_iteration`. The last of each list is this round's.

        Returns
        -------
        bool
            True to stop training. Later callbacks are then not called for this round.
        """
        return False


class History(OrderedDict[str, dict[str, list[Any]]]):
    """The `evals_log` that callbacks get. It also lets early stopping ask which way a metric improves."""

    # Given the names of data and a metric, whether higher is better. None leaves that to the metric's name.
    probe: Callable[[str, str], bool | None] | None = None

    def record(self, scores: Iterable[Score]) -> None:
        for data_name, metric_name, value in scores:
            try:
                self[data_name][metric_name].append(value)
            except KeyError:
                self.setdefault(data_name, OrderedDict())[metric_name] = [value]

    def __reduce__(self) -> Any:
        return OrderedDict, (list(self.items()),)


class CallbackContainer:
    """Scores each round and runs a list of callbacks, in order, for a training loop of your own.

    Parameters
    ----------
    callbacks : sequence of TrainingCallback
        The callbacks. One that is listed twice runs once.
    metric : callable, optional
        A custom metric, as `custom_metric` in `train`.
    output_margin : bool, default=True
        Whether `metric` is given margins rather than predictions.
    is_cv : bool, default=False
        Whether the model is the object that holds the folds of `cv`.

    Attributes
    ----------
    history : dict
        The scores so far, by data name and then by metric name.
    has_stopped : bool
        Whether a callback has asked to stop.
    """

    __module__ = "hornbeam.callback"

    def __init__(
        self,
        callbacks: Sequence[TrainingCallback],
        metric: CustomMetric | None = None,
        output_margin: bool = True,
        is_cv: bool = False,
    ) -> None:
        self.callbacks = list({id(callback): callback for callback in callbacks}.values())
        for callback in self.callbacks:
            if isinstance(callback, type) or not all(hasattr(callback, hook) for hook in _HOOKS):
                raise TypeError("Each callback must be an instance of `TrainingCallback`.")
        if metric is not None and not callable(metric):
            raise TypeError("A custom metric must be callable. Name built-in metrics in `eval_metric`.")
        self.metric, self.is_cv = metric, is_cv
        self.history = History()
        self.has_stopped = False
        self._output_margin = output_margin

    def before_training(self, model: Any) -> Any:
        """Call every callback's `before_training`.

        Parameters
        ----------
        model : Booster
            The model that is about to be trained.

        Returns
        -------
        Booster
            The model to train.
        """
        return self._pass_along("before_training", model)

    def after_training(self, model: Any) -> Any:
        """Call every callback's `after_training`. Dropout and gblinear first go back to the best round.

        Parameters
        ----------
        model : Booster
            The trained model.

        Returns
        -------
        Booster
            The model to keep.
        """
        self.restore_best(model)
        return self._pass_along("after_training", model)

    def before_iteration(self, model: Any, epoch: int, dtrain: Any, evals: Any) -> bool:
        """Call the callbacks' `before_iteration`.

        Parameters
        ----------
        model : Booster
            The model so far.
        epoch : int
            The round's number, from 0.
        dtrain : DMatrix
            Not used.
        evals : sequence of (DMatrix, str) or None
            Not used.

        Returns
        -------
        bool
            Whether a callback asked to stop.
        """
        return self._ask("before_iteration", model, epoch)

    def after_iteration(self, model: Any, epoch: int, dtrain: Any, evals: Any) -> bool:
        """Add the model's scores to `history`, and call the callbacks' `after_iteration`.

        Parameters
        ----------
        model : Booster
            The model so far.
        epoch : int
            The round's number, from 0.
        dtrain : DMatrix
            Not used.
        evals : sequence of (DMatrix, str) or None
            The evaluation sets and their names.

        Returns
        -------
        bool
            Whether a callback asked to stop.
        """
        if evals or self.is_cv:
            self.history.record(self.score(model, evals))
            if self.history.probe is None:
                first = model.cvfolds[0] if self.is_cv else None
                booster, evals = (first.bst, first.watchlist) if first else (model, evals)
                self.history.probe = partial(self._is_maximised, booster, evals)
        return self._ask("after_iteration", model, epoch)

    def _pass_along(self, hook: str, model: Any) -> Any:
        for callback in self.callbacks:
            try:
                model = getattr(callback, hook)(model=model)
            except _TYPE_MISTAKES as error:
                _blame_if_from_xgboost(callback, error)
                raise
            if not hasattr(model, "num_boosted_rounds"):
                raise TypeError(f"{type(callback).__name__}.{hook} should return the model.")
        return model

    def _ask(self, hook: str, model: Any, epoch: int) -> bool:
        """In a job, all workers stop if any one's callbacks ask to."""
        with membership.in_step() as member:
            stops = self._does_any_stop(hook, model, epoch)
            stops = stops if member is None else member.does_any(f"the callbacks' {hook}", stops)
        self.has_stopped |= stops
        return stops

    def _does_any_stop(self, hook: str, model: Any, epoch: int) -> bool:
        for callback in self.callbacks:
            try:
                if getattr(callback, hook)(model, epoch, self.history):
                    return True
            except _TYPE_MISTAKES as error:
                _blame_if_from_xgboost(callback, error)
                raise
        return False

    def _is_maximised(self, model: Booster, evals: Any, data_name: str, metric_name: str) -> bool | None:
        for built_in in model.learner.metrics:
            if built_in.name == metric_name:
                return built_in.maximize
        return None if self.metric is None else self.prefers_higher(model, evals, data_name, metric_name)

    def restore_best(self, model: Any) -> None:
        """Take a dropout or linear model back to its best round, whose weights later rounds have changed.

        The folds of `cv` go back only if training was stopped, since its table is otherwise kept whole.

        Parameters
        ----------
        model : Booster
            The model that was trained.
        """
        if not self.is_cv:
            model.learner.restore_best()
        elif self.has_stopped:
            for fold in model.cvfolds:
                fold.bst.learner.restore_best()

    def score(self, model: Any, evals: Any) -> list[Score]:
        """Score the latest round. A cluster overrides this.

        Parameters
        ----------
        model : Booster
            The model so far.
        evals : sequence of (DMatrix, str) or None
            The evaluation sets and their names.

        Returns
        -------
        list of tuple
            The data name, metric name and value of each score.
        """
        if self.is_cv:
            return model.evaluate(self.metric, self._output_margin)
        return evaluate(model.learner, evals, self.metric, self._output_margin)

    def prefers_higher(self, model: Booster, evals: Any, data_name: str, metric_name: str) -> bool | None:
        """Find which way the custom metric improves, by calling it on the labels. A cluster overrides this.

        Parameters
        ----------
        model : Booster
            The model so far.
        evals : sequence of (DMatrix, str)
            The evaluation sets and their names.
        data_name : str
            The set on which to call the metric.
        metric_name : str
            One of the names that the metric returns.

        Returns
        -------
        bool or None
            Whether higher is better, or None if the calls told nothing.
        """
        matrix = next((matrix for matrix, name in evals if name == data_name), None)
        if matrix is None or self.metric is None:
            return None
        if (member := membership.among_others()) is not None:
            return member.prefers_higher(model.learner, matrix, self.metric, metric_name, self._output_margin)
        shape = model.learner.metric_input(matrix, self._output_margin).shape
        return prefers_higher(self.metric, metric_name, matrix, shape, model.learner.objective)


def _blame_if_from_xgboost(callback: TrainingCallback, error: Exception) -> None:
    if hint := real_xgboost_hint(callback):
        raise TypeError(
            f"{type(callback).__name__} failed on hornbeam's booster with {error!r}.{hint}"
        ) from error


class LearningRateScheduler(TrainingCallback):
    """Change the learning rate after each round. The first round uses the rate in the parameters.

    Parameters
    ----------
    learning_rates : callable or sequence of float
        The rate to set after round `epoch`, as `learning_rates(epoch)` or `learning_rates[epoch]`.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> decay = xgb.callback.LearningRateScheduler(lambda epoch: 0.3 * 0.99**epoch)
    >>> booster = xgb.train({}, xgb.DMatrix([[0], [1], [2]], [0, 1, 2]), 10, callbacks=[decay])
    """

    __module__ = "hornbeam.callback"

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
    """Stop when a validation score has not improved for some rounds.

    It sets the model's `best_iteration` and `best_score`, and starts afresh in each training run. Dropout and
    gblinear change earlier weights in every round, so such a model always ends at its best round.

    Parameters
    ----------
    rounds : int
        Stop after this many rounds in a row without improvement.
    metric_name : str, optional
        The metric to watch. The default is the last one.
    data_name : str, optional
        The evaluation set to watch. The default is the last one.
    maximize : bool, optional
        Whether higher is better. By default the metric decides: a custom one is tried on the true labels.
    save_best : bool, default=False
        Whether to drop the rounds that follow the best. It cannot be used in `cv`.
    min_delta : float, default=0.0
        A score improves on the best only by beating it by more than this.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> dtrain, dvalid = xgb.DMatrix([[0], [1]], [0, 10]), xgb.DMatrix([[0], [1]], [3, 7])
    >>> stop = xgb.callback.EarlyStopping(rounds=5, save_best=True)
    >>> booster = xgb.train({}, dtrain, 99, evals=[(dvalid, "valid")], callbacks=[stop], verbose_eval=False)
    >>> booster.best_iteration, booster.num_boosted_rounds()
    (2, 3)
    """

    __module__ = "hornbeam.callback"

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
        maximize = _is_maximised(evals_log, data, metric) if self.maximize is None else self.maximize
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
            model.set_attr(best_score=value, best_iteration=model.num_boosted_rounds() - 1)
        else:
            self.current_rounds += 1
        return self.current_rounds >= max(self.rounds, 1)

    def after_training(self, model: Any) -> Any:
        if not self.save_best or math.isnan(self._best):
            return model
        model.learner.restore_best()
        if model.best_iteration == model.num_boosted_rounds() - 1:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return best


def _is_maximised(log: EvalsLog, data_name: str, metric_name: str) -> bool:
    answer = log.probe(data_name, metric_name) if isinstance(log, History) and log.probe else None
    if answer is None:  # XGBoost's rule
        return metric_name.startswith(("auc", "pre", "map", "ndcg")) and not metric_name.startswith("mape")
    return answer


class TimeLimit(TrainingCallback):
    """Start no further round once the time is up. The first round always runs.

    Parameters
    ----------
    seconds : float
        The time allowed, from the start of training.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> limit = xgb.callback.TimeLimit(seconds=60)
    >>> xgb.train({}, xgb.DMatrix([[0], [1], [2]], [0, 1, 2]), 10, callbacks=[limit]).num_boosted_rounds()
    10
    """

    __module__ = "hornbeam.callback"

    def __init__(self, seconds: float | Deadline) -> None:
        self.seconds = seconds
        self._start()  # a bad limit is refused here

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_deadline"}

    def _start(self) -> None:
        self._deadline = self.seconds if isinstance(self.seconds, Deadline) else Deadline(self.seconds)

    def before_training(self, model: Any) -> Any:
        self._start()
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        return epoch > 0 and not self._deadline.remaining


class ProgressBar(TrainingCallback):
    """Show the round, the latest score and the time left, on a terminal or in a notebook.

    Nothing is drawn for a run of under half a second, or if the package `rich` is not installed. List it
    first among the callbacks, so that it can make room for what the others print.

    Parameters
    ----------
    rounds : int
        The number of rounds that fills the bar.
    deadline : Deadline, optional
        The time limit of an estimator's fit, which caps the time left.
    training : DMatrix, optional
        The matrix whose score is shown if there are no evaluation sets.
    makes_room : bool, default=True
        Whether to clear the bar while the later callbacks run.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> bar = xgb.callback.ProgressBar(rounds=10)
    >>> booster = xgb.train({}, xgb.DMatrix([[0], [1], [2]], [0, 1, 2]), 10, callbacks=[bar])
    """

    __module__ = "hornbeam.callback"
    _line = ProgressLine(enabled=False)  # until training starts

    def __init__(
        self, rounds: int, deadline: Deadline | None = None, training: Any = None, makes_room: bool = True
    ) -> None:
        self.rounds, self._deadline, self._training, self._makes_room = rounds, deadline, training, makes_room

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_line"}

    def close(self) -> None:
        """Take the bar away. Call this if training raises, since `after_training` then does not run."""
        self._line.close()

    def before_training(self, model: Any) -> Any:
        self._line = ProgressLine(membership.rank() == 0, self._deadline)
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
        if not scores and self._training is not None and membership.among_others() is None:
            try:
                scores = model.learner.evaluate([(self._training, "train")])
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


class EvaluationMonitor(TrainingCallback):
    """Log the scores every few rounds, and those of the last round.

    Parameters
    ----------
    rank : int, default=0
        The worker that logs, inside a `CommunicatorContext`. Elsewhere, any value but 0 logs nothing.
    period : int, default=1
        The number of rounds from one line to the next.
    show_stdv : bool, default=False
        Whether, in `cv`, each mean is followed by its standard deviation.
    logger : callable, optional
        Takes each line. By default the lines are printed, by the tracker if there is one.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> dtrain, lines = xgb.DMatrix([[0], [1]], [0, 10]), []
    >>> monitor = xgb.callback.EvaluationMonitor(period=4, logger=lines.append)
    >>> booster = xgb.train({}, dtrain, 10, evals=[(dtrain, "all")], callbacks=[monitor], verbose_eval=False)
    >>> [line.split()[0] for line in lines]
    ['[0]', '[4]', '[8]', '[9]']
    """

    __module__ = "hornbeam.callback"

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] | None = None,
    ) -> None:
        if period <= 0:
            raise ValueError(f"period must be positive, not {period}.")
        self.printer_rank, self.period, self.show_stdv, self._logger = rank, period, show_stdv, logger
        self._unlogged: tuple[int, list[Score]] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if evals_log and self.printer_rank == membership.rank():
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
            (self._logger or membership.print_line)(f"[{epoch}]{parts}\n")

    def _format(self, score: Any) -> str:
        if not isinstance(score, tuple):
            return f"{score:.5f}"
        return f"{score[0]:.5f}+{score[1]:.5f}" if self.show_stdv else f"{score[0]:.5f}"


class TrainingCheckPoint(TrainingCallback):
    """Save the model every few rounds, as `<name>_<round>.ubj` or `.pkl`.

    Each file is written whole or not at all. Pass one as `xgb_model` to go on from it. Inside a
    `CommunicatorContext`, only the worker of rank 0 writes.

    Parameters
    ----------
    directory : str or path-like
        The folder for the files. It is created if need be.
    name : str, default="model"
        The start of each file's name.
    as_pickle : bool, default=False
        Whether to pickle the booster rather than call `save_model`. In `cv` it must be true.
    interval : int, default=100
        The number of rounds from one file to the next.

    Examples
    --------
    >>> import os, tempfile
    >>> import hornbeam as xgb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     saving = xgb.callback.TrainingCheckPoint(folder, interval=4)
    ...     booster = xgb.train({}, xgb.DMatrix([[0], [1]], [0, 10]), 10, callbacks=[saving])
    ...     sorted(os.listdir(folder))
    ['model_4.ubj', 'model_8.ubj']
    """

    __module__ = "hornbeam.callback"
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
        if membership.rank() == 0:
            os.makedirs(self._path, exist_ok=True)  # now, rather than failing a hundred rounds in
        self._start = model.num_boosted_rounds()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch and epoch % self._iterations == 0 and membership.rank() == 0:
            if isinstance(model, Booster) and model.learner.has_rewritten_best:
                model = model.copy()  # no range of the file's rounds would give the best score
                model.set_attr(best_iteration=None, best_score=None)
            stem = os.path.join(self._path, f"{self._name}_{epoch + self._start}")
            if self._as_pickle:
                write_atomically(f"{stem}.pkl", pickle.dumps(model))
            else:
                model.save_model(f"{stem}.{self.default_format}")
        return False
