"""Cross-validation folds: the rows that each holds out, and its features, binned once for all recipes."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.api.matrix import DMatrix
from hornbeam.api.progress import clock
from hornbeam.auto.examples import Examples
from hornbeam.auto.features import Features
from hornbeam.auto.generated import Generated
from hornbeam.auto.linear import LinearFit, LinearModel
from hornbeam.auto.objectives import BuiltIn, Classification
from hornbeam.auto.splits import Scheme, Splits
from hornbeam.auto.target_encoding import assign_parts, choose_encoders, level_keys
from hornbeam.data.meta_info import Targets
from hornbeam.data.splitters import Split
from hornbeam.data.table import DenseTable, Table, column_mask, select_rows, with_own_values
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F64, I64
from hornbeam.runtime.threads import ThreadPool

_BINS_RANGE = (48, 256)
_MOST_SPLIT_LEVELS = 128  # with more, the trees see only the column's target encoding
_CELL_BYTES = 16  # of a histogram
_HESSIAN_RANGE = (0.05, 1.0)  # of a row, that the recipes' penalties suit
_LONGEST_LOG_STEP = 1.5


def _choose_bins(examples: Examples) -> int:
    """A class says less than a number does, so it takes more rows to place a threshold."""
    objective = examples.objective
    rows_per_bin = 16 * min(objective.n_outputs, 6) if isinstance(objective, Classification) else 6
    return int(np.clip(examples.n_learnt // rows_per_bin, *_BINS_RANGE))


def _naming_groups(examples: Examples) -> list[int]:
    """The categorical columns of which no level is in two groups. They say nothing about a new group."""
    if (groups := examples.groups) is None:
        return []
    found = []
    for column in np.flatnonzero(examples.schema.categorical).tolist():
        keys = level_keys(examples.table.values[: len(groups)], (column,))
        pairs = np.unique((keys * (groups.max() + 1) + groups)[keys > 0])
        if len(pairs) == len(np.unique(keys[keys > 0])) > 1:
            found.append(column)
    return found


class Folds:
    """A fold is binned only when it is needed, since a time limit may leave it unused.

    `directions` has the monotone constraint on each of the user's columns, or is empty.
    """

    def __init__(
        self, examples: Examples, scheme: Scheme, directions: tuple[int, ...], seed: int, nthread: int | None
    ) -> None:
        random = np.random.default_rng(seed)
        self.examples, self.nthread, self._seed, self.directions = examples, nthread, seed, directions
        self._use(scheme.splits(examples, seed, random))
        self._shares_steps = not self.splits.needs_refit and examples.n_learnt == len(examples)
        self._encoders = choose_encoders(examples, random)
        self.features = Features(examples.schema, [each.encoding() for each in self._encoders])
        self.schema, self.max_bin = self.features.schema(), _choose_bins(examples)
        singles = [each for each in self._encoders if len(each.columns) == 1]
        self._hidden = sorted(
            {each.columns[0] for each in singles if len(each.keys) > _MOST_SPLIT_LEVELS}
            | set(_naming_groups(examples))
            | set(
                self.features.derived_from(np.flatnonzero(directions).tolist())
            )  # a weekday rises and falls
        )
        self.n_visible = len(self.features) - len(self._hidden)
        if not self.n_visible:
            raise XGBoostError("There is nothing to learn from: every column of `X` only names the `groups`.")
        self.seconds_each = 0.0  # that `prepare` takes for a fold

    def _use(self, splits: Splits) -> None:
        self.splits, self.held = splits, [held for _, held in splits.pairs]
        self._datasets: list[list[Dataset]] = []
        self._linear_models: dict[int, LinearModel | None] = {}
        self._linear_fits: dict[int, LinearFit | None] = {}

    def with_split(self, split: Split) -> "Folds":
        """The same features with one other fold, which may hold nothing out."""
        other = copy.copy(self)
        other._use(replace(self.splits, pairs=[split]))
        other._shares_steps = False
        return other

    @cached_property
    def penalty_unit(self) -> float:
        """The factor for penalties on Hessians, which under a log link grow with the labels."""
        hessian = self.examples.hessian if isinstance(self.examples.objective, BuiltIn) else 1.0
        return float(f"{hessian / np.clip(hessian, *_HESSIAN_RANGE):.2g}")

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that the problem sets for every recipe."""
        objective, params = self.examples.objective, dict(self.examples.objective.params)
        if isinstance(objective, BuiltIn) and params["objective"] in ("reg:gamma", "reg:tweedie"):
            params["max_delta_step"] = _LONGEST_LOG_STEP  # labels far below the prediction have no Hessian
        return params | ({"monotone_constraints": self.directions} if self.directions else {})

    def prepare(self, n_folds: int) -> None:
        for fold in range(len(self._datasets), n_folds):
            started = clock()
            self._datasets.append(self._binned(fold, None, self.max_bin))
            self.seconds_each = clock() - started

    def _binned(self, fold: int, generated: Generated | None, max_bin: int) -> list[Dataset]:
        table, datasets = self._table(fold), list[Dataset]()
        with ThreadPool(self.nthread) as thread_pool:
            for rows in filter(len, self.splits.pairs[fold]):
                reference = datasets[0] if datasets else None
                dataset = self._dataset(table, rows, generated)
                datasets.append(dataset.quantised(max_bin, reference, thread_pool))
        return datasets

    def histogram_bytes(self, n_generated: int) -> int:
        """The rough size of one histogram. The first fold must have been prepared."""
        cuts = self._datasets[0][0].latest_cuts
        assert cuts is not None
        n_bins = len(cuts.values) + len(self.features) + n_generated * self.max_bin
        return _CELL_BYTES * self.examples.objective.n_outputs * n_bins

    def linear_model(self, fold: int) -> LinearModel | None:
        """Folds whose models are averaged share one.

        Otherwise only a fold's training rows place the steps, or it would extrapolate to those held out.
        """
        if (fold := 0 if self._shares_steps else fold) not in self._linear_models:
            table, model = self._table(fold), None
            if isinstance(table, DenseTable):
                values = table.values if self._shares_steps else table.values[self.training_rows(fold)]
                model = LinearModel.of(
                    self.examples, values, self.schema.categorical, self.directions, self._random(fold)
                )
            self._linear_models[fold] = model
        return self._linear_models[fold]

    def linear_fit(self, fold: int) -> LinearFit | None:
        if fold not in self._linear_fits:
            model, rows = self.linear_model(fold), self._random(fold).permutation(self.training_rows(fold))
            self._linear_fits[fold] = model.fit(self._table(fold), rows, self.nthread) if model else None
        return self._linear_fits[fold]

    def prior(self, fold: int) -> F64:
        """Where a fold's trees start. Under a trend, the mean of all rows would give the later ones away."""
        examples = self.examples
        return examples.prior_of(self.training_rows(fold)) if self.splits.needs_refit else examples.prior

    def matrices(
        self, fold: int, from_linear: bool, generated: Generated | None, max_bin: int
    ) -> list[DMatrix]:
        """The rows to train on and any held out. Those with other features or bins are binned anew."""
        is_usual = not generated and max_bin == self.max_bin
        datasets = self._datasets[fold] if is_usual else self._binned(fold, generated, max_bin)
        pairs = zip(datasets, self.splits.pairs[fold], strict=False)
        return [self._started(dataset, fold, rows, from_linear) for dataset, rows in pairs]

    def sample(self, fold: int, rows: I64, from_linear: bool, generated: Generated | None) -> DMatrix:
        """Some of a fold's rows, not yet binned."""
        return self._started(self._dataset(self._table(fold), rows, generated), fold, rows, from_linear)

    def _started(self, dataset: Dataset, fold: int, rows: I64, from_linear: bool) -> DMatrix:
        """The rows with the margins that their trees add to."""
        fit = self.linear_fit(fold) if from_linear else None
        prior = self.examples.prior if fit else self.prior(fold)
        start = self.examples.with_offsets(rows, np.tile(prior, (len(rows), 1))).astype(np.float32)
        if fit:
            start += fit.margins[rows]
        targets = replace(dataset.targets, base_margin=start.T.copy())
        return DMatrix.from_dataset(dataset.with_targets(targets), np.nan, silent=True)

    def _random(self, fold: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, fold + 1])

    def training_rows(self, fold: int) -> I64:
        return self.splits.pairs[fold][0]

    def _table(self, fold: int) -> Table:
        """Every example's features, with encodings that leave the fold's held-out labels out."""
        table, rows, random = self.examples.table, self.training_rows(fold), self._random(fold)
        if self.splits.is_random:
            parts = assign_parts(len(self.examples), self.held[fold], random)
            encoded = [each.out_of_fold(parts) for each in self._encoders]
        else:
            units = rows if self.splits.units is None else self.splits.units[rows]
            encoded = [each.from_rows(table.values, rows, units, random) for each in self._encoders]
        table = self.features.extend(table, encoded)
        if self._hidden and not self.features.n_derived:
            table = with_own_values(table)
        if self._hidden:
            table.values[:, self._hidden] = np.nan
        return table

    def _dataset(self, table: Table, rows: I64, generated: Generated | None) -> Dataset:
        table, schema = select_rows(table, rows), self.schema
        if generated:
            table = DenseTable(np.hstack([table.values, generated.compute(table.values)]))
            schema = self.features.with_generated(generated).schema()
        labels, weights = self.examples.labels[None, rows], self.examples.weights[rows].astype(np.float32)
        return Dataset(
            schema,
            table,
            Targets(len(rows), labels.astype(np.float32), None if (weights == 1).all() else weights),
            feature_weights=(~column_mask(table, self._hidden)).astype(np.float32) if self._hidden else None,
            is_sparse=not isinstance(table, DenseTable),
            with_valid_codes=frozenset(self.schema.categories),
        )
