"""The unit and size of a column's numbers, to notice a file that writes them in another unit."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A size's bin is the exponent and first two mantissa bits of its float32, so there are four to an octave.
_EDGES = (np.arange(1021, dtype=np.uint32) << 21).view(np.float32)
_MARGIN = 1.5


class Scale(NamedTuple):
    """`unit` is %, a currency sign or empty. Nine in ten nonzero values have a size from `low` to `high`."""

    unit: str
    low: float
    high: float


class ScaleStats:
    """A histogram of absolute values for each unit. It does not depend on how the rows are batched."""

    def __init__(self) -> None:
        self._counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(_EDGES) - 1, np.int64))

    def add(self, values: pa.Array, text: pa.Array | None) -> None:
        """`text` is the cells as written, if any has more than a plain number."""
        bins = values.cast(pa.float32()).to_numpy(zero_copy_only=False).view(np.uint32) >> 21 & 1023
        by_unit = {"": bins}
        if text is not None:
            units = pc.replace_substring_regex(text.fill_null(""), r"[^%\p{Sc}]+", "")
            by_unit = {unit: bins[np.asarray(pc.equal(units, unit))] for unit in units.unique().to_pylist()}
        for unit, own in by_unit.items():
            counts = np.bincount(own, minlength=1024)[1 : len(_EDGES) - 1]  # without zero, infinity and NaN
            if counts.any():
                self._counts[unit][1:] += counts

    @property
    def n_values(self) -> int:
        return int(np.sum([*self._counts.values()]))

    def scale(self) -> Scale | None:
        if not self._counts:
            return None
        running = np.sum([*self._counts.values()], axis=0).cumsum()
        low, high = np.searchsorted(20 * running, [running[-1], 19 * running[-1]])
        return Scale(max(self._counts), float(_EDGES[low]), float(_EDGES[min(high + 1, len(running) - 1)]))

    def lies_outside(self, trained: Scale) -> bool:
        """Whether most values are far smaller or larger than the usual ones in training."""
        sizes = _EDGES.astype(np.float64)
        is_outside = (sizes[1:] * _MARGIN <= trained.low) | (sizes[:-1] >= trained.high * _MARGIN)
        return 2 * sum(counts[is_outside].sum() for counts in self._counts.values()) > self.n_values

    def conflict(self, trained: Scale | None) -> str | None:
        """What is wrong with the units so far, as the rest of a sentence about the column."""
        units = sorted(filter(None, self._counts))
        if len(units) > 1:
            return f"mixes {' and '.join(units)}. Convert its values to one unit"
        if units == ["%"] and "" in self._counts and self._counts[""][_EDGES[:-1] > 1].any():
            return "mixes percentages with plain numbers above 1. Write % after all of them or none"
        unit = "".join(units)
        if trained is None or unit == trained.unit:
            return None
        # 12% is the same as 0.12, and $5 as 5. Only the size tells that 12 is meant as 12%.
        if (unit and trained.unit) or ("%" in (unit, trained.unit) and self.lies_outside(trained)):
            now, then = (f"in {each}" if each else "as plain numbers" for each in (unit, trained.unit))
            return f"is written {now}, but was written {then} in training. Convert it to that form"
        return None
