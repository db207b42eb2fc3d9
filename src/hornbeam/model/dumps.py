"""Trees as text, JSON or Graphviz source, in XGBoost's layouts, which other programs parse."""

import functools
import json
import math
from itertools import pairwise
from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.model.forest import FlatTrees
from hornbeam.model.jsontext import OVERFLOWING
from hornbeam.model.model import LinearWeights, Model
from hornbeam.model.outline import Label, Selection, label_features, outline
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import F32, I64


def get_dump(
    model: Model, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text"
) -> list[str]:
    """A string for each tree. `dot` may be followed by a colon and a JSON object of styles."""
    name, _, styles = dump_format.partition(":")
    if name not in _LAYOUTS or (styles and name != "dot"):
        raise XGBoostError(f"Unknown Model Builder: dump_format is text, json or dot, not {dump_format!r}.")
    if model.linear:
        return [_dump_linear(model.linear, name)]
    layout = _LAYOUTS[name](label_features(model, fmap), with_stats, styles)
    return layout.dump(model.forest.flat)


def join_dumps(dumps: list[str], dump_format: str) -> str:
    """The content of the file that `dump_model` writes."""
    if dump_format == "json":
        return "[\n" + ",\n".join(dumps) + "\n]"
    return "".join(f"booster[{index}]:\n{dump}" for index, dump in enumerate(dumps))


def _rows(*columns: Any) -> Any:
    return zip(*(each.tolist() if isinstance(each, np.ndarray) else each for each in columns), strict=True)


class _Text:
    """The text layout, and the base of the others."""

    longest_vector: float = 3
    rounds_integers = True
    statistic = ",{}="
    opening = closing = ""

    def __init__(self, labels: dict[int, Label], with_stats: bool, styles: str) -> None:
        self.labels, self.with_stats = labels, with_stats
        self.names = {key: json.dumps(label.name, ensure_ascii=False)[1:-1] for key, label in labels.items()}

    def dump(self, flat: FlatTrees) -> list[str]:
        order, depths = outline(flat)
        is_leaf, next_depths = flat.nodes["left"][order] < 0, np.roll(depths, -1)
        texts = np.empty(len(order), object)
        texts[is_leaf] = self.leaves(Selection(flat, order[is_leaf]), depths[is_leaf], next_depths[is_leaf])
        texts[~is_leaf] = self.splits(Selection(flat, order[~is_leaf]), depths[~is_leaf])
        bounds = pairwise([*np.flatnonzero(depths == 0).tolist(), len(order)])
        return [self.opening + "".join(texts[start:stop].tolist()) + self.closing for start, stop in bounds]

    def numbers(self, values: F32) -> list[str]:
        return ("%.9g " * len(values) % tuple(values.tolist())).split()  # far quicker than one by one

    def leaf_values(self, leaves: Selection) -> list[str]:
        texts, flat = self.numbers(leaves["value"]), leaves.flat
        if flat.vectors is not None:
            places = np.flatnonzero(flat.has_vectors[leaves.trees])
            is_cut = flat.vectors.shape[1] > self.longest_vector
            shown = (flat.vectors[:, [0, 1, -1]] if is_cut else flat.vectors)[leaves.positions[places]]
            template = "[%s, %s, ..., %s]" if is_cut else f"[{', '.join(['%s'] * shown.shape[1])}]"
            vectors = zip(*[iter(self.numbers(shown.ravel()))] * shown.shape[1], strict=True)
            for place, vector in _rows(places, vectors):
                texts[place] = template % vector
        return texts

    def thresholds(self, splits: Selection) -> list[str]:
        features, values = splits["feature"], splits["value"]
        texts = self.numbers(values)
        unusual = [key for key, label in self.labels.items() if label.offset or label.type in ("c", "int")]
        places = np.flatnonzero(np.isin(features, unusual) & (splits["category_count"] == 0))
        for place, feature, stored in _rows(places, features[places], values[places]):
            label = self.labels[feature]
            if label.type == "c":
                raise XGBoostError(
                    f"{label.name} is categorical in the feature map, but its split is numerical."
                )
            if math.isfinite(value := label.absolute(stored)):
                if label.type == "int" and self.rounds_integers:
                    texts[place] = str(math.ceil(value))
                elif label.offset:
                    texts[place] = repr(value)
        return texts

    def conditions(self, splits: Selection) -> list[str]:
        names = [self.names[feature] for feature in splits["feature"].tolist()]
        rows = _rows(names, self.thresholds(splits), splits.are_boolean(self.labels))
        texts = [name if is_boolean else f"{name}<{threshold}" for name, threshold, is_boolean in rows]
        for place, codes in splits.categories().items():
            texts[place] = f"{names[place]}:{{{','.join(map(str, codes))}}}"
        return texts

    def missing_branches(self, splits: Selection) -> list[str]:
        """As in XGBoost, a boolean split has none, unless its feature had missing values besides false."""
        is_shown = ~splits.are_boolean(self.labels) | splits.are_nullable(self.labels)
        name, children = self.statistic.format("missing"), splits.branches(self.labels)[2]
        return [f"{name}{child}" if shown else "" for child, shown in _rows(children, is_shown)]

    def statistics(self, nodes: Selection, *fields: str) -> list[str]:
        texts = [""] * len(nodes.positions)
        for field in fields if self.with_stats else ():
            name = self.statistic.format(field)
            texts = [f"{text}{name}{number}" for text, number in _rows(texts, self.numbers(nodes[field]))]
        return texts

    def leaves(self, leaves: Selection, depths: I64, next_depths: I64) -> list[str]:
        rows = _rows(
            _indents("\t", depths), leaves.ids, self.leaf_values(leaves), self.statistics(leaves, "cover")
        )
        return [f"{indent}{node}:leaf={value}{statistics}\n" for indent, node, value, statistics in rows]

    def splits(self, splits: Selection, depths: I64) -> list[str]:
        rows = _rows(
            _indents("\t", depths * ~splits.are_boolean(self.labels)),  # XGBoost does not indent those
            splits.ids,
            self.conditions(splits),
            *splits.branches(self.labels)[:2],
            self.missing_branches(splits),
            self.statistics(splits, "gain", "cover"),
        )
        return [
            f"{indent}{node}:[{condition}] yes={yes},no={no}{missing}{statistics}\n"
            for indent, node, condition, yes, no, missing, statistics in rows
        ]


def _indents(step: str, depths: I64) -> Any:
    return np.array([step * depth for depth in range(depths.max(initial=0) + 1)], object)[depths]


class _Json(_Text):
    longest_vector = math.inf
    statistic = ', "{}": '

    def numbers(self, values: F32) -> list[str]:
        texts = super().numbers(values)
        for place in np.flatnonzero(~np.isfinite(values)).tolist():
            texts[place] = json.dumps(float(values[place].astype(np.float64).clip(-OVERFLOWING, OVERFLOWING)))
        return texts

    def leaves(self, leaves: Selection, depths: I64, next_depths: I64) -> list[str]:
        @functools.cache
        def ending(depth: int, next_depth: int) -> str:
            """The text that closes a leaf and the subtrees that end with it."""
            subtrees = "".join(f"\n{'  ' * level}]}}" for level in range(depth, next_depth, -1))
            return " " * bool(self.with_stats) + "}" + subtrees + (", \n" if next_depth else "")

        rows = _rows(
            _indents("  ", depths + 1),
            leaves.ids,
            self.leaf_values(leaves),
            self.statistics(leaves, "cover"),
            map(ending, depths.tolist(), next_depths.tolist()),
        )
        return [
            f'{indent}{{ "nodeid": {node}, "leaf": {value} {statistics}{end}'
            for indent, node, value, statistics, end in rows
        ]

    def tests(self, splits: Selection) -> list[str]:
        conditions = self.thresholds(splits)
        for place, codes in splits.categories().items():
            conditions[place] = str(codes)
        rows = _rows(
            splits.are_boolean(self.labels),
            conditions,
            *splits.branches(self.labels)[:2],
            self.missing_branches(splits),
        )
        return [
            f'"yes": {yes}, "no": {no}{missing}'
            if is_boolean
            else f'"split_condition": {condition}, "yes": {yes}, "no": {no}{missing}'
            for is_boolean, condition, yes, no, missing in rows
        ]

    def splits(self, splits: Selection, depths: I64) -> list[str]:
        rows = _rows(
            _indents("  ", depths + 1),
            splits.ids,
            depths,
            map(self.names.get, splits["feature"].tolist()),
            self.tests(splits),
            self.statistics(splits, "gain", "cover"),
        )
        return [
            f'{indent}{{ "nodeid": {node}, "depth": {depth}, "split": "{name}", '
            f'{test} {statistics}, "children": [\n'
            for indent, node, depth, name, test, statistics in rows
        ]


class _Dot(_Text):
    rounds_integers = False
    statistic = "\n{}="
    closing = "}"

    def __init__(self, labels: dict[int, Label], with_stats: bool, styles: str) -> None:
        super().__init__(labels, with_stats, styles)
        try:
            chosen = json.loads(styles or "{}")
            edge = chosen.pop("edge", {})
            self.colours = _quoted(edge.get("no_color", "#FF0000")), _quoted(edge.get("yes_color", "#0000FF"))
            graph = {"rankdir": chosen.pop("rankdir", "TB"), **chosen.pop("graph_attrs", {})}
            self.split_style, self.leaf_style = (
                "".join(f"{key}={_quoted(value)} " for key, value in sorted(chosen.pop(name, {}).items()))
                for name in ("condition_node_params", "leaf_node_params")
            )
            graph |= chosen
        except (ValueError, AttributeError, TypeError) as error:
            raise XGBoostError(f"dump_format has styles that cannot be used: {error}") from None
        self.opening = "digraph {\n" + "".join(
            f"    graph [ {key}={value if key == 'rankdir' else _quoted(value)} ]\n"
            for key, value in graph.items()
        )

    def leaves(self, leaves: Selection, depths: I64, next_depths: I64) -> list[str]:
        rows = _rows(leaves.ids, self.leaf_values(leaves), self.statistics(leaves, "cover"))
        return [
            f'\n    {node} [ label="leaf={value}{statistics}" {self.leaf_style}]\n'
            for node, value, statistics in rows
        ]

    def edges(self, splits: Selection, is_right: bool) -> list[str]:
        styles = [
            f'[label="{answer}{missing}" color={colour}]'
            for answer in ("no", "yes")
            for missing, colour in zip(("", ", missing"), self.colours, strict=True)
        ]
        (yes, _, missing), children = splits.branches(self.labels), splits["left"] + is_right
        rows = _rows(splits.ids, children, 2 * (children == yes) + (children == missing))
        return [f"    {node} -> {child} {styles[style]}\n" for node, child, style in rows]

    def splits(self, splits: Selection, depths: I64) -> list[str]:
        rows = _rows(
            splits.ids,
            self.conditions(splits),
            self.statistics(splits, "gain", "cover"),
            self.edges(splits, is_right=False),
            self.edges(splits, is_right=True),
        )
        return [
            f'\n    {node} [ label="{condition}{statistics}" {self.split_style}]\n{left}{right}'
            for node, condition, statistics, left, right in rows
        ]


_LAYOUTS = {"text": _Text, "json": _Json, "dot": _Dot}


def _quoted(value: Any) -> str:
    return json.dumps(str(value), ensure_ascii=False)


def _dump_linear(linear: LinearWeights, dump_format: str) -> str:
    if dump_format == "dot":
        raise XGBoostError("The dump_format `dot` is not supported by gblinear, which has no trees to draw.")
    bias, weights = (
        ("%g " * part.size % tuple(part.ravel().tolist())).split()
        for part in (linear.bias, linear.coefficients)
    )
    if dump_format != "json":
        return "\n".join(["bias:", *bias, "weight:", *weights, ""])
    listed = (",\n".join(f"      {value}" for value in part) for part in (bias, weights))
    return '  {{ "bias": [\n{}\n    ],\n    "weight": [\n{}\n    ]\n  }}'.format(*listed)
