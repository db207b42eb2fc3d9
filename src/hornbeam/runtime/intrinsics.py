"""Single machine operations for kernels: atomics, prefetching, bit counts, a clock and indirect calls."""

from hornbeam.runtime.kernels import intrinsic
from hornbeam.runtime.processor import IS_X86
from hornbeam.runtime.spans import I64, Span

TENTH_OF_A_SECOND = 1 << (28 if IS_X86 else 23)  # very roughly, in ticks of `read_clock`


@intrinsic
def atomic_read(span: I64, index: int) -> int:
    """`span[index]`, with acquire ordering."""


@intrinsic
def atomic_write(span: I64, index: int, value: int) -> None:
    """Set `span[index]`, with release ordering."""


@intrinsic
def atomic_add(span: I64, index: int, amount: int) -> int:
    """Add to `span[index]` and return its old value."""


@intrinsic
def compare_and_swap(span: I64, index: int, expected: int, value: int) -> bool:
    """Write `value` if `span[index]` is `expected`, and say whether it was."""


@intrinsic
def prefetch(span: Span, index: int) -> None:
    """Start fetching `span[index]` into the second-level cache. Any index is safe."""


@intrinsic
def pause() -> None:
    """Tell the core that this is a waiting loop."""


@intrinsic
def read_clock() -> int:
    """The processor's tick counter. Only ratios of its differences mean anything."""


@intrinsic
def count_ones(bits: int) -> int:
    """The number of set bits."""


@intrinsic
def lowest_bit(bits: int) -> int:
    """The position of the lowest set bit, or 64."""


@intrinsic
def bit_length(value: int) -> int:
    """As `int.bit_length`, for values that are not negative."""


@intrinsic
def call_address(address: int, arguments: tuple[int, ...]) -> None:
    """Call the C function at `address` with a tuple of integers."""
