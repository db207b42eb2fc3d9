"""The generated histogram passes, which bounds checking cannot see into, against NumPy."""

import numpy as np
import pytest

from hornbeam.backends.cpu import scatter
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, I64, U8, U32
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import load
from hornbeam.tree.layout import LANES
from tests.processes import needs_numba

pytestmark = needs_numba

STRIDE, GUARD = 40, 64
# Every kind and number of slots that `passes.plan_passes` can ask for.
PASSES = [(scatter.NEIGHBOURS, count) for count in (*range(1, 9), 16, 24, 32)]
PASSES += [(scatter.ASSORTED, count) for count in range(1, 9)]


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
@pytest.mark.parametrize(("kind", "count"), PASSES)
def test_a_pass_adds_to_the_named_cells_and_no_others(kind, count, words):
    rng = np.random.default_rng(0)
    table = rng.integers(256, size=(300, STRIDE), dtype=np.uint8)
    table[0], table[1] = 0, 255
    plan = np.full(scatter.PASS_WORDS, 1 << 40)
    plan[[scatter.KIND, scatter.COUNT, scatter.OFFSET]] = kind, count, 3
    if kind == scatter.NEIGHBOURS:
        firsts = 16 + np.arange(count) % LANES + np.arange(count) // LANES * 3000
        plan[scatter.CELLS :][: len(firsts[::LANES])] = firsts[::LANES]
        targets = firsts + LANES * table[:, 3 : 3 + count].astype(int)
    else:
        picks, is_code = rng.integers(scatter.WINDOW - 1, size=count), rng.random(count) < 0.5
        firsts, lanes = rng.integers(100, size=count) * is_code, plan.view(np.uint16)
        lanes[4 * scatter.PICKS :][:count] = picks | (picks + 1) << 8
        lanes[4 * scatter.MASKS :][:count] = np.where(is_code, 0xFF, 0xFFFF)
        lanes[4 * scatter.FACTORS :][:count] = np.where(is_code, LANES, 1)
        lanes[4 * scatter.CELLS :][:count] = firsts
        low, high = table[:, 3 + picks].astype(int), table[:, 4 + picks].astype(int)
        targets = np.where(is_code, firsts + LANES * low, low | high << 8)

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


class Rounding(Struct):
    cells: I64
    slot_bytes: U8
    rows: U32
    pairs: I64
    plan: I64
    scales: F32
    held: int
    outcome: I64


@task
def round_and_add(job: Rounding, index: int, worker: int):
    scales, rows = load(job.scales, 0, 2), job.rows
    job.outcome[0], job.outcome[1], job.outcome[2] = scatter.round_and_add(
        job.cells, job.slot_bytes, rows, rows, job.pairs, job.plan, STRIDE, scales, job.held
    )


@pytest.mark.parametrize("count", range(1, scatter.MOST_ROUNDED + 1))
@pytest.mark.parametrize("stop", ["none", "overflow", "negative"])
def test_a_rounding_pass_adds_rows_until_one_does_not_fit(count, stop):
    rng = np.random.default_rng(count)
    table, scales = rng.integers(256, size=(300, STRIDE), dtype=np.uint8), np.float32([2**19, 2**4])
    pairs = np.column_stack(
        [rng.normal(size=300), rng.choice([0, -0.0, -1e-9, 1e-40, 1 / 32, 3 / 32, 7], 300)]
    )
    pairs, rows = pairs.astype(np.float32), np.sort(rng.permutation(300)[:200]).astype(np.uint32)
    pairs[rows[150], 1] = -1 if stop == "negative" else 1
    held = 2**31 - 2**25 if stop == "overflow" else 5
    rounded = np.rint(pairs * scales).astype(np.int64)[rows]
    rounded[:, 1] = np.maximum(rounded[:, 1], np.where(pairs[rows, 1] > 0, 1, -(2**31)))
    bounds = held + np.abs(rounded).cumsum(axis=0).max(axis=1)
    n_added = {"none": 198, "overflow": np.searchsorted(bounds, 2**31), "negative": 150}[stop]
    values = (rounded[:n_added, 0] << 32) + rounded[:n_added, 1]

    plan, firsts = np.zeros(scatter.PASS_WORDS, np.int64), np.arange(count) + np.arange(count) // LANES * 3000
    plan[scatter.COUNT], plan[scatter.CELLS + 1] = count, LANES + 3000
    cells, expected, outcome = np.zeros(6000, np.int64), np.zeros(6000, np.int64), np.zeros(3, np.int64)
    np.add.at(expected, firsts + LANES * table[rows[:n_added], :count].astype(int), values[:, None])
    arrays = {"cells": cells, "slot_bytes": table, "pairs": pairs.view(np.int64), "outcome": outcome}
    round_and_add(
        Rounding(rows=rows[: -scatter.ROWS_PAST_END], plan=plan, scales=scales, held=held, **arrays)
    )
    np.testing.assert_array_equal(cells, expected)
    assert outcome.tolist() == [n_added, bounds[n_added - 1], values.sum()]
