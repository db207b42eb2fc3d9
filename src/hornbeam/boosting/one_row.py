"""Scoring one dense row. Making arrays and describing them to kernels would take longer than the trees."""

from collections.abc import Callable

from hornbeam.objectives import Objective
from hornbeam.objectives.blocks import count_blocks
from hornbeam.objectives.links import CompiledLink
from hornbeam.predict.engine import SmallBatchBuffer
from hornbeam.predict.predictor import Predictor
from hornbeam.runtime.spans import F32


class RowScorer:
    """Ready buffers and jobs, for one call at a time."""

    def __init__(self, predictor: Predictor, objective: Objective, intercept: F32) -> None:
        self._desk = desk = SmallBatchBuffer(predictor.walker)
        desk.resize(1)
        self._objective, self._intercept = objective, intercept
        self._apply_link: Callable[[], None] | None = None
        link = objective.link
        if isinstance(link, CompiledLink) and type(objective).transform is Objective.transform:
            self._link_job = link.make_job(desk.margins.T, desk.margins.T)
            if count_blocks(self._link_job.n_rows) == 1:  # a bound task runs only the first
                self._apply_link = link.work.bound_to(self._link_job)

    def score(self, row: F32, output_margin: bool) -> F32:
        """One row by outputs."""
        desk = self._desk
        desk.values[...] = row
        desk.margins[...] = self._intercept
        desk.run()
        if output_margin:
            return desk.margins.copy()
        if self._apply_link is None:
            return self._objective.transform(desk.margins.copy())
        self._apply_link()
        return desk.margins.copy()
