"""One round of tree boosting: gradients, then a tree for each output."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hornbeam.backends.base import Backend, Scored, Training, TreeRequest
from hornbeam.boosting.methods import make_backend
from hornbeam.boosting.sampling import reweighted, sampling_probabilities
from hornbeam.boosting.tree_params import make_feature_params, make_tree_params, rate_of
from hornbeam.data.reading import MAX_ROWS
from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.model.tree import Tree
from hornbeam.objectives import Objective
from hornbeam.objectives.labels import row_weights
from hornbeam.params import Params
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.timer import GRADIENTS, StageTimer

if TYPE_CHECKING:
    from hornbeam.runtime.cuda.device import Device, DeviceArray


class TreeBooster:
    """Grows rounds on a dataset, and adds them to `margins` (outputs by rows) and to each eval set's.

    On a GPU the trees are added to `device_margins` instead, which the caller fills and reads. `notify` is
    told of any work that was meant for `device` and is done on the CPU. `spare` is an earlier booster's
    `backend`, which this one may take over.
    """

    def __init__(
        self,
        params: Params,
        objective: Objective,
        dataset: Dataset,
        margins: F32,
        eval_sets: Sequence[Scored],
        thread_pool: ThreadPool,
        device: "Device | None",
        notify: Callable[[str], None],
        spare: Backend | None = None,
    ) -> None:
        if not 0 < dataset.total_rows <= MAX_ROWS or dataset.schema.n_features == 0:
            raise XGBoostError(
                f"Training needs from 1 to {MAX_ROWS:,} rows and at least one feature, but the data has "
                f"{dataset.total_rows:,} rows and {dataset.schema.n_features} features."
            )
        self.timer = StageTimer()
        self._training = Training(
            params=params,
            dataset=dataset,
            margins=margins,
            eval_sets=eval_sets,
            tree_params=make_tree_params(params, objective, dataset),
            feature_params=make_feature_params(params, dataset),
            tree_outputs=len(margins) if params.multi_strategy == "multi_output_tree" else 1,
            timer=self.timer,
            thread_pool=thread_pool,
        )
        self.backend = make_backend(self._training, device, notify, spare)
        self.device_margins = self.backend.device_margins
        self._objective, self._notify = objective, notify
        self._samples_by_gradient = params.sampling_method == "gradient_based" and params.subsample < 1
        # Where the objective writes its gradients, and the call that makes it do so. Both are made on demand.
        self._gradients: Any = None
        self._compute: Callable[[ThreadPool, int], object] | None = None

    @cached_property
    def _counted(self) -> F32:
        """Room for one tree's gradients, and then the output whose Hessian counts the rows."""
        dataset, weights = self._training.dataset, row_weights(self._training.dataset.targets)
        counted = dataset.space.zeros((self._training.tree_outputs + 1, dataset.n_rows, 2), np.float32)
        counted[-1, :, 1] = 1 if weights is None else weights != 0
        return counted

    def set_learning_rate(self, params: Params) -> None:
        """Any other change of parameters needs a new booster."""
        self._training.tree_params.learning_rate = rate_of(params)

    def _bind_on_host(self) -> Callable[[ThreadPool, int], object]:
        dataset, margins = self._training.dataset, self._training.margins
        self._gradients = dataset.space.zeros((*margins.shape, 2), np.float32)
        return self._objective.bind(dataset.targets, margins, self._gradients)

    def _bind_for_device(self, on_device: "DeviceArray") -> Callable[[ThreadPool, int], object]:
        from hornbeam.objectives.cuda import bind_gradients, has_device_gradients

        objective, targets, margins = self._objective, self._training.dataset.targets, self._training.margins
        if has_device_gradients(objective) and not self._samples_by_gradient:
            self._gradients = on_device.device.empty((*margins.shape, 2), np.float32)
            launch = bind_gradients(objective, targets, margins, on_device, self._gradients)
            return lambda thread_pool, round_index: launch()
        what = "Gradient-based sampling" if has_device_gradients(objective) else objective.name
        self._notify(f"{what} takes its gradients on the CPU. The trees still grow on the GPU.")
        on_device.get(margins)
        compute = self._bind_on_host()
        return lambda thread_pool, round_index: (on_device.get(margins), compute(thread_pool, round_index))

    def _compute_gradients(self, round_index: int) -> Any:
        started = time.perf_counter()
        if self._compute is None:
            on_device = self.device_margins
            self._compute = self._bind_for_device(on_device[0]) if on_device else self._bind_on_host()
        self._compute(self._training.thread_pool, round_index)
        self.timer.direct[GRADIENTS] += time.perf_counter() - started
        return self._gradients

    def boost(self, forest: Forest, gradients: F32 | None = None) -> list[tuple[Tree, int]]:
        """The trees of the round that follows `forest`, each with its output."""
        training, params, round_index = self._training, self._training.params, forest.n_rounds
        if gradients is None:
            gradients = self._compute_gradients(round_index)
        elif gradients.shape != (shape := (*training.margins.shape, 2)):
            raise XGBoostError(f"Gradients must have the shape {shape}, not {gradients.shape}.")
        width, trees = training.tree_outputs, []
        for output in range(0, len(gradients), width):
            pairs, start, probabilities = gradients, output, None
            if self._samples_by_gradient:
                pairs, communicator = (
                    gradients[output : output + width],
                    training.dataset.targets.communicator,
                )
                probabilities = sampling_probabilities(pairs, params.subsample, communicator)
                pairs, start = reweighted(pairs, probabilities), 0
            if training.tree_params.counts_rows:
                self._counted[:width] = pairs[start : start + width]
                pairs, start = self._counted, 0
            training.feature_params.earlier_gains.select(forest, output)
            for copy in range(params.num_parallel_tree):
                key = (params.seed, round_index, output, copy)
                request = TreeRequest(pairs, start, output, key, params.subsample, probabilities)
                trees.append((self.backend.grow(request), output))
        return trees
