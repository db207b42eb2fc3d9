"""`AutoClassifier` and `AutoRegressor`."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np

from hornbeam.api.booster import Booster, ModelSource
from hornbeam.api.callbacks import EvalsLog
from hornbeam.api.interpret import column_names
from hornbeam.api.progress import Deadline, ProgressLine
from hornbeam.auto.backtesting import backtest, date_columns
from hornbeam.auto.examples import make_examples, read_dataset
from hornbeam.auto.folds import Folds
from hornbeam.auto.lone_classes import allow_for_lone_classes
from hornbeam.auto.merging import merge
from hornbeam.auto.numerics import serial_blas
from hornbeam.auto.objectives import AutoObjective, Classification, Regression
from hornbeam.auto.search import BlendedEnsemble, Search
from hornbeam.auto.solution import AutoModel, pack, unpack
from hornbeam.boosting.outputs import in_callers_order
from hornbeam.data.meta_info import as_array
from hornbeam.errors import XGBoostError
from hornbeam.estimators import labels, saving, scoring
from hornbeam.estimators.scikit_learn import ClassifierMixin, Estimator, RegressorMixin
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F32, F64

Class = TypeVar("Class", bound=type)

_MOST_CLASSES = 1000
_LARGEST_LABEL = 1e36  # leaves are float32
_MERGING_SHARE, _BACKTEST_SHARE = 0.1, 0.2  # of a time limit

_SHARED_SECTIONS = """Parameters
----------
time_limit : float, optional
    The seconds that `fit` may take. Without a limit, the work depends on the table alone, and the same data
    and seed give the same model.
validation_fraction : float, optional
    Hold this share of the rows out once, in place of cross-validation. No tree is trained on them.
random_state : int or RandomState, default=0
    The seed of the folds and the samples.
n_jobs : int, optional
    The most threads to use. The default is every core. It never changes the model.
progress_bar : bool, default=True
    Whether a long fit shows a bar on a terminal or in a notebook.

Attributes
----------
held_out_rows_ : ndarray
    The positions in `X` of the rows that were held out. A model file does not keep them.
held_out_predictions_ : ndarray
    For each of those rows the prediction, or the probability of each class, from trees that were not
    trained on it. A model file does not keep them."""


def _documented(estimator_class: Class) -> Class:
    docstring = inspect.cleandoc(estimator_class.__doc__ or "")
    estimator_class.__doc__ = docstring.replace("{sections}", _SHARED_SECTIONS)
    return estimator_class


class AutoEstimator(Estimator):
    """The base class of `AutoRegressor` and `AutoClassifier`."""

    _saved_type: str
    _solution: AutoModel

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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_solution")

    @property
    def fitted_model(self) -> AutoModel:
        """The trees with their derived features, as the report reads them.

        :meta private:
        """
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        return self._solution

    def _fit(
        self, X: Any, y: F64, sample_weight: Any, objective: AutoObjective, classes: np.ndarray | None = None
    ) -> Self:
        with needs("Fitting an Auto estimator"):
            from sklearn.utils import check_random_state

        deadline = Deadline(self.time_limit)
        seed = int(check_random_state(self.random_state).randint(2**31))
        examples = make_examples(read_dataset(X, sample_weight, self.n_jobs), y, objective)
        has_backtest = classes is None and bool(date_columns(examples.schema))
        reserve = _MERGING_SHARE + _BACKTEST_SHARE * has_backtest
        with serial_blas():
            folds = Folds(examples, seed, self.n_jobs, self.validation_fraction)
            search = Search(folds, seed, deadline, reserve, ProgressLine(self.progress_bar, deadline))
            try:
                self._keep(search.run(), folds, classes, seed, lambda: deadline.remaining > 0)
            except KeyboardInterrupt:
                if (so_far := search.so_far()) is not None:
                    self._keep(so_far, folds, classes, seed, lambda: False)
                raise
        return self

    def _keep(
        self,
        blend: BlendedEnsemble,
        folds: Folds,
        classes: np.ndarray | None,
        seed: int,
        has_time: Callable[[], bool],
    ) -> None:
        blend = allow_for_lone_classes(blend, folds)
        model, examples = merge(blend, folds), folds.examples
        if classes is not None:
            self.classes_ = classes
            model.booster.learner.change_model(classes=labels.classes_to_json(classes))
        else:
            forward_errors = backtest(model, blend, folds, seed, has_time)
            model = replace(model, validation=replace(model.validation, forward_errors=forward_errors))
        self._solution = model
        places = np.full(len(examples) + 1, -1)  # the last is for rows that became no example
        places[blend.rows] = np.arange(len(blend.rows))
        places = places[examples.of_user_rows]
        self.held_out_rows_ = np.flatnonzero(places >= 0)
        margins = examples.in_user_units(blend.margins[places[self.held_out_rows_]])
        self.held_out_predictions_ = self._outputs(margins)

    def _margins(self, X: Any) -> F64:
        model = self.fitted_model
        return model.margins(model.read(X, self.n_jobs), self.n_jobs)

    def _outputs(self, margins: F64) -> F64:
        return margins[:, 0]

    def get_booster(self) -> Booster:
        """Get the trees.

        Returns
        -------
        Booster
            One forest that holds the whole blend. It reads the columns of `X` followed by the features that
            are derived from dates and categories.
        """
        return self.fitted_model.booster

    def shap_values(self, X: Any, X_background: Any = None) -> tuple[F32, F64]:
        """Compute exact SHAP values. A column is credited with the features that are derived from it.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows to explain.
        X_background : array-like, sparse matrix or data frame, optional
            Rows from which an absent column takes its values. By default it follows the training rows.

        Returns
        -------
        values : ndarray of shape (n_samples, n_features) or (n_samples, n_classes, n_features)
            Each column's contribution to the margin, in the order of the columns of `X`.
        bias : ndarray of shape (n_samples,) or (n_samples, n_classes)
            What completes a row's values to its margin.
        """
        model = self.fitted_model
        background = None if X_background is None else model.read(X_background, self.n_jobs)
        values, bias = model.contributions(model.read(X, self.n_jobs), background, self.n_jobs)
        values = in_callers_order(values, column_names(model.features.columns, X), model.features.columns)
        return (values, bias) if values.shape[1] > 1 else (values[:, 0], bias[:, 0])

    def evals_result(self) -> EvalsLog:
        """Get the learning curve of the blend's heaviest member.

        Returns
        -------
        dict
            `{"validation": {metric: [held-out loss after each round]}}`.
        """
        validation = self.fitted_model.validation
        return {"validation": {validation.metric: list(validation.curve)}}

    @property
    def validation_metric_(self) -> str:
        """The metric of `validation_score_`: `rmse`, `logloss` or `mlogloss`."""
        return self.fitted_model.validation.metric

    @property
    def validation_score_(self) -> float:
        """The loss on the held-out rows, which are drawn at random."""
        return self.fitted_model.validation.score

    @property
    def members_(self) -> list[dict[str, Any]]:
        """The kinds of model in the blend, heaviest first, each with its weight, rounds and parameters."""
        return [dict(each) for each in self.fitted_model.validation.members]

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model was trained on."""
        return self.fitted_model.features.columns.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the columns. Defined only if the training data had names."""
        if (names := self.fitted_model.features.columns.names) is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names, dtype=object)

    @property
    def feature_importances_(self) -> F64:
        """Each column's share of the total gain."""
        gains = self.fitted_model.totals("total_gain")
        return gains / (gains.sum() or 1)

    def get_score(self, fmap: Any = "", importance_type: str = "weight") -> dict[str, float]:
        """Get the importance of each column in use, which `plot_importance` draws.

        Parameters
        ----------
        fmap : str, optional
            Must be empty. It keeps the signature of `Booster.get_score`.
        importance_type : {'weight', 'gain', 'cover', 'total_gain', 'total_cover'}, default='weight'
            The number of splits, or their mean or total gain or cover.

        Returns
        -------
        dict
            The importances by column name.
        """
        if fmap:
            raise XGBoostError(f"An {type(self).__name__} names its own columns, and takes no fmap.")
        return self.fitted_model.importances(importance_type)

    def save_model(self, fname: PathLike) -> None:
        """Save the model. A failure leaves an earlier file intact.

        Parameters
        ----------
        fname : str or path
            The file: JSON if its name ends in `.json`, and otherwise UBJSON. Other libraries can load it
            only if the model has no derived features.
        """
        saving.described(pack(self.fitted_model), self._saved_type, {}).save_model(fname)

    def load_model(self, fname: ModelSource) -> None:
        """Load a model that an estimator of this class saved.

        Parameters
        ----------
        fname : str, path or bytes
            The file, or its content.

        Raises
        ------
        TypeError
            If another kind of estimator, or a booster, saved the file.
        """
        booster = Booster(model_file=fname)
        self._take_loaded(booster, saving.take_description(booster))

    def _take_loaded(self, booster: Booster, description: saving.Description) -> None:
        if (saved_type := description.estimator_type) != self._saved_type:
            raise saving.WrongTaskError(
                f"Loading an estimator with different type: the file's is {saved_type or 'booster'!r}, which "
                f"{type(self).__name__} cannot hold. `hornbeam.load_estimator` opens any model."
            )
        self._solution = unpack(booster)
        for name in ("held_out_rows_", "held_out_predictions_"):  # of an earlier fit
            self.__dict__.pop(name, None)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_solution": pack(self._solution)} if "_solution" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            state | {"_solution": unpack(state["_solution"])} if "_solution" in state else state
        )


@_documented
class AutoRegressor(RegressorMixin, AutoEstimator):
    """Gradient-boosted trees for one numeric target, with nothing to tune.

    It tries several kinds of model under cross-validation and blends them to minimise the squared error.
    Dates gain calendar features, and categories of many levels a target encoding.

    {sections}

    Examples
    --------
    >>> import numpy as np
    >>> from hornbeam import AutoRegressor
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(size=(400, 3))
    >>> y = 2 * X[:, 0] + random.normal(size=400)
    >>> model = AutoRegressor().fit(X, y)
    >>> model.validation_score_ < 1.2
    True
    >>> model.predict_interval(X[:5], coverage=0.9).shape
    (5, 2)
    """

    __module__ = "hornbeam.auto"
    _saved_type = "auto_regressor"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose and train the model.

        After Ctrl-C the estimator holds a blend of its trials so far, once a tree has been grown.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The features. A frame may hold categories, text, dates and missing values.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight. Only the proportions count.

        Returns
        -------
        self
            This estimator, fitted.
        """
        scoring.check_order(X, y=y, sample_weight=sample_weight)
        values = _one_target(as_array(_required(y), "y"), "MultiOutputRegressor").astype(np.float64)
        if len(invalid := np.flatnonzero(~(np.abs(values) <= _LARGEST_LABEL))):
            raise XGBoostError(
                f"Label contains NaN, infinity or a value beyond {_LARGEST_LABEL}: see row {invalid[0]}."
            )
        return self._fit(X, values, sample_weight, Regression())

    def predict(self, X: Any, *, output_margin: bool = False) -> F64:
        """Predict the target for each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows. Columns that have names are matched by them.
        output_margin : bool, default=False
            Has no effect, since a regressor's margin is its prediction.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions.
        """
        return self._margins(X)[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> F64:
        """Predict a conformal interval for each row.

        Intervals come from the errors on held-out rows. For a row whose date lies beyond the training dates,
        they come from the errors of models that were trained on earlier dates and tested on later ones.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows.
        coverage : float, default=0.9
            The share of new rows, on average, whose target should lie within their interval.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper bounds. They are infinite, with a warning, if too few errors were measured.
        """
        model = self.fitted_model
        if (calibration := model.validation.calibration) is None:
            raise XGBoostError("The model's file lacks the calibration of its intervals.")
        columns = model.read(X, self.n_jobs)
        predictions = model.margins(columns, self.n_jobs)[:, 0]
        widths = calibration.half_widths(predictions, coverage)
        for errors in model.validation.forward_errors:
            widths = np.maximum(widths, errors.half_widths(columns.values, coverage))
        return np.column_stack([predictions - widths, predictions + widths])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute R² for the predictions for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight.

        Returns
        -------
        float
            The share of the variance of `y` that the model explains.
        """
        scoring.check_order(X, y=y, sample_weight=sample_weight)
        return scoring.r_squared(y, self.predict(X), sample_weight)


@_documented
class AutoClassifier(ClassifierMixin, AutoEstimator):
    """Gradient-boosted trees for labels of any type, with nothing to tune.

    It tries several kinds of model under cross-validation and blends them to minimise the log loss.
    Dates gain calendar features, and categories of many levels a target encoding.

    {sections}
    classes_ : ndarray
        The labels in sorted order, which the columns of `predict_proba` follow.

    Examples
    --------
    >>> import numpy as np
    >>> from hornbeam import AutoClassifier
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> model = AutoClassifier().fit(X, np.where(X[:, 0] > 0, "yes", "no"))
    >>> model.predict([[2, 0, 0], [-2, 0, 0]]).tolist()
    ['yes', 'no']
    """

    __module__ = "hornbeam.auto"
    _saved_type = "auto_classifier"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose and train the model.

        After Ctrl-C the estimator holds a blend of its trials so far, once a tree has been grown.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The features. A frame may hold categories, text, dates and missing values.
        y : array-like of shape (n_samples,)
            The labels: strings, booleans, dates or whole numbers, of at most 1,000 classes.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight. Only the proportions count.

        Returns
        -------
        self
            This estimator, fitted.
        """
        scoring.check_order(X, y=y, sample_weight=sample_weight)
        observed = _one_target(labels.read_labels(_required(y)), "MultiOutputClassifier")
        classes = labels.find_classes(observed, None)
        if len(classes) > _MOST_CLASSES:
            raise XGBoostError(
                f"`y` has {len(classes):,} classes, and the limit is {_MOST_CLASSES:,}. If it is a quantity, "
                "use AutoRegressor."
            )
        codes = labels.encode(observed, classes).astype(np.float64)
        return self._fit(X, codes, sample_weight, Classification(len(classes)), classes)

    def _take_loaded(self, booster: Booster, description: saving.Description) -> None:
        super()._take_loaded(booster, description)
        self.classes_ = labels.classes_of(booster.learner.model)

    def _outputs(self, margins: F64) -> F64:
        found = Classification(len(self.classes_)).predictions(margins)
        if len(self.classes_) == 1:
            return np.ones_like(found)
        return found if found.shape[1] > 1 else np.hstack([1 - found, found])

    def predict_proba(self, X: Any) -> F64:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows. Columns that have names are matched by them.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return self._outputs(self._margins(X))

    def predict(self, X: Any, *, output_margin: bool = False) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows. Columns that have names are matched by them.
        output_margin : bool, default=False
            Return the raw margins in place of classes: the log-odds, or with more classes one for each.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        margins = self._margins(X)
        if output_margin:
            return margins if margins.shape[1] > 1 else margins[:, 0]
        return self.classes_[self._outputs(margins).argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of the predictions for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight.

        Returns
        -------
        float
            The share of rows that are predicted rightly.
        """
        scoring.check_order(X, y=y, sample_weight=sample_weight)
        return scoring.accuracy(y, self.predict(X), sample_weight)

    def save_model(self, fname: PathLike) -> None:
        if self.get_booster().learner.model.classes is None:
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
