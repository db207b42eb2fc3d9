"""A ridge regression for trees to start from. Trees need many rows to learn a slope, and it needs few."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hornbeam.auto.blending import fit_blend
from hornbeam.auto.examples import Examples
from hornbeam.auto.numerics import coarsen
from hornbeam.auto.objectives import Classification
from hornbeam.auto.step_trees import StepFunction
from hornbeam.data.table import Table
from hornbeam.model.forest import Forest
from hornbeam.model.tree import Tree
from hornbeam.predict.predictor import Predictor
from hornbeam.runtime.spans import F32, F64, I64

# Closer together in the tails, where values lie further apart. Those beyond the ends count as the ends.
_EVEN = np.linspace(0, 1, 63)
_QUANTILES = 0.005 + 0.99 * _EVEN**2 * (3 - 2 * _EVEN)
_ROWS_FOR_QUANTILES = 4096
_MOST_ROWS, _MOST_CELLS = 2**15, 2**22
_MOST_TERMS, _MOST_RANK = 4096, 1024
_PENALTIES = (0.1, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5)
_SHRINKAGE = 0.05  # little, since scores on the scale of the targets may be far from that of margins


@dataclass(frozen=True, eq=False)
class _Terms:
    """One feature's columns in the regression: a slope and a missing indicator, or one-hot levels."""

    function: StepFunction
    by_step: F64  # steps by terms, centred and scaled
    shares: F64  # of the rows, by step
    has_slope: bool  # as its last term


def _terms_of(feature: int, values: F32, is_category: bool) -> _Terms | None:
    known = np.sort(values[np.isfinite(values)])
    if not len(known):
        return None
    points = np.unique(known if is_category else known[(_QUANTILES * len(known)).astype(np.intp)])
    between = np.maximum(points[:-1] / 2 + points[1:] / 2, np.nextafter(points[:-1], np.float32(np.inf)))
    function = StepFunction(
        feature, points if is_category else np.append(np.float32(-np.inf), between), is_category
    )
    counts = np.bincount(function.steps_of(values), minlength=len(points) + 1)
    shares = counts / len(values)
    if counts.max() == len(values):
        return None
    indicators = np.eye(len(counts), len(counts) if is_category else 1)
    by_step = 2 * (indicators - shares[: indicators.shape[1]])[:, counts[: indicators.shape[1]] > 0]
    if has_slope := bool(not is_category and np.count_nonzero(counts[1:]) > 1):
        slope = np.append([0], points - np.average(points.astype(np.float64), weights=counts[1:]))
        by_step = np.column_stack([by_step, slope / np.sqrt((shares * slope**2).sum())])
    return _Terms(function, by_step, (counts + 0.5) / (counts + 0.5).sum(), has_slope)


@dataclass(frozen=True, eq=False)
class LinearFit:
    coefficients: F64  # terms by outputs
    offset: F64  # the intercept, less the prior
    margins: F32  # of every example, less the prior


class LinearModel:
    """The terms that all folds share, so that their fits can be averaged."""

    def __init__(self, examples: Examples, terms: list[_Terms], directions: tuple[int, ...]) -> None:
        self._examples, self._terms = examples, terms
        self._ends = np.cumsum([each.by_step.shape[1] for each in terms])
        self._hessian = examples.n_learnt * examples.hessian
        self._signs = np.zeros(self._ends[-1])  # that monotone constraints require of the coefficients
        for each, end in zip(terms, self._ends, strict=True):
            if each.has_slope and each.function.feature < len(directions):
                self._signs[end - 1] = directions[each.function.feature]

    @classmethod
    def of(
        cls,
        examples: Examples,
        values: F32,
        categorical: NDArray[np.bool_],
        directions: tuple[int, ...],
        random: np.random.Generator,
    ) -> "LinearModel | None":
        """None if the features are all constant, or so many that the fit would outlast the trees."""
        if values.shape[1] > _MOST_TERMS:
            return None
        columns = values[random.permutation(len(values))[:_ROWS_FOR_QUANTILES]].T.copy()
        found = map(_terms_of, range(len(columns)), columns, categorical.tolist())
        terms = [each for each in found if each is not None]
        n_terms = sum(each.by_step.shape[1] for each in terms)
        is_affordable = n_terms <= _MOST_TERMS and min(n_terms, len(values)) <= _MOST_RANK
        return cls(examples, terms, directions) if terms and is_affordable else None

    def fit(self, table: Table, shuffled_rows: I64, nthread: int | None) -> LinearFit:
        """On the first of the rows, if they are more than so few coefficients need."""
        examples, most_rows = self._examples, min(_MOST_ROWS, _MOST_CELLS // self._ends[-1])
        rows = np.sort(shuffled_rows[:most_rows])
        columns, design = table.values[rows].T, np.empty((self._ends[-1], len(rows)))
        for each, block in zip(self._terms, np.split(design, self._ends[:-1]), strict=True):
            block[:] = each.by_step.T[:, each.function.steps_of(columns[each.function.feature])]
        signals, weights, n_outputs = examples.signals[rows], examples.weights[rows], len(examples.prior)
        coefficients, offset, left_out = ridge(design.T, signals, weights)
        while (is_reversed := self._signs * coefficients[:, 0] < 0).any():
            design[is_reversed] = 0  # which makes their coefficients 0
            coefficients, offset, left_out = ridge(design.T, signals, weights)

        if n_outputs > 1:
            mixing, bias = np.ones((1, n_outputs)), np.zeros(n_outputs)  # quantiles share their slopes
            if isinstance(examples.objective, Classification):
                mixing, bias = _discriminants(left_out, examples.targets[rows], weights)
            coefficients, offset = coefficients @ mixing, offset @ mixing + bias
            left_out = left_out @ mixing + bias
        blend = fit_blend(examples, rows, left_out[None], _SHRINKAGE)
        (slope,), shift = blend.weights, blend.intercept - examples.prior
        coefficients, offset = coarsen(slope * coefficients), coarsen(slope * offset + shift)
        margins = np.tile(offset.astype(np.float32), (len(examples), 1))
        trees = self.trees(coefficients)
        forest = Forest.of(trees, [0] * len(trees), range(len(trees) + 1))
        Predictor(forest, table.n_columns, len(offset)).add_margins(table, margins, nthread)
        # The trees must see the errors that the regression makes on new rows, not its smaller ones on these.
        margins[rows] = coarsen(slope * left_out + shift)
        return LinearFit(coefficients, offset, margins)

    def trees(self, coefficients: F64) -> list[Tree]:
        return [
            each.function.tree((each.by_step[..., None] * own).sum(axis=1), each.shares * self._hessian)
            for each, own in zip(self._terms, np.split(coefficients, self._ends[:-1]), strict=True)
        ]


def ridge(design: F64, targets: F64, weights: F64) -> tuple[F64, F64, F64]:
    """Coefficients and an offset for the targets less their mean, and each row's leave-one-out fit.

    The penalty is the one that makes those fits best. The result equals scikit-learn's `RidgeCV`, which does
    several times the work, keeps only the squares of the leave-one-out errors, and is slow to import.
    """
    roots, shares = np.sqrt(weights)[:, None], weights / weights.sum()
    centre = shares @ design
    design, targets = (design - centre) * roots, (targets - shares @ targets) * roots
    is_wide = design.shape[1] > len(design)
    strengths, axes = np.linalg.eigh(design @ design.T if is_wide else design.T @ design)
    strengths = strengths.clip(0)
    scores = axes * np.sqrt(strengths) if is_wide else design @ axes
    damping = 1 / (strengths[:, None] + _PENALTIES)
    freedom = (1 - shares[:, None] - scores**2 @ damping).clip(1e-9)
    projected = scores.T @ targets
    residuals = [targets - scores @ (projected * each[:, None]) for each in damping.T]
    errors = [residual / free[:, None] for residual, free in zip(residuals, freedom.T, strict=True)]
    best = np.argmin([np.float32((each**2).sum()) for each in errors])
    if is_wide:
        coefficients = design.T @ residuals[best] / _PENALTIES[best]
    else:  # the same, with fewer digits lost
        coefficients = axes @ (projected * damping[:, best, None])
        coefficients[~design.any(axis=0)] = 0  # exactly, or a constraint would see a sign in the rounding
    return coefficients, -centre @ coefficients, (targets - errors[best]) / roots


def _discriminants(scores: F64, targets: F64, weights: F64) -> tuple[F64, F64]:
    """A matrix and a bias that turn a regression's scores for each class into those of linear discriminants.

    The scores alone would hide a class that lies between two others.
    """
    (n_rows, n_classes), members = scores.shape, targets * weights[:, None]
    means = members.T @ scores / (members.sum(axis=0) + 1)[:, None]
    within = scores - targets @ means
    spread = (within.T * weights) @ within / weights.sum()
    shrinkage = np.trace(spread) * (1 / n_rows + 1e-3 / n_classes) + 1e-12
    mixing = np.linalg.solve(spread + shrinkage * np.eye(n_classes), means.T)
    return mixing, -(means.T * mixing).sum(axis=0) / 2
