"""How losses walk over rows: a block to each task index, and a vector of rows at each step.

The last, short vector of a block goes through the same instructions as the others, with zeros in the spare
lanes. So a row's result does not depend on where it lies.
"""

from hornbeam.runtime.kernels import intrinsic
from hornbeam.runtime.spans import Span
from hornbeam.runtime.vectors import Vector

LANES = 16
BLOCK_ROWS = 4096


def count_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK_ROWS)


@intrinsic
def load_rows(span: Span, index: int) -> Vector:
    """The vector at `index`, which must be inside the span. Lanes past the span's end are zero."""


@intrinsic
def store_rows(span: Span, index: int, values: Vector) -> None:
    """Write as much of the vector as fits from `index` on, which must be inside the span."""


@intrinsic
def block_of(span: Span, offset: int, n_rows: int, block: int) -> Span:
    """One block of the `n_rows` values that start at `offset`. An empty span stays empty."""


@intrinsic
def block_scratch(dtype: type) -> Span:
    """An uninitialised span of `BLOCK_ROWS` values on the stack of the calling kernel."""
