"""Base classes that become scikit-learn's own as soon as anything imports scikit-learn.

That import takes longer than a small fit, and a slim install lacks the package. So `Estimator` and the two
mixins start on stand-ins, which are enough to fit, predict, save and load. An import hook then replaces their
bases when `sklearn.base` has been executed, which is before any code can hold one of its classes to compare
with. Whatever else scikit-learn provides imports it on the spot.
"""

import inspect
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

from hornbeam.api.booster import Booster
from hornbeam.errors import XGBoostError
from hornbeam.estimators.saving import Description


def _import_scikit_learn() -> bool:
    """Import it and take its bases, unless it is not installed."""
    try:
        import sklearn.base
    except ImportError:
        return False
    _take_bases(sklearn.base)
    return True


class _FromScikitLearn:
    """A stand-in's attribute that only scikit-learn's class has. Reading it imports that."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if owner is _EstimatorStandIn:  # `help` looks here, and this class never changes
            return self
        if not _import_scikit_learn():
            raise AttributeError(
                f"`{self._name}` needs scikit-learn. Install it with: pip install scikit-learn"
            )
        return getattr(owner if instance is None else instance, self._name)


class _MixinStandIn:
    """Python cannot replace the bases of a class that derives directly from `object`."""


class _EstimatorStandIn:
    """Reads and sets the parameters that the constructor names."""

    __sklearn_tags__ = _FromScikitLearn()
    _repr_html_ = _FromScikitLearn()
    _repr_mimebundle_ = _FromScikitLearn()
    get_metadata_routing = _FromScikitLearn()
    set_fit_request = _FromScikitLearn()
    set_predict_proba_request = _FromScikitLearn()
    set_predict_request = _FromScikitLearn()
    set_score_request = _FromScikitLearn()

    @classmethod
    def _get_param_names(cls) -> list[str]:
        parameters = inspect.signature(cls).parameters.values()
        return sorted(each.name for each in parameters if each.kind is not each.VAR_KEYWORD)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the estimator's parameters.

        Parameters
        ----------
        deep : bool, default=True
            Also list the parameters of any value that is a scikit-learn estimator.

        Returns
        -------
        dict
            The constructor's parameters by name.
        """
        return {name: getattr(self, name) for name in self._get_param_names()}

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        Parameters
        ----------
        **params : dict
            Any of the constructor's keywords.

        Returns
        -------
        self
            This estimator.
        """
        if unknown := params.keys() - self._get_param_names():
            raise XGBoostError(f"Invalid parameter {min(unknown)!r} for estimator {type(self).__name__}.")
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        if not _import_scikit_learn():
            return f"{type(self).__name__}(...)"
        return sys.modules["sklearn.base"].BaseEstimator.__repr__(self)


class ClassifierMixin(_MixinStandIn):
    """Marks a classifier."""


class RegressorMixin(_MixinStandIn):
    """Marks a regressor."""


class Estimator(_EstimatorStandIn):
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

        :meta private:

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
    def _not_fitted() -> Exception:
        message = "No model yet: you need to call fit or load_model beforehand."
        if not _import_scikit_learn():
            return _NotFittedError(message)
        from sklearn.exceptions import NotFittedError

        return NotFittedError(message)


class _NotFittedError(ValueError, AttributeError):
    """It has the bases of scikit-learn's, so that `hasattr` is false for a fitted attribute."""


def _take_bases(base: ModuleType) -> None:
    if issubclass(Estimator, base.BaseEstimator):
        return
    ClassifierMixin.__bases__ = (base.ClassifierMixin,)
    RegressorMixin.__bases__ = (base.RegressorMixin,)
    Estimator.__bases__ = (base.BaseEstimator,)
    # scikit-learn makes `set_fit_request` and the like when a subclass is defined, which these were before.
    classes: list[Any] = [Estimator]
    for each in classes:
        super(Estimator, each).__init_subclass__()
        classes += each.__subclasses__()


class _ImportHook:
    """Finds `sklearn.base` as Python would, and stands in as its loader to call `_take_bases` afterwards."""

    def __init__(self, loader: Any = None) -> None:
        self._loader = loader

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        for finder in sys.meta_path if name == "sklearn.base" else ():
            if (
                not isinstance(finder, _ImportHook)
                and hasattr(finder, "find_spec")
                and (spec := finder.find_spec(name, path, target))
            ):
                spec.loader = _ImportHook(spec.loader)  # type: ignore[assignment]
                return spec
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _take_bases(module)


sys.meta_path.insert(0, _ImportHook())
if "sklearn" in sys.modules:  # checked after the hook is in place, since another thread may be importing it
    _import_scikit_learn()
