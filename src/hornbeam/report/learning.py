"""Learning curves: the scores that training recorded, and those of the held-out rows round by round."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.estimators.adapters import split_metrics
from hornbeam.metrics import make_metric
from hornbeam.predict.predictor import make_predictor
from hornbeam.report.axes import Axis
from hornbeam.report.charts import STYLES, Plot
from hornbeam.report.subjects import BoosterSubject, Subject
from hornbeam.runtime.threads import ThreadPool

_MOST_POINTS = 400
_MOST_STAGES, _FEWEST_STAGES, _MARGINS_SCORED = 60, 6, 2**27


def learning_curves(subject: Subject, X: Any, targets: Targets, held_out: bool) -> list[Plot]:
    plots = [_recorded(subject)] if subject.history else []
    if isinstance(subject, BoosterSubject) and subject.snapshot.model.forest.n_rounds:
        plots.append(_staged(subject, X, targets, "held-out" if held_out else "training"))
    return plots


def _recorded(subject: Subject) -> Plot:
    metric = [*[*subject.history.values()][-1]][-1]  # the one that early stopping watches
    logs = [(name, log[metric]) for name, log in subject.history.items() if metric in log][-len(STYLES) :]
    rounds = _spread(len(logs[-1][1]), _MOST_POINTS)
    curves = {name: np.take(scores, rounds - 1, mode="clip") for name, scores in logs}
    return _plot("Learning curve, during training", metric, rounds, curves)


def _staged(subject: BoosterSubject, X: Any, targets: Targets, kind: str) -> Plot:
    snapshot, table = subject.snapshot, subject.table(X)
    model, margins = snapshot.model, snapshot.starting_margins(table.n_rows, targets.base_margin)
    rounds = _spread(model.n_rounds, min(max(_MARGINS_SCORED // margins.size, _FEWEST_STAGES), _MOST_STAGES))
    rounds = np.union1d(rounds, [subject.rounds_used])
    chosen = split_metrics(subject.eval_metric)[0] if subject.is_ranker else []
    name, scores = [snapshot.objective.default_metric, *chosen][-1], []
    # Bound once, since a metric's work on the labels can cost more than a stage does.
    metric, columns = make_metric(name, snapshot.objective.params, snapshot.objective), margins.T.copy()
    score = metric.bind(targets, columns)
    with ThreadPool(snapshot.params.nthread) as thread_pool:
        for start, stop in zip([0, *rounds.tolist()], rounds.tolist(), strict=False):
            make_predictor(model, model.forest.sliced(start, stop)).add_margins(table, margins, thread_pool)
            columns[:] = margins.T
            scores.append(score(thread_pool))
    plot = _plot(f"Learning curve, on the {kind} rows", metric.name, rounds, {"": scores})
    if not subject.is_ranker and (best := rounds[np.argmin(scores)]) < subject.rounds_used:
        plot.note = f"The lowest point is at round {best:,}. Later rounds do not help on these rows."
    if subject.rounds_used < model.n_rounds:
        plot.upright(subject.rounds_used, f"the model predicts with {subject.rounds_used:,} rounds")
    return plot


def _spread(n_rounds: int, most: int) -> Any:
    """Counts of rounds, closer together at the start, where a curve bends most."""
    if n_rounds <= most:
        return np.arange(1, n_rounds + 1)
    return np.unique(np.rint(np.linspace(1, np.sqrt(n_rounds), most) ** 2).astype(np.int64))


def _plot(title: str, metric: str, rounds: Any, curves: Mapping[str, Any]) -> Plot:
    plot = Plot(title, Axis.around(rounds, "rounds"), Axis.around([*curves.values()], metric))
    for (name, scores), style in zip(curves.items(), STYLES, strict=False):
        plot.line(rounds, scores, style, name)
        if len(rounds) == 1:
            plot.dots(rounds, scores, f"{style} large")
    return plot
