"""Fitting a table that does not fit in memory, from binned pages on disk."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hornbeam.callback import ProgressBar, TimeLimit
from hornbeam.cli.fitting import Fit, is_automatic
from hornbeam.estimators import labels
from hornbeam.estimators.holdout import check_fraction
from hornbeam.iterator import DataIter
from hornbeam.matrix import ExtMemQuantileDMatrix
from hornbeam.pacing import Deadline
from hornbeam.sklearn import XGBClassifier, XGBModel, XGBRegressor
from hornbeam.tables.columns import ColumnReader
from hornbeam.training import train

# The Auto estimators need their rows in memory. These settings suit most tables that are too large for that.
_LARGE_TABLE_PARAMS = {"n_estimators": 1000, "learning_rate": 0.1, "max_depth": 8}
_LARGE_TABLE_FRACTION, _MOST_HELD_OUT_ROWS = 0.1, 500_000


class _FileRows(DataIter):
    """The rows of a file whose seeded draw, from 0 to 1, is at least `low` and below `high`."""

    def __init__(self, fit: Fit, reader: ColumnReader, cache_prefix: Path, low: float, high: float) -> None:
        super().__init__(str(cache_prefix))
        self._fit, self._reader, self._low, self._high = fit, reader, low, high
        self.reset()

    def reset(self) -> None:
        self._batches = self._read()

    def next(self, input_data: Callable[..., None]) -> bool:
        if (batch := next(self._batches, None)) is not None:
            input_data(**batch)
        return batch is not None

    def _read(self) -> Iterator[dict[str, Any]]:
        random, classes = np.random.default_rng(self._fit.params["random_state"]), self._fit.target.classes
        for table in self._reader.tables():
            if self._high - self._low < 1:
                draws = random.random(len(table))
                table = table.filter((self._low <= draws) & (draws < self._high))
            features, label, weight = self._fit.split(table)
            if len(label):
                codes = label if classes is None else labels.encode(label, classes)
                yield {"data": features, "label": codes, "weight": weight}


def fit_on_disk(fit: Fit, reader: ColumnReader, folder: Path) -> XGBModel:
    """The pages go under `folder`: the system's temporary one is often held in memory."""
    params, classes = fit.params, fit.target.classes
    if is_automatic(params):
        fraction = min(_LARGE_TABLE_FRACTION, _MOST_HELD_OUT_ROWS / fit.target.n_rows)
        params = params | _LARGE_TABLE_PARAMS | {"validation_fraction": fraction}
    estimator = XGBRegressor(**params) if classes is None else XGBClassifier(**params)
    print(f"Model: {type(estimator).__name__}, from disk, as the table is too large for --memory", flush=True)
    booster_params = estimator._booster_params()
    if classes is not None:
        labels.fit_objective(booster_params, len(classes))
    fraction = check_fraction(params["validation_fraction"]) if "validation_fraction" in params else 0
    reading: dict[str, Any] = estimator._reading() | {"max_bin": params.get("max_bin")}
    del reading["feature_types"]
    rounds, history = estimator.get_num_boosting_rounds(), dict[str, Any]()
    with tempfile.TemporaryDirectory(prefix=".hornbeam-", dir=folder) as pages:
        matrix = ExtMemQuantileDMatrix(
            _FileRows(fit, reader, Path(pages, "training"), fraction, 1), **reading
        )
        evals = []
        if fraction:
            held_out = _FileRows(fit, reader, Path(pages, "held-out"), 0, fraction)
            evals.append((ExtMemQuantileDMatrix(held_out, ref=matrix, **reading), "validation_0"))
        deadline = Deadline(params["time_limit"])
        booster = train(
            booster_params,
            matrix,
            rounds,
            evals=evals,
            early_stopping_rounds=estimator._patience(),
            evals_result=history,
            verbose_eval=False,
            callbacks=[ProgressBar(rounds, deadline), TimeLimit(deadline)],
        )
    booster._change_model(classes=None if classes is None else labels.classes_to_json(classes))
    estimator._adopt(booster, history, classes)
    return estimator
