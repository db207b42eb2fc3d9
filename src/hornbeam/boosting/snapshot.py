"""A learner's model and parameters at one moment. Scoring reads one, and training swaps in the next."""

import operator
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hornbeam.boosting.one_row import RowScorer
from hornbeam.data.rounding import NO_THRESHOLDS, ROUNDING_BLOCK
from hornbeam.errors import XGBoostError
from hornbeam.metrics import Metric, make_metric
from hornbeam.model.forest import Forest
from hornbeam.model.model import Model
from hornbeam.objectives import Objective
from hornbeam.params import Params
from hornbeam.predict.engine import count_small_batch_rows
from hornbeam.predict.linear import LinearPredictor
from hornbeam.predict.predictor import Predictor, make_predictor
from hornbeam.runtime.cuda.finding import device_if_any
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.records import replaced
from hornbeam.runtime.spans import F32, F64

if TYPE_CHECKING:
    from hornbeam.runtime.cuda.device import Device

AnyPredictor = Predictor | LinearPredictor

_MOST_PREDICTORS = 4  # kept for different ranges of rounds


class Snapshot:
    """A model with its parameters and objective. It never changes, but it caches its predictors.

    Snapshots of one `lineage` differ only by rounds added at the end, so margins computed for one can be
    brought up to a later one.
    """

    def __init__(self, model: Model, params: Params, objective: Objective, lineage: object = None) -> None:
        self.model, self.params, self.objective = model, params, objective
        self.lineage = lineage or object()
        self._predictors: dict[tuple[int, int], AnyPredictor] = {}
        # A predictor, with its idle scorers: of predictions and of margins for float32, then for float64.
        self._row_scorers: tuple[object, tuple[list[RowScorer], ...]] = (None, ())

    def changed(self, **changes: Any) -> "Snapshot":
        """A snapshot of a new lineage, with other values for fields of the model."""
        return Snapshot(replace(self.model, **changes), self.params, self.objective)

    def extended(self, forest: Forest) -> "Snapshot":
        """A snapshot of the same lineage. `forest` must be this one's with rounds added."""
        return Snapshot(replaced(self.model, forest=forest), self.params, self.objective, self.lineage)

    def with_params(self, params: Params) -> "Snapshot":
        """A snapshot with the same predictors, for a change that leaves model and objective alone."""
        result = Snapshot(self.model, params, self.objective, self.lineage)
        result._predictors = self._predictors
        return result

    def make_metrics(self) -> list[Metric]:
        """The metrics that the parameters name, or else the objective's own."""
        params, objective = self.params, self.objective
        names = params.eval_metric or (
            () if params.disable_default_eval_metric else (objective.default_metric,)
        )
        metrics = [make_metric(name, params, objective) for name in names]
        return list({metric.name: metric for metric in metrics}.values())

    def require_features(self) -> Model:
        """The model. It raises if that is only a blank, which has no features yet."""
        if not self.model.n_features:
            raise XGBoostError(
                "0 feature is supplied: this booster has neither seen data nor loaded a model."
            )
        return self.model

    @cached_property
    def intercept(self) -> F32:
        """The margins before any round, as one row."""
        model = self.require_features()
        if model.trained_with_base_margin and model.boost_from_average:  # no `base_score` was given
            return np.zeros((1, model.n_outputs), np.float32)
        return self.objective.to_margin(model.base_score).reshape(1, -1)

    @cached_property
    def plain_row_shape(self) -> tuple[int, int] | None:
        """The shape of an array of floats that can go to `score_row` without being read, if any can."""
        model, schema = self.model, self.model.schema
        is_plain = schema.takes_numbers_as_given and not schema.confusable_codes
        is_narrow = count_small_batch_rows(model.n_features, model.n_outputs) > 0
        is_narrow &= model.n_features <= ROUNDING_BLOCK
        return (1, model.n_features) if is_plain and is_narrow and model.linear is None else None

    @property
    def device(self) -> "Device | None":
        """The GPU that the parameters ask for, if there is one."""
        return device_if_any(self.params.device)

    def starting_margins(self, n_rows: int, base_margin: F32 | None) -> F32:
        """New margins, rows by outputs, from the intercept or from a `base_margin` of outputs by rows."""
        intercept = self.intercept
        if base_margin is None:
            return intercept.copy() if n_rows == 1 else intercept.repeat(n_rows, axis=0)
        if base_margin.shape != (intercept.size, n_rows):
            raise XGBoostError(
                f"Invalid shape of base_margin. Expected: {(n_rows, intercept.size)}, "
                f"got {base_margin.T.shape}."
            )
        return base_margin.T.copy()

    def rounds_in(self, iteration_range: Any) -> tuple[int, int]:
        """The first round and the one after the last. An end of 0 means all that follow."""
        n_rounds = self.model.n_rounds
        try:
            start, stop = map(operator.index, (0, 0) if iteration_range is None else iteration_range)
        except (TypeError, ValueError):
            raise XGBoostError(f"iteration_range must be two integers, not {iteration_range!r}.") from None
        stop = stop or n_rounds
        if not 0 <= start <= stop <= n_rounds:
            raise XGBoostError(
                f"Out of range for tree layers: iteration_range {start, stop} of {n_rounds} rounds."
            )
        if self.model.linear is not None and (start, stop) != (0, n_rounds):
            if start:
                raise XGBoostError(
                    "iteration_range cannot start late: gblinear keeps only its latest weights."
                )
            warnings.warn(
                "iteration_range is not used: gblinear keeps only its latest weights.", stacklevel=4
            )
        return start, stop

    def predictor(self, iteration_range: Any = (0, 0)) -> AnyPredictor:
        """The predictor for a range of rounds. The one for all rounds, and the latest few, are kept."""
        if type(iteration_range) is tuple and (known := self._predictors.get(iteration_range)):
            return known
        model, rounds = self.require_features(), self.rounds_in(iteration_range)
        predictor = self._predictors.get(rounds) or self._make_predictor(*rounds)
        # Replaced rather than changed, since other threads may be reading it.
        spellings = [rounds, (rounds[0], 0)] if rounds[1] == model.n_rounds else [rounds]
        known_now = list(self._predictors.items())
        kept = dict([each for each in known_now if each[0] == (0, 0)] + known_now[-_MOST_PREDICTORS:])
        self._predictors = kept | dict.fromkeys(spellings, predictor)
        return predictor

    def _make_predictor(self, start: int, stop: int) -> AnyPredictor:
        model = self.model
        if model.linear is not None or (start, stop) == (0, model.n_rounds):
            return make_predictor(model)
        # A second range is likely one of many, as for a learning curve. They share the work of preparing.
        whole = self.predictor() if self._predictors else None
        if isinstance(whole, Predictor):
            return whole.part(start, stop)
        return make_predictor(model, model.forest.sliced(start, stop))

    def score_row(self, predictor: Any, row: F32 | F64, output_margin: bool) -> F32:
        """Score one dense row by a forest's predictor. Each call takes an idle `RowScorer` for itself."""
        owner, pools = self._row_scorers
        if owner is not predictor:  # the first scorer is not kept, since the walker improves at a second call
            self._row_scorers, pools = (predictor, ([], [], [], [])), ([], [], [], [])
        idle = pools[row.itemsize // 8 * 2 + output_margin]
        try:
            scorer = idle.pop()
        except IndexError:
            objective, rules = None if output_margin else self.objective, self.model.schema.rules
            thresholds = None if row.itemsize == 4 else rules.for_rounding if rules else NO_THRESHOLDS
            scorer = RowScorer(predictor.walker_for(1), self.intercept, objective, thresholds)
        scores = scorer.score(row)
        idle.append(scorer)
        return scores
