"""CatBoost's models on numeric features, from its JSON format or from a `.cbm` file read as that."""

import os
import tempfile
from typing import Any

import numpy as np

from hornbeam.data.schema import Schema
from hornbeam.errors import XGBoostError
from hornbeam.estimators.base import XGBModel, estimator_types
from hornbeam.importers import cbm
from hornbeam.importers.building import (
    SourceModel,
    SourceTree,
    make_booster,
    make_estimator,
    make_schema,
    refusal,
)
from hornbeam.model import formats, jsontext
from hornbeam.model.document import integer, member, numbers, require
from hornbeam.runtime.spans import F64

Object = dict[str, Any]

# Each has CatBoost's link function. Its loss is the nearest, which matters only to metrics and more rounds.
_LOSSES = {
    "reg:squarederror": "RMSE MultiRMSE MultiRMSEWithMissingValues Lq Expectile MultiQuantile LogLinQuantile "
    "Cox SurvivalAft PythonUserDefinedPerObject PythonUserDefinedMultiTarget",
    "reg:absoluteerror": "MAE MAPE",
    "reg:pseudohubererror": "Huber LogCosh",
    "reg:quantileerror": "Quantile",
    "count:poisson": "Poisson",
    "reg:tweedie": "Tweedie",
    "binary:logistic": "Logloss CrossEntropy Focal MultiLogloss MultiCrossEntropy",
    "multi:softprob": "MultiClass",
    "multi:ova": "MultiClassOneVsAll",
    "rank:ndcg": "YetiRank YetiRankPairwise LambdaMart StochasticRank StochasticFilter QueryRMSE "
    "QuerySoftMax QueryCrossEntropy GroupQuantile",
    "rank:pairwise": "PairLogit PairLogitPairwise",
}
_OBJECTIVES = {loss: objective for objective, losses in _LOSSES.items() for loss in losses.split()}
_LOSS_PARAMETERS = {
    "Quantile": ("alpha", "quantile_alpha", "0.5"),
    "Tweedie": ("variance_power", "tweedie_variance_power", "1.5"),
}
_OTHER_FEATURES = {
    "categorical_features": "categorical features (`cat_features`), which need hashes and counters",
    "text_features": "text features",
    "embedding_features": "embedding features",
}


def from_object(model: Any) -> XGBModel:
    if not hasattr(model, "save_model"):
        raise TypeError(f"import_model takes a CatBoost model, not a {type(model).__name__}.")
    if not model.is_fitted():
        raise XGBoostError(f"This {type(model).__name__} is not fitted.")
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(path := os.path.join(folder, "model.cbm"))
        return from_bytes(formats.read_file(path))


def from_bytes(content: bytes) -> XGBModel:
    is_binary = content.startswith(b"CBM1")
    document = cbm.decode(content) if is_binary else jsontext.decode(content.removeprefix(b"\xef\xbb\xbf"))
    schema, nan_goes_left = _read_features(member(document, "features_info", dict))
    scale_and_bias = member(document, "scale_and_bias", list)
    require(len(scale_and_bias) == 2, "scale_and_bias must be a pair")
    scale, bias = numbers(scale_and_bias[:1], "scale", np.float64)[0], scale_and_bias[1]
    bias = numbers(bias if isinstance(bias, list | np.ndarray) else [bias], "bias", np.float64)
    is_oblivious = "oblivious_trees" in document
    read = _read_oblivious_tree if is_oblivious else _read_nested_tree
    listed = _objects(document, "oblivious_trees" if is_oblivious else "trees")
    trees = [read(each, nan_goes_left) for each in listed]
    require(trees, "it has no trees")
    n_outputs = trees[0].value.shape[1]
    require(all(tree.value.shape[1] == n_outputs for tree in trees), "the trees differ in their outputs")
    require(len(bias) in (1, n_outputs), "the bias has a wrong size")
    for tree in trees:
        with np.errstate(all="ignore"):
            tree.value = (tree.value[:, 0] if n_outputs == 1 else tree.value) * scale

    info = member(document, "model_info", dict)
    params = _read_objective(info, n_outputs)
    booster = make_booster(SourceModel(trees, schema, params, n_outputs, intercept=bias))
    estimator_type = estimator_types(booster.learner.model)[0]
    has_classes = estimator_type == "classifier" and booster.learner.model.num_target == 1
    return make_estimator(booster, estimator_type, _read_classes(info, n_outputs) if has_classes else None)


def _objects(parent: Object, name: str) -> list[Object]:
    found = member(parent, name, list)
    require(all(isinstance(each, dict) for each in found), f"{name} must be a list of objects")
    return found


def _read_features(info: Object) -> tuple[Schema, list[bool]]:
    for name, description in _OTHER_FEATURES.items():
        if info.get(name):
            raise refusal(description, "Only models on numeric features can be imported.")
    features = _objects(info, "float_features")
    for position, feature in enumerate(features):
        for name in ("feature_index", "flat_feature_index"):
            integer(feature, name, position, position)
    names = [member(feature, "feature_id", str, "") for feature in features]
    has_names = all(names) and names != list(map(str, range(len(names))))
    treatments = [member(feature, "nan_value_treatment", str) for feature in features]
    require(set(treatments) <= set(cbm.NAN_TREATMENTS), "nan_value_treatment is unknown")
    nan_goes_left = [
        treatment != "AsTrue" or not member(feature, "has_nans", bool)
        for feature, treatment in zip(features, treatments, strict=True)
    ]
    return make_schema(len(features), names if has_names else None), nan_goes_left


def _read_objective(info: Object, n_outputs: int) -> dict[str, Any]:
    loss = member(info, "params", dict, {}).get("loss_function") or info.get("loss_function")
    if not isinstance(loss, dict):
        raise refusal("a model that does not record its loss function")
    name = member(loss, "type", str)
    if name not in _OBJECTIVES:
        raise refusal(f"the loss function {name[:40]!r}")
    if name.startswith("Python") and "class_params" in info:
        raise refusal("the class probabilities of a custom objective")
    if str(info.get("binclass_probability_threshold", 0.5)) != "0.5":
        raise refusal(
            "a probability threshold other than 0.5", "Reset it with `set_probability_threshold()`."
        )
    require(n_outputs == 1 or "Multi" in name, f"the loss function {name} has only one output")
    params: dict[str, Any] = {"objective": _OBJECTIVES[name]}
    if name.startswith("MultiClass"):
        require(n_outputs > 1, f"the loss function {name} has several outputs")
        params["num_class"] = n_outputs
    if name in _LOSS_PARAMETERS:
        theirs, ours, default = _LOSS_PARAMETERS[name]
        params[ours] = member(member(loss, "params", dict, {}), theirs, str, default)
    return params


def _read_classes(info: Object, n_outputs: int) -> Any:
    found = member(info, "class_params", dict, member(info, "multiclass_params", dict, {}))
    n_classes, names = max(n_outputs, 2), member(found, "class_names", list, [])
    codes = list(range(n_classes))
    is_complete = found.get("classes_count", 0) in (0, n_classes) and len(names) <= n_classes
    if not is_complete or found.get("class_to_label", codes) != codes:
        raise refusal("classes that training never saw (`classes_count` or `class_names`)")
    if not names:
        return None
    require(len(names) == n_classes, "class_names has a wrong size")
    if (kind := found.get("class_label_type")) in ("Integer", "Float"):
        return numbers(names, "class_names", np.int64 if kind == "Integer" else np.float64)
    require(set(map(type, names)) in ({str}, {bool}), "class_names must be of one type")
    return names


def _read_split(split: Object, nan_goes_left: list[bool]) -> tuple[int, float, bool]:
    """The feature, the threshold and the default branch. CatBoost compares in float32."""
    if (kind := member(split, "split_type", str)) != "FloatFeature":
        raise refusal(f"splits of type {kind[:40]!r}")
    feature = integer(split, "float_feature_index", 0, len(nan_goes_left) - 1)
    return feature, float(numbers([split.get("border")], "border", np.float32)[0]), nan_goes_left[feature]


def _read_oblivious_tree(tree: Object, nan_goes_left: list[bool]) -> SourceTree:
    """The last split is the root, since it gives the highest bit of a leaf's number."""
    splits = [
        _read_split(each, nan_goes_left) for each in _objects({"splits": tree.get("splits") or []}, "splits")
    ]
    values, n_leaves = numbers(tree.get("leaf_values"), "leaf_values", np.float64), 1 << len(splits)
    require(len(values) and len(values) % n_leaves == 0, "leaf_values has a wrong size")
    weights = numbers(tree.get("leaf_weights"), "leaf_weights", np.float64)
    require(len(weights) == n_leaves, "leaf_weights has a wrong size")
    by_level = np.array([*splits[::-1], (0, 0.0, False)])
    feature, threshold, default_left = by_level.repeat(1 << np.arange(len(by_level)), axis=0).T
    left = np.concatenate([np.arange(1, 2 * n_leaves - 1, 2), np.full(n_leaves, -1)])
    values = values.reshape(n_leaves, -1)
    value: F64 = np.concatenate([np.zeros_like(values[1:]), values])
    cover = np.concatenate([np.zeros(n_leaves - 1), weights])
    return SourceTree(left, left + 1, feature.astype(np.int64), threshold, default_left > 0, value, cover)


def _read_nested_tree(root: Object, nan_goes_left: list[bool]) -> SourceTree:
    nodes, rows, leaves = [root], [], {}
    for position, node in enumerate(nodes):  # which grows, breadth first
        if "split" in node:
            rows.append((len(nodes), *_read_split(member(node, "split", dict), nan_goes_left), 0.0))
            nodes += [member(node, "left", dict), member(node, "right", dict)]
        else:
            found = node.get("value")
            leaves[position] = numbers(found if isinstance(found, list) else [found], "value", np.float64)
            rows.append((-1, 0, 0.0, False, numbers([node.get("weight")], "weight", np.float64)[0]))
    widths = set(map(len, leaves.values()))
    require(len(widths) == 1 and widths != {0}, "the leaves differ in their outputs")
    value = np.zeros((len(nodes), widths.pop()))
    value[list(leaves)] = list(leaves.values())
    left, feature, threshold, default_left, cover = np.array(rows).T
    left = left.astype(np.int64)
    return SourceTree(left, left + 1, feature.astype(np.int64), threshold, default_left > 0, value, cover)
