"""Reading and checking targets, for objectives and metrics alike. Errors name `needed_by`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.objectives.sums import total
from hornbeam.runtime.spans import F32

_TINY_LABEL = 0.01


def label_columns(targets: Targets, needed_by: str) -> F32:
    if targets.labels is None and targets.total_rows == 0:
        return np.zeros((1, 0), np.float32)
    if targets.labels is None or targets.labels.shape[1:] != (targets.n_rows,):
        raise XGBoostError(
            f"Invalid shape of labels: {needed_by} needs a `label` for each of {targets.n_rows} rows."
        )
    return targets.labels


def single_label(targets: Targets, needed_by: str) -> F32:
    labels = label_columns(targets, needed_by)
    if len(labels) != 1:
        raise XGBoostError(
            f"Invalid shape of labels: multi-output is not supported by {needed_by}, "
            f"but `label` has {len(labels)} columns."
        )
    return labels[0]


def require_labels(labels: F32, valid: NDArray[np.bool_], rule: str, needed_by: str) -> None:
    if not valid.all():
        raise XGBoostError(f"label must be {rule} for {needed_by}, but one is {labels[~valid][0]:g}.")


def class_labels(targets: Targets, n_classes: int, needed_by: str) -> F32:
    labels = single_label(targets, needed_by)
    valid = (labels >= 0) & (labels < n_classes) & (labels == np.floor(labels))
    require_labels(
        labels, valid, f"in [0, num_class), as discrete values, with num_class={n_classes},", needed_by
    )
    return labels


def row_weights(targets: Targets) -> F32 | None:
    """A weight for each row. A query's weight goes to all its rows."""
    weights, starts = targets.weights, targets.query_starts
    is_per_query = weights is not None and starts is not None and len(weights) == len(starts) - 1
    if weights is None or (len(weights) == targets.n_rows and not is_per_query):
        return weights
    targets.check_sizes()
    return targets.row_weights()


def tiny_label_unit(targets: Targets) -> float:
    """The mean positive label of the smallest column if that is tiny, or else 1. Rare events are not tiny."""
    columns, communicator = () if targets.labels is None else targets.labels, targets.communicator
    # Checking the largest first spares ordinary labels the sum.
    small = [column for column in columns if 0 < communicator.max(column.max(initial=0)) < 1]
    unit = min(
        (total(column, None, communicator) / communicator.sum(np.count_nonzero(column)) for column in small),
        default=1.0,
    )
    return unit if 0 < unit < _TINY_LABEL else 1.0


def require_all_rows(targets: Targets, needed_by: str, reason: str) -> None:
    if targets.communicator:
        raise XGBoostError(
            f"{needed_by} needs every row in one process, so it cannot run on a cluster: {reason}."
        )


def require_shape(array: NDArray[Any], shape: tuple[int, ...], what: str, needed_by: str) -> None:
    """Kernels do not check bounds, so every array passes through this first."""
    if array.shape != shape:
        raise XGBoostError(f"Invalid shape of {what} for {needed_by}: expected {shape}, got {array.shape}.")
