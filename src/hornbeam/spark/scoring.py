"""On a worker: scoring batches for `transform`."""

import functools
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray

from hornbeam.api.booster import Booster
from hornbeam.api.matrix import DMatrix
from hornbeam.boosting import outputs
from hornbeam.spark.batches import Layout, read_numbers, to_arrow


@functools.lru_cache(maxsize=4)
def _load(pickled: bytes, n_threads: int) -> Booster:
    """Spark reuses a process for many tasks, and sends the model with each."""
    booster: Booster = pickle.loads(pickled)
    booster.set_param({"device": "cpu", "nthread": n_threads})
    return booster


@dataclass(frozen=True)
class Scorer:
    """It is given the features' columns and then any base margin, and returns a struct for each row."""

    pickled: bytes  # the booster
    n_threads: int
    layout: Layout
    missing: float
    iteration_range: tuple[int, int]
    margin_column: str | None
    is_classifier: bool
    explains: bool

    def __call__(self, columns: Sequence[Any]) -> Any:
        batch = pyarrow.RecordBatch.from_arrays(list(columns), list(map(str, range(len(columns)))))
        parts = [self._score(part) for part in self.layout.slices(batch)]
        if not parts:
            return pyarrow.nulls(0)
        return parts[0] if len(parts) == 1 else pyarrow.concat_arrays(parts)

    def _score(self, batch: Any) -> Any:
        booster, data = _load(self.pickled, self.n_threads), self.layout.read(batch)
        start = read_numbers(batch.columns[-1], self.margin_column) if self.margin_column else None
        # Columns that were renamed, by `feature_names` or since the fit, are taken in order.
        has_names = self.layout.form == "columns" and set(self.layout.names) == set(
            booster.feature_names or ()
        )
        options: dict[str, Any] = {"iteration_range": self.iteration_range, "validate_features": has_names}
        margins = booster.inplace_predict(
            data, predict_type="margin", missing=self.missing, base_margin=start, strict_shape=True, **options
        )
        values = outputs.values(booster.learner.snapshot, margins.copy(), False, False)
        fields: dict[str, NDArray[Any]] = {"prediction": values}
        if self.is_classifier and margins.shape[1] == 1:
            fields = {"prediction": values > 0.5, "margin": margins[:, 0], "probability": values}
        elif self.is_classifier:
            fields = {"prediction": values.argmax(axis=1), "margin": margins, "probability": values}
        if self.explains:
            matrix = DMatrix(data, base_margin=start, missing=self.missing, nthread=self.n_threads)
            fields["contributions"] = booster.predict(
                matrix, pred_contribs=True, strict_shape=self.is_classifier, **options
            )
        return pyarrow.StructArray.from_arrays(
            [to_arrow(each.astype(np.float32, copy=False)) for each in fields.values()], list(fields)
        )
