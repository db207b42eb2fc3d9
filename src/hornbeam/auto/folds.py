"""Cross-validation folds: the rows that each holds out, and its features, binned once for all recipes."""

import copy
import math
from dataclasses import replace

import numpy as np

from hornbeam.api.matrix import DMatrix
from hornbeam.api.progress import clock
from hornbeam.auto.examples import Examples
from hornbeam.auto.features import Features
from hornbeam.auto.linear import LinearFit, LinearModel
from hornbeam.auto.objectives import Regression
from hornbeam.auto.target_encoding import assign_parts, choose_encoders
from hornbeam.data.meta_info import Targets
from hornbeam.data.splitters import hold_out, stratified_folds
from hornbeam.data.table import DenseTable, Table, column_mask, select_rows
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import I64
from hornbeam.runtime.threads import ThreadPool

_MOST_FOLDS = 5
# The informative rows that one fold should hold out, and that are enough for all folds together.
_HELD_BY_ONE, _HELD_BY_ALL = 300, 24_000
_PARTS_RANGE = (5, 10)

_BINS_RANGE = (48, 256)
_MOST_SPLIT_LEVELS = 128  # with more, the trees see only the column's target encoding
_CELL_BYTES = 16  # of a histogram


def _one_fold(examples: Examples, fraction: float, seed: int) -> list[I64]:
    """The one split that a `validation_fraction` asks for."""
    classes = None if isinstance(examples.objective, Regression) else examples.labels
    return [hold_out(len(examples), fraction, seed, classes)[1]]


def _choose_folds(examples: Examples, random: np.random.Generator) -> list[I64]:
    """The rows that each fold holds out. Larger tables get fewer folds, which each hold out less."""
    order = random.permutation(len(examples))
    n_informative = len(order)
    if not isinstance(examples.objective, Regression):
        classes = examples.labels[order].astype(np.intp)
        sizes = np.bincount(classes)
        order = order[sizes[classes] > 1]  # a class's only row must be trained on
        n_informative = min(
            n_informative, 4 * int(n_informative - sizes.max())
        )  # a dominant class adds little
    if len(order) < 2:
        raise XGBoostError(
            "Too few rows to hold any out for validation: that takes two rows (in classification, of one "
            f"class), and n_samples={len(examples)}."
        )
    n_parts = min(int(np.clip(n_informative // _HELD_BY_ONE, *_PARTS_RANGE)), len(order))
    n_folds = min(math.ceil(_HELD_BY_ALL * n_parts / max(n_informative, 1)), _MOST_FOLDS, n_parts)
    return stratified_folds(order, examples.labels, n_parts, n_folds, random)


def _choose_bins(examples: Examples) -> int:
    """A class says less than a number does, so it takes more rows to place a threshold."""
    rows_per_bin = (
        6 if isinstance(examples.objective, Regression) else 16 * min(examples.objective.n_outputs, 6)
    )
    return int(np.clip(len(examples) // rows_per_bin, *_BINS_RANGE))


class Folds:
    """A fold is binned only when it is needed, since a time limit may leave it unused."""

    def __init__(self, examples: Examples, seed: int, nthread: int | None, fraction: float | None) -> None:
        random = np.random.default_rng(seed)
        self.examples, self.nthread, self._seed = examples, nthread, seed
        self.held = (
            _choose_folds(examples, random) if fraction is None else _one_fold(examples, fraction, seed)
        )
        self._encoders = choose_encoders(examples, random)
        self.features = Features(examples.schema, [each.encoding() for each in self._encoders])
        self.schema, self.max_bin = self.features.schema(), _choose_bins(examples)
        singles = [each for each in self._encoders if len(each.columns) == 1]
        self._hidden = [each.columns[0] for each in singles if len(each.keys) > _MOST_SPLIT_LEVELS]
        self.n_visible = len(self.features) - len(self._hidden)
        self.seconds_each = 0.0  # that `prepare` takes for a fold
        self._datasets: list[tuple[Dataset, Dataset]] = []
        self._linear_fits: dict[int, LinearFit] = {}
        self._rows_for_steps: I64 | slice = slice(None)

    def holding_out(self, rows: I64) -> "Folds":
        """The same features, with one fold that holds out these rows.

        They do not place the linear model's steps either, or it would extrapolate to them.
        """
        other = copy.copy(self)
        other.held, other._datasets, other._linear_fits = [rows], [], {}
        other._rows_for_steps = other._training_rows(0)
        vars(other).pop("linear_model", None)
        return other

    def prepare(self, n_folds: int) -> None:
        for fold in range(len(self._datasets), n_folds):
            started, table = clock(), self._table(fold)
            with ThreadPool(self.nthread) as thread_pool:
                training = self._dataset(table, self._training_rows(fold)).quantised(
                    self.max_bin, None, thread_pool
                )
                held = self._dataset(table, self.held[fold]).quantised(self.max_bin, training, thread_pool)
            self._datasets.append((training, held))
            self.seconds_each = clock() - started

    @property
    def histogram_bytes(self) -> int:
        """The rough size of one histogram. The first fold must have been prepared."""
        cuts = self._datasets[0][0].latest_cuts
        assert cuts is not None
        return _CELL_BYTES * self.examples.objective.n_outputs * (len(cuts.values) + len(self.features))

    @cached_property
    def linear_model(self) -> LinearModel | None:
        if not isinstance(table := self._table(0), DenseTable):
            return None
        values = table.values[self._rows_for_steps]
        return LinearModel.of(self.examples, values, self.schema.categorical, self._random(0))

    def linear_fit(self, fold: int) -> LinearFit:
        if fold not in self._linear_fits:
            assert self.linear_model is not None
            rows = self._random(fold).permutation(self._training_rows(fold))
            self._linear_fits[fold] = self.linear_model.fit(self._table(fold), rows, self.nthread)
        return self._linear_fits[fold]

    def matrices(self, fold: int, from_linear: bool) -> list[DMatrix]:
        """The rows to train on and those held out, each with the margins that its trees add to."""
        matrices: list[DMatrix] = []
        for dataset, rows in zip(
            self._datasets[fold], (self._training_rows(fold), self.held[fold]), strict=True
        ):
            start = np.tile(self.examples.prior.astype(np.float32), (len(rows), 1))
            if from_linear:
                start += self.linear_fit(fold).margins[rows]
            targets = replace(dataset.targets, base_margin=start.T.copy())
            matrices.append(DMatrix.from_dataset(dataset.with_targets(targets), np.nan, silent=True))
        return matrices

    def _random(self, fold: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, fold + 1])

    def _training_rows(self, fold: int) -> I64:
        return np.delete(np.arange(len(self.examples)), self.held[fold])

    def _table(self, fold: int) -> Table:
        """Every example's features, with encodings that leave the fold's held-out labels out."""
        parts = assign_parts(len(self.examples), self.held[fold], self._random(fold))
        table = self.features.extend(
            self.examples.table, [each.out_of_fold(parts) for each in self._encoders]
        )
        if self._hidden:
            table.values[:, self._hidden] = np.nan
        return table

    def _dataset(self, table: Table, rows: I64) -> Dataset:
        labels, weights = self.examples.labels[None, rows], self.examples.weights[rows].astype(np.float32)
        return Dataset(
            self.schema,
            select_rows(table, rows),
            Targets(len(rows), labels.astype(np.float32), None if (weights == 1).all() else weights),
            feature_weights=(~column_mask(table, self._hidden)).astype(np.float32) if self._hidden else None,
            is_sparse=not isinstance(table, DenseTable),
            with_valid_codes=frozenset(self.schema.categories),
        )
