"""Scales from data to a chart's own units, with round numbers or dates as ticks."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.runtime.spans import F64

SIZE = 1000  # of a chart, in both directions
_MARGIN = 0.04
_MOST_STEPS = 5
_CHARACTERS_ACROSS = 32  # that fit under the narrowest chart
_DAY = 86_400
_DATE_UNITS = (("Y", 31_556_952), ("M", 2_629_746), ("D", _DAY), ("m", 60), ("s", 1))  # and their seconds
_FURTHEST_DATE = 1e12


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    title: str = ""
    is_date: bool = False  # in seconds since 1970
    is_whole: bool = False
    step: float = 0  # between ticks, if it is not to be chosen
    first_tick: float = -math.inf  # what lies before it is not part of the scale

    @classmethod
    def around(cls, values: Any, title: str = "", is_date: bool = False) -> "Axis":
        """The axis that shows every finite value."""
        values = np.asarray(values, np.float64)
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
        is_date = is_date and max(-low, high) < _FURTHEST_DATE
        margin = _MARGIN * (high - low) or (_DAY if is_date else abs(low) / 100 or 1.0)
        return cls(low - margin, high + margin, title, is_date, is_whole=not (values % 1).any())

    def place(self, values: Any) -> F64:
        """From 0 to `SIZE`. A value beyond the axis lies on its end."""
        return SIZE * ((np.asarray(values, np.float64) - self.low) / (self.high - self.low)).clip(0, 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Places and labels."""
        is_date = self.is_date and self.high - self.low >= 2
        values, labels = self._date_ticks() if is_date else self._number_ticks()
        placed = zip(values, self.place(values).round(1).tolist(), labels, strict=True)
        ticks = [(place, label) for value, place, label in placed if value >= self.first_tick]
        return ticks[:: math.ceil(sum(len(label) + 1 for _, label in ticks) / _CHARACTERS_ACROSS) or 1]

    def _number_ticks(self) -> tuple[Any, list[str]]:
        step = self.step or max(_round_step((self.high - self.low) / _MOST_STEPS), self.is_whole)
        values = [step * each for each in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        last_digit, first_digit = (math.floor(math.log10(each)) for each in (step, max(-self.low, self.high)))
        if not -6 < last_digit < 12:
            return values, [f"{each:.{max(first_digit - last_digit, 0) + 1}g}" for each in values]
        if last_digit >= 3:
            unit = last_digit // 3
            return values, [f"{each / 1000**unit:,.0f}{' kMB'[unit]}" if each else "0" for each in values]
        return values, [f"{each:,.{max(-last_digit, 0)}f}" for each in values]

    def _date_ticks(self) -> tuple[Any, list[str]]:
        span = self.high - self.low
        unit, seconds = next(each for each in _DATE_UNITS if span >= 2 * each[1])
        first, last = np.floor([self.low, self.high]).astype(np.int64).astype("M8[s]").astype(f"M8[{unit}]")
        dates = np.append(np.arange(first, last), last)[1 :: math.ceil(span / seconds / _MOST_STEPS)]
        return dates.astype("M8[s]").astype(np.int64), [str(each).replace("T", " ") for each in dates]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * 0.8)


def without_outliers(values: F64) -> F64:
    """The finite values, less the few that lie so far out that the rest would be drawn as one spot."""
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.01, 0.99], method="nearest") if values.size else (0, 0)
    reach = high - low or math.inf
    return values[(values >= low - reach) & (values <= high + reach)]
