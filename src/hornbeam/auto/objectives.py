"""The two objectives that Auto minimises. Margins and targets are float64, rows by outputs.

The trees use the booster's own objectives and metrics. These float64 versions serve the blend, whose
optimiser needs smooth losses, and the predictions of labels that float32 could not tell apart.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.runtime.spans import F64


@dataclass(frozen=True)
class Regression:
    metric = "rmse"
    n_outputs = 1

    @property
    def params(self) -> dict[str, Any]:
        return {"objective": "reg:squarederror"}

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


AutoObjective = Regression | Classification
