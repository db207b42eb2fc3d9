"""scikit-learn's tree ensembles. Histogram boosting keeps its trees in private attributes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.categories import make_categories
from hornbeam.data.import_rules import ImportRules
from hornbeam.data.schema import Schema
from hornbeam.errors import XGBoostError
from hornbeam.estimators.base import XGBModel
from hornbeam.importers.building import (
    SourceModel,
    SourceTree,
    make_booster,
    make_estimator,
    make_schema,
    refusal,
)
from hornbeam.runtime.spans import F64, I64

Mask = NDArray[np.bool_]

_HASHED_SPLIT = 2  # a value of `split_kind`
_OBJECTIVES = {
    "squared_error": "reg:squarederror",
    "absolute_error": "reg:absoluteerror",
    "huber": "reg:pseudohubererror",
    "quantile": "reg:quantileerror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "log_loss": "binary:logistic",
    "exponential": "binary:logistic",
}


def from_object(model: Any) -> XGBModel:
    name, bases = type(model).__name__, {each.__name__ for each in type(model).__mro__}
    readers = {
        "BaseHistGradientBoosting": _read_histogram_boosting,
        "BaseGradientBoosting": _read_gradient_boosting,
        "ForestClassifier": _read_forest,
        "ForestRegressor": _read_forest,
        "BaseDecisionTree": _read_forest,
    }
    read = next((read for base, read in readers.items() if base in bases), None)
    if read is None:
        cures = {"Pipeline": " Import its last step.", "BaseSearchCV": " Import its `best_estimator_`."}
        raise TypeError(
            f"A {name} cannot be imported. From scikit-learn, import_model takes histogram boosting, "
            "gradient boosting, random forests, extra trees and decision trees."
            + "".join(cure for base, cure in cures.items() if base in bases)
        )
    if not any(hasattr(model, each) for each in ("_predictors", "estimators_", "tree_")):
        raise XGBoostError(f"This {name} is not fitted.")
    booster, classes = make_booster(read(model)), getattr(model, "classes_", None)
    return make_estimator(booster, "regressor" if classes is None else "classifier", classes)


def _boosting_params(model: Any, n_outputs: int, quantile: float | None) -> dict[str, Any]:
    if not isinstance(model.loss, str) or model.loss not in _OBJECTIVES:
        raise refusal(f"the loss {model.loss!r}")
    if n_outputs > 1:
        return {"objective": "multi:softprob", "num_class": n_outputs}
    level = quantile if model.loss == "quantile" else None
    return {"objective": _OBJECTIVES[model.loss], "quantile_alpha": level}


def _read_schema(model: Any) -> Schema:
    """A categorical feature takes its categories' values, also in an array."""
    names, categories = list(getattr(model, "feature_names_in_", ())), {}
    if (is_categorical := getattr(model, "is_categorical_", None)) is not None:
        encoder = model._preprocessor.transformers_[0][1]
        for feature, values in zip(np.flatnonzero(is_categorical).tolist(), encoder.categories_, strict=True):
            levels = [each for each in values.tolist() if each == each]
            if None in levels:
                raise refusal("a category of None, which hornbeam reads as missing")
            categories[feature] = make_categories(levels)
    rules = ImportRules(by_value=tuple(categories)) if categories else None
    return make_schema(model.n_features_in_, names, list(categories), categories, rules)


def _with_sets(tree: SourceTree, goes_left: dict[int, Mask]) -> SourceTree:
    """Add the categorical splits. Unknown categories follow the missing values, away from the set."""
    left, right, sets = tree.left.copy(), tree.right.copy(), {}
    for node, is_member in goes_left.items():
        if tree.default_left[node]:
            is_member, left[node], right[node] = ~is_member, right[node], left[node]
        sets[node] = np.flatnonzero(is_member)
    return replace(tree, left=left, right=right, sets=sets)


def _members(bitset: NDArray[Any], count: int) -> Mask:
    return np.unpackbits(bitset.astype("<u4").view(np.uint8), count=count, bitorder="little") > 0


def _random_members(seed: np.uint32, count: int) -> Mask:
    """An extra tree's categories go left by the last bit of Wellons's hash "lowbias32"."""
    hashes = np.arange(count, dtype=np.uint32) ^ seed
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
        hashes = (hashes ^ (hashes >> shift)) * np.uint32(factor)
    return hashes & 1 > 0


def _read_tree(estimator: Any, value: F64, schema: Schema) -> SourceTree:
    tree, goes_left = estimator.tree_, {}
    left, right, cover = tree.children_left, tree.children_right, tree.weighted_n_node_samples
    for node in np.flatnonzero(np.isin(tree.feature, list(schema.categories))).tolist():
        bitset, count = tree._left_cat_bitset[node], len(schema.categories[tree.feature[node]].values)
        is_hashed = tree.split_kind[node] == _HASHED_SPLIT
        goes_left[node] = _random_members(bitset[0], count) if is_hashed else _members(bitset, count)
    impurity = tree.impurity * cover
    plain = SourceTree(
        left=left,
        right=right,
        feature=tree.feature,
        threshold=tree.threshold,
        default_left=tree.missing_go_to_left > 0,
        value=value[:, 0] if value.shape[1] == 1 else value,
        cover=cover,
        gain=impurity - impurity[left] - impurity[right],
    )
    return _with_sets(plain, goes_left)


def _read_forest(model: Any) -> SourceModel:
    estimators, schema = getattr(model, "estimators_", [model]), _read_schema(model)
    if not hasattr(model, "classes_"):
        trees = [_read_tree(each, each.tree_.value[:, :, 0], schema) for each in estimators]
        return SourceModel(trees, schema, {"objective": "reg:squarederror"}, model.n_outputs_, is_forest=True)
    if model.n_outputs_ > 1:
        raise refusal("a classifier with several targets")
    # Even two classes get an output each: equal votes then have equal sums, and the first class wins.
    n_classes = max(len(model.classes_), 2)
    padding = ((0, 0), (0, n_classes - len(model.classes_)))
    trees = [_read_tree(each, np.pad(each.tree_.value[:, 0], padding), schema) for each in estimators]
    params = {"objective": "multi:average", "num_class": n_classes}
    return SourceModel(trees, schema, params, n_classes, is_forest=True)


def _read_gradient_boosting(model: Any) -> SourceModel:
    start, schema, n_outputs = model.init_, _read_schema(model), model.estimators_.shape[1]
    is_dummy = type(start).__name__ in ("DummyClassifier", "DummyRegressor")
    if not (start == "zero" or (is_dummy and start.strategy != "stratified")):
        raise refusal(f"the initial estimator (`init`), a {type(start).__name__}")
    rate = model.learning_rate
    return SourceModel(
        [_read_tree(each, each.tree_.value[:, 0] * rate, schema) for each in model.estimators_.flat],
        schema,
        _boosting_params(model, n_outputs, model.alpha),
        n_outputs,
        scale=2.0 if model.loss == "exponential" else 1.0,  # whose raw score is half the log-odds
        intercept=model._raw_predict_init(np.zeros((1, schema.n_features), np.float32))[0],
    )


def _read_histogram_boosting(model: Any) -> SourceModel:
    schema, n_outputs = _read_schema(model), model.n_trees_per_iteration_
    features = np.argsort(~schema.categorical, kind="stable")  # the trees see the categorical ones first
    return SourceModel(
        [_read_predictor(each, features, schema) for of_round in model._predictors for each in of_round],
        schema,
        _boosting_params(model, n_outputs, getattr(model, "quantile", None)),
        n_outputs,
        intercept=model._baseline_prediction.ravel(),
        rounds_input=False,
    )


def _read_predictor(predictor: Any, features: I64, schema: Schema) -> SourceTree:
    nodes = predictor.nodes
    is_split = nodes["is_leaf"] == 0
    plain = SourceTree(
        left=np.where(is_split, nodes["left"].astype(np.int64), -1),
        right=nodes["right"].astype(np.int64),
        feature=features[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        default_left=nodes["missing_go_to_left"] > 0,
        value=nodes["value"],
        cover=nodes["count"],
        gain=nodes["gain"],
    )
    goes_left = {}
    for node in np.flatnonzero(is_split & (nodes["is_categorical"] > 0)).tolist():
        bitset = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]
        goes_left[node] = _members(bitset, len(schema.categories[plain.feature[node]].values))
    return _with_sets(plain, goes_left)
