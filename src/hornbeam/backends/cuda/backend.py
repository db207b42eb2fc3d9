"""Binned rows on a GPU. The grower stays on the host, and only counts and chosen splits come back to it."""

import time
from typing import Any

import numpy as np

from hornbeam.backends.base import TreeOrder, not_finite
from hornbeam.backends.cpu.arranging import Arranger
from hornbeam.backends.cpu.sampling import RowSample
from hornbeam.backends.cuda import histograms, rounding, routing, steering
from hornbeam.backends.cuda.histograms import SHARE, Summing
from hornbeam.backends.cuda.rounding import Rounding
from hornbeam.backends.cuda.routing import STEP, Routing
from hornbeam.backends.cuda.searcher import Searcher, blank_like, pool_words
from hornbeam.backends.cuda.tiles import MOST_CODES, make_tiles, plan_lanes
from hornbeam.binning.binned import CODE_ALIGNMENT, BinnedTable
from hornbeam.binning.cuda.binned import codes_on
from hornbeam.model.tree import Tree
from hornbeam.runtime.cuda.device import Device, Mailbox
from hornbeam.runtime.structs import EMPTY
from hornbeam.runtime.timer import GRADIENTS, HISTOGRAMS, MARGINS, PARTITION, StageTimer
from hornbeam.tree.categorical_splits import MANY_LEVELS
from hornbeam.tree.export import export_tree
from hornbeam.tree.features import choose_for_search, choose_for_tree
from hornbeam.tree.fixed_point import PRECISIONS, SURVEY_WORDS
from hornbeam.tree.grower import FeatureRules, Grower
from hornbeam.tree.layout import HistogramLayout
from hornbeam.tree.state import GROWING_NODE, REQUEST, UNITS, TreeParams

_POOL_BYTES = 2 << 30
_WARP = 32
_SEARCHED = ("units", "nodes", "sums", "bounds", "requests", "tree_lanes", "search_lanes")


def obstacle_in(binned: BinnedTable) -> str | None:
    """What in these rows, if anything, the store cannot take."""
    columns = binned.columns
    if columns["n_codes"].max() > MOST_CODES:
        return f"a feature with over {MOST_CODES:,} bins or categories"
    return "over 64 GiB of bins" if columns["offset"].max() >= CODE_ALIGNMENT << 32 else None


def _arrange(binned: BinnedTable) -> HistogramLayout:
    """A categorical feature has a group, and so a thread of the search, to itself."""
    arranger = Arranger(binned.cuts, binned.columns, most_together=0)
    order = np.argsort(-arranger.n_codes, kind="stable")
    arranger.add_features(order[arranger.n_codes[order] > 1])
    return arranger.make_layout([0, arranger.n_groups])


class CudaBackend:
    """Grows trees on one table, and adds each to that table's `margins` and its followers', on the device."""

    def __init__(
        self,
        device: Device,
        binned: BinnedTable,
        tree_params: TreeParams,
        feature_rules: FeatureRules,
        precision: str,
        n_outputs: int,
        n_margins: int,
        timer: StageTimer,
    ) -> None:
        """`n_outputs` is that of one tree, and `n_margins` that of the model."""
        self.cuts, self._device, self._timer = binned.cuts, device, timer
        layout, n_rows = _arrange(binned), binned.n_rows
        lanes = plan_lanes(layout)
        pool_bytes = min(_POOL_BYTES, device.free_bytes() // 8)
        most_batch = min(routing.MOST_BATCH, 1 << min(max(tree_params.max_depth - 2, 0), 30))
        self._grower = Grower(
            tree_params,
            feature_rules,
            layout,
            n_outputs,
            1,
            most_batch,
            pool_bytes // 4,
            pool_elsewhere=pool_bytes,
        )
        state = self.state = self._grower.state
        # A row has its codes in tiles; a place and a listing; two planes; and a margin, a pair and a label.
        row_bytes = len(lanes) + 8 + 16 * n_outputs + 20 * n_margins
        codes_bytes = 0 if device in binned.derived else binned.codes.data.nbytes
        device.require(codes_bytes + n_rows * row_bytes + 8 * pool_words(state), "training")

        self._own = self._make_rows(binned, n_margins)
        self._followers: list[steering.Stepping] = []
        self._sets = device.empty(0, np.int64)
        own = self._own.routing
        self.margins: Any = own.margins
        wanted = min(device.multiprocessors * routing.RANGES_RESIDENT, -(-n_rows // device.block_items))
        own.range_rows = -(-n_rows // (_WARP * wanted)) * _WARP
        self._n_ranges = -(-n_rows // own.range_rows)
        own.places, own.rows = device.empty(n_rows, np.int32), device.empty(n_rows, np.int32)
        own.range_counts = device.empty(self._n_ranges * 2 * len(state.batch), np.int32)

        self._searcher = Searcher(device, state)
        planes = device.empty(2 * n_outputs * n_rows, np.int64)
        self._rounding = Rounding(routing=own, sample=RowSample(), planes=planes)
        tiles = make_tiles(device, codes_on(device, binned), lanes)
        self._summing = Summing(state=self._searcher.on_device, tiles=tiles, rounding=self._rounding)
        self._survey = device.bind(rounding.survey_gradients, self._rounding)
        self._plant = device.bind(rounding.plant_rows, self._rounding)
        self._divide = device.bind(routing.divide_rows, own)
        self._list = device.bind(routing.list_rows, own)
        self._sum = device.bind(histograms.sum_share, self._summing)
        self._precision, self._feature_rules = PRECISIONS[precision], feature_rules
        self._connect()

    def _make_rows(self, binned: BinnedTable, n_margins: int) -> steering.Stepping:
        rows = Routing(
            n_rows=binned.n_rows,
            codes=codes_on(self._device, binned).data,
            n_outputs=self.state.n_outputs,
            margins=self._device.empty((n_margins, binned.n_rows), np.float32),
        )
        return steering.Stepping(state=self.state, routing=rows, columns=binned.columns)

    def follow(self, binned: BinnedTable) -> Any:
        """Add later trees to other rows, binned by the same cuts. The caller must set their margins."""
        self._followers.append(self._make_rows(binned, len(self.margins)))
        self._connect()
        return self._followers[-1].routing.margins

    def _connect(self) -> None:
        """Make the arrays that both sides use, with room for as many nodes as the grower has.

        They are in the order of their use, so that each step sends one run of them.
        """
        state, device, own = self.state, self._device, self._own.routing
        n_nodes, n_searched, width = len(state.nodes), 1 + 2 * len(state.requests), 2 * state.n_outputs
        resident_blocks = device.multiprocessors * histograms.RESIDENT
        sizes: dict[str, tuple[int, Any]] = {
            "surveys": (state.n_outputs * SURVEY_WORDS, np.int64),
            "totals": (width + 1, np.int64),
            "units": (state.n_outputs, UNITS),
            "nodes": (n_searched, GROWING_NODE),
            "sums": (n_searched * width, np.int64),
            "bounds": (0 if state.bounds is EMPTY else n_searched * width, np.float64),
            "requests": (len(state.requests), REQUEST),
            "tree_lanes": (len(state.tree_lanes), np.uint8),
            "search_lanes": (0 if state.search_lanes is EMPTY else len(state.search_lanes), np.uint8),
            "shares": (2 * len(state.requests) + resident_blocks + 8, SHARE),
            "list_starts": (2 * len(state.batch), np.int32),
            "node_counters": (n_nodes + 1, np.int32),
            "outputs": (n_nodes * state.n_outputs, np.float32),
            "counts": (2 * len(state.batch), np.int32),
        }
        tables = {"steps": self._own} | {f"steps {at}": rows for at, rows in enumerate(self._followers)}
        sizes |= dict.fromkeys(tables, (n_nodes + 1, STEP))
        self._mail = mail = Mailbox(device, sizes)
        for job, names in (
            (self._searcher.on_device, _SEARCHED),
            (self._rounding, ("surveys", "totals", "units")),
            (self._summing, ("shares",)),
            (own, ("list_starts", "node_counters", "counts")),
        ):
            for name in names:
                setattr(job, name, mail.on_device[name])
        self._adders = []
        for name, rows in tables.items():
            rows.steps, rows.routing.steps = mail.host[name], mail.on_device[name]
            rows.routing.outputs = mail.on_device["outputs"]
            n_blocks = device.blocks_for(routing.add_tree, rows.routing.n_rows)
            self._adders.append((name, rows, device.bind(routing.add_tree, rows.routing), n_blocks))
        mail.host["units"][:] = state.units
        self._steering = steering.Steering(
            state=state,
            choice=self._grower.choice,
            outgoing=blank_like(state, **{name: mail.host[name] for name in _SEARCHED}),
            summing=self._summing,
            precision=self._precision,
            resident_blocks=resident_blocks,
            tree_features_address=choose_for_tree.address if self._feature_rules.tree_share < 1 else 0,
            search_features_address=choose_for_search.address if self._feature_rules.vary_by_node else 0,
            **{
                name: mail.host[name]
                for name in ("surveys", "totals", "counts", "list_starts", "node_counters", "shares")
            },
        )

    def grow(self, order: TreeOrder) -> Tree:
        """The order's arrays must be on the device."""
        state, own, spent = self.state, self._own.routing, self._timer.direct
        since = time.perf_counter()

        def charge(stage: int) -> None:
            nonlocal since
            now = time.perf_counter()
            spent[stage], since = spent[stage] + now - since, now

        self._start(order)
        charge(GRADIENTS)
        while state.n_requests:
            self._search()
            charge(HISTOGRAMS)
            if not self._steering.has_room:
                self._grower.make_room()
                self._connect()
            steering.choose_steps(self._own)
            if state.n_batch:
                self._send_sets()
                self._mail.host["counts"].fill(0)
                self._mail.send("counts", "steps", own.n_nodes + 1)
                self._divide(self._n_ranges)
                self._mail.fetch("counts", own.n_counters)
                steering.request_children(self._steering)
                charge(PARTITION)
        self._finish(order.first_output)
        charge(MARGINS)
        return self._grower.finished_tree()

    def _start(self, order: TreeOrder) -> None:
        job, mail, device, n_rows = self._rounding, self._mail, self._device, self._own.routing.n_rows
        job.gradients, job.gradient_start = order.gradients, order.gradient_start
        job.sample.take(order)
        self._grower.name_tree(order.name)
        n_totals = len(mail.host["totals"])
        mail.on_device["surveys"].clear()
        self._survey(device.blocks_for(rounding.survey_gradients, n_rows))
        mail.fetch("surveys", len(mail.host["surveys"]))
        steering.settle_units(self._steering)
        if not self._steering.is_finite:
            raise not_finite()
        if self.state.layout.most_categories > MANY_LEVELS:
            mail.send("totals", "units", self.state.n_outputs)
            device.run(rounding.measure_noise, job, device.blocks_for(rounding.measure_noise, n_rows))
            mail.fetch("totals", n_totals)
            steering.settle_noise(self._steering)
        mail.send("totals", "units", self.state.n_outputs)
        self._plant(self._n_ranges)
        mail.fetch("totals", n_totals)
        steering.request_root(self._steering)

    def _search(self) -> None:
        """Sum the requested histograms, and bring back each searched node's best split."""
        n_requests = self.state.n_requests
        self._mail.send("units", "node_counters", self._own.routing.n_nodes + 1)
        if self._summing.is_listed:
            self._list(self._n_ranges)
        self._searcher.clear(n_requests)
        self._sum(self._steering.n_blocks)
        self._searcher.search(n_requests)
        self._device.wait()

    def _send_sets(self) -> None:
        state = self.state
        if state.sets_used:
            if len(self._sets) < len(state.sets):
                self._sets = self._device.empty(len(state.sets), np.int64)
            self._sets[: state.sets_used].set(state.sets[: state.sets_used])
            for rows in (self._own, *self._followers):
                rows.routing.sets = self._sets

    def _finish(self, first_output: int) -> None:
        state, mail = self.state, self._mail
        export_tree(state)
        n_values = state.n_numbered * state.n_outputs
        mail.host["outputs"][:n_values] = state.outputs[:n_values]
        mail.send("outputs", "outputs", n_values)
        self._send_sets()
        for name, rows, launch, n_blocks in self._adders:
            steering.write_tree(rows)
            mail.send(name, name, state.n_nodes)
            rows.routing.first_output = first_output
            launch(n_blocks)
