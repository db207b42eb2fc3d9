"""Saving, loading, dumping and scoring models of unusual shapes, beside XGBoost."""

import functools
import importlib
import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import hornbeam
from benchmarks.datasets import synthetic
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import race, time_calls

_TURN_SECONDS = 0.05  # a quick call is repeated for about this long


@dataclass(frozen=True)
class Subject:
    """A model file, and rows to score with it."""

    content: bytearray
    rows: Any
    train: Callable[[Any], Any] | None = None  # trains such a model with a given library

    def booster(self, library: Any, settings: Settings) -> Any:
        booster = library.Booster({"nthread": settings.threads}, model_file=self.content)
        if library is not hornbeam:
            booster.set_attr(hornbeam=None)  # its own files would not have the private entry
        return booster


def _trained(rows: Any, label: Any, rounds: int, settings: Settings, **params: Any) -> Subject:
    def train(library: Any) -> Any:
        matrix = library.DMatrix(rows, label, nthread=settings.threads, enable_categorical=True)
        return library.train({"nthread": settings.threads, **params}, matrix, rounds)

    return Subject(train(hornbeam).save_raw(), rows, train)


def _dense(n_rows: int, rounds: int, depth: int, settings: Settings) -> Subject:
    rows = synthetic(settings.scaled(n_rows, 500), 28)
    return _trained(
        rows.features, rows.label, settings.scaled(rounds, 2), settings, max_depth=depth, eta=0.05
    )


def _sparse(n_columns: int, settings: Settings) -> Subject:
    import scipy.sparse

    random, shape = np.random.default_rng(0), (2000, settings.scaled(n_columns, 1000))
    columns = (shape[1] * random.random((shape[0], 30)) ** 8).astype(int)
    cells = np.arange(shape[0]).repeat(30), columns.ravel()
    rows = scipy.sparse.csr_matrix((random.random(columns.size, np.float32) + 1, cells), shape)
    return _trained(rows, rows[:, :50].sum(axis=1), 10, settings)


def _categories(settings: Settings) -> Subject:
    import pandas

    random, n_levels = np.random.default_rng(0), settings.scaled(1_000_000, 1000)
    levels = [f"user-{each:07}" for each in range(n_levels)]
    codes, numbers = random.integers(n_levels, size=2000), random.random(2000)
    rows = pandas.DataFrame({"user": pandas.Categorical.from_codes(codes, levels), "x": numbers})
    return _trained(rows, numbers, 2, settings, max_depth=2)


def _chain(settings: Settings) -> Subject:
    """One tree, each of whose splits has a leaf on its left. The rows end at every depth."""
    n_splits, random = settings.scaled(3999, 50), np.random.default_rng(0)
    rows = random.random((1000, 1), np.float32).repeat(4, axis=1)
    document = json.loads(hornbeam.train({}, hornbeam.DMatrix(rows, rows[:, 0]), 1).save_raw("json"))
    ids = np.arange(2 * n_splits + 1)
    is_split = (ids % 2 == 0) & (ids < ids[-1])
    fields = {
        "left_children": np.where(is_split, ids + 1, -1),
        "right_children": np.where(is_split, ids + 2, -1),
        "parents": np.where(ids, (ids - 1) // 2 * 2, 2**31 - 1),
        "split_indices": is_split * (ids // 2 % 4),
        "split_conditions": (ids + 2) / len(ids),
        "sum_hessian": np.where(is_split, n_splits + 1 - ids / 2, 1),
        **dict.fromkeys(("base_weights", "loss_changes"), 0.0 * ids),
        **dict.fromkeys(("default_left", "split_type"), 0 * ids),
    }
    tree = document["learner"]["gradient_booster"]["model"]["trees"][0]
    tree |= {name: values.tolist() for name, values in fields.items()}
    tree["tree_param"]["num_nodes"] = str(len(ids))
    return Subject(bytearray(json.dumps(document).encode()), rows)


def _loading(library: Any, booster: Any, raw_format: str) -> Callable[[], Any]:
    return functools.partial(library.Booster, model_file=booster.save_raw(raw_format))


def _first_row(library: Any, booster: Any, rows: Any) -> Callable[[], Any]:
    load = _loading(library, booster, "ubj")
    return lambda: load().inplace_predict(rows[:1])


# Each takes a library, its booster and the rows, and returns the call to time.
_CALLS: dict[str, Callable[[Any, Any, Any], Callable[[], Any]]] = {
    "save": lambda library, booster, rows: booster.save_raw,
    "load": lambda library, booster, rows: _loading(library, booster, "ubj"),
    "save-json": lambda library, booster, rows: lambda: booster.save_raw("json"),
    "load-json": lambda library, booster, rows: _loading(library, booster, "json"),
    "load-and-row": _first_row,
    "pickle": lambda library, booster, rows: lambda: pickle.dumps(booster),
    "unpickle": lambda library, booster, rows: functools.partial(pickle.loads, pickle.dumps(booster)),
    "dump": lambda library, booster, rows: booster.get_dump,
    "dump-json": lambda library, booster, rows: lambda: booster.get_dump("", True, "json"),
    "config": lambda library, booster, rows: booster.save_config,
    "importance": lambda library, booster, rows: booster.get_score,
    "row": lambda library, booster, rows: functools.partial(booster.inplace_predict, rows[:1]),
    "predict": lambda library, booster, rows: lambda: booster.inplace_predict(rows),
    "shap": lambda library, booster, rows: (
        lambda: booster.predict(library.DMatrix(rows[:100]), pred_contribs=True)
    ),
}
_FILES = ("first-save", "save", "load", "save-json", "load-json", "pickle", "unpickle", "dump", "dump-json")
MODELS: dict[str, tuple[Callable[[Settings], Subject], tuple[str, ...]]] = {
    "small": (functools.partial(_dense, 1000, 20, 4), (*_FILES, "load-and-row", "config", "importance")),
    "large": (functools.partial(_dense, 20_000, 300, 8), _FILES),
    "columns-4m": (functools.partial(_sparse, 4_000_000), ("first-save", "save", "load")),
    "categories-1m": (_categories, ("first-save", "save", "load")),
    "chain": (_chain, ("predict", "shap", "load-and-row")),
    "columns-315k": (functools.partial(_sparse, 315_000), ("row",)),
}


def _repeated(call: Callable[[], Any], times: int) -> None:
    for _ in range(times):
        call()


def _measure(calls: dict[str, Callable[[], Any]], settings: Settings) -> dict[str, float]:
    """Seconds per call, by library."""
    repeats = {}
    for name, call in calls.items():
        call()
        repeats[name] = max(int(_TURN_SECONDS * settings.scale / time_calls(call).seconds), 1)
    contenders = {name: functools.partial(_repeated, calls[name], repeats[name]) for name in calls}
    timings = race(contenders, settings.with_short_rests())
    return {name: timing.seconds / repeats[name] for name, timing in timings.items()}


def _first_save(subject: Subject, library: Any, settings: Settings) -> float:
    assert subject.train is not None
    return min(time_calls(subject.train(library).save_raw).seconds for _ in range(settings.repeats))


def run(settings: Settings) -> None:
    names = settings.select_libraries(("hornbeam", "xgboost"))
    libraries = {name: importlib.import_module(name) for name in names}
    report = Report("Calls on a model", ["model", "call".ljust(12), *names, "vs XGBoost"])
    for model in filter(settings.wants, MODELS):
        prepare, call_names = MODELS[model]
        subject = prepare(settings)
        boosters = {name: subject.booster(library, settings) for name, library in libraries.items()}
        for call in call_names:
            if call == "first-save":
                seconds = {name: _first_save(subject, libraries[name], settings) for name in names}
            else:
                calls = {name: _CALLS[call](libraries[name], boosters[name], subject.rows) for name in names}
                seconds = _measure(calls, settings)
            ratio = seconds["xgboost"] / seconds["hornbeam"] if len(seconds) == 2 else None
            report.add(model, call, *(format_seconds(seconds[name]) for name in names), format_ratio(ratio))
