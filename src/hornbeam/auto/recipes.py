"""The kinds of model that are tried. They were chosen to fail on different tables."""

from dataclasses import dataclass
from typing import Any

from hornbeam.auto.folds import Folds
from hornbeam.tree.grower import POOL_BYTES

_LEAST_FEATURES = 3  # that a split chooses among


@dataclass(frozen=True)
class Recipe:
    name: str
    max_depth: int
    feature_share: float
    subsample: float
    reg_lambda: float
    from_linear: bool = False
    is_symmetric: bool = False

    def params(self, folds: Folds) -> dict[str, Any]:
        n_drawn = min(max(round(self.feature_share * folds.n_visible), _LEAST_FEATURES), folds.n_visible)
        share = min((n_drawn + 0.5) / len(folds.features), 1.0)
        params = {
            "max_depth": self.max_depth,
            "max_bin": folds.max_bin,
            "subsample": self.subsample,
            "reg_lambda": self.reg_lambda * folds.penalty_unit,
            "min_child_weight": 0.1 * folds.penalty_unit,
        }
        if not self.is_symmetric:
            return params | {"colsample_bynode": share}
        # The histograms of a whole level are held at once.
        depth = min(max((POOL_BYTES // folds.histogram_bytes).bit_length(), 2), self.max_depth)
        return params | {"symmetric_trees": True, "colsample_bytree": share, "max_depth": depth}


RECIPES = [
    Recipe("symmetric", 6, 1.0, 0.9, 1.0, is_symmetric=True),
    Recipe("deep", 8, 0.35, 1.0, 1.5),
    Recipe("shallow symmetric", 4, 1.0, 0.8, 3.0, is_symmetric=True, from_linear=True),
    Recipe("shallow", 3, 0.8, 0.8, 2.0, from_linear=True),
]
