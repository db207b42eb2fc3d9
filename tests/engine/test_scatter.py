"""The generated histogram passes, which bounds checking cannot see into, against NumPy."""

import numpy as np
import pytest

from hornbeam.runtime.compiler import task
from hornbeam.runtime.spans import I64, U8
from hornbeam.runtime.structs import Struct
from hornbeam.stores import scatter
from hornbeam.tree.layout import LANES

STRIDE, GUARD = 40, 64


class Pass(Struct):
    words: int
    cells: I64
    slot_bytes: U8
    offsets: I64
    values: I64
    plan: I64


@task
def add_pass(job: Pass, index: int, worker: int):
    if job.words == 1:
        scatter.add_narrow_pass(job.cells, job.slot_bytes, job.offsets, job.values, job.plan)
    else:
        scatter.add_wide_pass(job.cells, job.slot_bytes, job.offsets, job.values, job.plan)


@pytest.mark.parametrize("words", [1, 2])
@pytest.mark.parametrize(("kind", "count"), scatter._VARIANTS)
def test_a_pass_adds_to_the_named_cells_and_no_others(kind, count, words):
    rng = np.random.default_rng(0)
    table = rng.integers(256, size=(300, STRIDE), dtype=np.uint8)
    table[0], table[1] = 0, 255
    if kind == scatter.NEIGHBOURS:
        places, firsts = (
            3 + np.arange(count),
            16 + np.arange(count) % LANES + np.arange(count) // LANES * 3000,
        )
    else:
        places, firsts = 2 * rng.permutation(STRIDE // 2)[:count], rng.integers(100, size=count)
    if kind == scatter.WORDS:
        targets = firsts + table.view(np.uint16)[:, places // 2]
    else:
        targets = firsts + LANES * table[:, places].astype(int)
    if kind == scatter.NEIGHBOURS:
        places, firsts = places[:1], firsts[::LANES]
    plan = np.full(scatter.PASS_WORDS, 1 << 40)
    plan[:2] = kind, count
    plan[scatter.PASS_OFFSETS :][: len(places)], plan[scatter.PASS_CELLS :][: len(firsts)] = places, firsts

    for n_rows in (0, 1, 17, 300):
        rows = np.sort(rng.permutation(300)[:n_rows])
        offsets = np.concatenate([rows * STRIDE, [0], np.full(scatter.AHEAD, 1 << 40)])[:n_rows]
        values = rng.integers(-(2**50), 2**50, (n_rows, words))
        guarded = rng.integers(99, size=(targets.max() + 1 + 2 * GUARD, words))
        expected = guarded.copy()
        np.add.at(expected, GUARD + targets[rows], values[:, None])
        cells = guarded[GUARD:-GUARD]
        add_pass(Pass(words=words, cells=cells, slot_bytes=table, offsets=offsets, values=values, plan=plan))
        np.testing.assert_array_equal(guarded, expected)
