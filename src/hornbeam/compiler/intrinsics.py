"""The lowering of `runtime/intrinsics.py`."""

from typing import Any

from llvmlite import ir
from numba import types

from hornbeam.compiler.lowering import lowers
from hornbeam.compiler.spans import element_pointer, int64
from hornbeam.compiler.vectors import call_llvm, int32
from hornbeam.runtime import intrinsics
from hornbeam.runtime.processor import CPU_LEVEL, IS_X86


@lowers(intrinsics.atomic_read)
def _lower_atomic_read(typing: Any, span: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(element_pointer(context, builder, *args), "acquire", 8)

    return types.int64(span, types.int64), generate


@lowers(intrinsics.atomic_write)
def _lower_atomic_write(typing: Any, span: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], element_pointer(context, builder, *args[:2]), "release", 8)

    return types.void(span, types.int64, types.int64), generate


@lowers(intrinsics.atomic_add)
def _lower_atomic_add(typing: Any, span: Any, index: Any, amount: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", element_pointer(context, builder, *args[:2]), args[2], "acq_rel")

    return types.int64(span, types.int64, types.int64), generate


@lowers(intrinsics.compare_and_swap)
def _lower_compare_and_swap(typing: Any, span: Any, index: Any, expected: Any, value: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = element_pointer(context, builder, *args[:2])
        return builder.extract_value(builder.cmpxchg(pointer, args[2], args[3], "acq_rel", "acquire"), 1)

    return types.boolean(span, types.int64, types.int64, types.int64), generate


@lowers(intrinsics.prefetch)
def _lower_prefetch(typing: Any, span: Any, index: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.gep(builder.extract_value(args[0], 0), [args[1]])
        pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, int32(0), int32(2), int32(1)])

    return types.void(span, types.int64), generate


@lowers(intrinsics.pause)
def _lower_pause(typing: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if IS_X86:
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
        elif CPU_LEVEL == "neon":  # most Arm cores ignore `yield`, but `isb` stalls as x86's `pause` does
            call_llvm(builder, "llvm.aarch64.isb", ir.VoidType(), [int32(15)])

    return types.void(), generate


@lowers(intrinsics.read_clock)
def _lower_read_clock(typing: Any) -> Any:
    return types.int64(), lambda context, builder, *_: call_llvm(builder, "llvm.readcyclecounter", int64, [])


@lowers(intrinsics.count_ones)
def _lower_count_ones(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@lowers(intrinsics.lowest_bit)
def _lower_lowest_bit(typing: Any, bits: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@lowers(intrinsics.bit_length)
def _lower_bit_length(typing: Any, value: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(int64(64), builder.ctlz(args[0], ir.IntType(1)(0)))

    return types.int64(types.int64), generate


@lowers(intrinsics.call_address)
def _lower_call_address(typing: Any, address: Any, arguments: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [int64] * len(arguments))
        values = [builder.extract_value(args[1], position) for position in range(len(arguments))]
        builder.call(builder.inttoptr(args[0], function_type.as_pointer()), values)

    return types.void(types.int64, types.Tuple([types.int64] * len(arguments))), generate
