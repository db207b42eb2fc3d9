"""Allreduce among the workers that hold a table's rows between them.

Each worker runs the same code on its own rows. Where that code needs a fact about all the rows, it computes
its part and has the communicator combine the parts. Every worker, even one without rows, must make the same
calls in the same order, so a branch around a call may depend only on the results of earlier ones. What is
combined is exact in any order, which is why results do not depend on how the rows were divided.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.spans import U32

Value = TypeVar("Value")
Combine = Callable[[Any, Any], Any]  # it must change neither argument


@dataclass(frozen=True, eq=False)
class Communicator:
    """It is false in a process that holds all the rows, which has nothing to combine."""

    exchange: Callable[[Any, Combine], Any] | None = None
    row_numbers: U32 | None = None  # of this process's rows, in the whole table
    total_rows: int = 0

    def __bool__(self) -> bool:
        return self.exchange is not None

    def reduce(self, value: Value, combine: Combine) -> Value:
        """Combine every worker's value, in the order of their ranks. All of them get the result."""
        return value if self.exchange is None else self.exchange(value, combine)

    def sum(self, value: Value) -> Value:
        return self.reduce(value, operator.add)

    def max(self, value: Value) -> Value:
        return self.reduce(value, np.maximum)

    def min(self, value: Value) -> Value:
        return self.reduce(value, np.minimum)

    def union(self, value: Value) -> Value:
        """Combine truth values, flags or sets with `|`."""
        return self.reduce(value, operator.or_)

    def gather(self, value: Value) -> list[Value]:
        return self.sum([value])

    def count_rows(self, n_own: int) -> int:
        """The rows of the whole table, given this process's. This sends no message."""
        return self.total_rows if self else n_own

    def every(self, step: int) -> slice | NDArray[np.bool_]:
        """An index of this process's rows whose numbers are multiples of `step`."""
        return slice(None, None, step) if self.row_numbers is None else self.row_numbers % step == 0


ALONE = Communicator()
