"""Table look-ups and compression across a vector's lanes."""

from hornbeam.runtime.kernels import intrinsic
from hornbeam.runtime.processor import REGISTER_BYTES as REGISTER_BYTES
from hornbeam.runtime.spans import I32, Span
from hornbeam.runtime.vectors import Vector

TABLE_PADDING = 16  # `look_up` may read this many words even from a shorter table


@intrinsic
def look_up(table: I32, start: int, bits: int, indices: Vector) -> Vector:
    """`table[start + indices]` for int32 indices below `2**bits`, which is at most 256."""


@intrinsic
def pick_bytes(table: I32, start: int, indices: Vector) -> Vector:
    """For byte indices below 16, the bytes of the four words from `table[start]` on."""


@intrinsic
def gather(table: Span, indices: Span, start: int, lanes: int) -> Vector:
    """`table[indices[start : start + lanes]]`, by plain loads: gather instructions are no faster."""


@intrinsic
def eight_from(span: Span, start: int) -> tuple[int, ...]:
    """`span[start : start + 8]` as a tuple, for a loop that stores at each of these integers.

    With Spectre v4's mitigation on, a load waits until the addresses of all earlier stores are known. Loading
    eight at once waits only once.
    """


@intrinsic
def store_chosen(span: Span, index: int, vector: Vector, mask: Vector) -> None:
    """Write the chosen 32-bit lanes from `index` on. The rest of a vector's length is overwritten."""


@intrinsic
def gather_columns(table: Span, indices: Span, start: int) -> tuple[Vector, ...]:
    """Eight vectors of 32-bit lanes, of which number `k` is `table[indices[start : start + 8] + k]`.

    It reads eight runs of eight values and transposes them, which is quicker than a `gather` for each.
    """
