"""What an estimator does once it has a model: scoring, saving and its fitted attributes."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.exceptions import NotFittedError

from hornbeam.api.booster import Booster
from hornbeam.api.callbacks import EvalsLog
from hornbeam.api.matrix import DMatrix
from hornbeam.api.signatures import keywords_by_position
from hornbeam.boosting.session import metrics_of
from hornbeam.data.reading import on_host
from hornbeam.errors import XGBoostError
from hornbeam.estimators import saving
from hornbeam.estimators.adapters import split_metrics
from hornbeam.estimators.parameters import ParameterizedEstimator

Rounds: TypeAlias = tuple[int, int] | None

# Changing one of these after a fit must not change what the fitted model's outputs mean.
_FIXED_BY_FIT = frozenset(
    {"base_score", "booster", "multi_strategy", "num_class", "num_parallel_tree", "num_target", "objective"}
) | {"quantile_alpha", "expectile_alpha"}


class FittedEstimator(ParameterizedEstimator):
    _Booster: Booster
    _estimator_type: str | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def get_booster(self) -> Booster:
        try:
            return self._Booster
        except AttributeError:
            raise NotFittedError("No model yet: you need to call fit or load_model beforehand.") from None

    def set_params(self, **params: Any) -> Self:
        super().set_params(**params)
        if self.__sklearn_is_fitted__():
            self._pass_on(
                {key: params[key] for key in params.keys() - _FIXED_BY_FIT - self._wrapper_params()}
            )
        return self

    def _pass_on(self, params: dict[str, Any]) -> None:
        """Give changed parameters to the booster, where metrics join those that it already reports."""
        if not isinstance(params.get("random_state"), int):
            params.pop("random_state", None)  # only a fit may draw from a generator
        # A value that the booster refuses may be put right by the next call, and if not, `fit` raises.
        with contextlib.suppress(XGBoostError, NotImplementedError, TypeError):
            if names := split_metrics(params.pop("eval_metric", None))[0]:
                params["eval_metric"] = [each.name for each in metrics_of(self._Booster._snapshot)] + names
            self._Booster.set_param({key: value for key, value in params.items() if "__" not in key})

    def _get_type(self) -> str | None:
        return self._estimator_type

    def _reading(self) -> dict[str, Any]:
        """How a matrix is to read this estimator's input."""
        return {
            "missing": self.missing,
            "nthread": self.n_jobs if self.n_jobs is not None else self._extra_params.get("nthread"),
            "enable_categorical": self.enable_categorical,
            "feature_types": self.feature_types,
        }

    def _adopt(self, booster: Booster, history: EvalsLog, classes: np.ndarray | None = None) -> None:
        self._Booster = booster
        if history:
            self.evals_result_ = history
        elif hasattr(self, "evals_result_"):
            del self.evals_result_

    def _rounds(self, iteration_range: Rounds) -> tuple[int, int]:
        """The rounds to predict with: by default, up to the best that early stopping saw."""
        if iteration_range is not None and iteration_range[1] != 0:
            return iteration_range
        booster = self.get_booster()
        best = booster.attr("best_iteration")
        first = 0 if iteration_range is None else iteration_range[0]
        return first, 0 if best is None or booster._model.linear else int(best) + 1

    def _predict(
        self, X: Any, output_margin: bool, validate_features: bool, base_margin: Any, iteration_range: Rounds
    ) -> np.ndarray:
        predictions = self.get_booster().inplace_predict(
            X,
            iteration_range=self._rounds(iteration_range),
            predict_type="margin" if output_margin else "value",
            missing=self.missing,
            validate_features=validate_features,
            base_margin=base_margin,
        )
        return predictions if type(predictions) is np.ndarray else on_host(predictions)

    @keywords_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> np.ndarray:
        return self._predict(X, output_margin, validate_features, base_margin, iteration_range)

    def apply(self, X: Any, iteration_range: Rounds = None) -> np.ndarray:
        """The leaf that each row reaches in each tree."""
        rounds = self._rounds(iteration_range)
        return self.get_booster().predict(
            DMatrix(X, **self._reading()), pred_leaf=True, iteration_range=rounds
        )

    def evals_result(self) -> EvalsLog:
        """Every round's scores, by `validation_0`, `validation_1`, ... and then by metric."""
        if not hasattr(self, "evals_result_"):
            raise XGBoostError("No evaluation result: `eval_set` is not used during training.")
        return self.evals_result_

    def _described_booster(self, params: Mapping[str, Any]) -> Booster:
        booster = self.get_booster().copy()
        booster.set_attr(**{saving.ATTRIBUTE: saving.describe(self._estimator_type, params)})
        return booster

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write the model, with this estimator's parameters and classes, as JSON or UBJSON."""
        self._described_booster(self._all_params()).save_model(fname)

    def load_model(self, fname: str | os.PathLike[str] | bytearray) -> None:
        """Read a model. Its saved parameters replace those that this estimator has left at their defaults."""
        self._take_loaded(Booster(model_file=fname))

    def _take_loaded(self, booster: Booster) -> None:
        file_type, params = saving.read_description(booster.attr(saving.ATTRIBUTE))
        if file_type not in (None, self._estimator_type):
            raise TypeError(
                f"Loading an estimator with different type: a {file_type} into {type(self).__name__}."
            )
        booster.set_attr(**{saving.ATTRIBUTE: None})
        booster.set_param("nthread", self._reading()["nthread"])
        model = booster._model
        params = params or {"booster": "gblinear" if model.linear else "gbtree"}
        self._adopt(booster, {})
        self._take_saved_params(params | {"objective": model.objective})

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names, dtype=object)

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def feature_importances_(self) -> np.ndarray:
        """By `importance_type`, scaled to sum to 1. The default is gain, or a linear model's weights."""
        booster = self.get_booster()
        scores = booster.get_score(
            importance_type=self.importance_type or ("weight" if booster._model.linear else "gain")
        )
        names = booster.feature_names or [f"f{feature}" for feature in range(booster.num_features())]
        importances = np.array([scores.get(name, 0.0) for name in names], np.float32)
        return importances / (importances.sum() or np.float32(1))

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's weights, as classes by features if there are several outputs."""
        linear = self.get_booster()._model.linear
        if linear is None:
            raise AttributeError(
                f"Coefficients are not defined for Booster type {self.booster}: only for gblinear."
            )
        coefficients = linear.coefficients.T.astype(np.float64)
        return coefficients[0] if len(coefficients) == 1 else coefficients

    @property
    def intercept_(self) -> np.ndarray:
        """A linear model's bias, or the base score that trees add to."""
        model = self.get_booster()._model
        return np.array(model.linear.bias if model.linear else model.base_score, np.float32)
