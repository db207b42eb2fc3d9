"""What a store is asked to grow."""

from typing import NamedTuple

from hornbeam.errors import XGBoostError
from hornbeam.runtime.spans import F32


class TreeOrder(NamedTuple):
    gradients: F32  # outputs by rows by (g, h)
    gradient_start: int  # the tree's first output in `gradients`
    first_output: int  # and in the margins
    name: tuple[int, ...]  # keys its random draws
    share: float  # of the rows to sample
    chances: F32 | None  # each row's own, in place of `share`


def not_finite() -> XGBoostError:
    return XGBoostError(
        "A gradient or Hessian is NaN or too large for float32. Check the objective, the scale of the "
        "labels and weights, and the learning rate."
    )
