"""Numbers about a model's splits: importances, a table of nodes, and histograms of thresholds."""

from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.files import PathLike
from hornbeam.model.dumps import split_branches, split_categories, walk
from hornbeam.model.forest import Forest
from hornbeam.model.jsontext import shortest_decimals
from hornbeam.model.labels import label_features
from hornbeam.model.model import Model
from hornbeam.runtime.spans import F64

_IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")
_COLUMNS = {
    **dict.fromkeys(("Tree", "Target", "Node"), "Int64"),
    **dict.fromkeys(("ID", "Feature"), "string"),
    "Split": "Float64",
    **dict.fromkeys(("Yes", "No", "Missing"), "string"),
    **dict.fromkeys(("Gain", "Cover"), "Float64"),
    "Category": "object",
}


def get_score(model: Model, fmap: PathLike = "", importance_type: str = "weight") -> dict[str, Any]:
    """Importance by name, for the features in use. A linear model with several outputs gives lists."""
    if importance_type not in _IMPORTANCE_TYPES:
        raise XGBoostError(
            f"Unknown feature importance type {importance_type!r}. Use one of {_IMPORTANCE_TYPES}."
        )
    scores: Any
    if model.linear:
        if importance_type != "weight":
            raise XGBoostError("gblinear only has `weight` as importance_type.")
        scores = model.linear.coefficients[:, 0] if model.n_outputs == 1 else model.linear.coefficients
    else:
        flat = model.forest.flat
        _, positions, scores = np.unique(
            flat.nodes["feature"][flat.splits], return_inverse=True, return_counts=True
        )
        if importance_type != "weight":
            flat.require_statistics(f"Importance by {importance_type}")
            totals = np.bincount(positions, flat.nodes[importance_type.removeprefix("total_")][flat.splits])
            scores = totals if importance_type.startswith("total_") else totals / scores
    names = [label.name for label in label_features(model, fmap).values()]
    return dict(zip(names, scores.astype(np.float32).tolist(), strict=True))


def total_gains(forest: Forest, n_features: int) -> F64:
    splits = forest.flat.nodes[forest.flat.splits]
    return np.bincount(splits["feature"], splits["gain"], n_features).astype(np.float64)


def trees_to_dataframe(model: Model, fmap: PathLike = "") -> Any:
    """A pandas frame with a row for each node, and for each output of a vector leaf."""
    import pandas as pd

    _require_trees(model)
    labels, rows = label_features(model, fmap), []
    for number, (tree, output) in enumerate(zip(model.forest.trees, model.forest.outputs, strict=True)):
        for index, node, _ in sorted(walk(tree)):
            identity = index, f"{number}-{index}"
            if node.left < 0:
                values = [(output, node.value)] if tree.vectors is None else enumerate(tree.vectors[index])
                for target, value in values:
                    rows.append(
                        (number, target, *identity, "Leaf", *[None] * 4, value, node.cover, None, 0.0)
                    )
                continue
            label = labels[node.feature]
            split = None if node.category_count or label.is_indicator else node.value
            branches = [f"{number}-{child}" for child in split_branches(node, label)]
            head = number, output if tree.vectors is None else None, *identity, label.name, split
            categories = split_categories(tree, node) or None
            rows.append((*head, *branches, node.gain, node.cover, categories, label.offset))

    frame = pd.DataFrame(rows, columns=[*_COLUMNS, "Offset"])
    for name in ("Split", "Gain", "Cover"):
        frame[name] = shortest_decimals(frame[name].to_numpy(np.float32, na_value=np.nan))
    frame["Split"] += frame.pop("Offset")
    return frame.astype(_COLUMNS)


def get_split_value_histogram(
    model: Model, feature: str, fmap: PathLike = "", bins: int | None = None, as_pandas: bool = True
) -> Any:
    """The upper edge and count of each bin that holds some of the feature's thresholds."""
    _require_trees(model)
    flat, values = model.forest.flat, np.empty(0)
    for index, label in label_features(model, fmap).items():
        if label.name == feature and not label.is_indicator:
            nodes = flat.nodes[flat.splits[flat.nodes["feature"][flat.splits] == index]]
            if nodes["category_count"].any():
                raise XGBoostError(f"A split value histogram doesn't support categorical splits: {feature}.")
            values = label.absolute(nodes["value"].astype(np.float64))
            values = np.ceil(values) if label.type == "int" else values
    values = values[np.isfinite(values)]
    n_distinct = len(np.unique(values))
    counts, edges = np.histogram(values, max(1, n_distinct if bins is None else min(n_distinct, bins)))
    table = np.column_stack([edges[1:], counts])[counts > 0]
    if not as_pandas:
        return table
    import pandas as pd

    return pd.DataFrame(table, columns=["SplitValue", "Count"])


def _require_trees(model: Model) -> None:
    if model.linear:
        raise XGBoostError("This method is not defined for Booster type gblinear, which has no trees.")
