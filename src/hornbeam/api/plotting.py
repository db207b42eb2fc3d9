"""Charts of feature importance and drawings of trees. They need matplotlib and graphviz."""

import io
import json
import warnings
from typing import TYPE_CHECKING, Any

from hornbeam.api.signatures import keywords_by_position
from hornbeam.errors import XGBoostError
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.optional import needs

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _new_axes() -> "Axes":
    with needs("Plotting"):
        from matplotlib import pyplot

    return pyplot.subplots()[1]


def _booster_of(model: Any) -> Any:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not hasattr(booster, "get_dump"):
        raise XGBoostError(f"booster must be a Booster or an XGBModel, not {type(model).__name__}.")
    return booster


@keywords_by_position
def plot_importance(
    booster: Any,
    *,
    ax: "Axes | None" = None,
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
) -> "Axes":
    """Draw a bar for each feature's importance, with the largest on top.

    Parameters
    ----------
    booster : Booster, fitted estimator or dict
        The model, or its importances by feature name. After early stopping, the rounds up to the best count.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.
    height : float, default=0.2
        The thickness of a bar.
    xlim, ylim : (float, float), optional
        The limits of the axes.
    title : str or None, default="Feature importance"
        The title. None leaves it out.
    xlabel, ylabel : str or None
        The labels of the axes. None leaves one out.
    fmap : str or path, optional
        A feature map, as for `Booster.get_dump`.
    importance_type : str, default="weight"
        What to measure, as for `Booster.get_score`.
    max_num_features : int, optional
        How many features to show. By default, all that the model uses.
    grid : bool, default=True
        Whether to draw grid lines.
    show_values : bool, default=True
        Whether to write each importance beside its bar.
    values_format : str, default="{v}"
        The format of those numbers, such as `"{v:.2f}"`.
    **kwargs
        Passed to matplotlib's `barh`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the chart.

    Examples
    --------
    >>> import hornbeam
    >>> from matplotlib.figure import Figure
    >>> data = hornbeam.DMatrix([[0, 5], [1, 5]], [0, 4], feature_names=["size", "age"])
    >>> booster = hornbeam.train({}, data, 3)
    >>> axes = hornbeam.plot_importance(booster, ax=Figure().subplots(), importance_type="gain")
    >>> [label.get_text() for label in axes.get_yticklabels()]
    ['size']
    """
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

    ax = _new_axes() if ax is None else ax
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
    """Describe one tree as a Graphviz graph, which a notebook displays.

    Parameters
    ----------
    booster : Booster or fitted estimator
        The model.
    fmap : str or path, optional
        A feature map, as for `Booster.get_dump`.
    num_trees : int, optional
        A deprecated name for `tree_idx`.
    rankdir : {"TB", "LR", "BT", "RL"}, optional
        The direction in which the tree grows. By default it is top to bottom.
    yes_color, no_color : str, optional
        Colours of the edges. As in XGBoost, `yes_color` goes on the edge that missing values take.
    condition_node_params, leaf_node_params : dict, optional
        Graphviz attributes of the splits and of the leaves, such as `{"shape": "box"}`.
    with_stats : bool, default=False
        Whether to show each node's gain and cover.
    tree_idx : int, default=0
        The tree's position among all the model's trees.
    **kwargs
        Graphviz attributes of the graph.

    Returns
    -------
    graphviz.Source
        The graph. Its `render` method writes a picture.

    Examples
    --------
    >>> import hornbeam
    >>> booster = hornbeam.train({}, hornbeam.DMatrix([[0], [1]], [0, 4], feature_names=["size"]), 1)
    >>> "size<1" in hornbeam.to_graphviz(booster, rankdir="LR").source
    True
    """
    with needs("Drawing a tree"):
        import graphviz  # type: ignore[import-untyped]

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
    ax: "Axes | None" = None,
    with_stats: bool = False,
    tree_idx: int = 0,
    **kwargs: Any,
) -> "Axes":
    """Draw one tree on matplotlib axes. This also needs Graphviz's `dot` program.

    Parameters
    ----------
    booster : Booster or fitted estimator
        The model.
    fmap : str or path, optional
        A feature map, as for `Booster.get_dump`.
    num_trees : int, optional
        A deprecated name for `tree_idx`.
    rankdir : {"TB", "LR", "BT", "RL"}, optional
        The direction in which the tree grows. By default it is top to bottom.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default a new figure is made.
    with_stats : bool, default=False
        Whether to show each node's gain and cover.
    tree_idx : int, default=0
        The tree's position among all the model's trees.
    **kwargs
        Passed to `to_graphviz`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes with the picture.
    """
    with needs("Plotting"):
        from matplotlib.image import imread

    graph = to_graphviz(
        booster,
        fmap=fmap,
        num_trees=num_trees,
        rankdir=rankdir,
        with_stats=with_stats,
        tree_idx=tree_idx,
        **kwargs,
    )
    picture = imread(io.BytesIO(graph.pipe(format="png")))
    ax = _new_axes() if ax is None else ax
    ax.imshow(picture)
    ax.axis("off")
    return ax
