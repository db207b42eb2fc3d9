"""Adapting objectives and metrics of the form `function(y_true, y_pred)` to the way `train` calls them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.api.custom_objective import CustomObjective, Objective
from hornbeam.api.matrix import DMatrix
from hornbeam.data.meta_info import Targets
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
    labels, weights = matrix.get_label(), matrix.get_weight()
    if not labels.size and (lower := matrix.get_float_info("label_lower_bound")).size:
        labels = np.column_stack([lower, matrix.get_float_info("label_upper_bound")])
    if not weights.size:
        return function(labels, predictions)
    parameters = inspect.signature(function).parameters.values()
    if not any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters):
        raise XGBoostError(
            f"The rows have weights, but the custom function {_name(function)} doesn't have the "
            "`sample_weight` parameter to receive them."
        )
    return function(labels, predictions, sample_weight=weights)


def adapt_objective(objective: Any) -> CustomObjective | None:
    if isinstance(objective, Objective):
        return objective
    return functools.partial(_call_weighted, objective) if callable(objective) else None


def adapt_metric(function: Callable[..., float]) -> Metric:
    return lambda predictions, matrix: (_name(function), _call_weighted(function, predictions, matrix))


def adapt_ranking_metric(function: Callable[..., float]) -> Metric:
    return lambda scores, matrix: score_queries(function, matrix.get_dataset().targets, scores)


def score_queries(function: Callable[..., float], targets: Targets, scores: np.ndarray) -> tuple[str, float]:
    """The function's name, and its weighted mean over queries. A query of one document scores 1."""
    if targets.labels is None:
        raise XGBoostError(f"The metric {_name(function)} needs labels, and these rows have none.")
    order = slice(None) if targets.query_rows is None else targets.query_rows
    boundaries: Any = [] if targets.query_starts is None else targets.query_starts[1:-1]
    queries = zip(
        *(np.split(each[order].copy(), boundaries) for each in (targets.labels[0], scores)), strict=True
    )
    found = [function(labels, ranked) if len(labels) > 1 else 1.0 for labels, ranked in queries]
    return _name(function), float(np.average(found, weights=targets.weights))
