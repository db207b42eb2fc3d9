"""Gradients that the caller computes."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F32, aligned_zeros

CustomMetric = Callable[[Any, Any], Any]
Score = tuple[str, str, Any]  # data name, metric name, and a value or, in `cv`, (mean, deviation)


@dataclass(frozen=True, eq=False)
class Gradients:
    """Each is outputs by rows by (gradient, Hessian)."""

    pairs: F32
    for_splits: F32 | None = None  # other outputs, which choose the splits of vector-leaf trees


def read_pairs(grad: Any, hess: Any, n_rows: int, n_outputs: int | None) -> F32:
    """Checked pairs from two arrays of rows by outputs. With `n_outputs` None, there may be any number."""
    parts = {"grad": np.asarray(grad), "hess": np.asarray(hess)}
    n_outputs = n_outputs or max(parts["grad"].size // n_rows if n_rows else parts["grad"].shape[-1], 1)
    pairs = aligned_zeros(n_outputs * n_rows * 2, np.float32).reshape(n_outputs, n_rows, 2)
    for position, (name, part) in enumerate(parts.items()):
        if part.size != n_rows * n_outputs or (part.shape[:1] != (n_rows,) and part.size not in part.shape):
            raise XGBoostError(
                f"Mismatched size between the gradient and training data: {name} has the shape {part.shape}, "
                f"but the model needs {(n_rows, n_outputs)}, rows by outputs."
            )
        if n_outputs > 1 and part.shape[0] != n_rows:
            message = (
                f"The shape of the gradient and hessian should be (n_samples, n_targets): {name} is flat."
            )
            warnings.warn(message, FutureWarning, stacklevel=4)
        with np.errstate(over="ignore"):
            pairs[..., position] = part.reshape(n_rows, n_outputs).T
    if not (np.isfinite(pairs.min(initial=0)) and np.isfinite(pairs.max(initial=0))):
        raise XGBoostError(
            "The custom objective's grad or hess holds NaN, infinity or a value beyond float32."
        )
    return pairs


def custom_scores(metric: CustomMetric, predictions: Any, matrix: Any) -> list[tuple[str, float]]:
    result = metric(predictions, matrix)
    try:
        return [
            (str(name), float(value)) for name, value in (result if isinstance(result, list) else [result])
        ]
    except (TypeError, ValueError):
        raise TypeError(
            f"A custom metric must return (name, value) or a list of such pairs, not {result!r}."
        ) from None
