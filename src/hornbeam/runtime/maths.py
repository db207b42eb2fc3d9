"""Elementary functions for kernels, on float32 or float64, scalars or vectors.

They use only correctly rounded arithmetic, so the bits are the same on every CPU and in every lane. The error
is a few units in the last place.
"""

from collections.abc import Callable, Sequence

from hornbeam.runtime.kernels import inline, intrinsic
from hornbeam.runtime.vectors import Vector


@intrinsic
def exp(x: Vector) -> Vector:
    """`e ** x`, or zero where that is below four times the smallest normal number."""


@intrinsic
def expm1(x: Vector) -> Vector:
    """`exp(x) - 1`, accurate near zero."""


@intrinsic
def log(x: Vector) -> Vector:
    """The natural logarithm."""


@intrinsic
def log1p(x: Vector) -> Vector:
    """`log(1 + x)`, accurate near zero."""


@intrinsic
def sigmoid(x: Vector) -> Vector:
    """`1 / (1 + exp(-x))`."""


@intrinsic
def softplus(x: Vector) -> Vector:
    """`log(1 + exp(x))`, without overflow."""


@intrinsic
def tanh(x: Vector) -> Vector:
    """The hyperbolic tangent."""


@intrinsic
def horner(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """The polynomial's value at `x`, by Horner's rule. The constant term comes first."""


def polynomial(coefficients: Sequence[float]) -> Callable[[Vector], Vector]:
    """`horner` with these coefficients, as a kernel."""
    terms = tuple(map(float, coefficients))

    @inline
    def evaluate(x: Vector) -> Vector:
        return horner(x, terms)

    return evaluate
