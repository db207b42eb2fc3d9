"""Base classes for custom objectives. A plain function `obj(y_pred, dtrain)` works too."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hornbeam.api.matrix import DMatrix


class Objective(ABC):
    """A custom objective that is told the round."""

    @abstractmethod
    def __call__(self, iteration: int, y_pred: Any, dtrain: "DMatrix") -> tuple[Any, Any]:
        """The gradient and Hessian at the margins `y_pred`, each as rows by outputs."""


class TreeObjective(Objective):
    """A custom objective that may choose the splits of vector-leaf trees from fewer outputs."""

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """The gradient and Hessian that choose splits, or None for the full ones, which set the leaves."""
        return None


CustomObjective = Objective | Callable[[Any, Any], tuple[Any, Any]]
