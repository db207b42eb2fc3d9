"""What each level of `effort` tries, and how much work it may spend."""

from dataclasses import dataclass, replace
from typing import Any

from hornbeam.auto import recipes
from hornbeam.auto.recipes import Recipe
from hornbeam.errors import XGBoostError


@dataclass(frozen=True)
class Effort:
    """Work is in the units of `FoldEnsemble.work`."""

    recipes: tuple[Recipe, ...]
    most_folds: int  # unless the user's choices set them
    trial_rows: int  # held out, below which a trial takes further folds
    trial_work: float  # for each recipe
    least_share: float  # of the trials' blend, for a recipe to be grown
    final_work: float  # for all recipes together; with none, the trials are the members
    least_rate: float
    refit_share: float  # of a member's weight, that goes to a model of all rows


EFFORTS = {
    "fast": Effort(
        (recipes.SYMMETRIC, recipes.DEEP, recipes.SHALLOW_SYMMETRIC), 1, 250, 90, 0.1, 0, 0.05, 0.6
    ),
    "default": Effort(
        (
            recipes.SYMMETRIC,
            recipes.DEEP,
            recipes.SHALLOW_SYMMETRIC,
            recipes.SHALLOW,
            recipes.COMBINED,
            recipes.ROTATED,
        ),
        5,
        250,
        70,
        0.1,
        1000,
        0.05,
        0.4,
    ),
}
EFFORTS["best"] = replace(
    EFFORTS["default"],
    most_folds=10,
    trial_rows=1200,
    trial_work=150,
    least_share=0.04,
    final_work=8000,
    least_rate=0.03,
)


def read_effort(name: Any) -> Effort:
    if not (isinstance(name, str) and name in EFFORTS):
        raise XGBoostError(f"`effort` must be 'fast', 'default' or 'best', not {name!r}.")
    return EFFORTS[name]
