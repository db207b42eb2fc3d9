"""Scoring predictions against labels, for the estimators' `score` and for the report."""

import math
from typing import Any

import numpy as np

from hornbeam.data.meta_info import Targets, as_array, index_of, warn_if_misaligned
from hornbeam.data.schema import Schema
from hornbeam.dataset import Dataset, with_meta_info
from hornbeam.errors import XGBoostError
from hornbeam.estimators import adapters, labels
from hornbeam.metrics import concordance, make_metric, score_predictions
from hornbeam.objectives import Objective
from hornbeam.runtime.optional import needs
from hornbeam.runtime.spans import F32
from hornbeam.runtime.threads import ThreadPool

_LARGEST_EXPONENT = 700.0


def check_order(X: Any, **by_row: Any) -> None:
    """Warn of a pandas object whose index is that of the frame `X` in another order."""
    warn_if_misaligned(index_of(X), by_row)


def read_targets(n_rows: int, **fields: Any) -> Targets:
    """Checked labels, weights and so on, given by the keywords of `DMatrix`."""
    targets = with_meta_info(Dataset(Schema.from_xgboost(0), None, Targets(n_rows)), fields).targets
    targets.check_sizes()
    return targets


def label_fields(objective: Objective | type[Objective], y: Any) -> dict[str, Any]:
    """`y` as keywords of `DMatrix`. For `survival:aft` it holds times, or their lower and upper bounds."""
    if objective.task != "survival" or not objective.needs_more_than_labels:
        return {"label": y}
    # A pandas object keeps its index, and a Dask collection stays lazy.
    times = y if y is None or hasattr(y, "iloc") or hasattr(y, "dask") else as_array(y, "y")
    lower = upper = times
    if times is not None and times.shape[1:] == (2,):
        lower, upper = (getattr(times, "iloc", times)[:, column] for column in range(2))
    elif times is not None and times.shape[1:] not in ((), (1,)):
        raise XGBoostError(
            f"For {objective.name}, `y` holds times, or two columns with their lower and upper bounds, but "
            f"its shape is {times.shape}."
        )
    return {"label_lower_bound": lower, "label_upper_bound": upper}


def metric_of_margins(objective: Objective, name: str, targets: Targets, margins: F32) -> tuple[str, float]:
    """A built-in metric's full name and value. `margins` is rows by outputs."""
    metric = make_metric(name, objective.params, objective)
    with ThreadPool(objective.params.nthread) as thread_pool:
        return metric.name, float(metric.bind(targets, np.ascontiguousarray(margins.T))(thread_pool))


def ranking_metrics(
    objective: Objective, eval_metric: Any, targets: Targets, margins: F32
) -> dict[str, float]:
    """Those of an estimator's `eval_metric`, or else the objective's own. A function comes last."""
    names, function = adapters.split_metrics(eval_metric)
    if not names and function is None:
        names = [objective.default_metric]
    scores = [metric_of_margins(objective, name, targets, margins) for name in names]
    if function is not None:
        scores.append(adapters.score_queries(function, targets, margins[:, 0]))
    return dict(scores)


def regression_score(objective: Objective, y: Any, margins: F32, sample_weight: Any) -> float:
    """What `XGBRegressor.score` returns. It is higher for a model that is better at its objective's task."""
    if objective.task in ("regression", "binary") and not objective.has_one_label:
        predict = objective.probabilities if objective.task == "binary" else objective.transform
        return r_squared(y, predict(margins), sample_weight)
    targets = read_targets(len(margins), **label_fields(objective, y), weight=sample_weight)
    if objective.task == "survival":
        return concordance(objective.name, targets, margins)
    if objective.task == "multiclass":
        return 1 - score_predictions("merror", targets, objective.probabilities(margins))
    loss = metric_of_margins(objective, objective.default_metric, targets, margins)[1]
    if objective.task == "ranking":  # whose metrics are gains
        return loss
    # Quantiles and expectiles get D², since R² would prefer the mean (Koenker and Machado, 1999).
    with ThreadPool(objective.params.nthread) as thread_pool:
        constant = np.broadcast_to(objective.estimate_base_score(targets, thread_pool), margins.shape)
    baseline = metric_of_margins(objective, objective.default_metric, targets, constant)[1]
    if (
        objective.output_names
    ):  # a likelihood: this equals R² if the variance is constant (Cox and Snell, 1989)
        return -math.expm1(min(2 * (loss - baseline), _LARGEST_EXPONENT))
    return 1 - loss / baseline if baseline else float(loss == 0)


def r_squared(y: Any, predictions: np.ndarray, sample_weight: Any) -> float:
    """In float64: given float32 predictions, scikit-learn would square large labels into infinity."""
    with needs("`score`"):
        from sklearn.metrics import r2_score
    return r2_score(y, predictions.astype(np.float64), sample_weight=sample_weight)


def accuracy(y: Any, predicted: Any, sample_weight: Any) -> float:
    with needs("`score`"):
        from sklearn.metrics import accuracy_score
    return accuracy_score(labels.read_labels(y), predicted, sample_weight=sample_weight)
