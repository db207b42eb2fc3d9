"""What a model's latest training run was, which the report shows to a reviewer.

A booster's file holds none of it, so that equal models stay equal bytes. Pickles and estimators' files keep
the part that is the same in every run.
"""

import time
from dataclasses import dataclass
from typing import Any

from hornbeam.boosting.snapshot import Snapshot
from hornbeam.params import Params
from hornbeam.runtime.version import VERSION


@dataclass(frozen=True)
class TrainingRecord:
    n_rows: int
    version: str = VERSION
    has_earlier_rows: bool = False  # whether some rounds may have been trained on other rows
    # These two last only as long as the process.
    started_at: float | None = None  # in seconds since 1970
    params: Params | None = None  # a later `set_param` changes the booster's own

    @classmethod
    def begin(cls, n_rows: int, start: Snapshot, earlier: "TrainingRecord | None") -> "TrainingRecord":
        """The record of a run that adds rounds to `start`."""
        is_same = earlier is not None and earlier.n_rows == n_rows and not earlier.has_earlier_rows
        return cls(int(n_rows), VERSION, start.model.n_rounds > 0 and not is_same, time.time(), start.params)

    def to_json(self) -> dict[str, Any]:
        return {"rows": self.n_rows, "version": self.version, "has_earlier_rows": self.has_earlier_rows}

    @classmethod
    def from_json(cls, stored: Any) -> "TrainingRecord | None":
        """None if nothing was stored, or something else. No prediction depends on it."""
        match stored:
            case {"rows": int(n_rows), "version": str(version), "has_earlier_rows": bool(has_earlier_rows)}:
                return cls(n_rows, version, has_earlier_rows)
        return None
