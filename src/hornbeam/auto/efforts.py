"""What each level of `effort` tries, and how much work it may spend."""

from dataclasses import dataclass
from typing import Any

from hornbeam.auto import recipes
from hornbeam.auto.recipes import Recipe
from hornbeam.errors import XGBoostError


@dataclass(frozen=True)
class Effort:
    """Work is in the units of `FoldEnsemble.work`."""

    recipes: tuple[Recipe, ...]
    # Further recipes with generated features, and those that take their place if a table can have none.
    generating: tuple[Recipe, ...]
    otherwise: tuple[Recipe, ...]
    n_folds: int  # unless the user's choices set them
    least_held: int  # rows, below which up to five folds are taken
    trial_work: float  # for each recipe
    final_work: float = 0.0  # for all recipes together; with none, the trials are the members
    even_share: float = 0.0  # of the final work, that is divided evenly and not by the trials' weights
    least_rate: float = 0.0
    trial_rate: float = 0.2
    is_choosy: bool = False  # whether a recipe is grown only if its trial shows a gain


_PLAIN = (recipes.SYMMETRIC, recipes.DEEP, recipes.SHALLOW_SYMMETRIC, recipes.SHALLOW)
_GENERATING = (recipes.DEEP_GENERATED, recipes.SYMMETRIC_GENERATED)
EFFORTS = {
    "fast": Effort(
        (recipes.SYMMETRIC, recipes.DEEP, recipes.SHALLOW_SYMMETRIC),
        (),
        (),
        n_folds=1,
        least_held=200,
        trial_work=70,
    ),
    "default": Effort(
        _PLAIN,
        _GENERATING,
        (recipes.RANDOM_SYMMETRIC,),
        n_folds=3,
        least_held=1200,
        trial_work=40,
        final_work=1100,
        trial_rate=0.3,
        is_choosy=True,
        least_rate=0.1,
        even_share=0.4,
    ),
    "best": Effort(
        (*_PLAIN, recipes.RANDOM_DEEP),
        (*_GENERATING, recipes.SYMMETRIC_ROTATED, recipes.DEEP_ARITHMETIC, recipes.DEEP_ROTATED),
        (recipes.RANDOM_SYMMETRIC,),
        n_folds=5,
        least_held=0,
        trial_work=60,
        final_work=13000,
        even_share=0.6,
        least_rate=0.03,
    ),
}


def read_effort(name: Any) -> Effort:
    if not (isinstance(name, str) and name in EFFORTS):
        raise XGBoostError(f"`effort` must be 'fast', 'default' or 'best', not {name!r}.")
    return EFFORTS[name]
