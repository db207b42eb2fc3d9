"""The innermost loop of training: adding each row's gradients to the cells that its slots name.

A *pass* adds a few slots for a run of rows: few enough that their cells stay in the first-level cache. It is
generated as LLVM IR, unrolled over the slots for each number of them. Each variant is a function of its own,
because inlined they compete for registers. Passes are the one thing that bounds checking does not see into.

A row's codes are read while the row before is added. Otherwise each read would come after stores whose addresses
are not yet known, and where the system forbids guessing (Spectre v4's mitigation) that is ten times slower.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hornbeam.runtime.spans import int64
from hornbeam.runtime.vectors import call_llvm, int32
from hornbeam.tree.layout import LANES

# Kinds of pass: neighbouring one-byte slots, any one-byte slots, and any two-byte slots. Neighbours are some
# of one group, or several whole groups.
NEIGHBOURS, BYTES, WORDS = range(3)
MOST_ASSORTED, MOST_NEIGHBOURS = 4, 4 * LANES  # bounded by the registers that their addresses take
# A pass is `PASS_WORDS` integers: its kind, how many slots, their offsets in a row, and their first cells.
# Neighbours have one offset, and a first cell for each group.
PASS_OFFSETS, PASS_CELLS, PASS_WORDS = 2, 2 + MOST_ASSORTED, 2 + 2 * MOST_ASSORTED
AHEAD = 16  # rows: so many offsets past a run's end must be readable, and the first must be a row's

_byte = ir.IntType(8)
_VARIANTS = [
    *((NEIGHBOURS, count) for count in (*range(1, LANES), *range(LANES, MOST_NEIGHBOURS + 1, LANES))),
    *((kind, count) for kind in (BYTES, WORDS) for count in range(1, MOST_ASSORTED + 1)),
]


def _declare(module: Any, name: str) -> Any:
    arguments = [int64.as_pointer(), _byte.as_pointer(), *[int64.as_pointer()] * 3, int64]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), arguments), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    function.attributes.add("optsize")
    return function


def _define_variant(module: Any, kind: int, count: int, words: int) -> Any:
    name = f"hornbeam_pass_{kind}_{count}_{words}"
    if name in module.globals:
        return module.globals[name]
    function = _declare(module, name)
    builder = ir.IRBuilder(function.append_basic_block())
    cells, slot_bytes, offsets, values, plan, n_rows = function.args
    value_type = int64 if words == 1 else ir.VectorType(int64, words)
    cells, values = (builder.bitcast(each, value_type.as_pointer()) for each in (cells, values))

    def element(array: Any, index: Any, further: int = 0) -> Any:
        return builder.load(builder.gep(array, [builder.add(index, int64(further))]), align=8)

    def planned(base: Any, word: int) -> Any:
        return builder.gep(base, [element(plan, int64(word))])

    # A *read* is one load from a row: the codes of a group of neighbours, or else one code.
    per_read, read_type = {NEIGHBOURS: (LANES, int64), BYTES: (1, _byte), WORDS: (1, ir.IntType(16))}[kind]
    reads = range(-(-count // per_read))
    if kind == NEIGHBOURS:
        sources = [builder.gep(planned(slot_bytes, PASS_OFFSETS), [int64(LANES * each)]) for each in reads]
    else:
        sources = [planned(slot_bytes, PASS_OFFSETS + each) for each in reads]
    targets = [cells if kind == WORDS else planned(cells, PASS_CELLS + each) for each in reads]

    def read_row(offset: Any) -> list[Any]:
        places = (builder.bitcast(builder.gep(each, [offset]), read_type.as_pointer()) for each in sources)
        return [builder.zext(builder.load(place, align=1), int64) for place in places]

    def add_row(codes: list[Any], value: Any) -> None:
        for read, lane in (divmod(slot, per_read) for slot in range(count)):
            index = codes[read]
            if kind != WORDS:
                index = builder.mul(builder.and_(builder.lshr(index, int64(8 * lane)), int64(0xFF)), int64(LANES))
            cell = builder.gep(builder.gep(targets[read], [index]), [int64(lane)])
            builder.store(builder.add(builder.load(cell, align=8), value), cell, align=8)

    coming = [cgutils.alloca_once_value(builder, each) for each in read_row(element(offsets, int64(0)))]
    next_offset = cgutils.alloca_once_value(builder, element(offsets, int64(1)))
    with cgutils.for_range(builder, n_rows) as loop:
        codes = [builder.load(each) for each in coming]
        for variable, read in zip(coming, read_row(builder.load(next_offset)), strict=True):
            builder.store(read, variable)
        builder.store(element(offsets, loop.index, 2), next_offset)
        later = builder.gep(sources[0], [element(offsets, loop.index, AHEAD)])
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [later, int32(0), int32(3), int32(1)])
        add_row(codes, element(values, loop.index))
    builder.ret_void()
    return function


def _make_pass(words: int) -> Callable[..., None]:
    @intrinsic
    def add_pass(typing: Any, cells: Any, slot_bytes: Any, offsets: Any, values: Any, plan: Any) -> Any:
        """`offsets` says where each row starts in `slot_bytes`."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            arguments = [
                *(builder.extract_value(span, 0) for span in args),
                builder.extract_value(args[2], 1),
            ]
            kind, count = (builder.load(builder.gep(arguments[4], [int64(word)])) for word in (0, 1))
            done = builder.append_basic_block()
            choice = builder.switch(builder.add(builder.mul(kind, int64(MOST_NEIGHBOURS)), count), done)
            for each_kind, each_count in _VARIANTS:
                builder.position_at_end(builder.append_basic_block())
                choice.add_case(int64(each_kind * MOST_NEIGHBOURS + each_count), builder.block)
                builder.call(_define_variant(builder.module, each_kind, each_count, words), arguments)
                builder.branch(done)
            builder.position_at_end(done)

        return types.void(cells, slot_bytes, offsets, values, plan), generate

    return add_pass


add_narrow_pass = _make_pass(1)  # a cell and a value are one int64, `g << 32 | h`
add_wide_pass = _make_pass(2)
