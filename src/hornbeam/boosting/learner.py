"""The learner: a model, its parameters, and what it takes to add rounds and score them."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from hornbeam.boosting import checks, outputs, settings
from hornbeam.boosting.choices import verbosity_of
from hornbeam.boosting.custom import CustomMetric, Gradients, Score, custom_scores
from hornbeam.boosting.dart import draw_drop
from hornbeam.boosting.margins import add_margins
from hornbeam.boosting.session import Matrix, Session
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.errors import XGBoostError
from hornbeam.metrics import Metric
from hornbeam.model.forest import Forest
from hornbeam.model.model import Model
from hornbeam.objectives import Objective
from hornbeam.params import Params, RawParams, make_params, updated
from hornbeam.predict.predictor import make_predictor
from hornbeam.runtime.spans import F32


class Learner:
    """What `Booster`, `cv`, the estimators and the clusters all train and score with.

    `snapshot` (model, parameters and objective) and `attributes` are replaced, never changed, so any thread
    may read them at any time. Read `snapshot` once to get a model and parameters that belong together.
    Every method that changes the learner holds `lock`; take it to make several calls one step.

    The margins of the matrices in `eval_sets` are updated as each tree is grown. Matrices are held weakly.
    A worker of a cluster passes `announce=False`, since its client warns about the parameters, and, to resume
    under `process_type="update"`, the `originals` that are being updated.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        attributes: Mapping[str, str] | None = None,
        eval_sets: Iterable[Matrix] = (),
        *,
        originals: Forest | None = None,
        announce: bool = True,
    ) -> None:
        self.snapshot = snapshot
        self.attributes = dict(attributes or {})
        self.lock = threading.RLock()
        self.stage_seconds: dict[str, float] = {}
        self._session = Session(eval_sets, originals, not announce)
        self._best: Model | None = None  # as of `best_iteration`, if that was set while it was the latest

    @classmethod
    def create(
        cls,
        params: RawParams | None,
        eval_sets: Sequence[Matrix] = (),
        start: "Learner | Model | None" = None,
    ) -> "Learner":
        """A learner that continues from `start`, or a new one with the features of the first matrix.

        What `params` leaves unset is taken from `start`. What would change the meaning of its rounds raises.
        """
        if start is None and eval_sets:
            dataset = eval_sets[0].get_dataset()
            return cls(settings.blank(make_params(params), dataset.schema, dataset.targets), {}, eval_sets)
        learner = (
            start.copy(eval_sets) if isinstance(start, Learner) else cls(settings.empty(), {}, eval_sets)
        )
        if isinstance(start, Model):
            learner.load(start)
        merged = updated(learner.params, params or ())
        checks.check_continued_params(learner.snapshot, merged)
        learner.set_params(merged)
        return learner

    @property
    def model(self) -> Model:
        return self.snapshot.model

    @property
    def params(self) -> Params:
        return self.snapshot.params

    @property
    def objective(self) -> Objective:
        return self.snapshot.objective

    @property
    def metrics(self) -> list[Metric]:
        """The built-in metrics that `evaluate` reports."""
        with self.lock:
            return self._session.metrics(self.snapshot)

    # Changes other than training

    def set_snapshot(self, snapshot: Snapshot) -> None:
        with self.lock:
            self.snapshot = snapshot

    def set_params(self, params: Params | RawParams) -> None:
        """Replace all parameters with a `Params`, or change those that a dict or a list of pairs names."""
        with self.lock:
            params = params if isinstance(params, Params) else updated(self.params, params)
            self.snapshot = settings.retuned(self.snapshot, params)

    def set_attributes(self, changes: Mapping[str, Any]) -> None:
        """Store values as text. None deletes one."""
        with self.lock:
            merged = {**self.attributes, **changes}
            self.attributes = {key: str(value) for key, value in merged.items() if value is not None}
            if "best_iteration" in changes:
                model = self.snapshot.model
                self._best = (
                    model if self.attributes.get("best_iteration") == str(model.n_rounds - 1) else None
                )

    def change_model(self, **fields: Any) -> None:
        """Give other values to fields of the `Model`."""
        with self.lock:
            self.snapshot = self.snapshot.changed(**fields)

    def load(self, model: Model) -> None:
        """Take a model that was read from a file, with its parameters and attributes."""
        with self.lock:
            self.snapshot, self.attributes = settings.loaded(model, self.snapshot), dict(model.attributes)
            self._best = None
            self._session.forget_originals()

    # Training

    def prepare(self, matrix: Matrix, is_custom: bool = False) -> None:
        """Do now what the first round would: estimate the intercept and bin the data."""
        with self.lock:
            self.snapshot, _ = self._session.prepare(self.snapshot, matrix, is_custom)

    def objective_input(self, matrix: Matrix) -> F32:
        """The margins at which a custom objective takes the next round's gradients, shaped as predictions."""
        with self.lock:
            self.snapshot, trainer = self._session.prepare(self.snapshot, matrix, True)
            trainer.update_margins(self.snapshot)
            return outputs.values(self.snapshot, trainer.margins.values.T.copy(), True, False)

    def boost(self, matrix: Matrix, gradients: Gradients | None = None) -> None:
        """Add one round, from the objective's gradients unless others are given. It is all or nothing."""
        with self.lock:
            try:
                before, trainer = self._session.prepare(self.snapshot, matrix, gradients is not None)
                self.snapshot = trainer.boost(before, gradients)
            except BaseException:
                self._session.forget_progress()
                raise

    def share_threads(self, other: "Learner") -> None:
        """Use the other's thread pool. Learners that take turns would wait for each other's idle threads."""
        self._session.share_threads(other._session, self.params)

    def reset(self) -> None:
        """Free the threads, bins and margins of training, and put its timings in `stage_seconds`."""
        with self.lock:
            session, self._session = self._session, Session()
            session.close()
            if session.timer is not None:
                self.stage_seconds = session.timer.seconds
                if verbosity_of(self.params) >= 3:
                    print(session.timer.report(), flush=True)

    # Scoring between rounds, from cached margins

    def evaluate(
        self,
        evals: Sequence[tuple[Matrix, str]],
        metric: CustomMetric | None = None,
        output_margin: bool = True,
    ) -> list[Score]:
        """Every built-in metric on every matrix, and then the custom `metric` on each."""
        scores: list[Score] = []
        with self.lock:
            snapshot, session = self.snapshot, self._session
            for matrix, name in evals:
                scores += session.evaluate(snapshot, matrix, name)
            if metric is not None:
                for matrix, name in evals:
                    predictions = self.metric_input(matrix, output_margin)
                    scores += [(name, *score) for score in custom_scores(metric, predictions, matrix)]
        return scores

    def margins(self, matrix: Matrix) -> F32:
        """A new array of outputs by rows."""
        with self.lock:
            return self._session.margins(self.snapshot, matrix).copy()

    def metric_input(self, matrix: Matrix, output_margin: bool) -> F32:
        """The margins or predictions that a custom metric is given."""
        with self.lock:
            margins = self._session.margins(self.snapshot, matrix)
            return outputs.values(self.snapshot, margins.T.copy(), output_margin, False)

    def predict(
        self,
        matrix: Matrix,
        iteration_range: tuple[int, int] = (0, 0),
        validate_features: bool = True,
        output_margin: bool = False,
        training: bool = False,
        strict_shape: bool = False,
    ) -> F32:
        """`Booster.predict` for predictions and margins. It never waits for a thread that is training."""
        snapshot = self.snapshot
        model, rounds = snapshot.require_features(), snapshot.rounds_in(iteration_range)
        is_whole = rounds == (0, model.n_rounds)
        drop = draw_drop(snapshot.params, model.forest) if training and is_whole else None
        margins = self._cached_margins(snapshot, matrix, validate_features) if is_whole and not drop else None
        if margins is None:
            dataset = outputs.rows_for(snapshot, matrix.get_dataset(), validate_features)
            margins = snapshot.starting_margins(dataset.n_rows, dataset.targets.base_margin)
            predictor = snapshot.predictor(rounds) if drop is None else make_predictor(model, drop.kept())
            add_margins(predictor, dataset, margins, snapshot.params.nthread, snapshot.device)
        return outputs.values(snapshot, margins, output_margin, strict_shape)

    def _cached_margins(self, snapshot: Snapshot, matrix: Matrix, may_add: bool) -> F32 | None:
        """The margins that training keeps, rows by outputs, if any. This never waits for another thread."""
        session = self._session
        is_kept = session.knows(snapshot, matrix) or (may_add and session.is_training)
        if not is_kept or not self.lock.acquire(blocking=False):
            return None
        try:
            return session.margins(snapshot, matrix).T.copy() if snapshot is self.snapshot else None
        finally:
            self.lock.release()

    # Early stopping

    @property
    def best_rounds(self) -> tuple[int, int]:
        """The `iteration_range` that ends with the best round. Without early stopping, it is all rounds."""
        best = self.attributes.get("best_iteration")
        return 0, 0 if best is None or self.snapshot.model.linear else int(best) + 1

    def best_model(self) -> Model:
        """The model without the rounds that follow the best, for importances and exports."""
        model, (_, stop) = self.snapshot.require_features(), self.best_rounds
        return replace(model, forest=model.forest.sliced(0, stop)) if 0 < stop < model.n_rounds else model

    @property
    def has_rewritten_best(self) -> bool:
        """Whether later rounds have changed the best round's weights, as dropout and gblinear do."""
        model, best = self.snapshot.model, self._best
        is_rewriting = model.linear is not None or model.forest.is_weighted
        return best is not None and best.n_rounds < model.n_rounds and is_rewriting

    def restore_best(self) -> None:
        """If no range of rounds gives the best round's model any more, go back to that model."""
        with self.lock:
            if self._best is not None and self.has_rewritten_best:
                self.change_model(forest=self._best.forest, linear=self._best.linear)

    # Copies

    def model_to_save(self) -> Model:
        """The model with the parameters and attributes that its file keeps."""
        snapshot = self.snapshot
        snapshot.require_features()
        return settings.for_saving(snapshot, self.attributes)

    def copy(self, eval_sets: Iterable[Matrix] = ()) -> Self:
        """An independent learner. Trees never change, so they are shared."""
        return type(self)(settings.detached(self.snapshot), self.attributes, eval_sets)

    def sliced(self, start: int, stop: int, step: int = 1) -> Self:
        """An independent learner with some of the rounds, and no record of early stopping."""
        snapshot = self.snapshot
        if snapshot.model.linear is not None:
            raise XGBoostError("Slice is not supported by gblinear, which keeps only its latest weights.")
        forest = snapshot.model.forest.sliced(start, stop, step)
        part = type(self)(settings.detached(snapshot.changed(forest=forest)), self.attributes)
        part.set_attributes({"best_iteration": None, "best_score": None})
        return part
