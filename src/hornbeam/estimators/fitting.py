"""How an estimator comes by its model: from its parameters and rows to a call of `train`."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.callbacks import EarlyStopping, ProgressBar, TimeLimit, TrainingCallback
from hornbeam.api.matrix import DMatrix
from hornbeam.api.progress import Deadline
from hornbeam.errors import TrainingAborted, XGBoostError
from hornbeam.estimators import adapters, labels
from hornbeam.estimators.fitted import FittedEstimator
from hornbeam.estimators.holdout import check_fraction, split_matrix
from hornbeam.estimators.keeper import BoosterKeeper
from hornbeam.estimators.matrices import Rows, build_matrices
from hornbeam.params import make_params
from hornbeam.runtime.config import config_context

_PATIENCE = 20  # with `validation_fraction` and no `early_stopping_rounds`


class FittingEstimator(FittedEstimator):
    """Subclasses encode labels in `_fit`, give `_boost`, and may replace `_build_matrices`."""

    _boost: Callable[..., Booster]  # takes the arguments of `train`
    _adapt_metric = staticmethod(adapters.adapt_metric)
    _split_matrix: Any = staticmethod(split_matrix)
    _scores_training_rows = True  # for the progress bar, if there are no others to score

    def _fit(
        self,
        training: Rows,
        validation: list[Rows],
        verbose: Any,
        start: Booster | None,
        feature_weights: Any,
    ) -> Self:
        return self._train(self._booster_params(), training, validation, verbose, start, feature_weights)

    def _train(
        self,
        params: dict[str, Any],
        training: Rows,
        validation: list[Rows],
        verbose: Any,
        start: Booster | None,
        feature_weights: Any,
        classes: np.ndarray | None = None,
    ) -> Self:
        deadline, rounds = Deadline(self._option("time_limit")), self.get_num_boosting_rounds()
        if not isinstance(rounds, int | np.integer) or rounds < 0:
            raise XGBoostError(f"n_estimators must be a whole number that is not negative, not {rounds!r}.")
        _, metric = adapters.split_metrics(self.eval_metric)
        training["feature_weights"] = self._choose_feature_weights(feature_weights)
        keeper = BoosterKeeper(None if classes is None else labels.classes_to_json(classes))
        split = self._splitter(params, stratified=classes is not None)
        # Scores that nobody passed rows for are logged only if a period is given.
        logging = verbose if validation or (split and verbose is not True) else False
        with config_context(verbosity=self.verbosity):
            matrix, evals = self._build_matrices(
                classes, training, validation, params, start is not None, split
            )
            # Only the objective's own metric is sure to suit the training rows.
            is_scored = (
                self._scores_training_rows and self.eval_metric is None and not callable(self.objective)
            )
            bar = ProgressBar(
                rounds, deadline, matrix if is_scored else None, bool(logging or self.callbacks)
            )
            try:
                booster = self._boost(
                    params,
                    matrix,
                    rounds,
                    evals=evals,
                    obj=adapters.adapt_objective(self.objective),
                    early_stopping_rounds=self._patience(),
                    evals_result=keeper.history,
                    verbose_eval=logging,
                    xgb_model=start,
                    callbacks=[keeper, *self._callbacks(bar, deadline, verbose)],
                    custom_metric=None if metric is None else self._adapt_metric(metric),
                )
            except (KeyboardInterrupt, TrainingAborted):
                if keeper.has_new_rounds:
                    self._adopt(keeper.booster, keeper.history, classes)
                raise
            finally:
                bar.close()
        self._adopt(booster, keeper.history, classes)
        return self

    def _build_matrices(self, classes: np.ndarray | None, training: Rows, *arguments: Any) -> Any:
        return build_matrices(training, *arguments, **self._reading())

    def _splitter(self, params: dict[str, Any], stratified: bool) -> Callable[[DMatrix], Any] | None:
        if (fraction := self._option("validation_fraction")) is None:
            return None
        seed = make_params({name: params.get(name) for name in ("random_state", "seed")}).seed
        return functools.partial(
            self._split_matrix, fraction=check_fraction(fraction), seed=seed, stratified=stratified
        )

    def _patience(self) -> int | None:
        is_chosen = self.early_stopping_rounds is not None or any(
            isinstance(each, EarlyStopping) for each in self.callbacks or ()
        )
        if is_chosen or self._option("validation_fraction") is None:
            return self.early_stopping_rounds
        return _PATIENCE

    def _callbacks(self, bar: ProgressBar, deadline: Deadline, verbose: Any) -> list[TrainingCallback]:
        shows_bar = verbose if self._option("progress_bar") is None else self._option("progress_bar")
        return [
            *([bar] if shows_bar else ()),
            *(self.callbacks or ()),
            *(() if self._option("time_limit") is None else [TimeLimit(deadline)]),
        ]

    def _choose_feature_weights(self, given_to_fit: Any) -> Any:
        if given_to_fit is None:
            return self.feature_weights
        message = "`feature_weights` in `fit` is deprecated. Give it to the constructor or `set_params`."
        warnings.warn(message, UserWarning, stacklevel=6)
        if self.feature_weights is not None:
            raise XGBoostError(
                "`feature_weights` was given twice. Use the one in constructor or `set_params`."
            )
        return given_to_fit
