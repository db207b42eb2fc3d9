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
    NEIGHBOURS,
    OFFSET,
    PICKS,
    WINDOW,
)
from hornbeam.compiler.lookups import shuffle_bytes
from hornbeam.compiler.lowering import lowers
from hornbeam.compiler.spans import int64
from hornbeam.compiler.vectors import call_llvm, int32
from hornbeam.runtime.kernels import Intrinsic
from hornbeam.tree.layout import LANES

_byte = ir.IntType(8)
_places = ir.VectorType(ir.IntType(16), MOST_ASSORTED)
_VARIANTS = [
    *((NEIGHBOURS, count) for count in (*range(1, LANES), *range(LANES, MOST_NEIGHBOURS + 1, LANES))),
    *((ASSORTED, count) for count in range(1, MOST_ASSORTED + 1)),
]


def _read(builder: Any, array: Any, index: Any, as_type: Any = None) -> Any:
    place = builder.gep(array, [index])
    return builder.load(builder.bitcast(place, as_type.as_pointer()) if as_type else place, align=1)


def _field(builder: Any, words: list[Any], position: int, bits: int) -> Any:
    word, shift = divmod(position * bits, 64)
    return builder.and_(builder.lshr(words[word], int64(shift)), int64((1 << bits) - 1))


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
        first = builder.gep(self._cells[group], [builder.mul(_field(builder, words, slot, 8), int64(LANES))])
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


def _define_variant(module: Any, kind: int, count: int, words: int) -> Any:
    name = f"hornbeam_pass_{kind}_{count}_{words}"
    if name in module.globals:
        return module.globals[name]
    arguments = [int64.as_pointer(), _byte.as_pointer(), *[int64.as_pointer()] * 3, int64]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    function.attributes.add("optsize")
    builder = ir.IRBuilder(function.append_basic_block())
    cells, slot_bytes, offsets, values, plan, n_rows = function.args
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
        into_first_level = [row_at(loop.index, AHEAD), int32(0), int32(3), int32(1)]
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), into_first_level)
        value = _read(builder, values, loop.index)
        for slot in range(count):
            cell = slots.cell(codes, slot)
            builder.store(builder.add(builder.load(cell, align=8), value), cell, align=8)
    builder.ret_void()
    return function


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
