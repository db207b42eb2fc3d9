"""The scores of a training run, and which way each of them improves."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from hornbeam.boosting.custom import CustomMetric, Score, custom_scores
from hornbeam.objectives import Objective

EvalsLog = dict[str, dict[str, list[Any]]]

_RISING = ("auc", "pre", "map", "ndcg")


class History(OrderedDict[str, dict[str, list[Any]]]):
    """`history[data name][metric name]` has one score for each round."""

    # Given the names of data and a metric, whether higher is better. None leaves that to the metric's name.
    probe: Callable[[str, str], bool | None] | None = None

    def record(self, scores: Iterable[Score]) -> None:
        for data_name, metric_name, value in scores:
            try:
                self[data_name][metric_name].append(value)
            except KeyError:
                self.setdefault(data_name, OrderedDict())[metric_name] = [value]

    def __reduce__(self) -> Any:
        return OrderedDict, (list(self.items()),)


def is_maximised(log: EvalsLog, data_name: str, metric_name: str) -> bool:
    answer = log.probe(data_name, metric_name) if isinstance(log, History) and log.probe else None
    return (
        metric_name.startswith(_RISING) and not metric_name.startswith("mape") if answer is None else answer
    )


def prefers_higher(
    metric: CustomMetric, name: str, matrix: Any, shape: tuple[int, ...], objective: Objective
) -> bool | None:
    """Whether `metric` scores ideal predictions above the same values in the worst order, if either."""
    # The matrix may have no labels, and a metric has every right to refuse made-up predictions.
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        for pair in _best_and_worst(objective.ideal_predictions(matrix._dataset.targets).T, shape):
            with contextlib.suppress(Exception):
                best, worst = (dict(custom_scores(metric, each, matrix))[name] for each in pair)
                if best > worst or best < worst:
                    return best > worst
    return None


def _best_and_worst(labels: Any, shape: tuple[int, ...]) -> Iterator[tuple[Any, Any]]:
    labels = labels.reshape(shape[0], -1)
    order = np.argsort(labels, axis=0, kind="stable")
    opposite = np.empty_like(labels)
    np.put_along_axis(opposite, order, np.take_along_axis(labels, order[::-1], axis=0), axis=0)

    def as_predictions(values: Any) -> Any:
        return (
            np.broadcast_to(values, (shape[0], np.prod(shape[1:], dtype=int)))
            .reshape(shape)
            .astype(np.float32)
        )

    pair = [labels, opposite]
    if labels.shape[1] == 1 and len(shape) == 2 and np.isin(labels, np.arange(shape[1])).all():
        pair = [each == np.arange(shape[1]) for each in pair]
    best, worst = map(as_predictions, pair)
    yield best, worst
    # Logarithms of certainties are not finite.
    yield best + np.float32(0.01) * (0.5 - best), worst + np.float32(0.01) * (0.5 - worst)
