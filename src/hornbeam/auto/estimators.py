"""`AutoClassifier` and `AutoRegressor`."""

import os
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from hornbeam.api.booster import Booster, ModelSource
from hornbeam.api.callbacks import EvalsLog
from hornbeam.api.progress import Deadline, ProgressLine
from hornbeam.auto import storage
from hornbeam.auto.examples import make_examples, read_dataset
from hornbeam.auto.folds import Folds
from hornbeam.auto.goals import Classification, Goal, Regression
from hornbeam.auto.lone_classes import allow_for_lone_classes
from hornbeam.auto.merging import solution_of
from hornbeam.auto.numerics import serial_blas
from hornbeam.auto.search import Ensemble, Search
from hornbeam.auto.solution import Solution
from hornbeam.data.meta_info import as_array
from hornbeam.errors import XGBoostError
from hornbeam.estimators import labels, saving
from hornbeam.model import formats
from hornbeam.runtime.spans import F32, F64

_MOST_CLASSES = 1000
_LARGEST_LABEL = 1e36  # leaves are float32


class AutoEstimator(BaseEstimator):
    """What the two share.

    `time_limit` is in seconds. `validation_fraction` holds that share out once, in place of folds.
    `n_jobs` is the most threads to use, and never changes the model.

    After `fit`, `held_out_rows_` are positions in `X`, and `held_out_predictions_` has for each of them the
    prediction, or the probability of each class, from trees that were not trained on it. A model file leaves
    these two out.
    """

    _saved_type: str
    _solution: Solution

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        validation_fraction: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        progress_bar: bool = True,
    ) -> None:
        self.time_limit = time_limit
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress_bar = progress_bar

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

    def _fit(self, X: Any, y: F64, sample_weight: Any, goal: Goal, classes: np.ndarray | None = None) -> Self:
        deadline = Deadline(self.time_limit)
        seed = int(check_random_state(self.random_state).randint(2**31))
        examples = make_examples(read_dataset(X, sample_weight, self.n_jobs), y, goal)
        with serial_blas():
            folds = Folds(examples, seed, self.n_jobs, self.validation_fraction)
            search = Search(folds, seed, deadline, ProgressLine(self.progress_bar, deadline))
            try:
                ensemble = search.run()
            except KeyboardInterrupt:
                if (so_far := search.so_far()) is not None:
                    self._keep(so_far, folds, classes)
                raise
            self._keep(ensemble, folds, classes)
        return self

    def _keep(self, ensemble: Ensemble, folds: Folds, classes: np.ndarray | None) -> None:
        ensemble = allow_for_lone_classes(ensemble, folds)
        self._solution, examples = solution_of(ensemble, folds), folds.examples
        if classes is not None:
            self.classes_ = classes
            self._solution.booster._change_model(classes=labels.classes_to_json(classes))
        places = np.full(len(examples) + 1, -1)  # the last is for rows that became no example
        places[ensemble.rows] = np.arange(len(ensemble.rows))
        places = places[examples.of_user_rows]
        self.held_out_rows_ = np.flatnonzero(places >= 0)
        margins = examples.in_user_units(ensemble.margins[places[self.held_out_rows_]])
        self.held_out_predictions_ = self._outputs(margins)

    def _outputs(self, margins: F64) -> F64:
        return margins[:, 0]

    def get_booster(self) -> Booster:
        """The trees. They read the user's columns followed by the features derived from them."""
        return self._fitted.booster

    def shap_values(self, X: Any, X_background: Any = None) -> tuple[F32, F64]:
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
    def members_(self) -> list[dict[str, Any]]:
        """The kinds of model in the blend, heaviest first, each with its weight, rounds and parameters."""
        return [dict(each) for each in self._fitted.validation.members]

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
        gains = self._fitted.totals("total_gain")
        return gains / (gains.sum() or 1)

    def get_score(self, fmap: Any = "", importance_type: str = "weight") -> dict[str, float]:
        """As `Booster.get_score`, for the user's columns. `plot_importance` draws it."""
        if fmap:
            raise XGBoostError(f"An {type(self).__name__} names its own columns, and takes no fmap.")
        return self._fitted.importances(importance_type)

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write JSON to a `.json` file, and UBJSON to any other. A failure leaves the old file intact."""
        booster = storage.pack(self._fitted)
        booster.set_attr(**{saving.ATTRIBUTE: saving.describe(self._saved_type, {})})
        # With derived features no other library can score the file, at any resolution.
        formats.save(booster._model_to_save(), fname, warn=booster.num_features() == self.n_features_in_)

    def load_model(self, fname: ModelSource) -> None:
        """Read a file that `save_model` wrote."""
        self._adopt(Booster(model_file=fname))

    def _adopt(self, booster: Booster) -> None:
        saved_type, _ = saving.read_description(booster.attr(saving.ATTRIBUTE))
        if saved_type != self._saved_type:
            raise TypeError(
                f"Loading an estimator with different type: the file's is {saved_type or 'booster'!r}, which "
                f"{type(self).__name__} cannot hold. `hornbeam.load_estimator` opens any model."
            )
        booster.set_attr(**{saving.ATTRIBUTE: None})
        self._solution = storage.unpack(booster)
        for name in ("held_out_rows_", "held_out_predictions_"):  # of an earlier fit
            self.__dict__.pop(name, None)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_solution": storage.pack(self._solution)} if "_solution" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"validation_fraction": None} | state)  # early pickles lack it
        if "_solution" in state:
            self._solution = storage.unpack(state["_solution"])


class AutoRegressor(RegressorMixin, AutoEstimator):
    """Boosted trees for one numeric target, with nothing to tune. They minimise the squared error."""

    _saved_type = "auto_regressor"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """After Ctrl-C the estimator holds a blend of its trials so far, once a tree has been grown."""
        values = _one_target(as_array(_required(y), "y"), "MultiOutputRegressor").astype(np.float64)
        if len(invalid := np.flatnonzero(~(np.abs(values) <= _LARGEST_LABEL))):
            raise XGBoostError(
                f"Label contains NaN, infinity or a value beyond {_LARGEST_LABEL}: see row {invalid[0]}."
            )
        return self._fit(X, values, sample_weight, Regression())

    def predict(self, X: Any, *, output_margin: bool = False) -> F64:
        """A regressor's margin is its prediction."""
        return self._fitted.margins(X, self.n_jobs)[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> F64:
        """Rows by (lower, upper): bounds that hold that share of new rows like the training ones."""
        if (calibration := self._fitted.validation.calibration) is None:
            raise XGBoostError("The model's file lacks the calibration of its intervals.")
        return calibration.intervals(self.predict(X), coverage)


class AutoClassifier(ClassifierMixin, AutoEstimator):
    """Boosted trees for labels of any type, with nothing to tune. They minimise the log loss."""

    _saved_type = "auto_classifier"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """As `AutoRegressor.fit`."""
        observed = _one_target(labels.read_labels(_required(y)), "MultiOutputClassifier")
        classes = labels.find_classes(observed, None)
        if len(classes) > _MOST_CLASSES:
            raise XGBoostError(
                f"`y` has {len(classes):,} classes, and the limit is {_MOST_CLASSES:,}. If it is a quantity, "
                "use AutoRegressor."
            )
        codes = labels.encode(observed, classes).astype(np.float64)
        return self._fit(X, codes, sample_weight, Classification(len(classes)), classes)

    def _adopt(self, booster: Booster) -> None:
        super()._adopt(booster)
        self.classes_ = labels.classes_of(booster._model)

    def _outputs(self, margins: F64) -> F64:
        found = Classification(len(self.classes_)).predictions(margins)
        if len(self.classes_) == 1:
            return np.ones_like(found)
        return found if found.shape[1] > 1 else np.hstack([1 - found, found])

    def predict_proba(self, X: Any) -> F64:
        """Rows by `classes_`."""
        return self._outputs(self._fitted.margins(X, self.n_jobs))

    def predict(self, X: Any, *, output_margin: bool = False) -> np.ndarray:
        margins = self._fitted.margins(X, self.n_jobs)
        if output_margin:
            return margins if margins.shape[1] > 1 else margins[:, 0]
        return self.classes_[self._outputs(margins).argmax(axis=1)]

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        if self.get_booster()._model.classes is None:
            labels.warn_of_unsaved()
        super().save_model(fname)


def _required(y: Any) -> Any:
    if y is None:
        raise XGBoostError("This estimator requires y to be passed, but the target y is None.")
    return y


def _one_target(y: np.ndarray, wrapper: str) -> np.ndarray:
    if y.ndim != 1 and y.shape[1:] != (1,):
        raise XGBoostError(
            f"`y` should be a 1d array, not of shape {y.shape}. For several targets, wrap the estimator in "
            f"scikit-learn's {wrapper}."
        )
    return y.reshape(-1)
