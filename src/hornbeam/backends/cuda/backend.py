"""The GPU back end. The grower stays on the host, and only counts and chosen splits come back to it."""

from typing import Any, cast

import numpy as np

from hornbeam.backends.base import SteppingBackend, Training, TreeRequest, not_finite
from hornbeam.backends.cpu.arranging import LayoutBuilder
from hornbeam.backends.cpu.sampling import RowSample
from hornbeam.backends.cuda import histograms, rounding, routing, steering
from hornbeam.backends.cuda.histograms import CHUNK, Accumulator
from hornbeam.backends.cuda.rounding import Rounding
from hornbeam.backends.cuda.routing import STEP, Routing
from hornbeam.backends.cuda.searcher import Searcher, blank_like, pool_words
from hornbeam.backends.cuda.tiles import MOST_CODES, make_tiles, plan_lanes
from hornbeam.binning.binned import CODE_ALIGNMENT, BinnedTable
from hornbeam.binning.cuda.binned import codes_on
from hornbeam.model.tree import Tree
from hornbeam.runtime.cuda.device import Device, DeviceArray, Mailbox
from hornbeam.runtime.structs import EMPTY
from hornbeam.runtime.timer import GRADIENTS, HISTOGRAMS, MARGINS, PARTITION
from hornbeam.tree.categorical_splits import MANY_LEVELS
from hornbeam.tree.features import choose_for_search, choose_for_tree
from hornbeam.tree.fixed_point import PRECISIONS, STATS_WORDS
from hornbeam.tree.grower import Grower
from hornbeam.tree.layout import HistogramLayout
from hornbeam.tree.state import GRADIENT_SCALE, GROWING_NODE, REQUEST

_POOL_BYTES = 2 << 30
_WARP = 32
_SEARCHED = ("gradient_scale", "nodes", "sums", "bounds", "requests", "tree_lanes", "search_lanes")


def obstacle_in(binned: BinnedTable) -> str | None:
    """What, if anything, keeps these rows off the GPU."""
    columns = binned.columns
    if columns["n_codes"].max() > MOST_CODES:
        return f"a feature with over {MOST_CODES:,} bins or categories"
    return "over 64 GiB of bins" if columns["offset"].max() >= CODE_ALIGNMENT << 32 else None


def _make_layout(binned: BinnedTable) -> HistogramLayout:
    """A categorical feature has a group, and so a thread of the search, to itself."""
    builder = LayoutBuilder(binned.cuts, binned.columns, most_together=0)
    order = np.argsort(-builder.n_codes, kind="stable")
    builder.add_features(order[builder.n_codes[order] > 1])
    return builder.make_layout([0, builder.n_groups])


class CudaBackend(SteppingBackend):
    def __init__(self, training: Training, binned: BinnedTable, device: Device) -> None:
        self._training, self._device = training, device
        tree_params, n_outputs, n_margins = training.tree_params, training.tree_outputs, len(training.margins)
        layout, n_rows = _make_layout(binned), binned.n_rows
        lanes = plan_lanes(layout)
        pool_bytes = min(_POOL_BYTES, device.free_bytes() // 8)
        most_batch = min(routing.MOST_BATCH, 1 << min(max(tree_params.max_depth - 2, 0), 30))
        self._grower = Grower(
            tree_params,
            training.feature_params,
            layout,
            n_outputs,
            1,
            most_batch,
            pool_bytes // 4,
            pool_elsewhere=pool_bytes,
        )
        state = self._grower.state
        # A row has its codes in tiles; a place and a listing; two planes; and a margin, a pair and a label.
        row_bytes = len(lanes) + 8 + 16 * n_outputs + 20 * n_margins
        codes_bytes = 0 if device in binned.derived else binned.codes.data.nbytes
        device.require(codes_bytes + n_rows * row_bytes + 8 * pool_words(state), "training")

        self._own = self._make_rows(binned, n_margins)
        self._eval_sets = [
            self._make_rows(dataset.binned_like(binned.cuts, training.thread_pool, device), n_margins)
            for dataset, _ in training.eval_sets
        ]
        self.device_margins = [
            cast(DeviceArray, each.routing.margins) for each in (self._own, *self._eval_sets)
        ]
        self._uploaded: DeviceArray | None = None  # room for one tree's gradients from the host
        self._sets = device.empty(0, np.int64)
        own = self._own.routing
        wanted = min(device.multiprocessors * routing.RANGES_RESIDENT, -(-n_rows // device.block_items))
        own.range_rows = -(-n_rows // (_WARP * wanted)) * _WARP
        self._n_ranges = -(-n_rows // own.range_rows)
        own.places, own.rows = device.empty(n_rows, np.int32), device.empty(n_rows, np.int32)
        own.range_counts = device.empty(self._n_ranges * 2 * len(state.batch), np.int32)

        self._searcher = Searcher(device, state)
        planes = device.empty(2 * n_outputs * n_rows, np.int64)
        self._rounding = Rounding(routing=own, sample=RowSample(), planes=planes)
        tiles = make_tiles(device, codes_on(device, binned), lanes)
        self._accumulator = Accumulator(state=self._searcher.on_device, tiles=tiles, rounding=self._rounding)
        self._gather_stats = device.bind(rounding.gather_stats, self._rounding)
        self._start_rows = device.bind(rounding.start_rows, self._rounding)
        self._divide = device.bind(routing.divide_rows, own)
        self._list = device.bind(routing.list_rows, own)
        self._sum = device.bind(histograms.sum_chunk, self._accumulator)
        self._resize()

    def _make_rows(self, binned: BinnedTable, n_margins: int) -> steering.Stepping:
        rows = Routing(
            n_rows=binned.n_rows,
            codes=codes_on(self._device, binned).data,
            n_outputs=self._grower.state.n_outputs,
            margins=self._device.empty((n_margins, binned.n_rows), np.float32),
        )
        return steering.Stepping(state=self._grower.state, routing=rows, columns=binned.columns)

    def _resize(self) -> None:
        """Make the arrays that both sides use, with room for as many nodes as the grower has.

        They are in the order of their use, so that each step sends one run of them.
        """
        state, device, own = self._grower.state, self._device, self._own.routing
        n_nodes, n_searched, width = len(state.nodes), 1 + 2 * len(state.requests), 2 * state.n_outputs
        feature_params, resident_blocks = (
            self._training.feature_params,
            device.multiprocessors * histograms.RESIDENT,
        )
        sizes: dict[str, tuple[int, Any]] = {
            "stats": (state.n_outputs * STATS_WORDS, np.int64),
            "totals": (width + 1, np.int64),
            "gradient_scale": (state.n_outputs, GRADIENT_SCALE),
            "nodes": (n_searched, GROWING_NODE),
            "sums": (n_searched * width, np.int64),
            "bounds": (0 if state.bounds is EMPTY else n_searched * width, np.float64),
            "requests": (len(state.requests), REQUEST),
            "tree_lanes": (len(state.tree_lanes), np.uint8),
            "search_lanes": (0 if state.search_lanes is EMPTY else len(state.search_lanes), np.uint8),
            "chunks": (2 * len(state.requests) + resident_blocks + 8, CHUNK),
            "list_starts": (2 * len(state.batch), np.int32),
            "node_counters": (n_nodes + 1, np.int32),
            "outputs": (n_nodes * state.n_outputs, np.float32),
            "counts": (2 * len(state.batch), np.int32),
        }
        tables = {"steps": self._own} | {f"steps {at}": rows for at, rows in enumerate(self._eval_sets)}
        sizes |= dict.fromkeys(tables, (n_nodes + 1, STEP))
        self._mail = mail = Mailbox(device, sizes)
        for job, names in (
            (self._searcher.on_device, _SEARCHED),
            (self._rounding, ("stats", "totals", "gradient_scale")),
            (self._accumulator, ("chunks",)),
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
        mail.host["gradient_scale"][:] = state.gradient_scale
        self._steering = steering.Steering(
            state=state,
            choice=self._grower.choice,
            outgoing=blank_like(state, **{name: mail.host[name] for name in _SEARCHED}),
            accumulator=self._accumulator,
            rounding=self._rounding,
            routing=own,
            precision=PRECISIONS[self._training.params.histogram_precision],
            resident_blocks=resident_blocks,
            tree_features_address=choose_for_tree.address if feature_params.tree_fraction < 1 else 0,
            search_features_address=choose_for_search.address if feature_params.vary_by_node else 0,
            **{
                name: mail.host[name]
                for name in ("stats", "totals", "counts", "list_starts", "node_counters", "chunks")
            },
        )

    def _start_tree(self, request: TreeRequest) -> None:
        with self._training.timer.stage(GRADIENTS):
            self._round_gradients(
                self._upload(request) if isinstance(request.gradients, np.ndarray) else request
            )

    def _upload(self, request: TreeRequest) -> TreeRequest:
        pairs = request.gradients[request.gradient_start :][: self._training.tree_outputs]
        if self._uploaded is None:
            self._uploaded = self._device.empty(pairs.shape, np.float32)
        self._uploaded.set(pairs)
        probabilities = self._device.upload(request.probabilities)
        return request._replace(gradients=self._uploaded, gradient_start=0, probabilities=probabilities)

    def _round_gradients(self, request: TreeRequest) -> None:
        job, mail, device, n_rows = self._rounding, self._mail, self._device, self._own.routing.n_rows
        job.gradients, job.gradient_start = request.gradients, request.gradient_start
        job.sample.configure(request)
        n_totals = len(mail.host["totals"])
        mail.on_device["stats"].clear()
        self._gather_stats(device.blocks_for(rounding.gather_stats, n_rows))
        mail.fetch("stats", len(mail.host["stats"]))
        steering.choose_scale(self._steering)
        if not self._steering.is_finite:
            raise not_finite()
        if self._grower.state.layout.most_categories > MANY_LEVELS:
            mail.send("totals", "gradient_scale", self._grower.state.n_outputs)
            device.run(rounding.measure_noise, job, device.blocks_for(rounding.measure_noise, n_rows))
            mail.fetch("totals", n_totals)
            steering.estimate_noise(self._steering)
        mail.send("totals", "gradient_scale", self._grower.state.n_outputs)
        self._start_rows(self._n_ranges)
        mail.fetch("totals", n_totals)
        steering.request_root(self._steering)

    def _find_splits(self) -> None:
        n_requests = self._grower.state.n_requests
        with self._training.timer.stage(HISTOGRAMS):
            self._mail.send("gradient_scale", "node_counters", self._own.routing.n_nodes + 1)
            if self._accumulator.is_listed:
                self._list(self._n_ranges)
            self._searcher.clear(n_requests)
            self._sum(self._steering.n_blocks)
            self._searcher.search(n_requests)
            self._device.wait()

    def _apply_splits(self) -> None:
        with self._training.timer.stage(PARTITION):
            steering.choose_steps(self._own)
            if self._grower.state.n_batch:
                self._send_sets()
                self._mail.host["counts"].fill(0)
                self._mail.send("counts", "steps", self._own.routing.n_nodes + 1)
                self._divide(self._n_ranges)
                self._mail.fetch("counts", self._own.routing.n_counters)
                steering.request_children(self._steering)

    def _send_sets(self) -> None:
        state = self._grower.state
        if state.sets_used:
            if len(self._sets) < len(state.sets):
                self._sets = self._device.empty(len(state.sets), np.int64)
            self._sets[: state.sets_used].set(state.sets[: state.sets_used])
            for rows in (self._own, *self._eval_sets):
                rows.routing.sets = self._sets

    def _finish_tree(self, tree: Tree, request: TreeRequest) -> Tree:
        state, mail = self._grower.state, self._mail
        with self._training.timer.stage(MARGINS):
            n_values = state.n_numbered * state.n_outputs
            mail.host["outputs"][:n_values] = state.outputs[:n_values]
            mail.send("outputs", "outputs", n_values)
            self._send_sets()
            for name, rows, launch, n_blocks in self._adders:
                steering.write_tree(rows)
                mail.send(name, name, state.n_nodes)
                rows.routing.first_output = request.first_output
                launch(n_blocks)
        return tree
