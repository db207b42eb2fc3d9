"""The benchmark's tables: files in the data folder, and synthetic ones."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.settings import Settings

_FEWEST_ROWS = 2000
_TRAINING_SHARE = 0.8
_CACHED_ROWS = 8192
_NOT_FEATURES = ("qid", "weight", "time", "event")


@dataclass(frozen=True)
class Rows:
    """Features as an array, a CSR matrix or a frame with categories, and per-row arrays such as `label`."""

    features: Any
    columns: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def label(self) -> np.ndarray:
        return self.columns["label"]

    def __len__(self) -> int:
        return self.features.shape[0]

    def take(self, rows: np.ndarray) -> "Rows":
        features = self.features.iloc[rows] if hasattr(self.features, "iloc") else self.features[rows]
        return Rows(features, {name: values[rows] for name, values in self.columns.items()})


def synthetic(n_rows: int, n_columns: int, seed: int = 0) -> Rows:
    """Standard normal features, and a balanced binary label from noisy waves, products and gated terms."""
    random = np.random.default_rng(seed)
    features = random.standard_normal((n_rows, n_columns), dtype=np.float32)
    terms = (
        lambda first, second: np.sin(1.5 * first),
        lambda first, second: 0.5 * first * second,
        lambda first, second: np.where(first > 0.3, np.tanh(second), 0),
    )
    signal, drawn = np.zeros(n_rows), list[Any]()
    for kind in random.integers(len(terms), size=min(3 * n_columns, 90)):
        drawn.append((terms[kind], *random.integers(n_columns, size=2), random.standard_normal()))
    for start in range(0, n_rows, _CACHED_ROWS):
        block, total = features[start : start + _CACHED_ROWS], signal[start : start + _CACHED_ROWS]
        for term, first, second, weight in drawn:
            total += weight * term(block[:, first], block[:, second])
    score = 2 * signal / signal.std() + random.logistic(size=n_rows)
    return Rows(features, {"label": (score > np.median(score)).astype(np.float32)})


def load(name: str, settings: Settings) -> Rows:
    """A file's name without its extension, or `synthetic-ROWSxCOLUMNS`, which counts the training rows."""
    if name.startswith("synthetic-"):
        n_rows, n_columns = map(int, name.removeprefix("synthetic-").split("x"))
        return synthetic(settings.scaled(round(n_rows / _TRAINING_SHARE), _FEWEST_ROWS), n_columns)
    sparse_path = settings.folder / f"{name}.npz"
    if sparse_path.exists():
        import scipy.sparse

        with np.load(sparse_path) as stored:
            label = stored["target"].astype(np.float32)
        return Rows(scipy.sparse.load_npz(sparse_path).tocsr().astype(np.float32), {"label": label})

    import pandas

    frame = pandas.read_parquet(settings.folder / f"{name}.parquet")
    columns = {column: frame.pop(column).to_numpy() for column in _NOT_FEATURES if column in frame}
    targets = [column for column in frame if column == "target" or column.startswith("target_")]
    if targets:
        columns["label"] = frame[targets if len(targets) > 1 else targets[0]].to_numpy(np.float32)
        frame = frame.drop(columns=targets)
    numeric = frame.select_dtypes(exclude="category").columns
    frame = frame.astype(dict.fromkeys(numeric, np.float32))
    return Rows(frame if len(numeric) < frame.shape[1] else np.ascontiguousarray(frame.to_numpy()), columns)


def split(rows: Rows, settings: Settings, by_query: bool = False) -> tuple[Rows, Rows]:
    """A shuffled 80% to train on and the rest to test on. `by_query` keeps queries whole and in order."""
    units = np.unique(rows.columns["qid"]) if by_query else np.arange(len(rows))
    units = np.random.default_rng(0).permutation(units)
    units = units[: settings.scaled(len(units), 5 if by_query else _FEWEST_ROWS)]
    parts = np.split(units, [round(len(units) * _TRAINING_SHARE)])
    if by_query:
        parts = [np.flatnonzero(np.isin(rows.columns["qid"], part)) for part in parts]
    return rows.take(parts[0]), rows.take(parts[1])


def load_split(name: str, settings: Settings, by_query: bool = False) -> tuple[Rows, Rows]:
    """The training and test rows of a table named as for `load`."""
    rows = load(name, settings)
    if name.startswith("synthetic-"):  # already scaled, and in random order
        cut = round(len(rows) * _TRAINING_SHARE)
        return rows.take(np.arange(cut)), rows.take(np.arange(cut, len(rows)))
    return split(rows, settings, by_query)
