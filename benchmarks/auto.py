"""The Auto estimators against CatBoost, both with their defaults: test loss, and the time to fit."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

import hornbeam
from benchmarks.datasets import Rows, load, split
from benchmarks.report import Report, format_ratio, format_seconds, geometric_mean
from benchmarks.settings import Settings
from benchmarks.timing import race

# The most rows to use. With all of fashion_mnist's, CatBoost takes most of an hour.
_CLASSIFICATION = dict.fromkeys(
    ["higgs_sample", "adult", "amazon_access", "santander", "kdd04_protein", "flights", "covertype"], 100_000
) | {"clothing_reviews": 100_000, "fashion_mnist": 5_000}
_REGRESSION = dict.fromkeys(
    ["california_housing", "diamonds", "river_flow", "fremtpl2_frequency", "fremtpl2_premium"], 100_000
)
TABLES = _REGRESSION | _CLASSIFICATION

Predict = Callable[[Any], np.ndarray]


def _fit_hornbeam(rows: Rows, is_regression: bool, threads: int) -> Predict:
    kind = hornbeam.AutoRegressor if is_regression else hornbeam.AutoClassifier
    model = kind(n_jobs=threads, progress_bar=False).fit(
        rows.features, rows.label, rows.columns.get("weight")
    )
    return model.predict if isinstance(model, hornbeam.AutoRegressor) else model.predict_proba


def _fit_catboost(rows: Rows, is_regression: bool, threads: int) -> Predict:
    catboost, dtypes = importlib.import_module("catboost"), getattr(rows.features, "dtypes", {})
    categorical = [name for name, dtype in dtypes.items() if dtype == "category"]

    def coded(features: Any) -> Any:
        """CatBoost refuses a gap in a category."""
        codes = {name: features[name].cat.codes for name in categorical}
        return features.assign(**codes) if codes else features

    kind = catboost.CatBoostRegressor if is_regression else catboost.CatBoostClassifier
    model = kind(thread_count=threads, cat_features=categorical, verbose=False, allow_writing_files=False)
    model.fit(coded(rows.features), rows.label, sample_weight=rows.columns.get("weight"))
    return lambda features: (model.predict if is_regression else model.predict_proba)(coded(features))


FITTERS = {"hornbeam": _fit_hornbeam, "catboost": _fit_catboost}


def _load(name: str, settings: Settings) -> tuple[Rows, Rows]:
    """Of several targets, the first."""
    rows = load(name, settings)
    rows = Rows(rows.features, rows.columns | {"label": rows.label.reshape(len(rows), -1)[:, 0]})
    return split(rows.take(np.random.default_rng(0).permutation(len(rows))[: TABLES[name]]), settings)


def loss_of(predictions: np.ndarray, rows: Rows) -> float:
    """The root mean squared error, or the log loss of a probability for each class."""
    weights = rows.columns.get("weight")
    if predictions.ndim == 1:
        return float(np.sqrt(np.average((predictions - rows.label) ** 2, weights=weights)))
    chosen = predictions[np.arange(len(rows)), rows.label.astype(np.intp)]
    return float(np.average(-np.log(chosen.clip(1e-15)), weights=weights))


def run(settings: Settings) -> None:
    headings = ["table", "rows", "loss", "CatBoost's", "ratio", "time", "CatBoost's", "speed-up"]
    report = Report("Untuned models: RMSE or log loss on the test rows, and the time to fit", headings)
    libraries, loss_ratios, speed_ups = settings.select_libraries(FITTERS), [], []
    for name in filter(settings.wants, TABLES):
        (train, test), is_regression = _load(name, settings), name in _REGRESSION
        if "hornbeam" in libraries:  # to compile its kernels
            _fit_hornbeam(train.take(np.arange(min(len(train), 1000))), is_regression, settings.threads)
        fits = {
            library: functools.partial(FITTERS[library], train, is_regression, settings.threads)
            for library in libraries
        }
        timings = race(fits, settings)
        losses = {library: loss_of(timing.result(test.features), test) for library, timing in timings.items()}
        seconds = {library: timing.seconds for library, timing in timings.items()}
        has_both = len(timings) == len(FITTERS)
        loss_ratios.append(losses["hornbeam"] / losses["catboost"] if has_both else None)
        speed_ups.append(seconds["catboost"] / seconds["hornbeam"] if has_both else None)
        report.add(
            name,
            f"{len(train):,}",
            *(f"{losses[library]:.5g}" if library in losses else "" for library in FITTERS),
            format_closely(loss_ratios[-1]),
            *(format_seconds(seconds.get(library)) for library in FITTERS),
            format_ratio(speed_ups[-1]),
        )
    loss_ratio = format_closely(geometric_mean(loss_ratios))
    speed_up = format_ratio(geometric_mean(speed_ups))
    report.add("geometric mean", "", "", "", loss_ratio, "", "", speed_up)


def format_closely(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.3f}"
