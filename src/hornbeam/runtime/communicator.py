"""The processes that hold a table's rows between them.

Each runs the same code on its own rows. Wherever that code needs a fact about all the rows, it computes its
part and asks its peers to combine the parts. Every peer must ask the same things in the same order, also one
without rows, so a branch around a question may depend only on answers. What is combined is exact in any
order, which is why the answers do not depend on how the rows were divided.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.spans import U32

Value = TypeVar("Value")
Combine = Callable[[Any, Any], Any]  # it changes neither argument


@dataclass(frozen=True, eq=False)
class Communicator:
    """False for a process that holds every row itself, whose own parts are the answers."""

    exchange: Callable[[Any, Combine], Any] | None = None
    row_numbers: U32 | None = None  # of this process's rows, in the whole table
    total_rows: int = 0

    def __bool__(self) -> bool:
        return self.exchange is not None

    def reduce(self, value: Value, combine: Combine) -> Value:
        """Combine every peer's value, in the order of the peers. All of them get the result."""
        return value if self.exchange is None else self.exchange(value, combine)

    def sum(self, value: Value) -> Value:
        return self.reduce(value, operator.add)

    def max(self, value: Value) -> Value:
        return self.reduce(value, np.maximum)

    def min(self, value: Value) -> Value:
        return self.reduce(value, np.minimum)

    def union(self, value: Value) -> Value:
        """Of truth values, flags or sets."""
        return self.reduce(value, operator.or_)

    def gather(self, value: Value) -> list[Value]:
        return self.sum([value])

    def count_rows(self, n_own: int) -> int:
        """The rows of the whole table, given this process's. This asks no peer."""
        return self.total_rows if self else n_own

    def every(self, step: int) -> slice | NDArray[np.bool_]:
        """An index of the own rows whose numbers are multiples of `step`."""
        return slice(None, None, step) if self.row_numbers is None else self.row_numbers % step == 0


ALONE = Communicator()
