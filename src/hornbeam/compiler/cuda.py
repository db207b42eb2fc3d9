"""The lowering of `runtime/cuda/language.py`.

The `hornbeam_*` functions are defined by whatever runs the task: `ptx.py` for a GPU, or `simulator.py`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hornbeam.compiler.lowering import lowers, widened
from hornbeam.compiler.spans import SpanType, element_pointer, int64, make_span
from hornbeam.compiler.vectors import VectorType, int32, vector_pointer
from hornbeam.runtime.cuda import language
from hornbeam.runtime.kernels import Intrinsic


def _call(builder: Any, name: str, result: Any, attribute: str = "readnone") -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, []), f"hornbeam_{name}")
    function.attributes.add(attribute)
    return builder.call(function, [])


@lowers(language.barrier)
def _lower_barrier(typing: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _call(builder, "barrier", ir.VoidType(), "convergent")

    return types.void(), generate


@lowers(language.n_threads)
def _lower_n_threads(typing: Any) -> Any:
    return types.int64(), lambda context, builder, *_: _call(builder, "n_threads", int64)


@lowers(language.n_blocks)
def _lower_n_blocks(typing: Any) -> Any:
    return types.int64(), lambda context, builder, *_: _call(builder, "n_blocks", int64)


@lowers(language.shared)
def _lower_shared(typing: Any, dtype: Any) -> Any:
    result = SpanType(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(result.dtype)
        start = builder.bitcast(_call(builder, "shared", ir.IntType(8).as_pointer()), element.as_pointer())
        length = builder.udiv(_call(builder, "shared_bytes", int64), int64(context.get_abi_sizeof(element)))
        return make_span(builder, start, length)

    return result(dtype), generate


def _lower_atomic(declared: Intrinsic, for_signed: str, for_unsigned: str) -> None:
    @lowers(declared)
    def define(typing: Any, span: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = element_pointer(context, builder, *args[:2])
            old = builder.atomic_rmw(
                for_signed if span.dtype.signed else for_unsigned, pointer, args[2], "monotonic"
            )
            return context.cast(builder, old, span.dtype, signature.return_type)

        return widened(span.dtype)(span, types.int64, span.dtype), generate


_lower_atomic(language.add_to, "add", "add")
_lower_atomic(language.raise_to, "max", "umax")
_lower_atomic(language.lower_to, "min", "umin")
_lower_atomic(language.or_into, "or", "or")


@lowers(language.add_at_bytes)
def _lower_add_at_bytes(typing: Any, span: Any, offsets: Any, amount: Any) -> Any:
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


@lowers(language.load_aligned, prefer_literal=True)
def _lower_load_aligned(typing: Any, span: Any, index: Any, lanes: Any) -> Any:
    vector = VectorType(span.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(vector_pointer(context, builder, args[0], args[1], vector))

    return vector(span, types.int64, lanes), generate


@lowers(language.store_aligned)
def _lower_store_aligned(typing: Any, span: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], vector_pointer(context, builder, args[0], args[1], vector))

    return (types.void(span, types.int64, vector), generate) if vector.dtype == span.dtype else None


@lowers(language.read_record)
def _lower_read_record(typing: Any, span: Any, index: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole, source = ir.VectorType(int32, 4), element_pointer(context, builder, *args)
        copy = cgutils.alloca_once(builder, whole)
        builder.store(builder.load(builder.bitcast(source, whole.as_pointer())), copy)
        return builder.bitcast(copy, source.type)

    return (span.dtype(span, types.int64), generate) if span.dtype.size == 16 else None
