"""Precision against recall, and what a threshold on the probability would flag."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.report.axes import Axis
from hornbeam.report.charts import STYLES, Plot
from hornbeam.report.evaluation import Evaluation, weights_of
from hornbeam.runtime.spans import F64, I64

USUAL_THRESHOLD = 0.5
_RARE_SHARE = 0.4  # of an equal share: a fifth of the rows, if there are two classes
_SHARE_TOLERANCE, _STANDARD_ERRORS = 0.1, 3  # a mean probability that is further off than both is reported
_RECALLS = (0.5, 0.8, 0.9, 0.95)
_CURVE_POINTS = 300


@dataclass(frozen=True)
class Choice:
    """One threshold, and what it does."""

    reason: str
    threshold: float
    flagged: float  # as a share of all rows
    precision: float  # NaN if nothing is flagged
    recall: float
    f1: float


class Tradeoff:
    """Every way to flag one class by its probability. Cut `i` lies just below distinct probability `i`.

    Rows above the threshold are flagged. If `is_reversed`, the probability is the other class's, and the
    rest are flagged.
    """

    def __init__(
        self, name: str, is_member: Any, probabilities: Any, weights: F64, is_reversed: bool = False
    ):
        self.name, self.is_reversed = name, is_reversed
        self._levels, places = np.unique(probabilities.astype(np.float64), return_inverse=True)
        hits, flagged = (self._flagged(np.bincount(places, each)) for each in (weights * is_member, weights))
        members, everyone = hits.max(), flagged.max()
        self.share = float(members / everyone)
        self._flagged_shares, self.recalls = flagged / everyone, hits / members
        self.precisions = np.divide(hits, flagged, out=np.full(len(hits), np.nan), where=flagged > 0)
        self._f1 = 2 * hits / (members + flagged)
        # No threshold lies below a probability of zero.
        self._cuts = np.arange(int(self._levels[0] <= 0), len(hits))[:: 1 if is_reversed else -1]

    def _flagged(self, totals: F64) -> F64:
        running = np.concatenate([[0], (totals if self.is_reversed else totals[::-1]).cumsum()])
        return running if self.is_reversed else running[::-1]

    @property
    def average_precision(self) -> float:
        precisions = self.precisions[1:] if self.is_reversed else self.precisions[:-1]
        return float(np.abs(np.diff(self.recalls)) @ np.nan_to_num(precisions))

    def at(self, threshold: float, reason: str) -> Choice:
        cut = np.searchsorted(self._levels, threshold, "right")
        scores = self._flagged_shares, self.precisions, self.recalls, self._f1
        return Choice(reason, threshold, *(float(each[cut]) for each in scores))

    def best(self) -> Choice:
        return self.at(self._threshold_of(self._cuts[self._f1[self._cuts].argmax()]), "Highest F1")

    def for_recalls(self) -> list[Choice]:
        """For each of a few recalls, the threshold that reaches it by flagging the fewest rows."""
        places = np.searchsorted(self.recalls[self._cuts], np.array(_RECALLS) - 1e-12).tolist()
        return [
            self.at(self._threshold_of(self._cuts[place]), f"Finds {recall:.0%}")
            for place, recall in dict(zip(places, _RECALLS, strict=True)).items()
            if place < len(self._cuts)
        ]

    def _threshold_of(self, cut: int) -> float:
        """A short number that makes this cut, also in float32, so that it can be typed as it is shown."""
        low = float(self._levels[cut - 1]) if cut else 0.0
        high = float(self._levels[cut]) if cut < len(self._levels) else 1.0
        rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
        return next((each for each in rounded if low <= each < high and np.float32(each) < high), low)

    def _drawn_cuts(self) -> I64:
        """Evenly spread along the curves, from the fewest rows flagged to the most."""
        cuts = np.arange(len(self.recalls))[:: 1 if self.is_reversed else -1]
        cuts = cuts[self._flagged_shares[cuts] > 0]
        moved = self.recalls[cuts] + np.abs(np.diff(self.precisions[cuts], prepend=0)).cumsum() / 4
        spread = np.searchsorted(moved, np.linspace(moved[0], moved[-1], _CURVE_POINTS))
        return cuts[np.union1d(spread.clip(max=len(cuts) - 1), [len(cuts) - 1])]

    def draw(self, plot: Plot, chosen: Choice, style: str, name: str) -> None:
        """In steps, whose area is the average precision."""
        cuts = self._drawn_cuts()
        recalls = np.concatenate([[0], self.recalls[cuts].repeat(2)[:-1]])
        plot.line(recalls, self.precisions[cuts].repeat(2), style, name)
        plot.dots([chosen.recall], [chosen.precision], f"{style} large")

    def by_threshold(self, chosen: Choice, event: str) -> Plot:
        top = min(max(self._levels[-1], chosen.threshold), 1)
        thresholds = np.union1d(np.linspace(0, top, _CURVE_POINTS), [chosen.threshold])
        cuts = np.searchsorted(self._levels, thresholds, "right")
        x = Axis.around([0, top / 2, top], f"threshold on the probability of {event}")
        plot = Plot("Precision and recall by threshold", x, Axis.around([0, 0.5, 1]))
        plot.line(thresholds, self.precisions[cuts], "first", "precision")
        plot.line(thresholds, self.recalls[cuts], "second dashed", "recall")
        plot.upright(chosen.threshold, "chosen")
        return plot


@dataclass(frozen=True)
class Flagging:
    """The classes whose thresholds the page discusses: one of two, or the rarest of more."""

    chosen: list[tuple[Tradeoff, Choice]]
    alternatives: list[Choice]  # with two classes; the chosen one is among them
    is_rare: bool
    charts: list[Plot]
    # With two classes: the flagged one's mean probability, and whether its real share is clearly another.
    expected_share: float = math.nan
    misses_share: bool = False


def flagging(evaluation: Evaluation, names: list[str], threshold: float | None) -> Flagging | None:
    """`names` are those of both classes, or of each output. None if there is nothing to trade off."""
    truth, probabilities, weights = evaluation.truth, evaluation.predictions, weights_of(evaluation.targets)
    if not np.isfinite(probabilities).all():
        return None
    is_multilabel = evaluation.task == "multilabel"
    totals = (
        weights @ truth if is_multilabel else np.bincount(truth[:, 0].astype(np.int64), weights, len(names))
    )
    limit = _RARE_SHARE * weights.sum() / (2 if is_multilabel else max(int(np.count_nonzero(totals)), 2))
    rare = [at for at in np.argsort(totals, kind="stable").tolist() if 0 < totals[at] < limit][: len(STYLES)]
    plot = Plot(
        "Precision against recall", Axis.around([0, 0.5, 1], "recall"), Axis.around([0, 0.5, 1], "precision")
    )
    if evaluation.task != "binary":
        chosen = []
        for at, style in zip(rare, STYLES, strict=False):
            is_member = truth[:, at] == 1 if is_multilabel else truth[:, 0] == at
            tradeoff = Tradeoff(names[at], is_member, probabilities[:, at], weights)
            chosen.append((tradeoff, tradeoff.best()))
            tradeoff.draw(plot, chosen[-1][1], style, names[at])
        plot.note = "Each class against the rest. A dot marks the threshold with the highest F1."
        return Flagging(chosen, [], True, [plot]) if rare else None
    if np.count_nonzero(totals) < 2:
        return None
    at = rare[0] if rare else 1
    tradeoff = Tradeoff(names[at], truth[:, 0] == at, probabilities[:, 0], weights, is_reversed=at == 0)
    best, usual = tradeoff.best(), tradeoff.at(USUAL_THRESHOLD, "As in predict")
    given = [] if threshold is None else [tradeoff.at(threshold, "As given")]
    alternatives = given + ([best, usual] if rare else [usual, best]) + tradeoff.for_recalls()
    tradeoff.draw(plot, alternatives[0], "first", "model")
    plot.level(tradeoff.share, "baseline")
    plot.note = f"The dot is the chosen threshold. Average precision is {tradeoff.average_precision:.3f}."
    charts = [plot, tradeoff.by_threshold(alternatives[0], names[1])]
    shares, share = weights / weights.sum(), tradeoff.share
    expected = float(shares @ (probabilities[:, 0] if at else 1 - probabilities[:, 0]))
    noise = math.sqrt(share * (1 - share) * (shares @ shares))
    misses = abs(expected - share) > max(_SHARE_TOLERANCE * min(share, 1 - share), _STANDARD_ERRORS * noise)
    return Flagging([(tradeoff, alternatives[0])], alternatives, bool(rare), charts, expected, misses)
