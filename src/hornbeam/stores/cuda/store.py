"""Binned rows on a GPU. The grower stays on the host, and only counts and chosen splits come back to it."""

import time
from typing import Any

import numpy as np

from hornbeam.data.binned import CODE_ALIGNMENT, BinnedTable
from hornbeam.data.cuda.binned import codes_on
from hornbeam.model.tree import Tree
from hornbeam.runtime.cuda.device import Device, Mailbox
from hornbeam.runtime.structs import EMPTY
from hornbeam.runtime.timer import GRADIENTS, HISTOGRAMS, MARGINS, PARTITION, StageTimer
from hornbeam.stores.arranging import Arranger
from hornbeam.stores.cuda import histograms, rounding, routing, search, steering
from hornbeam.stores.cuda.categories import search_categories
from hornbeam.stores.cuda.histograms import SHARE, Summing
from hornbeam.stores.cuda.rounding import Rounding
from hornbeam.stores.cuda.routing import STEP, Routing
from hornbeam.stores.cuda.tiles import MOST_CODES, make_tiles, plan_lanes
from hornbeam.stores.order import TreeOrder, not_finite
from hornbeam.stores.sampling import RowSample
from hornbeam.tree.categorical_splits import MANY_LEVELS
from hornbeam.tree.export import export_tree
from hornbeam.tree.features import choose_for_search, choose_for_tree
from hornbeam.tree.fixed_point import PRECISIONS, SURVEY_WORDS
from hornbeam.tree.grower import FeatureRules, Grower
from hornbeam.tree.layout import HistogramLayout
from hornbeam.tree.state import CANDIDATE, GROWING_NODE, REQUEST, UNITS, Growth, Rules

_POOL_BYTES = 2 << 30
_SEARCH_WORKERS = 16  # for each multiprocessor
_SEARCHED = ("units", "nodes", "sums", "bounds", "requests", "tree_lanes", "search_lanes")


def obstacle_in(binned: BinnedTable) -> str | None:
    """What in these rows, if anything, the store cannot take."""
    columns = binned.columns
    if columns["n_codes"].max() > MOST_CODES:
        return f"a feature with over {MOST_CODES:,} bins or categories"
    return "over 64 GiB of bins" if columns["offset"].max() >= CODE_ALIGNMENT << 32 else None


def _arrange(binned: BinnedTable) -> HistogramLayout:
    """A categorical feature has a group, and so a block of the search, to itself."""
    arranger = Arranger(binned.cuts, binned.columns, most_together=0)
    order = np.argsort(-arranger.n_codes, kind="stable")
    arranger.add_features(order[arranger.n_codes[order] > 1])
    return arranger.make_layout([0, arranger.n_groups])


class DeviceStore:
    """Grows trees on one table, and adds each to that table's `margins` and its followers', on the device."""

    def __init__(
        self,
        device: Device,
        binned: BinnedTable,
        rules: Rules,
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
        most_batch = min(routing.MOST_BATCH, 1 << min(max(rules.max_depth - 2, 0), 30))
        self._grower = Grower(
            rules, feature_rules, layout, n_outputs, 1, most_batch, pool_bytes // 4, pool_elsewhere=pool_bytes
        )
        growth = self.growth = self._grower.growth
        n_pool_words = len(growth.slot_nodes) * 2 * layout.n_cells * n_outputs
        # A row has its codes twice; a place and a listing; two planes; and a margin, a pair and a label.
        row_bytes = len(lanes) + 8 + 16 * n_outputs + 20 * n_margins
        codes_bytes = 0 if binned.device is device else binned.codes.data.nbytes
        device.require(codes_bytes + n_rows * row_bytes + 8 * n_pool_words, "training")

        self._n_ranges = min(
            device.multiprocessors * routing.RANGES_RESIDENT, -(-n_rows // device.block_items)
        )
        self._own = self._make_rows(binned, n_margins)
        self._own.routing.range_rows = -(-n_rows // (32 * self._n_ranges)) * 32
        self._n_ranges = -(-n_rows // self._own.routing.range_rows)
        self._own.routing.places, self._own.routing.rows = (device.empty(n_rows, np.int32) for _ in range(2))
        self._own.routing.range_counts = device.empty(self._n_ranges * 2 * len(growth.batch), np.int32)
        self.margins: Any = self._own.routing.margins
        self._followers: list[steering.Stepping] = []
        self._sets = device.empty(0, np.int64)

        self._searched = self._make_searched(layout, n_pool_words)
        self._rounding = Rounding(
            routing=self._own.routing,
            sample=RowSample(),
            planes=device.empty(2 * n_outputs * n_rows, np.int64),
        )
        tiles = make_tiles(device, codes_on(device, binned), lanes)
        self._summing = Summing(growth=self._searched, tiles=tiles, rounding=self._rounding)
        self._precision, self._feature_rules = PRECISIONS[precision], feature_rules
        self._bind_launches(layout)
        self._connect()

    def _make_rows(self, binned: BinnedTable, n_margins: int) -> steering.Stepping:
        rows = Routing(
            n_rows=binned.n_rows,
            codes=codes_on(self._device, binned).data,
            n_outputs=self.growth.n_outputs,
            margins=self._device.empty((n_margins, binned.n_rows), np.float32),
        )
        return steering.Stepping(growth=self.growth, routing=rows, columns=binned.columns)

    def follow(self, binned: BinnedTable) -> Any:
        """Add later trees to other rows, binned by the same cuts. The caller must set their margins."""
        self._followers.append(self._make_rows(binned, len(self.margins)))
        self._connect()
        return self._followers[-1].routing.margins

    def _make_searched(self, layout: HistogramLayout, n_pool_words: int) -> Growth:
        device, growth, n_groups = self._device, self.growth, len(layout.groups)
        n_candidates = 2 * len(growth.requests) * n_groups
        self._n_search_workers = min(n_candidates, device.multiprocessors * _SEARCH_WORKERS)
        return self._blank_growth(
            rules=device.mirror(growth.rules),
            layout=device.mirror(layout, block_starts=device.upload(np.arange(n_groups + 1))),
            pool=device.empty(n_pool_words, np.int64),
            candidates=device.empty(n_candidates, CANDIDATE),
            candidate_sums=device.empty(n_candidates * 2 * growth.n_outputs, np.int64),
            candidate_sets=device.empty(n_candidates * growth.set_words, np.int64),
            scratch=device.empty(self._n_search_workers * growth.scratch_words, np.int64),
        )

    def _blank_growth(self, **given: Any) -> Growth:
        growth = self.growth
        arrays = {name: EMPTY for name, value in growth._held.items() if isinstance(value, np.ndarray | None)}
        sizes = {name: getattr(growth, name) for name in ("n_outputs", "set_words", "scratch_words")}
        return Growth(**{"rules": growth.rules, "layout": growth.layout, **arrays, **sizes, **given})

    def _bind_launches(self, layout: HistogramLayout) -> None:
        device, growth, searched, own = self._device, self.growth, self._searched, self._own.routing
        self._survey = device.bind(rounding.survey_gradients, self._rounding)
        self._plant = device.bind(rounding.plant_rows, self._rounding)
        self._divide = device.bind(routing.divide_rows, own)
        self._list = device.bind(routing.list_rows, own)
        self._clear = device.bind(histograms.clear_histograms, searched)
        self._sum = device.bind(histograms.sum_share, self._summing)
        is_plain = growth.n_outputs == 1 and growth.rules.monotone is EMPTY
        self._evaluate = device.bind(
            search.evaluate_group, search.Searching(growth=searched, is_plain=is_plain)
        )
        self._further_searches = []
        for work, lanes in (
            (search.search_constrained, "numeric_lanes"),
            (search_categories, "categorical_lanes"),
        ):
            groups = np.flatnonzero(layout.groups[lanes]).astype(np.int32)
            if len(groups) and not (is_plain and lanes == "numeric_lanes"):
                job = search.GroupSearch(growth=searched, groups=device.upload(groups))
                self._further_searches.append((device.bind(work, job), len(groups)))

        names = {"candidates": "candidates", "sums": "candidate_sums", "sets": "candidate_sets"}
        arrays = {key: getattr(growth, name) for key, name in names.items()}
        offers = Mailbox(
            device, {key: (each.size, each.dtype) for key, each in arrays.items()}, is_shared=True
        )
        for key, name in names.items():
            setattr(growth, name, offers.host[key])
        growth.candidates["score"] = -np.inf  # as they stay if every feature is constant
        self._offer = device.bind(search.offer_best, search.Offering(growth=searched, **offers.on_device))
        self._n_groups = len(layout.groups)
        self._n_stretches = -(-2 * growth.n_outputs * layout.n_cells // histograms.CLEARED_WORDS)

    def _connect(self) -> None:
        """Make the arrays that both sides use, with room for as many nodes as the grower has."""
        growth, device, own = self.growth, self._device, self._own.routing
        n_nodes, n_searched, width = len(growth.nodes), 1 + 2 * len(growth.requests), 2 * growth.n_outputs
        resident_blocks = device.multiprocessors * histograms.RESIDENT
        sizes: dict[str, tuple[int, Any]] = {
            "surveys": (growth.n_outputs * SURVEY_WORDS, np.int64),
            "totals": (width + 1, np.int64),
            "units": (growth.n_outputs, UNITS),
            "nodes": (n_searched, GROWING_NODE),
            "sums": (n_searched * width, np.int64),
            "bounds": (0 if growth.bounds is EMPTY else n_searched * width, np.float64),
            "requests": (len(growth.requests), REQUEST),
            "tree_lanes": (len(growth.tree_lanes), np.uint8),
            "search_lanes": (0 if growth.search_lanes is EMPTY else len(growth.search_lanes), np.uint8),
            "shares": (2 * len(growth.requests) + resident_blocks + 8, SHARE),
            "list_starts": (2 * len(growth.batch), np.int32),
            "node_counters": (n_nodes + 1, np.int32),
            "outputs": (n_nodes * growth.n_outputs, np.float32),
            "counts": (2 * len(growth.batch), np.int32),
            "steps": (n_nodes + 1, STEP),
        }
        sizes |= {f"steps {number}": (n_nodes, STEP) for number in range(len(self._followers))}
        self._mail = mail = Mailbox(device, sizes)
        for job, names in (
            (self._searched, _SEARCHED),
            (self._rounding, ("surveys", "totals", "units")),
            (self._summing, ("shares",)),
            (own, ("list_starts", "node_counters", "counts")),
        ):
            for name in names:
                setattr(job, name, mail.on_device[name])
        self._adders = []
        for name, rows in zip(
            list(sizes)[-1 - len(self._followers) :], (self._own, *self._followers), strict=True
        ):
            rows.steps, rows.routing.steps = mail.host[name], mail.on_device[name]
            rows.routing.outputs = mail.on_device["outputs"]
            n_blocks = device.blocks_for(routing.add_tree, rows.routing.n_rows)
            self._adders.append((name, rows, device.bind(routing.add_tree, rows.routing), n_blocks))
        mail.host["units"][:] = growth.units
        self._steering = steering.Steering(
            growth=growth,
            choice=self._grower.choice,
            outgoing=self._blank_growth(**{name: mail.host[name] for name in _SEARCHED}),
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
        growth, own, spent = self.growth, self._own.routing, self._timer.direct
        since = time.perf_counter()

        def charge(stage: int) -> None:
            nonlocal since
            spent[stage] -= since - (since := time.perf_counter())

        self._start(order)
        charge(GRADIENTS)
        while growth.n_requests:
            self._search()
            charge(HISTOGRAMS)
            if not self._steering.has_room:
                self._grower.make_room()
                self._connect()
            steering.choose_steps(self._own)
            if growth.n_batch:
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
        if self.growth.layout.most_categories > MANY_LEVELS:
            mail.send("totals", "units", self.growth.n_outputs)
            device.run(rounding.measure_noise, job, device.blocks_for(rounding.measure_noise, n_rows))
            mail.fetch("totals", n_totals)
            steering.settle_noise(self._steering)
        mail.send("totals", "units", self.growth.n_outputs)
        self._plant(self._n_ranges)
        mail.fetch("totals", n_totals)
        steering.request_root(self._steering)

    def _search(self) -> None:
        """Sum the requested histograms, and bring back each searched node's best split."""
        n_requests = self.growth.n_requests
        self._mail.send("units", "node_counters", self._own.routing.n_nodes + 1)
        if self._summing.is_listed:
            self._list(self._n_ranges)
        if self._n_groups:
            self._clear(n_requests * self._n_stretches)
            self._sum(self._steering.n_blocks)
            self._evaluate(2 * n_requests * self._n_groups)
            for launch, n_groups in self._further_searches:
                launch(min(2 * n_requests * n_groups, self._n_search_workers))
            self._offer(2 * n_requests)
        self._device.wait()

    def _send_sets(self) -> None:
        growth = self.growth
        if growth.sets_used:
            if len(self._sets) < len(growth.sets):
                self._sets = self._device.empty(len(growth.sets), np.int64)
            self._sets[: growth.sets_used].set(growth.sets[: growth.sets_used])
            for rows in (self._own, *self._followers):
                rows.routing.sets = self._sets

    def _finish(self, first_output: int) -> None:
        growth, mail = self.growth, self._mail
        export_tree(growth)
        n_values = growth.n_numbered * growth.n_outputs
        mail.host["outputs"][:n_values] = growth.outputs[:n_values]
        mail.send("outputs", "outputs", n_values)
        self._send_sets()
        for name, rows, launch, n_blocks in self._adders:
            steering.write_tree(rows)
            mail.send(name, name, growth.n_nodes)
            rows.routing.first_output = first_output
            launch(n_blocks)
