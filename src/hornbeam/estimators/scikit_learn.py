"""scikit-learn's base classes, or stand-ins that let a saved estimator load and predict without it."""

import inspect
from typing import Any, Self

from hornbeam.api.booster import Booster
from hornbeam.errors import XGBoostError
from hornbeam.estimators.saving import Description

__all__ = ["BaseEstimator", "ClassifierMixin", "Estimator", "NotFittedError", "RegressorMixin"]

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import NotFittedError
except ImportError:

    class NotFittedError(ValueError, AttributeError):  # type: ignore[no-redef]
        """The estimator has no model yet."""

    class ClassifierMixin: ...  # type: ignore[no-redef]

    class RegressorMixin: ...  # type: ignore[no-redef]

    class BaseEstimator:  # type: ignore[no-redef]
        """Reads and sets the parameters that the constructor names."""

        @classmethod
        def _get_param_names(cls) -> list[str]:
            return sorted(inspect.signature(cls).parameters)

        def get_params(self, deep: bool = True) -> dict[str, Any]:
            return {name: getattr(self, name) for name in self._get_param_names()}

        def set_params(self, **params: Any) -> Self:
            if unknown := params.keys() - self._get_param_names():
                raise XGBoostError(f"Invalid parameter {min(unknown)!r} for {type(self).__name__}.")
            vars(self).update(params)
            return self

        def __setstate__(self, state: dict[str, Any]) -> None:
            vars(self).update(state)


class Estimator(BaseEstimator):
    """The base of all of hornbeam's estimators, the Auto ones included."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.no_validation = True  # hornbeam checks its input itself, and accepts more than scikit-learn
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = inputs.string = True
        return tags

    @classmethod
    def from_saved(cls, booster: Booster, description: Description) -> Self:
        """Make an estimator of a file that has been read already. Users call `load_estimator`.

        Parameters
        ----------
        booster : Booster
            The file's model, which the estimator takes over.
        description : Description
            What the file says of the estimator that saved it.

        Returns
        -------
        estimator
            A fitted estimator of this class.
        """
        estimator = cls()
        estimator._take_loaded(booster, description)
        return estimator

    def _take_loaded(self, booster: Booster, description: Description) -> None:
        raise NotImplementedError

    @staticmethod
    def _not_fitted() -> NotFittedError:
        return NotFittedError("No model yet: you need to call fit or load_model beforehand.")
