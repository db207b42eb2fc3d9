"""Generated features: arithmetic on pairs of numeric columns, and projections of many.

A tree needs many splits to follow a ratio or a slanted boundary, and few once that is a feature. A last bit
can flip a split, so all the arithmetic here has one result on every machine and in any order of summation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F32, F64, I64

# Standardised values lie within LIMIT, in steps of 1 / GRID, and weights within 1, in steps of 2**-16. So a
# sum of MOST_COLUMNS products is exact in float64.
LIMIT, GRID, MOST_COLUMNS = 32.0, 2.0**20, 1024
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_DAMPING = 0.04  # see `Generated.credit`


class Operation(NamedTuple):
    """`left operator (factor * right)` of two columns, in float32. A result that is not finite is missing."""

    operator: Literal["+", "-", "*", "/"]
    left: int
    right: int
    factor: float = 1.0  # a power of two

    def name(self, names: Sequence[str]) -> str:
        scaled = f"{self.factor:g} * " * (self.factor != 1)
        return f"{names[self.left]} {self.operator} {scaled}{names[self.right]}"


@dataclass(frozen=True, eq=False)
class Generated:
    """The `operations`, and then a projection for each column of `weights`. All read only the `columns`."""

    columns: I64  # ascending
    centres: F64
    scales: F64
    operations: tuple[Operation, ...]
    weights: F64  # columns by projections

    def __len__(self) -> int:
        return len(self.operations) + self.weights.shape[1]

    def names(self, of_columns: Sequence[str]) -> list[str]:
        projections = (f"projection {number}" for number in range(self.weights.shape[1]))
        return [*(each.name(of_columns) for each in self.operations), *projections]

    def standardised(self, own: NDArray[Any]) -> F64:
        """`own` holds only the `columns`. A missing value counts as its column's centre."""
        values = ((own - self.centres) * self.scales).clip(-LIMIT, LIMIT)
        values[np.isnan(values)] = 0
        return np.rint(values * GRID) / GRID

    def compute(self, values: F32) -> F32:
        own = values[:, self.columns]
        found = np.empty((len(values), len(self)), np.float32)
        left, right = self._operands
        found[:, : len(left)] = self._operate(own[:, left], own[:, right])
        if self.weights.size:
            found[:, len(left) :] = self.standardised(own) @ self.weights
        return found

    @cached_property
    def _operands(self) -> I64:
        """The left ones and the right ones, as places among the `columns`."""
        pairs = np.array([(each.left, each.right) for each in self.operations], np.int64).reshape(-1, 2)
        return np.searchsorted(self.columns, pairs.T)

    @cached_property
    def _by_operator(self) -> tuple[F32, list[tuple[np.ufunc, I64]]]:
        operators = np.array([each.operator for each in self.operations], str)
        factors = np.array([each.factor for each in self.operations], np.float32)
        return factors, [(each, np.flatnonzero(operators == name)) for name, each in OPERATORS.items()]

    @np.errstate(all="ignore")
    def _operate(self, left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
        factors, groups = self._by_operator
        left, found = np.broadcast_arrays(left, right * factors)
        found = found.copy(order="K")
        for function, places in groups:
            found[:, places] = function(left[:, places], found[:, places])
        found[np.isinf(found)] = np.nan
        return found

    @cached_property
    def shares(self) -> F64:
        """Features by `columns`: how an importance is divided. Each row adds up to 1."""
        halves = np.zeros((len(self.operations), len(self.columns)))
        for places in self._operands:
            halves[np.arange(len(places)), places] += 0.5
        squares = self.weights.T**2
        return np.vstack([halves, squares / squares.sum(axis=1, keepdims=True)])

    def credit(self, shap: NDArray[Any], values: F32, background: F32 | None) -> F64:
        """Divide SHAP values, as rows by anything by these features, among the `columns`.

        This is DeepSHAP's chain rule (Chen, Lundberg and Lee, 2022). A feature differs from its value at the
        centres, or at the background's means, by the sum `d` of its columns' parts `c`, and a column gets the
        share `c / d`. Where parts cancel, that would be huge, so the share is damped towards `c**2` over the
        sum of those squares. The shares still add up to 1.
        """
        own, reference = values[:, self.columns].astype(np.float64), self.centres[None]
        if background is not None:
            given = background[:, self.columns].astype(np.float64)
            counts = (is_known := np.isfinite(given)).sum(axis=0)
            reference = np.where(counts, given.sum(axis=0, where=is_known) / counts.clip(1), reference)
        n_operations = len(self.operations)
        of_operations, of_projections = shap[..., :n_operations], shap[..., n_operations:]

        parts = self.standardised(own) - self.standardised(reference)
        sums, squares = parts @ self.weights, parts**2 @ self.weights**2
        damped = of_projections / (sums**2 + _DAMPING * squares + (squares == 0))[:, None]
        credited = (damped * sums[:, None]) @ self.weights.T * parts[:, None]
        credited += damped @ self.weights.T**2 * (_DAMPING * parts**2)[:, None]
        credited += (of_projections * (squares == 0)[:, None]) @ self.shares[n_operations:]

        to_left, places = self._left_shares(own, reference)[:, None], np.eye(len(self.columns))
        credited += (of_operations * to_left) @ places[self._operands[0]]
        return credited + (of_operations * (1 - to_left)) @ places[self._operands[1]]

    @np.errstate(all="ignore")
    def _left_shares(self, own: F64, reference: F64) -> F64:
        """The parts are Shapley values of the two operands. A missing one, or a zero divisor, takes all."""
        (left, right), (usual_left, usual_right) = (
            [each[:, places] for places in self._operands] for each in (own, reference)
        )
        both, neither = self._operate(left, right), self._operate(usual_left, usual_right)
        only_left, only_right = self._operate(left, usual_right), self._operate(usual_left, right)
        whole, part = both - neither, (both - only_right + only_left - neither) / 2
        shares = (whole * part + _DAMPING * part**2) / (whole**2 + _DAMPING * (part**2 + (whole - part) ** 2))
        return np.where(np.isfinite(shares), shares, (1.0 + np.isnan(only_left) - np.isnan(only_right)) / 2)

    def take(self, features: I64) -> "Generated":
        """Only these features, which must ascend."""
        n_operations = len(self.operations)
        operations = tuple(self.operations[at] for at in features[features < n_operations])
        projections = features[features >= n_operations] - n_operations
        return replace(self, operations=operations, weights=self.weights[:, projections])

    def without_unused_columns(self) -> "Generated":
        used = self.shares.any(axis=0)
        return Generated(
            self.columns[used], self.centres[used], self.scales[used], self.operations, self.weights[used]
        )


def join(parts: Sequence[Generated]) -> tuple[Generated, list[I64]]:
    """The distinct features of `parts` that share their columns, and the places of each part's among them."""
    operations: dict[Operation, int] = {}
    projections: dict[tuple[float, ...], int] = {}
    of_operations = [
        [operations.setdefault(each, len(operations)) for each in part.operations] for part in parts
    ]
    places = [
        own
        + [len(operations) + projections.setdefault(each, len(projections)) for each in _keys(part.weights)]
        for own, part in zip(of_operations, parts, strict=True)
    ]
    weights = np.array(list(projections)).reshape(-1, len(parts[0].columns)).T
    joined = replace(parts[0], operations=tuple(operations), weights=weights)
    return joined, [np.array(each, np.int64) for each in places]


def _keys(weights: F64) -> list[tuple[float, ...]]:
    return list(map(tuple, weights.T.tolist()))
