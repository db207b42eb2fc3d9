"""The objectives that Auto minimises. Margins and targets are float64, rows by outputs.

The trees use the booster's own objectives and metrics. Squared error and log loss also have float64 versions
here, for the blend's exact gradients and for labels that float32 could not tell apart. `BuiltIn` adapts the
others. An objective is *additive* if its margins are in the units of the labels.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.metrics import make_metric, score_predictions
from hornbeam.objectives import make_objective
from hornbeam.objectives.links import EPSILON
from hornbeam.objectives.sums import label_quantiles
from hornbeam.params import make_params
from hornbeam.runtime.spans import F64
from hornbeam.runtime.threads import ThreadPool

_SQUARED_ERROR, _QUANTILES, _TWEEDIE = "reg:squarederror", "reg:quantileerror", "reg:tweedie"
_LOG_LINKED = ("count:poisson", _TWEEDIE, "reg:gamma")
REGRESSION_OBJECTIVES = (_SQUARED_ERROR, "reg:absoluteerror", _QUANTILES, *_LOG_LINKED)
OWN_PARAMETERS = {"quantile_alpha": _QUANTILES, "tweedie_variance_power": _TWEEDIE}
_TINY, _LARGEST_LOG = float(np.finfo(np.float32).tiny), 80.0  # within float32


@dataclass(frozen=True)
class Regression:
    metric = "rmse"
    n_outputs = 1
    is_additive = True
    lowest = -math.inf  # of the labels
    central = 0  # the output that intervals lie around

    @property
    def params(self) -> dict[str, Any]:
        return {"objective": _SQUARED_ERROR}

    def targets(self, labels: F64) -> F64:
        return labels[:, None]

    def predictions(self, margins: F64) -> F64:
        return margins

    def prior(self, targets: F64, weights: F64) -> F64:
        """The best constant margins."""
        return np.average(targets, axis=0, weights=weights)

    def losses(self, margins: F64, targets: F64) -> F64:
        """Each row's loss. Its gradient is `predictions(margins) - targets`."""
        return (margins - targets)[:, 0] ** 2 / 2

    def score(self, mean_loss: float) -> float:
        return float(np.sqrt(2 * mean_loss))

    def hessian(self, prior: F64) -> float:
        """The Hessian of an average row and output, before anything is learnt."""
        return 1.0


@dataclass(frozen=True)
class Classification:
    n_classes: int
    is_additive = False

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @property
    def metric(self) -> str:
        return "mlogloss" if self.n_outputs > 1 else "logloss"

    @property
    def params(self) -> dict[str, Any]:
        if self.n_outputs == 1:
            return {"objective": "binary:logistic"}
        return {
            "objective": "multi:softprob",
            "num_class": self.n_classes,
            "multi_strategy": "multi_output_tree",
        }

    def targets(self, labels: F64) -> F64:
        classes = np.arange(self.n_classes) if self.n_outputs > 1 else 1
        return (labels[:, None] == classes).astype(np.float64)

    @np.errstate(over="ignore")
    def predictions(self, margins: F64) -> F64:
        if self.n_outputs == 1:
            return 1 / (1 + np.exp(-margins))
        powers = np.exp(margins - margins.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    def prior(self, targets: F64, weights: F64) -> F64:
        """The best constant margins. Adding half a row to each class keeps them finite."""
        totals = (targets * weights[:, None]).sum(axis=0)
        margins = np.log(totals + 0.5)
        return margins - (margins.mean() if self.n_outputs > 1 else np.log(weights.sum() - totals + 0.5))

    def losses(self, margins: F64, targets: F64) -> F64:
        own = (margins * targets).sum(axis=1)
        if self.n_outputs > 1:
            top = margins.max(axis=1)
            return np.log(np.exp(margins - top[:, None]).sum(axis=1)) + top - own
        return np.logaddexp(0, margins[:, 0]) - own

    def score(self, mean_loss: float) -> float:
        return float(mean_loss)

    def hessian(self, prior: F64) -> float:
        shares = self.predictions(prior[None])
        return float((shares * (1 - shares)).mean()) * (2 if self.n_outputs > 1 else 1)


class BuiltIn:
    """Absolute error, quantiles, or a loss with a log link, as the booster's objective and metric have it."""

    def __init__(self, params: dict[str, Any]) -> None:
        self._objective = objective = make_objective(make_params(params))
        self._levels = objective.params.quantile_alpha or (0.5,)
        self.metric, self.n_outputs = objective.default_metric, len(self._levels)
        self.params = params | ({"multi_strategy": "multi_output_tree"} if self.n_outputs > 1 else {})
        self.is_additive = objective.name not in _LOG_LINKED
        self.lowest = -math.inf if self.is_additive else _TINY if objective.name == "reg:gamma" else 0.0
        self.central = int(np.abs(np.array(self._levels) - 0.5).argmin())

    def check(self, labels: F64) -> None:
        self._objective.check_labels(_as_targets(labels[:, None], np.ones(len(labels))))

    def targets(self, labels: F64) -> F64:
        return labels[:, None]

    def predictions(self, margins: F64) -> F64:
        if self.is_additive:
            return np.sort(margins, axis=1)  # quantiles never cross
        return self._objective.transform(margins.astype(np.float32)).astype(np.float64)

    def prior(self, targets: F64, weights: F64) -> F64:
        if self.is_additive:
            labels = targets[:, 0].astype(np.float32)
            return label_quantiles(labels, weights.astype(np.float32), self._levels).astype(np.float64)
        return np.log([np.average(targets[:, 0], weights=weights) or EPSILON])

    def loss_of(self, targets: F64, weights: F64) -> Callable[[F64], float]:
        """The mean loss on these rows, as a function of their margins."""
        columns = np.zeros((self.n_outputs, len(targets)), np.float32)
        metric = make_metric(self.metric, self._objective.params, self._objective)
        evaluate, thread_pool = metric.bind(_as_targets(targets, weights), columns), ThreadPool(1)

        def loss(margins: F64) -> float:
            columns[:] = (margins if self.is_additive else margins.clip(-_LARGEST_LOG, _LARGEST_LOG)).T
            return evaluate(thread_pool)

        return loss

    def least_loss(self, targets: F64, weights: F64) -> float:
        """That of perfect predictions, which under a likelihood is not zero."""
        if self.is_additive:
            return 0.0
        return score_predictions(self.metric, _as_targets(targets, weights), targets.clip(_TINY))

    def score(self, mean_loss: float) -> float:
        return float(mean_loss)

    def hessian(self, prior: F64) -> float:
        powers = {"count:poisson": 1, _TWEEDIE: self._objective.params.tweedie_variance_power}
        return float(np.exp(prior[0] * (2 - powers.get(self._objective.name, 2))))


def _as_targets(targets: F64, weights: F64) -> Targets:
    return Targets(len(targets), np.ascontiguousarray(targets.T, np.float32), weights.astype(np.float32))


AutoObjective = Regression | Classification | BuiltIn


def regression_objective(name: Any, **parameters: Any) -> Regression | BuiltIn:
    """`parameters` are those of `OWN_PARAMETERS`, each None unless it is set."""
    name = _SQUARED_ERROR if name is None else name
    if name not in REGRESSION_OBJECTIVES:
        raise XGBoostError(
            f"An AutoRegressor's objective is one of {', '.join(REGRESSION_OBJECTIVES)}, not {name!r}. "
            "XGBRegressor takes others."
        )
    given = {parameter: value for parameter, value in parameters.items() if value is not None}
    for parameter in given:
        if (owner := OWN_PARAMETERS[parameter]) != name:
            raise XGBoostError(f"`{parameter}` needs objective={owner!r}, but the objective is {name!r}.")
    return Regression() if name == _SQUARED_ERROR else BuiltIn({"objective": name} | given)


def classification_objective(name: Any, n_classes: int) -> Classification:
    """Every name that is allowed means the log loss."""
    allowed = ["multi:softprob"] + ["binary:logistic"] * (n_classes <= 2)
    if name is not None and name not in allowed:
        raise XGBoostError(
            f"For {n_classes} classes an AutoClassifier's objective is {' or '.join(allowed)}, not {name!r}. "
            "XGBClassifier and AutoRegressor take others."
        )
    return Classification(n_classes)
