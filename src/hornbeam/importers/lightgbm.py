"""LightGBM's text format: a header and a block for each tree, all of `name=value` lines."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.api.booster import Booster
from hornbeam.data.categories import MAX_CATEGORIES, Categories, make_categories
from hornbeam.data.import_rules import LIGHTGBM_ZERO, ImportRules
from hornbeam.data.schema import ABSENT, MAX_FEATURES, ZEROS, Schema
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
from hornbeam.model import jsontext
from hornbeam.model.document import integer, invalid, member, require
from hornbeam.model.limits import MAX_NODES
from hornbeam.params.specification import MAX_OUTPUTS
from hornbeam.runtime.spans import I64

Block = dict[str, str]

# Each has LightGBM's link function. Its loss is the nearest, which matters only to metrics and more rounds.
_OBJECTIVES = {
    "regression": "reg:squarederror",
    "custom": "reg:squarederror",
    "regression_l1": "reg:absoluteerror",
    "mape": "reg:absoluteerror",
    "huber": "reg:pseudohubererror",
    "fair": "reg:pseudohubererror",
    "quantile": "reg:quantileerror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
    "binary": "binary:logistic",
    "cross_entropy": "reg:logistic",
    "multiclass": "multi:softprob",
    "multiclassova": "multi:ova",
    "lambdarank": "rank:ndcg",
    "rank_xendcg": "rank:ndcg",
}
_LOSS_PARAMETERS = {
    "quantile": ("alpha", "quantile_alpha", "0.9"),
    "tweedie": ("tweedie_variance_power", "tweedie_variance_power", "1.5"),
}

# `decision_type` has these two flags, and above them the split's kind of missing value.
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING_MISSING, _ZERO_MISSING, _NAN_MISSING = 0, 1, 2
_BELOW_ZERO = float(np.nextafter(-LIGHTGBM_ZERO, -1))


def from_object(model: Any) -> XGBModel | Booster:
    bases = {each.__name__ for each in type(model).__mro__}
    if "Booster" in bases:
        return from_bytes(model.model_to_string().encode())  # like `predict`, it ends at the best round
    if "LGBMModel" not in bases:
        raise TypeError(
            f"import_model takes one LightGBM Booster or estimator, not a {type(model).__name__}."
        )
    if not model.__sklearn_is_fitted__():
        raise XGBoostError(f"This {type(model).__name__} is not fitted.")
    booster = from_bytes(model.booster_.model_to_string().encode())
    objective = booster.learner.objective
    if "LGBMClassifier" not in bases:
        return make_estimator(booster, "ranker" if objective.task == "ranking" else "regressor")
    if objective.task not in ("binary", "multiclass") and objective.name != "reg:logistic":
        raise refusal(
            "the class probabilities of a custom or regression objective",
            "Import its `booster_` to get the raw scores.",
        )
    if len(model.classes_) not in (1, max(booster.learner.model.num_class, 2)):
        raise refusal(f"a classifier of {len(model.classes_)} classes with another number of outputs")
    return make_estimator(booster, "classifier", model.classes_)


def from_bytes(content: bytes) -> Booster:
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise invalid(f"it is not UTF-8 ({error.reason})") from None
    if text.lstrip().startswith("{"):
        raise invalid("it is the output of LightGBM's dump_model, which cannot be loaded. Use save_model")
    body, end, tail = text.partition("\nend of trees")
    # The categories come last, so a file that was cut short could be read, and then misread its frames.
    is_whole = end and tail.count("\nparameters:") == tail.count("\nend of parameters")
    require(is_whole, "the file is cut short")
    header, *blocks = map(_read_block, re.split(r"\n(?=Tree=)", body))
    if header.get("version") not in ("v2", "v3", "v4"):
        raise refusal(f"version {header.get('version', '')[:20]!r} of LightGBM's format")
    if "tree_sizes" in header:
        require(len(header["tree_sizes"].split()) == len(blocks), "tree_sizes does not count the trees")
    trees, decisions = [], []
    for position, block in enumerate(blocks):
        if block.get("is_linear", "0") != "0":
            raise refusal("linear leaves (`linear_tree`)")
        try:
            integer(block, "Tree", position, position)
            tree, decision = _read_tree(block)
        except XGBoostError as error:
            raise XGBoostError(f"In tree {position}: {error}") from None
        trees.append(tree)
        decisions.append(decision)
    require(trees, "it has no trees")
    n_outputs = integer(header, "num_tree_per_iteration", 1, MAX_OUTPUTS)
    integer(header, "num_class", n_outputs, n_outputs)
    params, scale = _read_objective(header.get("objective", "custom"), n_outputs, tail)
    schema = _with_missing_zeros(_read_schema(header, trees, tail), trees, np.concatenate(decisions))
    is_forest = "average_output" in header
    return make_booster(
        SourceModel(trees, schema, params, n_outputs, scale, is_forest=is_forest, rounds_input=False)
    )


def _read_block(text: str) -> Block:
    pairs = [line.partition("=")[::2] for line in text.split("\n") if line]
    block = dict(pairs)
    require(len(block) == len(pairs), "a field is repeated")
    return block


def _numbers(block: Block, name: str, dtype: Any, size: int) -> NDArray[Any]:
    words = member(block, name, str, None if size else "").split()
    try:
        values = np.array(words, dtype)
    except (ValueError, OverflowError):
        raise invalid(f"{name} has a value that is not a number of its type") from None
    require(len(values) == size, f"{name} has a wrong size")
    return values


def _read_objective(line: str, n_outputs: int, tail: str) -> tuple[dict[str, Any], float]:
    """hornbeam's parameters, and the factor by which LightGBM multiplies the raw score."""
    name, *words = line.split() or [""]
    options = dict(word.partition(":")[::2] for word in words)
    if name not in _OBJECTIVES:
        raise refusal(f"the objective {name[:40]!r}")
    if unknown := options.keys() - {"sigmoid", "num_class"}:
        raise refusal("`reg_sqrt`" if "sqrt" in unknown else f"the objective's option {min(unknown)[:40]!r}")
    params: dict[str, Any] = {"objective": _OBJECTIVES[name]}
    if name.startswith("multiclass"):
        params["num_class"] = integer(options, "num_class", n_outputs, n_outputs)
    else:
        require(n_outputs == 1 or name == "custom", f"the objective {name} has only one output")
    if name in _LOSS_PARAMETERS:
        theirs, ours, default = _LOSS_PARAMETERS[name]
        found = re.search(rf"^\[{theirs}: (.*)\]$", tail, re.MULTILINE)
        params[ours] = found[1] if found else default
    scale = _numbers(options, "sigmoid", np.float64, 1)[0] if name in ("binary", "multiclassova") else 1.0
    require(0 < scale < np.inf, "sigmoid must be positive")
    return params, scale


def _read_tree(block: Block) -> tuple[SourceTree, I64]:
    """The tree, with its splits before its leaves, and the splits' `decision_type`."""
    n_leaves = integer(block, "num_leaves", 1, MAX_NODES)
    n_splits = n_leaves - 1
    value = _numbers(block, "leaf_value", np.float64, n_leaves)

    def of_splits(name: str, dtype: Any) -> NDArray[Any]:
        return np.concatenate([_numbers(block, name, dtype, n_splits), np.zeros(n_leaves, dtype)])

    def children(name: str) -> I64:
        found = of_splits(name, np.int32).astype(np.int64)
        require((found < n_splits).all() or not n_splits, f"{name} is out of range")
        found = np.where(found < 0, n_splits + ~found, found)
        found[n_splits:] = -1
        return found

    decision, threshold = of_splits("decision_type", np.int64), of_splits("threshold", np.float64)
    require(((decision >= 0) & (decision >> 2 <= _NAN_MISSING)).all(), "decision_type is unknown")
    holders = np.flatnonzero(decision & _CATEGORICAL)
    sets = dict(zip(holders.tolist(), _read_sets(block, threshold[holders]), strict=True))
    # LightGBM makes tiny values 0 before it compares them, and NaN too if the split has no missing values.
    is_tiny = (threshold >= -LIGHTGBM_ZERO) & (threshold < LIGHTGBM_ZERO)
    threshold[is_tiny] = np.where(threshold[is_tiny] < 0, _BELOW_ZERO, LIGHTGBM_ZERO)
    cover = _numbers(block, "leaf_count", np.float64, n_leaves) if n_splits else np.ones(1)
    tree = SourceTree(
        left=children("left_child"),
        right=children("right_child"),
        feature=of_splits("split_feature", np.int64),
        threshold=threshold,
        default_left=np.where(
            decision >> 2 == _NOTHING_MISSING, threshold >= 0, decision & _DEFAULT_LEFT > 0
        ),
        value=np.concatenate([np.zeros(n_splits), value]),
        cover=np.concatenate([np.zeros(n_splits), cover]),  # its SHAP values weigh by rows, not by Hessians
        gain=of_splits("split_gain", np.float64),
        sets=sets,
    )
    return tree, decision


def _read_sets(block: Block, indices: NDArray[Any]) -> list[I64]:
    """The members of each of these bitsets, which are runs of 32-bit words."""
    if not len(indices):
        return []
    n_sets = integer(block, "num_cat", len(indices), len(indices))
    require((np.sort(indices) == np.arange(n_sets)).all(), "a categorical split has no set of its own")
    starts = _numbers(block, "cat_boundaries", np.int32, n_sets + 1).astype(np.int64)
    sizes = np.diff(starts)
    require(starts[0] == 0 and (sizes >= 0).all(), "cat_boundaries does not ascend from 0")
    if sizes.max() > MAX_CATEGORIES // 32:
        raise refusal(f"category codes of {MAX_CATEGORIES} or more")
    bits = np.unpackbits(
        _numbers(block, "cat_threshold", "<u4", starts[-1]).view(np.uint8), bitorder="little"
    )
    return [np.flatnonzero(bits[32 * starts[at] : 32 * starts[at + 1]]) for at in indices.astype(np.intp)]


def _read_levels(tail: str) -> tuple[Categories, ...]:
    """The levels of each categorical column of the training frame."""
    _, found, text = tail.rpartition("\npandas_categorical:")
    after = tail.rpartition("\nend of parameters")[2].strip()
    require(found or not (after and "pandas_categorical:".startswith(after)), "the file is cut short")
    columns = (jsontext.decode(text.encode()) if found else None) or []
    require(
        isinstance(columns, list)
        and all(
            isinstance(each, list) and set(map(type, each)) <= {str, int, float, bool} for each in columns
        ),
        "pandas_categorical must be a list of lists of categories",
    )
    try:
        return tuple(map(make_categories, columns))
    except OverflowError:
        raise invalid("pandas_categorical has a number out of range") from None


def _could_pass_for_codes(levels: Categories) -> bool:
    """Whether mistaking these levels for their codes would go unnoticed, and matter."""
    return levels.dtype != "string" and levels.values != tuple(range(len(levels.values)))


def _read_schema(header: Block, trees: list[SourceTree], tail: str) -> Schema:
    n_features = integer(header, "max_feature_idx", 0, MAX_FEATURES - 1) + 1
    names, ranges = (member(header, name, str).split(" ") for name in ("feature_names", "feature_infos"))
    require(len(names) == len(ranges) == n_features, "feature_names or feature_infos has a wrong size")
    listed = {at for at, each in enumerate(ranges) if each != "none" and not each.startswith("[")}
    categorical = sorted(listed.union(tree.feature[node].item() for tree in trees for node in tree.sets))
    require(all(0 <= each < n_features for each in categorical), "a feature is out of range")
    levels = _read_levels(tail)
    # An ordered categorical column is a numeric feature, and a column of integers may be a categorical one.
    # So the levels are tied to features only if neither seems to be so. A frame's types settle it anyway.
    ordered = {f"[0:{len(each.values) - 1}]" for each in levels if _could_pass_for_codes(each)}
    is_plain = len(levels) == len(categorical) and ordered.isdisjoint(ranges)
    categories = dict(zip(categorical, levels, strict=True)) if is_plain else {}
    has_names = names != [f"Column_{feature}" for feature in range(n_features)]
    rules = ImportRules(levels=levels, is_lightgbm=True)
    return make_schema(n_features, names if has_names else None, categorical, categories, rules)


def _with_missing_zeros(schema: Schema, trees: list[SourceTree], decision: I64) -> Schema:
    """Mark the features in which zeros take the default branch. LightGBM says so split by split."""
    feature, threshold, default_left = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("feature", "threshold", "default_left")
    )
    is_categorical, missing = decision & _CATEGORICAL > 0, decision >> 2
    parts_zero = ~is_categorical & (default_left != (threshold >= 0))
    marked = np.unique(feature[parts_zero & (missing == _ZERO_MISSING)])
    require(((marked >= 0) & (marked < schema.n_features)).all(), "a feature is out of range")
    if len(
        mixed := np.intersect1d(marked, feature[is_categorical | (parts_zero & (missing == _NAN_MISSING))])
    ):
        raise refusal(
            f"a `zero_as_missing` that holds in only some splits of feature {schema.describe(mixed)}"
        )
    seen = np.where(np.isin(np.arange(schema.n_features), marked), ABSENT, ZEROS).astype(np.uint8)
    bounds = dict.fromkeys(marked.tolist(), np.array([_BELOW_ZERO, LIGHTGBM_ZERO]))
    return replace(schema, seen=seen, rules=replace(schema.rules or ImportRules(), thresholds=bounds))
