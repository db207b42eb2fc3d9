"""Scores of predictions. Importing a module of metrics registers them."""

from hornbeam.errors import XGBoostError
from hornbeam.metrics import curves, multiclass, pointwise, ranking, survival  # noqa: F401
from hornbeam.metrics.base import METRICS, Metric
from hornbeam.objectives import Objective
from hornbeam.params import Params

__all__ = ["METRICS", "Metric", "make_metric"]


def make_metric(name: str, params: Params, objective: Objective) -> Metric:
    family = name.partition("@")[0].removesuffix("-")
    if family not in METRICS:
        raise XGBoostError(
            f"Unknown metric function {name}. Choose eval_metric from {', '.join(sorted(METRICS))}."
        )
    return METRICS[family](name[len(family) :], params, objective)
