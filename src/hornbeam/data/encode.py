"""Turning a wave's values into codes."""

from typing import Annotated, Any

import numpy as np

from hornbeam.data.balance import Pieces
from hornbeam.data.binned import COLUMN
from hornbeam.data.waves import Wave
from hornbeam.runtime.compiler import inline, kernel, task
from hornbeam.runtime.spans import F32, I32, I64, U8, part, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import minimum, where

BLOCK = 512


class Encoding(Struct):
    wave: Wave
    pieces: Pieces
    task_starts: I64
    columns: Annotated[Any, COLUMN]
    categorical: U8
    cut_starts: I64
    cuts: F32
    data: U8
    scratch: I32
    zero: F32


@kernel
def _find_bins(cuts: F32, values: F32, bins: I32) -> None:
    """Count the cuts at or below each value. The searches advance in step, so no branch is mispredicted."""
    for i in range(len(values)):
        bins[i] = 0
    remaining = len(cuts) + 1
    while remaining > 1:
        half = remaining >> 1
        for i in range(len(values)):
            bins[i] += where(cuts[bins[i] + half - 1] <= values[i], half, 0)
        remaining -= half


@kernel
def _find_codes(job: Encoding, index: int, values: F32, codes: I32) -> None:
    column = job.columns[index]
    first_code = column.has_missing
    last_bin = column.n_codes - first_code - 1
    if job.categorical[index]:
        for i in range(len(values)):
            codes[i] = where((values[i] >= 0) & (values[i] < last_bin), np.int32(values[i]), last_bin)
    else:
        _find_bins(job.cuts[job.cut_starts[index] : job.cut_starts[index] + last_bin], values, codes)
    if first_code:
        for i in range(len(values)):
            codes[i] = where(values[i] == values[i], codes[i] + 1, 0)


@inline
def _write(target: Any, start: int, rows: I32, codes: I32) -> None:
    if len(rows):
        for i in range(len(codes)):
            target[rows[i]] = codes[i]
    else:
        for i in range(len(codes)):
            target[start + i] = codes[i]


@task
def encode(job: Encoding, index: int, worker: int) -> None:
    wave, scratch = job.wave, part(job.scratch, worker, BLOCK)
    for position in range(job.task_starts[index], job.task_starts[index + 1]):
        piece = job.pieces[position]
        column = job.columns[piece.column]
        target = job.data[column.offset :]
        if piece.start == 0 and column.row_start >= 0 and wave.absent[piece.column] == 0:
            _find_codes(job, piece.column, job.zero, scratch)
            column.absent_code = scratch[0]
        for start in range(piece.start, piece.stop, BLOCK):
            cell, codes = wave.starts[piece.column] + start, scratch[: minimum(BLOCK, piece.stop - start)]
            _find_codes(job, piece.column, wave.values[cell : cell + len(codes)], codes)
            # A sparse column that is stored in full is spread over its rows.
            rows = wave.rows[cell:] if wave.is_sparse and column.row_start < 0 else wave.rows[:0]
            if column.width == 1:
                _write(target, start, rows, codes)
            elif column.width == 2:
                _write(view(target, np.uint16), start, rows, codes)
            else:
                _write(view(target, np.uint32), start, rows, codes)
