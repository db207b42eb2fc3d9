"""Objectives and metrics written for scikit-learn, `function(y_true, y_pred)`, as `train` calls them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.api.custom_objective import CustomObjective, Objective
from hornbeam.api.matrix import DMatrix
from hornbeam.errors import XGBoostError

Metric = Callable[[np.ndarray, DMatrix], tuple[str, float]]


def split_metrics(eval_metric: Any) -> tuple[list[str], Callable[..., float] | None]:
    """The built-in metrics' names, and the one function if there is one."""
    if eval_metric is None:
        return [], None
    metrics = list(eval_metric) if isinstance(eval_metric, list | tuple) else [eval_metric]
    for metric in metrics:
        if not isinstance(metric, str) and not callable(metric):
            raise TypeError(f"Invalid type for the `eval_metric`: {type(metric)}. Give a name or a function.")
    functions = [metric for metric in metrics if callable(metric)]
    if len(functions) > 1:
        raise NotImplementedError(
            "`eval_metric` takes one function: multiple custom metrics are not supported."
        )
    return [metric for metric in metrics if isinstance(metric, str)], next(iter(functions), None)


def _name(function: Any) -> str:
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _call_weighted(function: Callable[..., Any], predictions: np.ndarray, matrix: DMatrix) -> Any:
    weights = matrix.get_weight()
    if not weights.size:
        return function(matrix.get_label(), predictions)
    parameters = inspect.signature(function).parameters.values()
    if not any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters):
        raise XGBoostError(
            f"The rows have weights, but the custom function {_name(function)} doesn't have the "
            "`sample_weight` parameter to receive them."
        )
    return function(matrix.get_label(), predictions, sample_weight=weights)


def adapt_objective(objective: Any) -> CustomObjective | None:
    if isinstance(objective, Objective):
        return objective
    return functools.partial(_call_weighted, objective) if callable(objective) else None


def adapt_metric(function: Callable[..., float]) -> Metric:
    return lambda predictions, matrix: (_name(function), _call_weighted(function, predictions, matrix))


def adapt_ranking_metric(function: Callable[..., float]) -> Metric:
    """The weighted mean over queries. A query of one document scores 1."""

    def metric(predictions: np.ndarray, matrix: DMatrix) -> tuple[str, float]:
        scattered = matrix._dataset.targets.query_rows
        order = slice(None) if scattered is None else scattered
        boundaries = np.cumsum(matrix.get_group())[:-1]
        queries = zip(
            *(np.split(each[order], boundaries) for each in (matrix.get_label(), predictions)), strict=True
        )
        scores = [function(labels, ranked) if len(labels) > 1 else 1.0 for labels, ranked in queries]
        weights = matrix.get_weight()
        return _name(function), float(np.average(scores, weights=weights if weights.size else None))

    return metric
