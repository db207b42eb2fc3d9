"""`train`, and the loop over rounds that it shares with `cv` and the clusters."""

import inspect
import warnings
from collections.abc import MutableMapping, Sequence
from typing import Any, ClassVar

from hornbeam.api.booster import Booster, ModelSource, require_matrix
from hornbeam.api.callbacks import CallbackContainer, EarlyStopping, EvaluationMonitor, TrainingCallback
from hornbeam.api.custom_objective import CustomObjective
from hornbeam.api.interop import real_xgboost_hint
from hornbeam.api.matrix import DMatrix
from hornbeam.api.quantile_matrix import QuantileDMatrix
from hornbeam.api.signatures import keywords_by_position
from hornbeam.boosting.custom import CustomMetric
from hornbeam.errors import XGBoostError
from hornbeam.params import RawParams, describe_parameters
from hornbeam.runtime import membership
from hornbeam.runtime.config import config_context

_MOST_USED = (
    "objective",
    "eval_metric",
    "learning_rate",
    "max_depth",
    "min_child_weight",
    "subsample",
    "colsample_bytree",
    "reg_lambda",
    "num_class",
    "seed",
    "nthread",
)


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
    xgb_model: Booster | ModelSource | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Train a booster, from nothing or on top of an earlier one.

    Inside a `collective.CommunicatorContext`, every worker makes this call with its own rows, and gets the
    model of all their rows.

    Parameters
    ----------
    params : dict or list of (name, value) pairs
        The training parameters. The most used ones are under Other Parameters.
    dtrain : DMatrix
        The training data.
    num_boost_round : int, default=10
        The most rounds to add.
    evals : sequence of (DMatrix, str), optional
        Evaluation sets and their names, scored after every round. They must have a `base_margin` if and only
        if `dtrain` has one, and a `QuantileDMatrix` among them must be built with `ref=dtrain`.
    obj : callable or Objective, optional
        A custom objective. `obj(margins, dtrain)` returns the gradient and the Hessian.
    maximize : bool, optional
        Whether a higher score is better, for early stopping. By default the metric decides.
    early_stopping_rounds : int, optional
        Stop once the last metric of the last evaluation set has not improved for this many rounds. The
        booster's `best_iteration` then names the best round. Later rounds are kept, except under dropout and
        gblinear, where they would spoil the earlier ones.
    evals_result : dict, optional
        Receives the scores: `evals_result[data name][metric name]` has one for each round.
    verbose_eval : bool or int, default=True
        Whether to print the scores, or the number of rounds from one printed line to the next.
    xgb_model : Booster, path-like or bytes, optional
        A model to continue from, which is left as it is. Parameters that `params` leaves unset are the
        model's. Another objective, `base_score`, number of classes or kind of booster raises.
    callbacks : sequence of TrainingCallback, optional
        Code to run between rounds, in this order.
    custom_metric : callable, optional
        `custom_metric(predictions, matrix)` returns (name, value) or a list of such pairs. It is given
        margins if `obj` is set.

    Returns
    -------
    Booster
        The trained model. It holds no reference to the data.

    Other Parameters
    ----------------
    MOST_USED

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> y = X[:, 0] + X[:, 1] > 0
    >>> dtrain, dvalid = xgb.DMatrix(X[:800], y[:800]), xgb.DMatrix(X[800:], y[800:])
    >>> booster = xgb.train(
    ...     {"objective": "binary:logistic", "max_depth": 3},
    ...     dtrain,
    ...     500,
    ...     evals=[(dvalid, "valid")],
    ...     early_stopping_rounds=10,
    ...     verbose_eval=False,
    ... )
    >>> probabilities = booster.predict(dvalid, iteration_range=(0, booster.best_iteration + 1))
    >>> bool(np.mean((probabilities > 0.5) == y[800:]) > 0.9)
    True
    """
    with membership.in_step() as member:
        require_matrix(dtrain, "dtrain")
        if member is not None:
            stopping = {"early_stopping_rounds": early_stopping_rounds or None, "maximize": maximize}
            member.agree("train", {"num_boost_round": num_boost_round} | stopping)
        return TrainingRun(
            params,
            dtrain,
            evals=evals,
            obj=obj,
            maximize=maximize,
            early_stopping_rounds=early_stopping_rounds,
            verbose_eval=verbose_eval,
            xgb_model=xgb_model,
            callbacks=callbacks,
            custom_metric=custom_metric,
        ).run(num_boost_round, evals_result)


train.__doc__ = inspect.cleandoc(train.__doc__ or "").replace("MOST_USED", describe_parameters(_MOST_USED))


class BoostingLoop(CallbackContainer):
    """Adds rounds, and runs the callbacks between them. A subclass says how a round is added."""

    def __init__(
        self,
        callbacks: Sequence[TrainingCallback] | None,
        obj: CustomObjective | None,
        custom_metric: CustomMetric | None,
        verbose_eval: bool | int | None,
        early_stopping_rounds: int | None,
        maximize: bool | None,
        show_stdv: bool = False,
        is_cv: bool = False,
    ) -> None:
        listed = list(callbacks or ())
        if verbose_eval:
            listed.append(EvaluationMonitor(period=int(verbose_eval), show_stdv=show_stdv))
        if early_stopping_rounds:
            if early_stopping_rounds < 0:
                raise XGBoostError(
                    f"early_stopping_rounds cannot be negative, but is {early_stopping_rounds}."
                )
            listed.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
        super().__init__(listed, custom_metric, callable(obj), is_cv)
        self.obj = obj
        self.dtrain: Any = None  # the folds of `cv` hold their own matrices
        self.evals: list[tuple[Any, str]] = []

    def update(self, model: Any, epoch: int) -> None:
        """Add one round to `model`."""
        model.update(self.dtrain, epoch, self.obj)

    def boost(self, model: Any, num_boost_round: int) -> Any:
        """Run the rounds, and return the model that the callbacks hand back."""
        if num_boost_round < 0:
            raise XGBoostError(f"num_boost_round cannot be negative, but is {num_boost_round}.")
        model = self.before_training(model)
        dtrain, evals = self.dtrain, self.evals
        is_watched = bool(self.callbacks or evals or self.is_cv or membership.among_others())
        try:
            for epoch in range(num_boost_round):
                if is_watched and self.before_iteration(model, epoch, dtrain, evals):
                    break
                self.update(model, epoch)
                if is_watched and self.after_iteration(model, epoch, dtrain, evals):
                    break
        except BaseException:
            self.restore_best(model)  # an estimator keeps the model of an interrupted fit
            raise
        finally:
            self.history.probe = None  # it holds the data, and a callback may keep the history
        return self.after_training(model)


class TrainingRun(BoostingLoop):
    """One call of `train`, whose arguments it takes.

    A cluster sets the two matrix classes to its own, and overrides `start`, `update`, `score`,
    `prefers_higher`, `finish` and `close`.
    """

    matrix_class: ClassVar[type[Any]] = DMatrix
    quantile_matrix_class: ClassVar[type[Any]] = QuantileDMatrix

    def __init__(
        self,
        params: RawParams,
        dtrain: Any,
        *,
        evals: Sequence[tuple[Any, str]] | None = None,
        obj: CustomObjective | None = None,
        maximize: bool | None = None,
        early_stopping_rounds: int | None = None,
        verbose_eval: bool | int | None = True,
        xgb_model: Booster | ModelSource | None = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        custom_metric: CustomMetric | None = None,
    ) -> None:
        evals = list(evals or ())
        _check_evals(evals, dtrain, self.matrix_class, self.quantile_matrix_class)
        verbose_eval = verbose_eval if evals else False
        super().__init__(callbacks, obj, custom_metric, verbose_eval, early_stopping_rounds, maximize)
        self.dtrain, self.evals = dtrain, evals
        local = [dtrain, *(matrix for matrix, _ in evals)] if isinstance(dtrain, DMatrix) else None
        if local and (member := membership.among_others()) is not None:
            local = member.shared(local, "train", {"the names in `evals`": [name for _, name in evals]})
        self.booster = Booster(params, local, xgb_model)

    def run(self, num_boost_round: int, evals_result: MutableMapping[str, Any] | None = None) -> Booster:
        """Train. `evals_result` gets the scores even if that fails."""
        booster = self.booster
        if num_boost_round > 0:
            booster.set_attr(best_iteration=None, best_score=None)  # they would hide the new rounds
        try:
            with config_context(verbosity=booster.learner.params.verbosity):
                self.start()
                result: Booster = self.boost(booster, num_boost_round)
                self.finish()
        finally:
            self.close()
            booster.reset()
            if evals_result is not None:
                evals_result.update(self.history)
        result.learner.stage_seconds = booster.stage_seconds
        return result.reset()

    def start(self) -> None:
        """Run before the first callback."""

    def finish(self) -> None:
        """Run after the last callback, if all went well."""

    def close(self) -> None:
        """Run at the end, whatever happened."""


def _check_evals(
    evals: Sequence[tuple[Any, str]], dtrain: Any, matrix_class: type[Any], binned_class: type[Any]
) -> None:
    for pair in evals:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], matrix_class):
            raise TypeError(
                f"Invalid type for the `evals`: it takes pairs of a {matrix_class.__name__} and its name."
                + real_xgboost_hint(pair[0] if isinstance(pair, tuple | list) and pair else pair)
            )
        if isinstance(pair[0], binned_class) and pair[0] is not dtrain and pair[0].ref is None:
            raise ValueError(
                f"Training dataset should be used as a reference for a `{binned_class.__name__}` in `evals`: "
                "build it with ref=dtrain."
            )
    names = [name for _, name in evals]
    if len(set(names)) < len(names):
        warnings.warn(f"Sets in `evals` that share a name share one list of scores: {names}.", stacklevel=5)
