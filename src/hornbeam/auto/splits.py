"""Which examples each fold trains on and holds out. The held-out ones should differ as new rows will."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hornbeam.auto.examples import Examples
from hornbeam.auto.objectives import Classification
from hornbeam.data.schema import Schema
from hornbeam.data.splitters import Split, hold_out, splits_apart, stratified_folds, with_the_rest
from hornbeam.data.table import DenseTable, Table
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F64, I64

USUAL_FOLDS = 5
# The informative rows that one fold should hold out, and that are enough for all folds together.
_HELD_BY_ONE, _HELD_BY_ALL = 300, 24_000
_ENOUGH_GROUPS = 1000  # held out by all folds together
_PARTS_RANGE = (5, 10)
_N_PERIODS = 16


@dataclass(frozen=True, eq=False)
class Splits:
    pairs: list[Split]
    is_random: bool = True  # whether held-out rows are like any others
    units: I64 | None = None  # each example's group or period, whose labels stay out of its target encodings
    # Whether averaging the folds' models would waste rows, such as the latest, on which none was trained.
    needs_refit: bool = False


@dataclass(frozen=True, eq=False)
class Scheme:
    """What the user said about validation. `cv` is a number of folds, or splits of the user's rows."""

    fraction: float | None
    cv: int | list[Split] | None
    time_column: int | None
    # Of random folds without a `cv`: their usual number, and the held-out rows for which more are taken.
    n_folds: int = USUAL_FOLDS
    least_held: int = 0

    def roles(self, n_rows: int) -> I64 | None:
        """A number for each of the user's rows, equal for rows that every split of `cv` treats alike."""
        if not isinstance(self.cv, list):
            return None
        roles = np.zeros(n_rows, np.int64)
        for training, held in self.cv:
            roles *= 4
            roles[training] += 1
            roles[held] += 2
            roles = np.unique(roles, return_inverse=True)[1]
        return roles

    def splits(self, examples: Examples, seed: int, random: np.random.Generator) -> Splits:
        n_rows, groups = examples.n_learnt, examples.groups
        times = None if self.time_column is None else times_of(examples.table, self.time_column)[:n_rows]
        units = _periods(times) if groups is None and times is not None else groups
        if n_rows < len(examples):
            return Splits([(np.arange(n_rows), np.arange(n_rows, len(examples)))], False, units)
        if isinstance(self.cv, list):
            pairs = _of_examples(self.cv, examples, times)
        elif units is not None:
            pairs = splits_apart(groups, times, self.cv or USUAL_FOLDS, self.fraction, seed)
            if groups is not None and times is None and not self.cv:  # as below, large tables get fewer
                share = max(_HELD_BY_ALL / n_rows, _ENOUGH_GROUPS / (groups.max() + 1))
                pairs = pairs[: max(math.ceil(share * USUAL_FOLDS), 2)]
        elif self.fraction is not None:
            classes = examples.labels if isinstance(examples.objective, Classification) else None
            return Splits([hold_out(n_rows, self.fraction, seed, classes)])
        else:
            return Splits(
                [
                    with_the_rest(n_rows, held)
                    for held in _random_folds(examples, self.cv, self.n_folds, self.least_held, random)
                ]
            )
        is_trained_on = np.zeros(n_rows, bool)
        for training, _ in pairs:
            is_trained_on[training] = True
        return Splits(pairs, False, units, self.fraction is None and not is_trained_on.all())


def times_of(table: Table, column: int) -> F64:
    if not isinstance(table, DenseTable):
        raise XGBoostError("A model with a `time_column` cannot read sparse data. Pass an array or a frame.")
    return table.values[:, column].astype(np.float64)


def _periods(times: F64) -> I64:
    distinct, ranks = np.unique(times, return_inverse=True)
    return ranks * _N_PERIODS // len(distinct)


def _random_folds(
    examples: Examples, n_wanted: int | None, most_folds: int, least_held: int, random: np.random.Generator
) -> list[I64]:
    """The rows that each fold holds out. By default, larger tables get fewer folds, which hold out less."""
    order = random.permutation(len(examples))
    n_informative = len(order)
    if isinstance(examples.objective, Classification):
        classes = examples.labels[order].astype(np.intp)
        sizes = np.bincount(classes)
        order = order[sizes[classes] > 1]  # a class's only row must be trained on
        n_informative = min(n_informative, 4 * int(n_informative - sizes.max()))  # a dominant one adds little
    if len(order) < 2:
        raise XGBoostError(
            "Too few rows to hold any out for validation: that takes two rows (in classification, of one "
            f"class), and n_samples={len(examples)}."
        )
    n_parts = min(n_wanted or int(np.clip(n_informative // _HELD_BY_ONE, *_PARTS_RANGE)), len(order))
    most_folds = max(most_folds, min(math.ceil(least_held * n_parts / max(n_informative, 1)), USUAL_FOLDS))
    n_folds = n_wanted or min(math.ceil(_HELD_BY_ALL * n_parts / max(n_informative, 1)), most_folds, n_parts)
    return stratified_folds(order, examples.labels, n_parts, n_folds, random)


def _of_examples(by_row: list[Split], examples: Examples, times: F64 | None) -> list[Split]:
    """The user's splits without the rows of no weight, checked against the groups and times."""
    pairs, groups = [], examples.groups
    for split in by_row:
        training, held = (np.setdiff1d(examples.of_user_rows[rows], [-1]) for rows in split)
        if not (len(training) and len(held)):
            raise XGBoostError("A split of `cv` has no row of positive weight to train on, or to hold out.")
        if np.isin(held, training).any():
            raise XGBoostError("A split of `cv` holds out rows that it also trains on.")
        if groups is not None and np.isin(groups[held], groups[training]).any():
            raise XGBoostError(
                "A split of `cv` trains on groups that it also holds out. Use a splitter that keeps `groups` "
                "whole, such as GroupKFold, or leave `cv` unset."
            )
        if times is not None and np.fmax.reduce(times[training]) > np.fmin.reduce(times[held]):
            raise XGBoostError(
                "A split of `cv` trains on rows that are later in `time_column` than those it holds out. "
                "Sort the rows by time and use a splitter such as TimeSeriesSplit, or leave `cv` unset."
            )
        pairs.append((training, held))
    return sorted(pairs, key=lambda pair: -len(pair[0]))  # trials, and fits in a hurry, take the first


def read_scheme(
    fraction: float | None, cv: Any, time_column: Any, schema: Schema, X: Any, y: F64, groups: Any
) -> Scheme:
    scheme = Scheme(fraction, None, None if time_column is None else _find_time_column(time_column, schema))
    if cv is None:
        return scheme
    if isinstance(cv, numbers.Integral) and int(cv) >= 2:
        return replace(scheme, cv=int(cv))
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise XGBoostError(
            "`cv` must be a number of folds from 2 up, a scikit-learn splitter, or a list of (training, "
            f"held-out) row positions, not {cv!r}."
        )
    splits, positions = list(cv.split(X, y, groups) if hasattr(cv, "split") else cv), np.arange(len(y))
    try:
        pairs = [(positions[np.asarray(training)], positions[np.asarray(held)]) for training, held in splits]
    except (IndexError, TypeError, ValueError) as error:
        raise XGBoostError(f"`cv` must give pairs of row positions, neither of them empty: {error}") from None
    if not pairs:
        raise XGBoostError("`cv` gave no splits. A generator can be used only once, so make it a list.")
    return replace(scheme, cv=pairs)


def _find_time_column(given: Any, schema: Schema) -> int:
    column = schema.positions.get(str(given), given)
    if not (isinstance(column, numbers.Integral) and 0 <= int(column) < schema.n_features):
        raise XGBoostError(f"`time_column` must be the name or position of a column of `X`, not {given!r}.")
    if schema.categorical[int(column)]:
        raise XGBoostError(
            f"`time_column` {given!r} holds categories, which have no order in time. Convert it to dates or "
            "numbers."
        )
    return int(column)
