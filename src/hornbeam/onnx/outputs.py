"""The end of a graph: link functions and class labels. Margins are float64, rows by outputs."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.errors import XGBoostError
from hornbeam.objectives import Objective
from hornbeam.objectives.binary import Hinge
from hornbeam.objectives.imported import AverageProbability
from hornbeam.objectives.links import EPSILON, Link, Log, Logit
from hornbeam.objectives.multiclass import Softmax, Softprob
from hornbeam.objectives.quantiles import Expectile, Quantile
from hornbeam.onnx.graph import Tensor, side_by_side


def _argmax(values: Tensor) -> Tensor:
    """One column. The first of equal values wins."""
    return values.apply("ArgMax", dtype=np.int64, axis=1)


def _sorted(margins: Tensor, width: int) -> Tensor:
    """A spare row comes first, because older releases of ONNX Runtime crash when they sort no rows."""
    graph = margins.graph
    padded = graph.constant(np.zeros((1, width))).apply("Concat", margins, axis=0)
    ordered = graph.add(
        "TopK", [padded, graph.constant([width], np.int64)], np.float64, n_outputs=2, largest=0
    )
    return ordered.apply("Slice", graph.constant([1], np.int64), graph.constant([2**63 - 1], np.int64))


def _expectiles(margins: Tensor, width: int) -> Tensor:
    gaps = margins.apply("Max", 0.0) + ((-abs(margins)).apply("Exp") + 1).apply("Log") + EPSILON
    steps = margins.where(margins.graph.constant(np.arange(width) == 0), gaps)
    return steps.apply("CumSum", margins.graph.constant(1, np.int64))


# By the link's class, a function of the margins and their width.
_LINKS: dict[type[Link], Callable[[Tensor, int], Tensor]] = {
    Link: lambda margins, _: margins,
    Log: lambda margins, _: margins.apply("Exp"),
    # ONNX Runtime's `Sigmoid` loses the digits of small probabilities.
    Logit: lambda margins, _: 1 / ((-margins).apply("Exp") + 1),
    type(Softprob.link): lambda margins, _: margins.apply("Softmax", axis=1),
    type(Hinge.link): lambda margins, _: (margins > 0).cast(np.float64),
    type(AverageProbability.link): lambda margins, _: margins.apply("Clip", 0.0, 1.0),
    type(Expectile.link): _expectiles,
}


def _unknown_link(objective: Objective) -> XGBoostError:
    return XGBoostError(
        f"This model cannot be exported to ONNX: its objective, {objective.name}, has a link function of its "
        "own. Pass `output_margin=True`, and apply the link to the graph's output."
    )


def _linked(objective: Objective, link: Link, margins: Tensor, width: int) -> Tensor:
    if type(link) not in _LINKS:
        raise _unknown_link(objective)
    return _LINKS[type(link)](margins, width)


def predictions(objective: Objective, margins: Tensor, width: int) -> tuple[Tensor, int]:
    """What `objective.transform` gives, and its width."""
    if type(objective).transform is Softmax.transform:
        return _argmax(margins.cast(np.float32)), 1
    if type(objective).transform is not Objective.transform:
        raise _unknown_link(objective)
    if type(objective) is Quantile:
        return _sorted(margins, width) if width > 1 else margins, width
    return _linked(objective, objective.link, margins, width), width


def probabilities(objective: Objective, margins: Tensor, width: int) -> Tensor:
    return _linked(objective, objective.probability_link, margins, width)


def of_each_class(probabilities: Tensor, width: int, n_classes: int) -> tuple[Tensor, int]:
    """What `predict_proba` makes of the outputs' probabilities, and its width."""
    if n_classes == 1:
        return (probabilities.columns([0]) > -1).cast(probabilities.dtype), 1
    return (probabilities, width) if width > 1 else (side_by_side([1 - probabilities, probabilities]), 2)


def labels(probabilities: Tensor, is_exclusive: bool, classes: NDArray[Any]) -> Tensor:
    """The most probable class or, unless the outputs exclude each other, a class for each."""
    positions = _argmax(probabilities) if is_exclusive else (probabilities > 0.5).cast(np.int64)
    return (positions if len(classes) > 1 else positions * 0).take_from(classes)


def as_tensor_labels(classes: NDArray[Any]) -> NDArray[Any]:
    """The labels in a type that ONNX has. Dates become ISO 8601 text."""
    if classes.dtype.kind == "O" and not all(
        isinstance(each, str | bytes | datetime.date) for each in classes
    ):
        classes = np.array(classes.tolist())
    if classes.dtype.kind in "bfiu":
        return classes
    texts = np.datetime_as_string(classes).tolist() if classes.dtype.kind == "M" else map(_as_text, classes)
    return np.array(list(texts), object)


def _as_text(label: Any) -> str:
    if isinstance(label, datetime.date):
        return label.isoformat()
    if isinstance(label, str):
        return str.__str__(label)
    try:
        return bytes.decode(label)
    except (TypeError, UnicodeDecodeError):
        raise XGBoostError(
            f"This model cannot be exported to ONNX, which has no type for the class label {label!r}. Train "
            "on labels that are text, numbers, booleans or dates."
        ) from None
