"""The stages that fit."""

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

from pyspark import keyword_only
from pyspark.ml import Estimator
from pyspark.ml.param.shared import HasProbabilityCol, HasRawPredictionCol
from pyspark.ml.util import MLReadable, MLWritable
from pyspark.sql import Column, DataFrame

from hornbeam.api.booster import Booster
from hornbeam.api.interop import real_xgboost_hint
from hornbeam.data.ingest import as_marker
from hornbeam.distributed.collective import Config
from hornbeam.distributed.matrices import Recipe
from hornbeam.errors import XGBoostError
from hornbeam.estimators.matrices import can_train_on_bins
from hornbeam.params import make_params
from hornbeam.runtime.config import get_config
from hornbeam.spark import columns, job
from hornbeam.spark.fitting import Task
from hornbeam.spark.models import (
    SparkXGBClassifierModel,
    SparkXGBRankerModel,
    SparkXGBRegressorModel,
    StageModel,
    XGBoostTrainingSummary,
)
from hornbeam.spark.parameters import PUBLIC_MODULE, StageParams
from hornbeam.spark.parts import INDICATOR, QUERY
from hornbeam.spark.saving import StageReader, StageWriter

Class = TypeVar("Class", bound=type)

_COLUMNS = """\
features_col : str or list of str, default="features"
    A column of vectors or of arrays, or a list of columns that hold numbers, booleans, strings or times.
label_col : str, default="label"
    The column of labels.
prediction_col : str, default="prediction"
    The column that the model adds for its predictions.
pred_contrib_col : str, optional
    A column to add for SHAP values: one for each feature, and then the bias.
validation_indicator_col : str, optional
    A boolean column. Its true rows are scored after every round, and are not trained on.
weight_col : str, optional
    The column of weights. For ranking, all of a query's rows must have the same weight.
base_margin_col : str, optional
    The column of starting margins, in place of the intercept. The model needs it too."""
_RUNNING = """\
num_workers : int, default=1
    The number of Spark tasks that train together. Each uses `spark.task.cpus` threads.
device : {"cpu", "cuda", "gpu"}, default="cpu"
    Where to train. Only a lone worker can use a GPU.
force_repartition : bool, default=False
    Spread the rows evenly, even if the DataFrame already has one partition for each worker.
repartition_random_shuffle : bool, default=False
    Order the rows by a hash of their values, even if the DataFrame has an order of its own.
enable_sparse_data_optim : bool, default=False
    Keep vectors sparse, which saves time and memory if most values are 0. It needs `missing=0.0`.
launch_tracker_on_driver : bool, optional
    If False, the first worker runs the tracker. By default the driver does, except under Spark Connect.
coll_cfg : hornbeam.collective.Config, optional
    The tracker's address and port, and the workers' ports and timeout.
**kwargs : dict
    Any booster parameter, and `n_estimators`, `early_stopping_rounds`, `callbacks`, `missing`,
    `feature_names`, `feature_types`, `feature_weights`, `verbose`, `xgb_model` and `iteration_range`, as the
    scikit-learn estimators and their methods take them."""


def _documented(estimator_class: Class) -> Class:
    text = inspect.cleandoc(estimator_class.__doc__ or "")
    estimator_class.__doc__ = text.replace("{columns}", _COLUMNS).replace("{running}", _RUNNING)
    return estimator_class


def _refuse(condition: object, message: str) -> None:
    if condition:
        raise XGBoostError(message)


class StageEstimator(Estimator[StageModel], StageParams, MLReadable, MLWritable):
    """What the three estimators share."""

    _model_class: ClassVar[type[StageModel]]
    _input_kwargs: dict[str, Any]  # the keywords that the caller gave, which `keyword_only` keeps

    def write(self) -> StageWriter:
        """Get a writer.

        Returns
        -------
        pyspark.ml.util.MLWriter
            Its `save` writes the parameters to a folder. Callbacks and functions are pickled.
        """
        return StageWriter(self)

    @classmethod
    def read(cls) -> StageReader:
        """Get a reader.

        Returns
        -------
        pyspark.ml.util.MLReader
            Its `load` reads an estimator that hornbeam or XGBoost saved. That unpickles any callbacks, so
            load only what you trust.
        """
        return StageReader(cls)

    def _check(self) -> None:
        """Raise for parameters that cannot work, before Spark does anything."""
        value, name = self._value, type(self).__name__
        start, config, rounds = (
            value("xgb_model"),
            value("coll_cfg"),
            self._train_options()["num_boost_round"],
        )
        _refuse(
            not isinstance(start, Booster | None),
            f"xgb_model must be a Booster, such as a model's `get_booster()`.{real_xgboost_hint(start)}",
        )
        _refuse(not isinstance(config, Config | None), "coll_cfg must be a `hornbeam.collective.Config`.")
        _refuse(
            (value("num_workers") or 0) < 1,
            f"num_workers cannot be less than 1, but is {value('num_workers')}.",
        )
        _refuse(
            not isinstance(rounds, int) or rounds < 0,
            f"n_estimators must be a whole number that is not negative, not {rounds!r}.",
        )
        _refuse(
            callable(value("objective")),
            "`objective` must be a name. Give a function as `obj`, as in `train`.",
        )
        metrics = value("eval_metric")
        _refuse(
            any(map(callable, metrics if isinstance(metrics, list | tuple) else [metrics])),
            "`eval_metric` takes only names. Give a function as `custom_metric`, as in `train`.",
        )
        _refuse(
            value("early_stopping_rounds") and not value("validationIndicatorCol"),
            "early_stopping_rounds needs validation rows: set validation_indicator_col as well.",
        )
        _refuse(
            value("enable_sparse_data_optim") and value("missing") != 0,
            "enable_sparse_data_optim needs missing=0.0, since Spark may store a zero or leave it out.",
        )
        if isinstance(self, SparkXGBRanker):
            _refuse(not value("qid_col"), f"{name} needs `qid_col`, the column of query ids.")
        else:
            _refuse(value("qid_col"), f"{name} does not support `qid_col`. Use SparkXGBRanker.")
        _refuse(
            isinstance(self, SparkXGBClassifier) and "objective" in self._booster_params(),
            f"Setting a custom 'objective' is not allowed in {name}: the number of classes decides it.",
        )

    def _select(self, dataset: DataFrame) -> tuple[dict[str, Column], dict[str, str]]:
        """The columns other than features, and the user's name for each."""
        chosen, sources = {}, {}
        for field, param, keyword, may_be_several in (
            ("label", "labelCol", "label_col", isinstance(self, SparkXGBRegressor)),
            ("weight", "weightCol", "weight_col", False),
            ("base_margin", "base_margin_col", "base_margin_col", True),
        ):
            if name := self._value(param):
                chosen[field], sources[field] = columns.numbers(dataset, name, keyword, may_be_several), name
        _refuse("label" not in chosen, "label_col must name the column of labels.")
        if self._value("objective") == "survival:aft":
            bounds = columns.time_bounds(dataset, chosen.pop("label"))
            chosen |= bounds
            sources |= dict.fromkeys(bounds, sources.pop("label"))
        for field, param, find in (
            (INDICATOR, "validationIndicatorCol", columns.indicator),
            (QUERY, "qid_col", columns.query_ids),
        ):
            if name := self._value(param):
                chosen[field], sources[field] = find(dataset, name), name
        return chosen, sources

    def _recipe(self, params: dict[str, Any]) -> Recipe:
        checked = make_params(params | {"validate_parameters": False})  # the workers warn of unknown names
        _refuse(
            checked.tree_method == "exact", "The `exact` tree method is not supported on Spark. Use `hist`."
        )
        return Recipe(
            missing=as_marker(self._value("missing")),
            feature_names=self._value("feature_names"),
            feature_types=self._value("feature_types"),
            enable_categorical=True,
            total_rows=0,
            feature_weights=self._value("feature_weights"),
            max_bin=checked.max_bin
            if can_train_on_bins(params, self._value("xgb_model") is not None)
            else None,
            reference=None,
            encode_labels=None,
            weigh_rows=None,
        )

    def _fit(self, dataset: DataFrame) -> StageModel:
        self._check()
        value, params = self._value, self._booster_params()
        source = value("features_cols") or self.getFeaturesCol()
        features, layout = columns.features(dataset, source, value("enable_sparse_data_optim"))
        others, sources = self._select(dataset)
        named = {f"feature_{index}": column for index, column in enumerate(features)} | others
        task = Task(
            layout,
            sources,
            self._recipe(params),
            params,
            self._train_options(),
            isinstance(self, SparkXGBClassifier),
            get_config() | {"nthread": job.threads_per_task(dataset.sparkSession)},
            value("num_workers"),
            value("coll_cfg") or Config(),
        )
        outcome = job.run(
            dataset.select([column.alias(name) for name, column in named.items()]),
            task,
            tracks_here=value("launch_tracker_on_driver"),
            must_move=value("force_repartition"),
            by_value=value("repartition_random_shuffle"),
        )
        model = self._model_class(outcome.booster, XGBoostTrainingSummary.from_metrics(outcome.history))
        return self._copyValues(model._resetUid(self.uid))  # in Spark, a model has its estimator's id


@_documented
class SparkXGBRegressor(StageEstimator):
    """Gradient-boosted regression as a Spark ML estimator. `fit` returns a `SparkXGBRegressorModel`.

    Parameters
    ----------
    {columns}
    {running}
    """

    __module__ = PUBLIC_MODULE
    _model_class = SparkXGBRegressorModel
    _default_objective = "reg:squarederror"

    @keyword_only
    def __init__(
        self,
        *,
        features_col: str | Sequence[str] = "features",
        label_col: str = "label",
        prediction_col: str = "prediction",
        pred_contrib_col: str | None = None,
        validation_indicator_col: str | None = None,
        weight_col: str | None = None,
        base_margin_col: str | None = None,
        num_workers: int = 1,
        device: str | None = None,
        force_repartition: bool = False,
        repartition_random_shuffle: bool = False,
        enable_sparse_data_optim: bool = False,
        launch_tracker_on_driver: bool | None = None,
        coll_cfg: Config | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.setParams(**self._input_kwargs)


@_documented
class SparkXGBClassifier(StageEstimator, HasProbabilityCol, HasRawPredictionCol):
    """Gradient-boosted classification as a Spark ML estimator. `fit` returns a `SparkXGBClassifierModel`.

    The labels number the classes from 0. The objective is `binary:logistic` or `multi:softprob`.

    Parameters
    ----------
    {columns}
    probability_col : str, default="probability"
        The column to add for the vector of each class's probability.
    raw_prediction_col : str, default="rawPrediction"
        The column to add for the vector of each class's margin.
    {running}
    """

    __module__ = PUBLIC_MODULE
    _model_class = SparkXGBClassifierModel

    @keyword_only
    def __init__(
        self,
        *,
        features_col: str | Sequence[str] = "features",
        label_col: str = "label",
        prediction_col: str = "prediction",
        probability_col: str = "probability",
        raw_prediction_col: str = "rawPrediction",
        pred_contrib_col: str | None = None,
        validation_indicator_col: str | None = None,
        weight_col: str | None = None,
        base_margin_col: str | None = None,
        num_workers: int = 1,
        device: str | None = None,
        force_repartition: bool = False,
        repartition_random_shuffle: bool = False,
        enable_sparse_data_optim: bool = False,
        launch_tracker_on_driver: bool | None = None,
        coll_cfg: Config | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.setParams(**self._input_kwargs)


@_documented
class SparkXGBRanker(StageEstimator):
    """Learning to rank as a Spark ML estimator. `fit` returns a `SparkXGBRankerModel`.

    Parameters
    ----------
    {columns}
    qid_col : str
        The column of query ids. A query's rows may lie anywhere in the DataFrame.
    {running}
    """

    __module__ = PUBLIC_MODULE
    _model_class = SparkXGBRankerModel
    _default_objective = "rank:ndcg"

    @keyword_only
    def __init__(
        self,
        *,
        features_col: str | Sequence[str] = "features",
        label_col: str = "label",
        prediction_col: str = "prediction",
        pred_contrib_col: str | None = None,
        validation_indicator_col: str | None = None,
        weight_col: str | None = None,
        base_margin_col: str | None = None,
        qid_col: str | None = None,
        num_workers: int = 1,
        device: str | None = None,
        force_repartition: bool = False,
        repartition_random_shuffle: bool = False,
        enable_sparse_data_optim: bool = False,
        launch_tracker_on_driver: bool | None = None,
        coll_cfg: Config | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.setParams(**self._input_kwargs)
