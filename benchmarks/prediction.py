"""Scoring and explaining one model with every library, from raw input."""

import functools
import importlib
import importlib.util
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.datasets import synthetic
from benchmarks.report import Report, format_ratio, format_seconds, geometric_mean
from benchmarks.scorers import SCORERS, Call, Scorer
from benchmarks.settings import Settings
from benchmarks.timing import race, time_calls

_TRAINING_ROWS, _BATCH_ROWS, _COLUMNS = 100_000, 100_000, 28
_CATEGORY_LEVELS = (3, 12, 60, 250)
_TURN_SECONDS = 0.1  # a quick call is repeated for about this long
_DISTINCT_ROWS = 4096  # small calls go round this many rows, so that no library replays one path


@dataclass(frozen=True)
class Shape:
    """A model: `depth` 0 means 255 leaves. `data` is plain, missing or categories, which has gaps too."""

    depth: int
    trees: int
    data: str = "plain"

    @property
    def name(self) -> str:
        size = f"d{self.depth}" if self.depth else "leaves255"
        return f"{size}x{self.trees}" + ("" if self.data == "plain" else f"-{self.data}")


@dataclass(frozen=True)
class Case:
    """`call` names a method of `Scorer`. Cases that are not `threaded` run on one thread."""

    name: str
    shape: Shape
    call: str
    rows: int
    threaded: bool = True


_TYPICAL = Shape(6, 500)
_BATCH_SHAPES = (
    *(Shape(3, 100), Shape(4, 1000), Shape(6, 100), _TYPICAL, Shape(8, 500), Shape(10, 200), Shape(12, 100)),
    *(Shape(0, 200), Shape(6, 500, "missing"), Shape(10, 200, "missing")),
    *(Shape(6, 500, "categories"), Shape(0, 200, "categories")),
)
_EXPLAINED_SHAPES = (Shape(6, 100), Shape(10, 200), Shape(6, 500, "categories"))
_TITLES = {
    "batch": "Batches",
    "row": "One row, one thread",
    "small": "10 to 1,000 rows",
    "shap": "SHAP values",
    "interactions": "SHAP interactions",
    "load": "Load UBJSON and score one row",
}
CASES = (
    *(Case(f"batch-{shape.name}", shape, "predict", _BATCH_ROWS) for shape in _BATCH_SHAPES),
    Case("row-array", _TYPICAL, "predict", 1, threaded=False),
    Case("row-frame", _TYPICAL, "predict_frame", 1, threaded=False),
    Case("row-proba", _TYPICAL, "predict_proba", 1, threaded=False),
    *(
        Case(f"small-{rows}-{shape.name}", shape, "predict", rows)
        for shape in (_TYPICAL, Shape(10, 200))
        for rows in (10, 30, 100, 300, 1000)
    ),
    *(
        Case(f"shap-{shape.name}", shape, "contributions", 120_000 // shape.trees)
        for shape in _EXPLAINED_SHAPES
    ),
    Case("shap-one-row", _TYPICAL, "contributions", 1, threaded=False),
    *(
        Case(f"interactions-{shape.name}", shape, "interactions", 256)
        for shape in (Shape(4, 100), Shape(6, 100))
    ),
    Case("load-d6x1000", Shape(6, 1000), "load_and_predict", 1),
)
WORKLOADS = (*_TITLES, *(case.name for case in CASES))


@functools.cache
def _table(data: str, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    rows = synthetic(n_rows, _COLUMNS)
    values, random = rows.features, np.random.default_rng(1)
    if data == "categories":
        for column, levels in enumerate(_CATEGORY_LEVELS * 2):
            ranks = values[:, column].argsort().argsort() * levels // n_rows
            values[:, column] = random.permutation(levels)[ranks]
    if data != "plain":
        values[random.random(values.shape) < 0.1] = np.nan
    return values, rows.label


def _model_file(
    shape: Shape, values: np.ndarray, label: np.ndarray, settings: Settings, folder: Path
) -> Path:
    """Trained by XGBoost if it is installed. A file that is already there is used again."""
    path = folder / f"{shape.name}-{len(values)}.ubj"
    if not path.exists():
        library = importlib.import_module("xgboost" if importlib.util.find_spec("xgboost") else "hornbeam")
        n_categorical = 2 * len(_CATEGORY_LEVELS) if shape.data == "categories" else 0
        types = ["c"] * n_categorical + ["q"] * (_COLUMNS - n_categorical) if n_categorical else None
        params = {
            "objective": "binary:logistic",
            "eta": 0.05,
            "max_depth": shape.depth,
            "nthread": settings.threads,
        }
        if not shape.depth:
            params |= {"grow_policy": "lossguide", "max_leaves": 255}
        matrix = library.QuantileDMatrix(values, label, feature_types=types)
        library.train(params, matrix, settings.scaled(shape.trees, 4)).save_model(path)
    return path


def _in_turn(call: Call, batches: list[Any], repeats: int) -> Callable[[], None]:
    chosen = [batches[turn % len(batches)] for turn in range(repeats)]

    def run() -> None:
        for batch in chosen:
            call(batch)

    return run


def _measure(case: Case, settings: Settings, folder: Path) -> dict[str, float]:
    """Seconds per call for each library that supports the case and agrees with the first on the answer."""
    n_training = settings.scaled(_TRAINING_ROWS, 2000)
    values, label = _table(case.shape.data, n_training + settings.scaled(_BATCH_ROWS, 1000))
    path = _model_file(case.shape, values[:n_training], label[:n_training], settings, folder)
    scored = values[n_training:]
    size = min(case.rows, len(scored))
    starts = range(0, max(min(len(scored), _DISTINCT_ROWS) - size, 0) + 1, size)
    batches: list[Any] = [scored[start : start + size] for start in starts]
    if case.call == "predict_frame":
        import pandas

        batches = [pandas.DataFrame(batch) for batch in batches[:256]]

    contenders: dict[str, Callable[[], None]] = {}
    repeats, reference = {}, None
    for library in settings.select_libraries(SCORERS):
        scorer: Scorer = SCORERS[library](path, settings.threads if case.threaded else 1)
        call = getattr(scorer, case.call)() if scorer.supports(case.shape.data) else None
        if call is None:
            continue
        answer = np.ravel(call(batches[0]))
        reference = answer if reference is None else reference
        if answer.shape != reference.shape or not np.allclose(answer, reference, atol=2e-3):
            print(f"{case.name}: {library} disagrees with {next(iter(contenders))}, so it is left out.")
            continue
        # A serving process has long since built whatever it builds lazily.
        if case.call == "predict":
            call(scored)
        if size == 1:
            _in_turn(call, batches, 3)()
        first = time_calls(functools.partial(call, batches[0])).seconds
        repeats[library] = max(int(_TURN_SECONDS * settings.scale / first), 1)
        contenders[library] = _in_turn(call, batches, repeats[library])
    return {name: timing.seconds / repeats[name] for name, timing in race(contenders, settings).items()}


def _speed_up(seconds: dict[str, float], peers: list[str]) -> float | None:
    times = [seconds[peer] for peer in peers if peer in seconds]
    return min(times) / seconds["hornbeam"] if times and "hornbeam" in seconds else None


def run(settings: Settings) -> None:
    """A workload is a case, such as `batch-d6x500`, or a whole group, such as `batch`."""
    libraries = settings.select_libraries(SCORERS)
    peers = [library for library in libraries if library != "hornbeam"]
    headings = ["case".ljust(30), *(name.ljust(10) for name in libraries), "vs XGBoost", "vs fastest"]
    with tempfile.TemporaryDirectory() as temporary:
        for group, title in _TITLES.items():
            cases = [case for case in CASES if case.name.startswith(f"{group}-")]
            cases = [case for case in cases if settings.wants(group) or settings.wants(case.name)]
            if not cases:
                continue
            report, ratios = Report(title, headings), []
            for case in cases:
                seconds = _measure(case, settings, settings.model_folder or Path(temporary))
                ratios.append((_speed_up(seconds, ["xgboost"]), _speed_up(seconds, peers)))
                times = [format_seconds(seconds.get(library)) for library in libraries]
                report.add(case.name, *times, *map(format_ratio, ratios[-1]))
            means = [format_ratio(geometric_mean(column)) for column in zip(*ratios, strict=True)]
            report.add("geometric mean", *[""] * len(libraries), *means)
