"""The innermost loop of training: adding each row's gradients to the cells that its slots name.

It is generated as LLVM IR because it must be unrolled over the slots, for each number of them.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hornbeam.runtime.spans import element_pointer, int64
from hornbeam.tree.layout import LANES

# A pass adds a few slots for a run of rows: few enough that their cells stay in the first-level cache.
WHOLE_GROUP, BYTES, WORDS = range(3)
MOST_SLOTS = {WHOLE_GROUP: LANES, BYTES: 7, WORDS: 4}  # bounded by the registers that their addresses take
# A pass is `PASS_WORDS` integers: its kind, how many slots, their offsets in a row, and their first cells.
PASS_OFFSETS, PASS_CELLS, PASS_WORDS = 2, 2 + LANES, 2 + 2 * LANES
MOST_BYTES, MOST_WORDS = MOST_SLOTS[BYTES], MOST_SLOTS[WORDS]


def _addressing(context: Any, builder: Any, kind: int, count: int, plan: Any) -> list[tuple[Any, Any]]:
    """Each slot's offset in the row and its first cell."""

    def read(word: int) -> Any:
        return builder.load(element_pointer(context, builder, plan, int64(word)))

    if kind == WHOLE_GROUP:
        offset, cell = read(PASS_OFFSETS), read(PASS_CELLS)
        return [(builder.add(offset, int64(lane)), builder.add(cell, int64(lane))) for lane in range(count)]
    return [
        (read(PASS_OFFSETS + slot), read(PASS_CELLS + slot) if kind == BYTES else int64(0))
        for slot in range(count)
    ]


def _emit_pass(context: Any, builder: Any, kind: int, count: int, words: int, args: Any) -> None:
    cells, slot_bytes, stride, rows, values, plan = args
    value_type = int64 if words == 1 else ir.VectorType(int64, words)
    code_type, step = (ir.IntType(16), 1) if kind == WORDS else (ir.IntType(8), LANES)

    def pointer(span: Any, index: Any, to: Any, length: int) -> Any:
        return builder.bitcast(element_pointer(context, builder, span, index, int64(length)), to.as_pointer())

    slots = _addressing(context, builder, kind, count, plan)
    with cgutils.for_range(builder, builder.extract_value(rows, 1)) as loop:
        row = builder.zext(builder.load(element_pointer(context, builder, rows, loop.index)), int64)
        row_start = builder.mul(row, stride)
        value = builder.load(
            pointer(values, builder.mul(loop.index, int64(words)), value_type, words), align=8
        )
        for offset, first_cell in slots:
            code = builder.load(
                pointer(slot_bytes, builder.add(row_start, offset), code_type, code_type.width // 8), align=1
            )
            cell = builder.add(first_cell, builder.mul(builder.zext(code, int64), int64(step)))
            target = pointer(cells, builder.mul(cell, int64(words)), value_type, words)
            builder.store(builder.add(builder.load(target, align=8), value), target, align=8)


def _make_pass(words: int) -> Callable[..., None]:
    @intrinsic
    def add_pass(
        typing: Any, cells: Any, slot_bytes: Any, stride: Any, rows: Any, values: Any, plan: Any
    ) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            kind, count = (
                builder.load(element_pointer(context, builder, args[-1], int64(word))) for word in (0, 1)
            )
            done = builder.append_basic_block()
            choice = builder.switch(builder.add(builder.mul(kind, int64(16)), count), done)
            for each_kind, most in MOST_SLOTS.items():
                for each_count in [most] if each_kind == WHOLE_GROUP else range(1, most + 1):
                    case = builder.append_basic_block()
                    choice.add_case(int64(16 * each_kind + each_count), case)
                    builder.position_at_end(case)
                    _emit_pass(context, builder, each_kind, each_count, words, args)
                    builder.branch(done)
            builder.position_at_end(done)

        return types.void(cells, slot_bytes, types.int64, rows, values, plan), generate

    return add_pass


add_narrow_pass = _make_pass(1)  # a cell and a value are one int64, `g << 32 | h`
add_wide_pass = _make_pass(2)
