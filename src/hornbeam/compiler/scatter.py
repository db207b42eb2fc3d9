"""The lowering of `backends/cpu/scatter.py`: the passes that fill histograms.

A pass is unrolled over its slots, so there is a variant for each number of them. Each variant is a function
of its own, because inlined they compete for registers.

A row's codes are read while the row before is added. Otherwise each load would follow stores whose addresses
are still unknown, which is ten times slower with Spectre v4's mitigation on.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hornbeam.backends.cpu import scatter
from hornbeam.backends.cpu.scatter import (
    AHEAD,
    ASSORTED,
    CELLS,
    COUNT,
    FACTORS,
    KIND,
    MASKS,
    MOST_ASSORTED,
    MOST_NEIGHBOURS,
    MOST_ROUNDED,
    NEIGHBOURS,
    OFFSET,
    PICKS,
    WINDOW,
)
from hornbeam.compiler.lookups import shuffle_bytes
from hornbeam.compiler.lowering import lowers
from hornbeam.compiler.spans import int64
from hornbeam.compiler.vectors import call_llvm, int32, shuffle_lanes
from hornbeam.runtime.kernels import Intrinsic
from hornbeam.runtime.processor import CPU_LEVEL, IS_X86
from hornbeam.tree.layout import LANES

_ROTATES = CPU_LEVEL in ("avx2", "avx512")  # which can rotate into another register
_byte = ir.IntType(8)
_places = ir.VectorType(ir.IntType(16), MOST_ASSORTED)
_halves, _floats = ir.VectorType(int32, 4), ir.VectorType(ir.FloatType(), 4)  # only two lanes are used
_outcome = ir.LiteralStructType([int64] * 3)
_VARIANTS = [
    *((NEIGHBOURS, count) for count in (*range(1, LANES), *range(LANES, MOST_NEIGHBOURS + 1, LANES))),
    *((ASSORTED, count) for count in range(1, MOST_ASSORTED + 1)),
]


def _read(builder: Any, array: Any, index: Any, as_type: Any = None) -> Any:
    place = builder.gep(array, [index])
    return builder.load(builder.bitcast(place, as_type.as_pointer()) if as_type else place, align=1)


def _field(builder: Any, words: list[Any], position: int, bits: int, factor: int = 1) -> Any:
    """One of the unsigned integers that are packed in `words`, times a power of two."""
    word, shift = divmod(position * bits, 64)
    mask = (1 << bits) - 1
    if shift == 0 or not _ROTATES:
        return builder.mul(builder.and_(builder.lshr(words[word], int64(shift)), int64(mask)), int64(factor))
    operands = [words[word], words[word], int64(shift - (factor.bit_length() - 1))]
    rotated = call_llvm(builder, "llvm.fshr.{}", int64, operands)
    # The empty statement keeps LLVM from turning the rotation back into a copy and a shift.
    rotated = builder.asm(ir.FunctionType(int64, [int64]), "", "=r,0", [rotated], side_effect=False)
    return builder.and_(rotated, int64(mask * factor))


class _Neighbours:
    """Emits the code that reads a row into words, and that finds a slot's cell from those."""

    def __init__(self, builder: Any, count: int, plan: Any, cells: Any) -> None:
        self._builder, self._read_type = builder, ir.IntType(8 << (min(count, LANES) - 1).bit_length())
        groups = range(-(-count // LANES))
        self._cells = [builder.gep(cells, [_read(builder, plan, int64(CELLS + each))]) for each in groups]

    def read(self, row: Any) -> list[Any]:
        builder, starts = self._builder, range(0, LANES * len(self._cells), LANES)
        return [builder.zext(_read(builder, row, int64(each), self._read_type), int64) for each in starts]

    def cell(self, words: list[Any], slot: int) -> Any:
        builder, (group, lane) = self._builder, divmod(slot, LANES)
        first = builder.gep(self._cells[group], [_field(builder, words, slot, 8, LANES)])
        return builder.gep(first, [int64(lane)])


class _Assorted:
    """As `_Neighbours`, but one shuffle turns the row's bytes into cell numbers."""

    def __init__(self, builder: Any, count: int, plan: Any, cells: Any) -> None:
        self._builder, self._cells, self._n_words = builder, cells, -(-count // 4)
        self._picks = _read(builder, plan, int64(PICKS), ir.VectorType(_byte, WINDOW))
        self._masks, self._factors, self._firsts = (
            _read(builder, plan, int64(each), _places) for each in (MASKS, FACTORS, CELLS)
        )

    def read(self, row: Any) -> list[Any]:
        builder = self._builder
        picked = shuffle_bytes(builder, _read(builder, row, int64(0), self._picks.type), self._picks)
        codes = builder.and_(builder.bitcast(picked, _places), self._masks)
        places = builder.add(builder.mul(codes, self._factors), self._firsts)
        words = builder.bitcast(places, ir.VectorType(int64, 2))
        return [builder.extract_element(words, int32(each)) for each in range(self._n_words)]

    def cell(self, words: list[Any], slot: int) -> Any:
        return self._builder.gep(self._cells, [_field(self._builder, words, slot, 16)])


def _begin_function(module: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    function = ir.Function(module, ir.FunctionType(result, arguments), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    function.attributes.add("optsize")
    return ir.IRBuilder(function.append_basic_block())


def _prefetch(builder: Any, address: Any) -> None:
    into_first_level = [builder.bitcast(address, _byte.as_pointer()), int32(0), int32(3), int32(1)]
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), into_first_level)


def _add_to_cells(
    builder: Any, slots: _Neighbours | _Assorted, codes: list[Any], count: int, value: Any
) -> None:
    for slot in range(count):
        cell = slots.cell(codes, slot)
        builder.store(builder.add(builder.load(cell, align=8), value), cell, align=8)


def _define_variant(module: Any, kind: int, count: int, words: int) -> Any:
    name = f"hornbeam_pass_{kind}_{count}_{words}"
    if name in module.globals:
        return module.globals[name]
    arguments = [int64.as_pointer(), _byte.as_pointer(), *[int64.as_pointer()] * 3, int64]
    builder = _begin_function(module, name, ir.VoidType(), arguments)
    cells, slot_bytes, offsets, values, plan, n_rows = builder.function.args
    value_type = int64 if words == 1 else ir.VectorType(int64, words)
    cells, values = (builder.bitcast(each, value_type.as_pointer()) for each in (cells, values))
    slots = (_Neighbours if kind == NEIGHBOURS else _Assorted)(builder, count, plan, cells)
    first_row = builder.gep(slot_bytes, [_read(builder, plan, int64(OFFSET))])

    def row_at(index: Any, further: int) -> Any:
        return builder.gep(first_row, [_read(builder, offsets, builder.add(index, int64(further)))])

    coming_codes = [cgutils.alloca_once_value(builder, each) for each in slots.read(row_at(int64(0), 0))]
    coming_row = cgutils.alloca_once_value(builder, row_at(int64(0), 1))
    with cgutils.for_range(builder, n_rows) as loop:
        codes = [builder.load(each) for each in coming_codes]
        for variable, word in zip(coming_codes, slots.read(builder.load(coming_row)), strict=True):
            builder.store(word, variable)
        builder.store(row_at(loop.index, 2), coming_row)
        _prefetch(builder, row_at(loop.index, AHEAD))
        _add_to_cells(builder, slots, codes, count, _read(builder, values, loop.index))
    builder.ret_void()
    return builder.function


def _lower_pass(declared: Intrinsic, words: int) -> None:
    @lowers(declared)
    def add_pass(typing: Any, cells: Any, slot_bytes: Any, offsets: Any, values: Any, plan: Any) -> Any:

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            arguments = [
                *(builder.extract_value(span, 0) for span in args),
                builder.extract_value(args[2], 1),
            ]
            kind, count = (builder.load(builder.gep(arguments[4], [int64(word)])) for word in (KIND, COUNT))
            done = builder.append_basic_block()
            choice = builder.switch(builder.add(builder.mul(kind, int64(MOST_NEIGHBOURS)), count), done)
            for each_kind, each_count in _VARIANTS:
                builder.position_at_end(builder.append_basic_block())
                choice.add_case(int64(each_kind * MOST_NEIGHBOURS + each_count), builder.block)
                builder.call(_define_variant(builder.module, each_kind, each_count, words), arguments)
                builder.branch(done)
            builder.position_at_end(done)

        return types.void(cells, slot_bytes, offsets, values, plan), generate


_lower_pass(scatter.add_narrow_pass, 1)
_lower_pass(scatter.add_wide_pass, 2)


def _rounded(builder: Any, pair: Any, scales: Any) -> Any:
    """`fixed_point.quantize`, as integers (h, g). A positive float's bits are a positive integer."""
    words = builder.insert_element(ir.VectorType(int64, 2)(0), pair, int32(0))
    scaled = builder.fmul(builder.bitcast(words, _floats), scales)
    if IS_X86:
        nearest = call_llvm(builder, "llvm.x86.sse2.cvtps2dq", _halves, [scaled])
    else:
        nearest = builder.fptosi(call_llvm(builder, "llvm.rint.{}", _floats, [scaled]), _halves)
    least = [builder.bitcast(words, _halves), ir.Constant(_halves, [-(1 << 31), 1, 0, 0])]
    rounded = call_llvm(
        builder, "llvm.smax.{}", _halves, [nearest, call_llvm(builder, "llvm.smin.{}", _halves, least)]
    )
    return shuffle_lanes(builder, rounded, rounded, [1, 0, 2, 3])


def _low_word(builder: Any, halves: Any) -> Any:
    return builder.extract_element(builder.bitcast(halves, ir.VectorType(int64, 2)), int32(0))


def _define_rounding(module: Any, count: int, argument_types: list[Any]) -> Any:
    name = f"hornbeam_rounding_pass_{count}"
    if name in module.globals:
        return module.globals[name]
    builder = _begin_function(module, name, _outcome, argument_types)
    cells, slot_bytes, rows, far_rows, pairs, plan, n_rows, stride, scales, held = builder.function.args
    slots = _Neighbours(builder, count, plan, cells)

    def row_at(index: Any, further: int) -> Any:
        return builder.zext(_read(builder, rows, builder.add(index, int64(further))), int64)

    def read(row: Any) -> list[Any]:
        return [
            _rounded(builder, _read(builder, pairs, row), scales),
            *slots.read(builder.gep(slot_bytes, [builder.mul(row, stride)])),
        ]

    def finish(n_added: Any) -> None:
        sizes = builder.load(bounds)
        halves = [builder.extract_element(sizes, int32(each)) for each in range(2)]
        largest = builder.zext(call_llvm(builder, "llvm.smax.{}", int32, halves), int64)
        builder.ret(cgutils.make_anonymous_struct(builder, [n_added, largest, builder.load(total)]))

    coming = [cgutils.alloca_once_value(builder, each) for each in read(row_at(int64(0), 0))]
    coming_row, total = (cgutils.alloca_once_value(builder, each) for each in (row_at(int64(0), 1), int64(0)))
    first = builder.insert_element(_halves(0), builder.trunc(held, int32), int32(0))
    bounds = cgutils.alloca_once_value(builder, shuffle_lanes(builder, first, first, [0, 0, 1, 1]))
    with cgutils.for_range(builder, n_rows) as loop:
        halves, *codes = (builder.load(each) for each in coming)
        value = _low_word(builder, halves)
        sizes = builder.add(
            builder.load(bounds), call_llvm(builder, "llvm.abs.{}", _halves, [halves, ir.IntType(1)(0)])
        )
        overflows = builder.bitcast(builder.icmp_signed("<", sizes, _halves(0)), ir.IntType(4))
        with builder.if_then(builder.icmp_unsigned("!=", overflows, overflows.type(0)), likely=False):
            finish(loop.index)
        with builder.if_then(builder.icmp_signed("<", builder.trunc(value, int32), int32(0)), likely=False):
            finish(loop.index)
        builder.store(sizes, bounds)
        builder.store(builder.add(builder.load(total), value), total)
        for variable, word in zip(coming, read(builder.load(coming_row)), strict=True):
            builder.store(word, variable)
        builder.store(row_at(loop.index, 2), coming_row)
        far_row = builder.zext(_read(builder, far_rows, loop.index), int64)
        _prefetch(builder, builder.gep(slot_bytes, [builder.mul(far_row, stride)]))
        _prefetch(builder, builder.gep(pairs, [far_row]))
        _add_to_cells(builder, slots, codes, count, value)
    finish(n_rows)
    return builder.function


@lowers(scatter.round_and_add)
def _lower_round_and_add(
    typing: Any,
    cells: Any,
    slot_bytes: Any,
    rows: Any,
    coming: Any,
    pairs: Any,
    plan: Any,
    stride: Any,
    scales: Any,
    held: Any,
) -> Any:
    result = types.UniTuple(types.int64, 3)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = [builder.extract_value(span, 0) for span in args[:6]]
        four_scales = shuffle_lanes(builder, args[7], args[7], [0, 1, 0, 1])
        arguments = [*pointers, builder.extract_value(args[2], 1), args[6], four_scales, args[8]]
        outcome, done = cgutils.alloca_once(builder, _outcome), builder.append_basic_block()
        choice = builder.switch(builder.load(builder.gep(pointers[5], [int64(COUNT)])), done)
        for count in range(1, MOST_ROUNDED + 1):
            builder.position_at_end(builder.append_basic_block())
            choice.add_case(int64(count), builder.block)
            variant = _define_rounding(builder.module, count, [each.type for each in arguments])
            builder.store(builder.call(variant, arguments), outcome)
            builder.branch(done)
        builder.position_at_end(done)
        return context.make_tuple(builder, result, cgutils.unpack_tuple(builder, builder.load(outcome), 3))

    return result(cells, slot_bytes, rows, coming, pairs, plan, types.int64, scales, types.int64), generate
