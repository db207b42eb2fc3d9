"""Compiling every kernel ahead of its first use."""

import importlib
import pkgutil
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import hornbeam
from hornbeam.metrics import METRICS
from hornbeam.objectives import OBJECTIVES
from hornbeam.runtime.cache import cache_folder, make_folder
from hornbeam.runtime.compiler import Task

_ROWS = 24
_FRONTS = ("benchmark", "cli", "dask", "estimators", "tables")
_DISTRIBUTIONS = ("normal", "logistic", "extreme")
_ALPHAS = {"quantile_alpha": [0.3, 0.7], "expectile_alpha": [0.3, 0.7]}

# The objective that a metric needs, or the argument that its name must have, where the defaults will not do.
_METRIC_OBJECTIVES = {
    "aft-nloglik": "survival:aft",
    "cox-nloglik": "survival:cox",
    "expectile": "reg:expectileerror",
    "interval-regression-accuracy": "survival:aft",
    "map": "rank:map",
    "merror": "multi:softprob",
    "mlogloss": "multi:softprob",
    "ndcg": "rank:ndcg",
    "pre": "rank:map",
    "quantile": "reg:quantileerror",
}
_METRIC_ARGUMENTS = {"ams": "@0.5", "tweedie-nloglik": "@1.5"}


def module_level_tasks() -> Iterator[Task]:
    for package in pkgutil.iter_modules(hornbeam.__path__):
        if package.ispkg and package.name not in _FRONTS:
            path = importlib.import_module(f"hornbeam.{package.name}").__path__
            for module in pkgutil.walk_packages(path, f"hornbeam.{package.name}."):
                if "cuda" in module.name.split("."):  # compiled at first use, on a machine that has a GPU
                    continue
                members = vars(importlib.import_module(module.name)).values()
                yield from (member for member in members if isinstance(member, Task))


def _fit_one_round(objective: str, **params: Any) -> None:
    label = np.arange(_ROWS) % 2 + (objective == "reg:gamma")
    targets: dict[str, Any] = {"label": label}
    if objective == "survival:aft":
        targets = {"label_lower_bound": label + 1, "label_upper_bound": label + 2}
    elif objective.startswith("rank:"):
        targets["group"] = [_ROWS]
    elif objective.startswith("multi:"):
        params["num_class"] = 2
    matrix = hornbeam.DMatrix(np.arange(_ROWS).reshape(-1, 1), **targets)
    params |= {"objective": objective, **_ALPHAS}
    hornbeam.train(params, matrix, 1, evals=[(matrix, "rows")], verbose_eval=False).predict(matrix)


def compile_everything() -> None:
    """Tasks made by factories, one for each loss, exist only once a fit has asked for them."""
    for each in module_level_tasks():
        _ = each.address
    with warnings.catch_warnings(action="ignore"):  # of parameters that an objective does not read
        for objective in OBJECTIVES:
            _fit_one_round(objective)
        for metric in METRICS:
            objective = _METRIC_OBJECTIVES.get(metric, "binary:logistic")
            _fit_one_round(objective, eval_metric=metric + _METRIC_ARGUMENTS.get(metric, ""))
        for distribution in _DISTRIBUTIONS:
            _fit_one_round("survival:aft", aft_loss_distribution=distribution)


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
