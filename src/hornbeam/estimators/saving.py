"""What an estimator adds to its booster's file: its type, as XGBoost records it, and its own parameters."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError

ATTRIBUTE = "scikit_learn"

# These describe a machine or a session rather than the model.
_NOT_SAVED = frozenset(
    {"device", "n_jobs", "nthread", "progress_bar", "verbosity"}
    | {"early_stopping_rounds", "time_limit", "validation_fraction"}
)
_TUPLES = ("monotone_constraints",)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError


def describe(estimator_type: str | None, params: Mapping[str, Any]) -> str:
    """Functions, callbacks and random generators are left out: a model file holds no code."""
    saved = {}
    for name, value in params.items():
        if value is not None and name not in _NOT_SAVED:
            # As pairs, because the keys of a JSON object can only be strings.
            stored = {"pairs": list(value.items())} if isinstance(value, Mapping) else value
            try:
                saved[name] = json.loads(json.dumps(stored, default=_plain))
            except TypeError:
                continue
    return json.dumps({"_estimator_type": estimator_type, "params": saved})


def read_description(text: str | None) -> tuple[str | None, dict[str, Any]]:
    """The estimator's type and parameters, as far as the file has them."""
    try:
        description = json.loads(text or "{}")
        params = {
            name: dict(value["pairs"]) if isinstance(value, dict) else value
            for name, value in description.get("params", {}).items()
        }
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise XGBoostError(f"The model's `{ATTRIBUTE}` attribute is damaged.") from None
    params |= {name: tuple(params[name]) for name in _TUPLES if isinstance(params.get(name), list)}
    return description.get("_estimator_type"), params
