"""One view of every kind of fitted model, in terms of the user's own columns and labels."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.api.callbacks import EvalsLog
from hornbeam.api.interpret import read_rows
from hornbeam.api.matrix import DMatrix
from hornbeam.api.quantile_matrix import QuantileDMatrix
from hornbeam.auto.estimators import AutoEstimator
from hornbeam.boosting.checks import check_scored_margin
from hornbeam.data.meta_info import Targets
from hornbeam.data.schema import Schema
from hornbeam.data.sparse import is_scipy_sparse
from hornbeam.data.table import Table, select_rows
from hornbeam.estimators import labels, scoring
from hornbeam.estimators.base import XGBModel
from hornbeam.estimators.classes import XGBRegressor
from hornbeam.estimators.matrices import take_query_column
from hornbeam.metrics import concordance
from hornbeam.model.summaries import total_gains
from hornbeam.objectives.links import Link
from hornbeam.runtime.spans import F32, F64, I64

_CLASS_TASKS = ("binary", "multiclass")
_USUAL_METRICS = ("rmse", "mae")  # which every regressor is scored by


class Subject(ABC):
    """The model that a report is about."""

    booster: Booster
    schema: Schema  # of the user's columns
    history: EvalsLog
    classes: np.ndarray | None
    has_own_metric = False  # whether the objective's metric is not among the usual ones for the task
    # A metric, with its score and a constant's on rows that the fit set aside.
    validation: tuple[str, float, float | None] | None = None
    is_ranker = False
    centres_labels = False  # whether it fits labels too close together for float32, by subtracting a centre

    def __init__(self, model: Any) -> None:
        self.model = model

    def column_name(self, column: int) -> str:
        return self.schema.names[column] if self.schema.names else f"f{column}"

    def output_names(self) -> list[str]:
        """What each margin is for: a class, a level or a target. A lone numeric one needs no name."""
        model, params = self.booster.learner.model, self.booster.learner.params
        if self.classes is not None and model.num_target <= 1:
            return [str(each) for each in self.classes[-model.n_outputs :]]
        if names := self.booster.learner.objective.output_names:
            return list(names)
        for kind, levels in (("quantile", params.quantile_alpha), ("expectile", params.expectile_alpha)):
            if f"{kind}_alpha" in self.booster.learner.objective.block_parameters and levels:
                return [f"{kind} {level:g}" for level in levels]
        return [f"target {each}" for each in range(model.n_outputs)] if model.n_outputs > 1 else [""]

    def without_queries(self, X: Any, qid: Any = None) -> tuple[Any, Any]:
        """`X` in a form from which rows can be taken, and a ranker's query ids."""
        if hasattr(X, "collect"):  # a lazy frame
            X = X.collect()
        if self.is_ranker and "qid" not in self.schema.positions:
            X, qid = take_query_column(X, qid)
        if isinstance(X, dict) and not is_scipy_sparse(X):
            raise TypeError("`X` must be a table of rows, not a dict.")
        is_array_like = hasattr(X, "__array__") and not hasattr(X, "__getitem__")
        return np.asarray(X) if is_array_like else X, qid

    def table_of_rows(self, X: Any, rows: I64) -> Table:
        if isinstance(X, QuantileDMatrix):  # which cannot be sliced
            return select_rows(self.table(X), rows)
        return self.table(take_rows(X, rows))

    @abstractmethod
    def table(self, X: Any) -> Table:
        """The user's columns, as the model reads them."""

    @abstractmethod
    def predict(self, X: Any, targets: Targets) -> tuple[F32, dict[str, float]]:
        """Rows by outputs, as probabilities in a classifier, and the scores by any own metric."""

    @abstractmethod
    def margins(self, X: Any, base_margin: F32 | None) -> Any:
        """Rows by outputs. `base_margin` is outputs by rows."""

    def score_margins(self, margins: Any, targets: Targets) -> tuple[Any, dict[str, float]]:
        """What `predict` gives for rows with these margins."""
        objective, scores = self.booster.learner.objective, {}
        narrow = np.asarray(margins, np.float32)
        if self.has_own_metric:
            scores = dict([scoring.metric_of_margins(objective, objective.default_metric, targets, narrow)])
        if objective.task == "survival" and not np.isnan(
            found := concordance(objective.name, targets, narrow)
        ):
            scores["concordance"] = found
        if objective.output_names:  # only the mean can be compared with the labels
            return margins[:, :1], scores
        if objective.task in _CLASS_TASKS:
            return objective.probabilities(narrow), scores
        return margins if type(objective.link) is Link else objective.transform(narrow), scores

    @abstractmethod
    def contributions(self, table: Table) -> F32:
        """SHAP values, as rows by outputs by the model's columns."""

    @abstractmethod
    def gains(self) -> F64:
        """The total gain of each column, in any unit."""


class BoosterSubject(Subject):
    """A booster with all its rounds, or an XGBoost-named estimator with those that it predicts with."""

    def __init__(self, model: Booster | XGBModel) -> None:
        super().__init__(model)
        self.booster = booster = model if isinstance(model, Booster) else model.get_booster()
        self.snapshot = snapshot = booster.learner.snapshot
        self.schema, objective = snapshot.require_features().schema, snapshot.objective
        self.history = getattr(model, "evals_result_", {})
        self.classes = getattr(model, "classes_", None)
        if self.classes is None and not isinstance(model, XGBRegressor) and objective.task in _CLASS_TASKS:
            self.classes = labels.classes_of(snapshot.model)
        last = 0 if isinstance(model, Booster) else booster.learner.best_rounds[1]
        self.rounds_used = last or snapshot.model.n_rounds
        self.is_ranker = self.classes is None and objective.task == "ranking"
        self.has_own_metric = self.classes is None and objective.default_metric not in _USUAL_METRICS
        self.eval_metric = snapshot.params.eval_metric if isinstance(model, Booster) else model.eval_metric

    def table(self, X: Any) -> Table:
        return read_rows(self.snapshot, X, getattr(self.model, "missing", None), True)[0]

    def predict(self, X: Any, targets: Targets) -> tuple[F32, dict[str, float]]:
        margins, objective = self.margins(X, targets.base_margin), self.snapshot.objective
        if self.is_ranker:
            return margins, scoring.ranking_metrics(objective, self.eval_metric, targets, margins)
        return self.score_margins(margins, targets)

    def margins(self, X: Any, base_margin: F32 | None) -> F32:
        snapshot, table = self.snapshot, self.table(X)
        check_scored_margin(snapshot.model, base_margin)
        margins = snapshot.starting_margins(table.n_rows, base_margin)
        snapshot.predictor((0, self.rounds_used)).add_margins(table, margins, snapshot.params.nthread)
        return margins

    def contributions(self, table: Table) -> F32:
        predictor = self.snapshot.predictor((0, self.rounds_used))
        return predictor.contributions(table, self.snapshot.params.nthread)[..., :-1]

    def gains(self) -> F64:
        forest = self.snapshot.model.forest
        used = forest.sliced(0, self.rounds_used) if self.rounds_used < forest.n_rounds else forest
        return total_gains(used, self.schema.n_features)


class AutoSubject(Subject):
    def __init__(self, model: AutoEstimator) -> None:
        super().__init__(model)
        self.booster, self.schema = model.get_booster(), model.fitted_model.features.columns
        self.history, self.classes = model.evals_result(), getattr(model, "classes_", None)
        self.validation = model.validation_metric_, model.validation_score_, model.baseline_score_
        self.has_own_metric = self.classes is None and model.validation_metric_ not in _USUAL_METRICS
        self.centres_labels = not self.has_own_metric

    def table(self, X: Any) -> Table:
        return self.model.fitted_model.read(X, self.model.n_jobs)

    def predict(self, X: Any, targets: Targets) -> tuple[F32, dict[str, float]]:
        if self.classes is None:
            margins = self.margins(X, targets.base_margin)
            return self.model.fitted_model.regression.predictions(margins), self.score_margins(
                margins, targets
            )[1]
        if len(self.classes) == 1:  # there is no later class to have a probability
            return np.zeros((count_rows(X), 1), np.float32), {}
        offsets = None if targets.base_margin is None else targets.base_margin.T
        probabilities = self.model.predict_proba(X, base_margin=offsets)
        return probabilities[:, -self.booster.learner.model.n_outputs :], {}

    def margins(self, X: Any, base_margin: F32 | None) -> F64:
        offsets = None if base_margin is None else base_margin.T
        return self.model.predict(X, output_margin=True, base_margin=offsets).reshape(count_rows(X), -1)

    def contributions(self, table: Table) -> F32:
        return self.model.fitted_model.contributions(table, None, self.model.n_jobs)[0]

    def gains(self) -> F64:
        return self.model.feature_importances_


def subject_of(model: Any) -> Subject:
    if isinstance(model, AutoEstimator):
        return AutoSubject(model)
    if isinstance(model, Booster | XGBModel):
        return BoosterSubject(model)
    raise TypeError(f"`model` must be a hornbeam estimator or Booster, not a {type(model).__name__}.")


def count_rows(X: Any) -> int:
    if isinstance(X, DMatrix):
        return X.num_row()
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: I64) -> Any:
    """Some rows of anything that a model predicts from, in a container that it reads alike."""
    if isinstance(X, DMatrix):
        return X.slice(rows, allow_groups=True)
    if isinstance(X, list | tuple):
        return [X[row] for row in rows.tolist()]
    if is_scipy_sparse(X):
        return X.tocsr()[rows]
    return X.take(rows) if hasattr(X, "column_names") else getattr(X, "iloc", X)[rows]  # Arrow, or the rest


def sample_rows(n_rows: int, most: int) -> I64:
    """Ascending row numbers, the same in every run."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, most), replace=False))
