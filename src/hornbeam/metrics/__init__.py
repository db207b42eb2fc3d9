"""Scores of predictions. Importing a module of metrics registers them."""

import numpy as np
from numpy.typing import ArrayLike

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.metrics import curves, multiclass, pointwise, ranking, survival  # noqa: F401
from hornbeam.metrics.base import METRICS, Metric
from hornbeam.metrics.survival import concordance
from hornbeam.objectives import Objective, make_objective
from hornbeam.objectives.labels import require_shape
from hornbeam.params import Params, make_params
from hornbeam.params.other_libraries import metric_advice
from hornbeam.runtime.threads import ThreadPool

__all__ = ["METRICS", "Metric", "concordance", "make_metric", "score_predictions"]


def make_metric(name: str, params: Params, objective: Objective) -> Metric:
    family = name.partition("@")[0].removesuffix("-")
    if family not in METRICS:
        raise XGBoostError(
            f"Unknown metric function {name}.{metric_advice(name)} "
            f"Choose eval_metric from {', '.join(sorted(METRICS))}."
        )
    return METRICS[family](name[len(family) :], params, objective)


def score_predictions(
    name: str, targets: Targets, predictions: ArrayLike, params: Params | None = None
) -> float:
    """One metric of finished predictions, which are rows or rows by outputs.

    Classifiers give probabilities. The survival metrics take margins. `params` matters only to metrics that
    have parameters, such as `quantile`.
    """
    params = make_params({}) if params is None else params
    columns = np.array(np.transpose(predictions), np.float32, order="C", ndmin=2)
    require_shape(columns, (len(columns), targets.n_rows), "predictions", name)
    if not targets.total_rows:
        return np.nan
    return make_metric(name, params, make_objective(params)).prepare(targets, columns)(ThreadPool(1))
