"""Deciding how each feature is stored for building histograms. No choice made here changes a tree.

A *tile* holds some features for all rows, row by row, and fills one block of the histogram. In a tile of
*slots* every row has the same bytes: a slot is one feature's code, or several few-valued features' codes
multiplied into one byte (a *bundle*). In a tile of *lists* a row names only the cells that are off their
feature's commonest code. Bundles and lists serve the ends of LightGBM's exclusive feature bundling and of
XGBoost's sparsity-aware split finding, but are exact for any data.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.backends.cpu.arranging import LayoutBuilder
from hornbeam.binning.binned import BinnedTable, Codes, code_at
from hornbeam.data.table import starts_of
from hornbeam.runtime.kernels import task
from hornbeam.runtime.sorting import vote
from hornbeam.runtime.spans import CACHE_LINE, F64, I32, I64
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import maximum
from hornbeam.tree.categorical_splits import MANY_LEVELS
from hornbeam.tree.layout import LANES, HistogramLayout

TILE = np.dtype(
    [
        ("first_cell", np.int64),
        ("n_cells", np.int64),  # that rows add to; a bundle's members come after them
        ("start", np.int64),  # in `Tiles.slot_bytes`, or for lists in `Tiles.row_starts`
        ("stride", np.int64),  # bytes a row; 0 for lists
        ("first_slot", np.int64),  # in `Plan.slots`, or for lists in `Plan.listed`
        ("n_slots", np.int64),
        ("first_pack", np.int64),
        ("n_packs", np.int64),
        ("cost", np.float64),  # of a row, in cell updates
    ]
)
SLOT = np.dtype(
    [
        ("offset", np.int32),  # in the row
        ("width", np.int32),  # one byte holds a code; two hold the cell's number within the tile
        ("cell", np.int32),  # of code 0, within the tile
        ("step", np.int32),
        ("first_member", np.int32),  # in `Plan.members`; the first is the most significant
        ("n_members", np.int32),
    ]
)
# The slots that share a group.
PACK = np.dtype(
    [
        ("group", np.int32),
        ("first_slot", np.int32),
        ("n_slots", np.int32),
        ("n_bins", np.int32),
        ("bundle_lanes", np.int32),
        ("category_bins", np.int32),  # of the group, that its categorical features reach
    ]
)

SCRATCH_CELLS = 32768  # a larger tile is summed straight into the histogram, by one thread a node
TILE_CELLS = 16384
_LISTED_COST = 2.2  # of a listed cell and of a listed row, in slot updates
_LIST_ROW_COST = 12.0
_ROWS_PER_BUNDLE_CODE = 64  # on fewer rows, unpacking a bundle costs more than it saves
_SAMPLE_ROWS = 512


class Plan(Struct):
    layout: HistogramLayout
    tiles: Annotated[Any, TILE]
    slots: Annotated[Any, SLOT]
    packs: Annotated[Any, PACK]
    members: I32
    listed: I32


class _Sampling(Struct):
    codes: Codes
    commonest: I64
    density: F64  # the fraction of rows that have another code


@task
def _find_commonest(job: _Sampling, index: int, worker: int) -> None:
    """Each full column's majority code in a sample, if it has one."""
    codes = job.codes
    stride = maximum(codes.n_rows // _SAMPLE_ROWS, 1) | 1
    for feature in range(len(codes.columns)):
        column = codes.columns[feature]
        if column.row_start >= 0:
            job.commonest[feature], job.density[feature] = column.absent_code, column.count / codes.n_rows
            continue
        data, leader, lead, n_others = codes.data[column.offset :], 0, 0, 0
        for row in range(0, codes.n_rows, stride):
            leader, lead = vote(leader, lead, code_at(data, column.width, row))
        for row in range(0, codes.n_rows, stride):
            n_others += code_at(data, column.width, row) != leader
        job.commonest[feature], job.density[feature] = leader, n_others * stride / codes.n_rows


def _bundle(features: list[int], n_codes: list[int], most_codes: int) -> list[list[int]]:
    """Take features from a list in falling order of codes, and top each up with the smallest that fit."""
    bundles, first, last = [], 0, len(features) - 1
    while first <= last:
        bundle, product = [features[first]], n_codes[features[first]]
        first += 1
        while first <= last and product * n_codes[features[last]] <= most_codes:
            bundle.append(features[last])
            product *= n_codes[features[last]]
            last -= 1
        bundles.append(bundle)
    return bundles


def _row_stride(n_bytes: int) -> int:
    """Rows that do not straddle cache lines, if the padding is small."""
    padded = 1 << (n_bytes - 1).bit_length()
    return padded if padded - n_bytes <= 0.3 * n_bytes + 4 else n_bytes + n_bytes % 2


@dataclass(frozen=True)
class _Pack:
    """Up to eight slots of one width that share a group."""

    slots: list[list[int]]
    width: int
    n_bins: int
    step: int = LANES


class _Planner(LayoutBuilder):
    def __init__(self, binned: BinnedTable) -> None:
        super().__init__(binned.cuts, binned.columns, MANY_LEVELS)
        self.n_rows, self.total_rows = binned.n_rows, binned.communicator.count_rows(binned.n_rows)
        self.n_bytes = self.n_row_starts = 0
        self.block_starts = [0]
        self.tiles: list[tuple[Any, ...]] = []
        self.slots: list[tuple[int, ...]] = []
        self.packs: list[tuple[int, ...]] = []
        self.members: list[int] = []
        self.listed: list[int] = []

    def make_packs(self, features: NDArray[np.int64]) -> list[_Pack]:
        n_codes = self.n_codes.tolist()
        large = features[(self.n_codes[features] > 256) & ~self.is_alone[features]].tolist()
        small = features[(self.n_codes[features] <= 256) & ~self.is_alone[features]].tolist()
        bundles = _bundle(small, n_codes, min(self.total_rows // _ROWS_PER_BUNDLE_CODE, 256))
        sizes = {bundle[0]: math.prod(n_codes[member] for member in bundle) for bundle in bundles}
        bundles.sort(key=lambda bundle: -sizes[bundle[0]])
        alone = features[self.is_alone[features]].tolist()
        return [
            *(_Pack([[each]], 2, -(-n_codes[each] // LANES), step=1) for each in alone),
            *(
                _Pack([[each] for each in large[i : i + LANES]], 2, n_codes[large[i]])
                for i in range(0, len(large), LANES)
            ),
            *(_Pack(bundles[i : i + LANES], 1, sizes[bundles[i][0]]) for i in range(0, len(bundles), LANES)),
        ]

    def _record_pack(self, pack: _Pack) -> None:
        bundle_lanes = category_bins = 0
        for lane, (feature, *others) in enumerate(pack.slots):
            if others:
                bundle_lanes |= 1 << lane
            elif self.cuts.categorical[feature]:
                category_bins = max(category_bins, min(self.n_codes[feature], pack.n_bins))
        self.packs.append(
            (self.n_groups, len(self.slots), len(pack.slots), pack.n_bins, bundle_lanes, category_bins)
        )

    def _add_slot_tile(self, packs: list[_Pack]) -> None:
        first_cell, first_slot, offset, bundled = self.n_cells, len(self.slots), 0, []
        for pack in packs:
            lanes = np.full((1, LANES), -1)
            self._record_pack(pack)
            for lane, members in enumerate(pack.slots):
                cell = self.n_cells - first_cell + lane
                self.slots.append((offset, pack.width, cell, pack.step, len(self.members), len(members)))
                self.members += members
                offset += pack.width
                if len(members) == 1:
                    lanes[0, lane] = members[0]
                else:
                    bundled += members
            self.add_groups(lanes, np.array([pack.n_bins]))
        n_slots, stride = len(self.slots) - first_slot, _row_stride(max(offset, 1))
        contents = first_slot, n_slots, len(self.packs) - len(packs), len(packs)
        self.tiles.append(
            (first_cell, self.n_cells - first_cell, self.n_bytes, stride, *contents, n_slots + 3)
        )
        self.n_bytes += -(-stride * self.n_rows // CACHE_LINE) * CACHE_LINE
        self.add_features(np.array(sorted(bundled, key=lambda member: -self.n_codes[member]), np.int64))
        self.block_starts.append(self.n_groups)

    def add_slot_tiles(self, packs: list[_Pack]) -> None:
        tile: list[_Pack] = []
        n_bytes = n_cells = 0
        for pack in packs:
            size, cells = pack.width * len(pack.slots), LANES * pack.n_bins
            if tile and (n_bytes + size > CACHE_LINE or n_cells + cells > TILE_CELLS):
                self._add_slot_tile(tile)
                tile, n_bytes, n_cells = [], 0, 0
            tile.append(pack)
            n_bytes, n_cells = n_bytes + size, n_cells + cells
        self._add_slot_tile(tile)

    def add_list_tiles(self, features: NDArray[np.int64], density: F64) -> None:
        """A tile fits the scratch, unless its rows would then list too few cells to pay for their offsets."""
        cells, listed = starts_of(self.n_codes[features]), np.concatenate([[0], np.cumsum(density[features])])
        start = 0
        while start < len(features):
            room = SCRATCH_CELLS - min(LANES * int(self.n_codes[features[start]]) + LANES, SCRATCH_CELLS)
            fitting = np.searchsorted(cells, cells[start] + room, side="right") - 1
            stop = min(max(fitting, np.searchsorted(listed, listed[start] + 2), start + 1), len(features))
            first_cell = self.n_cells
            self.add_features(features[start:stop])
            cost = _LIST_ROW_COST + _LISTED_COST * (listed[stop] - listed[start])
            self.tiles.append(
                (first_cell, self.n_cells - first_cell, self.n_row_starts, 0, start, stop - start, 0, 0, cost)
            )
            self.block_starts.append(self.n_groups)
            self.n_row_starts += self.n_rows + 1
            start = stop
        self.listed = features.tolist()

    def finish(self) -> Plan:
        return Plan(
            layout=self.make_layout(self.block_starts),
            tiles=np.array(self.tiles, TILE),
            packs=np.array(self.packs, PACK),
            slots=np.array(self.slots, SLOT),
            members=np.array(self.members, np.int32),
            listed=np.array(self.listed, np.int32),
        )


def _larger_sample(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    return second if second[0] > first[0] else first


def make_plan(binned: BinnedTable) -> Plan:
    """Every worker of a cluster gets the same layout, from the sample of the one with the most rows."""
    planner, columns = _Planner(binned), binned.codes.columns
    sampling = _Sampling(
        codes=binned.codes, commonest=np.zeros(len(columns), np.int64), density=np.zeros(len(columns))
    )
    if binned.n_rows:
        _find_commonest(sampling)
    own = (binned.n_rows, sampling.commonest, sampling.density)
    n_codes, (_, commonest, density) = planner.n_codes, binned.communicator.reduce(own, _larger_sample)

    varies = n_codes > 1
    must_list = varies & (
        (columns["row_start"] >= 0) | (n_codes * np.where(planner.is_alone, 1, LANES) > 1 << 16)
    )
    slot_cost = np.where(n_codes <= 16, np.log2(n_codes) / 8, 1)
    savings = np.where(
        varies & (1.5 * _LISTED_COST * density < slot_cost), slot_cost - _LISTED_COST * density, 0
    )
    is_listed = must_list | ((savings > 0) & (must_list.any() or savings.sum() > 1.5 * _LIST_ROW_COST))
    planner.features["omitted_code"][is_listed] = commonest[is_listed]

    order = np.lexsort((-density, -n_codes))
    packs = planner.make_packs(order[(varies & ~is_listed)[order]])
    if packs or not is_listed.any():  # even a table of constants needs a tile, to sum the root
        planner.add_slot_tiles(packs)
    planner.add_list_tiles(order[is_listed[order]], density)
    return planner.finish()
