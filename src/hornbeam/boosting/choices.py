"""Which training method a set of parameters asks for, and whether it can take the data."""

import warnings
from collections.abc import Mapping

from hornbeam.dataset import Dataset
from hornbeam.errors import XGBoostError
from hornbeam.model.model import Model
from hornbeam.objectives.labels import require_all_rows
from hornbeam.params import Params, resolve_constraints, unused_names
from hornbeam.params.parsing import warn_unused
from hornbeam.params.specification import LINEAR_UPDATERS
from hornbeam.runtime.config import get_config
from hornbeam.runtime.cuda.finding import NoDevice, open_device
from hornbeam.runtime.records import replaced

_STANDARD_UPDATERS = {
    "hist": ("grow_quantile_histmaker",),
    "approx": ("grow_histmaker",),
    "exact": ("grow_colmaker", "prune"),
}
_REVISERS = ("refresh", "prune")
_METHODS = {updaters[0]: method for method, updaters in _STANDARD_UPDATERS.items()}


def updaters_of(params: Params) -> tuple[str, ...]:
    if params.updater or params.booster == "gblinear":
        return params.updater or LINEAR_UPDATERS[:1]
    return _STANDARD_UPDATERS["hist" if params.tree_method == "auto" else params.tree_method]


def verbosity_of(params: Params) -> int:
    return get_config()["verbosity"] if params.verbosity is None else params.verbosity


def stays_on_cpu(obstacle: str) -> str:
    return f"Device is changed from GPU to CPU, as the GPU does not support {obstacle}."


def announce(params: Params) -> None:
    """Warn where training will not do what the parameters seem to ask."""
    if params.validate_parameters and (unused := unused_names(params)):
        warn_unused(unused)
    notes = []
    if params.device != "cpu":
        try:
            open_device(params.device)
        except NoDevice as error:
            _refuse(params.fail_on_invalid_gpu_id, f"device is {params.device!r}, but {error}.")
            notes.append(f"Device is changed from GPU to CPU, as {error}.")
    if params.updater and params.booster != "gblinear":
        notes.append("You have manually specified the `updater` parameter, which overrides `tree_method`.")
    signs = params.monotone_constraints or ()
    if params.num_class > 1 and any(signs.values() if isinstance(signs, Mapping) else signs):
        notes.append(
            "With several classes, monotone_constraints binds each class's margin. The probabilities can "
            "still move either way."
        )
    if verbosity_of(params):
        for note in notes:
            warnings.warn(note, UserWarning, stacklevel=2)


def _refuse(condition: object, message: str) -> None:
    if condition:
        raise XGBoostError(message)


def histogram_options(params: Params) -> list[str]:
    """The options in use that only the CPU's search of histograms applies."""
    in_use = {
        "min_child_samples": params.min_child_samples > 1,
        "path_smooth": params.path_smooth,
        "extra_trees": params.extra_trees,
    }
    return [name for name, is_used in in_use.items() if is_used]


def _check_refreshing(params: Params) -> None:
    _refuse(
        params.path_smooth and "refresh" in params.updater,
        "The `refresh` updater does not smooth the leaves that it renews. Set path_smooth to 0.",
    )


def check_linear(params: Params, dataset: Dataset) -> None:
    updaters = updaters_of(params)
    _refuse(
        len(updaters) > 1 or updaters[0] not in LINEAR_UPDATERS,
        f"The updater of gblinear is `shotgun` or `coord_descent`, not `{','.join(updaters)}`.",
    )
    _refuse(
        updaters == ("shotgun",) and params.feature_selector not in ("cyclic", "shuffle"),
        f"Unsupported feature selector for shotgun: `{params.feature_selector}` needs `coord_descent`.",
    )
    require_all_rows(dataset.targets, "`gblinear`", "every weight's step changes every row's gradient")
    _refuse(dataset.schema.categorical.any(), "`gblinear` doesn't support categorical features.")
    _refuse(
        dataset.feature_weights is not None and not dataset.feature_weights.all(),
        "`gblinear` samples no features, so it cannot honour a 0 in feature_weights. Drop those columns.",
    )
    _refuse(dataset.table is None, "`gblinear` is not implemented for `QuantileDMatrix`: use a DMatrix.")


def check_revising(params: Params, dataset: Dataset) -> None:
    _refuse(not dataset.total_rows, "Empty dataset: process_type='update' needs at least one row.")
    _check_refreshing(params)
    for updater in updaters_of(params):
        _refuse(
            updater not in _REVISERS,
            f"The updater `{updater}` can not be used to modify existing trees: with process_type='update', "
            "`updater` takes `refresh` and `prune`.",
        )


def for_growing(params: Params, model: Model, dataset: Dataset) -> Params:
    """The parameters as `TreeBooster` takes them: one method by name, and constraints by number."""
    first, *rest = updaters_of(params)
    _refuse(
        first not in _METHODS,
        f"The updater `{first}` can not be used to create new trees. `refresh` and `prune` need "
        "process_type='update', and the linear updaters need booster='gblinear'.",
    )
    _refuse(set(rest) - set(_REVISERS), f"In `updater`, only `refresh` and `prune` can follow `{first}`.")
    method = _METHODS[first]
    if method == "exact":
        require_all_rows(dataset.targets, "The `exact` tree method", "it sorts whole columns. Use `hist`")
    if method != "hist":
        _refuse(dataset.table is None, "Only the `hist` tree method can use the `QuantileDMatrix`.")
        _refuse(
            params.multi_strategy == "multi_output_tree" and model.n_outputs > 1,
            "Only the hist tree method can grow multi-target trees with vector leaves.",
        )
    if method == "exact":
        _refuse(
            model.schema.categorical.any(), "The `exact` tree method doesn't support categorical features."
        )
        _refuse(
            params.colsample_bynode < 1,
            "colsample_bynode: column sample by node is not supported by the exact tree method.",
        )
        _refuse(
            not params.max_depth, "max_depth is 0, but the exact tree method doesn't support unlimited depth."
        )
        for name in histogram_options(params):
            raise XGBoostError(f"The `exact` tree method doesn't support {name}. Use `hist` or `approx`.")
    _check_refreshing(params)
    if params.symmetric_trees:
        _check_symmetric(params, method)
    # Only pruning applies gamma to exact trees. The others never make a split that it would remove.
    gamma = 0.0 if method == "exact" and rest[:1] != ["prune"] else params.gamma
    resolved = resolve_constraints(params, model.schema.names, model.n_features)
    if params.split_outputs:
        check_reduced_gradients(resolved, "split_outputs")
    return replaced(resolved, tree_method=method, gamma=gamma)


def check_reduced_gradients(params: Params, source: str) -> None:
    """Raise unless splits can be chosen from other gradients than the leaves', as `source` asks."""
    _refuse(
        params.multi_strategy != "multi_output_tree",
        f"{source} needs vector leaves: set multi_strategy='multi_output_tree'.",
    )
    _refuse(
        params.monotone_constraints,
        f"Monotonic constraints are not supported with reduced gradients ({source}).",
    )
    _refuse(params.path_smooth, f"path_smooth is not supported with reduced gradients ({source}).")


def _check_symmetric(params: Params, method: str) -> None:
    obstacles = {
        "the exact tree method": method == "exact",
        "a max_depth outside 1 to 10": not 1 <= params.max_depth <= 10,
        "max_leaves": params.max_leaves,
        "colsample_bylevel or colsample_bynode": min(params.colsample_bylevel, params.colsample_bynode) < 1,
        "interaction_constraints": params.interaction_constraints,
    }
    for name, is_present in obstacles.items():
        _refuse(is_present, f"symmetric_trees cannot be combined with {name}.")
