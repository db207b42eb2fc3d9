"""Scoring and explaining the models of LightGBM and CatBoost, by their own library and after importing."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import hornbeam
from benchmarks.datasets import synthetic
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import race
from hornbeam.interpret import shap_values

Call = Callable[[np.ndarray], Any]

# The library, the number of leaves or the depth, and the number of trees.
MODELS = {
    "lightgbm-31x100": ("lightgbm", 31, 100),
    "lightgbm-63x500": ("lightgbm", 63, 500),
    "catboost-d6x500": ("catboost", 6, 500),
}
_COLUMNS, _TRAINING_ROWS, _BATCH_ROWS, _EXPLAINED_ROWS, _SINGLE_CALLS = 28, 20_000, 50_000, 500, 200


def _fit_lightgbm(
    X: np.ndarray, y: np.ndarray, size: int, trees: int, threads: int
) -> tuple[Any, Call, Call]:
    """The model, and its own calls for probabilities and for SHAP values."""
    import lightgbm

    params = {"objective": "binary", "num_leaves": size, "num_threads": threads, "verbose": -1}
    model = lightgbm.train(params, lightgbm.Dataset(X, y), trees)
    predict = functools.partial(model.predict, num_threads=threads)
    return model, predict, lambda rows: np.asarray(predict(rows, pred_contrib=True))[:, :-1]


def _fit_catboost(
    X: np.ndarray, y: np.ndarray, size: int, trees: int, threads: int
) -> tuple[Any, Call, Call]:
    import catboost

    model = catboost.CatBoostClassifier(
        trees, depth=size, thread_count=threads, verbose=0, allow_writing_files=False
    ).fit(X, y)
    explain = functools.partial(model.get_feature_importance, type="ShapValues", thread_count=threads)
    return (
        model,
        lambda rows: model.predict_proba(rows, thread_count=threads)[:, 1],
        lambda rows: explain(catboost.Pool(rows, thread_count=threads))[:, :-1],
    )


def _compare(name: str, report: Report, settings: Settings) -> None:
    library, size, trees = MODELS[name]
    n_training = settings.scaled(_TRAINING_ROWS, 500)
    rows = synthetic(n_training + settings.scaled(_BATCH_ROWS, 100), _COLUMNS)
    fit = _fit_lightgbm if library == "lightgbm" else _fit_catboost
    original, predict, explain = fit(
        rows.features[:n_training], rows.label[:n_training], size, settings.scaled(trees, 4), settings.threads
    )
    imported = hornbeam.import_model(original)
    booster = imported if isinstance(imported, hornbeam.Booster) else imported.get_booster()
    booster.set_param("nthread", settings.threads)

    narrow = rows.features[n_training:]
    wide = narrow * (1 + 1e-9 * np.random.default_rng(0).normal(size=narrow.shape))
    cases: dict[str, tuple[Call, Call, np.ndarray]] = {
        "batch, float32": (booster.inplace_predict, predict, narrow),
        "batch, float64": (booster.inplace_predict, predict, wide),
        "one row": (booster.inplace_predict, predict, wide[:1]),
        "SHAP": (lambda X: shap_values(booster, X)[0], explain, wide[: settings.scaled(_EXPLAINED_ROWS, 10)]),
    }
    for case, (ours, theirs, X) in cases.items():
        if not np.allclose(ours(X), theirs(X), atol=1e-4):  # which also warms both up
            raise RuntimeError(f"{name}, {case}: hornbeam disagrees with {library}.")
        contenders = {"hornbeam": functools.partial(ours, X), library: functools.partial(theirs, X)}
        timings = race(contenders, settings.with_short_rests(), _SINGLE_CALLS if len(X) == 1 else 1)
        own, peer = timings["hornbeam"].seconds, timings[library].seconds
        report.add(name, case, format_seconds(own), format_seconds(peer), format_ratio(peer / own))


def run(settings: Settings) -> None:
    report = Report("Imported models", ["model", "call".ljust(14), "hornbeam", "own library", "speed-up"])
    for name, (library, _, _) in MODELS.items():
        if settings.wants(name) and settings.runs(library):
            _compare(name, report, settings)
