"""The fitted stages."""

import pickle
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import pyarrow
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param.shared import HasProbabilityCol, HasRawPredictionCol
from pyspark.ml.util import MLReadable, MLWritable
from pyspark.sql import Column, DataFrame, functions

from hornbeam.api.booster import Booster
from hornbeam.data.ingest import as_marker
from hornbeam.errors import XGBoostError
from hornbeam.estimators.labels import classes_of
from hornbeam.runtime.files import PathLike
from hornbeam.spark import columns
from hornbeam.spark.job import threads_per_task
from hornbeam.spark.parameters import PUBLIC_MODULE, StageParams
from hornbeam.spark.saving import StageReader, StageWriter
from hornbeam.spark.scoring import Scorer

if TYPE_CHECKING:
    import onnx

Scores = dict[str, list[float]]

_CLASSIFYING = ("binary:logistic", "multi:softprob")


@dataclass
class XGBoostTrainingSummary:
    """The scores of a fit.

    Parameters
    ----------
    train_objective_history : dict, optional
        For each metric, its value on the training rows after each round.
    validation_objective_history : dict, optional
        The same for the validation rows. It is empty if there were none.
    """

    __module__ = PUBLIC_MODULE

    train_objective_history: Scores = field(default_factory=dict)
    validation_objective_history: Scores = field(default_factory=dict)

    @classmethod
    def from_metrics(cls, metrics: dict[str, Scores]) -> Self:
        """Make a summary of the scores that `train` gives.

        Parameters
        ----------
        metrics : dict
            An `evals_result` whose sets are named "training" and "validation".

        Returns
        -------
        XGBoostTrainingSummary
            The scores of those two sets.
        """
        return cls(dict(metrics.get("training", {})), dict(metrics.get("validation", {})))


def _nested(kind: str, depth: int) -> str:
    return "array<" * depth + kind + ">" * depth


class StageModel(Model, StageParams, MLReadable, MLWritable):
    """What the three models share."""

    def __init__(
        self, booster: Booster | None = None, training_summary: XGBoostTrainingSummary | None = None
    ) -> None:
        super().__init__()
        self._booster, self.training_summary = booster, training_summary

    def get_booster(self) -> Booster:
        """Get the fitted model, which scores without Spark.

        Returns
        -------
        Booster
            The stage's own booster, with every round, also those after the best.
        """
        if self._booster is None:
            raise XGBoostError(
                "This model has no booster. Get a model from an estimator's `fit`, or `load` one."
            )
        return self._booster

    def get_feature_importances(self, importance_type: str = "weight") -> dict[str, Any]:
        """Measure the importance of each feature that the model uses.

        Parameters
        ----------
        importance_type : {"weight", "gain", "cover", "total_gain", "total_cover"}, default="weight"
            What to measure, as in `Booster.get_score`.

        Returns
        -------
        dict
            The importances by feature name.
        """
        return self.get_booster().get_score(importance_type=importance_type)

    def to_onnx(self, fname: PathLike | None = None) -> "onnx.ModelProto":
        """Convert to an ONNX graph that predicts as `transform` does. This needs the `onnx` extra.

        Parameters
        ----------
        fname : str or path-like, optional
            A file to write the graph to as well.

        Returns
        -------
        onnx.ModelProto
            A graph with an input for each named feature, or else one for an array. Its outputs are
            `prediction` and, for a classifier, `probabilities`.
        """
        from hornbeam.onnx.pipeline import Pipeline

        learner, has_margin = self.get_booster().learner, bool(self._value("base_margin_col"))
        pipeline = Pipeline.of(learner.snapshot, self._rounds(), base_margin=has_margin)
        classes = classes_of(learner.model) if isinstance(self, SparkXGBClassifierModel) else None
        return replace(pipeline.with_marker(self._value("missing")), classes=classes).export(fname)

    def write(self) -> StageWriter:
        """Get a writer.

        Returns
        -------
        pyspark.ml.util.MLWriter
            Its `save` writes the parameters, the booster and the training summary to a folder.
        """
        return StageWriter(self, self.get_booster(), self.training_summary)

    @classmethod
    def read(cls) -> StageReader:
        """Get a reader.

        Returns
        -------
        pyspark.ml.util.MLReader
            Its `load` reads a model that hornbeam or XGBoost saved.
        """
        return StageReader(cls, XGBoostTrainingSummary)

    def _rounds(self) -> tuple[int, int]:
        learner = self.get_booster().learner
        rounds = learner.up_to_best(self._value("iteration_range"))
        learner.snapshot.rounds_in(rounds)  # a bad range is refused here, and not on the workers
        return rounds

    def _transform(self, dataset: DataFrame) -> DataFrame:
        """Only the features go to Python, so the other columns stay as they are, in the JVM."""
        booster, source = self.get_booster(), self._value("features_cols")
        # A model that was fitted on a list of columns also scores their vector.
        vector = self.getFeaturesCol()
        if not source or (
            not columns.has_columns(dataset, source) and columns.has_columns(dataset, [vector])
        ):
            source = vector
        inputs, layout = columns.features(dataset, source, self._value("enable_sparse_data_optim"))
        if margin_column := self._value("base_margin_col"):
            inputs.append(columns.numbers(dataset, margin_column, "base_margin_col", may_be_several=True))
        scorer = Scorer(
            pickle.dumps(booster),
            threads_per_task(dataset.sparkSession),
            layout,
            as_marker(self._value("missing")),
            self._rounds(),
            margin_column,
            isinstance(self, SparkXGBClassifierModel),
            bool(self._value("pred_contrib_col")),
        )

        def predict(*arrays: pyarrow.Array) -> pyarrow.Array:
            return scorer(arrays)

        depths = self._depths(is_several=booster.learner.model.n_outputs > 1)
        if not scorer.explains:
            del depths["contributions"]
        struct = ", ".join(f"{name} {_nested('float', depth)}" for name, depth in depths.items())
        scores = functions.arrow_udf(predict, struct)(*inputs)
        results = self._results(scores, depths)
        wanted = {self._value(name): column for name, column in results.items() if self._value(name)}
        return dataset.withColumns(wanted) if wanted else dataset

    def _depths(self, is_several: bool) -> dict[str, int]:
        """The fields that the scorer returns, and how deep each is nested in arrays."""
        chooses_one = self.get_booster().learner.model.objective == "multi:softmax"
        return {"prediction": int(is_several and not chooses_one), "contributions": 1 + is_several}

    def _results(self, scores: Column, depths: dict[str, int]) -> dict[str, Column]:
        """The columns to add, by the parameter that names each."""
        found = {name: scores[name].cast(_nested("double", depth)) for name, depth in depths.items()}
        results = {"predictionCol": found["prediction"]}
        if (shap := found.get("contributions")) is not None:
            results["pred_contrib_col"] = array_to_vector(shap) if depths["contributions"] == 1 else shap
        return results


class SparkXGBRegressorModel(StageModel):
    """The model that `SparkXGBRegressor` fits. Its `transform` adds the predictions.

    Parameters
    ----------
    booster : Booster, optional
        The trees.
    training_summary : XGBoostTrainingSummary, optional
        The scores of the fit. It is kept as an attribute.
    """

    __module__ = PUBLIC_MODULE
    _default_objective = "reg:squarederror"


class SparkXGBRankerModel(StageModel):
    """The model that `SparkXGBRanker` fits. Its `transform` adds a score by which to sort each query's rows.

    Parameters
    ----------
    booster : Booster, optional
        The trees.
    training_summary : XGBoostTrainingSummary, optional
        The scores of the fit. It is kept as an attribute.
    """

    __module__ = PUBLIC_MODULE
    _default_objective = "rank:ndcg"


class SparkXGBClassifierModel(StageModel, HasProbabilityCol, HasRawPredictionCol):
    """The model that `SparkXGBClassifier` fits. Its `transform` adds the margins, class and probabilities.

    Parameters
    ----------
    booster : Booster, optional
        The trees.
    training_summary : XGBoostTrainingSummary, optional
        The scores of the fit. It is kept as an attribute.
    """

    __module__ = PUBLIC_MODULE

    def _depths(self, is_several: bool) -> dict[str, int]:
        if (objective := self.get_booster().learner.model.objective) not in _CLASSIFYING:
            raise XGBoostError(f"A classifier's objective is {' or '.join(_CLASSIFYING)}, not {objective}.")
        return {
            "prediction": 0,
            "margin": int(is_several),
            "probability": int(is_several),
            "contributions": 2,
        }

    def _results(self, scores: Column, depths: dict[str, int]) -> dict[str, Column]:
        margins, chances = scores["margin"], scores["probability"]
        if not depths["margin"]:  # the JVM makes the first class's values faster than it would read them
            margins = functions.array(-margins, margins)
            chances = functions.array((1 - chances).cast("float"), chances)
        shared = super()._results(scores, depths)
        return {
            "rawPredictionCol": array_to_vector(margins.cast("array<double>")),
            "predictionCol": shared.pop("predictionCol"),
            "probabilityCol": array_to_vector(chances.cast("array<double>")),
            **shared,
        }
