"""The tree methods. Each grows trees on a dataset and adds them to its margins and its followers'."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from hornbeam.backends.base import TreeOrder
from hornbeam.backends.cpu.backend import CpuBackend
from hornbeam.backends.paged.backend import PagedBackend
from hornbeam.binning.binned import BinnedTable
from hornbeam.binning.binner import bin_table
from hornbeam.boosting.margins import add_margins
from hornbeam.boosting.revising import prune
from hornbeam.data.dataset import Dataset
from hornbeam.model.forest import Forest
from hornbeam.model.tree import Tree
from hornbeam.params import Params
from hornbeam.params.parsing import replaced
from hornbeam.predict.predictor import Predictor
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.timer import BINNING, MARGINS, StageTimer
from hornbeam.tree.grower import FeatureRules
from hornbeam.tree.state import TreeParams


@dataclass(frozen=True)
class Setting:
    """What a method works with for as long as it lives."""

    params: Params
    dataset: Dataset
    margins: F32
    tree_params: TreeParams
    feature_rules: FeatureRules
    tree_outputs: int
    timer: StageTimer


class Method(ABC):
    def __init__(self, setting: Setting, thread_pool: ThreadPool) -> None:
        self.setting = setting

    @abstractmethod
    def follow(self, dataset: Dataset, margins: F32, thread_pool: ThreadPool) -> None: ...

    @abstractmethod
    def grow(self, order: TreeOrder, thread_pool: ThreadPool) -> Tree: ...

    def _make_store(self, binned: BinnedTable, thread_pool: ThreadPool) -> CpuBackend:
        own = self.setting
        precision = own.params.histogram_precision
        store = PagedBackend if binned.space.is_disk or binned.communicator else CpuBackend
        return store(
            binned,
            own.margins,
            own.tree_params,
            own.feature_rules,
            precision,
            own.tree_outputs,
            own.timer,
            thread_pool,
        )


class Hist(Method):
    def __init__(self, setting: Setting, thread_pool: ThreadPool) -> None:
        super().__init__(setting, thread_pool)
        binned = setting.dataset.binned(setting.params.max_bin, thread_pool)
        setting.timer.direct[BINNING] += setting.dataset.binning_seconds
        self._store = self._make_store(binned, thread_pool)

    def follow(self, dataset: Dataset, margins: F32, thread_pool: ThreadPool) -> None:
        with self.setting.timer.stage(BINNING):
            self._store.follow(dataset.binned_like(self._store.cuts, thread_pool), margins)

    def grow(self, order: TreeOrder, thread_pool: ThreadPool) -> Tree:
        return self._store.grow(order, thread_pool)


class _OnRawValues(Method):
    """A method without fixed cuts, whose followers are scored by the predictor."""

    def __init__(self, setting: Setting, thread_pool: ThreadPool) -> None:
        super().__init__(setting, thread_pool)
        self._table = setting.dataset.whole_table()
        self._followers: list[tuple[Dataset, F32]] = []

    def follow(self, dataset: Dataset, margins: F32, thread_pool: ThreadPool) -> None:
        self._followers.append((dataset, margins))

    def _add_to_followers(self, tree: Tree, order: TreeOrder, thread_pool: ThreadPool) -> None:
        if not self._followers:
            return
        with self.setting.timer.stage(MARGINS):
            forest = Forest().appended([(tree, order.first_output)])
            predictor = Predictor(forest, self._table.n_columns, len(self.setting.margins))
            for dataset, margins in self._followers:
                add_margins(predictor, dataset, margins.T, thread_pool)


class Approx(_OnRawValues):
    """Bins the rows anew, weighted by Hessian, whenever the Hessians have changed."""

    def __init__(self, setting: Setting, thread_pool: ThreadPool) -> None:
        super().__init__(setting, thread_pool)
        setting.dataset.check_codes()
        self._store: CpuBackend | None = None
        self._hessians = np.zeros(0, np.float32)

    def grow(self, order: TreeOrder, thread_pool: ThreadPool) -> Tree:
        own, communicator = self.setting, self.setting.dataset.targets.communicator
        hessians = np.nan_to_num(np.abs(order.gradients[order.gradient_start, :, 1]))
        if self._store is None or communicator.union(not np.array_equal(hessians, self._hessians)):
            with own.timer.stage(BINNING):
                binned = bin_table(
                    self._table,
                    own.dataset.schema.categorical,
                    hessians,
                    own.params.max_bin,
                    thread_pool,
                    communicator=communicator,
                )
            own.dataset.note_cuts(binned.cuts)
            self._store, self._hessians = self._make_store(binned, thread_pool), hessians
        tree = self._store.grow(order, thread_pool)
        self._add_to_followers(tree, order, thread_pool)
        return tree


class Exact(_OnRawValues):
    """Grows without `gamma` and then prunes by it. The pruned tree is scored on the training rows too."""

    def __init__(self, setting: Setting, thread_pool: ThreadPool) -> None:
        from hornbeam.backends.exact.backend import ExactBackend

        super().__init__(setting, thread_pool)
        setting.tree_params.gamma = 0.0
        direction = setting.params.default_direction
        self._store = ExactBackend(
            self._table, setting.tree_params, setting.feature_rules, direction, setting.timer, thread_pool
        )
        self.follow(setting.dataset, setting.margins, thread_pool)

    def grow(self, order: TreeOrder, thread_pool: ThreadPool) -> Tree:
        tree, params = self._store.grow(order, thread_pool), self.setting.params
        if params.gamma > 0:
            tree = prune(
                tree,
                replaced(params, learning_rate=self.setting.tree_params.learning_rate, num_parallel_tree=1),
            )
        self._add_to_followers(tree, order, thread_pool)
        return tree
