"""Parameters in the layout of XGBoost's `save_config`, which exporters read."""

import functools
import json
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from hornbeam.boosting.choices import updaters_of
from hornbeam.boosting.settings import usual_values
from hornbeam.boosting.snapshot import Snapshot
from hornbeam.errors import XGBoostError
from hornbeam.model.writing import FORMAT_VERSION, learner_model_param
from hornbeam.params import PARAMETERS, Params, config_spellings, make_params, updated
from hornbeam.params.kinds import Real
from hornbeam.params.parsing import CANONICAL_NAMES
from hornbeam.runtime.records import replaced

_LINEAR_STEP = ("alpha", "eta", "lambda", "learning_rate", "reg_alpha", "reg_lambda", "feature_selector")
_UPDATER_BLOCKS = {
    "grow_quantile_histmaker": "hist_train_param",
    "grow_histmaker": "hist_train_param",
    "grow_colmaker": "colmaker_train_param",
}


def _text(name: str, value: Any) -> str | None:
    return None if value is None else PARAMETERS[name].kind.format(value)


@functools.cache
def _defaults(spellings: tuple[str, ...]) -> list[tuple[str, str, Any, str | None]]:
    """Each spelling with its parameter's name, its default, and the text of that."""
    names = [CANONICAL_NAMES[spelling] for spelling in spellings]
    defaults = [PARAMETERS[name].default for name in names]
    return list(zip(spellings, names, defaults, map(_text, names, defaults), strict=True))


def _texts(params: Params, spellings: Iterable[str]) -> dict[str, str]:
    values = vars(params)
    return {
        spelling: text
        for spelling, name, default, usual in _defaults(tuple(spellings))
        if (text := usual if values[name] is default else _text(name, values[name])) is not None
    }


_spellings_in = functools.cache(config_spellings)


def _blocks(params: Params, *blocks: str) -> dict[str, Any]:
    return {block: _texts(params, _spellings_in(block)) for block in blocks}


def _as_shown(params: Params) -> Params:
    """The parameters with XGBoost's defaults in place of unset ones."""
    is_linear = params.booster == "gblinear"
    usual = usual_values(params.objective, is_linear)
    unset = {name: value for name, value in usual.items() if name not in params.given}
    return replaced(
        params, booster="gblinear" if is_linear else "gbtree", updater=updaters_of(params), **unset
    )


def _booster_section(snapshot: Snapshot, params: Params) -> dict[str, Any]:
    if params.booster == "gblinear":
        updater = {"linear_train_param": _texts(params, _LINEAR_STEP)}
        if params.updater == ("coord_descent",):
            updater["coordinate_param"] = _texts(params, ["top_k"])
        training = _texts(params, ["max_row_perbatch", "tolerance", "updater"])
        return {"name": "gblinear", "gblinear_train_param": training, "updater": updater}
    section = _blocks(
        params, "dart_train_param", "gbtree_model_param", "gbtree_train_param", "tree_train_param"
    )
    section["gbtree_model_param"]["num_trees"] = str(snapshot.model.forest.n_trees)
    updaters = [
        {"name": name} | (_blocks(params, _UPDATER_BLOCKS[name]) if name in _UPDATER_BLOCKS else {})
        for name in params.updater
    ]
    return section | {
        "name": "gbtree",
        "specified_updater": bool(snapshot.params.updater),
        "updater": updaters,
    }


@functools.lru_cache(8)
def _generator_state(seed: int) -> str:
    """A freshly seeded Mersenne Twister. Hornbeam has none, but XGBoost needs one to read the rest."""
    state: Any = np.random.RandomState(seed % 2**32).get_state()
    return " ".join(map(str, [*state[1].tolist(), state[2]]))


def _document(snapshot: Snapshot) -> dict[str, Any]:
    params, objective = _as_shown(snapshot.params), snapshot.objective
    learner: dict[str, Any] = _blocks(params, "generic_param", "learner_train_param") | {
        "gradient_booster": _booster_section(snapshot, params),
        "learner_model_param": learner_model_param(snapshot.model),
        "metrics": [metric.to_config() for metric in snapshot.make_metrics()],
        "objective": {**objective.to_block(), "name": objective.name},
    }
    return {"learner": learner, "version": FORMAT_VERSION}


def write_config(snapshot: Snapshot) -> str:
    document = _document(snapshot)
    document["learner"]["generic_param"]["rng_state"] = _generator_state(snapshot.params.seed)
    return msgspec.json.encode(document, order="sorted").decode()


def _texts_in(section: Any) -> dict[str, Any]:
    """Every known parameter at any depth of a section, under its canonical name."""
    found = {}
    for key, value in section.items() if isinstance(section, dict) else enumerate(section):
        if type(value) is str:
            if key in CANONICAL_NAMES:
                found[CANONICAL_NAMES[key]] = value
        elif isinstance(value, (dict, list)) and key != "learner_model_param":
            found |= _texts_in(value)
    return found


def _settings_in(document: Any) -> dict[str, Any]:
    learner = document["learner"]
    # Metrics repeat parameters with values of their own, such as the cut-off in a name.
    metrics, booster = learner.get("metrics", []), learner["gradient_booster"]
    settings = _texts_in({**learner, "metrics": []})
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
