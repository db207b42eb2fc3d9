"""Target encoding (Micci-Barreca, 2001): a level becomes its smoothed mean target and its number of rows.

Training rows are encoded out of fold. With its own label in a row's mean, trees would trust rare levels.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from hornbeam.auto.examples import Examples
from hornbeam.auto.numerics import coarsen
from hornbeam.data.categories import MAX_CATEGORIES
from hornbeam.runtime.spans import F32, F64, I64

_FEW_LEVELS = 16  # trees split such a column by its levels, and need no encoding
_MOST_TARGETS = 16
_N_PARTS = 8
_SMOOTHING_RANGE = (0.5, 20.0)  # in rows

_MOST_PAIRED_COLUMNS, _MOST_PAIR_FEATURES = 12, 64
_ROWS_FOR_PAIRING = 50_000
_LEAST_PAIR_LEVELS = _FEW_LEVELS**2  # trees find smaller interactions themselves
_LEAST_EVIDENCE = 3.0  # standard deviations

_MOST_AVERAGING_COLUMNS, _MOST_AVERAGED, _CELLS_FOR_AVERAGING = 2, 4, 2**21
_LEAST_EXPLAINED = 0.01  # of a column's variance, by the levels, for their means of it to be worth having
_LARGEST_AVERAGED = 1e37


def level_keys(values: F32, columns: tuple[int, ...]) -> I64:
    """One number for each row's codes in one or two columns. A missing value is a level too."""
    keys = np.zeros(len(values), np.int64)
    for column in columns:
        codes = values[:, column]
        is_code = (codes >= 0) & (codes < MAX_CATEGORIES)
        keys = keys * (MAX_CATEGORIES + 1) + np.where(is_code, codes, -1).astype(np.int64) + 1
    return keys


@dataclass(frozen=True, eq=False)
class TargetEncoding:
    """A row of `table` for each of the ascending `keys`: the level's mean targets, its means of the
    `averaged` columns, and then its count. Each mean is less that of all rows.
    """

    columns: tuple[int, ...]
    keys: I64
    table: F32
    averaged: tuple[int, ...] = ()

    def look_up(self, values: F32) -> F32:
        """An unknown level has the overall mean, which is 0, and no rows."""
        keys = level_keys(values, self.columns)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where((self.keys[places] == keys)[:, None], self.table[places], np.float32(0))


def _sums(levels: I64, terms: F64, n_levels: int = 0) -> F64:
    return np.column_stack([np.bincount(levels, column, n_levels) for column in terms.T])


def _terms_of(columns: F32, weights: F64) -> F64:
    """Numbers less their column's mean, times the `weights`. A missing one counts as the mean."""
    is_known = np.abs(columns) < _LARGEST_AVERAGED
    known, shares = np.where(is_known, columns, 0), is_known * weights[:, None]
    totals = shares.sum(axis=0)
    return (known - (known * shares).sum(axis=0) / np.where(totals, totals, 1)) * shares


class TargetEncoder:
    """Encodes one column, or a pair. `terms` are the targets less their mean, times the `weights`.

    The last terms are those of the `averaged` columns.
    """

    def __init__(
        self, values: F32, columns: tuple[int, ...], terms: F64, weights: F64, averaged: tuple[int, ...] = ()
    ) -> None:
        self.columns, self._terms, self._weights, self._averaged = columns, terms, weights, averaged
        self.keys, self._levels, self._counts = np.unique(
            level_keys(values, columns), return_inverse=True, return_counts=True
        )
        self._sums, self._totals = _sums(self._levels, terms), np.bincount(self._levels, weights)
        self._smoothing = self._estimate_smoothing()

    def _agreement(self, terms: F64) -> F64:
        """For each level, the sum of the products of two different rows' terms."""
        return (_sums(self._levels, terms) ** 2 - _sums(self._levels, terms**2)).sum(axis=1)

    def _estimate_smoothing(self) -> float:
        """The variance within levels over that between them: the weight of the prior, in rows."""
        damping, terms = 1 / (self._totals + 3), self._terms[:, : -len(self._averaged) or None]
        pairs = (self._agreement(self._weights[:, None]) * damping).sum()
        between = (self._agreement(terms) * damping).sum() / pairs if pairs > 0 else 0
        whole = (terms**2 / self._weights[:, None]).sum() / self._weights.sum()
        return float(np.clip(whole / between - 1 if between > 0 else np.inf, *_SMOOTHING_RANGE))

    def evidence(self, terms: F64) -> float:
        """By how many standard deviations rows of one level agree more than chance would have it."""
        damping = 1 / (self._totals + 3)
        variance = 2 * (self._agreement(terms**2) * damping**2).sum()
        return float((self._agreement(terms) * damping).sum() / np.sqrt(variance)) if variance > 0 else 0.0

    def _means(self, sums: F64, totals: F64) -> F64:
        return sums / (totals[:, None] + self._smoothing)

    def means_of_others(self) -> F64:
        return self._means(self._sums[self._levels] - self._terms, self._totals[self._levels] - self._weights)

    def with_averages(self, values: F32, candidates: I64, sample: I64) -> "TargetEncoder":
        """Add the level's means of the numeric columns that move with the target within levels.

        A level's mean target includes the effect of its usual values of such a column. Their mean over the
        same rows lets a model take that effect out again (Mundlak, 1978).
        """
        levels, weights = self._levels[sample], self._weights[sample]

        def within(terms: F64) -> F64:
            return terms / weights[:, None] - _sums(levels, terms)[levels] / totals

        totals = np.bincount(levels, weights)[levels, None]
        terms = _terms_of(values[np.ix_(sample, candidates)], weights)
        targets, columns = within(self._terms[sample]), within(terms)
        products = np.sqrt(columns.T**2 @ targets**2)
        evidence = coarsen(np.abs(columns.T @ targets / np.where(products, products, 1)).max(axis=1))
        spreads = ((terms / weights[:, None]) ** 2).sum(axis=0)
        explained = coarsen(1 - (columns**2).sum(axis=0) / np.where(spreads, spreads, 1))
        evidence[(explained < _LEAST_EXPLAINED) | (explained == 1)] = 0
        best = np.argsort(-evidence, kind="stable")[:_MOST_AVERAGED]
        if not len(averaged := np.sort(candidates[best[evidence[best] > _LEAST_EVIDENCE]])):
            return self
        terms = np.hstack([self._terms, _terms_of(values[:, averaged], self._weights)])
        return TargetEncoder(values, self.columns, terms, self._weights, tuple(averaged.tolist()))

    def encoding(self) -> TargetEncoding:
        """The encoding of new rows, from all the examples."""
        table = np.column_stack([self._means(self._sums, self._totals), self._counts])
        return TargetEncoding(self.columns, self.keys, table.astype(np.float32), self._averaged)

    def out_of_fold(self, parts: I64, units: I64 | None = None) -> F32:
        """Encode the examples themselves, each by the other `parts`. The last part enters no mean.

        A row's count leaves out the row itself or, with `units`, all rows of its unit.
        """
        n_cells, cell = len(self.keys) * (_N_PARTS + 1), self._levels * (_N_PARTS + 1) + parts
        sums = _sums(cell, np.column_stack([self._terms, self._weights]), n_cells)
        sums = sums.reshape(len(self.keys), _N_PARTS + 1, -1)
        sums[:, -1] = 0
        others = (sums.sum(axis=1, keepdims=True) - sums).reshape(n_cells, -1)[cell]
        means = self._means(others[:, :-1], others[:, -1])
        n_own = np.ones(len(parts), np.int64)
        if units is not None:
            _, places, sizes = np.unique(
                units * len(self.keys) + self._levels, return_inverse=True, return_counts=True
            )
            n_own = sizes[places]
        return np.column_stack([means, self._counts[self._levels] - n_own]).astype(np.float32)

    def from_rows(self, values: F32, rows: I64, units: I64, random: np.random.Generator) -> F32:
        """Encode all of `values` as if only these `rows` existed, and each of those without its own unit."""
        own = TargetEncoder(
            values[rows], self.columns, self._terms[rows], self._weights[rows], self._averaged
        )
        encoded, units = own.encoding().look_up(values), np.unique(units, return_inverse=True)[1]
        encoded[rows] = own.out_of_fold(random.permutation(units.max() + 1)[units] % _N_PARTS, units)
        return encoded


def assign_parts(n_rows: int, held: I64, random: np.random.Generator) -> I64:
    """Random parts for `TargetEncoder.out_of_fold`, with the held-out rows as the last."""
    parts = random.permutation(n_rows) % _N_PARTS
    parts[held] = _N_PARTS
    return parts


def choose_encoders(examples: Examples, random: np.random.Generator) -> list[TargetEncoder]:
    """One for each column of many levels, and for each pair that explains more than its columns do alone."""
    columns = np.flatnonzero(examples.schema.categorical).tolist()
    if not columns:
        return []
    learnt = slice(examples.n_learnt)
    values, weights, targets = (
        examples.table.values[learnt],
        examples.weights[learnt],
        examples.signals[learnt],
    )
    if targets.shape[1] > _MOST_TARGETS:  # random halves of the classes tell them apart in fewer numbers
        targets = targets @ random.integers(2, size=(targets.shape[1], _MOST_TARGETS))
    terms = (targets - np.average(targets, axis=0, weights=weights)) * weights[:, None]
    singles = [TargetEncoder(values, (column,), terms, weights) for column in columns]
    sample = random.permutation(len(values))[:_ROWS_FOR_PAIRING]
    pairs = _informative_pairs(values[np.ix_(sample, columns)], terms[sample], weights[sample])
    singles = [each for each in singles if len(each.keys) > _FEW_LEVELS]
    if len(candidates := examples.quantities):
        strongest = sorted(singles, key=lambda each: -each.evidence(terms))[:_MOST_AVERAGING_COLUMNS]
        sample = sample[: _CELLS_FOR_AVERAGING // len(candidates) + 1]
        singles = [
            each.with_averages(values, candidates, sample) if each in strongest else each for each in singles
        ]
    return singles + [
        TargetEncoder(values, (columns[first], columns[second]), terms, weights) for first, second in pairs
    ]


def _informative_pairs(values: F32, terms: F64, weights: F64) -> list[tuple[int, int]]:
    if values.shape[1] < 2:
        return []
    singles = [TargetEncoder(values, (column,), terms, weights) for column in range(values.shape[1])]
    singles = sorted(singles, key=lambda each: -each.evidence(terms))[:_MOST_PAIRED_COLUMNS]
    known = np.hstack([each.means_of_others() for each in singles]) * weights[:, None]
    unexplained = terms - known @ np.linalg.lstsq(known, terms, rcond=1e-6)[0]
    evidence = {}
    for first, second in combinations(singles, 2):
        columns = first.columns[0], second.columns[0]
        pair = TargetEncoder(values, columns, terms, weights)
        if len(pair.keys) > max(1.1 * len(first.keys), 1.1 * len(second.keys), _LEAST_PAIR_LEVELS):
            evidence[columns] = float(coarsen(np.array(pair.evidence(unexplained))))
    informative = [columns for columns, found in evidence.items() if found > _LEAST_EVIDENCE]
    most = _MOST_PAIR_FEATURES // (terms.shape[1] + 1)
    return sorted(informative, key=lambda columns: -evidence[columns])[:most]
