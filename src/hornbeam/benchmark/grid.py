"""Workloads drawn at random from a wide range of shapes and settings, to find what the fixed ones miss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.benchmark.datasets import Rows, split, synthetic
from hornbeam.benchmark.settings import Settings
from hornbeam.benchmark.workloads import Workload

GRID_SIZE = 24
_MOST_CELLS = 20_000_000
_MOST_PEER_BINS = 1e8  # XGBoost keeps every node's histogram, and runs out of memory
_WORK = 4e8  # cells times trees, roughly, so that every workload takes the peers a few seconds
_KINDS = ("float32", "float64", "gaps", "counts", "sparse", "categories")


@dataclass(frozen=True, kw_only=True)
class DrawnWorkload(Workload):
    """`table` is one of `_KINDS`."""

    n_rows: int
    n_columns: int
    seed: int

    def load(self, settings: Settings) -> tuple[Rows, Rows]:
        random = np.random.default_rng(self.seed)
        values = synthetic(settings.scaled(self.n_rows, 1000), self.n_columns, self.seed).features
        score = np.sin(values[:, :20]) @ random.standard_normal(min(self.n_columns, 20))
        score = (
            score / score.std() + values[:, 0] * values[:, 1] / 2 + random.standard_normal(len(values)) / 2
        )
        if self.objective["objective"] != "reg:squarederror":
            n_classes = self.objective.get("num_class", 2)
            score = np.digitize(score, np.quantile(score, np.arange(1, n_classes) / n_classes))
        features = _recast(values, self.table, random)
        return split(Rows(features, {"label": score.astype(np.float32)}), Settings(settings.folder))


def _recast(values: np.ndarray, kind: str, random: np.random.Generator) -> Any:
    """Standard normal values as another kind of table that still says much the same."""
    if kind == "gaps":
        values[random.random(values.shape, np.float32) < random.uniform(0, 0.6, values.shape[1])] = np.nan
    elif kind == "counts":
        return np.floor(np.exp(values * random.uniform(0.3, 2, values.shape[1]))).astype(np.int64)
    elif kind == "sparse":
        import scipy.sparse

        return scipy.sparse.csr_matrix(np.where(values > np.log10(np.arange(values.shape[1]) + 2), values, 0))
    elif kind == "categories":
        import pandas

        frame = pandas.DataFrame(values).add_prefix("x")
        for name in frame.columns[:24:2]:
            levels = int(2 ** random.uniform(1, 9))
            codes = random.permutation(levels)[(frame[name].rank(pct=True) * levels).astype(int) % levels]
            frame[name] = pandas.Categorical(codes)
        return frame
    return values.astype(np.float64) if kind == "float64" else values


def draw(seed: int) -> DrawnWorkload:
    random = np.random.default_rng(seed)
    kind, n_columns = _KINDS[seed % len(_KINDS)], int(10 ** random.uniform(0.7, 3.3))
    n_rows = int(10 ** random.uniform(3, np.log10(_MOST_CELLS / n_columns)))
    n_classes = int(random.choice([1, 1, 2, 2, 2, 3, 8]))
    objective: dict[str, Any] = {"objective": "reg:squarederror" if n_classes == 1 else "binary:logistic"}
    if n_classes > 2:
        objective = {"objective": "multi:softprob", "num_class": n_classes}
    depth, max_bin = int(random.integers(3, 13)), int(random.choice([16, 64, 256, 256, 256, 1024]))
    depth = min(depth, int(np.log2(_MOST_PEER_BINS / (n_columns * max_bin))))
    options: dict[str, Any] = {"max_depth": depth, "max_bin": max_bin}
    options |= [{}, {}, {"subsample": 0.7}, {"colsample_bytree": 0.3}][random.integers(4)]
    cost = n_columns * (n_rows + 4 * max_bin * min(2**depth, n_rows / 8)) * objective.get("num_class", 1)
    sampling = "".join(f" {name[:3]}" for name in options if "sample" in name)
    name = f"{kind} {n_rows}x{n_columns} d{depth} b{max_bin} k{n_classes}{sampling}"
    rounds = int(np.clip(_WORK / cost, 3, 200))
    return DrawnWorkload(
        name, kind, rounds, objective, options, n_rows=n_rows, n_columns=n_columns, seed=seed
    )


def draw_grid(settings: Settings) -> list[DrawnWorkload]:
    return [draw(GRID_SIZE * settings.seed + turn) for turn in range(settings.scaled(GRID_SIZE, len(_KINDS)))]
