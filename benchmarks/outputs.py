"""Vector leaves with a hundred classes or more, with and without `split_outputs`, on synthetic tables."""

import functools
import importlib
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import hornbeam
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import race

_PROJECTIONS = 8
_TEST_ROWS = 5000


class Classes(NamedTuple):
    """Each class is a normal cloud around a random centre."""

    n_rows: int
    n_features: int
    n_classes: int
    n_rounds: int

    def draw(self, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(0)
        centres = 0.8 * rng.standard_normal((self.n_classes, self.n_features))
        labels = rng.integers(self.n_classes, size=n_rows)
        return (centres[labels] + rng.standard_normal((n_rows, self.n_features))).astype(np.float32), labels


TABLES = {
    "classes-100": Classes(8_000, 16, 100, 20),
    "classes-120": Classes(20_000, 40, 120, 8),
    "classes-300": Classes(30_000, 12, 300, 5),
}


def _train(library: ModuleType, params: dict[str, Any], rows: tuple[Any, Any], n_rounds: int) -> Any:
    return library.train(params, library.DMatrix(*rows), n_rounds)


def run(settings: Settings) -> None:
    if not settings.runs("xgboost"):
        print("\nThe outputs suite needs xgboost, which the `bench` extra has.")
        return
    variants: dict[str, tuple[ModuleType, dict[str, Any]]] = {
        "xgboost": (importlib.import_module("xgboost"), {}),
        "all outputs": (hornbeam, {}),
        f"split_outputs={_PROJECTIONS}": (hornbeam, {"split_outputs": _PROJECTIONS}),
    }
    headings = ["workload", "xgboost", *(each for name in list(variants)[1:] for each in (name, "loss"))]
    report = Report("Vector leaves: speed, and test log loss, over XGBoost's", headings)
    for name in filter(settings.wants, TABLES):
        table = TABLES[name]
        n_rows, n_rounds = settings.scaled(table.n_rows, 200), settings.scaled(table.n_rounds)
        features, labels = table.draw(n_rows + settings.scaled(_TEST_ROWS, 200))
        train, test = ((features[rows], labels[rows]) for rows in (slice(n_rows), slice(n_rows, None)))
        params = {"objective": "multi:softprob", "num_class": table.n_classes, "eta": 0.1}
        params |= {"multi_strategy": "multi_output_tree", "nthread": settings.threads}
        fits = {
            variant: functools.partial(_train, library, params | more, train)
            for variant, (library, more) in variants.items()
        }
        for fit in fits.values():
            fit(1)
        contenders = {variant: functools.partial(fit, n_rounds) for variant, fit in fits.items()}
        timings = race(contenders, settings.with_short_rests())
        (seconds, loss), *ours = (
            (timing.seconds, float(timing.result.eval(library.DMatrix(*test)).rpartition(":")[2]))
            for timing, (library, _) in zip(timings.values(), variants.values(), strict=True)
        )
        cells = (cell for each in ours for cell in (format_ratio(seconds / each[0]), f"{each[1] / loss:.3f}"))
        report.add(name, format_seconds(seconds), *cells)
