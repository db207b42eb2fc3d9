"""`Booster`: XGBoost's interface over an immutable snapshot and a training session."""

import copy
import json
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from hornbeam.api.custom_objective import CustomObjective, Objective, TreeObjective
from hornbeam.api.history import CustomMetric, Score
from hornbeam.api.inspection import Inspection
from hornbeam.api.matrix import DMatrix
from hornbeam.api.metadata import Metadata
from hornbeam.api.signatures import keywords_by_position
from hornbeam.boosting import outputs, settings
from hornbeam.boosting.configuration import read_config, write_config
from hornbeam.boosting.custom import Gradients, read_pairs
from hornbeam.boosting.dropout import draw_drop
from hornbeam.boosting.learner import Learner
from hornbeam.boosting.margins import add_margins
from hornbeam.boosting.session import Session
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data.ingest import read_for
from hornbeam.errors import XGBoostError
from hornbeam.model import formats, ubjson
from hornbeam.model.model import Model
from hornbeam.model.slices import rounds_of
from hornbeam.params import Params, RawParams, make_params
from hornbeam.predict.predictor import make_predictor
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import F32

ModelSource = PathLike | bytes | bytearray | memoryview
Evals = Sequence[tuple[DMatrix, str]]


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
            self.learner = model_file.learner.copy(cache)
        elif model_file is None and cache:
            dataset = cache[0]._dataset
            self.learner = Learner(
                settings.blank(make_params(params), dataset.schema, dataset.targets), {}, cache
            )
            return
        else:
            self.learner = Learner(settings.empty(), {}, cache)
            if model_file is not None:
                self.load_model(model_file)
        self.set_param(params or ())

    @classmethod
    def from_learner(cls, learner: Learner) -> Self:
        booster = object.__new__(cls)
        booster.learner = learner
        return booster

    @property
    def stage_seconds(self) -> dict[str, float]:
        return self.learner.stage_seconds

    # BEGIN to be removed once the other packages use `learner`

    def _begin(self, snapshot: Snapshot, attributes: dict[str, str]) -> Self:
        self.learner = Learner(snapshot, attributes)
        return self

    @property
    def _snapshot(self) -> Snapshot:
        return self.learner.snapshot

    @_snapshot.setter
    def _snapshot(self, snapshot: Snapshot) -> None:
        self.learner.set_snapshot(snapshot)

    @property
    def _session(self) -> Session:
        return self.learner._session

    @_session.setter
    def _session(self, session: Session) -> None:
        self.learner._session = session

    @property
    def _model(self) -> Model:
        return self.learner.model

    @property
    def _params(self) -> Params:
        return self.learner.params

    def _add_round(self, dtrain: DMatrix, gradients: Gradients | None) -> None:
        self.learner.boost(dtrain, gradients)

    def _scores(
        self, evals: Evals, metric: CustomMetric | None = None, output_margin: bool = True
    ) -> list[Score]:
        return self.learner.evaluate(evals, metric, output_margin)

    def _metric_input(self, matrix: DMatrix, output_margin: bool) -> Any:
        return self.learner.metric_input(matrix, output_margin)

    def _model_to_save(self) -> Model:
        return self.learner.model_to_save()

    def _change_model(self, **changes: Any) -> None:
        self.learner.change_model(**changes)

    # END

    # Parameters

    def set_param(self, params: RawParams | str, value: Any = None) -> None:
        """Change parameters, given as a dict, a list of pairs, or one name and its `value`."""
        self.learner.set_params([(params, value)] if isinstance(params, str) else params)

    def save_config(self) -> str:
        """The parameters as JSON, in XGBoost's layout."""
        return write_config(self.learner.snapshot)

    def load_config(self, config: str) -> None:
        with self.learner.lock:
            self.learner.set_params(read_config(self.learner.snapshot, config))

    # Training

    def update(self, dtrain: DMatrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Add one round. `iteration` only goes to an `Objective`: random draws go by the model's rounds."""
        if fobj is not None:
            self.boost(dtrain, iteration, fobj=fobj)
            return
        require_matrix(dtrain, "training matrix")
        self.learner.boost(dtrain)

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
        learner = self.learner
        with learner.lock:
            learner.prepare(dtrain, is_custom=True)
            n_outputs, n_rows = learner.model.n_outputs, dtrain.num_row()
            if fobj is not None:
                margins = learner.objective_input(dtrain)
                grad, hess = (
                    fobj(iteration, margins, dtrain) if isinstance(fobj, Objective) else fobj(margins, dtrain)
                )
            pairs = read_pairs(grad, hess, n_rows, n_outputs)
            reduced = fobj.split_grad(iteration, grad, hess) if isinstance(fobj, TreeObjective) else None
            gradients = Gradients(pairs, None if reduced is None else read_pairs(*reduced, n_rows, None))
            learner.boost(dtrain, gradients)

    def eval_set(
        self, evals: Evals, iteration: int = 0, feval: CustomMetric | None = None, output_margin: bool = True
    ) -> str:
        """A line of scores for (matrix, name) pairs. With `output_margin`, `feval` is given margins."""
        for matrix, name in evals:
            require_matrix(matrix, "evaluation matrix")
            if not isinstance(name, str):
                raise TypeError(f"Name in evals: expected string, got {type(name).__name__}.")
        with self.learner.lock:
            scores = self.learner.evaluate(evals, feval, output_margin)
            n_built_in = len(evals) * len(self.learner.metrics)
        return f"[{iteration}]" + "".join(
            f"\t{data}-{name}:{value:.{17 if position < n_built_in else 6}f}"
            for position, (data, name, value) in enumerate(scores)
        )

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    def reset(self) -> Self:
        """Let go of everything that only training needs. The model is unchanged."""
        self.learner.reset()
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
        snapshot = self.learner.snapshot
        model, rounds = snapshot.require_features(), snapshot.rounds_in(iteration_range)
        is_whole = rounds == (0, model.n_rounds)
        drop = draw_drop(snapshot.params, model.forest) if training and is_whole else None
        if is_whole and not (drop or pred_leaf or pred_contribs or pred_interactions):
            margins = self.learner.cached_margins(snapshot, data, validate_features)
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
        snapshot = self.learner.snapshot
        predictor, nthread = snapshot.predictor(iteration_range), snapshot.params.nthread
        table = read_for(snapshot.model.schema, data, missing, validate_features, nthread)
        return outputs.scores(snapshot, predictor, table, base_margin, predict_type == "margin", strict_shape)

    # Saving, copying and slicing

    def save_model(self, fname: PathLike) -> None:
        """Write JSON to a `.json` file, and UBJSON to any other. A failure leaves the old file intact."""
        if not isinstance(fname, str | os.PathLike):
            raise TypeError(f"fname must be a string or os PathLike, not {type(fname).__name__}.")
        formats.save(self.learner.model_to_save(), fname)

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        return formats.to_bytes(self.learner.model_to_save(), raw_format)

    def load_model(self, fname: ModelSource) -> None:
        """Take the model in a file, or in the bytes from `save_raw`."""
        if not isinstance(fname, str | os.PathLike | bytes | bytearray | memoryview):
            raise TypeError(
                f"Unknown file type: a model is a path or a bytearray, not {type(fname).__name__}."
            )
        model = formats.load(fname) if isinstance(fname, str | os.PathLike) else formats.from_bytes(fname)
        self.learner.load(model)

    def to_xgboost(self) -> Any:
        """This model as the real XGBoost's `Booster`."""
        from hornbeam.api.interop import import_xgboost

        return import_xgboost().Booster(model_file=self.save_raw())

    def _callers_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "learner"}

    def __getstate__(self) -> dict[str, Any]:
        snapshot = self.learner.snapshot
        content = formats.to_bytes(settings.for_saving(snapshot, self.learner.attributes), warn=False)
        config = json.dumps(snapshot.params.as_given())
        return self._callers_fields() | {"handle": content, "config": config}

    def __setstate__(self, state: dict[str, Any]) -> None:
        others = dict(state)
        content, config = others.pop("handle"), others.pop("config", None)
        model = formats.from_bytes(content)
        vars(self).update(others)
        if config is not None:
            self.learner = Learner(
                settings.restored(model, make_params(json.loads(config))), model.attributes
            )
            return
        # XGBoost's own pickle, which comes here after `install_as_xgboost`, has both in one document.
        self.learner = Learner(settings.loaded(model, settings.empty()), model.attributes)
        self.load_config(json.dumps(ubjson.decode(content)["Config"], default=np.ndarray.tolist))

    def _like(self, learner: Learner) -> Self:
        other = self.from_learner(learner)
        vars(other).update(self._callers_fields())
        return other

    def copy(self) -> Self:
        """An independent booster. The trees never change, so they are shared."""
        return self._like(self.learner.copy())

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = memo[id(self)] = self.copy()
        vars(other).update(copy.deepcopy(self._callers_fields(), memo))
        return other

    def __getitem__(self, val: Any) -> Self:
        """A booster of one round, or of a slice of them."""
        return self._like(self.learner.sliced(*rounds_of(val, self.learner.model.n_rounds)))

    def __iter__(self) -> Iterator[Self]:
        whole = self.copy()
        return (whole[index] for index in range(whole.num_boosted_rounds()))
