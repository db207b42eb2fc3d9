"""What a device task has besides the CPU's kernel language: its block, shared memory and atomics.

A task must work with any power of two from `FEWEST_THREADS` threads a block.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hornbeam.runtime.kernels import inline, intrinsic
from hornbeam.runtime.spans import Span
from hornbeam.runtime.vectors import Vector, maximum

FEWEST_THREADS = 8
_FOLDERS = 16  # the threads that do the first step of a reduction


@intrinsic
def barrier() -> None:
    """Wait for every thread of the block, and see what they have written."""


@intrinsic
def n_threads() -> int:
    """The number of threads in a block."""


@intrinsic
def n_blocks() -> int:
    """The number of blocks in the launch."""


@intrinsic
def shared(dtype: type) -> Span:
    """The block's shared memory, uninitialised, as a span of `dtype`."""


@intrinsic
def add_to(span: Span, index: int, value: int) -> int:
    """Add `value` to `span[index]` atomically, and return the old value. It orders no other access."""


@intrinsic
def raise_to(span: Span, index: int, value: int) -> int:
    """As `add_to`, but keeps the larger."""


@intrinsic
def lower_to(span: Span, index: int, value: int) -> int:
    """As `add_to`, but keeps the smaller."""


@intrinsic
def or_into(span: Span, index: int, value: int) -> int:
    """As `add_to`, but sets the bits of `value`."""


@intrinsic
def add_at_bytes(span: Span, offsets: Vector, amount: int) -> Vector:
    """`add_to` at each of a vector of offsets in bytes, which spares scaling them. Gives the old values."""


@intrinsic
def load_aligned(span: Span, index: int, lanes: int) -> Vector:
    """`load` in one access. The address must be a multiple of the vector's size."""


@intrinsic
def store_aligned(span: Span, index: int, vector: Vector) -> None:
    """`store` in one access. The address must be a multiple of the vector's size."""


@intrinsic
def read_record(span: Span, index: int) -> Any:
    """A copy of a 16-byte record, in one access rather than one for each field. Do not return it."""


@inline
def first_item(block: int, thread: int) -> int:
    """With `item_stride`, shares items among all the threads so that neighbours read neighbours."""
    return block * n_threads() + thread


@inline
def item_stride() -> int:
    return n_blocks() * n_threads()


@inline
def _add(first: Any, second: Any) -> Any:
    return first + second


@inline
def _larger(first: Any, second: Any) -> Any:
    return maximum(first, second)


def _reduction(combine: Callable[[Any, Any], Any]) -> Any:
    @inline
    def reduce_block(scratch: Any, thread: int, value: Any) -> Any:
        """Every thread calls this and gets the result. `scratch` is shared, with room for each's value."""
        folders = min(n_threads() // 2, _FOLDERS)
        scratch[thread] = value
        barrier()
        if thread < folders:
            for turn in range(1, n_threads() // folders):
                value = combine(value, scratch[turn * folders + thread])
            scratch[thread] = value
        barrier()
        value = scratch[0]
        for other in range(1, folders):
            value = combine(value, scratch[other])
        barrier()
        return value

    return reduce_block


block_sum = _reduction(_add)
block_max = _reduction(_larger)


@inline
def clear_shared(span: Any, thread: int) -> None:
    for index in range(thread, len(span), n_threads()):
        span[index] = np.int32(0)
    barrier()
