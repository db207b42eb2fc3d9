"""Rounds on a GPU. Margins stay there, and come back only when something on the host reads them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hornbeam.backends.base import TreeOrder
from hornbeam.backends.cuda.backend import CudaBackend, obstacle_in
from hornbeam.boosting import choices
from hornbeam.boosting.margins import CachedMargins
from hornbeam.boosting.methods import Method, Setting
from hornbeam.boosting.rounds import TreeBooster
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.boosting.trainers import Growing, Round
from hornbeam.data.dataset import Dataset
from hornbeam.model.tree import Tree
from hornbeam.objectives import Objective
from hornbeam.objectives.cuda import bind_gradients, has_device_gradients
from hornbeam.params import Params
from hornbeam.runtime.cuda.device import Device, DeviceArray
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.timer import BINNING, GRADIENTS


def _find_obstacle(
    params: Params, datasets: Sequence[Dataset], device: Device, thread_pool: ThreadPool
) -> str | None:
    """What keeps this training on the CPU, if anything. The first dataset is the one to train on."""
    if params.tree_method != "hist":
        return f"tree_method={params.tree_method!r}"
    if params.symmetric_trees:
        return "`symmetric_trees`"
    if "refresh" in params.updater:
        return "the `refresh` updater"
    if any(each.is_sparse for each in datasets):
        return "sparse input"
    if any(each.space.is_disk or each.targets.communicator for each in datasets):
        return "rows on disk or on several workers"
    TreeBooster.check_size(datasets[0])
    return obstacle_in(datasets[0].binned(params.max_bin, thread_pool, device))


class _OnDevice(Method):
    def __init__(self, setting: Setting, thread_pool: ThreadPool, device: Device) -> None:
        super().__init__(setting, thread_pool)
        own, self._device = setting, device
        binned = own.dataset.binned(own.params.max_bin, thread_pool, device)
        own.timer.direct[BINNING] += own.dataset.binning_seconds
        with own.timer.stage(BINNING):
            self._store = CudaBackend(
                device,
                binned,
                own.tree_params,
                own.feature_rules,
                own.params.histogram_precision,
                own.tree_outputs,
                len(own.margins),
                own.timer,
            )
        self.margins = [self._store.margins]  # then the followers'
        self.gradients = device.empty((*own.margins.shape, 2), np.float32)
        self._sent: Any = None
        self._chances: DeviceArray | None = None

    def follow(self, dataset: Dataset, margins: F32, thread_pool: ThreadPool) -> None:
        with self.setting.timer.stage(BINNING):
            self.margins.append(
                self._store.follow(dataset.binned_like(self._store.cuts, thread_pool, self._device))
            )

    def begin_round(self) -> None:
        self._sent = None

    def grow(self, order: TreeOrder, thread_pool: ThreadPool) -> Tree:
        if isinstance(order.gradients, np.ndarray):
            if order.gradients is not self._sent:
                self.gradients[: len(order.gradients)].set(order.gradients)
                self._sent = order.gradients
                self._chances = None if order.chances is None else self._device.upload(order.chances)
            order = order._replace(gradients=self.gradients, chances=self._chances)  # type: ignore[arg-type]
        return self._store.grow(order)


class _DeviceBooster(TreeBooster):
    """Where the gradients need the host, as with ranking or a custom objective, the trees still grow here."""

    _method: _OnDevice

    def __init__(
        self,
        params: Params,
        objective: Objective,
        dataset: Dataset,
        margins: F32,
        thread_pool: ThreadPool,
        device: Device,
    ) -> None:
        self._device = device
        super().__init__(params, objective, dataset, margins, thread_pool)
        self._device_step: Callable[[], None] | None = None
        self.needs_host = not has_device_gradients(objective) or self._samples_by_gradient

    def _make_method(self, setting: Setting, thread_pool: ThreadPool) -> Method:
        return _OnDevice(setting, thread_pool, self._device)

    def _compute_gradients(self, round_index: int, thread_pool: ThreadPool) -> Any:
        if self.needs_host:
            self._method.margins[0].get(self._margins)
            return super()._compute_gradients(round_index, thread_pool)
        method, started = self._method, time.perf_counter()
        if self._device_step is None:
            self._device_step = bind_gradients(
                self._objective, self._dataset.targets, self._margins, method.margins[0], method.gradients
            )
        self._device_step()
        self.timer.direct[GRADIENTS] += time.perf_counter() - started
        return method.gradients

    def take_over(self, tracked: Sequence[CachedMargins]) -> None:
        self._method.begin_round()
        for margins, on_device in zip(tracked, self._method.margins, strict=True):
            margins.hand_to(on_device)


class _GrowingOnDevice(Growing):
    engine: _DeviceBooster

    def __init__(
        self,
        snapshot: Snapshot,
        margins: CachedMargins,
        thread_pool: ThreadPool,
        followers: Sequence[CachedMargins],
    ) -> None:
        self._device = snapshot.device
        super().__init__(snapshot, margins, thread_pool, followers)

    def _make_engine(self) -> TreeBooster:
        dataset, values = self.margins.dataset, self.margins.values
        return _DeviceBooster(
            self._engine_params, self.objective, dataset, values, self.thread_pool, self._device
        )

    def _catch_up(self, snapshot: Snapshot) -> None:
        for margins in self._tracked:
            if not margins.is_kept_on_device(snapshot):
                margins.bring_up_to(snapshot, self.thread_pool)

    def _grow_round(self, round_index: int, pairs: F32 | None) -> Round:
        self.engine.take_over(self._tracked)
        return self.engine.boost(round_index, self.thread_pool, pairs)


def grow_on_device(
    snapshot: Snapshot,
    margins: CachedMargins,
    thread_pool: ThreadPool,
    followers: Sequence[CachedMargins],
    notify: Callable[[Params, str], None],
) -> Growing:
    """A trainer on the snapshot's GPU or else, after a note that says why, on the CPU."""
    params = choices.for_growing(snapshot.params, snapshot.model, margins.dataset)
    datasets = [each.dataset for each in (margins, *followers)]
    if obstacle := _find_obstacle(params, datasets, snapshot.device, thread_pool):
        notify(params, choices.stays_on_cpu(obstacle))
        return Growing(snapshot, margins, thread_pool, followers)
    trainer = _GrowingOnDevice(snapshot, margins, thread_pool, followers)
    if trainer.engine.needs_host:
        what = (
            "Gradient-based sampling" if has_device_gradients(snapshot.objective) else snapshot.objective.name
        )
        notify(params, f"{what} takes its gradients on the CPU. The trees still grow on the GPU.")
    return trainer
