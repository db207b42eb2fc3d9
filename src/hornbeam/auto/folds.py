"""Each fold's features, binned once for every recipe."""

from dataclasses import replace

import numpy as np

from hornbeam.auto.examples import Examples, deal_folds
from hornbeam.auto.features import Features
from hornbeam.auto.goals import Regression
from hornbeam.auto.levels import choose_tallies, deal_parts
from hornbeam.auto.linear import LinearFit, LinearModel
from hornbeam.data import cells
from hornbeam.data.dataset import Dataset
from hornbeam.data.table import DenseTable, Table
from hornbeam.data.targets import Targets
from hornbeam.matrix import DMatrix
from hornbeam.pacing import clock
from hornbeam.runtime.spans import F32, I64
from hornbeam.runtime.team import Team

_BINS_RANGE = (48, 256)
_SPLIT_LEVELS = 128
_CELL_BYTES = 16


class _Matrix(DMatrix):
    def __init__(self, dataset: Dataset) -> None:
        self._keep_settings(None, None, True)
        self._contents = dataset


def _choose_bins(examples: Examples) -> int:
    """A class says less than a number does, so it takes more rows to place a threshold."""
    rows_per_bin = 6 if isinstance(examples.goal, Regression) else 16 * min(examples.goal.n_outputs, 6)
    return int(np.clip(len(examples) // rows_per_bin, *_BINS_RANGE))


class Folds:
    """A fold is prepared when it is first needed."""

    def __init__(self, examples: Examples, random: np.random.Generator, nthread: int | None) -> None:
        self.examples, self.nthread, self._random = examples, nthread, random
        self.held = deal_folds(examples, random)
        self._tallies = choose_tallies(examples, random)
        self.features = Features(examples.schema, [each.statistics() for each in self._tallies])
        self.schema = self.features.schema()
        self.max_bin = _choose_bins(examples)
        # The trees know these columns only by their statistics.
        self._hidden = [
            each.columns[0]
            for each in self._tallies
            if len(each.columns) == 1 and len(each.keys) > _SPLIT_LEVELS
        ]
        self.n_visible = len(self.features) - len(self._hidden)
        self.linear_model: LinearModel | None = None
        self._datasets: list[tuple[Dataset, Dataset]] = []
        self.linear_fits: list[LinearFit] = []
        self.seconds_each = 0.0

    @property
    def histogram_bytes(self) -> int:
        """Roughly. The first fold must have been prepared."""
        cuts = self._datasets[0][0].latest_cuts
        assert cuts is not None
        return _CELL_BYTES * self.examples.goal.n_outputs * (len(cuts.values) + len(self.features))

    def _training_rows(self, fold: int) -> I64:
        return np.delete(np.arange(len(self.examples)), self.held[fold])

    def _table(self, fold: int) -> Table:
        parts = deal_parts(len(self.examples), self.held[fold], self._random)
        table = self.features.extend(self.examples.table, [each.crossed(parts) for each in self._tallies])
        if self._hidden:
            table.values[:, self._hidden] = np.nan
        return table

    def _dataset(self, table: Table, rows: I64) -> Dataset:
        labels, weights = self.examples.labels[None, rows], self.examples.weights[rows]
        targets = Targets(
            len(rows), labels.astype(np.float32), None if (weights == 1).all() else weights.astype(np.float32)
        )
        chances = None
        if self._hidden:
            chances = (~cells.column_mask(table, self._hidden)).astype(np.float32)
        is_sparse, categorical = not isinstance(table, DenseTable), frozenset(self.schema.categories)
        part = cells.take_rows(table, rows)
        return Dataset(self.schema, part, targets, chances, is_sparse=is_sparse, with_valid_codes=categorical)

    def prepare(self, n_folds: int) -> None:
        for fold in range(len(self._datasets), n_folds):
            started = clock()
            self._prepare(fold)
            self.seconds_each = clock() - started

    def _prepare(self, fold: int) -> None:
        table, rows = self._table(fold), self._training_rows(fold)
        if isinstance(table, DenseTable):
            if fold == 0:
                self.linear_model = LinearModel.of(
                    self.examples, table.values, self.schema.categorical, self._random
                )
            if self.linear_model:
                self.linear_fits.append(self.linear_model.fit(table, rows, self._random, self.nthread))
        with Team(self.nthread) as team:
            training = self._dataset(table, rows).quantised(self.max_bin, None, team)
            held = self._dataset(table, self.held[fold]).quantised(self.max_bin, training, team)
        self._datasets.append((training, held))

    def matrices(self, fold: int, from_linear: bool) -> list[DMatrix]:
        """The rows to train on and those held out, each with the margins that its trees add to."""
        prior = self.examples.prior.astype(np.float32)
        matrices: list[DMatrix] = []
        for dataset, rows in zip(
            self._datasets[fold], (self._training_rows(fold), self.held[fold]), strict=True
        ):
            start: F32 = np.tile(prior, (len(rows), 1))
            if from_linear:
                start += self.linear_fits[fold].margins[rows]
            matrices.append(
                _Matrix(dataset.with_targets(replace(dataset.targets, base_margin=start.T.copy())))
            )
        return matrices
