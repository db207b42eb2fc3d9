"""`XGBModel`: fitting, predicting and saving, as all the XGBoost-named estimators do it."""

import contextlib
import functools
import importlib
import os
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.callbacks import EarlyStopping, EvalsLog, ProgressBar, TimeLimit, TrainingCallback
from hornbeam.api.interop import bytes_for_xgboost, import_xgboost
from hornbeam.api.matrix import DMatrix
from hornbeam.api.progress import Deadline
from hornbeam.api.signatures import keywords_by_position
from hornbeam.data.ingest import as_marker
from hornbeam.data.reading import on_host
from hornbeam.data.splitters import check_fraction
from hornbeam.errors import TrainingAborted, XGBoostError
from hornbeam.estimators import adapters, labels, saving
from hornbeam.estimators.matrices import (
    Rows,
    build_matrices,
    split_matrix,
    validation_rows,
)
from hornbeam.estimators.parameters import (
    NOT_IN_XGBOOST,
    ParameterizedEstimator,
    constructor_defaults,
    documented,
)
from hornbeam.model.model import Model
from hornbeam.objectives import objective_class
from hornbeam.params import make_params
from hornbeam.runtime import membership
from hornbeam.runtime.config import config_context
from hornbeam.runtime.files import PathLike

if TYPE_CHECKING:
    import onnx

    from hornbeam.onnx.pipeline import Pipeline

Rounds: TypeAlias = tuple[int, int] | None
ModelSource: TypeAlias = "Booster | XGBModel | str | os.PathLike[str] | bytearray"

PUBLIC_MODULE = "hornbeam.sklearn"  # which pickles and MLflow name

PATIENCE = 20  # with `validation_fraction` and no `early_stopping_rounds`
# A continued booster brings its own parameters. These shape the loss too, but only an estimator has them.
_INHERITED = ("class_weight", "feature_weights")
# Changing one of these after a fit must not change what the fitted model's outputs mean.
_FIXED_BY_FIT = frozenset(
    {"base_score", "booster", "multi_strategy", "num_class", "num_parallel_tree", "num_target", "objective"}
) | {"quantile_alpha", "expectile_alpha"}


class _BoosterKeeper(TrainingCallback):
    """Lets an interrupted fit keep its rounds, and gives the model its classes before any checkpoint."""

    booster: Booster

    def __init__(self, stored_classes: Any) -> None:
        self.history: EvalsLog = {}
        self._stored_classes = stored_classes
        self._earlier_rounds: int | None = None

    def before_training(self, model: Booster) -> Booster:
        if self._stored_classes is not None:
            model.learner.change_model(classes=self._stored_classes)
        self.booster, self._earlier_rounds = model, model.num_boosted_rounds()
        return model

    @property
    def has_new_rounds(self) -> bool:
        return self._earlier_rounds is not None and self.booster.num_boosted_rounds() > self._earlier_rounds


@documented
class XGBModel(ParameterizedEstimator):
    """The base class of the XGBoost-named estimators. It takes any objective, and has no `score`.

    A parameter that is left at None takes the default given below.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    evals_result_ : dict
        What `evals_result` returns. It exists after a fit with validation rows.
    """

    __module__ = PUBLIC_MODULE

    _Booster: Booster
    _estimator_type: str | None = None

    # Subclasses that train elsewhere replace these, and `_fit`, `_build_matrices` or `_boost`.
    _adapt_metric = staticmethod(adapters.adapt_metric)
    _split_matrix: Any = staticmethod(split_matrix)
    _scores_training_rows = True  # for the progress bar, if there are no others to score

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def _get_type(self) -> str | None:
        return self._estimator_type

    def get_booster(self) -> Booster:
        """Get the fitted model.

        Returns
        -------
        Booster
            The estimator's own booster, with every round, also those after the best.

        Raises
        ------
        NotFittedError
            If neither `fit` nor `load_model` has been called.
        """
        try:
            return self._Booster
        except AttributeError:
            raise self._not_fitted() from None

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : dict
            Any of the constructor's keywords. They also reach a fitted booster, except those that define its
            outputs, such as `objective`.

        Returns
        -------
        self
            This estimator.
        """
        super().set_params(**params)
        if self.__sklearn_is_fitted__():
            names = params.keys() - _FIXED_BY_FIT - self._wrapper_params()
            self._pass_on({name: params[name] for name in names})
        return self

    def _pass_on(self, params: dict[str, Any]) -> None:
        """Give changed parameters to the booster, where metrics join those that it already reports."""
        if not isinstance(params.get("random_state"), int):
            params.pop("random_state", None)  # only a fit may draw from a generator
        # A value that the booster refuses may be put right by the next call, and if not, `fit` raises.
        with contextlib.suppress(XGBoostError, NotImplementedError, TypeError):
            if names := adapters.split_metrics(params.pop("eval_metric", None))[0]:
                params["eval_metric"] = [each.name for each in self._Booster.learner.metrics] + names
            self._Booster.set_param({key: value for key, value in params.items() if "__" not in key})

    # Fitting

    @keywords_by_position
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        xgb_model: "ModelSource | None" = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train a new model, or add rounds to a copy of an earlier one.

        After Ctrl-C the estimator holds the rounds that were finished.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The features. A frame may hold categories, text, dates and missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The labels. For `survival:aft`, the times, or two columns with their lower and upper bounds. A
            time that is censored on the right has an upper bound of infinity.
        sample_weight : array-like of shape (n_samples,), optional
            Each row's weight.
        base_margin : array-like of shape (n_samples,) or (n_samples, n_outputs), optional
            An offset that the trees add to in place of the intercept, such as the log of an exposure.
        eval_set : list of (X, y) pairs, optional
            Validation sets, scored after every round. The last decides early stopping.
        verbose : bool or int, default=True
            Whether to print those scores, or the number of rounds between two lines.
        xgb_model : estimator, Booster, path or bytearray, optional
            A model to continue. Parameters that this estimator leaves unset, `objective` included, are taken
            from it.
        sample_weight_eval_set : list of array-like, optional
            The weights for each pair of `eval_set`.
        base_margin_eval_set : list of array-like, optional
            The offsets for each pair of `eval_set`. They are needed exactly when `base_margin` is given.
        feature_weights : array-like of shape (n_features,), optional
            Deprecated. Give it to the constructor.

        Returns
        -------
        self
            This estimator, fitted.
        """
        training = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        validation = validation_rows(
            eval_set,
            weight=("sample_weight_eval_set", sample_weight_eval_set),
            base_margin=("base_margin_eval_set", base_margin_eval_set),
        )
        with membership.in_step():
            return self._fit(training, validation, verbose, self._continue_from(xgb_model), feature_weights)

    def _continue_from(self, source: "ModelSource | None") -> Booster | None:
        """The booster to add rounds to. Its settings become this fit's where the caller has given none."""
        if source is None:
            self._inherited = {}
            return None
        if isinstance(source, XGBModel):
            booster, source_type = source.get_booster(), source._estimator_type
            settings = {name: source._setting(name) for name in _INHERITED}
            settings["objective_function"] = source._objective_function
        else:
            booster = Booster(model_file=source)
            source_type, params = saving.take_description(booster)
            settings = {name: params.get(name) for name in _INHERITED}
            if booster.learner.model.has_custom_objective and not self._names_objective:
                raise XGBoostError(
                    "`xgb_model` was trained with a custom objective, which a model cannot hold. Pass that "
                    "function as `objective`."
                )
        self._check_task(booster.learner.model, source_type)
        self._inherited = settings | {"objective": booster.learner.model.objective}
        return booster

    def _check_task(self, model: Model, source_type: str | None) -> None:
        """A model suits the type of estimator that made it, and one whose caller names its objective."""
        is_named = self._names_objective and self.objective == model.objective
        if not (is_named or self._estimator_type in (None, source_type, *estimator_types(model))):
            suitable = estimator_types(model)[0]
            raise saving.WrongTaskError(
                f"The model is of a different type: its objective, {model.objective}, is a {suitable}'s, "
                f"not one for {type(self).__name__}. Use XGB{suitable.title()} or `load_estimator`."
            )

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
        deadline, rounds = Deadline(self.time_limit), self.get_num_boosting_rounds()
        if not isinstance(rounds, int | np.integer) or rounds < 0:
            raise XGBoostError(f"n_estimators must be a whole number that is not negative, not {rounds!r}.")
        metric, objective = adapters.split_metrics(self.eval_metric)[1], self._objective_function
        training["feature_weights"] = self._choose_feature_weights(feature_weights)
        keeper = _BoosterKeeper(None if classes is None else labels.classes_to_json(classes))
        split = self._splitter(params, stratified=classes is not None)
        # The scores of rows that `validation_fraction` holds out are logged only if a period is given.
        logging = verbose if validation or (split and verbose is not True) else False
        with config_context(verbosity=self.verbosity):
            matrix, evals = self._build_matrices(
                classes, training, validation, params, start is not None, split
            )
            # Only the objective's own metric is sure to suit the training rows.
            is_scored = self._scores_training_rows and self.eval_metric is None and objective is None
            bar = ProgressBar(
                rounds, deadline, matrix if is_scored else None, bool(logging or self.callbacks)
            )
            try:
                booster = self._boost(
                    params,
                    matrix,
                    rounds,
                    evals=evals,
                    obj=adapters.adapt_objective(objective),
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

    def _boost(self, *arguments: Any, **options: Any) -> Booster:
        # MLflow's `autolog` replaces `train` in the public module, so it is looked up there at each call.
        return importlib.import_module(PUBLIC_MODULE).train(*arguments, **options)

    def _build_matrices(self, classes: np.ndarray | None, training: Rows, *arguments: Any) -> Any:
        return build_matrices(training, *arguments, **self._reading())

    def _reading(self) -> dict[str, Any]:
        """The keywords with which a matrix reads this estimator's input."""
        return {
            "missing": self.missing,
            "nthread": self.n_jobs if self.n_jobs is not None else self._extra_params.get("nthread"),
            "enable_categorical": self.enable_categorical,
            "feature_types": self.feature_types,
        }

    def _splitter(self, params: dict[str, Any], stratified: bool) -> Callable[[DMatrix], Any] | None:
        if self.validation_fraction is None:
            return None
        fraction = check_fraction(self.validation_fraction)
        seed = make_params({name: params.get(name) for name in ("random_state", "seed")}).seed
        return functools.partial(self._split_matrix, fraction=fraction, seed=seed, stratified=stratified)

    def _patience(self) -> int | None:
        is_chosen = self.early_stopping_rounds is not None or any(
            isinstance(each, EarlyStopping) for each in self.callbacks or ()
        )
        return self.early_stopping_rounds if is_chosen or self.validation_fraction is None else PATIENCE

    def _callbacks(self, bar: ProgressBar, deadline: Deadline, verbose: Any) -> list[TrainingCallback]:
        shows_bar = verbose if self.progress_bar is None else self.progress_bar
        return [
            *([bar] if shows_bar else ()),
            *(self.callbacks or ()),
            *(() if self.time_limit is None else [TimeLimit(deadline)]),
        ]

    def _choose_feature_weights(self, given_to_fit: Any) -> Any:
        if given_to_fit is None:
            return self._setting("feature_weights")
        message = "`feature_weights` in `fit` is deprecated. Give it to the constructor or `set_params`."
        warnings.warn(message, UserWarning, stacklevel=6)
        if self.feature_weights is not None:
            raise XGBoostError(
                "`feature_weights` was given twice. Use the one in constructor or `set_params`."
            )
        return given_to_fit

    def _adopt(self, booster: Booster, history: EvalsLog, classes: np.ndarray | None = None) -> None:
        self._Booster = booster
        if history:
            self.evals_result_ = history
        elif hasattr(self, "evals_result_"):
            del self.evals_result_

    # Predicting

    def _predict(
        self, X: Any, output_margin: bool, validate_features: bool, base_margin: Any, iteration_range: Rounds
    ) -> np.ndarray:
        booster = self.get_booster()
        predictions = booster.inplace_predict(
            X,
            iteration_range=booster.learner.up_to_best(iteration_range),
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
        """Predict for each row.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame or dict
            The rows. Columns that have names are matched by them.
        output_margin : bool, default=False
            Return the raw margins, before the objective's link function.
        validate_features : bool, default=True
            If False, columns are taken by position whatever their names.
        base_margin : array-like of shape (n_samples,) or (n_samples, n_outputs), optional
            An offset in place of the intercept. A model that was trained with one starts from zero without.
        iteration_range : (int, int), optional
            The first round to use and the one after the last. The default is all rounds, or after early
            stopping those up to the best.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The predictions.
        """
        return self._predict(X, output_margin, validate_features, base_margin, iteration_range)

    def apply(self, X: Any, iteration_range: Rounds = None) -> np.ndarray:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The rows.
        iteration_range : (int, int), optional
            As for `predict`.

        Returns
        -------
        ndarray of shape (n_samples, n_trees)
            The leaves' node numbers, as float32.
        """
        rounds = self.get_booster().learner.up_to_best(iteration_range)
        return self.get_booster().predict(
            DMatrix(X, **self._reading()), pred_leaf=True, iteration_range=rounds
        )

    # Files and conversion

    def save_model(self, fname: PathLike) -> None:
        """Save the model, with this estimator's parameters and classes.

        Parameters
        ----------
        fname : str or path
            The file: JSON if its name ends in `.json`, and otherwise UBJSON. XGBoost can load either.
        """
        params = self._all_params() | {name: self._setting(name) for name in _INHERITED}
        params["objective"] = self._objective_function or self.get_booster().learner.model.objective
        saving.described(self.get_booster(), self._estimator_type, params).save_model(fname)

    def load_model(self, fname: PathLike | bytearray) -> None:
        """Load a model. Its saved parameters replace those that this estimator has left at their defaults.

        Parameters
        ----------
        fname : str, path or bytearray
            A file that hornbeam or XGBoost saved, or its content.

        Raises
        ------
        TypeError
            If the model is for another task, as a regression model is for a classifier.
        """
        booster = Booster(model_file=fname)
        self._take_loaded(booster, saving.take_description(booster))

    def _take_loaded(self, booster: Booster, description: saving.Description) -> None:
        file_type, model = description.estimator_type, booster.learner.model
        if file_type not in (None, self._estimator_type):
            raise saving.WrongTaskError(
                f"Loading an estimator with different type: a {file_type} into {type(self).__name__}. "
                "`load_estimator` opens any model."
            )
        self._check_task(model, file_type)
        booster.set_param("nthread", self._reading()["nthread"])
        params = description.params or {"booster": "gblinear" if model.linear else "gbtree"}
        self._adopt(booster, {})
        self._inherited = {}
        self._take_saved_params(params | {"objective": model.objective})

    def to_xgboost(self, *, allow_lossy: bool = False) -> Any:
        """Convert this fitted estimator, for libraries that accept only the real XGBoost's.

        Parameters
        ----------
        allow_lossy : bool, default=False
            Convert even if XGBoost's float32 would merge values that this model tells apart, such as
            timestamps a few seconds apart. By default that is an error.

        Returns
        -------
        xgboost.XGBModel
            XGBoost's estimator of the same name, with this model and its parameters.
        """
        xgboost = import_xgboost()
        name = next(each.__name__ for each in type(self).__mro__ if each.__module__ == PUBLIC_MODULE)
        shared = constructor_defaults(XGBModel).keys() - {"callbacks", *NOT_IN_XGBOOST}
        params = {key: getattr(self, key) for key in shared}
        params |= {key: each for key, each in self._extra_params.items() if key not in self._wrapper_params()}
        if self._is_default("missing"):
            params["missing"] = self.get_booster().learner.model.schema.missing
        converted = getattr(xgboost, name)(**params)
        model = saving.described(self.get_booster(), self._estimator_type, {}).learner.model_to_save()
        converted.load_model(bytes_for_xgboost(model, allow_lossy, as_marker(params["missing"])))
        return converted

    def to_onnx(
        self,
        fname: PathLike | None = None,
        *,
        iteration_range: Rounds = None,
        output_margin: bool = False,
        base_margin: bool | None = None,
        example: Any = None,
    ) -> "onnx.ModelProto":
        """Convert to an ONNX graph that gives what this estimator predicts. This needs the `onnx` extra.

        Parameters
        ----------
        fname : str or path-like, optional
            A file to write the graph to as well.
        iteration_range : (int, int), optional
            As for `predict`. The default is all rounds, or after early stopping those up to the best.
        output_margin : bool, default=False
            Give the margins, before the objective's link function.
        base_margin : bool, optional
            Whether the graph has an input for each row's offset, which takes the place of the intercept. By
            default it has if training had one.
        example : data frame, optional
            A few rows with the types of training. Only some models imported from LightGBM need them, and
            raise without.

        Returns
        -------
        onnx.ModelProto
            A graph with an input for each named column, or one for an array. Its outputs are `prediction`
            and, for a classifier, `probabilities`. `hornbeam.onnx.make_inputs` turns rows into its inputs.

        Raises
        ------
        XGBoostError
            If ONNX cannot express the model. The message names the cause.
        """
        return self.onnx_pipeline(iteration_range, output_margin, base_margin, example).export(fname)

    def onnx_pipeline(self, iteration_range: Rounds = None, *options: Any) -> "Pipeline":
        """What `to_onnx` exports, for the command line to add to.

        :meta private:

        Parameters
        ----------
        iteration_range : (int, int), optional
            As for `to_onnx`.
        *options : tuple
            The other keywords of `to_onnx`, in order.

        Returns
        -------
        Pipeline
            All that `predict` does.
        """
        from hornbeam.onnx.pipeline import Pipeline

        learner = self.get_booster().learner
        pipeline = Pipeline.of(learner.snapshot, learner.up_to_best(iteration_range), *options)
        return pipeline.with_marker(self.missing)

    # What the fit found

    def evals_result(self) -> EvalsLog:
        """Get every round's validation scores.

        Returns
        -------
        dict
            Lists of scores by set (`validation_0`, `validation_1`, ...) and then by metric.
        """
        if not hasattr(self, "evals_result_"):
            raise XGBoostError("No evaluation result: `eval_set` is not used during training.")
        return self.evals_result_

    @property
    def n_features_in_(self) -> int:
        """The number of features that the model was trained on."""
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features. Defined only if the training data had names."""
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("`feature_names_in_` is defined only when `X` has feature names.")
        return np.array(names, dtype=object)

    @property
    def best_score(self) -> float:
        """The validation score at `best_iteration`. Defined only after early stopping."""
        return self.get_booster().best_score

    @property
    def best_iteration(self) -> int:
        """The round, from 0, with the best validation score. Defined only after early stopping."""
        return self.get_booster().best_iteration

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's `importance_type` over the rounds that `predict` uses, scaled to sum to 1."""
        booster = self.get_booster()
        usual_type = "weight" if booster.learner.model.linear else "gain"
        scores = booster.get_score(importance_type=self.importance_type or usual_type)
        names = booster.feature_names or [f"f{feature}" for feature in range(booster.num_features())]
        importances = np.array([scores.get(name, 0.0) for name in names], np.float32)
        return importances / (importances.sum() or np.float32(1))

    @property
    def coef_(self) -> np.ndarray:
        """The weights of a `gblinear` model, as outputs by features if there are several outputs."""
        linear = self.get_booster().learner.model.linear
        if linear is None:
            raise AttributeError(
                f"Coefficients are not defined for Booster type {self.booster}: only for gblinear."
            )
        coefficients = linear.coefficients.T.astype(np.float64)
        return coefficients[0] if len(coefficients) == 1 else coefficients

    @property
    def intercept_(self) -> np.ndarray:
        """For each output, a linear model's bias, or the base score that trees add to."""
        model = self.get_booster().learner.model
        return np.array(model.linear.bias if model.linear else model.base_score, np.float32)


def estimator_types(model: Model) -> list[str]:
    """The types of estimator that read this model's outputs rightly, the most fitting first."""
    task = objective_class(model.objective).task
    if task == "regression" and labels.gives_classes(model.objective):
        return ["regressor", "classifier"] if model.classes is None else ["classifier", "regressor"]
    return [{"binary": "classifier", "multiclass": "classifier", "ranking": "ranker"}.get(task, "regressor")]
