"""The shapes that predictors take and give. Kernels trust these checks."""

import numpy as np

from hornbeam.data.table import Table
from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F32


def check_width(table: Table, n_features: int) -> int:
    """Return the number of rows."""
    if table.n_columns != n_features:
        raise XGBoostError(f"Feature shape mismatch, expected: {n_features}, got {table.n_columns}.")
    return table.n_rows


def check_background(background: Table, n_features: int) -> None:
    if not check_width(background, n_features):
        raise XGBoostError("X_background must have at least one row.")


def check_margins(margins: F32, n_rows: int, n_outputs: int) -> None:
    if margins.shape != (n_rows, n_outputs) or margins.dtype != np.float32 or not margins.flags.writeable:
        raise XGBoostError(
            f"margins must be writable float32 of shape {(n_rows, n_outputs)}, "
            f"not {margins.dtype} of shape {margins.shape}."
        )


def on_diagonal(contributions: F32) -> F32:
    """Interaction matrices for contributions that do not interact."""
    size = contributions.shape[-1]
    matrices = np.zeros((*contributions.shape, size), np.float32)
    matrices[..., range(size), range(size)] = contributions
    return matrices
