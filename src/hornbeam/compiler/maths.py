"""The lowering of `runtime/maths.py`.

Each formula runs once at compile time, on values whose operators emit LLVM IR. That is much quicker than
compiling it as a kernel.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hornbeam.compiler.lowering import lowers
from hornbeam.compiler.vectors import VectorType, coerce
from hornbeam.runtime import maths
from hornbeam.runtime.kernels import Intrinsic


@dataclass(frozen=True)
class _Format:
    width: int
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int
    ln2_high: float  # so few bits that its product with any exponent is exact
    ln2_low: float


_SINGLE = _Format(32, 23, 127, 7, 4, 0.693359375, -2.1219444005469057e-4)
_DOUBLE = _Format(64, 52, 1023, 13, 10, 0.6931471803691238, 1.9082149292705877e-10)
_FORMATS = {types.float32: _SINGLE, types.float64: _DOUBLE}


def _operator(for_floats: str, for_integers: str = "", reflected: bool = False) -> Any:
    def emit(self: "_Value", other: Any) -> "_Value":
        operands = (self.llvm, self.like(other).llvm)
        instruction = getattr(self.builder, for_integers if self.is_integer else for_floats)
        return self.wrap(instruction(*(operands[::-1] if reflected else operands)))

    return emit


@dataclass(frozen=True)
class _Value:
    """An LLVM scalar or vector with Python's operators. Numbers take the type of the other operand."""

    builder: Any
    llvm: Any
    format: _Format

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("fdiv"), _operator("fdiv", reflected=True)
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr")

    @property
    def is_integer(self) -> bool:
        return isinstance(getattr(self.llvm.type, "element", self.llvm.type), ir.IntType)

    def wrap(self, llvm: Any) -> Self:
        return type(self)(self.builder, llvm, self.format)

    def like(self, other: Any) -> Any:
        if isinstance(other, _Value):
            return other
        number, llvm_type = other if self.is_integer else float(other), self.llvm.type
        is_vector = isinstance(llvm_type, ir.VectorType)
        return self.wrap(ir.Constant(llvm_type, [number] * llvm_type.count if is_vector else number))

    def cast(self, instruction: str, element: Any) -> Self:
        lanes = getattr(self.llvm.type, "count", None)
        target = ir.VectorType(element, lanes) if lanes else element
        return self.wrap(getattr(self.builder, instruction)(self.llvm, target))

    def bits(self) -> Self:
        return self.cast("bitcast", ir.IntType(self.format.width))

    def as_float(self, instruction: str = "bitcast") -> Self:
        return self.cast(instruction, ir.FloatType() if self.format is _SINGLE else ir.DoubleType())

    def pick(self, symbol: str, bound: Any, chosen: Any, otherwise: Any) -> Self:
        """`chosen if self <symbol> bound else otherwise`; NaN gives `otherwise`."""
        holds = self.builder.fcmp_ordered(symbol, self.llvm, self.like(bound).llvm)
        return self.wrap(self.builder.select(holds, self.like(chosen).llvm, self.like(otherwise).llvm))

    def __abs__(self) -> Self:
        return self.pick("<", 0, 0 - self, self)


def _horner(x: _Value, coefficients: Sequence[float | _Value]) -> _Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _split_exp(x: _Value) -> tuple[_Value, _Value, float]:
    """`half` and `excess` with exp(x) = half * (2 + excess), and the lowest x for which that holds.

    `half` is a power of two; the other factor of two lets results reach the top of the range.
    """
    form = x.format
    lowest, highest = (2 - form.bias) * math.log(2), (form.bias + 1.25) * math.log(2)
    x = x.pick(">", highest, highest, x.pick("<", lowest, lowest, x))
    rounder = 1.5 * 2.0**form.mantissa  # adding it leaves the nearest integer in the low bits
    shifted = x * (1 / math.log(2)) + rounder
    exponent = shifted - rounder
    rest = x - exponent * form.ln2_high - exponent * form.ln2_low
    excess = rest * _horner(rest, [2 / math.factorial(power + 1) for power in range(form.exp_terms)])
    return ((shifted.bits() + (form.bias - 1)) << form.mantissa).as_float(), excess, lowest


def _exp(x: _Value) -> _Value:
    half, excess, lowest = _split_exp(x)
    return x.pick("<", lowest, 0, half * (2 + excess))  # subnormal numbers are slow on many CPUs


def _expm1(x: _Value) -> _Value:
    half, excess, _ = _split_exp(x)
    return 2 * (0.5 * half * excess + (half - 0.5))


def _log(x: _Value) -> _Value:
    form = x.format
    smallest = 2.0 ** (1 - form.bias)
    bits = x.pick("<", smallest, x * 2.0**form.mantissa, x).bits()
    power = (bits - x.like(math.sqrt(0.5)).bits()) >> form.mantissa
    rest = (bits - (power << form.mantissa)).as_float() - 1
    exponent = power.cast("trunc", ir.IntType(32)).as_float("sitofp")
    exponent = x.pick("<", smallest, exponent - form.mantissa, exponent)
    # log(1 + rest) = 2 atanh(ratio), and 2 ratio = rest - ratio * rest
    ratio = rest / (2 + rest)
    square = ratio * ratio
    series = square * _horner(square, [2 / (2 * term + 3) for term in range(form.log_terms)])
    result = exponent * form.ln2_high + (rest - (ratio * (rest - series) - exponent * form.ln2_low))
    return x.pick(">", 0, x.pick("<", math.inf, result, x), x.pick("==", 0, -math.inf, math.nan))


def _log1p(x: _Value) -> _Value:
    rounded = 1 + x
    correction = (x - (rounded - 1)) / rounded
    return _log(rounded) + abs(correction).pick("<", 1, correction, 0)


def _sigmoid(x: _Value) -> _Value:
    return 1 / (1 + _exp(0 - x))


def _softplus(x: _Value) -> _Value:
    return x.pick("<", 0, 0, x) + _log1p(_exp(0 - abs(x)))


def _tanh(x: _Value) -> _Value:
    shrunk = _expm1(-2 * abs(x))
    negative = shrunk / (2 + shrunk)
    return x.pick("<", 0, negative, 0 - negative)


def _format_of(value: Any) -> _Format | None:
    return _FORMATS.get(value.dtype if isinstance(value, VectorType) else value)


def _lower_formula(declared: Intrinsic, formula: Callable[[_Value], _Value]) -> None:
    @lowers(declared)
    def define(typing: Any, value: Any) -> Any:
        if (form := _format_of(value)) is None:
            return None
        return value(value), lambda context, builder, _, args: formula(_Value(builder, args[0], form)).llvm


_lower_formula(maths.exp, _exp)
_lower_formula(maths.expm1, _expm1)
_lower_formula(maths.log, _log)
_lower_formula(maths.log1p, _log1p)
_lower_formula(maths.sigmoid, _sigmoid)
_lower_formula(maths.softplus, _softplus)
_lower_formula(maths.tanh, _tanh)


@lowers(maths.horner)
def _lower_horner(typing: Any, value: Any, coefficients: Any) -> Any:
    if (form := _format_of(value)) is None:
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = _Value(builder, args[0], form)
        scalars = cgutils.unpack_tuple(builder, args[1])
        terms = [x.wrap(coerce(context, builder, each, coefficients.dtype, value)) for each in scalars]
        return _horner(x, terms).llvm

    return value(value, coefficients), generate
