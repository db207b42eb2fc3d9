"""The innermost loop of training: adding each row's gradients to the cells that its slots name.

A *pass* adds a few slots for a run of rows: few enough that their cells stay in the first-level cache. Passes
are the one thing that bounds checking does not see into. `compiler/scatter.py` generates their code.
"""

from hornbeam.runtime.kernels import intrinsic
from hornbeam.runtime.spans import I64, U8, U32
from hornbeam.runtime.vectors import Vector
from hornbeam.tree.layout import LANES

NEIGHBOURS, ASSORTED = range(2)
MOST_NEIGHBOURS, MOST_ASSORTED, WINDOW = 4 * LANES, 8, 16
# A pass is `PASS_WORDS` integers: its kind, its number of slots, its offset in a row, and then by kind:
# - Neighbours are one-byte slots: the first few of a group, or whole groups. Each group has its first cell.
# - Assorted slots lie within `WINDOW` bytes. Each has a uint16 in four vectors: the two bytes to pick, the
#   bits of those to keep, a factor, and a cell to add.
KIND, COUNT, OFFSET, CELLS, PICKS, MASKS, FACTORS, PASS_WORDS = 0, 1, 2, 3, 5, 7, 9, 11
# Rows are prefetched this far ahead. So that many offsets past a run's end must be readable, and the first
# of them must be a real row's, since its codes are read too.
AHEAD = 16
MOST_ROUNDED = 2 * LANES  # slots of `round_and_add`
ROWS_PAST_END = 2  # that it reads, and which must be real rows


@intrinsic
def add_narrow_pass(cells: I64, slot_bytes: U8, offsets: I64, values: I64, plan: I64) -> None:
    """Run the pass `plan` over the rows that start at `offsets` in `slot_bytes`.

    A cell and a value are each one int64, `g << 32 | h`.
    """


@intrinsic
def add_wide_pass(cells: I64, slot_bytes: U8, offsets: I64, values: I64, plan: I64) -> None:
    """As `add_narrow_pass`, but a cell and a value are each two int64."""


@intrinsic
def round_and_add(
    cells: I64,
    slot_bytes: U8,
    rows: U32,
    coming: U32,
    pairs: I64,
    plan: I64,
    stride: int,
    scales: Vector,
    held: int,
) -> tuple[int, int, int]:
    """A narrow pass over neighbours that fetches and rounds each row's gradients itself.

    A pass waits for its stores, so with few slots this work is nearly free. `pairs` has every row's float32
    gradient and Hessian, which must fit an int32 once multiplied by the two `scales`. With each row
    it prefetches one of `coming`, which may be any numbers.

    `held` bounds the magnitudes in the cells. The pass stops at a row that could make one overflow, or whose
    Hessian is negative. It returns how many rows it added, the new bound, and the narrow sum of those rows.
    """
