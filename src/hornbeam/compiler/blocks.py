"""The lowering of `objectives/blocks.py`."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hornbeam.compiler.lowering import lowers
from hornbeam.compiler.spans import SpanType, element_pointer, int64, make_span
from hornbeam.compiler.vectors import VectorType, call_llvm, int32, shuffle_lanes
from hornbeam.objectives import blocks
from hornbeam.objectives.blocks import BLOCK_ROWS, LANES


def _access(
    context: Any, builder: Any, args: Any, vector: Any, whole: Callable[..., Any], partial: Callable[..., Any]
) -> None:
    """Emit `whole(pointer)` where the span holds a full vector from the index on, else `partial`."""
    span, index = args[:2]
    lanes = int64(vector.count)
    left = builder.sub(builder.extract_value(span, 1), index)
    pointer = builder.bitcast(element_pointer(context, builder, span, index), vector.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", left, lanes), likely=True) as (full, short):
        with full:
            whole(pointer)
        with short:
            numbers = ir.Constant(ir.VectorType(int32, vector.count), list(range(vector.count)))
            limit = builder.insert_element(numbers, builder.trunc(left, int32), int32(0))
            limits = shuffle_lanes(builder, limit, limit, [0] * vector.count)
            partial(pointer, builder.icmp_signed("<", numbers, limits))


@lowers(blocks.load_rows)
def _lower_load_rows(typing: Any, span: Any, index: Any) -> Any:
    result = VectorType(span.dtype, LANES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(result)
        slot = cgutils.alloca_once(builder, vector)
        name = f"llvm.masked.load.v{LANES}{vector.element.intrinsic_name}.p0"

        def load_masked(pointer: Any, mask: Any) -> None:
            builder.store(call_llvm(builder, name, vector, [pointer, int32(1), mask, vector(None)]), slot)

        def load_whole(pointer: Any) -> None:
            builder.store(builder.load(pointer, align=1), slot)

        _access(context, builder, args, vector, load_whole, load_masked)
        return builder.load(slot)

    return result(span, types.int64), generate


@lowers(blocks.store_rows)
def _lower_store_rows(typing: Any, span: Any, index: Any, values: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def store_masked(pointer: Any, mask: Any) -> None:
            call_llvm(builder, "llvm.masked.store.{}.p0", ir.VoidType(), [args[2], pointer, int32(1), mask])

        def store_whole(pointer: Any) -> None:
            builder.store(args[2], pointer, align=1)

        _access(context, builder, args, args[2].type, store_whole, store_masked)

    return (types.void(span, types.int64, values), generate) if values.dtype == span.dtype else None


@lowers(blocks.block_of)
def _lower_block_of(typing: Any, span: Any, offset: Any, n_rows: Any, block: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.mul(args[3], int64(BLOCK_ROWS))
        left = builder.sub(args[2], start)
        length = builder.select(builder.icmp_signed("<", left, int64(BLOCK_ROWS)), left, int64(BLOCK_ROWS))
        is_empty = builder.icmp_signed("==", builder.extract_value(args[0], 1), int64(0))
        start, length = (builder.select(is_empty, int64(0), n) for n in (builder.add(args[1], start), length))
        return make_span(builder, element_pointer(context, builder, args[0], start, length), length)

    return span(span, types.int64, types.int64, types.int64), generate


@lowers(blocks.block_scratch)
def _lower_block_scratch(typing: Any, dtype: Any) -> Any:
    result = SpanType(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            memory = builder.alloca(context.get_data_type(result.dtype), BLOCK_ROWS)
            memory.align = 64
        return make_span(builder, memory, int64(BLOCK_ROWS))

    return result(dtype), generate
