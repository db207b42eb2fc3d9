"""Gradient-based row sampling: rows are kept in proportion to their gradients, and reweighted to match.

This is minimal variance sampling: Ibragimov and Gusev (2019), "Minimal Variance Sampling in Stochastic
Gradient Boosting".
"""

import math

import numpy as np

from hornbeam.data.meta_info import whole_scale, whole_weights
from hornbeam.data.table import starts_of
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.spans import F32

_HESSIAN_WEIGHT = np.float32(0.1)


def _threshold(sizes: F32, wanted: int, communicator: Communicator) -> float:
    """The gradient size above which a row is always kept, such that `wanted` rows are kept on average."""
    if math.isnan(scale := whole_scale(sizes, communicator)):
        return 0.0  # the back end refuses such gradients
    ascending = whole_weights(np.sort(sizes), scale)
    running, n_shared, n_certain = starts_of(ascending), len(sizes), -1
    while True:  # every pass lowers the threshold, until it makes no more rows certain
        rest, found = communicator.sum(np.array([running[n_shared], len(sizes) - n_shared])).tolist()
        if found == n_certain:
            return rest / (wanted - n_certain) / scale
        n_shared, n_certain = int(np.searchsorted(ascending, rest // (wanted - found), side="right")), found


def sampling_probabilities(gradients: F32, subsample: float, communicator: Communicator = ALONE) -> F32:
    """`min(1, size / threshold)` for each row, with the threshold that keeps about `subsample` of them."""
    squares = (
        gradients[..., 0].astype(np.float64) ** 2
        + _HESSIAN_WEIGHT * gradients[..., 1].astype(np.float64) ** 2
    )
    sizes = np.sqrt(squares.sum(axis=0)).astype(np.float32)
    wanted = int(communicator.count_rows(len(sizes)) * subsample)
    if wanted == 0:
        return np.zeros_like(sizes)
    threshold = _threshold(sizes, wanted, communicator)
    if not threshold > 0:
        return (sizes > 0).astype(np.float32)
    return np.minimum(sizes / np.float32(threshold), np.float32(1))


def reweighted(gradients: F32, probabilities: F32) -> F32:
    return np.divide(gradients, np.where(probabilities > 0, probabilities, 1)[:, None], dtype=np.float32)
