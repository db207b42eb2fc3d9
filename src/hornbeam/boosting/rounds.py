"""One round of tree boosting: gradients, then a tree for each output."""

import time

import numpy as np

from hornbeam.backends.base import TreeOrder
from hornbeam.boosting.methods import Approx, Exact, Hist, Method, Setting
from hornbeam.boosting.sampling import reweighted, sampling_chances
from hornbeam.boosting.tree_params import make_feature_rules, make_tree_params, rate_of
from hornbeam.data.dataset import Dataset
from hornbeam.data.reading import MAX_ROWS
from hornbeam.errors import XGBoostError
from hornbeam.model.tree import Tree
from hornbeam.objectives import Objective
from hornbeam.objectives.base import GradientStep
from hornbeam.params import Params
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.timer import GRADIENTS, StageTimer

_METHODS: dict[str, type[Method]] = {"hist": Hist, "approx": Approx, "exact": Exact}


class TreeBooster:
    """Grows rounds on a dataset, keeping `margins` (outputs by rows) and every follower's up to date.

    Its scratch is sized for `thread_pool`, which every later call must pass.
    """

    def __init__(
        self, params: Params, objective: Objective, dataset: Dataset, margins: F32, thread_pool: ThreadPool
    ) -> None:
        self.check_size(dataset)
        self.timer = StageTimer()
        self._params, self._objective, self._dataset, self._margins = params, objective, dataset, margins
        self._step: GradientStep | None = None
        tree_params, feature_rules = (
            make_tree_params(params, objective, dataset),
            make_feature_rules(params, dataset),
        )
        tree_outputs = len(margins) if params.multi_strategy == "multi_output_tree" else 1
        setting = Setting(params, dataset, margins, tree_params, feature_rules, tree_outputs, self.timer)
        self._method = self._make_method(setting, thread_pool)
        self._samples_by_gradient = params.sampling_method == "gradient_based" and params.subsample < 1
        self._gradients = dataset.space.zeros((*margins.shape, 2), np.float32)

    @staticmethod
    def check_size(dataset: Dataset) -> None:
        if not 0 < dataset.total_rows <= MAX_ROWS or dataset.schema.n_features == 0:
            raise XGBoostError(
                f"Training needs from 1 to {MAX_ROWS:,} rows and at least one feature, but the data has "
                f"{dataset.total_rows:,} rows and {dataset.schema.n_features} features."
            )

    def _make_method(self, setting: Setting, thread_pool: ThreadPool) -> Method:
        return _METHODS[setting.params.tree_method](setting, thread_pool)

    def follow(self, dataset: Dataset, margins: F32, thread_pool: ThreadPool) -> None:
        """Add later trees to the margins of other rows, which must conform to the model's schema."""
        self._method.follow(dataset, margins, thread_pool)

    def set_learning_rate(self, params: Params) -> None:
        """Any other change of parameters needs a new booster."""
        self._method.setting.tree_params.learning_rate = rate_of(params)

    def _compute_gradients(self, round_index: int, thread_pool: ThreadPool) -> F32:
        started = time.perf_counter()
        if self._step is None:
            self._step = self._objective.bind(self._dataset.targets, self._margins, self._gradients)
        self._step(thread_pool, round_index)
        self.timer.direct[GRADIENTS] += time.perf_counter() - started
        return self._gradients

    def boost(
        self, round_index: int, thread_pool: ThreadPool, gradients: F32 | None = None
    ) -> list[tuple[Tree, int]]:
        """The round's trees and their outputs. Their leaves are added to all margins."""
        method, params = self._method, self._params
        if gradients is None:
            gradients = self._compute_gradients(round_index, thread_pool)
        elif gradients.shape != self._gradients.shape:
            raise XGBoostError(
                f"Gradients must have the shape {self._gradients.shape}, not {gradients.shape}."
            )
        width, trees = method.setting.tree_outputs, []
        for output in range(0, len(gradients), width):
            own, start, chances = gradients, output, None
            if self._samples_by_gradient:
                chances = sampling_chances(
                    gradients[output : output + width], params.subsample, self._dataset.targets.communicator
                )
                own, start = reweighted(gradients[output : output + width], chances), 0
            for copy in range(params.num_parallel_tree):
                name = (params.seed, round_index, output, copy)
                order = TreeOrder(own, start, output, name, params.subsample, chances)
                trees.append((method.grow(order, thread_pool), output))
        return trees
