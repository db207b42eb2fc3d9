"""Choosing a fold's generated features. Only the labels that it trains on count, so its loss stays honest."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from hornbeam.auto.examples import Examples
from hornbeam.auto.fold_ensembles import boosted
from hornbeam.auto.folds import Folds
from hornbeam.auto.generated import MOST_COLUMNS, Generated, Operation, join
from hornbeam.auto.linear import ridge
from hornbeam.auto.numerics import coarsen
from hornbeam.auto.recipes import Kind, output_params
from hornbeam.data.table import DenseTable
from hornbeam.model.summaries import total_gains
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F64, I64

_FEWEST_ROWS, _ROWS_FOR_SCALES = 100, 4096
_ROWS_FOR_SCREENING = (2000, 16_384)  # half of the rows, within this range
_TAIL = 0.005  # of a column's values, at each end, that are clipped for its centre and scale
_PAIRED_COLUMNS, _N_OPERATIONS = 10, 12
_LIKE_SCALES = 2.5  # columns within this factor are taken to share a unit, and are added as they are
_SCREENING = {"max_bin": 32, "max_depth": 4, "learning_rate": 0.3, "colsample_bytree": 0.5}
_SCREENING_ROUNDS = 16
_N_COMPONENTS = 16
_DIRECTED_COLUMNS, _N_DIRECTIONS, _MOST_SIGNALS = 64, 6, 8
_ROWS_FOR_DIRECTIONS, _N_CENTRES = 2000, 128
_LEAST_VARIANCE = 1e-9  # of an axis, over the first's


class Generator:
    """`blank` has no features yet, but names and scales the columns that they may read."""

    def __init__(self, folds: Folds, blank: Generated, sample: F64, seed: int) -> None:
        self._folds, self._blank, self._sample, self._seed = folds, blank, sample, seed
        self._chosen: dict[tuple[int, Kind], Generated] = {}
        self._rankings: dict[int, I64] = {}

    @classmethod
    def of(cls, folds: Folds, seed: int) -> "Generator | None":
        """None without two columns to combine. One under a monotone constraint must enter no feature."""
        examples = folds.examples
        if not isinstance(examples.table, DenseTable) or examples.n_learnt < _FEWEST_ROWS:
            return None
        columns = np.setdiff1d(examples.quantities, np.flatnonzero(folds.directions))
        if not 2 <= len(columns) <= MOST_COLUMNS:
            return None
        rows = np.random.default_rng(seed).permutation(examples.n_learnt)[:_ROWS_FOR_SCALES]
        sample = examples.table.values[np.ix_(rows, columns)]
        centres, spreads = np.array([_centre_and_spread(each) for each in sample.T.astype(np.float64)]).T
        if (varies := spreads > 0).sum() < 2:
            return None
        blank = Generated(
            columns[varies], centres[varies], 1 / spreads[varies], (), np.empty((varies.sum(), 0))
        )
        return cls(folds, blank, blank.standardised(sample[:, varies]), seed)

    def features(self, fold: int, kinds: tuple[Kind, ...]) -> Generated:
        makers: dict[Kind, Callable[[int], Generated]] = {
            "arithmetic": self._arithmetic,
            "components": lambda _: self._components,
            "directions": self._directions,
        }
        for kind in kinds:
            if (fold, kind) not in self._chosen:
                self._chosen[fold, kind] = makers[kind](fold)
        return join([self._chosen[fold, kind] for kind in kinds])[0]

    def _rows(self, fold: int, count: int) -> I64:
        return np.random.default_rng([self._seed, fold]).permutation(self._folds.training_rows(fold))[:count]

    def _gains(self, fold: int, candidates: Generated | None) -> F64:
        """Each feature's gain in a few coarse trees. Candidates must explain what a linear model does not."""
        folds = self._folds
        rows = np.sort(self._rows(fold, int(np.clip(folds.examples.n_learnt // 2, *_ROWS_FOR_SCREENING))))
        matrix = folds.sample(fold, rows, candidates is not None, candidates)
        params = _SCREENING | folds.params | output_params(folds)
        params |= {"reg_lambda": 5 * folds.penalty_unit, "min_child_weight": 0.1 * folds.penalty_unit}
        params |= {"seed": self._seed + fold, "nthread": folds.nthread}
        return total_gains(boosted(params, matrix, _SCREENING_ROUNDS), matrix.num_col())

    def _best_columns(self, fold: int, count: int) -> I64:
        """As ascending places among the blank's columns."""
        columns = self._blank.columns
        if len(columns) <= count:
            return np.arange(len(columns))
        if fold not in self._rankings:
            self._rankings[fold] = np.argsort(-self._gains(fold, None)[columns], kind="stable")
        return np.sort(self._rankings[fold][:count])

    def _arithmetic(self, fold: int) -> Generated:
        blank, operations = self._blank, list[Operation]()
        for first, second in combinations(self._best_columns(fold, _PAIRED_COLUMNS), 2):
            pair, ratio = blank.columns[[first, second]].tolist(), blank.scales[second] / blank.scales[first]
            exponent = 0 if 1 / _LIKE_SCALES < ratio < _LIKE_SCALES else np.frexp(ratio / 2**0.5)[1]
            factor = 2.0 ** int(np.clip(exponent, -100, 100))
            zeros = [(self._folds.examples.table.values[:_ROWS_FOR_SCALES, at] == 0).sum() for at in pair]
            top, bottom = pair if zeros[1] <= zeros[0] else pair[::-1]
            operations += [Operation("+", pair[0], pair[1], factor), Operation("-", pair[0], pair[1], factor)]
            operations += [Operation("*", pair[0], pair[1]), Operation("/", top, bottom)]
        candidates = replace(blank, operations=tuple(operations))
        gains = self._gains(fold, candidates)[-len(candidates) :]
        return candidates.take(np.sort(np.argsort(-gains, kind="stable")[:_N_OPERATIONS]))

    @cached_property
    def _components(self) -> Generated:
        """The principal components. They need no labels, so all folds share them."""
        centred = self._sample - self._sample.mean(axis=0)
        return replace(self._blank, weights=coarsen(_leading_axes(centred.T @ centred, _N_COMPONENTS)))

    def _directions(self, fold: int) -> Generated:
        """The directions in which the target changes most, from the gradients of a smooth regression.

        These are the axes of the expected gradient outer product (Trivedi et al., 2014).
        """
        blank, examples = self._blank, self._folds.examples
        rows, places = self._rows(fold, _ROWS_FOR_DIRECTIONS), self._best_columns(fold, _DIRECTED_COLUMNS)
        points = blank.standardised(examples.table.values[np.ix_(rows, blank.columns)])[:, places]
        axes = _leading_axes(_gradient_products(points / len(places) ** 0.5, examples, rows), _N_DIRECTIONS)
        weights = np.zeros((len(blank.columns), axes.shape[1]))
        weights[places] = coarsen(axes / 2**7) * 2**7  # a regression leaves more bits in doubt
        return replace(blank, weights=weights)


def _centre_and_spread(values: F64) -> tuple[float, float]:
    """The spread is 0 for a column of under three values, which a single split makes full use of."""
    known = np.sort(values[np.isfinite(values)])
    if np.count_nonzero(known[1:] != known[:-1]) < 2:
        return 0.0, 0.0
    tail = int(_TAIL * len(known))
    known = known.clip(known[tail], known[-1 - tail])
    return known.mean(), known.std() if known[0] < known[-1] else 0.0


def _gradient_products(points: F64, examples: Examples, rows: I64) -> F64:
    """Fit multiquadric basis functions around some of the points, and sum their gradients' outer products."""
    centres, signals = points[:_N_CENTRES], examples.signals[rows]
    if signals.shape[1] > _MOST_SIGNALS:
        signals = signals @ np.random.default_rng(0).choice([-1, 1], (signals.shape[1], _MOST_SIGNALS))
    squares = (points**2).sum(axis=1)
    basis = np.sqrt(squares[:, None] + (squares[: len(centres)] + 0.25) - points @ (2 * centres.T))
    weights = examples.weights[rows] / examples.weights[rows].mean()
    products, slopes = np.zeros((points.shape[1],) * 2), 1 / basis
    for each in ridge(10 * basis, signals, weights)[0].T:
        gradients = (slopes @ each)[:, None] * points - slopes @ (each[:, None] * centres)
        products += gradients.T @ gradients
    return products


def _leading_axes(products: F64, count: int) -> F64:
    """Eigenvectors as columns, the strongest first. Ties and signs are settled alike on every machine."""
    uneven = 1 + 1e-4 * np.linspace(1, 0, len(products))
    strengths, axes = np.linalg.eigh(products * uneven * uneven[:, None])
    axes = axes[:, strengths > _LEAST_VARIANCE * strengths[-1]][:, : -count - 1 : -1]
    return axes * np.where(np.sqrt(np.arange(2, len(axes) + 2)) @ axes < 0, -1, 1)
