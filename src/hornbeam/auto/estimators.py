"""`AutoClassifier` and `AutoRegressor`."""

import math
import os
import time
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from hornbeam.auto.features import Features
from hornbeam.auto.intervals import calibrate
from hornbeam.auto.search import search
from hornbeam.auto.solution import Solution, Validation
from hornbeam.booster import Booster, ModelSource
from hornbeam.callback import EvalsLog
from hornbeam.data.dataset import Dataset
from hornbeam.estimators import labels, saving
from hornbeam.matrix import DMatrix
from hornbeam.runtime.spans import F32, F64


class AutoEstimator(BaseEstimator):
    """What the two share.

    `time_limit` is in seconds. `n_jobs` is the most threads to use, and never changes the model.

    After `fit`, `held_out_rows_` are positions in `X`, and `held_out_predictions_` has for each of them the
    prediction, or the probability of each class, from trees that were not trained on it. A model file leaves
    these two out.
    """

    _saved_type: str
    _solution: Solution

    def __init__(
        self, *, time_limit: float | None = None, random_state: Any = 0, n_jobs: int | None = None
    ) -> None:
        self.time_limit = time_limit
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.no_validation = True  # the input door's rules apply, not scikit-learn's
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = inputs.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_solution")

    @property
    def _fitted(self) -> Solution:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("No model yet: you need to call fit or load_model beforehand.")
        return self._solution

    def _fit(self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any], classes: Any = None) -> Self:
        deadline = time.monotonic() + (self.time_limit or math.inf)
        seed = check_random_state(self.random_state).randint(2**31)
        random = np.random.default_rng(seed)
        dataset = DMatrix(X, y, weight=sample_weight, nthread=self.n_jobs)._dataset
        features = Features(dataset.schema)
        extended = Dataset(features.schema(), features.extend(dataset.whole_table()), dataset.targets)
        params = params | {"seed": seed, "nthread": self.n_jobs}
        booster, curve, rows, predictions = search(extended, params, random, deadline)
        booster._change_model(classes=classes)
        assert dataset.targets.labels is not None
        is_regression = params["eval_metric"] == "rmse"
        calibration = (
            calibrate(predictions, dataset.targets.labels[0, rows], random) if is_regression else None
        )
        validation = Validation(params["eval_metric"], min(curve), curve, [], calibration)
        self._solution = Solution(booster, features, validation)
        order = np.argsort(rows)
        self.held_out_rows_, self.held_out_predictions_ = rows[order], predictions[order]
        return self

    def get_booster(self) -> Booster:
        """The trees. They read the user's columns followed by the features derived from them."""
        return self._fitted.booster

    def shap_values(self, X: Any, X_background: Any = None) -> tuple[F32, F32]:
        """As `hornbeam.interpret.shap_values`: a value for each column of `X`, and the bias."""
        return self._fitted.shap_values(X, X_background, self.n_jobs)

    def evals_result(self) -> EvalsLog:
        """The learning curve, as `{"validation": {metric: [loss after each round]}}`."""
        validation = self._fitted.validation
        return {"validation": {validation.metric: list(validation.curve)}}

    @property
    def validation_metric_(self) -> str:
        """`rmse`, `logloss` or `mlogloss`."""
        return self._fitted.validation.metric

    @property
    def validation_score_(self) -> float:
        """That metric on the held-out rows."""
        return self._fitted.validation.score

    @property
    def n_features_in_(self) -> int:
        return self._fitted.features.columns.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self._fitted.features.columns.names) is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names, dtype=object)

    @property
    def feature_importances_(self) -> F64:
        """Each column's share of the total gain."""
        gains = self._fitted.total_gains()
        return gains / (gains.sum() or 1)

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write JSON to a `.json` file, and UBJSON to any other. A failure leaves the old file intact."""
        self._fitted.described(self._saved_type, self.get_params()).save_model(fname)

    def load_model(self, fname: ModelSource) -> None:
        """Read a file that `save_model` wrote."""
        self._adopt(Booster(model_file=fname))

    def _adopt(self, described: Booster) -> None:
        saved_type, _ = saving.read_description(described.attr(saving.ATTRIBUTE))
        if saved_type != self._saved_type:
            raise TypeError(
                f"Loading an estimator with different type: a {saved_type or 'booster'} into "
                f"{type(self).__name__}. `hornbeam.load_estimator` opens any model."
            )
        self._solution = Solution.read(described)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if self.__sklearn_is_fitted__():
            state["_solution"] = self._solution.described(self._saved_type, {})
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_solution" in state:
            self._solution = Solution.read(state["_solution"])


class AutoRegressor(RegressorMixin, AutoEstimator):
    """Boosted trees for one numeric target, with nothing to tune."""

    _saved_type = "auto_regressor"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight, {"objective": "reg:squarederror", "eval_metric": "rmse"})

    def predict(self, X: Any, *, output_margin: bool = False) -> F32:
        return self._fitted.predict(X, output_margin, self.n_jobs)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> F64:
        """Rows by (lower, upper): bounds that hold that share of new rows like the training ones."""
        calibration = self._fitted.validation.calibration
        assert calibration is not None
        return calibration.intervals(self.predict(X), coverage)


class AutoClassifier(ClassifierMixin, AutoEstimator):
    """Boosted trees for labels of any type, with nothing to tune."""

    _saved_type = "auto_classifier"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        observed = labels.read_labels(y)
        classes = labels.find_classes(observed, None)
        params: dict[str, Any] = {"objective": "binary:logistic", "eval_metric": "logloss"}
        if len(classes) > 2:
            params = {"objective": "multi:softprob", "eval_metric": "mlogloss", "num_class": len(classes)}
        self._fit(X, labels.encode(observed, classes), sample_weight, params, labels.classes_to_json(classes))
        self.classes_ = classes
        self.held_out_predictions_ = _by_class(self.held_out_predictions_)
        return self

    def _adopt(self, described: Booster) -> None:
        super()._adopt(described)
        self.classes_ = labels.classes_of(described._model)

    def predict_proba(self, X: Any) -> F32:
        """Rows by `classes_`."""
        return _by_class(self._fitted.predict(X, False, self.n_jobs))

    def predict(self, X: Any, *, output_margin: bool = False) -> np.ndarray:
        if output_margin:
            return self._fitted.predict(X, True, self.n_jobs)
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


def _by_class(probabilities: F32) -> F32:
    return probabilities if probabilities.ndim == 2 else np.column_stack([1 - probabilities, probabilities])
