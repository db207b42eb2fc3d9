"""`Booster`: XGBoost's interface over an immutable snapshot and a training session."""

import copy
import json
import math
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from hornbeam.api.custom_objective import CustomObjective, Objective, TreeObjective
from hornbeam.api.history import CustomMetric, Score, custom_scores
from hornbeam.api.inspection import Inspection
from hornbeam.api.matrix import DMatrix
from hornbeam.api.metadata import Metadata
from hornbeam.api.signatures import keywords_by_position
from hornbeam.boosting import outputs, settings
from hornbeam.boosting.choices import verbosity_of
from hornbeam.boosting.configuration import read_config, write_config
from hornbeam.boosting.custom import Gradients, read_pairs
from hornbeam.boosting.dropout import draw_drop
from hornbeam.boosting.margins import add_margins
from hornbeam.boosting.session import Session
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data.ingest import read_for
from hornbeam.errors import XGBoostError
from hornbeam.model import formats, ubjson
from hornbeam.model.model import Model
from hornbeam.model.slices import rounds_of
from hornbeam.params import Params, RawParams, make_params, updated
from hornbeam.predict.predictor import make_predictor
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import F32

ModelSource = PathLike | bytes | bytearray | memoryview
Evals = Sequence[tuple[DMatrix, str]]

_OWN_FIELDS = {"_snapshot", "_attributes", "_session", "_lock", "stage_seconds"}
_EARLY_STOPPING = ("best_iteration", "best_score")


def require_matrix(data: Any, role: str) -> None:
    if not isinstance(data, DMatrix):
        raise TypeError(f"Invalid {role}: expecting data to be a DMatrix object, got {type(data).__name__}.")


class Booster(Inspection, Metadata):
    """A model, and the means to train it further.

    Any number of threads may score with one booster, also while another trains it: each call sees one whole
    model. The matrices in `cache` keep their margins up to date as trees are grown, without being kept alive.
    After `train` or `reset`, `stage_seconds` holds the time that each stage of training took.
    """

    def __init__(
        self,
        params: RawParams | None = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: "Booster | ModelSource | None" = None,
    ) -> None:
        cache = list(cache or ())
        for matrix in cache:
            require_matrix(matrix, "cache item")
        if isinstance(model_file, Booster):
            self._begin(settings.detached(model_file._snapshot), model_file._attributes, cache)
        elif model_file is None and cache:
            dataset = cache[0]._dataset
            self._begin(settings.blank(make_params(params), dataset.schema, dataset.targets), {}, cache)
            return
        else:
            self._begin(settings.empty(), {}, cache)
            if model_file is not None:
                self.load_model(model_file)
        self.set_param(params or ())

    def _begin(self, snapshot: Snapshot, attributes: dict[str, str], cache: Sequence[DMatrix] = ()) -> Self:
        self._snapshot, self._attributes = snapshot, attributes  # both are replaced, never changed
        self._session = Session(cache)
        self._lock = threading.RLock()  # for whatever changes the booster or uses the session
        self.stage_seconds: dict[str, float] = {}
        return self

    @property
    def _model(self) -> Model:
        return self._snapshot.model

    @property
    def _params(self) -> Params:
        return self._snapshot.params

    # Parameters

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        """Change parameters, given as a dict, a list of pairs, or one name and its `value`."""
        with self._lock:
            raw = [(params, value)] if isinstance(params, str) else params
            self._snapshot = settings.retuned(self._snapshot, updated(self._snapshot.params, raw))

    def save_config(self) -> str:
        """The parameters as JSON, in XGBoost's layout."""
        return write_config(self._snapshot)

    def load_config(self, config: str) -> None:
        with self._lock:
            self._snapshot = settings.retuned(self._snapshot, read_config(self._snapshot, config))

    # Training

    def update(self, dtrain: DMatrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Add one round. `iteration` only goes to an `Objective`: random draws go by the model's rounds."""
        if fobj is not None:
            self.boost(dtrain, iteration, fobj=fobj)
            return
        require_matrix(dtrain, "training matrix")
        self._add_round(dtrain, None)

    def _add_round(self, dtrain: DMatrix, gradients: Gradients | None) -> None:
        """All or nothing, whatever interrupts it."""
        with self._lock:
            try:
                before, trainer = self._session.prepare(self._snapshot, dtrain, gradients is not None)
                self._snapshot = trainer.boost(before, gradients)
            except BaseException:
                self._session.forget_progress()
                raise

    def boost(
        self,
        dtrain: DMatrix,
        iteration: int,
        *,
        grad: Any = None,
        hess: Any = None,
        fobj: CustomObjective | None = None,
    ) -> None:
        """Add one round from `grad` and `hess`, each rows by outputs, or from those that `fobj` returns."""
        require_matrix(dtrain, "training matrix")
        if fobj is not None and (grad is not None or hess is not None):
            raise XGBoostError("Provide either the objective, or the gradient and hessian, not both.")
        if fobj is not None and not callable(fobj):
            raise TypeError(f"A custom objective must be a function. Give {fobj!r} as `objective` in params.")
        if fobj is None and (grad is None or hess is None):
            raise XGBoostError("Invalid input for the boost function: it needs grad and hess, or fobj.")
        with self._lock:
            self._snapshot, trainer = self._session.prepare(self._snapshot, dtrain, True)
            n_outputs, n_rows = trainer.margins.values.shape
            if fobj is not None:
                trainer.score(self._snapshot)
                margins = outputs.values(self._snapshot, trainer.margins.values.T.copy(), True, False)
                grad, hess = (
                    fobj(iteration, margins, dtrain) if isinstance(fobj, Objective) else fobj(margins, dtrain)
                )
            pairs = read_pairs(grad, hess, n_rows, n_outputs)
            reduced = fobj.split_grad(iteration, grad, hess) if isinstance(fobj, TreeObjective) else None
            gradients = Gradients(pairs, None if reduced is None else read_pairs(*reduced, n_rows, None))
            self._add_round(dtrain, gradients)  # prepares again: the objective may have changed anything

    def _scores(
        self, evals: Evals, metric: CustomMetric | None = None, output_margin: bool = True
    ) -> list[Score]:
        scores = []
        with self._lock:
            snapshot, session = self._snapshot, self._session
            for matrix, name in evals:
                scores += session.evaluate(snapshot, matrix, name)
            if metric is None:
                return scores
            for matrix, name in evals:
                predictions = self._metric_input(matrix, output_margin)
                scores += [(name, *score) for score in custom_scores(metric, predictions, matrix)]
        return scores

    def _metric_input(self, matrix: DMatrix, output_margin: bool) -> Any:
        margins = self._session.margins(self._snapshot, matrix)
        return outputs.values(self._snapshot, margins.T.copy(), output_margin, False)

    def eval_set(
        self, evals: Evals, iteration: int = 0, feval: CustomMetric | None = None, output_margin: bool = True
    ) -> str:
        """A line of scores for (matrix, name) pairs. With `output_margin`, `feval` is given margins."""
        for matrix, name in evals:
            require_matrix(matrix, "evaluation matrix")
            if not isinstance(name, str):
                raise TypeError(f"Name in evals: expected string, got {type(name).__name__}.")
        with self._lock:
            scores = self._scores(evals, feval, output_margin)
            n_built_in = len(evals) * len(self._session.metrics(self._snapshot))
        return f"[{iteration}]" + "".join(
            f"\t{data}-{name}:{value:.{17 if position < n_built_in else 6}f}"
            for position, (data, name, value) in enumerate(scores)
        )

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    def reset(self) -> Self:
        """Let go of everything that only training needs. The model is unchanged."""
        with self._lock:
            session, self._session = self._session, Session()
            session.close()
            if session.timer is not None:
                self.stage_seconds = session.timer.seconds
                if verbosity_of(self._params) >= 3:
                    print(session.timer.report(), flush=True)
        return self

    # Scoring

    @keywords_by_position
    def predict(
        self,
        data: DMatrix,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> F32:
        """Predictions, or else margins, leaf ids, SHAP values or SHAP interactions.

        `iteration_range` is the first round and the one after the last; (0, 0) is all, even after early
        stopping. `training` leaves out the trees that dropout would in the next round. `strict_shape` keeps
        the axis of outputs when there is only one.
        """
        require_matrix(data, "data to predict (`inplace_predict` takes arrays and frames)")
        if sum(map(bool, (output_margin, pred_leaf, pred_contribs, pred_interactions))) > 1:
            raise XGBoostError("One type of prediction at a time.")
        snapshot = self._snapshot
        model, rounds = snapshot.require_features(), snapshot.rounds_in(iteration_range)
        is_whole = rounds == (0, model.n_rounds)
        drop = draw_drop(snapshot.params, model.forest) if training and is_whole else None
        if is_whole and not (drop or pred_leaf or pred_contribs or pred_interactions):
            margins = self._margins_from_session(snapshot, data, validate_features)
            if margins is not None:
                return outputs.values(snapshot, margins, output_margin, strict_shape)
        dataset = data._dataset.conformed(model.schema, validate_features)
        if pred_leaf:
            return outputs.leaves(snapshot, dataset, rounds, strict_shape)
        if pred_contribs or pred_interactions:
            return outputs.explanations(
                snapshot, dataset, rounds, pred_interactions, approx_contribs, strict_shape
            )
        margins = snapshot.starting_margins(dataset.n_rows, dataset.targets.base_margin)
        predictor = (
            snapshot.predictor(iteration_range) if drop is None else make_predictor(model, drop.kept())
        )
        add_margins(predictor, dataset, margins, snapshot.params.nthread, snapshot.device)
        return outputs.values(snapshot, margins, output_margin, strict_shape)

    def _margins_from_session(self, snapshot: Snapshot, matrix: DMatrix, may_add: bool) -> F32 | None:
        """The margins that training keeps, for loops and callbacks. This never waits for another thread."""
        session = self._session
        is_kept = session.knows(snapshot, matrix) or (may_add and session.is_training)
        if not is_kept or not self._lock.acquire(blocking=False):
            return None
        try:
            return session.margins(snapshot, matrix).T.copy() if snapshot is self._snapshot else None
        finally:
            self._lock.release()

    @keywords_by_position
    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = math.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> F32:
        """Predictions (`value`) or margins (`margin`) from an array, a frame or a dict of one row."""
        if predict_type != "value" and predict_type != "margin":
            raise XGBoostError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        snapshot = self._snapshot
        predictor, nthread = snapshot.predictor(iteration_range), snapshot.params.nthread
        table = read_for(snapshot.model.schema, data, missing, validate_features, nthread)
        return outputs.scores(snapshot, predictor, table, base_margin, predict_type == "margin", strict_shape)

    # Saving, copying and slicing

    def _model_to_save(self) -> Model:
        snapshot = self._snapshot
        snapshot.require_features()
        return settings.for_saving(snapshot, self._attributes)

    def save_model(self, fname: PathLike) -> None:
        """Write JSON to a `.json` file, and UBJSON to any other. A failure leaves the old file intact."""
        if not isinstance(fname, str | os.PathLike):
            raise TypeError(f"fname must be a string or os PathLike, not {type(fname).__name__}.")
        formats.save(self._model_to_save(), fname)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        return formats.to_bytes(self._model_to_save(), raw_format)

    def load_model(self, fname: ModelSource) -> None:
        """Take the model in a file, or in the bytes from `save_raw`."""
        if not isinstance(fname, str | os.PathLike | bytes | bytearray | memoryview):
            raise TypeError(
                f"Unknown file type: a model is a path or a bytearray, not {type(fname).__name__}."
            )
        model = formats.load(fname) if isinstance(fname, str | os.PathLike) else formats.from_bytes(fname)
        with self._lock:
            self._snapshot, self._attributes = settings.loaded(model, self._snapshot), dict(model.attributes)
            self._session.forget_originals()

    def to_xgboost(self) -> Any:
        """This model as the real XGBoost's `Booster`."""
        from hornbeam.api.interop import import_xgboost

        return import_xgboost().Booster(model_file=self.save_raw())

    def _callers_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _OWN_FIELDS}

    def __getstate__(self) -> dict[str, Any]:
        snapshot = self._snapshot
        content = formats.to_bytes(settings.for_saving(snapshot, self._attributes), warn=False)
        config = json.dumps(snapshot.params.as_given())
        return self._callers_fields() | {"handle": content, "config": config}

    def __setstate__(self, state: dict[str, Any]) -> None:
        others = dict(state)
        content, config = others.pop("handle"), others.pop("config", None)
        model = formats.from_bytes(content)
        vars(self).update(others)
        if config is not None:
            self._begin(settings.restored(model, make_params(json.loads(config))), dict(model.attributes))
            return
        # XGBoost's own pickle, which comes here after `install_as_xgboost`, has both in one document.
        self._begin(settings.loaded(model, settings.empty()), dict(model.attributes))
        self.load_config(json.dumps(ubjson.decode(content)["Config"], default=np.ndarray.tolist))

    def _like(self, snapshot: Snapshot, attributes: dict[str, str]) -> Self:
        other = object.__new__(type(self))
        vars(other).update(self._callers_fields())
        return other._begin(settings.detached(snapshot), attributes)

    def copy(self) -> Self:
        """An independent booster. The trees never change, so they are shared."""
        return self._like(self._snapshot, self._attributes)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = memo[id(self)] = self.copy()
        vars(other).update(copy.deepcopy(self._callers_fields(), memo))
        return other

    def __getitem__(self, val: Any) -> Self:
        """A booster of one round, or of a slice of them."""
        snapshot = self._snapshot
        if snapshot.model.linear is not None:
            raise XGBoostError("Slice is not supported by gblinear, which keeps only its latest weights.")
        forest = snapshot.model.forest.sliced(*rounds_of(val, snapshot.model.n_rounds))
        attributes = {key: value for key, value in self._attributes.items() if key not in _EARLY_STOPPING}
        return self._like(snapshot.changed(forest=forest), attributes)

    def __iter__(self) -> Iterator[Self]:
        whole = self.copy()
        return (whole[index] for index in range(whole.num_boosted_rounds()))
