"""What a model's latest training run was, which the report shows to a reviewer.

A booster's file holds none of it, so that equal models stay equal bytes. Pickles and estimators' files keep
the part that is the same in every run.
"""

import time
from dataclasses import dataclass
from typing import Any

from hornbeam.boosting.snapshot import Snapshot
from hornbeam.dataset import Dataset
from hornbeam.params import Params
from hornbeam.runtime.version import VERSION

_SAVED = {"n_rows": int, "version": str, "has_earlier_rows": bool, "has_weights": bool}


@dataclass(frozen=True)
class TrainingRecord:
    n_rows: int
    version: str = VERSION
    has_earlier_rows: bool = False  # whether some rounds may have been trained on other rows
    has_weights: bool = False
    # These two last only as long as the process.
    started_at: float | None = None  # in seconds since 1970
    params: Params | None = None  # a later `set_param` changes the booster's own

    @classmethod
    def begin(cls, dataset: Dataset, start: Snapshot, earlier: "TrainingRecord | None") -> "TrainingRecord":
        """The record of a run that adds rounds to `start`."""
        n_rows, has_weights = int(dataset.total_rows), dataset.targets.weights is not None
        is_same = earlier is not None and earlier.n_rows == n_rows and not earlier.has_earlier_rows
        has_earlier_rows = start.model.n_rounds > 0 and not is_same
        return cls(n_rows, VERSION, has_earlier_rows, has_weights, time.time(), start.params)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED}

    @classmethod
    def from_json(cls, stored: Any) -> "TrainingRecord | None":
        """None if nothing was stored, or something else. No prediction depends on it."""
        if isinstance(stored, dict) and all(
            isinstance(stored.get(name), kind) for name, kind in _SAVED.items()
        ):
            return cls(**{name: stored[name] for name in _SAVED})
        return None
