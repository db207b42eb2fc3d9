"""CatBoost's binary format, `.cbm`, read into the layout of its JSON format.

After a magic word and a length comes a FlatBuffer (https://flatbuffers.dev/internals/). Every offset in it is
checked, and since offsets can share their targets, so is the total amount that is read.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.model import jsontext
from hornbeam.model.document import invalid, require

Object = dict[str, Any]

NAN_TREATMENTS = ("AsIs", "AsFalse", "AsTrue")

# The fields of each kind of table, in order.
_CORE = ["version", "trees", "info"]
_PAIR = ["key", "value"]
_FEATURE = ["has_nans", "index", "flat_index", "borders", "name", "nan_treatment"]
_TREES = [
    *(
        "n_outputs",
        "splits",
        "sizes",
        "starts",
        "categorical_features",
        "float_features",
        "one_hot",
        "counters",
    ),
    *("leaf_values", "leaf_weights", "steps", "leaf_of_node", "text_features", "estimated_features"),
    *("scale", "bias", "biases", "repacked_bins", "embedding_features"),
]
_JSON_ENTRIES = ("params", "class_params", "multiclass_params", "loss_function")
_MOST_READS_OF_A_BYTE = 16  # tables share their lists of fields


class _Buffer:
    def __init__(self, content: bytes) -> None:
        self._content, self._bytes_left = content, _MOST_READS_OF_A_BYTE * len(content)

    def array(self, start: int, dtype: str, count: int) -> NDArray[Any]:
        size = count * np.dtype(dtype).itemsize
        self._bytes_left -= size
        require(0 <= start <= start + size <= len(self._content), "an offset is outside the file")
        require(self._bytes_left >= 0, "its parts overlap")
        return np.frombuffer(self._content, dtype, count, start)

    def number(self, start: int, dtype: str) -> Any:
        return self.array(start, dtype, 1).item()

    def follow(self, start: int) -> int:
        return start + self.number(start, "<u4")


class _Table:
    def __init__(self, buffer: _Buffer, start: int, names: list[str]) -> None:
        self._buffer = buffer
        layout = start - buffer.number(start, "<i4")
        offsets = buffer.array(layout + 4, "<u2", buffer.number(layout, "<u2") // 2 - 2).tolist()
        self._fields = {name: start + offset for name, offset in zip(names, offsets, strict=False) if offset}

    def number(self, name: str, dtype: str, default: float) -> Any:
        return self._buffer.number(self._fields[name], dtype) if name in self._fields else default

    def _vector(self, name: str) -> tuple[int, int]:
        """Where the items start, and how many there are."""
        if name not in self._fields:
            return 0, 0
        start = self._buffer.follow(self._fields[name])
        return start + 4, self._buffer.number(start, "<u4")

    def array(self, name: str, dtype: str, width: int = 1) -> NDArray[Any]:
        start, count = self._vector(name)
        return self._buffer.array(start, dtype, count * width)

    def text(self, name: str) -> str:
        try:
            return self.array(name, "u1").tobytes().decode()
        except UnicodeDecodeError:
            raise invalid("a name is not UTF-8") from None

    def table(self, name: str, names: list[str]) -> "_Table":
        require(name in self._fields, f"it has no {name}")
        return _Table(self._buffer, self._buffer.follow(self._fields[name]), names)

    def tables(self, name: str, names: list[str]) -> Iterator["_Table"]:
        start, count = self._vector(name)
        return (_Table(self._buffer, self._buffer.follow(start + 4 * at), names) for at in range(count))


def decode(content: bytes) -> Object:
    size = _Buffer(content).number(4, "<u4")
    require(len(content) >= 8 + size, "the file is cut short")
    buffer = _Buffer(content[8 : 8 + size])
    core = _Table(buffer, buffer.follow(0), _CORE)
    require(core.text("version") == "FlabuffersModel_v1", "its version of CatBoost's format is unknown")
    trees = core.table("trees", _TREES)
    others = ("categorical_features", "text_features", "embedding_features")
    if found := {name: True for name in others if len(trees.array(name, "<u4"))}:
        return {"features_info": found}  # enough to refuse it

    features: list[Object] = []
    splits = []  # a tree's splits are indices into the borders of all features
    for each in trees.tables("float_features", _FEATURE):
        feature = {
            "feature_index": each.number("index", "<i4", -1),
            "flat_feature_index": each.number("flat_index", "<i4", -1),
            "feature_id": each.text("name"),
            "has_nans": bool(each.number("has_nans", "u1", 0)),
            "nan_value_treatment": dict(enumerate(NAN_TREATMENTS)).get(each.number("nan_treatment", "u1", 0)),
        }
        kind = {"split_type": "FloatFeature", "float_feature_index": len(features)}
        splits += [kind | {"border": border} for border in each.array("borders", "<f4").tolist()]
        features.append(feature)
    info: Object = {}
    for pair in core.tables("info", _PAIR):
        if (key := pair.text("key")) in _JSON_ENTRIES:
            info[key] = jsontext.decode(pair.text("value").encode())
        elif key == "binclass_probability_threshold":
            info[key] = pair.text("value")
    biases = trees.array("biases", "<f8").tolist() or [trees.number("bias", "<f8", 0.0)]
    return {
        "features_info": {"float_features": features},
        "model_info": info,
        "scale_and_bias": [trees.number("scale", "<f8", 1.0), biases],
        **_read_trees(trees, splits),
    }


def _read_trees(trees: _Table, splits: list[Object]) -> Object:
    indices, sizes = trees.array("splits", "<i4").tolist(), trees.array("sizes", "<i4").astype(np.int64)
    starts, width = np.cumsum(sizes) - sizes, trees.number("n_outputs", "<i4", 0)
    is_divided = (sizes >= 0).all() and sizes.sum() == len(indices)
    require(is_divided and np.array_equal(starts, trees.array("starts", "<i4")), "the trees' sizes are wrong")
    values, weights = trees.array("leaf_values", "<f8"), trees.array("leaf_weights", "<f8")
    require(width > 0 and len(values) == width * len(weights), "the leaves' values and weights disagree")

    def split(node: int) -> Object:
        require(0 <= indices[node] < len(splits), "a split is out of range")
        return splits[indices[node]]

    steps = trees.array("steps", "<u2", 2).reshape(-1, 2).tolist()
    spans = [range(start, start + size) for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]
    if not steps:
        require((sizes < 32).all() and (1 << sizes).sum() == len(weights), "the leaves do not fill the trees")
        ends = np.cumsum(1 << sizes)[:-1]
        parts = zip(spans, np.split(values, ends * width), np.split(weights, ends), strict=False)
        return {
            "oblivious_trees": [
                {"splits": list(map(split, span)), "leaf_values": own_values, "leaf_weights": own_weights}
                for span, own_values, own_weights in parts
            ]
        }

    # A node holds the distance to each child. A distance of 0 ends at the node's own leaf.
    leaf_starts = trees.array("leaf_of_node", "<u4").tolist()
    require(len(steps) == len(leaf_starts) == len(indices) and sizes.all(), "the trees' sizes are wrong")
    require(len(weights) >= sum(0 in pair for pair in steps), "the leaves do not fill the trees")

    def leaf(node: int) -> Object:
        start = leaf_starts[node]
        require(start % width == 0 and start < len(values), "a leaf is out of range")
        return {"value": values[start : start + width].tolist(), "weight": weights[start // width]}

    roots = []
    for span in spans:
        subtrees: dict[int, Object] = {}
        for node in reversed(span):
            left, right = steps[node]
            if not (left or right):
                subtrees[node] = leaf(node)
                continue
            children = [subtrees.pop(node + step, None) if step else leaf(node) for step in (left, right)]
            require(all(children), "a child is out of range, or has several parents")
            subtrees[node] = {"split": split(node), "left": children[0], "right": children[1]}
        require(len(subtrees) == 1, "a node has no parent")
        roots.append(subtrees[span.start])
    return {"trees": roots}
