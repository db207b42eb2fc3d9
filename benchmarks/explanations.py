"""SHAP against a background beside Woodelf, and partial dependence beside scikit-learn's brute force."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import hornbeam
from benchmarks.datasets import synthetic
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import race
from hornbeam import interpret

# The rows to explain, which is also the size of the background, and the rounds.
SHAP = {"shap-4k": (4000, 100), "shap-1M": (1_000_000, 20), "interactions-4k": (4000, 20)}
# The estimator, and the columns to vary.
DEPENDENCE = {
    "dependence": ("XGBRegressor", [0]),
    "dependence-pair": ("XGBRegressor", [0, 1]),
    "dependence-proba": ("XGBClassifier", [0]),
}
WORKLOADS = [*SHAP, *DEPENDENCE]
_COLUMNS, _TRAINING_ROWS, _DEPENDENCE_ROWS = 28, 20_000, 20_000
_TOLERANCE = 1e-4

Contenders = dict[str, Callable[[], Any]]


def _fit(kind: str, rounds: int, n_rows: int, settings: Settings) -> tuple[Any, Any]:
    """An estimator of depth 6, and so many rows that it was not trained on."""
    n_training = settings.scaled(_TRAINING_ROWS, 500)
    rows = synthetic(n_training + n_rows, _COLUMNS)
    model = getattr(hornbeam, kind)(
        n_estimators=settings.scaled(rounds, 2), max_depth=6, learning_rate=0.1, n_jobs=settings.threads
    )
    return model.fit(rows.features[:n_training], rows.label[:n_training]), rows.features[n_training:]


def _in_xgboost(model: Any) -> Any:
    peer = getattr(importlib.import_module("xgboost"), type(model).__name__)()
    peer.load_model(model.get_booster().save_raw())
    return peer.set_params(n_jobs=model.n_jobs)


def _shap(name: str, settings: Settings) -> Contenders:
    n_rows, rounds = settings.scaled(SHAP[name][0], 50), SHAP[name][1]
    model, values = _fit("XGBRegressor", rounds, 2 * n_rows, settings)
    method = "shap_interaction_values" if name.startswith("interactions") else "shap_values"
    rows, background = values[:n_rows], values[n_rows:]
    contenders: Contenders = {
        "hornbeam": lambda: getattr(interpret, method)(model, rows, X_background=background)[0]
    }
    if settings.runs("woodelf") and settings.runs("xgboost"):
        explainer = importlib.import_module("woodelf").WoodelfExplainer
        frame = partial(
            importlib.import_module("pandas").DataFrame, columns=[f"f{each}" for each in range(_COLUMNS)]
        )
        peer, rows_frame, background_frame = _in_xgboost(model).get_booster(), frame(rows), frame(background)
        contenders["Woodelf"] = lambda: getattr(explainer(peer, background_frame), method)(
            rows_frame, verbose=False
        )
    return contenders


def _dependence(name: str, settings: Settings) -> Contenders:
    from sklearn.inspection import partial_dependence

    kind, columns = DEPENDENCE[name]
    model, rows = _fit(kind, 100, settings.scaled(_DEPENDENCE_ROWS, 200), settings)
    find = partial(
        interpret.partial_dependence, model, rows, columns, grid_resolution=100 if len(columns) == 1 else 10
    )
    grid = dict(zip(columns, find().grid, strict=True))

    def by_brute_force(estimator: Any) -> Any:
        return partial_dependence(estimator, rows, columns, custom_values=grid, method="brute")["average"][0]

    contenders: Contenders = {
        "hornbeam": lambda: find().average,
        "brute, hornbeam": partial(by_brute_force, model),
    }
    if settings.runs("xgboost"):
        contenders["brute, XGBoost"] = partial(by_brute_force, _in_xgboost(model))
    return contenders


def run(settings: Settings) -> None:
    report = Report(
        "Explanations, at depth 6",
        ["workload", "hornbeam", "peer           ", "its time", "ratio", "agreeing"],
    )
    for name in filter(settings.wants, WORKLOADS):
        contenders = (_shap if name in SHAP else _dependence)(name, settings)
        contenders["hornbeam"]()
        timings = race(contenders, settings.with_short_rests())
        own = timings.pop("hornbeam")
        if not timings:
            report.add(name, format_seconds(own.seconds), "", "", "", "")
        for peer, timing in timings.items():
            agrees = (
                (np.abs(timing.result - own.result) <= _TOLERANCE).reshape(len(own.result), -1).all(axis=1)
            )
            times = format_seconds(timing.seconds), format_ratio(timing.seconds / own.seconds)
            report.add(name, format_seconds(own.seconds), peer, *times, f"{agrees.mean():.3%}")
