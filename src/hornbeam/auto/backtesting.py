"""Rolling-origin evaluation (Tashman, 2000): the errors of models trained on the past, on later rows.

Random folds leave each held-out row among its neighbours in time, so their errors say little about dates
beyond the training data, where trees cannot follow a trend.
"""

import math
from collections.abc import Callable

import numpy as np

from hornbeam.auto.fold_ensembles import FoldEnsemble, FoldModel
from hornbeam.auto.folds import Folds
from hornbeam.auto.intervals import ForwardErrors, measure_forward
from hornbeam.auto.search import BlendedEnsemble
from hornbeam.auto.solution import AutoModel
from hornbeam.data.schema import DURATION, Schema
from hornbeam.data.splitters import forward_folds
from hornbeam.runtime.spans import F64, I64

_ORIGINS = [0.4, 0.6, 0.8]  # as shares of the distinct dates
_MOST_COLUMNS = 3
_RATE, _ROUNDS_RANGE = 0.3, (10, 60)


def date_columns(schema: Schema) -> list[int]:
    return [column for column in schema.times if schema.time_kinds.get(column) != DURATION]


def backtest(
    model: AutoModel, blend: BlendedEnsemble, folds: Folds, seed: int, has_time: Callable[[], bool]
) -> tuple[ForwardErrors, ...]:
    """The forward errors along each date column, or along those with the most gain if there are many."""
    examples, gains = folds.examples, model.totals("total_gain")
    heaviest = blend.members[blend.blend.weights.argmax()]
    found = []
    for column in sorted(date_columns(examples.schema), key=lambda each: -gains[each])[:_MOST_COLUMNS]:
        times = examples.table.values[:, column].astype(np.float64)
        backtests = []
        for later in forward_folds(times, _ORIGINS):
            backtests.append((later, examples.scale * _errors_on(later, heaviest, folds, seed, has_time)))
            if not has_time():
                break
        if np.isfinite(times).any():
            found.append(measure_forward(column, times, examples.labels, backtests))
    return tuple(found)


def _errors_on(
    later: I64, member: FoldEnsemble, folds: Folds, seed: int, has_time: Callable[[], bool]
) -> F64:
    """Train one quick model of the member's kind on all other rows. The `later` ones do not stop it early."""
    fold, examples = folds.holding_out(later), folds.examples
    fold.prepare(1)
    params = member.params | examples.objective.params
    n_rounds = np.clip(math.ceil(member.n_rounds * params["learning_rate"] / _RATE), *_ROUNDS_RANGE)
    params |= {"learning_rate": _RATE, "seed": seed, "nthread": folds.nthread}
    model = FoldModel(params, fold.matrices(0, member.from_linear and fold.linear_model is not None))
    try:
        return np.abs(examples.labels[later] - model.advance(n_rounds, has_time)[-1].margins[0])
    finally:
        model.learner.reset()
