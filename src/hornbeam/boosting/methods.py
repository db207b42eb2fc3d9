"""The tree methods. Each grows trees on a dataset and adds them to its margins and its followers'."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from hornbeam.boosting.margins import add_margins
from hornbeam.boosting.revising import prune
from hornbeam.data.binned import BinnedTable
from hornbeam.data.binning import bin_table
from hornbeam.data.dataset import Dataset
from hornbeam.model.forest import Forest
from hornbeam.model.tree import Tree
from hornbeam.params import Params
from hornbeam.params.parsing import replaced
from hornbeam.predict.predictor import Predictor
from hornbeam.runtime.spans import F32
from hornbeam.runtime.team import Team
from hornbeam.runtime.timer import BINNING, MARGINS, StageTimer
from hornbeam.stores.memory import MemoryStore
from hornbeam.stores.order import TreeOrder
from hornbeam.stores.parted import PartedStore
from hornbeam.tree.grower import FeatureRules
from hornbeam.tree.state import Rules


@dataclass(frozen=True)
class Setting:
    """What a method works with for as long as it lives."""

    params: Params
    dataset: Dataset
    margins: F32
    rules: Rules
    feature_rules: FeatureRules
    tree_outputs: int
    timer: StageTimer


class Method(ABC):
    def __init__(self, setting: Setting, team: Team) -> None:
        self.setting = setting

    @abstractmethod
    def follow(self, dataset: Dataset, margins: F32, team: Team) -> None: ...

    @abstractmethod
    def grow(self, order: TreeOrder, team: Team) -> Tree: ...

    def _make_store(self, binned: BinnedTable, team: Team) -> MemoryStore:
        own = self.setting
        precision = own.params.histogram_precision
        store = PartedStore if binned.space.is_disk or binned.peers else MemoryStore
        return store(
            binned, own.margins, own.rules, own.feature_rules, precision, own.tree_outputs, own.timer, team
        )


class Hist(Method):
    def __init__(self, setting: Setting, team: Team) -> None:
        super().__init__(setting, team)
        binned = setting.dataset.binned(setting.params.max_bin, team)
        setting.timer.direct[BINNING] += setting.dataset.binning_seconds
        self._store = self._make_store(binned, team)

    def follow(self, dataset: Dataset, margins: F32, team: Team) -> None:
        with self.setting.timer.stage(BINNING):
            self._store.follow(dataset.binned_like(self._store.cuts, team), margins)

    def grow(self, order: TreeOrder, team: Team) -> Tree:
        return self._store.grow(order, team)


class _OnRawValues(Method):
    """A method without fixed cuts, whose followers are scored by the predictor."""

    def __init__(self, setting: Setting, team: Team) -> None:
        super().__init__(setting, team)
        self._table = setting.dataset.whole_table()
        self._followers: list[tuple[Dataset, F32]] = []

    def follow(self, dataset: Dataset, margins: F32, team: Team) -> None:
        self._followers.append((dataset, margins))

    def _add_to_followers(self, tree: Tree, order: TreeOrder, team: Team) -> None:
        if not self._followers:
            return
        with self.setting.timer.stage(MARGINS):
            forest = Forest().appended([(tree, order.first_output)])
            predictor = Predictor(forest, self._table.n_columns, len(self.setting.margins))
            for dataset, margins in self._followers:
                add_margins(predictor, dataset, margins.T, team)


class Approx(_OnRawValues):
    """Bins the rows anew, weighted by Hessian, whenever the Hessians have changed."""

    def __init__(self, setting: Setting, team: Team) -> None:
        super().__init__(setting, team)
        setting.dataset.check_codes()
        self._store: MemoryStore | None = None
        self._hessians = np.zeros(0, np.float32)

    def grow(self, order: TreeOrder, team: Team) -> Tree:
        own, peers = self.setting, self.setting.dataset.targets.peers
        hessians = np.nan_to_num(np.abs(order.gradients[order.gradient_start, :, 1]))
        if self._store is None or peers.union(not np.array_equal(hessians, self._hessians)):
            with own.timer.stage(BINNING):
                binned = bin_table(
                    self._table,
                    own.dataset.schema.categorical,
                    hessians,
                    own.params.max_bin,
                    team,
                    peers=peers,
                )
            own.dataset.note_cuts(binned.cuts)
            self._store, self._hessians = self._make_store(binned, team), hessians
        tree = self._store.grow(order, team)
        self._add_to_followers(tree, order, team)
        return tree


class Exact(_OnRawValues):
    """Grows without `gamma` and then prunes by it. The pruned tree is scored on the training rows too."""

    def __init__(self, setting: Setting, team: Team) -> None:
        from hornbeam.stores.exact.store import SortedStore

        super().__init__(setting, team)
        setting.rules.gamma = 0.0
        direction = setting.params.default_direction
        self._store = SortedStore(
            self._table, setting.rules, setting.feature_rules, direction, setting.timer, team
        )
        self.follow(setting.dataset, setting.margins, team)

    def grow(self, order: TreeOrder, team: Team) -> Tree:
        tree, params = self._store.grow(order, team), self.setting.params
        if params.gamma > 0:
            tree = prune(
                tree, replaced(params, learning_rate=self.setting.rules.learning_rate, num_parallel_tree=1)
            )
        self._add_to_followers(tree, order, team)
        return tree
