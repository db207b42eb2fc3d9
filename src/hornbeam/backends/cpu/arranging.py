"""Giving features their cells in a histogram."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.binning.cuts import Cuts
from hornbeam.data.table import starts_of
from hornbeam.runtime.spans import I64
from hornbeam.tree.layout import FEATURE, GROUP, LANES, HistogramLayout


class LayoutBuilder:
    """A categorical feature with more than `most_together` codes has a group to itself."""

    def __init__(self, cuts: Cuts, columns: NDArray[Any], most_together: int) -> None:
        self.cuts, self.n_codes = cuts, columns["n_codes"].astype(np.int64)
        self.is_alone = cuts.categorical & (self.n_codes > most_together)
        self.features = np.zeros(len(columns), FEATURE)
        self.features["n_codes"], self.features["has_missing"] = self.n_codes, columns["has_missing"]
        self.features["n_bins"] = cuts.bin_counts
        self.features["group"] = self.features["omitted_code"] = -1
        self.n_groups = self.n_cells = 0
        self._lanes: list[I64] = []
        self._group_bins: list[I64] = []

    def add_groups(self, lanes: I64, n_bins: I64) -> None:
        self._lanes.append(lanes)
        self._group_bins.append(n_bins)
        self.n_groups += len(n_bins)
        self.n_cells += LANES * int(n_bins.sum())

    def add_features(self, features: I64) -> None:
        """Add groups for features that are sorted by their number of codes, the largest first."""
        alone, together = features[self.is_alone[features]], features[~self.is_alone[features]]
        lanes = np.full((len(alone) + -(-len(together) // LANES), LANES), -1)
        lanes[: len(alone), 0] = alone
        lanes[len(alone) :].reshape(-1)[: len(together)] = together
        self.add_groups(
            lanes, np.concatenate([-(-self.n_codes[alone] // LANES), self.n_codes[together[::LANES]]])
        )

    def make_layout(self, block_starts: Sequence[int]) -> HistogramLayout:
        lanes, n_bins = np.concatenate(self._lanes), np.concatenate(self._group_bins)
        features, categorical = self.features, self.cuts.categorical
        groups = np.zeros(len(lanes), GROUP)
        groups["first_cell"] = starts_of(LANES * n_bins)[:-1]
        groups["n_bins"] = np.minimum(n_bins, np.where(lanes >= 0, self.n_codes[lanes], 0).max(axis=1))
        group, lane = np.nonzero(lanes >= 0)
        placed = lanes[group, lane]
        features["group"][placed], features["lane"][placed] = group, lane
        features["first_cell"][placed] = groups["first_cell"][group] + lane
        features["step"] = np.where(self.is_alone, 1, LANES)
        is_numeric = (lanes >= 0) & ~categorical[lanes]
        omitted = features.take(placed[features["omitted_code"][placed] >= 0])
        omitted_bin, lane = np.divmod(omitted["omitted_code"] * omitted["step"] + omitted["lane"], LANES)
        omitted_bins = np.full(lanes.shape, -1, np.int32)
        omitted_bins[omitted["group"], lane] = omitted_bin
        for name, flags in {
            "numeric_lanes": is_numeric,
            "categorical_lanes": (lanes >= 0) & ~is_numeric,
            "missing_lanes": is_numeric & (features["has_missing"][lanes] == 1),
            "omitting_lanes": omitted_bins >= 0,
        }.items():
            groups[name] = np.packbits(flags, bitorder="little")
        return HistogramLayout(
            n_cells=self.n_cells,
            features=features,
            groups=groups,
            lane_features=lanes.astype(np.int32),
            omitted_bins=omitted_bins,
            cut_starts=self.cuts.starts,
            cuts=self.cuts.values,
            block_starts=np.array(block_starts),
            most_categories=int(self.n_codes[placed][categorical[placed]].max(initial=0)),
        )
