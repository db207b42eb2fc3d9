"""On a worker: one task of the barrier stage, from its batches to the model."""

import contextlib
import json
import pickle
import time
import traceback
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray
from pyspark import BarrierTaskContext, TaskContext, cloudpickle

from hornbeam.api.booster import Booster
from hornbeam.api.training import train
from hornbeam.distributed.collective import CommunicatorContext, Config, get_rank
from hornbeam.distributed.matrices import Recipe
from hornbeam.distributed.tracker import RabitTracker
from hornbeam.errors import WorkerFailed, XGBoostError
from hornbeam.runtime.config import config_context
from hornbeam.runtime.version import VERSION
from hornbeam.spark.batches import Layout
from hornbeam.spark.parts import Part

# After another worker's death, Spark ends this task. Waiting for that keeps the death as the stage's cause.
_SECONDS_TO_BE_ENDED = 15.0
_SECONDS_TO_LEAVE = 10.0
_FEW_CLASSES = 100  # beyond these, at least half of the class numbers must occur


@dataclass
class Outcome:
    """What a task sends to the driver. Only the first worker sends the model."""

    rank: int
    booster: Booster | None = None
    history: dict[str, Any] = field(default_factory=dict)
    warned: list[str] = field(default_factory=list)
    error: Exception | None = None


@contextlib.contextmanager
def tracking(n_workers: int, host: str, port: int | None, config: Config) -> Iterator[RabitTracker]:
    tracker = RabitTracker(n_workers, host, port or 0, sortby="task", timeout=config.tracker_timeout or 0)
    try:
        tracker.start()
        yield tracker
    finally:
        tracker.free()


def with_classes(
    params: dict[str, Any], labels: NDArray[Any], column: str, start: Booster | None
) -> dict[str, Any]:
    """Add the objective for these distinct labels. As everywhere in Spark ML, they number classes from 0."""
    is_number = np.isfinite(labels) & (labels >= 0) & (labels == np.floor(labels))
    is_near = labels < max(2 * len(labels), _FEW_CLASSES)
    if len(wrong := labels[~(is_number & is_near)]):
        raise XGBoostError(
            f"A classifier's labels must be 0, 1, 2 and so on, but {column!r} holds {wrong[0]:g}. "
            "StringIndexer numbers a column's classes."
        )
    known = 0 if start is None else start.learner.model.n_outputs
    n_classes = int(params.get("num_class") or max(labels.max(initial=0) + 1, known))
    params = {name: value for name, value in params.items() if name != "num_class"}
    if n_classes <= 2 and known < 2:
        return params | {"objective": "binary:logistic"}
    return params | {"objective": "multi:softprob", "num_class": n_classes}


def _for_driver(error: Exception, rank: int) -> Exception:
    """The error with its traceback as a note, or a stand-in if it would not survive pickling."""
    note = f"On Spark worker {rank}:\n{''.join(traceback.format_exception(error))}"
    try:
        sent: Exception = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        sent = WorkerFailed(f"Worker {rank} raised {type(error).__name__}: {error}")
    sent.add_note(note)
    return sent


def _as_batch(content: bytes) -> Any:
    """One row of one column. `pyarrow.array` would import pandas."""
    buffers = [None, pyarrow.py_buffer(np.array([0, len(content)], np.int32)), pyarrow.py_buffer(content)]
    array = pyarrow.Array.from_buffers(pyarrow.binary(), 1, buffers)
    return pyarrow.RecordBatch.from_arrays([array], ["outcome"])


@dataclass(frozen=True)
class Task:
    """What Spark sends to every worker."""

    layout: Layout
    sources: dict[str, str]
    recipe: Recipe
    params: dict[str, Any]
    options: dict[str, Any]  # for `train`
    is_classifier: bool
    settings: dict[str, Any]  # for `config_context`
    n_workers: int
    config: Config
    unrounded: tuple[int, ...] = ()  # features whose exact values every batch must keep
    version: str = VERSION  # the driver's, once it is pickled
    worker_args: Any = field(default=None, repr=False)  # of the driver's tracker, as its `value`

    def run(self, batches: Iterable[Any]) -> Iterator[Any]:
        """An error goes to the driver as a result, since a retry would repeat it. A loss fails the task."""
        context = TaskContext.get()
        assert context is not None
        if self.version != VERSION:
            raise XGBoostError(f"The driver has hornbeam {self.version}, but this executor has {VERSION}.")
        outcome, joined = Outcome(context.partitionId()), self._join(context)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                with joined, config_context(**self.settings):
                    booster = self._train(batches, context, outcome.history)
                outcome.booster = None if outcome.rank else booster
            except Exception as error:
                if isinstance(error, WorkerFailed) and error.is_loss:
                    time.sleep(_SECONDS_TO_BE_ENDED)
                    raise
                outcome.error = _for_driver(error, outcome.rank)
        outcome.warned = [str(each.message) for each in caught if issubclass(each.category, UserWarning)]
        yield _as_batch(cloudpickle.dumps(outcome))

    def _join(self, context: TaskContext) -> contextlib.ExitStack:
        """Join the other workers, until the result is closed.

        A tracker serves one attempt. Spark does not tell a task which attempt it is in, so a retry finds
        that the driver's tracker refuses it. The first worker then starts another.
        """
        with contextlib.ExitStack() as stack:

            def enter(given: dict[str, Any]) -> contextlib.ExitStack:
                args = self.config.update_worker_args(self.config.get_comm_config(dict(given)))
                stack.enter_context(CommunicatorContext(**args, dmlc_task_id=context.partitionId()))
                if get_rank() != context.partitionId():
                    raise WorkerFailed("A worker of an earlier attempt has joined this one.", is_loss=True)
                return stack.pop_all()

            if self.worker_args is not None:
                with contextlib.suppress(WorkerFailed):
                    return enter(self.worker_args.value)
                stack.close()
            if not isinstance(context, BarrierTaskContext):  # a lone worker needs no tracker
                return stack.pop_all()
            own = None if context.partitionId() else stack.enter_context(self._tracking_here(context))
            return enter(json.loads(context.allGather(json.dumps(own))[0]))

    @contextlib.contextmanager
    def _tracking_here(self, context: BarrierTaskContext) -> Iterator[dict[str, Any]]:
        host = context.getTaskInfos()[0].address.rsplit(":", 1)[0].strip("[]")
        port = self.config.tracker_port if self.worker_args is None else None
        with tracking(self.n_workers, host, port, self.config) as tracker:
            try:
                yield tracker.worker_args()
            finally:
                with contextlib.suppress(WorkerFailed):  # each worker reports its own failure
                    tracker.wait_for(_SECONDS_TO_LEAVE)

    def _train(self, batches: Iterable[Any], context: TaskContext, history: dict[str, Any]) -> Booster:
        part, params = Part(self.layout, self.sources, self.recipe, self.unrounded), dict(self.params)
        part.read(batches)
        if self.is_classifier:
            params = with_classes(params, part.labels(), self.sources["label"], self.options["xgb_model"])
        if params.get("device") in ("cuda", "gpu") and "gpu" in context.resources():
            params["device"] = f"cuda:{context.resources()['gpu'].addresses[0].strip()}"
        training, validation = part.matrices()
        evals = [(training, "training")]
        if validation is not None:
            evals.append((validation, "validation"))
        elif self.options["early_stopping_rounds"]:
            raise XGBoostError(
                "early_stopping_rounds is set, but the validation indicator is true in no row."
            )
        return train(params, training, evals=evals, evals_result=history, **self.options)
