"""Workloads whose tables are made to order."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.datasets import Rows
from benchmarks.settings import Settings
from benchmarks.workloads import Workload

_TELLING_COLUMNS = 20
_CATEGORY_COLUMNS = slice(0, 24, 2)


@dataclass(frozen=True, kw_only=True)
class Recipe(Workload):
    """Standard normal features, recast into other kinds of values that still say much the same."""

    n_rows: int  # to train on
    n_columns: int
    container: str  # float32, float64, fortran, pandas, arrow, csr or csc
    seed: int = 0
    missing_share: float = 0
    density: float = 1  # the share of cells that are not zero
    levels: int = 0  # of the largest category, in a pandas frame
    has_counts: bool = False
    is_weighted: bool = False

    def load(self, settings: Settings) -> tuple[Rows, Rows]:
        random, n_rows = np.random.default_rng(self.seed), settings.scaled(self.n_rows, 200)
        n_test_rows = settings.scaled(int(np.clip(self.n_rows // 4, 2_000, 100_000)), 200)
        values = random.standard_normal((n_rows + n_test_rows, self.n_columns), np.float32)
        columns = {"label": self._labels(values, random)}
        if self.is_weighted:
            columns["weight"] = random.lognormal(0, 0.5, len(values)).astype(np.float32)
        self._recast(values, random)
        train, test = (
            Rows(self._contained(values[part]), {name: each[part] for name, each in columns.items()})
            for part in (slice(n_rows), slice(n_rows, None))
        )
        return train, test

    def _labels(self, values: np.ndarray, random: np.random.Generator) -> np.ndarray:
        waves = np.sin(values[:, :_TELLING_COLUMNS])
        score = waves @ random.standard_normal(waves.shape[1], np.float32)
        score = score / score.std() + (values[:, 0] * values[:, 1] + random.standard_normal(len(score))) / 2
        if self.objective["objective"] != "reg:squarederror":
            n_classes = self.objective.get("num_class", 2)
            score = np.digitize(score, np.quantile(score, np.arange(1, n_classes) / n_classes))
        return score.astype(np.float32)

    def _level_counts(self) -> dict[int, int]:
        """By column: `levels`, then fewer and fewer."""
        columns = range(self.n_columns)[_CATEGORY_COLUMNS] if self.levels else range(0)
        return {column: max(self.levels // (rank + 1), 2) for rank, column in enumerate(columns)}

    def _recast(self, values: np.ndarray, random: np.random.Generator) -> None:
        from scipy.special import ndtr, ndtri

        if self.has_counts:
            np.floor(np.exp(values * random.uniform(0.3, 2, self.n_columns).astype(np.float32)), out=values)
        if self.density < 1:  # as with words, the first columns are the fullest
            shares = np.arange(1, self.n_columns + 1) ** -0.5
            values[values < -ndtri(np.minimum(shares * self.density / shares.mean(), 1))] = 0
        if self.missing_share:
            shares = self.missing_share ** random.uniform(0.7, 1.3, self.n_columns)
            values[random.random(values.shape, np.float32) < shares] = np.nan
        for column, count in self._level_counts().items():
            ranks = np.minimum((ndtr(values[:, column]) * count).astype(int), count - 1)
            values[:, column] = random.permutation(count)[ranks]

    def _contained(self, values: np.ndarray) -> Any:
        if self.container in ("float32", "float64"):
            return values.astype(self.container)
        if self.container == "fortran":
            return np.asfortranarray(values)
        if self.container in ("csr", "csc"):
            import scipy.sparse

            return scipy.sparse.csr_matrix(values).asformat(self.container)
        columns: dict[str, Any] = {f"x{number}": column for number, column in enumerate(values.T)}
        if self.container == "arrow":
            import pyarrow

            return pyarrow.table(columns)

        import pandas

        for column, count in self._level_counts().items():
            columns[f"x{column}"] = pandas.Categorical.from_codes(values[:, column].astype(int), range(count))
        return pandas.DataFrame(columns)
