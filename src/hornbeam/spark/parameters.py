"""The parameters that an estimator and its model share, as Spark's `Param`s."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import (
    HasFeaturesCol,
    HasLabelCol,
    HasPredictionCol,
    HasValidationIndicatorCol,
    HasWeightCol,
)

from hornbeam.distributed.collective import Config
from hornbeam.errors import XGBoostError
from hornbeam.estimators.parameters import DEFAULT_N_ESTIMATORS, ParameterizedEstimator, constructor_defaults
from hornbeam.params import PARAMETERS, canonical_name, make_params

PUBLIC_MODULE = "hornbeam.spark"  # which saved stages name

# Keywords for the parameters that Spark's own mixins define.
_SPARK_NAMES = {
    "features_col": "featuresCol",
    "label_col": "labelCol",
    "prediction_col": "predictionCol",
    "probability_col": "probabilityCol",
    "raw_prediction_col": "rawPredictionCol",
    "validation_indicator_col": "validationIndicatorCol",
    "weight_col": "weightCol",
}
_CURES = {
    "String columns need no setting, and `feature_types` marks columns of codes with 'c'": [
        "enable_categorical"
    ],
    "Each worker uses `spark.task.cpus` threads": ["n_jobs", "nthread"],
    "Use `weight_col`": ["class_weight", "sample_weight", "sample_weight_eval_set"],
    "Use `validation_indicator_col`": ["eval_set", "evals", "validation_fraction"],
    "Use `base_margin_col`": ["base_margin", "base_margin_eval_set"],
    "Use `qid_col`": ["eval_group", "eval_qid", "group", "qid"],
    "Use `n_estimators`": ["num_boost_round", "time_limit"],
    "Use `verbose`": ["progress_bar"],
    "Give `features_col` a list": ["features_cols"],
    "Pass each parameter as a keyword": ["arbitrary_params_dict"],
    "The model's `training_summary` has the scores": ["evals_result"],
    "A classifier's margins are in `raw_prediction_col`": ["output_margin"],
    "Features are always checked": ["validate_features"],
} | {f"Please use param name {keyword} instead": [name] for keyword, name in _SPARK_NAMES.items()}
_UNSUPPORTED = {name: cure for cure, names in _CURES.items() for name in names}

# The keywords of the scikit-learn estimators that do not go to the booster, and those of their methods.
_NOT_FOR_BOOSTER = {
    "callbacks": "Callbacks for `train`. A copy runs on each worker.",
    "early_stopping_rounds": "Stop once the validation score has not improved for this many rounds.",
    "feature_types": "'c' for each feature that holds category codes, and 'q' for each number.",
    "feature_weights": "Each feature's relative chance of being drawn when columns are sampled.",
    "importance_type": "Accepted for compatibility. `get_feature_importances` takes its own.",
    "iteration_range": "The first round that `transform` uses, and the one after the last.",
    "missing": "A value that marks a missing cell. Null and NaN always do.",
    "n_estimators": "The number of boosting rounds.",
    "verbose": "Whether the first worker prints the scores, or the number of rounds between two lines.",
    "xgb_model": "A `Booster` to add rounds to.",
}
_SKLEARN_DEFAULTS = constructor_defaults(ParameterizedEstimator)
_FOR_BOOSTER = {
    name: PARAMETERS[canonical_name(name)].help
    for name in _SKLEARN_DEFAULTS
    if name not in (*_UNSUPPORTED, *_NOT_FOR_BOOSTER)
}
# Further keywords that are arguments of `train`.
_FOR_TRAIN = ("custom_metric", "maximize", "obj", "verbose_eval")


def plain(value: Any) -> Any:
    """Without NumPy's types, which Spark cannot save. As a `Param`'s converter, pickles would name this."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def _param(name: str, text: str, convert: Callable[[Any], Any] | None = None) -> Param[Any]:
    return Param(Params._dummy(), name, text, convert)


class StageParams(HasFeaturesCol, HasLabelCol, HasPredictionCol, HasValidationIndicatorCol, HasWeightCol):
    """What all the stages have. The parameters of the scikit-learn estimators are added below."""

    arbitrary_params_dict = _param("arbitrary_params_dict", "The keywords that have no Param of their own.")
    base_margin_col = _param("base_margin_col", "The column of starting margins.", TypeConverters.toString)
    coll_cfg = _param("coll_cfg", "A `hornbeam.collective.Config`, for the tracker and the workers.")
    enable_sparse_data_optim = _param(
        "enable_sparse_data_optim", "Keep vectors sparse. It needs missing=0.", TypeConverters.toBoolean
    )
    feature_names = _param("feature_names", "A name for each feature.", TypeConverters.toList)
    features_cols = _param("features_cols", "`features_col`, if that is a list.", TypeConverters.toListString)
    force_repartition = _param(
        "force_repartition",
        "Spread the rows evenly, even if each worker has a partition.",
        TypeConverters.toBoolean,
    )
    launch_tracker_on_driver = _param(
        "launch_tracker_on_driver", "If false, the first worker runs the tracker.", TypeConverters.toBoolean
    )
    num_workers = _param(
        "num_workers", "The number of Spark tasks that train together.", TypeConverters.toInt
    )
    pred_contrib_col = _param("pred_contrib_col", "The column for SHAP values.", TypeConverters.toString)
    qid_col = _param("qid_col", "The column of query ids.", TypeConverters.toString)
    repartition_random_shuffle = _param(
        "repartition_random_shuffle",
        "Order the rows by a hash of their values, whatever order the DataFrame has.",
        TypeConverters.toBoolean,
    )

    _default_objective: str | None = None

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(**{name: _SKLEARN_DEFAULTS.get(name) for name in _FOR_BOOSTER | _NOT_FOR_BOOSTER})
        self._setDefault(
            arbitrary_params_dict={},
            device="cpu",
            enable_sparse_data_optim=False,
            feature_names=None,
            features_cols=[],
            force_repartition=False,
            n_estimators=DEFAULT_N_ESTIMATORS,
            num_workers=1,
            objective=self._default_objective,
            repartition_random_shuffle=False,
            verbose=True,
        )

    def setParams(self, **kwargs: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **kwargs
            Any of the estimator's keywords.

        Returns
        -------
        self
            This stage.
        """
        for keyword in kwargs.keys() & _UNSUPPORTED.keys():
            raise XGBoostError(f"Unsupported param '{keyword}'. {_UNSUPPORTED[keyword]}.")
        values = {_SPARK_NAMES.get(keyword, keyword): value for keyword, value in kwargs.items()}
        if isinstance(values.get("featuresCol"), str):
            self.clear(self.features_cols)
        elif "featuresCol" in values:
            names = values.pop("featuresCol")
            if not (listed := list(() if names is None else names)):
                raise XGBoostError("features_col must be a column's name, or a list of at least one.")
            values["features_cols"] = listed
        if others := {name: values.pop(name) for name in list(values) if not self.hasParam(name)}:
            values["arbitrary_params_dict"] = self._value("arbitrary_params_dict") | others
        return self._set(**plain(values))

    def set_coll_cfg(self, value: Config) -> Self:
        """Set `coll_cfg`.

        Parameters
        ----------
        value : hornbeam.collective.Config
            The tracker's address and port, and the workers' timeout.

        Returns
        -------
        self
            This stage.
        """
        return self._set(coll_cfg=value)

    def set_device(self, value: str) -> Self:
        """Set `device`.

        Parameters
        ----------
        value : {"cpu", "cuda", "gpu"}
            Where to train. A model always scores on the CPU.

        Returns
        -------
        self
            This stage.
        """
        make_params(device=value)
        return self._set(device=value)

    def _value(self, name: str) -> Any:
        """A parameter's value, or None if it has none."""
        return plain(self.getOrDefault(name)) if self.hasParam(name) and self.isDefined(name) else None

    def _booster_params(self) -> dict[str, Any]:
        given = {name: self._value(name) for name in _FOR_BOOSTER} | self._value("arbitrary_params_dict")
        if self._value("xgb_model") is not None and not self.isSet("objective"):
            del given["objective"]  # it is the model's
        return {name: value for name, value in given.items() if value is not None and name not in _FOR_TRAIN}

    def _train_options(self) -> dict[str, Any]:
        """The keywords of `train`."""
        rounds, others = self._value("n_estimators"), self._value("arbitrary_params_dict")
        options = {name: self._value(name) for name in ("callbacks", "early_stopping_rounds", "xgb_model")}
        options["num_boost_round"] = DEFAULT_N_ESTIMATORS if rounds is None else rounds
        options["verbose_eval"] = self._value("verbose")
        return options | {name: others[name] for name in _FOR_TRAIN if name in others}


for _name, _text in (_FOR_BOOSTER | _NOT_FOR_BOOSTER).items():
    setattr(StageParams, _name, _param(_name, _text))
