"""The estimators' parameters: the constructor, their documentation, and reading and setting them."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from hornbeam.api.callbacks import TrainingCallback
from hornbeam.api.signatures import Function, keywords_by_position
from hornbeam.estimators.adapters import split_metrics
from hornbeam.estimators.scikit_learn import Estimator
from hornbeam.params import PARAMETERS, canonical_name, describe_parameters

DEFAULT_N_ESTIMATORS = 100

Class = TypeVar("Class", bound=type)

# The parameters that the estimator acts on itself. All others go to the booster.
_ESTIMATOR_PARAMETERS = {
    "n_estimators": """int, default=100
        The number of boosting rounds. In a random forest, the number of trees.""",
    "early_stopping_rounds": """int, optional
        Stop once the last metric of the last validation set has not improved for this many rounds.
        Predictions and importances then use the rounds up to the best.""",
    "validation_fraction": """float, optional
        Hold this share of the rows out at random for early stopping, stratified by class or as whole queries.
        `early_stopping_rounds` is then 20 unless it is set. Not in XGBoost.""",
    "time_limit": """float, optional
        The seconds after which `fit` starts no further round. Not in XGBoost.""",
    "progress_bar": """bool, optional
        Whether a long fit shows a bar on a terminal or in a notebook. By default `verbose` of `fit` decides.
        Not in XGBoost.""",
    "class_weight": """'balanced' or dict, optional
        A factor on the weight of each class's training rows, by label. `'balanced'` gives every class the
        same total weight. Not in XGBoost.""",
    "callbacks": """list of TrainingCallback, optional
        Called before and after each round.""",
    "missing": """float, default=nan
        A value that marks a missing cell. NaN always does.""",
    "enable_categorical": """bool, default=True
        Whether a frame's categorical and text columns are accepted.""",
    "feature_types": """list of str, optional
        `'c'` for each categorical column and `'q'` for each numeric one. A frame brings its own.""",
    "feature_weights": """array-like of shape (n_features,), optional
        Each feature's relative chance of being drawn when columns are sampled.""",
    "importance_type": """{'gain', 'weight', 'cover', 'total_gain', 'total_cover'}, optional
        What `feature_importances_` measures. The default is `'gain'`, or a linear model's weights.""",
}
# Booster parameters for which an estimator accepts more than the booster does.
_WIDER_PARAMETERS = {
    "objective": """str or callable
        The loss to minimise: a name, or `function(y_true, margins)` that returns the gradient and Hessian.
        When `fit` continues an `xgb_model` and this was not given, that model's objective is used.""",
    "eval_metric": """str, callable or list, optional
        The metrics for validation sets: names, and at most one `function(y_true, y_pred)`. The default is
        the objective's own.""",
    "random_state": """int, RandomState or Generator, default=0
        The seed of every random draw, or a NumPy generator from which each fit draws one.""",
    "**kwargs": """dict
        Any other booster parameter, such as `quantile_alpha` or `symmetric_trees`.""",
}
# `get_params` lists these only once they are set, so that by default it equals XGBoost's.
NOT_IN_XGBOOST = ("validation_fraction", "time_limit", "progress_bar", "class_weight")


def default_objective(name: str) -> str:
    """A string object of its own, by whose identity an estimator knows that the caller named no objective.

    scikit-learn requires defaults of plain types, and `clone` passes the same object on.
    """
    return name.encode().decode()


def documented(estimator_class: Class) -> Class:
    """Put an entry for each of the constructor's known parameters in place of `{parameters}`."""
    own = _ESTIMATOR_PARAMETERS | _WIDER_PARAMETERS
    entries = [
        f"{name} : {own[name]}".replace("\n    ", "\n") if name in own else describe_parameters([name])
        for name in (*constructor_defaults(estimator_class), "**kwargs")
        if name in own or canonical_name(name) in PARAMETERS
    ]
    docstring = inspect.cleandoc(estimator_class.__doc__ or "")
    estimator_class.__doc__ = docstring.replace("{parameters}", "\n".join(entries))
    return estimator_class


def with_shared_keywords(constructor: Function) -> Function:
    """List in a constructor's signature the keywords that its `**kwargs` pass on to `XGBModel`."""
    *own, rest = inspect.signature(constructor).parameters.values()
    shared = inspect.signature(ParameterizedEstimator.__init__).parameters
    merged = {each.name: each for each in own}
    merged |= {name: each for name, each in shared.items() if name not in (*merged, rest.name)}
    constructor.__signature__ = inspect.Signature([*merged.values(), rest])  # type: ignore[attr-defined]
    return constructor


def constructor_defaults(estimator_class: type) -> dict[str, Any]:
    """Each parameter's default, including those of the base classes that `**kwargs` are passed to."""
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


class ParameterizedEstimator(Estimator):
    """Holds the parameters as they were given. `fit` checks them."""

    _default_objective = default_objective("reg:squarederror")
    _inherited: Mapping[str, Any] = {}  # from the `xgb_model` of the latest fit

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
    validation_fraction: float | None
    time_limit: float | None
    progress_bar: bool | None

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
        validation_fraction: float | None = None,
        time_limit: float | None = None,
        progress_bar: bool | None = None,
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
        """`get_params`, with those that a subclass fixes instead of offering them in its constructor."""
        return {name: getattr(self, name) for name in constructor_defaults(ParameterizedEstimator)} | (
            self.get_params(deep=False)
        )

    def _option(self, name: str) -> Any:
        """A parameter's value, whether it came as a further keyword or is an attribute."""
        return self._extra_params.get(name, getattr(self, name, None))

    @property
    def _names_objective(self) -> bool:
        return self.objective is not None and self.objective is not self._default_objective

    def _setting(self, name: str) -> Any:
        """A parameter's value, or if it is unset, that of the model which the latest fit continued."""
        value = self._option(name)
        return self._inherited.get(name) if value is None else value

    @property
    def _objective_function(self) -> Any:
        objective = self.objective if self._names_objective else self._inherited.get("objective_function")
        return objective if callable(objective) else None

    def _is_default(self, name: str) -> bool:
        value, default = self._option(name), constructor_defaults(type(self)).get(name)
        if isinstance(default, float) and isinstance(value, float) and math.isnan(default):
            return math.isnan(value)
        return type(value) is type(default) and value == default

    def _take_saved_params(self, saved: Mapping[str, Any]) -> None:
        """Restore saved parameters where the user has set none, after undoing those of an earlier file."""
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
        return set(_ESTIMATOR_PARAMETERS) - {"class_weight"}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the estimator's parameters.

        Parameters
        ----------
        deep : bool, default=True
            Also list the parameters of any value that is itself an estimator.

        Returns
        -------
        dict
            The constructor's parameters and any further keywords. Those that XGBoost lacks, such as
            `time_limit`, appear once they are set.
        """
        params, defaults = super().get_params(deep) | self._extra_params, constructor_defaults(type(self))
        for name in NOT_IN_XGBOOST:
            if params.get(name) is None and name in defaults and defaults[name] is None:
                del params[name]
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A name that the constructor does not list joins its `**kwargs`."""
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
        """Get the parameters that go to the booster.

        Returns
        -------
        dict
            Parameters for `train`, with None for those that are unset. If `random_state` is a generator,
            each call draws a new seed from it.
        """
        withheld = self._wrapper_params()
        params = {
            name: value
            for name, value in self._all_params().items()
            if name not in withheld and not callable(value)
        }
        if "objective" in self._inherited and (callable(self.objective) or not self._names_objective):
            params["objective"] = self._inherited["objective"]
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
        """Get the number of rounds that `fit` runs, unless it stops early.

        Returns
        -------
        int
            `n_estimators`, or 100 if that is unset.
        """
        return DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_named_objective": self._names_objective}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        # Pickling loses the identity by which the default objective is known.
        if not state.pop("_named_objective", False) and state.get("objective") == self._default_objective:
            state["objective"] = self._default_objective
        for name in self._wrapper_params().intersection(NOT_IN_XGBOOST):  # 0.1.0 kept them in `kwargs`
            state.setdefault(name, state.get("kwargs", {}).pop(name, None))
        super().__setstate__(state)
