"""What an estimator adds to its booster's file: its type, as XGBoost records it, and its own parameters."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.boosting.record import TrainingRecord
from hornbeam.errors import XGBoostError

_ATTRIBUTE = "scikit_learn"

# These describe a machine or a session rather than the model.
_NOT_SAVED = frozenset(
    {"device", "n_jobs", "nthread", "progress_bar", "verbosity"}
    | {"early_stopping_rounds", "time_limit", "validation_fraction"}
)
_TUPLES = ("monotone_constraints",)


class WrongTaskError(XGBoostError, TypeError):
    """A model meets an estimator for another task. XGBoost's callers catch the second base class."""


class Description(NamedTuple):
    """As much as a file says of the estimator that saved it. A booster's file says nothing."""

    estimator_type: str | None
    params: dict[str, Any]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError


def described(booster: Booster, estimator_type: str | None, params: Mapping[str, Any]) -> Booster:
    """A copy to save. Functions, callbacks and random generators are left out: a model file holds no code."""
    saved = {}
    for name, value in params.items():
        if value is not None and name not in _NOT_SAVED:
            # As pairs, because the keys of a JSON object can only be strings.
            stored = {"pairs": list(value.items())} if isinstance(value, Mapping) else value
            try:
                saved[name] = json.loads(json.dumps(stored, default=_plain))
            except TypeError:
                continue
    description: dict[str, Any] = {"_estimator_type": estimator_type, "params": saved}
    if record := booster.learner.record:
        description["training"] = record.to_json()
    booster = booster.copy()
    booster.set_attr(**{_ATTRIBUTE: json.dumps(description)})
    return booster


def take_description(booster: Booster) -> Description:
    """Remove the description from a booster that was just loaded, and return it."""
    try:
        description = json.loads(booster.attr(_ATTRIBUTE) or "{}")
        params = {
            name: dict(value["pairs"]) if isinstance(value, dict) else value
            for name, value in description.get("params", {}).items()
        }
        if not isinstance(estimator_type := description.get("_estimator_type"), str | None):
            raise TypeError
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise XGBoostError(f"The model's `{_ATTRIBUTE}` attribute is damaged.") from None
    params |= {name: tuple(params[name]) for name in _TUPLES if isinstance(params.get(name), list)}
    booster.set_attr(**{_ATTRIBUTE: None})
    booster.learner.record = booster.learner.record or TrainingRecord.from_json(description.get("training"))
    return Description(estimator_type, params)
