"""What every back end is given and must do, and the loop over a tree's levels that most of them share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from hornbeam.backends.walking import TreeWalker
from hornbeam.binning.binned import BinnedTable
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.model.tree import Tree
from hornbeam.params import Params
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.timer import MARGINS, StageTimer
from hornbeam.tree.export import export_tree
from hornbeam.tree.grower import FeatureParams, Grower
from hornbeam.tree.state import TreeParams

if TYPE_CHECKING:
    from hornbeam.runtime.cuda.device import DeviceArray

_SMALL_CELLS = 1 << 18

Scored = tuple[Dataset, F32]  # rows, and their margins as outputs by rows


@dataclass(frozen=True)
class Training:
    """What a back end works with for as long as it lives. Its scratch memory is sized for `thread_pool`."""

    params: Params
    dataset: Dataset
    margins: F32  # outputs by rows
    eval_sets: Sequence[Scored]
    tree_params: TreeParams
    feature_params: FeatureParams
    tree_outputs: int  # the length of a leaf
    timer: StageTimer
    thread_pool: ThreadPool


class TreeRequest(NamedTuple):
    gradients: Any  # float32, outputs by rows by (g, h); on the host, or on the back end's device
    gradient_start: int  # the tree's first output in `gradients`
    first_output: int  # and in the margins
    key: tuple[int, ...]  # seeds the tree's random draws
    subsample: float
    probabilities: Any  # float32: each row's chance of being sampled, or None if all have `subsample`


class Backend(ABC):
    """Grows trees on the training rows. `boosting/methods.py` chooses which one does."""

    # A GPU adds to these in place of the host's margins: the training set's, and then each eval set's.
    device_margins: "list[DeviceArray] | None" = None

    @abstractmethod
    def grow(self, request: TreeRequest) -> Tree:
        """Grow one tree, and add its leaves to the margins of the training set and of every eval set."""

    def take_over(self, training: Training, binned: BinnedTable) -> bool:
        """Go on with other rows or bins in place of its own, if it can. That saves setting up another."""
        return False

    def bind_reload(self, binned: BinnedTable) -> Callable[[], None] | None:
        """What to call after its own `binned` has been rewritten in place, if it can go on from that."""
        return None


class SteppingBackend(Backend):
    """Takes turns with the grower from Python, a batch of nodes at a time. A batch is usually a level.

    The back end for rows in memory runs the same loop in compiled code: see `cpu/driver.py`.
    """

    _grower: Grower

    def grow(self, request: TreeRequest) -> Tree:
        grower, state = self._grower, self._grower.state
        grower.prepare_tree(request.key)
        self._start_tree(request)
        while state.n_requests:
            self._find_splits()
            n_nodes = len(state.nodes)
            grower.make_room()
            if len(state.nodes) > n_nodes:
                self._resize()
            self._apply_splits()
        export_tree(state)
        return self._finish_tree(grower.finished_tree(), request)

    @abstractmethod
    def _start_tree(self, request: TreeRequest) -> None:
        """Choose the gradients' scale, sample the rows, and request the root."""

    @abstractmethod
    def _find_splits(self) -> None:
        """Give the grower the best splits of the nodes that it has requested."""

    @abstractmethod
    def _resize(self) -> None:
        """Make room for as many nodes as the grower now has room for."""

    @abstractmethod
    def _apply_splits(self) -> None:
        """Have the grower choose a batch of nodes, partition their rows, and request their children."""

    @abstractmethod
    def _finish_tree(self, tree: Tree, request: TreeRequest) -> Tree:
        """Add the tree to all margins."""


def is_small(dataset: Dataset) -> bool:
    """Whether setting up a back end for these rows takes about as long as growing a tree, or longer."""
    is_in_memory = not (dataset.space.is_disk or dataset.targets.communicator)
    return is_in_memory and dataset.n_rows * dataset.schema.n_features <= _SMALL_CELLS


def add_by_prediction(tree: Tree, first_output: int, sets: Sequence[Scored], training: Training) -> None:
    """Add a tree to margins from the rows' raw values, for a back end that has no fixed bins."""
    if not sets:
        return
    with training.timer.stage(MARGINS):
        for dataset, margins in sets:
            TreeWalker(dataset, margins).walk([(tree, first_output)], training.thread_pool)


def not_finite() -> XGBoostError:
    return XGBoostError(
        "A gradient or Hessian is NaN or too large for float32. Check the objective, the scale of the "
        "labels and weights, and the learning rate."
    )
