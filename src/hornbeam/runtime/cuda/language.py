"""What a device task has besides the CPU's kernel language: its block, shared memory and atomics.

The `hornbeam_*` functions are defined by whatever runs the task: as instructions on a GPU, and as calls into
the simulator without one. A task must work with any power of two from `FEWEST_THREADS` threads a block.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hornbeam.runtime.kernels import inline
from hornbeam.runtime.spans import SpanType, element_pointer, int64, make_span, widened
from hornbeam.runtime.vectors import VectorType, int32, maximum, vector_pointer

FEWEST_THREADS = 8
_FOLDERS = 16  # the threads that do the first step of a reduction


def _call(builder: Any, name: str, result: Any, attribute: str = "readnone") -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, []), f"hornbeam_{name}")
    function.attributes.add(attribute)
    return builder.call(function, [])


@intrinsic
def barrier(typing: Any) -> Any:
    """Wait for every thread of the block, and see what they have written."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _call(builder, "barrier", ir.VoidType(), "convergent")

    return types.void(), generate


@intrinsic
def n_threads(typing: Any) -> Any:
    """In a block."""
    return types.int64(), lambda context, builder, *_: _call(builder, "n_threads", int64)


@intrinsic
def n_blocks(typing: Any) -> Any:
    return types.int64(), lambda context, builder, *_: _call(builder, "n_blocks", int64)


@intrinsic
def shared(typing: Any, dtype: Any) -> Any:
    """The block's shared memory, uninitialised, as a span of `dtype`."""
    result = SpanType(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(result.dtype)
        start = builder.bitcast(_call(builder, "shared", ir.IntType(8).as_pointer()), element.as_pointer())
        length = builder.udiv(_call(builder, "shared_bytes", int64), int64(context.get_abi_sizeof(element)))
        return make_span(builder, start, length)

    return result(dtype), generate


def _atomic(for_signed: str, for_unsigned: str) -> Any:
    def define(typing: Any, span: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = element_pointer(context, builder, *args[:2])
            old = builder.atomic_rmw(
                for_signed if span.dtype.signed else for_unsigned, pointer, args[2], "monotonic"
            )
            return context.cast(builder, old, span.dtype, signature.return_type)

        return widened(span.dtype)(span, types.int64, span.dtype), generate

    return intrinsic(define)


# Each changes `span[index]` and returns its old value. They order no other access.
add_to = _atomic("add", "add")
raise_to = _atomic("max", "umax")
lower_to = _atomic("min", "umin")
or_into = _atomic("or", "or")


@intrinsic
def add_at_bytes(typing: Any, span: Any, offsets: Any, amount: Any) -> Any:
    """`add_to` at each of a vector of offsets in bytes, which spares scaling them. Gives the old values."""
    result = VectorType(span.dtype, offsets.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        olds = ir.Constant(context.get_value_type(result), None)
        for lane in map(int32, range(result.lanes)):
            start = builder.extract_value(args[0], 0)
            pointer = builder.gep(
                start, [builder.extract_element(args[1], lane)], True, source_etype=ir.IntType(8)
            )
            pointer = builder.bitcast(pointer, start.type)
            olds = builder.insert_element(
                olds, builder.atomic_rmw("add", pointer, args[2], "monotonic"), lane
            )
        return olds

    return result(span, offsets, span.dtype), generate


@intrinsic(prefer_literal=True)
def load_aligned(typing: Any, span: Any, index: Any, lanes: Any) -> Any:
    """`load` in one access. The address must be a multiple of the vector's size."""
    vector = VectorType(span.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(vector_pointer(context, builder, args[0], args[1], vector))

    return vector(span, types.int64, lanes), generate


@intrinsic
def store_aligned(typing: Any, span: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], vector_pointer(context, builder, args[0], args[1], vector))

    return (types.void(span, types.int64, vector), generate) if vector.dtype == span.dtype else None


@intrinsic
def read_record(typing: Any, span: Any, index: Any) -> Any:
    """A copy of a 16-byte record, in one access rather than one for each field. Do not return it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole, source = ir.VectorType(int32, 4), element_pointer(context, builder, *args)
        copy = cgutils.alloca_once(builder, whole)
        builder.store(builder.load(builder.bitcast(source, whole.as_pointer())), copy)
        return builder.bitcast(copy, source.type)

    return (span.dtype(span, types.int64), generate) if span.dtype.size == 16 else None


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
