"""The kinds of model that are tried. They were chosen to fail on different tables."""

from dataclasses import dataclass
from typing import Any

_LEAST_FEATURES = 3  # that a node chooses among


@dataclass(frozen=True)
class Recipe:
    name: str
    from_linear: bool
    max_depth: int
    feature_share: float
    subsample: float
    reg_lambda: float
    min_child_weight: float
    max_cat_to_onehot: int = 4

    def params(self, n_visible: int, n_features: int) -> dict[str, Any]:
        n_drawn = min(max(round(self.feature_share * n_visible), _LEAST_FEATURES), n_visible)
        return {
            "max_depth": self.max_depth,
            "colsample_bynode": min((n_drawn + 0.5) / n_features, 1.0),
            "subsample": self.subsample,
            "reg_lambda": self.reg_lambda,
            "min_child_weight": self.min_child_weight,
            "max_cat_to_onehot": self.max_cat_to_onehot,
        }


RECIPES = [
    Recipe("medium", False, 5, 0.5, 1.0, 2.0, 0.1, 17),
    Recipe("shallow", True, 3, 0.8, 0.8, 2.0, 0.1),
    Recipe("deep", False, 9, 0.4, 0.9, 3.0, 0.2),
]
