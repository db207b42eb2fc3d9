"""Trees as text, JSON or Graphviz source, in XGBoost's layouts, which other programs parse."""

import json
import math
from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.model.model import LinearWeights, Model
from hornbeam.model.outline import Label, Selection, label_features
from hornbeam.model.templates import (
    BOOLEAN,
    CODES,
    COVER,
    DEPTH,
    GAIN,
    ID,
    INDENT,
    LEAF_STYLE,
    LEFT,
    LEFT_EDGE,
    MISSING,
    NAME,
    NO,
    NULLABLE_BOOLEAN,
    RIGHT,
    RIGHT_EDGE,
    SPLIT_STYLE,
    VALUE,
    YES,
    Templates,
    print_trees,
)
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import I32

_CONDITIONS = (f"{NAME}<{VALUE}", NAME, NAME, f"{NAME}:{{{CODES}}}")  # for each kind of split
_quote = json.JSONEncoder(ensure_ascii=False).encode


def get_dump(
    model: Model, fmap: PathLike = "", with_stats: bool = False, dump_format: str = "text"
) -> list[str]:
    """A string for each tree. `dot` may be followed by a colon and a JSON object of styles."""
    name, _, styles = dump_format.partition(":")
    if name not in ("text", "json", "dot") or (styles and name != "dot"):
        raise XGBoostError(f"Unknown Model Builder: dump_format is text, json or dot, not {dump_format!r}.")
    if model.linear:
        return [_dump_linear(model.linear, name)]
    if name != "dot":
        templates = _json_templates(with_stats) if name == "json" else _text_templates(with_stats)
        return _dump_trees(model, fmap, templates, rounds_integers=True)
    opening, templates = _dot_templates(with_stats, styles)
    return [f"{opening}{text}}}" for text in _dump_trees(model, fmap, templates, rounds_integers=False)]


def join_dumps(dumps: list[str], dump_format: str) -> str:
    """The content of the file that `dump_model` writes."""
    if dump_format == "json":
        return "[\n" + ",\n".join(dumps) + "\n]"
    return "".join(f"booster[{index}]:\n{dump}" for index, dump in enumerate(dumps))


def _dump_trees(model: Model, fmap: PathLike, templates: Templates, rounds_integers: bool) -> list[str]:
    flat, labels = model.forest.flat, label_features(model, fmap)
    words, splits = [_quote(label.name)[1:-1] for label in labels.values()], Selection(flat, flat.splits)
    kinds, (names, thresholds) = np.zeros(len(flat.nodes), np.uint8), np.zeros((2, len(flat.nodes)), np.int32)
    names[flat.splits] = flat.used_features[1]
    if any(label.is_indicator for label in labels.values()):
        nullable = np.where(splits.are_nullable(labels), NULLABLE_BOOLEAN, BOOLEAN)
        kinds[flat.splits] = splits.are_boolean(labels) * nullable
    types = ("c", "int") if rounds_integers else ("c",)
    if any(is_unusual := [bool(label.offset) or label.type in types for label in labels.values()]):
        chosen = flat.splits[np.array(is_unusual)[flat.used_features[1]] & (splits["category_count"] == 0)]
        thresholds[chosen] = _spell_thresholds(Selection(flat, chosen), labels, rounds_integers, words)
    return print_trees(flat, templates, words, kinds, names, thresholds)


def _spell_thresholds(
    splits: Selection, labels: dict[int, Label], rounds_integers: bool, words: list[str]
) -> I32:
    """Add the splits' thresholds to `words`, in the user's units. Return their numbers there, or else 0."""
    features, values = splits["feature"], splits["value"]
    keys = features.astype(np.int64) << 32 | values.view(np.uint32)
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    numbers = []
    for feature, stored in zip(features[firsts].tolist(), values[firsts].tolist(), strict=True):
        label = labels[feature]
        if label.type == "c":
            raise XGBoostError(f"{label.name} is categorical in the feature map, but its split is numerical.")
        numbers.append(len(words) if math.isfinite(value := label.absolute(stored)) else 0)
        if numbers[-1]:
            words.append(str(math.ceil(value)) if label.type == "int" and rounds_integers else repr(value))
    return np.array(numbers, np.int32)[which]


def _text_templates(with_stats: bool) -> Templates:
    """As in XGBoost, a boolean split has no indent, and no missing branch unless that differs from false."""
    gain, cover = (f",gain={GAIN}", f",cover={COVER}") if with_stats else ("", "")
    numeric, boolean, nullable, categorical = (
        f"{ID}:[{condition}] yes={YES},no={NO}{f',missing={MISSING}' * (kind != BOOLEAN)}{gain}{cover}\n"
        for kind, condition in enumerate(_CONDITIONS)
    )
    leaf = f"{INDENT}{ID}:leaf={VALUE}{cover}\n"
    return Templates(INDENT + numeric, boolean, nullable, INDENT + categorical, leaf)


def _json_templates(with_stats: bool) -> Templates:
    gain, cover = (f', "gain": {GAIN}', f', "cover": {COVER}') if with_stats else ("", "")
    opening, missing = f'  {INDENT}{{ "nodeid": {ID}, ', f', "missing": {MISSING}'

    def split(condition: str, missing: str) -> str:
        shown = condition and f'"split_condition": {condition}, '
        return (
            f'{opening}"depth": {DEPTH}, "split": "{NAME}", {shown}"yes": {YES}, "no": {NO}{missing} '
            f'{gain}{cover}, "children": [\n'
        )

    return Templates(
        numeric=split(VALUE, missing),
        boolean=split("", ""),
        nullable_boolean=split("", missing),
        categorical=split(f"[{CODES}]", missing),
        leaf=f'{opening}"leaf": {VALUE} {cover}{cover and " "}}}',
        between=", \n",
        after=f"\n  {INDENT}]}}",
        is_json=True,
    )


def _dot_templates(with_stats: bool, styles: str) -> tuple[str, Templates]:
    """The text before a tree's nodes, and their templates."""
    try:
        chosen = json.loads(styles or "{}")
        edge = chosen.pop("edge", {})
        colours = _quoted(edge.get("no_color", "#FF0000")), _quoted(edge.get("yes_color", "#0000FF"))
        graph = {"rankdir": chosen.pop("rankdir", "TB"), **chosen.pop("graph_attrs", {})}
        node_styles = tuple(
            "".join(f"{key}={_quoted(value)} " for key, value in sorted(chosen.pop(name, {}).items()))
            for name in ("condition_node_params", "leaf_node_params")
        )
        graph |= chosen
    except (ValueError, AttributeError, TypeError) as error:
        raise XGBoostError(f"dump_format has styles that cannot be used: {error}") from None
    opening = "digraph {\n" + "".join(
        f"    graph [ {key}={value if key == 'rankdir' else _quoted(value)} ]\n"
        for key, value in graph.items()
    )
    edge_styles = tuple(
        f'[label="{answer}{missing}" color={colour}]'
        for answer in ("no", "yes")
        for missing, colour in zip(("", ", missing"), colours, strict=True)
    )
    gain, cover = (f"\ngain={GAIN}", f"\ncover={COVER}") if with_stats else ("", "")
    edges = f"    {ID} -> {LEFT} {LEFT_EDGE}\n    {ID} -> {RIGHT} {RIGHT_EDGE}\n"
    numeric, boolean, nullable, categorical = (
        f'\n    {ID} [ label="{condition}{gain}{cover}" {SPLIT_STYLE}]\n{edges}' for condition in _CONDITIONS
    )
    leaf = f'\n    {ID} [ label="leaf={VALUE}{cover}" {LEAF_STYLE}]\n'
    return opening, Templates(
        numeric, boolean, nullable, categorical, leaf, styles=node_styles, edges=edge_styles
    )


def _quoted(value: Any) -> str:
    return _quote(str(value))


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
