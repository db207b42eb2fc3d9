"""Training-side calls that the main workloads leave out, each beside XGBoost's."""

import dataclasses
import importlib
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import race

_SHORT_CALLS = 50  # in a turn, where one takes milliseconds

# A case prepares its input, untimed, and returns the call to time. It may write files in the folder.
_Case = Callable[[Any, Settings, Path], Callable[[], Any]]


def _dense(n_rows: int, n_columns: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    features = random.normal(size=(n_rows, n_columns)).astype(np.float32)
    return features, features[:, 0] * features[:, 1] + features[:, 2] + random.normal(size=n_rows)


def _two_classes(n_rows: int, n_columns: int) -> tuple[Any, Any]:
    features, labels = _dense(n_rows, n_columns)
    return features, labels > 0


def _sparse(n_rows: int, n_columns: int, per_row: int, n_classes: int = 2) -> tuple[Any, Any]:
    """Like counts of words: a few columns are common, and most are rare."""
    from scipy.sparse import csr_matrix

    random, n_cells = np.random.default_rng(0), n_rows * per_row
    cells = np.arange(n_cells) // per_row, (n_columns * random.random(n_cells) ** 3).astype(int)
    features = csr_matrix((random.random(n_cells, np.float32), cells), (n_rows, n_columns))
    return features, (features @ random.normal(size=(n_columns, n_classes))).argmax(axis=1)


def _training(make_rows: Callable[..., Any], shape: tuple[int, ...], rounds: int, **params: Any) -> _Case:
    def case(library: Any, settings: Settings, folder: Path) -> Callable[[], Any]:
        rows = make_rows(settings.scaled(shape[0], 100), *shape[1:])
        given = {"eta": 0.1, "nthread": settings.threads} | params
        return lambda: library.train(
            given, library.DMatrix(*rows, nthread=settings.threads), settings.scaled(rounds, 2)
        )

    return case


def _fit_tiny(library: Any, settings: Settings, folder: Path) -> Callable[[], Any]:
    rows = _dense(1000, 5)
    return lambda: library.XGBRegressor(n_estimators=10, n_jobs=settings.threads).fit(*rows)


def _refresh(library: Any, settings: Settings, folder: Path) -> Callable[[], Any]:
    matrix, rounds = library.DMatrix(*_dense(1000, 10)), settings.scaled(1000, 2)
    params: dict[str, Any] = {"eta": 0.02, "nthread": settings.threads}
    booster = library.train(params, matrix, rounds)
    params |= {"process_type": "update", "updater": "refresh"}
    return lambda: library.train(params, matrix, rounds, xgb_model=booster)


def _update_on_batches(library: Any, settings: Settings, folder: Path) -> Callable[[], Any]:
    count = settings.scaled(1000, 2)
    batches = list(zip(*(np.split(each, count) for each in _dense(100 * count, 10)), strict=True))

    def run() -> Any:
        first = library.DMatrix(*batches[0])
        booster = library.Booster({"nthread": settings.threads}, [first])
        booster.update(first, 0)
        for index, batch in enumerate(batches[1:], 1):
            booster.update(library.DMatrix(*batch, nthread=settings.threads), index)
        return booster

    return run


def _read_libsvm(library: Any, settings: Settings, folder: Path) -> Callable[[], Any]:
    from sklearn.datasets import dump_svmlight_file

    if not (path := folder / "rows.libsvm").exists():
        dump_svmlight_file(*_sparse(settings.scaled(20_000, 100), 10_000, 50), str(path))
    return lambda: library.DMatrix(f"{path}?format=libsvm", nthread=settings.threads)


def _read_csv(library: Any, settings: Settings, folder: Path) -> Callable[[], Any]:
    if not (path := folder / "rows.csv").exists():
        np.savetxt(path, _dense(settings.scaled(50_000, 100), 30)[0], "%.7g", ",")
    return lambda: library.DMatrix(f"{path}?format=csv&label_column=0", nthread=settings.threads)


_BINARY = {"objective": "binary:logistic"}
_TEN_CLASSES = {"objective": "multi:softprob", "num_class": 10}
CASES: dict[str, _Case] = {
    "exact-sparse": _training(_sparse, (5000, 100_000, 50), 10, tree_method="exact"),
    "refresh": _refresh,
    "approx-small": _training(_dense, (300, 10), 1000, tree_method="approx"),
    "approx-logistic": _training(_two_classes, (300, 10), 1000, tree_method="approx", **_BINARY),
    "gblinear-small": _training(_dense, (300, 10), 2000, booster="gblinear"),
    "gblinear-sparse": _training(_sparse, (20_000, 20_000, 50, 10), 10, booster="gblinear", **_TEN_CLASSES),
    "update-batches": _update_on_batches,
    "dropout": _training(_dense, (300, 10), 1500, rate_drop=0.1, max_depth=3),
    "read-libsvm": _read_libsvm,
    "read-csv": _read_csv,
    "train-tiny": _training(_dense, (1000, 5), 10),
    "fit-tiny": _fit_tiny,
}


def run(settings: Settings) -> None:
    libraries, settings = settings.select_libraries(["hornbeam", "xgboost"]), settings.with_short_rests()
    report = Report("Training calls", ["Call", *(each.ljust(9) for each in libraries), "Over XGBoost"])
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(manually specified the `updater`|deprecated)")
        for name in filter(settings.wants, CASES):
            modules, case = {each: importlib.import_module(each) for each in libraries}, CASES[name]
            with tempfile.TemporaryDirectory() as trial:
                for module in modules.values():  # imports, and loads the kernels
                    case(module, dataclasses.replace(settings, scale=0), Path(trial))()
            contenders = {each: case(module, settings, Path(folder)) for each, module in modules.items()}
            timings = race(contenders, settings, settings.scaled(_SHORT_CALLS) if "tiny" in name else 1)
            seconds = {each: timing.seconds for each, timing in timings.items()}
            ratio = seconds["xgboost"] / seconds["hornbeam"] if len(seconds) == 2 else None
            report.add(name, *map(format_seconds, seconds.values()), format_ratio(ratio))
