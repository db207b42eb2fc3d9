"""Compiling every kernel ahead of its first use."""

import importlib
import pkgutil
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import hornbeam
from hornbeam.metrics import METRICS
from hornbeam.objectives import OBJECTIVES
from hornbeam.runtime.cache import cache_folder, make_folder
from hornbeam.runtime.kernels import Task

_ROWS = 24
_FRONTS = ("cli", "dask", "estimators")


def module_level_tasks() -> Iterator[Task]:
    for package in pkgutil.iter_modules(hornbeam.__path__):
        if package.ispkg and package.name not in _FRONTS:
            path = importlib.import_module(f"hornbeam.{package.name}").__path__
            for module in pkgutil.walk_packages(path, f"hornbeam.{package.name}."):
                if "cuda" in module.name.split("."):  # compiled at first use, on a machine that has a GPU
                    continue
                members = vars(importlib.import_module(module.name)).values()
                yield from (member for member in members if isinstance(member, Task))


def _fit_one_round(params: dict[str, Any]) -> None:
    objective = OBJECTIVES[params["objective"]]
    label = np.resize(objective.example_labels, _ROWS)
    bounds = {"label_lower_bound": label + 1, "label_upper_bound": label + 2}
    matrix = hornbeam.DMatrix(np.arange(_ROWS).reshape(-1, 1), label, **bounds)
    for example in objective.examples:
        booster = hornbeam.train(
            {**params, **example}, matrix, 1, evals=[(matrix, "rows")], verbose_eval=False
        )
        booster.predict(matrix)


def compile_everything() -> None:
    """Tasks made by factories, one for each loss, exist only once a fit has asked for them."""
    for each in module_level_tasks():
        _ = each.address
    for name in OBJECTIVES:
        _fit_one_round({"objective": name})
    for name, metric in METRICS.items():
        _fit_one_round({"objective": metric.example_objective, "eval_metric": name + metric.example_suffix})


def run_warmup() -> bool:
    """Whether the kernels could be kept."""
    start, folder = time.perf_counter(), cache_folder() or "a home folder"
    if not make_folder():
        print(
            f"Cannot write to {folder}. Set HORNBEAM_CACHE_DIR to a folder that allows it.", file=sys.stderr
        )
        return False
    compile_everything()
    print(f"Every kernel is compiled and in {folder} ({time.perf_counter() - start:.0f} s).")
    return True
