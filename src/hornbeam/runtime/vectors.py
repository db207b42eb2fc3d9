"""SIMD vectors for kernels. One source serves AVX-512, AVX2 and NEON.

Vectors take Python's arithmetic, bitwise and comparison operators, and `vector[lane]`. A scalar operand is
cast to the vector's element type and repeated. Comparisons give masks. The functions below that say so also
take scalars, so that a formula can be written once for both. Lane counts must be compile-time constants.
"""

from typing import Any

from hornbeam.runtime.kernels import intrinsic
from hornbeam.runtime.spans import Span

Vector = Any  # for annotations in kernels


@intrinsic
def load(span: Span, index: int, lanes: int) -> Vector:
    """`span[index : index + lanes]` as a vector."""


@intrinsic
def store(span: Span, index: int, vector: Vector) -> None:
    """Write a vector to `span`, from `index` on."""


@intrinsic
def splat(value: float, lanes: int) -> Vector:
    """A vector that holds `value` in every lane."""


@intrinsic
def lane_numbers(lanes: int) -> Vector:
    """The int64 vector 0, 1, 2, ..."""


@intrinsic
def where(mask: Vector, chosen: Vector, otherwise: Vector) -> Vector:
    """`chosen if mask else otherwise`, lane by lane and without a branch. Also for scalars."""


@intrinsic
def maximum(first: Vector, second: Vector) -> Vector:
    """The larger, or `second` if either is NaN. Also for scalars, where it compiles faster than `max`."""


@intrinsic
def minimum(first: Vector, second: Vector) -> Vector:
    """The smaller, or `second` if either is NaN. Also for scalars, where it compiles faster than `min`."""


@intrinsic
def convert(value: Vector, dtype: type) -> Vector:
    """Cast each lane to `dtype`, a class such as `np.float64`. Also for scalars."""


@intrinsic
def reinterpret(value: Vector, dtype: type) -> Vector:
    """The same bits as `dtype`; a vector's lane count follows. Also for scalars of equal width."""


@intrinsic
def rint(value: Vector) -> Vector:
    """Round floats to whole numbers, ties to even. Also for scalars."""


@intrinsic
def sqrt(value: Vector) -> Vector:
    """The correctly rounded square root. Also for scalars."""


@intrinsic
def sum_lanes(vector: Vector) -> float:
    """The sum of the lanes, taken in order."""


@intrinsic
def max_lane(vector: Vector) -> float:
    """The largest lane."""


@intrinsic
def min_lane(vector: Vector) -> float:
    """The smallest lane."""


@intrinsic
def mask_to_bits(mask: Vector) -> int:
    """An integer whose bit i is lane i of the mask."""


@intrinsic
def bits_to_mask(bits: int, lanes: int) -> Vector:
    """A mask whose lane i is bit i of the integer."""


@intrinsic
def repeat(vector: Vector, times: int) -> Vector:
    """So many copies of a vector, end to end."""


@intrinsic
def zip_lanes(first: Vector, second: Vector) -> Vector:
    """`first[0], second[0], first[1], second[1], ...` as one vector."""


@intrinsic
def unzip_lanes(vector: Vector) -> tuple[Vector, Vector]:
    """The even lanes and the odd lanes, as two vectors."""
