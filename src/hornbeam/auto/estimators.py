"""`AutoClassifier` and `AutoRegressor`."""

import inspect
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from hornbeam.api import interpret
from hornbeam.api.booster import Booster, ModelSource
from hornbeam.api.callbacks import EvalsLog
from hornbeam.api.progress import Deadline, ProgressLine
from hornbeam.auto.backtesting import backtest, date_columns
from hornbeam.auto.efforts import read_effort
from hornbeam.auto.examples import (
    Examples,
    Rows,
    make_examples,
    read_dataset,
    read_groups,
    read_offsets,
    read_rows,
)
from hornbeam.auto.features import Features, transformed
from hornbeam.auto.folds import Folds
from hornbeam.auto.intervals import calibrate
from hornbeam.auto.lone_classes import allow_for_lone_classes
from hornbeam.auto.merging import merge, with_refits
from hornbeam.auto.numerics import serial_blas
from hornbeam.auto.objectives import (
    AutoObjective,
    Classification,
    classification_objective,
    regression_objective,
)
from hornbeam.auto.search import BlendedEnsemble, Search
from hornbeam.auto.solution import AutoModel, pack, unpack
from hornbeam.auto.splits import read_scheme, times_of
from hornbeam.boosting.checks import match_margin
from hornbeam.boosting.record import TrainingRecord
from hornbeam.data.meta_info import as_array
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table, dense_values
from hornbeam.errors import XGBoostError
from hornbeam.estimators import labels, matrices, saving, scoring
from hornbeam.estimators.scikit_learn import ClassifierMixin, Estimator, RegressorMixin
from hornbeam.params import make_params, resolve_constraints
from hornbeam.runtime import membership
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F32, F64

if TYPE_CHECKING:
    import onnx

    from hornbeam.onnx.pipeline import Pipeline

Class = TypeVar("Class", bound=type)

_MOST_CLASSES = 1000
_LARGEST_LABEL = 1e36  # leaves are float32
_MERGING_SHARE, _BACKTEST_SHARE, _REFIT_SHARE = 0.1, 0.2, 0.25  # of a time limit
# The parameters that a model file keeps. An older file or pickle may lack any of them.
_SAVED_PARAMS = (
    "effort",
    "generate_features",
    "objective",
    "quantile_alpha",
    "tweedie_variance_power",
    "class_weight",
    "monotone_constraints",
    "cv",
    "time_column",
)

_EFFORT = """effort : {'fast', 'default', 'best'}, default='default'
    How much to try. `'fast'` takes a fraction of the default's time, and `'best'` several times as long."""
_SHARED_SECTIONS = """monotone_constraints : dict, sequence or str, optional
    By column name or in order: 1 where predictions may only rise with the column, and -1 where they may only
    fall. With two classes, it binds the probability of the second.
cv : int, scikit-learn splitter or list of (training, held-out) positions, optional
    The folds, or their number. If they leave rows on which no fold trains, a refit replaces their models.
time_column : str or int, optional
    The column of dates or numbers in which new rows will be later. Each fold then holds out a period and
    trains on the rows before it, and the model is refitted on all rows.
generate_features : bool, default=True
    Whether to try arithmetic on pairs of numeric columns, and projections of many. Without them, other
    libraries can score the model of a table of numbers. `effort='fast'` never tries them.
time_limit : float, optional
    The seconds that `fit` may take. Without a limit, the work depends on the table alone, and the same data
    and seed give the same model.
validation_fraction : float, optional
    Hold this share of the rows, groups or times out once, in place of cross-validation. No tree is trained
    on them.
random_state : int or RandomState, default=0
    The seed of the folds and the samples.
n_jobs : int, optional
    The most threads to use. The default is every core. It never changes the model.
progress_bar : bool, default=True
    Whether a long fit shows a bar on a terminal or in a notebook.

Attributes
----------
held_out_rows_ : ndarray
    The positions in `X`, or in `eval_set`, of the rows that were held out. A model file does not keep them.
held_out_predictions_ : ndarray
    For each of those rows the prediction, or the probability of each class, from trees that were not
    trained on it. A model file does not keep them."""


def _documented(estimator_class: Class) -> Class:
    docstring = inspect.cleandoc(estimator_class.__doc__ or "")
    estimator_class.__doc__ = docstring.replace("{effort}", _EFFORT).replace("{sections}", _SHARED_SECTIONS)
    return estimator_class


class AutoEstimator(Estimator):
    """The base class of `AutoRegressor` and `AutoClassifier`."""

    _saved_type: str
    _solution: AutoModel

    def __init__(
        self,
        *,
        effort: str = "default",
        objective: str | None = None,
        monotone_constraints: str | Sequence[int] | Mapping[Any, int] | None = None,
        cv: Any = None,
        time_column: str | int | None = None,
        generate_features: bool = True,
        time_limit: float | None = None,
        validation_fraction: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        progress_bar: bool = True,
    ) -> None:
        self.effort = effort
        self.objective = objective
        self.monotone_constraints = monotone_constraints
        self.cv = cv
        self.time_column = time_column
        self.generate_features = generate_features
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

    def _read_labels(self, y: Any, classes: np.ndarray | None) -> F64:
        raise NotImplementedError

    def _weighed(self, rows: Rows, training: Rows, classes: np.ndarray | None) -> Rows:
        return rows

    def _fit(
        self,
        objective: AutoObjective,
        classes: np.ndarray | None,
        training: matrices.Rows,
        groups: Any,
        validation: matrices.Rows | None,
    ) -> Self:
        with needs("Fitting an Auto estimator"):
            from sklearn.utils import check_random_state

        membership.require_alone("An Auto estimator's `fit`")
        deadline, effort = Deadline(self.time_limit), read_effort(self.effort)
        record = TrainingRecord(0, has_weights=training["weight"] is not None, started_at=time.time())
        seed = int(check_random_state(self.random_state).randint(2**31))
        ways = {"cv": self.cv, "eval_set": validation, "validation_fraction": self.validation_fraction}
        if len(chosen := [name for name, each in ways.items() if each is not None]) > 1:
            raise XGBoostError(f"`{chosen[0]}` and `{chosen[1]}` both say which rows to hold out. Give one.")
        if validation:
            match_margin(
                training["base_margin"] is not None, validation["base_margin"] is not None, "eval_set"
            )

        def read(table: Table, given: matrices.Rows) -> Rows:
            scoring.check_order(
                given["data"],
                y=given["label"],
                sample_weight=given["weight"],
                base_margin=given["base_margin"],
            )
            y = given["codes"] if "codes" in given else self._read_labels(given["label"], classes)
            return read_rows(table, y, given["weight"], given["base_margin"], objective)

        X = training["data"]
        scoring.check_order(X, groups=groups)
        dataset = read_dataset(X, self.n_jobs)
        schema, rows, held = dataset.schema, read(dataset.whole_table(), training), None
        if validation:
            table = Features(schema, []).read(validation["data"], self.n_jobs)
            held = self._weighed(read(table, validation), rows, classes)
        groups, directions = read_groups(groups, dataset.n_rows), self._directions(schema, objective)
        scheme = read_scheme(
            self.validation_fraction, self.cv, self.time_column, schema, X, rows.labels, groups
        )
        rows = self._weighed(rows, rows, classes)
        examples = make_examples(objective, schema, rows, groups, held, scheme.roles(dataset.n_rows))
        record = replace(record, n_rows=dataset.n_rows)
        del dataset, rows, held  # the examples are copies
        times = date_columns(schema) if scheme.time_column is None else [scheme.time_column]
        with serial_blas():
            folds = Folds(
                examples,
                replace(scheme, n_folds=effort.n_folds, least_held=effort.least_held),
                directions,
                seed,
                self.n_jobs,
            )
            after_refit = _MERGING_SHARE + _BACKTEST_SHARE * (classes is None and bool(times))
            reserve = after_refit + _REFIT_SHARE * folds.splits.needs_refit
            progress = ProgressLine(self.progress_bar, deadline)
            search = Search(folds, effort, bool(self.generate_features), seed, deadline, reserve, progress)
            may_refit = self.validation_fraction is None and validation is None

            def keep(blend: BlendedEnsemble, is_hurried: bool) -> None:
                def has_time(later_share: float = 0.0) -> bool:
                    return not is_hurried and deadline.elapsed < deadline.time_limit * (1 - later_share)

                blend = allow_for_lone_classes(blend, folds)
                parts = with_refits(blend, folds, seed, lambda: may_refit and has_time(after_refit))
                model = merge(blend, folds, parts)
                model.booster.learner.record = record
                if classes is None:
                    errors = backtest(model, blend, folds, times, seed, has_time)
                    model = replace(model, validation=replace(model.validation, forward_errors=errors))
                self._keep(model, blend, examples, classes)

            try:
                keep(search.run(), False)
            except KeyboardInterrupt:
                if (so_far := search.so_far()) is not None:
                    keep(so_far, True)
                raise
        return self

    def _directions(self, schema: Schema, objective: AutoObjective) -> tuple[int, ...]:
        """The monotone constraint on each column, or nothing if there is none."""
        params = make_params({"monotone_constraints": self.monotone_constraints})
        directions = resolve_constraints(params, schema.names, schema.n_features).monotone_constraints
        if directions and isinstance(objective, Classification) and objective.n_outputs > 1:
            raise XGBoostError(
                "`monotone_constraints` needs two classes: the probabilities of more cannot all move one way."
            )
        return directions

    def _keep(
        self, model: AutoModel, blend: BlendedEnsemble, examples: Examples, classes: np.ndarray | None
    ) -> None:
        if classes is not None:
            self.classes_ = classes
            model.booster.learner.change_model(classes=labels.classes_to_json(classes))
        self._solution = model
        places = np.full(len(examples) + 1, -1)  # the last is for rows that became no example
        places[blend.rows] = np.arange(len(blend.rows))
        places = places[examples.of_user_rows]
        self.held_out_rows_ = np.flatnonzero(places >= 0)
        margins = examples.user_margins(blend.rows, blend.margins)
        self.held_out_predictions_ = self._outputs(margins[places[self.held_out_rows_]])

    def _margins(self, X: Any, base_margin: Any, columns: Table | None = None) -> F64:
        """`columns` is `X`, if that has been read already."""
        model = self.fitted_model
        margins = model.margins(columns or model.read(X, self.n_jobs), self.n_jobs)
        is_expected = model.booster.learner.model.trained_with_base_margin
        match_margin(is_expected, base_margin is not None, "the data to score")
        if base_margin is None:
            return margins
        scoring.check_order(X, base_margin=base_margin)
        is_shared = isinstance(self, AutoRegressor) and np.shape(base_margin) != margins.shape  # by quantiles
        width = 1 if is_shared else margins.shape[1]
        return margins + read_offsets(base_margin, len(margins), width)

    def _outputs(self, margins: F64) -> F64:
        raise NotImplementedError

    def get_booster(self) -> Booster:
        """Get the trees.

        Returns
        -------
        Booster
            One forest that holds the whole blend. It reads the columns of `X` followed by the derived
            features, as `transform` gives them.
        """
        return self.fitted_model.booster

    def transform(self, X: Any) -> Any:
        """Add the derived features to the columns of `X`, which gives the table that `get_booster()` reads.

        A target encoding holds the labels of all training rows, so train no other model on those rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.

        Returns
        -------
        pandas.DataFrame, ndarray or sparse matrix of shape (n_samples, n_features + n_derived)
            The columns in training order and then the derived features, as `get_feature_names_out` names
            them. A pandas frame gives a frame. In an array, categories are codes and times are seconds.
        """
        return transformed(self.fitted_model.features, X, self.n_jobs)

    def fit_transform(self, X: Any, y: Any, **fit_params: Any) -> Any:
        """Call `fit` and then `transform`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The features.
        y : array-like of shape (n_samples,)
            The target.
        **fit_params : dict
            Further arguments of `fit`.

        Returns
        -------
        pandas.DataFrame, ndarray or sparse matrix
            The columns of `X` and then the derived features.
        """
        return cast(Any, self).fit(X, y, **fit_params).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Get the names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str, optional
            Names for the columns of `X`. They must be the training data's, if it had any.

        Returns
        -------
        ndarray of str
            Such as `price`, `day (weekday)`, `price / area` and `projection 0`.
        """
        features = self.fitted_model.features
        if input_features is not None:
            names, own = tuple(map(str, input_features)), features.columns
            if len(names) != own.n_features or names != (own.names or names):
                raise XGBoostError(
                    f"`input_features` must name the {own.n_features} training columns in order."
                )
            features = Features(replace(own, names=names), features.encodings, features.generated)
        return np.array(features.names(), dtype=object)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags

    def shap_values(self, X: Any, X_background: Any = None) -> tuple[F32, F64]:
        """Compute SHAP values. A column is credited with the features that are derived from it.

        They are exact for the trees' features. That of a generated feature is divided among its columns.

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
            What completes a row's values to its margin, less any `base_margin`.
        """
        return cast(tuple[F32, F64], interpret.shap_values(self, X, X_background=X_background))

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
        """The metric of `validation_score_`, which is the objective's own, such as `rmse` or `logloss`."""
        return self.fitted_model.validation.metric

    @property
    def validation_score_(self) -> float:
        """The loss on the held-out rows."""
        return self.fitted_model.validation.score

    @property
    def baseline_score_(self) -> float | None:
        """The loss on those rows of a constant, added to any offsets. None if the model's file lacks it."""
        return self.fitted_model.validation.baseline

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
        params = {name: value for name, value in self.get_params(deep=False).items() if name in _SAVED_PARAMS}
        if not isinstance(self.cv, int | np.integer):  # a splitter is code, and positions belong to one table
            del params["cv"]
        saving.described(pack(self.fitted_model), self._saved_type, params).save_model(fname)

    def to_onnx(self, fname: PathLike | None = None, *, output_margin: bool = False) -> "onnx.ModelProto":
        """Convert to an ONNX graph that gives what this estimator predicts. This needs the `onnx` extra.

        Parameters
        ----------
        fname : str or path-like, optional
            A file to write the graph to as well.
        output_margin : bool, default=False
            Give the margins, before the objective's link function.

        Returns
        -------
        onnx.ModelProto
            A graph with an input for each named column, or one for an array, and for any `base_margin`. It
            derives the other features itself. Its outputs are `prediction` and, for a classifier,
            `probabilities`. `hornbeam.onnx.make_inputs` turns rows into its inputs.

        Raises
        ------
        XGBoostError
            If ONNX cannot express the model. The message names the cause.
        """
        return replace(self.onnx_pipeline(), output_margin=output_margin).export(fname)

    def onnx_pipeline(self) -> "Pipeline":
        """What `to_onnx` exports, for the command line to add to.

        :meta private:
        """
        from hornbeam.auto.exporting import auto_pipeline

        return auto_pipeline(self.fitted_model, getattr(self, "classes_", None))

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
        for name, default in self._saved_defaults().items():
            setattr(self, name, description.params.get(name, default))
        for name in ("held_out_rows_", "held_out_predictions_"):  # of an earlier fit
            self.__dict__.pop(name, None)

    @classmethod
    def _saved_defaults(cls) -> dict[str, Any]:
        parameters = inspect.signature(cls).parameters
        return {name: parameters[name].default for name in _SAVED_PARAMS if name in parameters}

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_solution": pack(self._solution)} if "_solution" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = self._saved_defaults() | state
        super().__setstate__(
            state | {"_solution": unpack(state["_solution"])} if "_solution" in state else state
        )


@_documented
class AutoRegressor(RegressorMixin, AutoEstimator):
    """Gradient-boosted trees for one numeric target, with nothing to tune.

    It tries several kinds of model under cross-validation and blends them to minimise the objective.
    Dates gain calendar features, and categories of many levels a target encoding.

    Parameters
    ----------
    {effort}
    objective : str, optional
        `reg:squarederror`, which is the default, `reg:absoluteerror`, `reg:quantileerror`, `count:poisson`,
        `reg:tweedie` or `reg:gamma`.
    quantile_alpha : float or list of float, optional
        The level, or the ascending levels, that `reg:quantileerror` predicts.
    tweedie_variance_power : float, optional
        That of `reg:tweedie`. The default is 1.5.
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

    def __init__(
        self,
        *,
        effort: str = "default",
        objective: str | None = None,
        quantile_alpha: float | Sequence[float] | None = None,
        tweedie_variance_power: float | None = None,
        monotone_constraints: str | Sequence[int] | Mapping[Any, int] | None = None,
        cv: Any = None,
        time_column: str | int | None = None,
        generate_features: bool = True,
        time_limit: float | None = None,
        validation_fraction: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        progress_bar: bool = True,
    ) -> None:
        super().__init__(
            effort=effort,
            objective=objective,
            monotone_constraints=monotone_constraints,
            cv=cv,
            time_column=time_column,
            generate_features=generate_features,
            time_limit=time_limit,
            validation_fraction=validation_fraction,
            random_state=random_state,
            n_jobs=n_jobs,
            progress_bar=progress_bar,
        )
        self.quantile_alpha = quantile_alpha
        self.tweedie_variance_power = tweedie_variance_power

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
    ) -> Self:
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
        groups : array-like of shape (n_samples,), optional
            Each row's group, such as its customer, if new rows will come from new groups. Whole groups are
            then held out.
        base_margin : array-like, optional
            Each row's offset, which is added to its margin, such as the logarithm of an exposure. The model
            then needs one for every row that it scores.
        eval_set : list of one (X, y) pair, optional
            Rows to validate on in place of folds. Nothing is trained on them.
        sample_weight_eval_set : list of one array-like, optional
            The weights of the rows of `eval_set`.
        base_margin_eval_set : list of one array-like, optional
            Their offsets.

        Returns
        -------
        self
            This estimator, fitted.
        """
        objective = regression_objective(
            self.objective,
            quantile_alpha=self.quantile_alpha,
            tweedie_variance_power=self.tweedie_variance_power,
        )
        training = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        training["codes"] = self._read_labels(y, None)
        validation = _validation_rows(eval_set, sample_weight_eval_set, base_margin_eval_set)
        return self._fit(objective, None, training, groups, validation)

    def _read_labels(self, y: Any, classes: np.ndarray | None) -> F64:
        values = _one_target(as_array(_required(y), "y"), "MultiOutputRegressor").astype(np.float64)
        if len(invalid := np.flatnonzero(~(np.abs(values) <= _LARGEST_LABEL))):
            raise XGBoostError(
                f"Label contains NaN, infinity or a value beyond {_LARGEST_LABEL}: see row {invalid[0]}."
            )
        return values

    def _outputs(self, margins: F64) -> F64:
        return _flat(self.fitted_model.regression.predictions(margins))

    def predict(self, X: Any, *, output_margin: bool = False, base_margin: Any = None) -> F64:
        """Predict the target for each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows. Columns that have names are matched by them.
        output_margin : bool, default=False
            Return the margins, which under the Poisson, Tweedie and gamma objectives are logarithms.
        base_margin : array-like, optional
            The rows' offsets. Required if the model was trained with a `base_margin`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions. Several quantiles give a column each, in ascending order.
        """
        margins = self._margins(X, base_margin)
        return _flat(margins) if output_margin else self._outputs(margins)

    def calibrate(self, X: Any, y: Any, *, base_margin: Any = None) -> Self:
        """Set the intervals from the errors on these rows. Predictions do not change.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            Rows that the model was not trained on, and that resemble those to come.
        y : array-like of shape (n_samples,)
            Their targets.
        base_margin : array-like, optional
            The rows' offsets. Required if the model was trained with a `base_margin`.

        Returns
        -------
        self
            This estimator.
        """
        scoring.check_order(X, y=y)
        model = self.fitted_model
        rows = read_rows(model.read(X, self.n_jobs), self._read_labels(y, None), None, None, model.regression)
        predictions = model.central_predictions(self._margins(X, base_margin, rows.table))
        validation = replace(
            model.validation,
            calibration=calibrate(
                predictions, rows.labels, not model.regression.is_additive, chose_the_model=False
            ),
            forward_errors=tuple(
                each.calibrated_on(times_of(rows.table, each.column))
                for each in model.validation.forward_errors
            ),
        )
        self._solution = replace(model, validation=validation)
        return self

    def predict_interval(self, X: Any, coverage: float = 0.9, *, base_margin: Any = None) -> F64:
        """Predict a conformal interval for each row.

        Intervals come from the errors on held-out rows. For a row whose date lies beyond the training dates,
        they come from the errors of models that were trained on earlier dates and tested on later ones.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows.
        coverage : float, default=0.9
            The share of new rows, on average, whose target should lie within their interval.
        base_margin : array-like, optional
            The rows' offsets. Required if the model was trained with a `base_margin`.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lower and upper bounds, within the objective's range. They are infinite, with a warning, if
            too few errors were measured.
        """
        model = self.fitted_model
        if (calibration := model.validation.calibration) is None:
            raise XGBoostError("The model's file lacks the calibration of its intervals.")
        columns = model.read(X, self.n_jobs)
        predictions = model.central_predictions(self._margins(X, base_margin, columns))
        widths = calibration.reaches(predictions, coverage)
        for errors in model.validation.forward_errors:
            widths = np.maximum(widths, errors.half_widths(dense_values(columns), coverage))
        return np.column_stack([predictions - widths[0], predictions + widths[1]]).clip(
            model.regression.lowest
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Compute R² for the predictions for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight.
        base_margin : array-like, optional
            The rows' offsets. Required if the model was trained with a `base_margin`.

        Returns
        -------
        float
            The share of the variance of `y` that the model explains. For quantiles it is D², the share of a
            constant's loss that the model saves.
        """
        scoring.check_order(X, y=y, sample_weight=sample_weight)
        margins, objective = self._margins(X, base_margin), self.get_booster().learner.objective
        if objective.has_one_label:
            return scoring.regression_score(objective, y, margins.astype(np.float32), sample_weight)
        return scoring.r_squared(y, self._outputs(margins), sample_weight)


@_documented
class AutoClassifier(ClassifierMixin, AutoEstimator):
    """Gradient-boosted trees for labels of any type, with nothing to tune.

    It tries several kinds of model under cross-validation and blends them to minimise the log loss.
    Dates gain calendar features, and categories of many levels a target encoding.

    Parameters
    ----------
    {effort}
    objective : {'binary:logistic', 'multi:softprob'}, optional
        Both mean the log loss. By default it follows the number of classes.
    class_weight : dict or 'balanced', optional
        A factor for the weights of each class's rows. `'balanced'` gives every class the same total. The
        probabilities and `validation_score_` are those of the weighted rows.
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

    def __init__(
        self,
        *,
        effort: str = "default",
        objective: str | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        monotone_constraints: str | Sequence[int] | Mapping[Any, int] | None = None,
        cv: Any = None,
        time_column: str | int | None = None,
        generate_features: bool = True,
        time_limit: float | None = None,
        validation_fraction: float | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        progress_bar: bool = True,
    ) -> None:
        super().__init__(
            effort=effort,
            objective=objective,
            monotone_constraints=monotone_constraints,
            cv=cv,
            time_column=time_column,
            generate_features=generate_features,
            time_limit=time_limit,
            validation_fraction=validation_fraction,
            random_state=random_state,
            n_jobs=n_jobs,
            progress_bar=progress_bar,
        )
        self.class_weight = class_weight

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
    ) -> Self:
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
        groups : array-like of shape (n_samples,), optional
            Each row's group, such as its customer, if new rows will come from new groups. Whole groups are
            then held out.
        base_margin : array-like, optional
            Each row's offset, which is added to its margin, such as the logarithm of an exposure. The model
            then needs one for every row that it scores.
        eval_set : list of one (X, y) pair, optional
            Rows to validate on in place of folds. Nothing is trained on them.
        sample_weight_eval_set : list of one array-like, optional
            The weights of the rows of `eval_set`.
        base_margin_eval_set : list of one array-like, optional
            Their offsets.

        Returns
        -------
        self
            This estimator, fitted.
        """
        observed = _one_target(labels.read_labels(_required(y)), "MultiOutputClassifier")
        classes = labels.find_classes(observed, None)
        if len(classes) > _MOST_CLASSES:
            raise XGBoostError(
                f"`y` has {len(classes):,} classes, and the limit is {_MOST_CLASSES:,}. If it is a quantity, "
                "use AutoRegressor."
            )
        training = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        training["codes"] = labels.encode(observed, classes).astype(np.float64)
        validation = _validation_rows(eval_set, sample_weight_eval_set, base_margin_eval_set)
        objective = classification_objective(self.objective, len(classes))
        return self._fit(objective, classes, training, groups, validation)

    def _read_labels(self, y: Any, classes: np.ndarray | None) -> F64:
        assert classes is not None
        observed = _one_target(labels.read_labels(_required(y)), "MultiOutputClassifier")
        return labels.encode(observed, classes).astype(np.float64)

    def _weighed(self, rows: Rows, training: Rows, classes: np.ndarray | None) -> Rows:
        """The `training` rows set the factors, so that `eval_set` is scored by the loss that is minimised."""
        if self.class_weight is None or classes is None:
            return rows
        totals = np.bincount(training.labels.astype(np.intp), training.weights, len(classes))
        factors = labels.class_factors(self.class_weight, classes, lambda: totals)
        if not (weights := rows.weights * factors[rows.labels.astype(np.intp)]).any():
            raise XGBoostError("`class_weight` leaves no row with a positive weight.")
        return replace(rows, weights=weights)

    def _take_loaded(self, booster: Booster, description: saving.Description) -> None:
        super()._take_loaded(booster, description)
        self.classes_ = labels.classes_of(booster.learner.model)

    def _outputs(self, margins: F64) -> F64:
        found = Classification(len(self.classes_)).predictions(margins)
        if len(self.classes_) == 1:
            return np.ones_like(found)
        return found if found.shape[1] > 1 else np.hstack([1 - found, found])

    def predict_proba(self, X: Any, *, base_margin: Any = None) -> F64:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows. Columns that have names are matched by them.
        base_margin : array-like, optional
            The rows' offsets. Required if the model was trained with a `base_margin`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return self._outputs(self._margins(X, base_margin))

    def predict(self, X: Any, *, output_margin: bool = False, base_margin: Any = None) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows. Columns that have names are matched by them.
        output_margin : bool, default=False
            Return the raw margins in place of classes: the log-odds, or with more classes one for each.
        base_margin : array-like, optional
            The rows' offsets. Required if the model was trained with a `base_margin`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        margins = self._margins(X, base_margin)
        if output_margin:
            return _flat(margins)
        return self.classes_[self._outputs(margins).argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Compute the accuracy of the predictions for `X`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight.
        base_margin : array-like, optional
            The rows' offsets. Required if the model was trained with a `base_margin`.

        Returns
        -------
        float
            The share of rows that are predicted rightly.
        """
        scoring.check_order(X, y=y, sample_weight=sample_weight)
        return scoring.accuracy(y, self.predict(X, base_margin=base_margin), sample_weight)

    def save_model(self, fname: PathLike) -> None:
        if self.get_booster().learner.model.classes is None:
            labels.warn_of_unsaved()
        super().save_model(fname)


def _flat(outputs: F64) -> F64:
    return outputs if outputs.shape[1] > 1 else outputs[:, 0]


def _validation_rows(eval_set: Any, weights: Any, base_margins: Any) -> matrices.Rows | None:
    found = matrices.validation_rows(
        eval_set,
        weight=("sample_weight_eval_set", weights),
        base_margin=("base_margin_eval_set", base_margins),
    )
    if len(found) > 1:
        raise XGBoostError(
            f"An Auto estimator validates on one (X, y) pair, but `eval_set` has {len(found)}."
        )
    return found[0] if found else None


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
