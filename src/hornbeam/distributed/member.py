"""A worker that drives its own rounds, in a job that a tracker has joined.

The user's matrices hold this worker's rows only, and prediction uses them as they are. Training and scoring
use each one's *shared* counterpart, which is made at first need. Before each step the workers check that they
are about to do the same thing.
"""

import contextlib
import hashlib
import secrets
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hornbeam.api.matrix import DMatrix
from hornbeam.boosting import settings
from hornbeam.boosting.custom import CustomMetric, Score
from hornbeam.boosting.learner import Learner
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.data.reading import Reading
from hornbeam.dataset import Dataset, make_dataset
from hornbeam.distributed import links, sharing
from hornbeam.distributed.matrices import RowChoice, take_chosen
from hornbeam.distributed.session import Session, describe
from hornbeam.distributed.socket_channel import SocketChannel
from hornbeam.distributed.worker import Worker
from hornbeam.errors import WorkerFailed, XGBoostError
from hornbeam.model import formats
from hornbeam.params import PARAMETERS, Params
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.threads import ThreadPool

# They may differ between workers, since they have no bearing on the model.
_OWN_PARAMETERS = {"nthread", "verbosity", "device", "validate_parameters", "fail_on_invalid_gpu_id"}
_DEFAULTS = Params()


def _same_or_none(first: Any, second: Any) -> Any:
    return first if first == second else None


def _digest(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class Member(Worker):
    channel: SocketChannel

    def __init__(self, session: Session) -> None:
        super().__init__(SocketChannel(session))
        self.communicator = Communicator(self.channel.allreduce)  # it knows of no rows
        self._session = session
        # By the user's matrix: the contents that its counterpart was made from, and the counterpart.
        self._shared = weakref.WeakKeyDictionary[DMatrix, tuple[Dataset, DMatrix]]()
        self._digests = weakref.WeakKeyDictionary[Learner, tuple[Snapshot, str]]()  # of their models
        self._described: tuple[Params | None, dict[str, str]] = None, {}
        self._latest_error: BaseException | None = None
        self._knows_of_failure = False

    # Failures

    @contextlib.contextmanager
    def in_step(self) -> Iterator["Member"]:
        try:
            yield self
        except BaseException as error:
            if isinstance(error, WorkerFailed) or self._session.failure is not None:
                self._knows_of_failure = True
            elif error is not self._latest_error:  # blocks are nested
                self._latest_error = error
                self.channel.note_error(error)
            raise

    def end_job(self, text: str) -> None:
        self._knows_of_failure = True
        self._session.end_job("failed", text, is_loss=False)

    def abandon(self, error: BaseException) -> None:
        self.end_job(f"raised {describe(error)}")

    def leave(self) -> None:
        with contextlib.suppress(WorkerFailed) if self._knows_of_failure else contextlib.nullcontext():
            self._session.leave()

    def print_line(self, line: str) -> None:
        for start in range(0, len(line) or 1, links.MOST_TEXT):
            self._session.tell("print", text=line[start : start + links.MOST_TEXT])

    # Agreement

    def agree(self, call: str, facts: dict[str, Any]) -> None:
        """Raise on every worker unless all are in this call, with these facts."""
        if self.channel.allreduce(_digest(repr(facts).encode()), _same_or_none, call) is None:
            sharing.require_same(self.communicator.gather(facts))

    def does_any(self, call: str, is_wanted: bool) -> bool:
        """Whether any worker wants what this call decides."""
        return self.channel.allreduce(is_wanted, max, call)

    def _facts_of(self, learner: Learner) -> dict[str, Any]:
        snapshot, params = learner.snapshot, learner.params
        if self._described[0] is not params:
            names = sorted((params.given | {"objective"}) & PARAMETERS.keys() - _OWN_PARAMETERS)
            changed = [name for name in names if getattr(params, name) != getattr(_DEFAULTS, name)]
            self._described = params, {f"`{name}`": repr(getattr(params, name)) for name in changed}
        known, digest = self._digests.get(learner, (None, ""))
        model = snapshot.model
        if known is None or known.model is not model:
            bare = replace(settings.for_saving(snapshot, {}), parameters={})
            digest = _digest(formats.to_bytes(bare, warn=False)) if model.n_rounds else ""
        self._digests[learner] = snapshot, digest
        return self._described[1] | {"the model": f"{model.n_rounds} rounds {digest}".strip()}

    # Matrices

    def shared(
        self, matrices: Sequence[DMatrix], call: str, facts: dict[str, Any], learner: Learner | None = None
    ) -> list[DMatrix]:
        """The counterparts of the matrices, once the workers agree on the call, `facts` and the learner."""
        own = [matrix.get_dataset() for matrix in matrices]
        facts = facts | {"which matrices are one": [matrices.index(each) for each in matrices]}
        state = None
        if learner is not None:
            is_untouched = self._digests.get(learner, (None,))[0] is learner.snapshot
            facts |= self._facts_of(learner)
            state = is_untouched, learner.has_trainer, facts["the model"]
        is_current = all(
            dataset.targets.communicator or self._shared.get(matrix, (None,))[0] is dataset
            for matrix, dataset in zip(matrices, own, strict=True)
        )
        summary = is_current and _digest(repr((facts, state)).encode())
        if not self.channel.allreduce(summary, _same_or_none, call):
            if learner is not None and self.communicator.reduce(state, _same_or_none) is None:
                # Some worker has loaded or copied its booster. Caches are filled together, so all start anew.
                learner.forget_caches()
                del self._digests[learner]
                facts |= self._facts_of(learner)
            sharing.require_same(self.communicator.gather(facts))
            for matrix in dict.fromkeys(matrices):
                self._share(matrix)
        return [
            matrix if dataset.targets.communicator else self._shared[matrix][1]
            for matrix, dataset in zip(matrices, own, strict=True)
        ]

    def _share(self, matrix: DMatrix) -> None:
        own = matrix.get_dataset()
        source, counterpart = self._shared.get(matrix, (None, None))
        kind = "a DMatrix" if own.table is not None else "a QuantileDMatrix"
        origin = own.binned_with if own.binned_with and own.binned_with[1] == self.channel.size else None
        is_whole = bool(own.targets.communicator)
        self.agree("the sharing of a matrix", {"the matrix": (kind, is_whole), "its bins": origin})
        if is_whole or not self.communicator.union(source is not own):
            return
        if own.table is None and origin is None:
            if self.communicator.union((own := own.with_values()).table is None):
                raise XGBoostError(
                    "This QuantileDMatrix was built outside the CommunicatorContext, so its bins come from "
                    "one worker's rows. Build it inside the context, or use a DMatrix."
                )
            source = None
        is_new = source is None or source.table is not own.table or source.schema is not own.schema
        if own.table is None:
            self.agree("the sharing of a matrix", {"the feature names": own.schema.names})
            shared = own.among(sharing.in_rank_order(self.channel, own.n_rows))
        elif self.communicator.union(is_new):
            shared = sharing.shared_features(own, matrix.nthread, self.channel)
        else:  # only meta info has changed
            assert source is not None
            assert counterpart is not None
            shared, before, after = counterpart.get_dataset(), source.targets, own.targets
            is_same = before.weights is after.weights and before.query_starts is after.query_starts
            shared = shared.without_bins() if self.communicator.union(not is_same) else shared
        shared = sharing.with_shared_targets(shared, own)
        self._shared[matrix] = matrix.get_dataset(), DMatrix.from_dataset(shared, matrix.missing)

    def dataset_of(self, reading: Reading, nthread: int | None, is_joined: bool) -> Dataset:
        """For a quantile matrix, this worker's rows as one process would read them among all the others."""
        reading = reading if is_joined else sharing.joined_reading(reading, nthread, self.channel)
        communicator = sharing.in_rank_order(self.channel, reading.table.n_rows)
        return make_dataset(reading, nthread, communicator).among(ALONE)

    def reread(self, own: Dataset, nthread: int | None) -> Dataset:
        """Likewise, for rows that came from a file."""
        own.targets.check_sizes()
        shared = sharing.shared_features(own, nthread, self.channel)
        return sharing.with_shared_targets(shared, own).among(ALONE)

    def quantised(self, own: Dataset, max_bin: int, reference: Dataset | None, pool: ThreadPool) -> Dataset:
        """Bin the result of `dataset_of` together with the other workers' rows."""
        own.targets.check_sizes()
        shared = own.among(sharing.in_rank_order(self.channel, own.n_rows))
        binned = sharing.with_shared_targets(shared, own).quantised(max_bin, reference, pool).among(ALONE)
        return replace(
            binned, binned_with=(self.communicator.reduce(secrets.token_hex(4), min), self.channel.size)
        )

    def take(self, matrix: DMatrix, choose: RowChoice, facts: dict[str, Any]) -> DMatrix:
        """The part of a shared matrix that `choose` picks from all workers' rows."""
        return take_chosen(self.shared([matrix], "a hold-out split", facts)[0], choose, self.channel)

    # Training and scoring

    @contextlib.contextmanager
    def boosting(self, learner: Learner, matrix: DMatrix, is_custom: bool) -> Iterator[DMatrix]:
        """A block that adds a round from the matrix's counterpart."""
        with self.in_step(), learner.lock:
            facts = {"whether the objective is custom": is_custom}
            (shared,) = self.shared([matrix], "a boosting round", facts, learner)
            digest = self._digests[learner][1]
            yield shared
            self._digests[learner] = learner.snapshot, digest  # equal models have gained equal trees

    def evaluate(
        self,
        learner: Learner,
        evals: Sequence[tuple[DMatrix, str]],
        metric: CustomMetric | None,
        output_margin: bool,
    ) -> list[Score]:
        with self.in_step():
            names = [name for _, name in evals]
            facts = {"the names in `evals`": names, "whether there is a custom metric": metric is not None}
            shared = self.shared([each for each, _ in evals], "an evaluation", facts, learner)
            return super().evaluate(learner, list(zip(shared, names, strict=True)), metric, output_margin)

    def prefers_higher(
        self, learner: Learner, matrix: DMatrix, metric: CustomMetric, name: str, output_margin: bool
    ) -> bool | None:
        (shared,) = self.shared([matrix], "the start of early stopping", {})
        return super().prefers_higher(learner, shared, metric, name, output_margin)
