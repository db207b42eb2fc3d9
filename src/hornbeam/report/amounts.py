"""Counts and costs, judged as in insurance pricing: by totals, deciles and the Lorenz curve.

A row's *exposure* is its weight, times the exponential of its offset under a log link. Rows are ranked by
their predicted *rate*, which is the prediction for one unit of exposure. Rows with equal rates are pooled, so
their order never matters, and a pool that straddles two deciles is shared between them pro rata.
"""

from dataclasses import dataclass

import numpy as np

from hornbeam.report.axes import Axis
from hornbeam.report.charts import Plot
from hornbeam.runtime.spans import F64

N_GROUPS = 10
_LORENZ_POINTS = 201


@dataclass(frozen=True)
class Amounts:
    """Running totals from zero, over the pools in ascending order of predicted rate."""

    exposure: F64
    actual: F64
    expected: F64
    best_gini: float  # of a ranking by the actual rates
    noise: float  # the standard error of `balance`, as a share of it

    @classmethod
    def of(cls, truth: F64, predictions: F64, rates: F64, weights: F64, sizes: F64) -> "Amounts":
        """For one target. `sizes` are the exponentials of the offsets."""
        exposure, actual, expected = weights * sizes, weights * truth, weights * predictions
        residuals = actual - expected * (actual.sum() / (expected.sum() or 1))
        is_claim = actual > 0  # the rest are one pool, which need not be sorted
        rest, best = exposure[~is_claim].sum(), (truth / sizes)[is_claim]
        ideal = _running_totals(best, exposure[is_claim], actual[is_claim])
        noise = float(np.sqrt(residuals @ residuals) / actual.sum())
        exposure, actual, expected = _running_totals(rates, exposure, actual, expected)
        return cls(exposure, actual, expected, _gini(ideal[0] + rest, ideal[1]), noise)

    @property
    def balance(self) -> float:
        return self.expected[-1] / self.actual[-1]

    @property
    def deciles(self) -> tuple[F64, F64]:
        """The actual and the expected total in each tenth of the exposure."""
        ends = np.linspace(0, self.exposure[-1], N_GROUPS + 1)
        actual, expected = (np.interp(ends, self.exposure, each) for each in (self.actual, self.expected))
        return np.diff(actual), np.diff(expected)

    @property
    def metrics(self) -> dict[str, float]:
        gini = _gini(self.exposure, self.actual)
        found = {
            "balance": self.balance,
            "lift": N_GROUPS * self.deciles[0][-1] / self.actual[-1],
            "gini": gini,
        }
        return found | ({"normalized_gini": gini / self.best_gini} if self.best_gini > 1e-9 else {})

    def charts(self, suffix: str, is_per_exposure: bool) -> list[Plot]:
        measure = "exposure" if is_per_exposure else "rows"
        actual, expected = (each * N_GROUPS / self.exposure[-1] for each in self.deciles)
        places = np.arange(1, N_GROUPS + 1)
        deciles = Plot(
            f"Actual against expected, by decile{suffix}",
            Axis(0.4, N_GROUPS + 0.6, "decile, lowest predictions first", step=1),
            Axis(
                0,
                1.05 * max(actual.max(), expected.max()),
                "per unit of exposure" if is_per_exposure else "mean",
            ),
            f"Each decile has a tenth of the {measure}. The bars should rise, with the dots on top.",
        )
        deciles.columns(places, actual, "actual")
        deciles.line(places, expected, "second", "expected by the model")
        deciles.dots(places, expected, "second large")

        x = Axis.around([0, 100], f"% of {measure}, lowest predictions first")
        lorenz = Plot(
            f"Lorenz curve{suffix}",
            x,
            Axis.around([0, 100], "% of the actual total"),
            "The further the curve sags, the better the ranking. Gini is twice the area between the lines.",
        )
        shares = np.linspace(0, 1, _LORENZ_POINTS)
        totals = np.interp(shares * self.exposure[-1], self.exposure, self.actual)
        lorenz.line(100 * shares, 100 * totals / self.actual[-1], name="model")
        lorenz.diagonal("baseline")
        return [deciles, lorenz]


def _running_totals(rates: F64, *columns: F64) -> list[F64]:
    pools = np.unique(rates, return_inverse=True)[1]
    return [np.concatenate([[0], np.bincount(pools, each).cumsum()]) for each in columns]


def _gini(exposure: F64, actual: F64) -> float:
    """One minus twice the area under the Lorenz curve."""
    return float(1 - np.diff(exposure) @ (actual[1:] + actual[:-1]) / exposure[-1] / actual[-1])
