"""Growing a model for each fold, and averaging them."""

import time
from typing import Any

import numpy as np

from hornbeam.booster import Booster
from hornbeam.data.dataset import Dataset
from hornbeam.matrix import DMatrix
from hornbeam.model.forest import Forest
from hornbeam.runtime.spans import F32, I64

_SETTINGS = {
    "learning_rate": 0.06,
    "max_depth": 6,
    "colsample_bynode": 0.5,
    "subsample": 0.8,
    "reg_lambda": 5,
}
_N_FOLDS, _PATIENCE, _MOST_ROUNDS = 5, 40, 2000


class _Rows(DMatrix):
    def __init__(self, dataset: Dataset) -> None:
        self._keep_settings(None, None, True)
        self._contents = dataset


def search(
    dataset: Dataset, params: dict[str, Any], random: np.random.Generator, deadline: float
) -> tuple[Booster, list[float], I64, F32]:
    """The model, its learning curve, and the held-out rows with their predictions."""
    folds = np.array_split(random.permutation(dataset.n_rows), min(_N_FOLDS, dataset.n_rows))
    members = []
    for held in folds:
        pair = _Rows(dataset.take(np.setdiff1d(np.arange(dataset.n_rows), held))), _Rows(dataset.take(held))
        members.append((Booster(params | _SETTINGS, pair), *pair))
    curve: list[float] = []
    best = 0
    for index in range(_MOST_ROUNDS):
        for booster, training, _ in members:
            booster.update(training, index)
        curve.append(float(np.mean([booster._scores([(held, "")])[0][2] for booster, _, held in members])))
        best = index if curve[index] < curve[best] else best
        if index - best >= _PATIENCE or time.monotonic() > deadline:
            break
    kept = [booster.reset()[: best + 1] for booster, *_ in members]
    predictions = np.concatenate(
        [each.predict(member[2]) for each, member in zip(kept, members, strict=True)]
    )
    return _averaged(kept), curve, np.concatenate(folds), predictions


def _averaged(boosters: list[Booster]) -> Booster:
    forest = Forest()
    for booster in boosters:
        own = booster._model.forest
        for start, stop in zip(own.round_starts[:-1], own.round_starts[1:], strict=True):
            grown = list(zip(own.trees[start:stop], own.outputs[start:stop].tolist(), strict=True))
            forest = forest.appended(grown, 1 / len(boosters))
    merged = boosters[0].copy()
    merged._change_model(forest=forest, base_score=np.mean([each._model.base_score for each in boosters], 0))
    return merged
