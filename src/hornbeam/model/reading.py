"""From a parsed model file to a checked `Model`."""

from itertools import compress
from typing import Any

import numpy as np

from hornbeam.data.schema import MAX_FEATURES, Schema
from hornbeam.model.document import integer, integers, invalid, member, numbers, require
from hornbeam.model.extensions import PRIVATE_ATTRIBUTE, PRIVATE_BOOSTER, apply_private_entry
from hornbeam.model.forest import Forest
from hornbeam.model.limits import MAX_ROUNDS
from hornbeam.model.model import LinearWeights, Model
from hornbeam.model.recoder import read_recoder
from hornbeam.model.tree_fields import fields_of
from hornbeam.model.tree_reading import read_trees
from hornbeam.params.specification import MAX_OUTPUTS, MAX_PARALLEL_TREES
from hornbeam.runtime.spans import F32

Object = dict[str, Any]

_FLOAT32_LIMIT = 2.0**128 - 2.0**103  # the least number that rounds to infinity


def read_model(document: Object) -> Model:
    # XGBoost's pickles wrap the model, beside its configuration.
    document = member(document, "Model", dict, document)
    learner = member(document, "learner", dict)
    version = integers(document.get("version", []), "version")
    shape = member(learner, "learner_model_param", dict)
    n_features = integer(shape, "num_feature", 0, MAX_FEATURES)
    num_class = integer(shape, "num_class", 0, MAX_OUTPUTS, 0)
    num_target = integer(shape, "num_target", 1, MAX_OUTPUTS, 1)
    require(num_class <= 1 or num_target == 1, "num_class and num_target are both above 1")
    n_outputs = max(num_class, num_target)

    booster = member(learner, "gradient_booster", dict)
    kind = member(booster, "name", str)
    if kind not in ("gbtree", "dart", "gblinear", PRIVATE_BOOSTER):
        raise invalid(f"the booster {kind[:40]!r} is unknown")
    body = member(member(booster, "gbtree", dict) if kind == "dart" else booster, "model", dict)
    linear = None
    if kind == "gblinear":
        forest, linear = Forest(), _read_linear(body, n_features, n_outputs)
    else:
        weights = booster.get("weight_drop", body.get("weight_drop"))
        require(kind != "dart" or weights is not None, "weight_drop is absent")
        forest = _read_forest(body, weights, n_features, n_outputs)

    names, types = member(learner, "feature_names", list, []), member(learner, "feature_types", list, [])
    categories = read_recoder(member(body, "cats", dict, {}), n_features, version)
    attributes = dict(member(learner, "attributes", dict, {}))
    require(set(map(type, attributes.values())) <= {str}, "attributes must be strings")
    entry = attributes.pop(PRIVATE_ATTRIBUTE, None)
    objective = member(learner, "objective", dict)
    model = Model(
        schema=Schema.from_xgboost(n_features, names, types, categories),
        base_score=_read_base_score(member(shape, "base_score", str), n_outputs),
        forest=forest,
        linear=linear,
        num_class=num_class,
        num_target=num_target,
        boost_from_average=bool(integer(shape, "boost_from_average", 0, 1, 1)),
        objective=member(objective, "name", str),
        objective_block={key: _read_block(key, value) for key, value in objective.items() if key != "name"},
        attributes=attributes,
    )
    return model if entry is None else apply_private_entry(model, entry)


def _read_base_score(text: str, n_outputs: int) -> F32:
    try:
        values = list(map(float, text.strip().removeprefix("[").removesuffix("]").split(",")))
    except ValueError:
        values = []
    require(len(values) in (1, n_outputs), "base_score must be a number, or a number for each output")
    require(all(abs(value) < _FLOAT32_LIMIT for value in values), "base_score is not finite")
    return np.array(values * (n_outputs // len(values)), np.float32)


def _read_block(name: str, block: Any) -> Any:
    if isinstance(block, list | np.ndarray):
        return numbers(block, name, np.float32).tolist()
    if isinstance(block, dict) and set(map(type, block.values())) <= {str}:
        return block
    raise invalid(f"the objective's {name[:40]!r} must be an object of strings or a list of numbers")


def _read_linear(body: Object, n_features: int, n_outputs: int) -> LinearWeights:
    weights = numbers(body.get("weights"), "weights", np.float32)
    n_rounds = integer(body, "boosted_rounds", 0, MAX_ROUNDS, 0)
    require(len(weights) == (n_features + 1) * n_outputs, "weights has a wrong size")
    table = weights.reshape(-1, n_outputs).copy()
    return LinearWeights(table[:-1], table[-1], n_rounds)


def _read_forest(body: Object, weights: Any, n_features: int, n_outputs: int) -> Forest:
    shape = member(body, "gbtree_model_param", dict)
    n_parallel = integer(shape, "num_parallel_tree", 1, MAX_PARALLEL_TREES, 1)
    flat = read_trees(fields_of(body.get("trees")), n_features, n_outputs)
    count = len(flat.has_vectors)
    integer(shape, "num_trees", count, count)

    outputs = integers(body.get("tree_info"), "tree_info")
    require(len(outputs) == count, "tree_info must have an entry for each tree")
    in_range = not outputs or (min(outputs) >= 0 and max(outputs) < n_outputs)
    if flat.vectors is not None:
        in_range = in_range and not any(compress(outputs, flat.has_vectors))
    require(in_range, "tree_info has an output out of range")
    if "iteration_indptr" in body:
        starts = integers(body["iteration_indptr"], "iteration_indptr")
    else:
        starts = list(range(0, count + 1, (n_outputs if flat.vectors is None else 1) * n_parallel))
    is_divided = starts and starts[0] == 0 and starts[-1] == count
    require(is_divided and starts == sorted(starts), "the trees do not divide into rounds")
    if weights is not None:
        weights = numbers(weights, "weight_drop", np.float32)
        require(len(weights) == count, "weight_drop must have an entry for each tree")
        require(np.isfinite(weights).all(), "weight_drop is not finite")
    return Forest.of(flat, outputs, starts, weights, n_parallel)
