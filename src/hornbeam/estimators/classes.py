"""The scikit-learn estimators."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from hornbeam.api.booster import Booster
from hornbeam.api.interop import import_xgboost
from hornbeam.api.matrix import DMatrix
from hornbeam.api.signatures import keywords_by_position
from hornbeam.api.training import train
from hornbeam.errors import XGBoostError
from hornbeam.estimators import adapters, labels
from hornbeam.estimators.classifying import FittedClassifier
from hornbeam.estimators.fitted import Rounds
from hornbeam.estimators.fitting import FittingEstimator
from hornbeam.estimators.forests import RandomForest
from hornbeam.estimators.matrices import Rows, take_query_column, validation_rows
from hornbeam.estimators.parameters import DEFAULT_N_ESTIMATORS as DEFAULT_N_ESTIMATORS
from hornbeam.estimators.parameters import constructor_defaults
from hornbeam.metrics import make_metric
from hornbeam.params import make_params
from hornbeam.runtime.threads import ThreadPool

__all__ = ["XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"]

_ONE_TARGET = ("multi:", "reg:expectile", "reg:quantile")  # objectives with several outputs for it

ModelSource: TypeAlias = "Booster | XGBModel | str | os.PathLike[str] | bytearray"


class XGBModel(FittingEstimator):
    """What the estimators share. A parameter left at None takes the booster's default.

    Beyond XGBoost's keywords, `validation_fraction` holds that share of the rows out for early stopping,
    `time_limit` ends a fit after that many seconds, and `progress_bar` turns the bar on or off whatever
    `verbose` says.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.no_validation = True  # the input door's rules apply, not scikit-learn's
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = inputs.string = True
        return tags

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

    def _boost(self, *arguments: Any, **options: Any) -> Booster:
        return train(*arguments, **options)  # looked up in this module, where MLflow's `autolog` replaces it

    def to_xgboost(self) -> Any:
        """This fitted model as the real XGBoost's estimator of the same kind."""
        xgboost = import_xgboost()
        name = next(each.__name__ for each in type(self).__mro__ if each.__name__ in __all__)
        params = {key: getattr(self, key) for key in constructor_defaults(XGBModel) if key != "callbacks"}
        params |= {key: each for key, each in self._extra_params.items() if key not in self._wrapper_params()}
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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², in float64: given float32 predictions, scikit-learn would square large labels into infinity."""
        from sklearn.metrics import r2_score

        return r2_score(y, self.predict(X).astype(np.float64), sample_weight=sample_weight)


class XGBClassifier(ClassifierMixin, FittedClassifier, XGBModel):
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
        classes = self._settle_classes(observed, params, start)
        codes = labels.encode(observed, classes)
        for rows in validation:
            is_training_label = rows["label"] is training["label"]
            rows["label"] = (
                codes if is_training_label else labels.encode(labels.read_labels(rows["label"]), classes)
            )
        training["label"] = codes
        class_weight = self._option("class_weight")
        if class_weight is not None:
            training["weight"] = labels.weigh_classes(class_weight, classes, codes, training["weight"])
        return self._train(params, training, validation, verbose, start, feature_weights, classes)

    @staticmethod
    def _settle_classes(observed: np.ndarray, params: dict[str, Any], start: Booster | None) -> np.ndarray:
        """The classes. `params` is given an objective that suits them."""
        checked = make_params(objective=params["objective"], num_class=params.get("num_class"))
        if start is None:
            classes = labels.find_classes(observed, checked.num_class)
        else:
            classes = labels.classes_of(start._model)
        labels.fit_objective(params, len(classes))
        return classes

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
    _take_query_column = staticmethod(take_query_column)

    @keywords_by_position
    def __init__(self, *, objective: str = "rank:ndcg", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)
        self._check_objective()

    def _check_objective(self) -> None:
        if callable(self.objective):
            raise XGBoostError("A custom objective function not supported by XGBRanker can go to `train`.")
        if self.objective is not None and not str(self.objective).startswith("rank:"):
            raise XGBoostError(
                f"Use XGBRanker for ranking tasks only: {self.objective!r} is not a `rank:` objective."
            )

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
        self._check_objective()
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
            rows["data"], rows["qid"] = self._take_query_column(rows["data"], rows["qid"])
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
        X, qid = self._take_query_column(X)
        margins = np.array(self.predict(X, output_margin=True))
        matrix = DMatrix(np.zeros((len(margins), 1), np.float32), y, qid=qid)  # metrics need no features
        names, metric = adapters.split_metrics(self.eval_metric)
        if metric is not None:
            return self._adapt_metric(metric)(margins, matrix)[1]
        objective = self.get_booster()._snapshot.objective
        built_in = make_metric(names[-1] if names else objective.default_metric, objective.params, objective)
        with ThreadPool(self._reading()["nthread"]) as thread_pool:
            return float(built_in.bind(matrix._dataset.targets, margins.reshape(1, -1))(thread_pool))


class XGBRFRegressor(RandomForest, XGBRegressor):
    """A random forest for regression."""


class XGBRFClassifier(RandomForest, XGBClassifier):
    """A random forest for classification."""
