"""Choosing the estimator for `train`, and fitting it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

import hornbeam
from hornbeam.cli.readers.cells import has_value
from hornbeam.cli.readers.spelling import show
from hornbeam.cli.task import Target
from hornbeam.errors import XGBoostError

_AUTO_PARAMS = {"n_jobs", "random_state", "time_limit"}


def is_automatic(params: dict[str, Any]) -> bool:
    return params.keys() <= _AUTO_PARAMS


@dataclass(frozen=True)
class Fit:
    target: Target
    target_name: str
    weight_name: str | None
    params: dict[str, Any]

    @property
    def other_names(self) -> list[str]:
        """Of the columns that are not features."""
        return [name for name in (self.target_name, self.weight_name) if name is not None]

    def split(self, table: pa.Table) -> tuple[pa.Table, np.ndarray, np.ndarray | None]:
        """The features, labels and weights of the rows that have a target."""
        is_labelled = has_value(table[self.target_name]).combine_chunks()
        if is_labelled.false_count:
            table = table.filter(is_labelled)
        weights = table[self.weight_name].to_numpy() if self.weight_name else None
        if weights is not None and not (weights >= 0).all():
            raise XGBoostError(
                f"The weights in {show(self.weight_name or '')} have a gap or a negative number."
            )
        return table.drop_columns(self.other_names), self.target.labels(table[self.target_name]), weights


def fit_in_memory(fit: Fit, table: pa.Table) -> Any:
    family = "Auto" if is_automatic(fit.params) else "XGB"
    kind = "Regressor" if fit.target.classes is None else "Classifier"
    estimator = getattr(hornbeam, family + kind)(**fit.params)
    print(f"Model: {type(estimator).__name__}", flush=True)
    features, labels, weights = fit.split(table)
    return estimator.fit(features, labels, sample_weight=weights)


def held_out_scores(estimator: Any) -> dict[str, float]:
    """By metric. Empty if the fit held no rows out."""
    if hasattr(estimator, "validation_score_"):
        return {estimator.validation_metric_: estimator.validation_score_}
    histories = getattr(estimator, "evals_result_", {}).values()
    return {metric: scores[estimator.best_iteration] for each in histories for metric, scores in each.items()}
