"""Single machine operations that Numba lacks: atomics, prefetching, bit counts, a clock, indirect calls."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hornbeam.runtime.spans import element_pointer, int64
from hornbeam.runtime.vectors import call_llvm, int32

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
TENTH_OF_A_SECOND = 1 << (28 if _IS_X86 else 23)  # very roughly, in ticks of `read_clock`


@intrinsic
def atomic_read(typing: Any, span: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(element_pointer(context, builder, *args), "acquire", 8)

    return types.int64(span, types.int64), generate


@intrinsic
def atomic_write(typing: Any, span: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], element_pointer(context, builder, *args[:2]), "release", 8)

    return types.void(span, types.int64, types.int64), generate


@intrinsic
def atomic_add(typing: Any, span: Any, index: Any, amount: Any) -> Any:
    """Add to `span[index]` and return its old value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", element_pointer(context, builder, *args[:2]), args[2], "acq_rel")

    return types.int64(span, types.int64, types.int64), generate


@intrinsic
def compare_and_swap(typing: Any, span: Any, index: Any, expected: Any, value: Any) -> Any:
    """Write `value` if `span[index]` is `expected`, and say whether it was."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = element_pointer(context, builder, *args[:2])
        return builder.extract_value(builder.cmpxchg(pointer, args[2], args[3], "acq_rel", "acquire"), 1)

    return types.boolean(span, types.int64, types.int64, types.int64), generate


@intrinsic
def prefetch(typing: Any, span: Any, index: Any) -> Any:
    """Start fetching `span[index]` into the second-level cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.gep(builder.extract_value(args[0], 0), [args[1]])
        pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, int32(0), int32(2), int32(1)])

    return types.void(span, types.int64), generate


@intrinsic
def pause(typing: Any) -> Any:
    """Tell the core that this is a waiting loop."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if _IS_X86:
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])

    return types.void(), generate


@intrinsic
def read_clock(typing: Any) -> Any:
    """The processor's tick counter. Only ratios of its differences mean anything."""
    return types.int64(), lambda context, builder, *_: call_llvm(builder, "llvm.readcyclecounter", int64, [])


@intrinsic
def count_ones(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit, or 64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def bit_length(typing: Any, value: Any) -> Any:
    """As `int.bit_length`, for values that are not negative."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(int64(64), builder.ctlz(args[0], ir.IntType(1)(0)))

    return types.int64(types.int64), generate


@intrinsic
def call_address(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of integers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [int64] * len(arguments))
        values = [builder.extract_value(args[1], position) for position in range(len(arguments))]
        builder.call(builder.inttoptr(args[0], function_type.as_pointer()), values)

    return types.void(types.int64, types.Tuple([types.int64] * len(arguments))), generate
