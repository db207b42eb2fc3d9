"""Choosing the back end, from the tree method, the device and where the rows are."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from hornbeam.backends.base import Backend, Training, TreeRequest, add_by_prediction, is_small
from hornbeam.backends.cpu.backend import CpuBackend
from hornbeam.backends.paged.backend import PagedBackend
from hornbeam.binning.binned import BinnedTable
from hornbeam.binning.binner import bin_table
from hornbeam.binning.rebinning import Rebinner
from hornbeam.boosting.choices import histogram_options, stays_on_cpu
from hornbeam.boosting.updaters import prune
from hornbeam.data.table import DenseTable
from hornbeam.model.tree import Tree
from hornbeam.runtime.records import replaced
from hornbeam.runtime.spans import F32
from hornbeam.runtime.timer import BINNING

if TYPE_CHECKING:
    from hornbeam.runtime.cuda.device import Device


def make_backend(
    training: Training, device: "Device | None", notify: Callable[[str], None], spare: Backend | None = None
) -> Backend:
    """The back end on `device` or else, after telling `notify` why not, a new one on the CPU or `spare`."""
    params, dataset = training.params, training.dataset
    if device is not None and (obstacle := _obstacle_to_gpu(training, device)):
        notify(stays_on_cpu(obstacle))
        device = None
    if params.tree_method == "exact":
        return _exact_backend(training)
    if params.tree_method == "approx":
        return ApproxBackend(training)
    binned = dataset.binned(params.max_bin, training.thread_pool, device)
    training.timer.direct[BINNING] += dataset.binning_seconds
    if device is None:
        return _histogram_backend(training, binned, spare)
    from hornbeam.backends.cuda.backend import CudaBackend

    with training.timer.stage(BINNING):
        return CudaBackend(training, binned, device)


def _obstacle_to_gpu(training: Training, device: "Device") -> str | None:
    params, datasets = training.params, [training.dataset, *(each for each, _ in training.eval_sets)]
    if params.tree_method != "hist":
        return f"tree_method={params.tree_method!r}"
    if options := histogram_options(params):
        return f"`{options[0]}`"
    if params.symmetric_trees:
        return "`symmetric_trees`"
    if "refresh" in params.updater:
        return "the `refresh` updater"
    if any(each.is_sparse for each in datasets):
        return "sparse input"
    if any(each.space.is_disk or each.targets.communicator for each in datasets):
        return "rows on disk or on several workers"
    from hornbeam.backends.cuda.backend import obstacle_in

    return obstacle_in(training.dataset.binned(params.max_bin, training.thread_pool, device))


def _histogram_backend(training: Training, binned: BinnedTable, spare: Backend | None) -> Backend:
    if spare is not None and spare.take_over(training, binned):
        return spare
    return (PagedBackend if binned.space.is_disk or binned.communicator else CpuBackend)(training, binned)


def _exact_backend(training: Training) -> Backend:
    """As in XGBoost, exact trees grow without `gamma` and are then pruned by it."""
    from hornbeam.backends.exact.backend import ExactBackend

    params, tree_params = training.params, training.tree_params
    tree_params.gamma = 0.0

    def pruned(tree: Tree) -> Tree:
        if params.gamma <= 0:
            return tree
        return prune(tree, replaced(params, learning_rate=tree_params.learning_rate, num_parallel_tree=1))

    return ExactBackend(training, pruned)


class ApproxBackend(Backend):
    """Bins the rows anew whenever the Hessians change, by Hessian-weighted quantiles.

    This is the global variant of the approximate algorithm in Chen and Guestrin (2016), "XGBoost: A Scalable
    Tree Boosting System".
    """

    def __init__(self, training: Training) -> None:
        self._training, self._table = training, training.dataset.whole_table()
        training.dataset.check_trainable()
        self._backend: Backend | None = None
        self._without_eval_sets = replaced(training, eval_sets=())
        self._hessians = np.zeros(0, np.float32)
        self._rebinner: Rebinner | None = None
        self._binned: BinnedTable | None = None
        self._reload: Callable[[], None] | None = None

    def grow(self, request: TreeRequest) -> Tree:
        training, communicator = self._training, self._training.dataset.targets.communicator
        hessians = np.abs(request.gradients[request.gradient_start, :, 1])
        if self._backend is None or communicator.union((hessians != self._hessians).any()):
            with training.timer.stage(BINNING):
                binned = self._bin(hessians)
            if self._backend and self._reload and binned is self._binned:
                self._reload()
            else:
                self._backend = _histogram_backend(self._without_eval_sets, binned, self._backend)
                self._binned = binned if self._rebinner else None
                self._reload = self._backend.bind_reload(binned) if self._rebinner else None
            self._hessians = hessians
        tree = self._backend.grow(request)
        add_by_prediction(tree, request.first_output, training.eval_sets, training)
        return tree

    def _bin(self, hessians: F32) -> BinnedTable:
        training, dataset = self._training, self._training.dataset
        table, rebinner = self._table, self._rebinner
        weights = hessians if np.isfinite(hessians).all() else np.nan_to_num(hessians)
        if rebinner and (cuts := rebinner.rebin(weights)):
            dataset.note_cuts(cuts)
            return rebinner.binned
        binned = bin_table(
            table,
            dataset.schema.categorical,
            weights,
            training.params.max_bin,
            training.thread_pool,
            communicator=dataset.targets.communicator,
        )
        dataset.note_cuts(binned.cuts)
        # Spare bins change no tree, unless thresholds are drawn at random or a last bin holds infinity.
        may_pad = not training.params.extra_trees and np.isfinite(binned.cuts.values).all()
        if may_pad and self._backend and isinstance(table, DenseTable) and is_small(dataset):
            least_bins = rebinner.bin_counts if rebinner else 0
            self._rebinner = Rebinner(table, binned, least_bins, training.thread_pool)
            return self._rebinner.binned
        return binned
