"""One view of every kind of fitted model, in terms of the user's own columns and labels."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing, indexable

from hornbeam.api.booster import Booster
from hornbeam.api.history import EvalsLog
from hornbeam.api.interpret import read_rows, shap_values
from hornbeam.api.matrix import DMatrix
from hornbeam.auto.estimators import AutoEstimator
from hornbeam.data.ingest import read_for
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.data.targets import Targets
from hornbeam.estimators import labels
from hornbeam.estimators.fitted import FittedEstimator
from hornbeam.estimators.matrices import take_query_column
from hornbeam.metrics import make_metric
from hornbeam.model.summaries import total_gains
from hornbeam.runtime.spans import F32, F64, I64
from hornbeam.runtime.threads import ThreadPool


class Subject(ABC):
    booster: Booster
    schema: Schema  # of the user's columns
    history: EvalsLog
    classes: np.ndarray | None
    own_metric: str | None = None  # the objective's, where the usual ones for the task do not cover it
    validation: tuple[str, float] | None = None  # a metric, and its score on rows that the fit set aside
    is_ranker = False
    centres_labels = False  # and so can fit those that float32 could not tell apart

    def __init__(self, model: Any) -> None:
        self.model = model

    def column_name(self, column: int) -> str:
        return self.schema.names[column] if self.schema.names else f"f{column}"

    def output_names(self) -> list[str]:
        """What each margin is for: a class, a level or a target. A lone numeric one needs no name."""
        model, params = self.booster._model, self.booster._params
        if self.classes is not None and model.num_target <= 1:
            return [str(each) for each in self.classes[-model.n_outputs :]]
        for kind, levels in (("quantile", params.quantile_alpha), ("expectile", params.expectile_alpha)):
            if kind in model.objective and levels:
                return [f"{kind} {level:g}" for level in levels]
        return [f"target {each}" for each in range(model.n_outputs)] if model.n_outputs > 1 else [""]

    def without_queries(self, X: Any, qid: Any = None) -> tuple[Any, Any]:
        """`X` in a form from which rows can be taken, and a ranker's query ids."""
        if hasattr(X, "collect"):  # a lazy frame
            X = X.collect()
        if self.is_ranker and "qid" not in self.schema.positions:
            X, qid = take_query_column(X, qid)
        return X if isinstance(X, DMatrix) else indexable(X)[0], qid

    @abstractmethod
    def table(self, X: Any) -> Table:
        """The user's columns, as the model reads them."""

    @abstractmethod
    def predict(self, X: Any, targets: Targets) -> tuple[F32, dict[str, float]]:
        """Rows by outputs, as probabilities in a classifier, and the score by `own_metric`."""

    @abstractmethod
    def shap_values(self, X: Any) -> F32:
        """Rows by columns, with an axis of outputs between them if there are several."""

    @abstractmethod
    def gains(self) -> F64:
        """The total gain of each column, in any unit."""


class BoosterSubject(Subject):
    """A booster with all its rounds, or an XGBoost-named estimator with those that it predicts with."""

    def __init__(self, model: Booster | FittedEstimator) -> None:
        super().__init__(model)
        self.booster = booster = model if isinstance(model, Booster) else model.get_booster()
        self.schema = booster._snapshot.require_features().schema
        self.history = getattr(model, "evals_result_", {})
        objective = booster._snapshot.objective
        if isinstance(model, Booster) or model._estimator_type is None:
            has_classes = objective.name.startswith(("binary:", "multi:"))
            self.classes = labels.classes_of(booster._model) if has_classes else None
        else:
            self.classes = model.classes_ if is_classifier(model) else None
        last = 0 if isinstance(model, Booster) else model._rounds(None)[1]
        self.rounds_used = last or booster.num_boosted_rounds()
        self.is_ranker = self.classes is None and objective.name.startswith("rank:")
        if self.classes is None and objective.default_metric not in ("rmse", "mae"):
            self.own_metric = objective.default_metric

    def table(self, X: Any) -> Table:
        return read_rows(self.booster._snapshot, X, getattr(self.model, "missing", None), True)[0]

    def predict(self, X: Any, targets: Targets) -> tuple[F32, dict[str, float]]:
        snapshot, table = self.booster._snapshot, self.table(X)
        margins = snapshot.starting_margins(table.n_rows, targets.base_margin)
        snapshot.predictor((0, self.rounds_used)).add_margins(table, margins, snapshot.params.nthread)
        scores = {} if self.own_metric is None else dict([self.score(self.own_metric, margins, targets)])
        if snapshot.model.objective == "multi:softmax":
            return scipy.special.softmax(margins, axis=1), scores
        if snapshot.model.objective == "binary:logitraw":
            return scipy.special.expit(margins), scores
        return snapshot.objective.transform(margins), scores

    def score(self, metric_name: str, margins: F32, targets: Targets) -> tuple[str, float]:
        snapshot = self.booster._snapshot
        metric = make_metric(metric_name, snapshot.params, snapshot.objective)
        with ThreadPool(snapshot.params.nthread) as thread_pool:
            return metric.name, float(metric.bind(targets, np.ascontiguousarray(margins.T))(thread_pool))

    def shap_values(self, X: Any) -> F32:
        return shap_values(self.model, X)[0]

    def gains(self) -> F64:
        forest = self.booster._model.forest
        used = forest.sliced(0, self.rounds_used) if self.rounds_used < forest.n_rounds else forest
        return total_gains(used, self.schema.n_features)


class AutoSubject(Subject):
    centres_labels = True

    def __init__(self, model: AutoEstimator) -> None:
        super().__init__(model)
        self.booster, self.schema = model.get_booster(), model._fitted.features.columns
        self.history, self.classes = model.evals_result(), getattr(model, "classes_", None)
        self.validation = model.validation_metric_, model.validation_score_

    def table(self, X: Any) -> Table:
        return read_for(self.schema, X, nthread=self.model.n_jobs)

    def predict(self, X: Any, targets: Targets) -> tuple[F32, dict[str, float]]:
        if targets.base_margin is not None:
            raise TypeError(f"An {type(self.model).__name__} takes no base_margin.")
        if self.classes is None:
            return self.model.predict(X)[:, None], {}
        if len(self.classes) == 1:  # there is no later class to have a probability
            return np.zeros((count_rows(X), 1), np.float32), {}
        return self.model.predict_proba(X)[:, -self.booster._model.n_outputs :], {}

    def shap_values(self, X: Any) -> F32:
        return self.model.shap_values(X)[0]

    def gains(self) -> F64:
        return self.model.feature_importances_


def subject_of(model: Any) -> Subject:
    if isinstance(model, AutoEstimator):
        return AutoSubject(model)
    if isinstance(model, Booster | FittedEstimator):
        return BoosterSubject(model)
    raise TypeError(f"`model` must be a hornbeam estimator or Booster, not a {type(model).__name__}.")


def count_rows(X: Any) -> int:
    if isinstance(X, DMatrix):
        return X.num_row()
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: I64) -> Any:
    return X.slice(rows, allow_groups=True) if isinstance(X, DMatrix) else _safe_indexing(X, rows)


def sample_rows(n_rows: int, most: int) -> I64:
    """Ascending row numbers, the same in every run."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, most), replace=False))
