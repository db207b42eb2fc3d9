"""The scikit-learn estimators."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from hornbeam.booster import Booster
from hornbeam.callback import EvalsLog
from hornbeam.config import config_context
from hornbeam.errors import XGBoostError
from hornbeam.estimators import adapters, labels
from hornbeam.estimators.fitted import FittedEstimator, Rounds
from hornbeam.estimators.matrices import Rows, build_matrices, take_query_column, validation_rows
from hornbeam.estimators.parameters import constructor_defaults
from hornbeam.estimators.progress import Progress
from hornbeam.interop import import_xgboost
from hornbeam.matrix import DMatrix
from hornbeam.signatures import keywords_by_position
from hornbeam.training import train

__all__ = ["XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"]

DEFAULT_N_ESTIMATORS = 100
_ONE_TARGET = ("multi:", "reg:expectile", "reg:quantile")  # objectives with several outputs for it

ModelSource: TypeAlias = "Booster | XGBModel | str | os.PathLike[str] | bytearray"


class XGBModel(FittedEstimator):
    """What the estimators share. A parameter left at None takes the booster's default."""

    _default_objective = "reg:squarederror"
    _adapt_metric = staticmethod(adapters.adapt_metric)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.no_validation = True  # the input door's rules apply, not scikit-learn's
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = inputs.string = True
        return tags

    def get_xgb_params(self) -> dict[str, Any]:
        params = super().get_xgb_params()
        if isinstance(params.get("eval_metric"), list | tuple):
            params["eval_metric"] = adapters.split_metrics(params["eval_metric"])[0]
        return params

    def get_num_boosting_rounds(self) -> int:
        return DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators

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
        """Train anew, or on top of `xgb_model`. Each (X, y) of `eval_set` is scored after every round.

        After Ctrl-C the estimator holds the rounds that were finished.
        """
        training = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        validation = validation_rows(
            eval_set,
            weight=("sample_weight_eval_set", sample_weight_eval_set),
            base_margin=("base_margin_eval_set", base_margin_eval_set),
        )
        return self._fit(training, validation, verbose, _as_booster(xgb_model), feature_weights)

    def _fit(
        self,
        training: Rows,
        validation: list[Rows],
        verbose: Any,
        start: Booster | None,
        feature_weights: Any,
    ) -> Self:
        return self._train(self._booster_params(), training, validation, verbose, start, feature_weights)

    def _booster_params(self) -> dict[str, Any]:
        params = {name: value for name, value in self.get_xgb_params().items() if value is not None}
        return {"objective": self._default_objective} | params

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
        rounds = self.get_num_boosting_rounds()
        if not isinstance(rounds, int | np.integer) or rounds < 0:
            raise XGBoostError(f"n_estimators must be a whole number that is not negative, not {rounds!r}.")
        _, metric = adapters.split_metrics(self.eval_metric)
        training["feature_weights"] = self._choose_feature_weights(feature_weights)
        progress = Progress(None if classes is None else labels.classes_to_json(classes))
        with config_context(verbosity=self.verbosity):
            matrix, evals = build_matrices(training, validation, params, start is not None, **self._reading())
            try:
                booster = train(
                    params,
                    matrix,
                    rounds,
                    evals=evals,
                    obj=adapters.adapt_objective(self.objective),
                    early_stopping_rounds=self.early_stopping_rounds,
                    evals_result=progress.history,
                    verbose_eval=verbose,
                    xgb_model=start,
                    callbacks=[progress, *(self.callbacks or ())],
                    custom_metric=None if metric is None else self._adapt_metric(metric),
                )
            except KeyboardInterrupt:
                if progress.has_new_rounds:
                    self._adopt(progress.booster, progress.history, classes)
                raise
        self._adopt(booster, progress.history, classes)
        return self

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

    def to_xgboost(self) -> Any:
        """This fitted model as the real XGBoost's estimator of the same kind."""
        xgboost = import_xgboost()
        name = next(each.__name__ for each in type(self).__mro__ if each.__name__ in __all__)
        params = {key: getattr(self, key) for key in constructor_defaults(XGBModel) if key != "callbacks"}
        if self._is_default("missing"):
            params["missing"] = self.get_booster()._model.schema.missing
        converted = getattr(xgboost, name)(**params)
        converted.load_model(self._described_booster({}).save_raw())
        return converted


def _as_booster(source: "ModelSource | None") -> Booster | None:
    if isinstance(source, XGBModel):
        return source.get_booster()
    return source if source is None or isinstance(source, Booster) else Booster(model_file=source)


class XGBRegressor(RegressorMixin, XGBModel):
    """Boosted trees for one numeric target or several."""

    _estimator_type = "regressor"

    @keywords_by_position
    def __init__(
        self, *, objective: str | Callable[..., Any] | None = "reg:squarederror", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _predict(self, X: Any, output_margin: bool, *arguments: Any) -> np.ndarray:
        predictions = super()._predict(X, output_margin, *arguments)
        # scikit-learn requires float64 of a regressor with several targets.
        has_targets = predictions.ndim == 2 and not self._Booster._model.objective.startswith(_ONE_TARGET)
        return predictions.astype(np.float64) if has_targets and not output_margin else predictions


class XGBClassifier(ClassifierMixin, XGBModel):
    """Boosted trees for labels of any type, or for several binary labels a row.

    `class_weight`, `"balanced"` or a dict by class, multiplies the training rows' weights.
    """

    _estimator_type = "classifier"
    _default_objective = "binary:logistic"

    @keywords_by_position
    def __init__(
        self, *, objective: str | Callable[..., Any] | None = "binary:logistic", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _wrapper_params(self) -> set[str]:
        return super()._wrapper_params() | {"class_weight"}

    def _fit(
        self,
        training: Rows,
        validation: list[Rows],
        verbose: Any,
        start: Booster | None,
        feature_weights: Any,
    ) -> Self:
        params = self._booster_params()
        observed = labels.read_labels(training["label"])
        if start is None:
            classes = labels.find_classes(observed, params.get("num_class"))
        else:
            classes = labels.classes_of(start._model)
        params.pop("num_class", None)
        if len(classes) > 2 and not params["objective"].startswith("multi:"):
            params["objective"] = "multi:softprob"
        if params["objective"].startswith("multi:"):
            params["num_class"] = max(len(classes), 2)

        codes = labels.encode(observed, classes)
        for rows in validation:
            is_training_label = rows["label"] is training["label"]
            rows["label"] = (
                codes if is_training_label else labels.encode(labels.read_labels(rows["label"]), classes)
            )
        training["label"] = codes
        class_weight = self.get_params(deep=False).get("class_weight")
        if class_weight is not None:
            training["weight"] = labels.weigh_classes(class_weight, classes, codes, training["weight"])
        return self._train(params, training, validation, verbose, start, feature_weights, classes)

    def _adopt(self, booster: Booster, history: EvalsLog, classes: np.ndarray | None = None) -> None:
        self._classes = labels.classes_of(booster._model) if classes is None else classes
        self.n_classes_ = len(self._classes)
        super()._adopt(booster, history)

    @property
    def classes_(self) -> np.ndarray:
        # Some callers assign `_Booster` rather than fit or load.
        return self._classes if hasattr(self, "_classes") else labels.classes_of(self.get_booster()._model)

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
        if output_margin:
            return self._predict(X, True, validate_features, base_margin, iteration_range)
        probabilities = self._probabilities(X, validate_features, base_margin, iteration_range)
        if self._Booster._model.num_class > 1:
            return self.classes_.take(probabilities.argmax(axis=1), mode="clip")
        return self.classes_.take((probabilities > 0.5).astype(np.intp), mode="clip")

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> np.ndarray:
        """Rows by `classes_`, or for a multi-label model rows by labels."""
        probabilities = self._probabilities(X, validate_features, base_margin, iteration_range)
        if len(self.classes_) == 1:
            return np.ones((len(probabilities), 1), np.float32)
        if probabilities.ndim == 2:
            return probabilities
        both = np.empty((len(probabilities), 2), np.float32)
        both[:, 0] = 1 - probabilities
        both[:, 1] = probabilities
        return both

    def _probabilities(self, X: Any, validate_features: bool, base_margin: Any, rounds: Rounds) -> np.ndarray:
        objective = self.get_booster()._model.objective
        if objective not in ("multi:softmax", "binary:logitraw"):
            return self._predict(X, False, validate_features, base_margin, rounds)
        from scipy.special import expit, softmax

        margins = self._predict(X, True, validate_features, base_margin, rounds)
        return softmax(margins, axis=1) if objective == "multi:softmax" else expit(margins)

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        if labels.classes_to_json(self.classes_) is None:
            message = "A file cannot hold these labels, so it will predict their positions in `classes_`."
            warnings.warn(message, UserWarning, stacklevel=2)
        super().save_model(fname)

    def to_xgboost(self) -> Any:
        if self.classes_.tolist() != list(range(len(self.classes_))):
            message = "XGBoost has no class labels, so its model will predict their positions in `classes_`."
            warnings.warn(message, UserWarning, stacklevel=2)
        return super().to_xgboost()


class XGBRanker(XGBModel):
    """Boosted trees that order the documents of each query.

    Queries come from `group` (their sizes), `qid` (an id for each row) or a frame's column named `qid`.
    """

    _estimator_type = "ranker"
    _default_objective = "rank:ndcg"
    _adapt_metric = staticmethod(adapters.adapt_ranking_metric)

    @keywords_by_position
    def __init__(self, *, objective: str = "rank:ndcg", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    @keywords_by_position
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
        xgb_model: "ModelSource | None" = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """As `XGBModel.fit`, but weights are given for each query rather than each row."""
        if callable(self.objective) or not (self.objective or "rank:").startswith("rank:"):
            raise XGBoostError(
                f"XGBRanker needs a `rank:` objective, and no custom objective: {self.objective!r}."
            )
        training = {"data": X, "label": y, "weight": sample_weight, "base_margin": base_margin}
        training |= {"group": group, "qid": qid}
        validation = validation_rows(
            eval_set,
            weight=("sample_weight_eval_set", sample_weight_eval_set),
            base_margin=("base_margin_eval_set", base_margin_eval_set),
            group=("eval_group", eval_group),
            qid=("eval_qid", eval_qid),
        )
        for rows in (training, *validation):
            rows["data"], rows["qid"] = take_query_column(rows["data"], rows["qid"])
            if rows["group"] is None and rows["qid"] is None:
                raise XGBoostError(
                    "Either `group` or `qid` is required for ranking task, "
                    "and `eval_group` or `eval_qid` for each pair in `eval_set`."
                )
        return self._fit(training, validation, verbose, _as_booster(xgb_model), feature_weights)

    def _predict(self, X: Any, *arguments: Any) -> np.ndarray:
        return super()._predict(take_query_column(X)[0], *arguments)

    def apply(self, X: Any, iteration_range: Rounds = None) -> np.ndarray:
        return super().apply(take_query_column(X)[0], iteration_range)

    def score(self, X: Any, y: Any) -> float:
        """The last metric of `eval_metric`, or the objective's own, over the queries of `X["qid"]`."""
        X, qid = take_query_column(X)
        matrix = DMatrix(X, y, qid=qid, **self._reading())
        names, metric = adapters.split_metrics(self.eval_metric)
        stop = self._rounds(None)[1]
        booster = self.get_booster()[:stop] if stop else self.get_booster().copy()
        if metric is not None:
            return self._adapt_metric(metric)(booster.predict(matrix), matrix)[1]
        booster.set_param("eval_metric", names or None)
        return booster._scores([(matrix, "score")])[-1][2]


class _Forest(XGBModel):
    """One round of `n_estimators` trees, each on its own sample of rows and columns."""

    @keywords_by_position
    def __init__(
        self,
        *,
        learning_rate: float = 1.0,
        subsample: float = 0.8,
        colsample_bynode: float = 0.8,
        reg_lambda: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            subsample=subsample,
            colsample_bynode=colsample_bynode,
            reg_lambda=reg_lambda,
            **kwargs,
        )
        name = "XGBRFClassifier" if isinstance(self, ClassifierMixin) else "XGBRFRegressor"
        warnings.warn(
            f"`{name}` is deprecated. Use `{name.replace('RF', '')}` with `n_estimators=1` and "
            "`num_parallel_tree`.",
            FutureWarning,
            stacklevel=3,
        )
        self._refuse_callbacks()

    def _refuse_callbacks(self) -> None:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError(
                "`early_stopping_rounds` and `callbacks` are not implemented for a random forest, "
                "which is grown in one round."
            )

    def get_xgb_params(self) -> dict[str, Any]:
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        return 1

    def _booster_params(self) -> dict[str, Any]:
        self._refuse_callbacks()
        return super()._booster_params()


class XGBRFRegressor(_Forest, XGBRegressor):
    """A random forest for regression."""


class XGBRFClassifier(_Forest, XGBClassifier):
    """A random forest for classification."""
