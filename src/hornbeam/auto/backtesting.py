"""Rolling-origin evaluation (Tashman, 2000): the errors of models trained on the past, on later rows.

Random folds leave each held-out row among its neighbours in time, so their errors say little about dates
beyond the training data, where trees cannot follow a trend.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hornbeam.auto.fold_ensembles import FoldEnsemble, FoldModel
from hornbeam.auto.folds import Folds
from hornbeam.auto.intervals import ForwardErrors, measure_forward, measure_slopes
from hornbeam.auto.search import BlendedEnsemble
from hornbeam.auto.solution import AutoModel
from hornbeam.auto.splits import times_of
from hornbeam.data.schema import DURATION, Schema
from hornbeam.data.splitters import forward_folds, with_the_rest
from hornbeam.runtime.spans import F64, I64

_ORIGINS = [0.4, 0.6, 0.8]  # as shares of the distinct dates
_MOST_COLUMNS = 3
_RATE, _ROUNDS_RANGE = 0.3, (10, 60)


def date_columns(schema: Schema) -> list[int]:
    return [column for column in schema.times if schema.time_kinds.get(column) != DURATION]


def backtest(
    model: AutoModel,
    blend: BlendedEnsemble,
    folds: Folds,
    columns: list[int],
    seed: int,
    has_time: Callable[[], bool],
) -> tuple[ForwardErrors, ...]:
    """The forward errors along each of the time `columns` or, of many, those with the most gain."""
    examples, gains = folds.examples, model.totals("total_gain")
    heaviest = blend.members[blend.blend.weights.argmax()]
    found = []
    for column in sorted(columns, key=lambda each: -gains[each])[:_MOST_COLUMNS]:
        times, of_eval_set = np.split(times_of(examples.table, column), [examples.n_learnt])
        backtests = []
        for later in forward_folds(times, _ORIGINS):
            residuals = _residuals(later, heaviest, folds, model, seed, has_time)
            backtests.append((later, examples.scale * np.abs(residuals)))
            if not has_time():
                break
        if np.isfinite(times).any():
            errors = measure_forward(column, times, examples.labels[: len(times)], backtests)
            values, labels = examples.table.values[: len(times)], examples.labels[: len(times)]
            slopes = measure_slopes(
                values, np.setdiff1d(examples.quantities, [column]), examples.scale * labels
            )
            found.append(replace(errors, slopes=slopes).calibrated_on(of_eval_set))
    return tuple(found)


def _residuals(
    later: I64, member: FoldEnsemble, folds: Folds, final: AutoModel, seed: int, has_time: Callable[[], bool]
) -> F64:
    """Train one quick model of the member's kind on all other rows. The `later` ones do not stop it early."""
    fold, examples = folds.with_split(with_the_rest(folds.examples.n_learnt, later)), folds.examples
    fold.prepare(1)
    params = member.params | folds.params
    n_rounds = np.clip(math.ceil(member.n_rounds * params["learning_rate"] / _RATE), *_ROUNDS_RANGE)
    params |= {"learning_rate": _RATE, "seed": seed, "nthread": folds.nthread}
    model = FoldModel(params, fold.matrices(0, member.from_linear, member.generated[0], params["max_bin"]))
    try:
        margins = model.advance(n_rounds, has_time)[-1].margins.T.astype(np.float64)
        return examples.labels[later] - final.central_predictions(margins)
    finally:
        model.learner.reset()
