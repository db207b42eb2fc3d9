"""The calls that users make, from raw rows: `train`, an estimator's `fit`, `cv` and a parameter search."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.libraries import Fit, lightgbm_params
from benchmarks.outcomes import Outcome, report_ranking, report_scores, report_times
from benchmarks.recipes import Recipe
from benchmarks.settings import Settings
from benchmarks.timing import race
from benchmarks.workloads import BINARY

_ESTIMATORS = {
    "hornbeam": ("hornbeam", "XGBClassifier"),
    "xgboost": ("xgboost", "XGBClassifier"),
    "lightgbm": ("lightgbm", "LGBMClassifier"),
    "hessboost": ("hessboost.sklearn", "HessboostClassifier"),
}
_ESTIMATOR_NAMES = {"eta": "learning_rate", "nthread": "n_jobs", "seed": "random_state"}
_SHAPES = {"small": (500, 10), "medium": (30_000, 20)}
_CONTAINERS: dict[str, dict[str, Any]] = {
    "array": {"container": "float64"},
    "frame": {"container": "pandas", "levels": 12},
}
_ROUNDS, _FOLDS, _TRIALS = 100, 5, 50
_SEARCHED = {
    "max_depth": range(3, 9),
    "eta": (0.03, 0.1, 0.3),
    "subsample": (0.6, 0.8, 1),
    "colsample_bytree": (0.6, 0.8, 1),
    "rounds": (10, 30, 100),
}
_SHORT_CALLS = 5  # in a turn, where one takes milliseconds

# What a timed call returns: a way to find its log loss afterwards.
_Loss = Callable[[], float]


def _log_loss(fit: Fit, probabilities: np.ndarray) -> float:
    from sklearn.metrics import log_loss

    return log_loss(fit.test.label, probabilities)


def _native(library: str, fit: Fit) -> tuple[Any, dict[str, Any], Any]:
    """The module, its parameters and its matrix."""
    module, rows = importlib.import_module(library), fit.train
    if library == "lightgbm":
        return module, lightgbm_params(fit.params), module.Dataset(rows.features, rows.label)
    return module, fit.params, module.DMatrix(rows.features, rows.label)


def _train(library: str, fit: Fit, settings: Settings) -> _Loss:
    module, params, matrix = _native(library, fit)
    booster, features = module.train(params, matrix, fit.rounds), fit.test.features
    return lambda: _log_loss(fit, getattr(booster, "inplace_predict", booster.predict)(features))


def _cross_validate(library: str, fit: Fit, settings: Settings) -> _Loss:
    from sklearn.model_selection import KFold

    module, params, matrix = _native(library, fit)
    scores = module.cv(params, matrix, fit.rounds, folds=list(KFold(_FOLDS).split(fit.train.label)))
    name = "valid binary_logloss-mean" if library == "lightgbm" else "test-logloss-mean"
    return lambda: float(scores[name][fit.rounds - 1])


def _estimator_params(library: str, params: dict[str, Any], rounds: int) -> dict[str, Any]:
    if library == "lightgbm":
        return lightgbm_params(params) | {"n_estimators": rounds}
    return {_ESTIMATOR_NAMES.get(name, name): each for name, each in params.items()} | {
        "n_estimators": rounds
    }


def _estimator(library: str, fit: Fit) -> Any:
    module, name = _ESTIMATORS[library]
    return getattr(importlib.import_module(module), name)(
        **_estimator_params(library, fit.params, fit.rounds)
    )


def _fit(library: str, fit: Fit, settings: Settings) -> _Loss:
    model = _estimator(library, fit).fit(fit.train.features, fit.train.label)
    return lambda: _log_loss(fit, model.predict_proba(fit.test.features))


def _search(library: str, fit: Fit, settings: Settings) -> _Loss:
    """Every library gets the same trials, each scored on the same held-out fifth."""
    from sklearn.model_selection import GridSearchCV, ParameterSampler, ShuffleSplit

    trials = []
    for drawn in ParameterSampler(_SEARCHED, settings.scaled(_TRIALS, 2), random_state=0):
        rounds = settings.scaled(drawn.pop("rounds"), 2)
        params = _estimator_params(library, fit.params | drawn, rounds)
        trials.append({name: [value] for name, value in params.items()})
    split = ShuffleSplit(1, test_size=0.2, random_state=0)
    search = GridSearchCV(
        _estimator(library, fit), trials, scoring="neg_log_loss", cv=split, refit=False, error_score="raise"
    ).fit(fit.train.features, fit.train.label)
    return lambda: -search.cv_results_["mean_test_score"].mean()


INTERFACES = {"train": _train, "fit": _fit, "cv": _cross_validate, "search": _search}
_CASES = {
    f"{interface}-{shape}-{container}": (interface, shape, container)
    for interface in INTERFACES
    for shape in _SHAPES
    for container in _CONTAINERS
}
WORKLOADS = [*INTERFACES, *_SHAPES, *_CASES]


def _measure(name: str, libraries: list[str], settings: Settings) -> Outcome:
    interface, shape, container = _CASES[name]
    n_rows, n_columns = _SHAPES[shape]
    recipe = Recipe(
        name, "synthetic", _ROUNDS, BINARY, n_rows=n_rows, n_columns=n_columns, **_CONTAINERS[container]
    )
    fit = Fit(recipe, *recipe.load(settings), settings.scaled(_ROUNDS, 2), recipe.params(settings.threads))
    call = INTERFACES[interface]
    for library in libraries:  # imports, and compiles the kernels
        call(library, dataclasses.replace(fit, rounds=2), dataclasses.replace(settings, scale=0))
    calls = settings.scaled(_SHORT_CALLS) if shape == "small" and interface != "search" else 1
    timings = race(
        {each: functools.partial(call, each, fit, settings) for each in libraries}, settings, calls
    )
    seconds = {library: timing.seconds for library, timing in timings.items()}
    return Outcome(name, "logloss", seconds, {each: timing.result() for each, timing in timings.items()}, {})


def run_interfaces(settings: Settings) -> None:
    libraries, settings = settings.select_libraries(_ESTIMATORS), settings.with_short_rests()
    names = [name for name, parts in _CASES.items() if any(map(settings.wants, (name, *parts)))]
    measured = (_measure(name, libraries, settings) for name in names)
    outcomes = report_times("Interfaces, from raw rows", names, measured, libraries)
    report_scores(outcomes, libraries)
    report_ranking(outcomes)
