"""Load balancing: dividing columns of any number and lengths into tasks of similar cost."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from hornbeam.data.table import ragged_positions, starts_of
from hornbeam.runtime.spans import I64

PIECE = np.dtype([("column", np.int64), ("start", np.int64), ("stop", np.int64), ("divided", np.int64)])
Pieces = Annotated[Any, PIECE]

MIN_PIECE_CELLS = 16384
COLUMN_OVERHEAD_CELLS = 64  # what a column costs besides its cells


@dataclass(frozen=True)
class Division:
    """Task t takes `pieces[task_starts[t] : task_starts[t + 1]]`.

    A piece's `divided` is its column's position in `divided_columns`, or -1 if it is the whole column.
    """

    pieces: Pieces
    task_starts: I64
    divided_columns: I64

    @property
    def n_tasks(self) -> int:
        return len(self.task_starts) - 1

    def with_all_divided(self) -> "Division":
        pieces = self.pieces.copy()
        pieces["divided"] = pieces["column"]
        return Division(pieces, self.task_starts, np.unique(pieces["column"]))


def _undivided(lengths: I64) -> Division:
    """One task, for a table that is done before another thread would wake."""
    pieces = np.zeros(len(lengths), PIECE)
    pieces["column"], pieces["stop"], pieces["divided"] = np.arange(len(lengths)), lengths, -1
    return Division(pieces, np.array([0, len(lengths)], np.int64), np.empty(0, np.int64))


def balance(lengths: I64, n_workers: int) -> Division:
    """Cut long columns into pieces and group short ones, into at least two tasks a worker.

    At most two columns a worker are divided, which bounds the sketches that threads have to share.
    """
    costs = lengths + COLUMN_OVERHEAD_CELLS
    total = int(costs.sum())
    if 0 < total <= MIN_PIECE_CELLS:
        return _undivided(lengths)
    longest_piece = max(-(-total // (2 * n_workers)), MIN_PIECE_CELLS)
    counts = np.maximum(-(-lengths // longest_piece), 1) if n_workers > 1 else np.ones_like(lengths)
    columns = np.repeat(np.arange(len(lengths)), counts)
    turns = ragged_positions(np.zeros_like(counts), counts)
    is_divided = counts > 1

    pieces = np.empty(len(columns), PIECE)
    pieces["column"] = columns
    pieces["start"] = lengths[columns] * turns // counts[columns]
    pieces["stop"] = lengths[columns] * (turns + 1) // counts[columns]
    pieces["divided"] = np.where(is_divided, np.cumsum(is_divided) - 1, -1)[columns]

    # Groups are smaller than pieces, so that they fill the mask at the end.
    before = starts_of(pieces["stop"] - pieces["start"] + COLUMN_OVERHEAD_CELLS)[:-1]
    firsts = np.flatnonzero(np.diff(before // (longest_piece // 4), prepend=-1))
    return Division(pieces, np.append(firsts, [len(pieces)]), np.flatnonzero(is_divided))
