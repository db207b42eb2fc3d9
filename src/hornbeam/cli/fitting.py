"""Fitting the model that `train` was asked for, and measuring it on held-out rows."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import hornbeam
from hornbeam.cli.external_memory import fit_on_disk
from hornbeam.cli.messages import say
from hornbeam.cli.readers.schema_inference import SchemaInference
from hornbeam.cli.target import Target
from hornbeam.data.splitters import splits_apart
from hornbeam.errors import XGBoostError
from hornbeam.estimators.base import PATIENCE
from hornbeam.objectives import objective_class
from hornbeam.params import make_params

_TRIAL_FRACTION = 0.2
_NEVER = 2**30  # as a number of rounds without progress
# What a baseline shares with the model, besides the objective's own parameters.
_OF_THE_LOSS = {"objective", "eval_metric", "class_weight", "scale_pos_weight", "num_class"}
_OF_THE_RUN = {"n_jobs", "random_state", "validation_fraction"}
_ROUNDS_TO_AN_INTERCEPT = 40  # from offsets, which replace it
_FOR_EVAL_SET = {
    "sample_weight": "sample_weight_eval_set",
    "base_margin": "base_margin_eval_set",
    "qid": "eval_qid",
}


class Score(NamedTuple):
    metric: str
    value: float
    baseline: float  # of a model without features


@dataclass(frozen=True)
class Problem:
    """Without a `table`, the rows are those that `inference` keeps on disk, and pages go under `folder`."""

    target: Target
    inference: SchemaInference
    table: pa.Table | None
    validation: pa.Table | None
    time: str | None
    folder: Path

    @property
    def kind(self) -> str:
        if "qid" in self.target.extras:
            return "Ranker"
        return "Regressor" if self.target.classes is None else "Classifier"

    def fit_automatic(self, params: dict[str, Any]) -> tuple[Any, list[Score]]:
        assert self.table is not None
        estimator = getattr(hornbeam, f"Auto{self.kind}")(**params, time_column=self.time)
        features, labels, extras = self.target.split(self.table)
        if self.validation is not None:
            extras |= _as_eval_set(*self.target.split(self.validation))
        estimator.fit(features, labels, **extras)
        return estimator, [
            Score(estimator.validation_metric_, estimator.validation_score_, estimator.baseline_score_)
        ]

    def fit_as_given(self, params: dict[str, Any]) -> tuple[Any, list[Score]]:
        """If the parameters hold no rows out, a second model that does is trained for the score."""
        holds_out = self.validation is not None or params.get("validation_fraction") is not None
        if not holds_out and params.get("time_limit"):
            params = params | {"time_limit": params["time_limit"] / 2}
        estimator = measured = self._fit(params)
        last = getattr(estimator, "best_iteration", -1) if holds_out else -1
        try:
            with warnings.catch_warnings(action="ignore"):  # the first fit has given them
                if not holds_out:
                    params = params | {
                        "validation_fraction": _TRIAL_FRACTION,
                        "early_stopping_rounds": _NEVER,
                    }
                    measured = self._fit(params)
                baselines = _scores_of(self._fit(self._for_baseline(params), is_blind=True), -1)
        except XGBoostError as error:
            say(f"There is no held-out score. {error}")
            return estimator, []
        return estimator, [
            Score(name, each, baselines[name]) for name, each in _scores_of(measured, last).items()
        ]

    def _for_baseline(self, params: dict[str, Any]) -> dict[str, Any]:
        own = objective_class(params["objective"]).block_parameters if params.get("objective") else ()
        kept = {name: each for name, each in params.items() if name in {*_OF_THE_LOSS, *_OF_THE_RUN, *own}}
        n_rounds = _ROUNDS_TO_AN_INTERCEPT if "base_margin" in self.target.extras else 1
        settings = {"n_estimators": n_rounds, "learning_rate": 1, "early_stopping_rounds": _NEVER}
        return kept | settings | {"progress_bar": False}

    def _fit(self, params: dict[str, Any], is_blind: bool = False) -> Any:
        if (table := self.table) is None:
            return fit_on_disk(self.target, params, self.inference, self.folder, is_blind)
        held = self.validation
        if params.get("validation_fraction") is not None and (self.time or "groups" in self.target.extras):
            table, held = self._split_apart(self.target.labelled(table), params)
            patience = params.get("early_stopping_rounds") or PATIENCE
            params = params | {"validation_fraction": None, "early_stopping_rounds": patience}
        features, labels, extras = self.target.split(table, is_blind)
        if held is not None:
            extras |= _as_eval_set(*self.target.split(held, is_blind)) | {"verbose": False}
            params = {"progress_bar": True} | params
        extras.pop("groups", None)
        return getattr(hornbeam, f"XGB{self.kind}")(**params).fit(features, labels, **extras)

    def _split_apart(self, table: pa.Table, params: dict[str, Any]) -> tuple[pa.Table, pa.Table]:
        times = None
        if self.time:
            column = table[self.time]
            ranks = np.unique(column.to_numpy(), return_inverse=True)[1]
            times = np.where(column.is_null(nan_is_null=True).to_numpy(), np.nan, ranks)
        groups, seed = (
            self.target.split(table)[2].get("groups"),
            make_params(seed=params["random_state"]).seed,
        )
        ((training, held),) = splits_apart(groups, times, 1, params["validation_fraction"], seed)
        return table.take(training), table.take(held)


def _as_eval_set(features: pa.Table, labels: np.ndarray, extras: dict[str, Any]) -> dict[str, Any]:
    found = {name: [extras[keyword]] for keyword, name in _FOR_EVAL_SET.items() if keyword in extras}
    return found | {"eval_set": [(features, labels)]}


def _scores_of(estimator: Any, at: int) -> dict[str, float]:
    return {
        metric: scores[at] for each in estimator.evals_result_.values() for metric, scores in each.items()
    }
