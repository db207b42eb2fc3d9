import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hornbeam.binning.balance import COLUMN_OVERHEAD_CELLS, balance

SHAPES = {
    "13 long columns": np.full(13, 5_000_000),
    "one long column": np.array([20_000_000]),
    "a few huge columns among many short ones": np.r_[np.full(3, 30_000_000), np.full(200_000, 7)],
    "many equal columns": np.full(5000, 10_000),
    "Zipf": 50_000_000 // np.arange(1, 100_000),
}


def task_costs(division):
    cells = division.pieces["stop"] - division.pieces["start"] + COLUMN_OVERHEAD_CELLS
    return np.add.reduceat(cells, division.task_starts[:-1])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n_workers", [2, 16, 112])
def test_every_worker_is_kept_busy(shape, n_workers):
    costs = task_costs(balance(SHAPES[shape], n_workers))
    loads = np.zeros(n_workers)
    for cost in costs:
        loads[loads.argmin()] += cost
    assert len(costs) >= n_workers
    assert loads.mean() / loads.max() > 0.66


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3_000_000), min_size=1, max_size=40), st.integers(1, 128))
def test_pieces_cover_each_cell_once(lengths, n_workers):
    division = balance(np.array(lengths), n_workers)
    assert division.task_starts[0] == 0
    assert division.task_starts[-1] == len(division.pieces)
    assert (np.diff(division.task_starts) > 0).all()
    assert len(division.divided_columns) <= 2 * n_workers
    for column, length in enumerate(lengths):
        own = division.pieces[division.pieces["column"] == column]
        assert [0, *own["stop"]] == [*own["start"], length]
        if len(own) > 1:
            assert (division.divided_columns[own["divided"]] == column).all()
        else:
            assert own["divided"] == -1
