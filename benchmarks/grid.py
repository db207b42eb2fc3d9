"""Workloads drawn at random from a wide range of shapes and settings, to find what the fixed ones miss.

Each quantity has a *position* from 0 to 1 in its range. A draw deals evenly spread positions out to its
workloads, so that it covers every range from end to end.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.recipes import Recipe
from benchmarks.settings import Settings

GRID_SIZE = 24
NUMBERS = [str(number) for number in range(1, GRID_SIZE + 1)]
_MOST_CELLS = 2e7  # beyond it, only the fewest columns
_MOST_BINS = 3e7  # over a tree's nodes: XGBoost keeps every histogram
_WORK = 5e8  # of a whole fit, which then takes a peer about a second
_ROUND_WORK, _ROW_WORK = 3e7, 14  # allowed in a round, so that a fit is not mostly binning

_DENSE = ("float32", "float64", "fortran", "pandas", "arrow")
_CONTAINERS = {
    "smooth": _DENSE,
    "gaps": _DENSE,
    "counts": _DENSE,
    "sparse": ("csr", "csr", "csc", "float32"),
    "categories": ("pandas",),
}
_SAMPLINGS = (
    *[{}] * 3,
    {"subsample": 0.7},
    {"colsample_bytree": 0.3},
    {"subsample": 0.5, "colsample_bytree": 0.5},
)
_AXES = ("rows", "columns", "depth", "bins", "classes", "sampling", "weights", "validation")


def _between(low: float, high: float, position: float) -> float:
    return low * (high / low) ** position


def _pick(choices: Sequence[Any], position: float) -> Any:
    return choices[min(int(position * len(choices)), len(choices) - 1)]


class _Size(NamedTuple):
    rows: int
    columns: int
    depth: int
    bins: int
    classes: int  # 1 for regression

    @classmethod
    def at(cls, position: dict[str, float]) -> "_Size":
        return cls(
            int(float(f"{_between(1_000, 10_000_000, position['rows']):.2g}")),
            round(_between(5, 4_000, position["columns"])),
            _pick(range(3, 15), position["depth"]),
            _pick((16, 32, 64, 128, 256, 256, 256, 512, 1024), position["bins"]),
            _pick((1, 1, 1, 2, 2, 2, 3, 5, 10), position["classes"]),
        )

    @property
    def tree_bins(self) -> float:
        return self.columns * self.bins * min(2**self.depth, self.rows / 8)

    @property
    def round_work(self) -> float:
        trees = self.classes if self.classes > 2 else 1
        return trees * (self.rows * (self.columns + 10) * self.depth / 6 + 4 * self.tree_bins)


_LIMITS = {
    ("rows", "columns"): lambda size: size.rows * size.columns <= _MOST_CELLS,
    ("columns", "depth", "bins"): lambda size: size.tree_bins <= _MOST_BINS,
    ("rows", "columns", "depth", "bins", "classes"): lambda size: (
        size.round_work <= _ROUND_WORK + _ROW_WORK * size.rows
    ),
}


def _affordable_size(position: dict[str, float]) -> _Size:
    """Of quantities that are too large together, the highest in its range stays and the others shrink."""
    position = dict(position)
    for axes, is_met in _LIMITS.items():
        yielding = sorted(axes, key=position.__getitem__)[:-1]
        while not is_met(_Size.at(position)) and any(position[axis] for axis in yielding):
            position |= {axis: max(position[axis] - 0.01, 0) for axis in yielding}
    return _Size.at(position)


def _draw(number: int, position: dict[str, float], seed: int) -> Recipe:
    size, content = _affordable_size(position), list(_CONTAINERS)[number % len(_CONTAINERS)]
    amount, container = position["amount"], _pick(_CONTAINERS[content], position["container"])
    traits_by_content: dict[str, dict[str, Any]] = {
        "gaps": {"missing_share": round(0.05 + 0.85 * amount, 2)},
        "sparse": {"density": round(_between(max(0.005, 1 / size.columns), 0.3, amount), 3)},
        "categories": {"levels": round(_between(2, 1000, amount))},
    }
    traits = traits_by_content.get(content, {})
    objective, metric = {
        1: ({"objective": "reg:squarederror"}, "rmse"),
        2: ({"objective": "binary:logistic"}, "logloss"),
    }.get(size.classes, ({"objective": "multi:softprob", "num_class": size.classes}, "mlogloss"))
    sampling = _pick(_SAMPLINGS, position["sampling"])
    is_weighted, is_watched = position["weights"] > 0.75, position["validation"] > 0.75
    words = [
        f"{number:2}. {size.rows}x{size.columns} {content}",
        *map(str, traits.values()),
        f"{container} d{size.depth} b{size.bins} k{size.classes}",
        *(name[:3] for name in sampling),
        *["weights"] * is_weighted,
        *["valid"] * is_watched,
    ]
    return Recipe(
        name=" ".join(words),
        table="synthetic",
        rounds=int(np.clip(_WORK / size.round_work, 5, 200)),
        objective=objective,
        options={"max_depth": size.depth, "max_bin": size.bins} | sampling,
        watch=metric if is_watched else None,
        n_rows=size.rows,
        n_columns=size.columns,
        seed=seed,
        container=container,
        has_counts=content == "counts",
        is_weighted=is_weighted,
        **traits,
    )


def _deal(count: int, highest_at: int, random: np.random.Generator) -> list[float]:
    """Both ends, and between them a position in each of equal steps, in random order."""
    inner = (np.arange(count - 2) + random.random(count - 2)) / (count - 2)
    return np.insert(random.permutation([0, *inner]), highest_at, 1).tolist()


def draw_grid(settings: Settings) -> list[Recipe]:
    """A trial run takes only the first few."""
    random = np.random.default_rng(settings.seed)
    extremes = random.choice(GRID_SIZE, len(_AXES), replace=False)  # two in one workload would not both stay
    dealt = {axis: _deal(GRID_SIZE, at, random) for axis, at in zip(_AXES, extremes, strict=True)}
    turns = -(-GRID_SIZE // len(_CONTAINERS))
    for axis in ("amount", "container"):  # each kind of content gets the whole range
        by_content = [_deal(turns, at, random) for at in random.integers(turns - 1, size=len(_CONTAINERS))]
        dealt[axis] = np.transpose(by_content).ravel().tolist()
    count = GRID_SIZE if settings.workloads else settings.scaled(GRID_SIZE, len(_CONTAINERS))
    return [
        _draw(at + 1, {axis: dealt[axis][at] for axis in dealt}, GRID_SIZE * settings.seed + at)
        for at in range(count)
        if settings.wants(NUMBERS[at])
    ]
