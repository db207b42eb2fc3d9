"""The estimators' constructor, and scikit-learn's protocol for reading and setting parameters."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from hornbeam.api.callbacks import TrainingCallback
from hornbeam.api.signatures import keywords_by_position
from hornbeam.estimators.adapters import split_metrics
from hornbeam.params import canonical_name

DEFAULT_N_ESTIMATORS = 100

# What the estimator acts on itself. Every other parameter goes to the booster.
_ESTIMATOR_ONLY = frozenset(
    {
        "callbacks",
        "early_stopping_rounds",
        "enable_categorical",
        "feature_types",
        "feature_weights",
        "importance_type",
        "missing",
        "n_estimators",
        "progress_bar",
        "time_limit",
        "validation_fraction",
    }
)


def constructor_defaults(estimator_class: type) -> dict[str, Any]:
    """By name, following `**kwargs` up to the constructors that receive them."""
    return _defaults_along(estimator_class.__mro__)


@functools.cache
def _defaults_along(classes: tuple[type, ...]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for constructor in (vars(each)["__init__"] for each in classes if "__init__" in vars(each)):
        parameters = list(inspect.signature(constructor).parameters.values())[1:]
        named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        defaults = {each.name: each.default for each in named} | defaults
        if all(each.kind is not each.VAR_KEYWORD for each in parameters):
            break
    return defaults


class ParameterizedEstimator(BaseEstimator):
    """Holds parameters as they were given. `fit` checks them."""

    _default_objective = "reg:squarederror"

    # The parameters that the estimators read by name.
    objective: Any
    booster: str | None
    n_estimators: int | None
    n_jobs: int | None
    missing: float
    importance_type: str | None
    enable_categorical: bool
    feature_types: Any
    feature_weights: Any
    eval_metric: Any
    early_stopping_rounds: int | None
    callbacks: Sequence[TrainingCallback] | None
    verbosity: int | None

    @keywords_by_position
    def __init__(
        self,
        *,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        learning_rate: float | None = None,
        n_estimators: int | None = None,
        verbosity: int | None = None,
        objective: str | Callable[..., tuple[Any, Any]] | None = None,
        booster: str | None = None,
        tree_method: str | None = None,
        n_jobs: int | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: float | Sequence[float] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        missing: float = np.nan,
        num_parallel_tree: int | None = None,
        monotone_constraints: str | Sequence[int] | Mapping[str, int] | None = None,
        interaction_constraints: str | Sequence[Sequence[int | str]] | None = None,
        importance_type: str | None = None,
        device: str | None = None,
        validate_parameters: bool | None = None,
        enable_categorical: bool = True,
        feature_types: Any = None,
        feature_weights: Any = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        multi_strategy: str | None = None,
        eval_metric: str | Callable[..., float] | Sequence[str | Callable[..., float]] | None = None,
        early_stopping_rounds: int | None = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        **kwargs: Any,
    ) -> None:
        arguments = locals()
        for name in constructor_defaults(ParameterizedEstimator):
            setattr(self, name, arguments[name])
        if kwargs:
            self.kwargs = kwargs

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return sorted(constructor_defaults(cls))

    @property
    def _extra_params(self) -> dict[str, Any]:
        return getattr(self, "kwargs", {})

    def _all_params(self) -> dict[str, Any]:
        """Also those that a subclass fixes, rather than offers in its own constructor."""
        return {name: getattr(self, name) for name in constructor_defaults(ParameterizedEstimator)} | (
            self.get_params(deep=False)
        )

    def _option(self, name: str) -> Any:
        """A parameter's value, whether it came as a further keyword or is an attribute."""
        return self._extra_params.get(name, getattr(self, name, None))

    def _is_default(self, name: str) -> bool:
        value, default = self._option(name), constructor_defaults(type(self)).get(name)
        if isinstance(default, float) and isinstance(value, float) and math.isnan(default):
            return math.isnan(value)
        return type(value) is type(default) and value == default

    def _take_saved_params(self, saved: Mapping[str, Any]) -> None:
        """Fill what the user has left at its default, first undoing what an earlier file filled."""
        defaults, current = constructor_defaults(type(self)), self._all_params()
        for name, value in getattr(self, "_saved_params", {}).items():
            if repr(current.get(name)) != repr(value):  # the user has changed it since
                continue
            if name in self._extra_params:
                self.kwargs = {key: each for key, each in self._extra_params.items() if key != name}
            else:
                setattr(self, name, defaults.get(name))
        chosen = {canonical_name(name) for name in self._all_params() if not self._is_default(name)}
        self._saved_params = {
            name: value for name, value in saved.items() if canonical_name(name) not in chosen
        }
        ParameterizedEstimator.set_params(self, **self._saved_params)

    def _wrapper_params(self) -> set[str]:
        return set(_ESTIMATOR_ONLY)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self._extra_params

    def set_params(self, **params: Any) -> Self:
        """A name that the constructor does not list is kept for the booster, like its `**kwargs`."""
        named = constructor_defaults(ParameterizedEstimator) | constructor_defaults(type(self))
        for name, value in params.items():
            if name in named:
                setattr(self, name, value)
            elif "__" in name:
                super().set_params(**{name: value})
            else:
                self.kwargs = self._extra_params | {name: value}
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """The parameters for the booster. A random generator gives a new seed on each call."""
        withheld = self._wrapper_params()
        params = {
            name: value
            for name, value in self._all_params().items()
            if name not in withheld and not callable(value)
        }
        generator = params["random_state"]
        if isinstance(generator, np.random.RandomState | np.random.Generator):
            params["random_state"] = int.from_bytes(generator.bytes(4), "little") >> 1
        if isinstance(params.get("eval_metric"), list | tuple):
            params["eval_metric"] = split_metrics(params["eval_metric"])[0]
        return params

    def _booster_params(self) -> dict[str, Any]:
        params = {name: value for name, value in self.get_xgb_params().items() if value is not None}
        for alias in params.keys() & self._extra_params.keys():  # `eta` replaces a forest's own learning_rate
            if (name := canonical_name(alias)) != alias and self._is_default(name):
                params.pop(name, None)
        return {"objective": self._default_objective} | params

    def get_num_boosting_rounds(self) -> int:
        return DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators
