"""Fitting a table that does not fit in memory, from binned pages on disk."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hornbeam.api.iterator import DataIter
from hornbeam.api.quantile_matrix import ExtMemQuantileDMatrix
from hornbeam.cli.readers.schema_inference import SchemaInference
from hornbeam.cli.target import Target
from hornbeam.estimators import labels
from hornbeam.estimators.classes import XGBClassifier, XGBModel, XGBRegressor
from hornbeam.estimators.matrices import Rows
from hornbeam.params import make_params

_MOST_GATHERED_CELLS = 2**22


@dataclass(frozen=True)
class _Examples:
    target: Target
    params: dict[str, Any]
    inference: SchemaInference
    folder: Path  # for the pages
    is_blind: bool

    def batches(self, low: float, high: float, extras: Rows) -> Iterator[Rows]:
        """The rows whose seeded draw, from 0 to 1, is at least `low` and below `high`."""
        seed = make_params({"random_state": self.params["random_state"]}).seed
        random, classes = np.random.default_rng(seed % 2**32), self.target.classes
        for table in self._tables():
            if high - low < 1:
                draws = random.random(len(table))
                table = table.filter((low <= draws) & (draws < high))
            features, label, by_row = self.target.split(table, self.is_blind)
            weight = by_row.get("sample_weight")
            if not len(label):
                continue
            if classes is not None:
                label = labels.encode(label, classes)
                if (factors := self._class_factors) is not None:
                    weight = factors[label.astype(np.intp)] * (1 if weight is None else weight)
            yield {
                "data": features,
                "label": label,
                "weight": weight,
                "base_margin": by_row.get("base_margin"),
            } | extras

    def _tables(self) -> Iterator[pa.Table]:
        """Batches joined to as many rows as there are levels, since the matrix reads those for each batch."""
        columns = self.inference.reader.columns.values()
        n_levels = sum(len(each.levels.values) for each in columns if each.levels)
        enough, parts = min(n_levels, _MOST_GATHERED_CELLS // len(columns)), list[pa.Table]()
        for part in self.inference.tables():
            if parts and sum(map(len, parts)) >= enough:
                yield pa.concat_tables(parts, promote_options="permissive")
                parts = []
            parts.append(part)
        yield pa.concat_tables(parts, promote_options="permissive")

    @functools.cached_property
    def _class_factors(self) -> np.ndarray | None:
        target, classes = self.target, self.target.classes
        if classes is None or self.params.get("class_weight") is None:
            return None

        def total_weights() -> np.ndarray:
            totals = np.zeros(len(classes))
            for _, label, by_row in map(target.split, self.inference.tables(target.column_names)):
                totals += np.bincount(
                    np.searchsorted(classes, label), by_row.get("sample_weight"), len(classes)
                )
            return totals

        return labels.class_factors(self.params["class_weight"], classes, total_weights)


class _Batches(DataIter):
    def __init__(self, cache_prefix: Path, read: Callable[[], Iterator[Rows]]) -> None:
        super().__init__(str(cache_prefix))
        self._read, self._batches = read, read()

    def reset(self) -> None:
        self._batches = self._read()

    def next(self, input_data: Callable[..., None]) -> bool:
        if (batch := next(self._batches, None)) is not None:
            input_data(**batch)
        return batch is not None


class _FromDisk(XGBModel):
    """An estimator whose data is `_Examples`."""

    def fit_examples(self, examples: _Examples) -> XGBModel:
        params, classes = self._booster_params(), examples.target.classes
        if classes is not None:
            labels.fit_objective(params, len(classes))
        return self._train(params, {"data": examples}, [], True, None, None, classes)

    def _build_matrices(self, classes: np.ndarray | None, training: Rows, *arguments: Any) -> Any:
        examples, reading = training["data"], self._reading() | {"max_bin": self.get_params()["max_bin"]}
        extras = {
            "feature_types": reading.pop("feature_types"),
            "feature_weights": training["feature_weights"],
        }

        def matrix_of(name: str, low: float, high: float, **options: Any) -> ExtMemQuantileDMatrix:
            batches = _Batches(
                examples.folder / f".hornbeam-{name}", lambda: examples.batches(low, high, extras)
            )
            return ExtMemQuantileDMatrix(batches, **reading, **options)

        fraction = self.validation_fraction or 0
        matrix = matrix_of("training", fraction, 1)
        return matrix, [(matrix_of("held-out", 0, fraction, ref=matrix), "validation_0")] if fraction else []


class _DiskRegressor(_FromDisk, XGBRegressor): ...


class _DiskClassifier(_FromDisk, XGBClassifier): ...


def fit_on_disk(
    target: Target, params: dict[str, Any], inference: SchemaInference, folder: Path, is_blind: bool
) -> XGBModel:
    """The pages go under `folder`, since the system's temporary folder is often held in memory."""
    estimator = _DiskRegressor(**params) if target.classes is None else _DiskClassifier(**params)
    return estimator.fit_examples(_Examples(target, params, inference, folder, is_blind))
