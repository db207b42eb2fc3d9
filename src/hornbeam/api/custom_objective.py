"""Base classes for custom objectives. A plain function `obj(y_pred, dtrain)` works too."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from hornbeam.api.matrix import DMatrix
from hornbeam.runtime.spans import F32


class Objective(ABC):
    """The base class of a custom objective that needs to know the round. Pass an instance as `obj`.

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> class SquaredError(xgb.objective.Objective):
    ...     def __call__(self, iteration, y_pred, dtrain):
    ...         return y_pred - dtrain.get_label(), np.ones_like(y_pred)
    >>> dtrain = xgb.DMatrix([[0], [1], [2], [3]], [1, 1, 9, 9])
    >>> xgb.train({}, dtrain, 50, obj=SquaredError()).predict(dtrain).round().tolist()
    [1.0, 1.0, 9.0, 9.0]
    """

    __module__ = "hornbeam.objective"

    @abstractmethod
    def __call__(self, iteration: int, y_pred: F32, dtrain: DMatrix) -> tuple[ArrayLike, ArrayLike]:
        """Compute the loss's derivatives for one round.

        Parameters
        ----------
        iteration : int
            The round's number within this run, from 0.
        y_pred : numpy.ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The current margins.
        dtrain : DMatrix
            The training data. Its weights, if any, are for this method to apply.

        Returns
        -------
        grad, hess : array-like
            The first and second derivatives with respect to each margin, shaped like `y_pred`.
        """


class TreeObjective(Objective):
    """A custom objective that can choose the splits of vector-leaf trees from fewer outputs.

    With many outputs, that makes trees much cheaper to grow, which is the idea of SketchBoost (Iosipoi and
    Vakhrushev, 2022). It needs `multi_strategy="multi_output_tree"`.

    Examples
    --------
    >>> import numpy as np
    >>> import hornbeam as xgb
    >>> class SplitByMean(xgb.objective.TreeObjective):
    ...     def __call__(self, iteration, y_pred, dtrain):
    ...         return y_pred - dtrain.get_label(), np.ones_like(y_pred)
    ...     def split_grad(self, iteration, grad, hess):
    ...         return grad.mean(axis=1), hess.mean(axis=1)
    >>> dtrain = xgb.DMatrix([[0], [1], [2], [3]], [[1, 2], [1, 2], [7, 9], [7, 9]])
    >>> booster = xgb.train({"multi_strategy": "multi_output_tree"}, dtrain, 50, obj=SplitByMean())
    >>> booster.predict(dtrain)[-1].round().tolist()
    [7.0, 9.0]
    """

    __module__ = "hornbeam.objective"

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[ArrayLike, ArrayLike] | None:
        """Reduce a round's derivatives to those that choose its splits. The full ones still set the leaves.

        Parameters
        ----------
        iteration : int
            The round's number within this run, from 0.
        grad, hess : array-like of shape (n_rows, n_outputs)
            What calling the objective returned.

        Returns
        -------
        tuple of two array-likes, or None
            A gradient and a Hessian with any number of columns, or None to choose splits by the full ones.
        """
        return None


CustomObjective = Objective | Callable[[Any, Any], tuple[Any, Any]]
