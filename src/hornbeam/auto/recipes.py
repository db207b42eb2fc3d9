"""The kinds of model that are tried. They were chosen to fail on different tables."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from hornbeam.auto.folds import Folds
from hornbeam.auto.objectives import Classification
from hornbeam.tree.grower import POOL_BYTES

Kind = Literal["arithmetic", "components", "directions"]  # of generated features

_LEAST_FEATURES = 3  # that a split chooses among
_SPLIT_OUTPUTS = 4


@dataclass(frozen=True)
class Recipe:
    name: str
    max_depth: int
    feature_share: float
    subsample: float
    reg_lambda: float
    from_linear: bool = False
    is_symmetric: bool = False
    extra_trees: bool = False
    generates: tuple[Kind, ...] = ()
    most_bins: int = 256

    def params(self, folds: Folds, n_generated: int) -> dict[str, Any]:
        n_visible = folds.n_visible + n_generated
        n_drawn = min(max(round(self.feature_share * n_visible), _LEAST_FEATURES), n_visible)
        share = min((n_drawn + 0.5) / (len(folds.features) + n_generated), 1.0)
        params = output_params(folds) | {
            "max_depth": self.max_depth,
            "max_bin": min(folds.max_bin, self.most_bins),
            "subsample": self.subsample,
            "reg_lambda": self.reg_lambda * folds.penalty_unit,
            "min_child_weight": 0.1 * folds.penalty_unit,
        }
        if self.extra_trees:
            params["extra_trees"] = True
        if not self.is_symmetric:
            return params | {"colsample_bynode": share}
        # The histograms of a whole level are held at once.
        depth = min(max((POOL_BYTES // folds.histogram_bytes(n_generated)).bit_length(), 2), self.max_depth)
        return params | {"symmetric_trees": True, "colsample_bytree": share, "max_depth": depth}


def output_params(folds: Folds) -> dict[str, Any]:
    """With many classes, splits are chosen from a few projections of the gradients."""
    objective = folds.examples.objective
    is_many = isinstance(objective, Classification) and objective.n_outputs > 2 * _SPLIT_OUTPUTS
    return {"split_outputs": _SPLIT_OUTPUTS} if is_many else {}


SYMMETRIC = Recipe("symmetric", 6, 1.0, 0.9, 1.0, is_symmetric=True)
DEEP = Recipe("deep", 8, 0.35, 1.0, 1.5)
SHALLOW_SYMMETRIC = Recipe("shallow symmetric", 4, 1.0, 0.8, 3.0, is_symmetric=True, from_linear=True)
SHALLOW = Recipe("shallow", 3, 0.8, 0.8, 2.0, from_linear=True)
RANDOM_SYMMETRIC = replace(SYMMETRIC, name="random symmetric", extra_trees=True)
RANDOM_DEEP = Recipe("random deep", 11, 0.4, 1.0, 4.0, extra_trees=True)

# Many features overlap, so each needs fewer bins.
DEEP_GENERATED = replace(
    DEEP,
    name="deep generated",
    feature_share=0.15,
    generates=("arithmetic", "components", "directions"),
    most_bins=64,
)
SYMMETRIC_GENERATED = replace(
    RANDOM_SYMMETRIC, name="symmetric generated", generates=("arithmetic", "directions"), most_bins=64
)
SYMMETRIC_ROTATED = replace(
    SYMMETRIC_GENERATED, name="symmetric rotated", generates=("components", "directions")
)
DEEP_ARITHMETIC = Recipe(
    "deep arithmetic", 8, 0.4, 1.0, 1.5, extra_trees=True, generates=("arithmetic",), most_bins=128
)
DEEP_ROTATED = replace(DEEP_ARITHMETIC, name="deep rotated", feature_share=0.6, generates=("components",))
