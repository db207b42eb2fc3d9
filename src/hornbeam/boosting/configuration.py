"""Parameters in the layout of XGBoost's `save_config`, which exporters read."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from hornbeam.boosting.choices import updaters_of
from hornbeam.boosting.session import metrics_of
from hornbeam.boosting.settings import usual_values
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.errors import XGBoostError
from hornbeam.model.writing import FORMAT_VERSION, learner_model_param
from hornbeam.params import PARAMETERS, Params, make_params, updated
from hornbeam.params.kinds import Real
from hornbeam.params.parsing import CANONICAL_NAMES, replaced

_GENERIC = (
    "device fail_on_invalid_gpu_id n_jobs nthread random_state seed seed_per_iteration validate_parameters"
)
_LEARNER = "booster disable_default_eval_metric multi_strategy objective"
_DROPOUT = "normalize_type one_drop rate_drop sample_type skip_drop"
_STEP = "alpha eta lambda learning_rate reg_alpha reg_lambda"
_TREE = (
    f"{_STEP} colsample_bylevel colsample_bynode colsample_bytree gamma grow_policy max_bin max_depth "
    "max_cat_threshold max_cat_to_onehot max_delta_step max_leaves min_child_weight min_split_loss "
    "interaction_constraints monotone_constraints refresh_leaf sampling_method sparse_threshold subsample"
)
_HISTOGRAMS = (
    "hist_train_param",
    "debug_synchronize histogram_precision max_cached_hist_node symmetric_trees",
)
_UPDATER_BLOCKS = {
    "grow_quantile_histmaker": _HISTOGRAMS,
    "grow_histmaker": _HISTOGRAMS,
    "grow_colmaker": ("colmaker_train_param", "default_direction opt_dense_col"),
}


def _block(params: Params, spellings: str) -> dict[str, str]:
    names = {spelling: CANONICAL_NAMES[spelling] for spelling in spellings.split()}
    return {spelling: PARAMETERS[name].kind.format(getattr(params, name)) for spelling, name in names.items()}


def _as_shown(params: Params) -> Params:
    """With the usual values in place of unset ones."""
    is_linear = params.booster == "gblinear"
    usual = usual_values(params.objective, is_linear)
    unset = {name: value for name, value in usual.items() if name not in params.given}
    return replaced(
        params, booster="gblinear" if is_linear else "gbtree", updater=updaters_of(params), **unset
    )


def _booster_section(snapshot: Snapshot, params: Params) -> dict[str, Any]:
    if params.booster == "gblinear":
        updater = {"linear_train_param": _block(params, f"{_STEP} feature_selector")}
        if params.updater == ("coord_descent",):
            updater["coordinate_param"] = _block(params, "top_k")
        training = _block(params, "max_row_perbatch tolerance updater")
        return {"name": "gblinear", "gblinear_train_param": training, "updater": updater}
    updaters: list[dict[str, Any]] = [{"name": name} for name in params.updater]
    for each in updaters:
        if found := _UPDATER_BLOCKS.get(each["name"]):
            each[found[0]] = _block(params, found[1])
    n_trees = str(snapshot.model.forest.n_trees)
    return {
        "name": "gbtree",
        "dart_train_param": _block(params, _DROPOUT),
        "gbtree_model_param": _block(params, "num_parallel_tree") | {"num_trees": n_trees},
        "gbtree_train_param": _block(params, "process_type tree_method updater updater_seq"),
        "specified_updater": bool(snapshot.params.updater),
        "tree_train_param": _block(params, _TREE),
        "updater": updaters,
    }


def _generator_state(seed: int) -> str:
    """A freshly seeded Mersenne Twister. Hornbeam has none, but XGBoost needs one to read the rest."""
    state: Any = np.random.RandomState(seed % 2**32).get_state()
    return " ".join(map(str, [*state[1].tolist(), state[2]]))


def _document(snapshot: Snapshot) -> dict[str, Any]:
    params, objective = _as_shown(snapshot.params), snapshot.objective
    learner = {
        "generic_param": _block(params, _GENERIC) | {"rng_state": _generator_state(params.seed)},
        "gradient_booster": _booster_section(snapshot, params),
        "learner_model_param": learner_model_param(snapshot.model),
        "learner_train_param": _block(params, _LEARNER),
        "metrics": [metric.to_config() for metric in metrics_of(snapshot)],
        "objective": {**objective.to_block(), "name": objective.name},
    }
    return {"learner": learner, "version": FORMAT_VERSION}


def write_config(snapshot: Snapshot) -> str:
    return json.dumps(_document(snapshot), sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _texts_in(section: Any) -> Iterator[tuple[str, str]]:
    for key, value in section.items() if isinstance(section, dict) else enumerate(section):
        if isinstance(value, dict | list) and key != "learner_model_param":
            yield from _texts_in(value)
        elif isinstance(value, str) and key in CANONICAL_NAMES:
            yield CANONICAL_NAMES[key], value


def _settings_in(document: Any) -> dict[str, Any]:
    learner = document["learner"]
    # Metrics repeat parameters with values of their own, such as the cut-off in a name.
    metrics, booster = learner.get("metrics", []), learner["gradient_booster"]
    settings: dict[str, Any] = dict(_texts_in({**learner, "metrics": []}))
    settings["eval_metric"] = tuple(each if isinstance(each, str) else each["name"] for each in metrics)
    if not booster.get("gbtree", booster).get("specified_updater", True):
        settings.pop("updater", None)
    if settings.get("lambdarank_num_pair_per_sample") == "4294967295":
        del settings["lambdarank_num_pair_per_sample"]
    return settings


def read_config(snapshot: Snapshot, config: str) -> Params:
    """The snapshot's parameters, changed wherever `config` differs from its own."""
    try:
        wanted = _settings_in(json.loads(config))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise XGBoostError(f"config is not what `save_config` writes: {error!r}.") from None
    current = _settings_in(_document(snapshot))
    changes = {name: value for name, value in wanted.items() if current.get(name) != value}
    for name, value in make_params(changes).as_given().items():
        if isinstance(PARAMETERS[name].kind, Real):
            changes[name] = str(np.float32(value))  # 0.100000001 was 0.1
    kept = {name: value for name, value in snapshot.params.as_given().items() if name not in changes}
    if "updater" not in wanted:
        kept.pop("updater", None)
    return updated(make_params(kept), changes)
