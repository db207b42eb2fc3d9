"""A forest ready for scoring: picks the engine for each call and builds its layout when first needed."""

from typing import TYPE_CHECKING, cast

import numpy as np

from hornbeam.data.table import DenseTable, OnDevice, Table
from hornbeam.errors import XGBoostError
from hornbeam.model.forest import Forest
from hornbeam.predict.batch import BatchEngine
from hornbeam.predict.engine import Threads
from hornbeam.predict.explainer import Explainer
from hornbeam.predict.linear import LinearPredictor, on_diagonal
from hornbeam.predict.packed_nodes import pack_nodes
from hornbeam.predict.rows import check_background, check_margins, check_width
from hornbeam.predict.splits import cover_fractions, flatten_splits
from hornbeam.predict.tiles import TilePlan, plan_tiles
from hornbeam.predict.walker import Walker
from hornbeam.runtime.spans import F32, F64

if TYPE_CHECKING:
    from hornbeam.model.model import Model
    from hornbeam.predict.cuda.forest import DeviceForest
    from hornbeam.predict.dependence import Dependence
    from hornbeam.runtime.cuda.device import Device

# The batch engine takes a call of at least this many rows, plus one for every so many splits in a tree.
_BATCH_MIN_ROWS, _SPLITS_PER_ROW, _MOST_MIN_ROWS = 6, 16, 32
_PACKED_MIN_ROWS = 20  # or at least this many, once the walker's nodes are packed
# It is prepared once walking has cost about as much as preparing would, counted in walks of a row through a
# tree. So a script that scores a few rows never pays for it.
_PREPARATION_WALKS, _PREPARATION_WALKS_PER_SPLIT = 200_000, 20
_ROWS_TO_PACK = 100
_LEVELS_PER_WALK = 10  # a deeper tree counts as several
_FEATURES_PER_WALK = 10  # binning this many takes as long as one walk
_WALKS_PER_EXPLANATION = 1000  # a GPU needs thousands of rows to be quicker at SHAP, whatever the model


def _chosen_device(table: Table, device: "Device | None", n_walks: int) -> "Device | None":
    """The GPU that holds the table, or else the one offered, if there is enough work to pay for the trip."""
    if isinstance(table, OnDevice):
        return table.device
    is_worth_it = device is not None and isinstance(table, DenseTable) and n_walks >= device.least_walks
    return device if is_worth_it else None


class Predictor:
    """Scores and explains a forest, on any number of threads. Any that race to build a layout agree.

    `threads` is a thread pool or an `nthread`, and `device` a GPU to use if that is quicker.
    Explanations end with a bias column that excludes the intercept.
    `n_outputs` is by default the number that the trees reach.
    """

    def __init__(self, forest: Forest, n_features: int, n_outputs: int | None = None) -> None:
        self.forest, self.n_features = forest, n_features
        self._splits = splits = flatten_splits(forest, n_features)
        reached = int(splits.outputs.max(initial=0)) + splits.leaf_width
        self.n_outputs = reached if n_outputs is None else n_outputs
        if reached > self.n_outputs or splits.outputs.min(initial=0) < 0:
            raise XGBoostError(f"The trees add to an output that is not among the model's {self.n_outputs}.")
        n_splits = len(splits.records)
        extra_rows = n_splits // (_SPLITS_PER_ROW * max(forest.n_trees, 1))
        self._batch_min_rows = min(_BATCH_MIN_ROWS + extra_rows, _MOST_MIN_ROWS)
        self._walks_until_batch = _PREPARATION_WALKS + _PREPARATION_WALKS_PER_SPLIT * n_splits
        self._walks_per_row = max(forest.n_trees, splits.n_levels // _LEVELS_PER_WALK)
        self.walker = Walker(splits, n_features, self.n_outputs)
        self._calls_until_packed = 2
        self._batch: BatchEngine | None = None
        self._whole: tuple[Predictor, slice] | None = None  # if this is a part: of what, and which trees
        self._explainer: Explainer | None = None
        self._tile_plan: TilePlan | None = None  # for partial dependence
        self._on_devices: dict[Device, DeviceForest] = {}
        self._has_covers = False  # until it has been checked

    def part(self, start: int, stop: int) -> "Predictor":
        """A predictor for these rounds. Until it has a batch engine of its own, it may borrow this one's."""
        part = Predictor(self.forest.sliced(start, stop), self.n_features, self.n_outputs)
        part._whole = self, slice(*self.forest.round_starts[[start, stop]])
        return part

    def add_margins(
        self, table: Table, margins: F32, threads: Threads = None, device: "Device | None" = None
    ) -> None:
        """Add the trees' outputs, one tree after another, to float32 `margins` of rows by outputs."""
        n_rows = check_width(table, self.n_features)
        check_margins(margins, n_rows, self.n_outputs)
        if device := _chosen_device(table, device, n_rows * self.forest.n_trees):
            self.on(device).add_margins(cast(DenseTable, table), margins)
            return
        batch = None
        if n_rows >= self._batch_min_rows:
            batch = self._batch_engine(table, n_rows * self._walks_per_row) or self._borrowed_engine(table)
        (batch or self.walker_for(n_rows)).add_margins(table, margins, threads)

    def walker_for(self, n_rows: int) -> Walker:
        """The walker. Its nodes are packed at the second call, or at the first if that has many rows."""
        if self._calls_until_packed > 0:
            self._calls_until_packed -= 1 if n_rows < _ROWS_TO_PACK else 2
            if self._calls_until_packed <= 0 and (packed := pack_nodes(self.forest.flat, self._splits)):
                self.walker = Walker(self._splits, self.n_features, self.n_outputs, packed)
                self._batch_min_rows = max(self._batch_min_rows, _PACKED_MIN_ROWS)
        return self.walker

    def leaves(self, table: Table, threads: Threads = None) -> F32:
        """Rows by trees: the id of the node that each row ends in, as float32."""
        out = np.empty((check_width(table, self.n_features), self.forest.n_trees), np.float32)
        self.walker_for(len(out)).write_leaves(table, out, self.forest.flat.node_starts, threads)
        return out

    def contributions(
        self,
        table: Table,
        threads: Threads = None,
        background: Table | None = None,
        device: "Device | None" = None,
    ) -> F32:
        """SHAP values, as rows by outputs by features + 1.

        A feature left out follows the training cover or, given a `background`, takes its rows' values.
        """
        check_width(table, self.n_features)
        if background is None:
            explainer = self._explain_by_cover()
            if device := _chosen_device(table, device, table.n_rows * _WALKS_PER_EXPLANATION):
                return self.on(device).contributions(cast(DenseTable, table), explainer, threads)
            return explainer.contributions(table, threads)
        bias = self._mean_margins(background, threads)
        out = self._explain().contributions(table, threads, background)
        out[..., -1] = bias
        return out

    def _mean_margins(self, background: Table, threads: Threads) -> F64:
        check_background(background, self.n_features)
        margins = np.zeros((background.n_rows, self.n_outputs), np.float32)
        self.add_margins(background, margins, threads)
        return margins.mean(axis=0, dtype=np.float64)

    def approximate_contributions(self, table: Table, threads: Threads = None) -> F32:
        """Saabas's method: each split on a row's path is credited with the change in mean output."""
        check_width(table, self.n_features)
        return self._explain_by_cover().approximate_contributions(table, threads)

    def interactions(
        self,
        table: Table,
        threads: Threads = None,
        approximate: bool = False,
        background: Table | None = None,
    ) -> F32:
        """SHAP interaction values, as rows by outputs by features + 1 by features + 1."""
        if approximate:
            return on_diagonal(self.approximate_contributions(table, threads))
        check_width(table, self.n_features)
        if background is None:
            return self._explain_by_cover().interactions(table, threads)
        bias = self._mean_margins(background, threads)
        out = self._explain().interactions(table, threads, background)
        out[..., -1, -1] = bias
        return out

    def dependence(self, features: list[int], points: F32, threads: Threads = None) -> "Dependence":
        """The partial dependence on `features`, whose values on a grid are the last axis of `points`."""
        from hornbeam.predict.dependence import Dependence

        self._tile_plan = plan = self._tile_plan or plan_tiles(self._splits)
        return Dependence(self._splits, plan, (self.n_features, self.n_outputs), features, points, threads)

    def on(self, device: "Device") -> "DeviceForest":
        """The forest on a GPU."""
        if device not in self._on_devices:
            from hornbeam.predict.cuda.forest import DeviceForest

            self._on_devices[device] = DeviceForest(device, self._splits, self.n_outputs)
        return self._on_devices[device]

    def _batch_engine(self, table: Table, n_walks: int) -> BatchEngine | None:
        if self._batch is None:
            self._walks_until_batch -= n_walks
            if self._walks_until_batch > 0:
                return None
            self._batch = BatchEngine(
                self._splits, cover_fractions(self.forest), self.n_features, self.n_outputs
            )
        return self._batch if self._batch.suits(table) else None

    def _borrowed_engine(self, table: Table) -> BatchEngine | None:
        if self._whole is None:
            return None
        (whole, trees), n_trees = self._whole, self.forest.n_trees
        if not 0 < len(whole._splits.features) <= _FEATURES_PER_WALK * n_trees:
            return None
        engine = whole._batch_engine(table, table.n_rows * n_trees)
        return engine and engine.part(trees)

    def _explain_by_cover(self) -> Explainer:
        if not self._has_covers:
            self.forest.flat.require_statistics("SHAP values without `X_background`")
            self._has_covers = True
        return self._explain()

    def _explain(self) -> Explainer:
        if self._explainer is None:
            self._explainer = Explainer(self._splits, cover_fractions(self.forest), self.n_outputs)
        return self._explainer


def make_predictor(model: "Model", forest: Forest | None = None) -> Predictor | LinearPredictor:
    """The predictor for a model of either kind. `forest` stands in for the model's own, such as a slice."""
    if model.linear is not None:
        return LinearPredictor(model.linear.coefficients, model.linear.bias)
    return Predictor(model.forest if forest is None else forest, model.n_features, model.n_outputs)
