"""Charts of feature importance and drawings of trees. They need matplotlib and graphviz."""

import importlib
import io
import json
import warnings
from typing import Any

from hornbeam.api.signatures import keywords_by_position
from hornbeam.errors import XGBoostError
from hornbeam.runtime.files import PathLike


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"You must install {module.partition('.')[0]} to draw this.") from error


def _booster_of(model: Any) -> Any:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not hasattr(booster, "get_dump"):
        raise XGBoostError(f"booster must be a Booster or an XGBModel, not {type(model).__name__}.")
    return booster


@keywords_by_position
def plot_importance(
    booster: Any,
    *,
    ax: Any = None,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: PathLike = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v}",
    **kwargs: Any,
) -> Any:
    """Draw a bar for each feature, the most important on top, and return the axes.

    `booster` is a booster, an estimator or a dict of scores. `kwargs` go to matplotlib's `barh`.
    """
    pyplot = _optional("matplotlib.pyplot")
    scores = booster
    if not isinstance(booster, dict):
        source = booster if hasattr(booster, "get_score") else _booster_of(booster)
        scores = source.get_score(fmap=fmap, importance_type=importance_type)
    if not scores:
        raise XGBoostError("The importances are empty: the model has no splits.")
    if any(isinstance(score, list) for score in scores.values()):
        raise XGBoostError("booster has a score for each output. Pass a dict with one number per feature.")
    for name, limits in (("xlim", xlim), ("ylim", ylim)):
        if limits is not None and not (isinstance(limits, tuple) and len(limits) == 2):
            raise XGBoostError(f"{name} must be a tuple of 2 elements.")
    names = sorted(scores, key=scores.get)[-(max_num_features or 0) :]
    values, positions = [scores[name] for name in names], range(len(names))

    if ax is None:
        ax = pyplot.subplots()[1]
    ax.barh(positions, values, align="center", height=height, **kwargs)
    if show_values:
        gap = 0.01 * max(map(abs, values))
        for value, position in zip(values, positions, strict=True):
            ax.text(value + gap, position, values_format.format(v=value), va="center")
    ax.set_yticks(positions, names)
    ax.set_xlim(xlim or (1.1 * min(0, *values), 1.1 * max(0, *values)))
    ax.set_ylim(ylim or (-1, len(names)))
    for setter, text in ((ax.set_title, title), (ax.set_xlabel, xlabel), (ax.set_ylabel, ylabel)):
        if text is not None:
            setter(text)
    ax.grid(grid)
    return ax


@keywords_by_position
def to_graphviz(
    booster: Any,
    *,
    fmap: PathLike = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: dict[str, Any] | None = None,
    leaf_node_params: dict[str, Any] | None = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Tree number `tree_idx` as a `graphviz.Source`. `kwargs` are attributes of the graph."""
    graphviz = _optional("graphviz")
    if num_trees is not None:
        warnings.warn("The `num_trees` parameter is deprecated: use `tree_idx`.", FutureWarning, stacklevel=3)
        if tree_idx not in (0, num_trees):
            raise XGBoostError("Both `num_trees` and `tree_idx` are given, and differ. Use `tree_idx` alone.")
        tree_idx = num_trees

    def given(**options: Any) -> dict[str, Any]:
        return {name: value for name, value in options.items() if value is not None}

    styles = given(
        rankdir=rankdir,
        edge=given(yes_color=yes_color, no_color=no_color),
        condition_node_params=condition_node_params,
        leaf_node_params=leaf_node_params,
        **kwargs,
    )
    dumps = _booster_of(booster).get_dump(
        fmap, with_stats=with_stats, dump_format=f"dot:{json.dumps(styles)}"
    )
    if not -len(dumps) <= tree_idx < len(dumps):
        raise IndexError(f"tree_idx is {tree_idx}, but the model has {len(dumps)} trees.")
    return graphviz.Source(dumps[tree_idx])


@keywords_by_position
def plot_tree(
    booster: Any,
    *,
    fmap: PathLike = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: Any = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Draw one tree with Graphviz's `dot` program, and return the axes. `kwargs` go to `to_graphviz`."""
    pyplot = _optional("matplotlib.pyplot")
    graph = to_graphviz(
        booster,
        fmap=fmap,
        num_trees=num_trees,
        rankdir=rankdir,
        with_stats=with_stats,
        tree_idx=tree_idx,
        **kwargs,
    )
    picture = pyplot.imread(io.BytesIO(graph.pipe(format="png")))
    if ax is None:
        ax = pyplot.subplots()[1]
    ax.imshow(picture)
    ax.axis("off")
    return ax
