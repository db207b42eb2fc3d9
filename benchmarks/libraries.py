"""One way to train and score with each library."""

import contextlib
import functools
import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.datasets import Rows
from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Fit:
    """Raw rows to turn into a model."""

    workload: Workload
    train: Rows
    test: Rows
    rounds: int
    params: dict[str, Any]


@dataclass(frozen=True)
class Fitted:
    booster: Any
    predict_margins: Callable[[Any], np.ndarray]


def _fit_xgboost_interface(module: str, fit: Fit) -> Fitted:
    library = importlib.import_module(module)
    binned = functools.partial(library.QuantileDMatrix, max_bin=fit.params.get("max_bin", 256))
    matrix_class = library.DMatrix if fit.workload.needs_raw_values else binned
    matrix = matrix_class(fit.train.features, **fit.train.columns, nthread=fit.params["nthread"])
    evals = []
    if fit.workload.watch:
        evals = [(matrix_class(fit.test.features, **fit.test.columns, ref=matrix), "test")]
    booster = library.train(fit.params, matrix, fit.rounds, evals=evals, verbose_eval=False)
    return Fitted(booster, lambda features: booster.predict(library.DMatrix(features), output_margin=True))


def _fit_hessboost(fit: Fit) -> Fitted:
    hessboost = importlib.import_module("hessboost")
    features = fit.train.features
    is_plain = isinstance(features, np.ndarray) and features.dtype == np.float32
    can_borrow = is_plain and features.flags.owndata and features.flags.c_contiguous
    with contextlib.ExitStack() as afterwards:
        if can_borrow:  # hessboost spares itself a copy only of a read-only array
            features.setflags(write=False)
            afterwards.callback(features.setflags, write=True)
        matrix = hessboost.DMatrix(features, **fit.train.columns, copy=not can_borrow)
        evals = []
        if fit.workload.watch:
            evals = [(hessboost.DMatrix(fit.test.features, **fit.test.columns), "test")]
        booster = hessboost.train(fit.params, matrix, fit.rounds, evals=evals, verbose_eval=False)
    return Fitted(booster, functools.partial(booster.predict, output_margin=True))


_LIGHTGBM_OBJECTIVES = {
    "binary:logistic": "binary",
    "count:poisson": "poisson",
    "multi:softprob": "multiclass",
    "reg:squarederror": "regression",
}


def lightgbm_params(params: dict[str, Any]) -> dict[str, Any]:
    """Those that ask for the same trees."""
    return {
        "objective": _LIGHTGBM_OBJECTIVES[params["objective"]],
        "num_class": params.get("num_class", 1),
        "learning_rate": params["eta"],
        "max_depth": params["max_depth"] or -1,
        "num_leaves": params.get("max_leaves") or 2 ** params["max_depth"],
        "max_bin": params.get("max_bin", 256) - 1,
        "lambda_l2": 1,
        "min_data_in_leaf": 1,
        "min_sum_hessian_in_leaf": 1,
        "bagging_fraction": params.get("subsample", 1),
        "bagging_freq": int(params.get("subsample", 1) < 1),
        "feature_fraction": params.get("colsample_bytree", 1),
        "num_threads": params["nthread"],
        "seed": params["seed"],
        "verbosity": -1,
    }


def _fit_lightgbm(fit: Fit, quantized: bool = False) -> Fitted:
    """A watched set is scored by the objective's own metric."""
    lightgbm = importlib.import_module("lightgbm")
    table = lightgbm.Dataset(fit.train.features, **fit.train.columns)
    watched = [table.create_valid(fit.test.features, **fit.test.columns)] if fit.workload.watch else None
    params = lightgbm_params(fit.params) | {"use_quantized_grad": quantized}
    booster = lightgbm.train(params, table, fit.rounds, valid_sets=watched)
    return Fitted(booster, functools.partial(booster.predict, raw_score=True))


TRAINERS: dict[str, Callable[[Fit], Fitted]] = {
    "hornbeam": functools.partial(_fit_xgboost_interface, "hornbeam"),
    "xgboost": functools.partial(_fit_xgboost_interface, "xgboost"),
    "lightgbm": _fit_lightgbm,
    "lightgbm-quantized": functools.partial(_fit_lightgbm, quantized=True),
    "hessboost": _fit_hessboost,
}


def can_train(library: str, workload: Workload) -> bool:
    """Quantized LightGBM crashes the process when rows are sampled."""
    return not (library == "lightgbm-quantized" and workload.is_sampled)


def judge(workload: Workload, test: Rows, margins: np.ndarray) -> tuple[str, float]:
    """The objective's default metric and its value, from one judge for all: XGBoost if it is installed."""
    library = importlib.import_module("xgboost" if importlib.util.find_spec("xgboost") else "hornbeam")
    # A model without trees predicts its base margin.
    matrix = library.DMatrix(np.zeros((len(test), 1), np.float32), **test.columns, base_margin=margins)
    booster = library.train(workload.objective | {"base_score": 0.5}, matrix, 0)
    metric, _, value = booster.eval(matrix, "test").partition("test-")[2].rpartition(":")
    return metric, float(value)
