"""Leaf weights and split scores, for scalars and vectors alike.

`g` and `h` are sums of gradients and Hessians. A split's gain is its children's score less its parent's.
"""

from typing import Any

from hornbeam.runtime.kernels import inline
from hornbeam.runtime.vectors import maximum, minimum, where

# The L2 and L1 penalties and the largest step, which is infinite when there is no limit.
Penalty = tuple[float, float, float]


@inline
def leaf_weight(g: Any, h: Any, penalty: Penalty) -> Any:
    l2, l1, max_step = penalty
    size = minimum(maximum(abs(g) - l1, 0.0) / (h + l2), max_step)
    return where(h > 0.0, where(g > 0.0, -size, size), 0.0)


@inline
def score_at(weight: Any, g: Any, h: Any, penalty: Penalty) -> Any:
    """Twice the fall in the loss when a leaf takes this weight."""
    l2, l1, _ = penalty
    return -(2.0 * g * weight + (h + l2) * weight * weight + 2.0 * l1 * abs(weight))


@inline
def score_numerator(g: Any, h: Any, penalty: Penalty) -> Any:
    """`score_at` the leaf's own weight, times `h + l2`. With only an L2 penalty it is `g * g`."""
    l2, l1, max_step = penalty
    shrunk = maximum(abs(g) - l1, 0.0)
    beyond_step = maximum(shrunk - max_step * (h + l2), 0.0)
    return shrunk * shrunk - beyond_step * beyond_step


@inline
def pair_score(left_numerator: Any, left_h: Any, right_numerator: Any, right_h: Any, l2: float) -> Any:
    """Two leaves' scores for one division. It is symmetric to the last bit, so mirrored splits tie."""
    left, right = left_h + l2, right_h + l2
    return (left_numerator * right + right_numerator * left) / (left * right)
