"""The Numba type of spans, and the lowering of `runtime/spans.py`."""

import operator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from hornbeam.compiler.lowering import lowers, widened
from hornbeam.runtime import spans

int64 = ir.IntType(64)


class SpanType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        label = f"record{dtype._code}" if isinstance(dtype, types.Record) else dtype
        super().__init__(f"span({label})")


@register_model(SpanType)
class SpanModel(models.StructModel):
    def __init__(self, manager: Any, span_type: SpanType) -> None:
        members = [("data", types.CPointer(span_type.dtype)), ("length", types.int64)]
        super().__init__(manager, span_type, members)


def make_span(builder: Any, pointer: Any, length: Any) -> Any:
    return cgutils.pack_struct(builder, [pointer, length])


def element_pointer(context: Any, builder: Any, span: Any, index: Any, count: Any = None) -> Any:
    """The address of `count` elements (by default one) from `index` on."""
    if config.BOUNDSCHECK:
        length = builder.extract_value(span, 1)
        end = builder.add(index, int64(1) if count is None else count)
        outside = builder.or_(builder.icmp_unsigned(">", end, length), builder.icmp_unsigned(">", index, end))
        with builder.if_then(outside, likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("span index out of range",))
    return builder.gep(builder.extract_value(span, 0), [index], inbounds=True)


@type_callable(len)
def _type_length(context: Any) -> Any:
    return lambda span: types.int64 if isinstance(span, SpanType) else None


@lower_builtin(len, SpanType)
def _length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)


@type_callable(operator.getitem)
def _type_read(context: Any) -> Any:
    def typer(span: Any, index: Any) -> Any:
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return widened(span.dtype)(span, types.int64)
        if isinstance(span, SpanType) and isinstance(index, types.SliceType) and not index.has_step:
            return span(span, types.slice2_type)
        return None

    return typer


@lower_builtin(operator.getitem, SpanType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    dtype = signature.args[0].dtype
    value = context.unpack_value(builder, dtype, element_pointer(context, builder, *args))
    return context.cast(builder, value, dtype, signature.return_type)


@lower_builtin(operator.getitem, SpanType, types.SliceType)
def _slice(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span, bounds = args
    start, stop = builder.extract_value(bounds, 0), builder.extract_value(bounds, 1)
    is_open = builder.icmp_signed("==", stop, int64(2**63 - 1))
    length = builder.sub(builder.select(is_open, builder.extract_value(span, 1), stop), start)
    return make_span(builder, element_pointer(context, builder, span, start, length), length)


@type_callable(operator.setitem)
def _type_write(context: Any) -> Any:
    def typer(span: Any, index: Any, value: Any) -> Any:
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return types.void(span, types.int64, span.dtype)
        return None

    return typer


@lower_builtin(operator.setitem, SpanType, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span, index, value = args
    context.pack_value(builder, signature.args[2], value, element_pointer(context, builder, span, index))
    return context.get_dummy_value()


@lowers(spans.view)
def _lower_view(typing: Any, span: Any, dtype: Any) -> Any:
    result = SpanType(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old, new = (context.get_data_type(each.dtype) for each in (span, result))
        size = builder.mul(builder.extract_value(args[0], 1), int64(context.get_abi_sizeof(old)))
        pointer = builder.bitcast(builder.extract_value(args[0], 0), new.as_pointer())
        return make_span(builder, pointer, builder.udiv(size, int64(context.get_abi_sizeof(new))))

    return result(span, dtype), generate


def _byte_size(context: Any, builder: Any, span_type: SpanType, length: Any) -> Any:
    return builder.mul(length, int64(context.get_abi_sizeof(context.get_data_type(span_type.dtype))))


@lowers(spans.clear)
def _lower_clear(typing: Any, span: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        size = _byte_size(context, builder, span, builder.extract_value(args[0], 1))
        cgutils.memset(builder, builder.extract_value(args[0], 0), size, 0)

    return types.void(span), generate


@lowers(spans.copy)
def _lower_copy(typing: Any, source: Any, target: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        length = builder.extract_value(args[0], 1)
        destination = element_pointer(context, builder, args[1], int64(0), length)
        size = _byte_size(context, builder, source, length)
        cgutils.raw_memmove(builder, destination, builder.extract_value(args[0], 0), size, 1)

    return (types.void(source, target), generate) if source == target else None


@lowers(spans.part)
def _lower_part(typing: Any, span: Any, index: Any, size: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.mul(args[1], args[2])
        return make_span(builder, element_pointer(context, builder, args[0], start, args[2]), args[2])

    return span(span, types.int64, types.int64), generate
