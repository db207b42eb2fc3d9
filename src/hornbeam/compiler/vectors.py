"""The Numba type of vectors, their operators, and the lowering of `runtime/vectors.py`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from hornbeam.compiler.lowering import lowers, widened
from hornbeam.compiler.spans import element_pointer, int64
from hornbeam.runtime import vectors
from hornbeam.runtime.processor import CPU_LEVEL

int32 = ir.IntType(32)
_LACKS_INT64_TO_FLOAT = CPU_LEVEL in ("baseline", "avx2")


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"vector({dtype}, {lanes})")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _element(value_type: Any) -> Any:
    return value_type.dtype if isinstance(value_type, VectorType) else types.unliteral(value_type)


def _like(value_type: Any, dtype: Any) -> Any:
    return VectorType(dtype, value_type.lanes) if isinstance(value_type, VectorType) else dtype


def _common_type(typing: Any, left: Any, right: Any) -> Any:
    found = {each for each in (left, right) if isinstance(each, VectorType)}
    if not found:
        return typing.unify_types(_element(left), _element(right))
    return found.pop() if len(found) == 1 else None


def shuffle_lanes(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    """Pick lanes by constant number from `first` followed by `second`."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(int32, len(order)), list(order)))


def coerce(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Cast a scalar to the type `target`, repeating it if that is a vector. A vector stays as it is."""
    if isinstance(source, VectorType):
        return value
    value = context.cast(builder, value, source, _element(target))
    if not isinstance(target, VectorType):
        return value
    single = builder.insert_element(ir.Constant(context.get_value_type(target), None), value, int32(0))
    return shuffle_lanes(builder, single, single, [0] * target.lanes)


def _suffix(llvm_type: Any) -> str:
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return llvm_type.intrinsic_name


def call_llvm(builder: Any, name: str, result: Any, args: Sequence[Any]) -> Any:
    """Call the LLVM function `name`, in which `{}` stands for the first argument's type."""
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    full_name = name.format(_suffix(args[0].type)) if "{}" in name else name
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), args)


def _compare(builder: Any, symbol: str, dtype: Any, left: Any, right: Any) -> Any:
    if isinstance(dtype, types.Float):
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, left, right)
    return (builder.icmp_signed if getattr(dtype, "signed", False) else builder.icmp_unsigned)(
        symbol, left, right
    )


def _define_operator(function: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    @type_callable(function)
    def type_operator(typing: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            if not isinstance(left, VectorType) and not isinstance(right, VectorType):
                return None
            common = _common_type(typing, left, right)
            return _like(common, types.boolean) if gives_mask and common else common

        return typer

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def lower_operator(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        common = _common_type(context.typing_context, *signature.args)
        left, right = (
            coerce(context, builder, *each, common) for each in zip(args, signature.args, strict=True)
        )
        return emit(builder, common.dtype, left, right)


def _define_arithmetic(name: str, for_floats: str, for_signed: str, for_unsigned: str) -> None:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        for_integers = for_signed if getattr(dtype, "signed", False) else for_unsigned
        return getattr(builder, for_floats if isinstance(dtype, types.Float) else for_integers)(left, right)

    _define_operator(getattr(operator, f"__{name}__"), emit)
    _define_operator(getattr(operator, f"__i{name}__"), emit)


def _define_comparison(function: Any, symbol: str) -> None:
    _define_operator(
        function, lambda builder, *operands: _compare(builder, symbol, *operands), gives_mask=True
    )


def _define_unary(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda typing: lambda value: value if isinstance(value, VectorType) else None)
    lower_builtin(function, VectorType)(
        lambda context, builder, signature, args: emit(builder, signature.args[0].dtype, args[0])
    )


def _negate(builder: Any, dtype: Any, value: Any) -> Any:
    return builder.fneg(value) if isinstance(dtype, types.Float) else builder.neg(value)


def _magnitude(builder: Any, dtype: Any, value: Any) -> Any:
    if isinstance(dtype, types.Float):
        return call_llvm(builder, "llvm.fabs.{}", value.type, [value])
    return call_llvm(builder, "llvm.abs.{}", value.type, [value, ir.IntType(1)(0)])


_define_arithmetic("add", "fadd", "add", "add")
_define_arithmetic("sub", "fsub", "sub", "sub")
_define_arithmetic("mul", "fmul", "mul", "mul")
_define_arithmetic("truediv", "fdiv", "", "")
_define_arithmetic("and", "", "and_", "and_")
_define_arithmetic("or", "", "or_", "or_")
_define_arithmetic("xor", "", "xor", "xor")
_define_arithmetic("lshift", "", "shl", "shl")
_define_arithmetic("rshift", "", "ashr", "lshr")
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_comparison(getattr(operator, _name), _symbol)
_define_unary(operator.neg, _negate)
_define_unary(abs, _magnitude)
_define_unary(operator.invert, lambda builder, dtype, value: builder.not_(value))


@type_callable(operator.getitem)
def _type_lane(typing: Any) -> Any:
    return lambda vector, lane: widened(vector.dtype) if isinstance(vector, VectorType) else None


@lower_builtin(operator.getitem, VectorType, types.Integer)
def _lane(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return context.cast(
        builder, builder.extract_element(*args), signature.args[0].dtype, signature.return_type
    )


def vector_pointer(context: Any, builder: Any, span: Any, index: Any, vector: VectorType) -> Any:
    """The address of a vector's worth of a span."""
    pointer = element_pointer(context, builder, span, index, int64(vector.lanes))
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _alignment(vector: VectorType) -> int:
    return vector.dtype.bitwidth // 8


@lowers(vectors.load, prefer_literal=True)
def _lower_load(typing: Any, span: Any, index: Any, lanes: Any) -> Any:
    vector = VectorType(span.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            vector_pointer(context, builder, args[0], args[1], vector), align=_alignment(vector)
        )

    return vector(span, types.int64, lanes), generate


@lowers(vectors.store)
def _lower_store(typing: Any, span: Any, index: Any, vector: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], vector_pointer(context, builder, args[0], args[1], vector), align=_alignment(vector)
        )

    return (types.void(span, types.int64, vector), generate) if vector.dtype == span.dtype else None


@lowers(vectors.splat, prefer_literal=True)
def _lower_splat(typing: Any, value: Any, lanes: Any) -> Any:
    vector = VectorType(_element(value), lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return coerce(context, builder, args[0], value, vector)

    return vector(value, lanes), generate


@lowers(vectors.lane_numbers, prefer_literal=True)
def _lower_lane_numbers(typing: Any, lanes: Any) -> Any:
    vector = VectorType(types.int64, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), list(range(vector.lanes)))

    return vector(lanes), generate


@lowers(vectors.where)
def _lower_where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    result = _common_type(typing, chosen, otherwise)
    if isinstance(mask, VectorType):
        result = _like(mask, _element(result))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = coerce(context, builder, args[1], chosen, result)
        return builder.select(args[0], first, coerce(context, builder, args[2], otherwise, result))

    return result(_like(mask, types.boolean), chosen, otherwise), generate


def _pick(typing: Any, symbol: str, first: Any, second: Any) -> Any:
    result = _common_type(typing, first, second)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left = coerce(context, builder, args[0], first, result)
        right = coerce(context, builder, args[1], second, result)
        return builder.select(_compare(builder, symbol, _element(result), left, right), left, right)

    return result(first, second), generate


@lowers(vectors.maximum)
def _lower_maximum(typing: Any, first: Any, second: Any) -> Any:
    return _pick(typing, ">", first, second)


@lowers(vectors.minimum)
def _lower_minimum(typing: Any, first: Any, second: Any) -> Any:
    return _pick(typing, "<", first, second)


def _conversion(source: Any, target: Any) -> str:
    grows = getattr(target, "bitwidth", 1) > getattr(source, "bitwidth", 1)
    signed = getattr(source, "signed", False)
    if isinstance(source, types.Float):
        return ("fpext" if grows else "fptrunc") if isinstance(target, types.Float) else "fptosi"
    if isinstance(target, types.Float):
        return "sitofp" if signed else "uitofp"
    return ("sext" if signed else "zext") if grows else "trunc"


def _integers_to_doubles(builder: Any, integers: Any) -> Any:
    """Each half of an int64 is planted in the mantissa of a power of two. Only their final sum rounds."""
    words, doubles = integers.type, ir.VectorType(ir.DoubleType(), integers.type.count)
    low = builder.or_(builder.and_(integers, words(0xFFFFFFFF)), words((1023 + 52) << 52))
    high = builder.xor(builder.lshr(integers, words(32)), words((1023 + 84) << 52 | 1 << 31))
    excess = doubles(2.0**84 + 2.0**63 + 2.0**52)
    return builder.fadd(builder.fsub(builder.bitcast(high, doubles), excess), builder.bitcast(low, doubles))


@lowers(vectors.convert)
def _lower_convert(typing: Any, value: Any, dtype: Any) -> Any:
    result = _like(value, dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_to_double = (_element(value), _element(result)) == (types.int64, types.float64)
        if is_to_double and isinstance(value, VectorType) and _LACKS_INT64_TO_FLOAT:
            return _integers_to_doubles(builder, args[0])
        cast = getattr(builder, _conversion(_element(value), _element(result)))
        return cast(args[0], context.get_value_type(result))

    return result(value, dtype), generate


@lowers(vectors.reinterpret)
def _lower_reinterpret(typing: Any, value: Any, dtype: Any) -> Any:
    result = dtype.instance_type
    if isinstance(value, VectorType):
        result = VectorType(result, value.lanes * value.dtype.bitwidth // result.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(value, dtype), generate


def _elementwise(name: str, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, name, args[0].type, args)

    return value(value), generate


@lowers(vectors.rint)
def _lower_rint(typing: Any, value: Any) -> Any:
    return _elementwise("llvm.rint.{}", value)


@lowers(vectors.sqrt)
def _lower_sqrt(typing: Any, value: Any) -> Any:
    return _elementwise("llvm.sqrt.{}", value)


def _reduction(vector: VectorType, for_floats: str, for_signed: str, for_unsigned: str) -> Any:
    for_integers = for_signed if getattr(vector.dtype, "signed", False) else for_unsigned
    name = "llvm.vector.reduce." + (for_floats if isinstance(vector.dtype, types.Float) else for_integers)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = args[0].type.element
        if name.endswith("fadd"):
            total = call_llvm(builder, f"{name}.{_suffix(args[0].type)}", element, [element(0), args[0]])
        else:
            total = call_llvm(builder, name + ".{}", element, args)
        return context.cast(builder, total, vector.dtype, signature.return_type)

    return widened(vector.dtype)(vector), generate


@lowers(vectors.sum_lanes)
def _lower_sum_lanes(typing: Any, vector: Any) -> Any:
    return _reduction(vector, "fadd", "add", "add")


@lowers(vectors.max_lane)
def _lower_max_lane(typing: Any, vector: Any) -> Any:
    return _reduction(vector, "fmax", "smax", "umax")


@lowers(vectors.min_lane)
def _lower_min_lane(typing: Any, vector: Any) -> Any:
    return _reduction(vector, "fmin", "smin", "umin")


@lowers(vectors.mask_to_bits)
def _lower_mask_to_bits(typing: Any, mask: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), int64)

    return types.int64(mask), generate


@lowers(vectors.bits_to_mask, prefer_literal=True)
def _lower_bits_to_mask(typing: Any, bits: Any, lanes: Any) -> Any:
    mask = VectorType(types.boolean, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], ir.IntType(mask.lanes)), context.get_value_type(mask))

    return mask(types.int64, lanes), generate


@lowers(vectors.repeat, prefer_literal=True)
def _lower_repeat(typing: Any, vector: Any, times: Any) -> Any:
    order = list(range(vector.lanes)) * times.literal_value

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle_lanes(builder, args[0], args[0], order)

    return VectorType(vector.dtype, len(order))(vector, times), generate


@lowers(vectors.zip_lanes)
def _lower_zip_lanes(typing: Any, first: Any, second: Any) -> Any:
    order = [lane + side for lane in range(first.lanes) for side in (0, first.lanes)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle_lanes(builder, args[0], args[1], order)

    return VectorType(first.dtype, 2 * first.lanes)(first, first), generate


@lowers(vectors.unzip_lanes)
def _lower_unzip_lanes(typing: Any, vector: Any) -> Any:
    halves = types.UniTuple(VectorType(vector.dtype, vector.lanes // 2), 2)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [shuffle_lanes(builder, args[0], args[0], range(side, vector.lanes, 2)) for side in (0, 1)]
        return context.make_tuple(builder, halves, parts)

    return halves(vector), generate
