"""Trees as text, JSON or Graphviz source, in XGBoost's layouts, which other programs parse."""

import json
import math
from collections import namedtuple
from collections.abc import Iterator
from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.files import PathLike
from hornbeam.model.labels import Label, label_features
from hornbeam.model.model import LinearWeights, Model
from hornbeam.model.tree import NODE, Tree

_Node = namedtuple("_Node", NODE.names or ())  # type: ignore[misc]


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
    return ["".join(layout.pieces(tree)) for tree in model.forest.trees]


def join_dumps(dumps: list[str], dump_format: str) -> str:
    """The content of the file that `dump_model` writes."""
    if dump_format == "json":
        return "[\n" + ",\n".join(dumps) + "\n]"
    return "".join(f"booster[{index}]:\n{dump}" for index, dump in enumerate(dumps))


def split_branches(node: Any, label: Label) -> tuple[int, int, int]:
    """The children called yes, no and missing."""
    missing, present = (node.left, node.right) if node.default_left else (node.right, node.left)
    if node.category_count:
        return node.right, node.left, missing
    return (present, missing, missing) if label.is_indicator else (node.left, node.right, missing)


def walk(tree: Tree) -> Iterator[tuple[int, Any, int]]:
    """Each reachable node's id, fields and depth: parents first, then left before right."""
    nodes, pending = tree.nodes.tolist(), [(0, 0)]
    while pending:
        index, depth = pending.pop()
        node: Any = _Node._make(nodes[index])
        yield index, node, depth
        if node.left >= 0:
            pending += (node.right, depth + 1), (node.left, depth + 1)


def split_categories(tree: Tree, node: Any) -> list[int]:
    return tree.categories[node.category_start : node.category_start + node.category_count].tolist()


class _Text:
    longest_vector: float = 3
    rounds_integers = True

    def __init__(self, labels: dict[int, Label], with_stats: bool, styles: str) -> None:
        self.labels, self.with_stats = labels, with_stats
        self.names = {key: json.dumps(label.name, ensure_ascii=False)[1:-1] for key, label in labels.items()}

    def number(self, value: float) -> str:
        return f"{value:.9g}"

    def leaf(self, tree: Tree, index: int, node: Any) -> str:
        if tree.vectors is None:
            return self.number(node.value)
        shown = [self.number(value) for value in tree.vectors[index].tolist()]
        if len(shown) > self.longest_vector:
            shown[2:-1] = ["..."]
        return f"[{', '.join(shown)}]"

    def threshold(self, node: Any) -> str:
        label = self.labels[node.feature]
        if label.type == "c":
            raise XGBoostError(f"{label.name} is categorical in the feature map, but its split is numerical.")
        value = label.absolute(node.value)
        if label.type == "int" and self.rounds_integers and math.isfinite(value):
            return str(math.ceil(value))
        return repr(value) if label.offset and math.isfinite(value) else self.number(value)

    def is_bare(self, node: Any) -> bool:
        """Whether the split is shown as a name alone."""
        return self.labels[node.feature].is_indicator and not node.category_count

    def condition(self, tree: Tree, node: Any) -> str:
        name = self.names[node.feature]
        if node.category_count:
            return f"{name}:{{{','.join(map(str, split_categories(tree, node)))}}}"
        return name if self.is_bare(node) else f"{name}<{self.threshold(node)}"

    def statistics(self, node: Any, template: str) -> str:
        if not self.with_stats:
            return ""
        cover = template.format("cover", self.number(node.cover))
        return cover if node.left < 0 else template.format("gain", self.number(node.gain)) + cover

    def pieces(self, tree: Tree) -> Iterator[str]:
        for index, node, depth in walk(tree):
            if node.left < 0:
                body = f"leaf={self.leaf(tree, index, node)}"
            else:
                yes, no, missing = split_branches(node, self.labels[node.feature])
                body = f"[{self.condition(tree, node)}] yes={yes},no={no}"
                if self.is_bare(node):
                    depth = 0  # XGBoost does not indent these
                else:
                    body += f",missing={missing}"
            yield "\t" * depth + f"{index}:{body}{self.statistics(node, ',{}={}')}\n"


class _Json(_Text):
    longest_vector = math.inf

    def number(self, value: float) -> str:
        return super().number(value) if math.isfinite(value) else json.dumps(value)

    def test(self, tree: Tree, node: Any) -> str:
        yes, no, missing = split_branches(node, self.labels[node.feature])
        branches = f'"yes": {yes}, "no": {no}'
        if self.is_bare(node):
            return branches
        condition = split_categories(tree, node) if node.category_count else self.threshold(node)
        return f'"split_condition": {condition}, {branches}, "missing": {missing}'

    def pieces(self, tree: Tree) -> Iterator[str]:
        def close(depth: int, until: int) -> Iterator[str]:
            return (f"\n{'  ' * level}]}}" for level in range(depth, until, -1))

        previous = -1
        for index, node, depth in walk(tree):
            if depth <= previous:
                yield from close(previous, depth)
                yield ", \n"
            previous = depth
            yield "  " * (depth + 1) + f'{{ "nodeid": {index}, '
            statistics = self.statistics(node, ', "{}": {}')
            if node.left < 0:
                yield f'"leaf": {self.leaf(tree, index, node)} {statistics}{" " if statistics else ""}}}'
            else:
                yield f'"depth": {depth}, "split": "{self.names[node.feature]}", '
                yield f'{self.test(tree, node)} {statistics}, "children": [\n'
        yield from close(previous, 0)


class _Dot(_Text):
    rounds_integers = False

    def __init__(self, labels: dict[int, Label], with_stats: bool, styles: str) -> None:
        super().__init__(labels, with_stats, styles)
        try:
            chosen = json.loads(styles or "{}")
            edge = chosen.pop("edge", {})
            self.colours = edge.get("no_color", "#FF0000"), edge.get("yes_color", "#0000FF")
            self.graph = {"rankdir": chosen.pop("rankdir", "TB"), **chosen.pop("graph_attrs", {})}
            self.split_style, self.leaf_style = (
                "".join(f"{key}={_quoted(value)} " for key, value in sorted(chosen.pop(name, {}).items()))
                for name in ("condition_node_params", "leaf_node_params")
            )
            self.graph |= chosen
        except (ValueError, AttributeError, TypeError) as error:
            raise XGBoostError(f"dump_format has styles that cannot be used: {error}") from None

    def pieces(self, tree: Tree) -> Iterator[str]:
        yield "digraph {\n"
        for key, value in self.graph.items():
            yield f"    graph [ {key}={value if key == 'rankdir' else _quoted(value)} ]\n"
        for index, node, _ in walk(tree):
            is_leaf = node.left < 0
            text = f"leaf={self.leaf(tree, index, node)}" if is_leaf else self.condition(tree, node)
            text += self.statistics(node, "\n{}={}")
            yield f'\n    {index} [ label="{text}" {self.leaf_style if is_leaf else self.split_style}]\n'
            if not is_leaf:
                answers = ("no", "yes") if node.category_count else ("yes", "no")
                missing = node.left if node.default_left else node.right
                for child, answer in zip((node.left, node.right), answers, strict=True):
                    text = f"{answer}, missing" if child == missing else answer
                    colour = _quoted(self.colours[child == missing])
                    yield f'    {index} -> {child} [label="{text}" color={colour}]\n'
        yield "}"


_LAYOUTS = {"text": _Text, "json": _Json, "dot": _Dot}


def _quoted(value: Any) -> str:
    return json.dumps(str(value), ensure_ascii=False)


def _dump_linear(linear: LinearWeights, dump_format: str) -> str:
    if dump_format == "dot":
        raise XGBoostError("The dump_format `dot` is not supported by gblinear, which has no trees to draw.")
    bias, weights = (
        [f"{value:g}" for value in np.ravel(part)] for part in (linear.bias, linear.coefficients)
    )
    if dump_format != "json":
        return "\n".join(["bias:", *bias, "weight:", *weights, ""])
    listed = (",\n".join(f"      {value}" for value in part) for part in (bias, weights))
    return '  {{ "bias": [\n{}\n    ],\n    "weight": [\n{}\n    ]\n  }}'.format(*listed)
