"""A matrix's margins, kept between rounds together with what they were computed from."""

from typing import Any

import numpy as np

from hornbeam.boosting.snapshot import AnyPredictor, Snapshot
from hornbeam.data.dataset import Dataset
from hornbeam.model.forest import Forest
from hornbeam.predict.predictor import make_predictor
from hornbeam.predict.sharing import Threads
from hornbeam.runtime.spans import F32


def add_margins(predictor: AnyPredictor, dataset: Dataset, margins: F32, threads: Threads) -> None:
    """`margins` is rows by outputs."""
    for start, table in dataset.blocks():
        predictor.add_margins(table, margins[start : start + table.n_rows], threads)


class CachedMargins:
    """`values`, outputs by rows, stays one array, because kernels are bound to it."""

    def __init__(self, source: Dataset, snapshot: Snapshot) -> None:
        model = snapshot.require_features()
        self.source, self.schema = source, model.schema
        self.dataset = source.conformed(model.schema, True)
        self.values = source.space.zeros((model.n_outputs, source.n_rows), np.float32)
        self.lineage: object = None  # of the snapshot that the values are for; None if there is none
        self.n_rounds = 0
        self.evaluations: tuple[Any, list[Any]] = (None, [])  # the metrics, and each bound to the values

    def suits(self, source: Dataset, snapshot: Snapshot) -> bool:
        model = snapshot.model
        return source is self.source and model.schema is self.schema and model.n_outputs == len(self.values)

    def is_current(self, snapshot: Snapshot) -> bool:
        return self.lineage is snapshot.lineage and self.n_rounds == snapshot.model.n_rounds

    def bring_up_to(self, snapshot: Snapshot, threads: Threads) -> None:
        """Score the rounds that the values lack."""
        if self.is_current(snapshot):
            return
        model = snapshot.model
        if self.lineage is snapshot.lineage and self.n_rounds < model.n_rounds:
            self._add(snapshot, model.forest.sliced(self.n_rounds, model.n_rounds), threads)
        else:
            self.score_afresh(snapshot, model.forest, threads)
        self.lineage, self.n_rounds = snapshot.lineage, model.n_rounds

    def score_afresh(self, snapshot: Snapshot, forest: Forest, threads: Threads) -> None:
        """Score `forest` in place of the snapshot's own."""
        self.lineage, base_margin = None, self.dataset.targets.base_margin
        self.values.T[...] = snapshot.starting_margins(
            1 if base_margin is None else self.source.n_rows, base_margin
        )
        self._add(snapshot, forest, threads)

    def _add(self, snapshot: Snapshot, forest: Forest, threads: Threads) -> None:
        self.lineage = None  # in case of an interruption
        if forest.n_trees or snapshot.model.linear is not None:
            add_margins(make_predictor(snapshot.model, forest), self.dataset, self.values.T, threads)
