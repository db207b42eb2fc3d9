"""Gradient-based row sampling: rows are kept in proportion to their gradients, and reweighted to match."""

import numpy as np

from hornbeam.runtime.spans import F32

_HESSIAN_SHARE = np.float32(0.1)


def sampling_chances(gradients: F32, share: float) -> F32:
    """`min(1, size / threshold)` for each row, with the threshold that keeps about `share` of them."""
    squares = (
        gradients[..., 0].astype(np.float64) ** 2 + _HESSIAN_SHARE * gradients[..., 1].astype(np.float64) ** 2
    )
    sizes = np.sqrt(squares.sum(axis=0)).astype(np.float32)
    wanted, ascending = int(len(sizes) * share), np.sort(sizes)
    if wanted == 0:
        return np.zeros_like(sizes)
    # With the k largest rows certain, the others share what is left. The first k that is consistent is right.
    n_certain = np.arange(wanted)
    thresholds = np.cumsum(ascending, dtype=np.float64)[: -wanted - 1 : -1] / (wanted - n_certain)
    threshold = thresholds[np.argmax(ascending[: -wanted - 1 : -1] <= thresholds)]
    if not threshold > 0:
        return (sizes > 0).astype(np.float32)
    return np.minimum(sizes / np.float32(threshold), np.float32(1))


def reweighted(gradients: F32, chances: F32) -> F32:
    return np.divide(gradients, np.where(chances > 0, chances, 1)[:, None], dtype=np.float32)
