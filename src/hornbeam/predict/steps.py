"""Taking a tile's rows from their exits down to their leaves, a fixed number of steps each.

A step reads a column that differs from row to row. So it reads a copy of the tile's numeric columns in which
each *band* of eight rows is contiguous: a band's bytes of the first column, then of the second, and so on.
"""

from typing import Any

import numpy as np

from hornbeam.predict.tiles import I8, TILE
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.spans import I32, U8, view

_BAND = 8

# A row moves to node `(carry + byte) >> 8`, where `byte` is its value in the column at that offset of a band.
STEP = np.dtype([("column", np.int32), ("carry", np.int32)])


@inline
def put_split_step(step: Any, column: int, threshold: int, right: int) -> None:
    """A split that sends right the bytes from `threshold` up, in the column at that offset of the tile."""
    step.column, step.carry = column // TILE * _BAND, (right << 8) - threshold


@inline
def put_leaf_step(step: Any, node: int) -> None:
    """No byte carries a row out of a leaf."""
    step.column, step.carry = 0, (node << 8) + 128


@kernel
def fill_bands(tile: I8, count: int, bands: I8) -> None:
    """Copy `count` rows of the tile's first columns, for as many as `bands` has room."""
    source, target, n_columns = view(tile, np.int64), view(bands, np.int64), len(bands) // TILE
    for band in range((count + _BAND - 1) // _BAND if n_columns else 0):
        for column in range(n_columns):
            target[band * n_columns + column] = source[column * (TILE // _BAND) + band]


@inline
def _step(steps: Any, node: int, band: I8, row: int) -> Any:
    # In 32 bits, the addition can load the carry itself.
    return np.int64(np.uint32(steps[node].carry + band[steps[node].column + row])) >> 8


@inline
def _step_all(steps: Any, n_steps: int, bands: I8, sources: Any, targets: I32) -> None:
    band_size = len(bands) // (TILE // _BAND)
    while len(targets):
        for row in range(0, _BAND, 4):
            a, b, c, d = sources[row], sources[row + 1], sources[row + 2], sources[row + 3]
            for _ in range(n_steps):
                a, b = _step(steps, a, bands, row), _step(steps, b, bands, row + 1)
                c, d = _step(steps, c, bands, row + 2), _step(steps, d, bands, row + 3)
            targets[row], targets[row + 1], targets[row + 2], targets[row + 3] = a, b, c, d
        bands, sources, targets = bands[band_size:], sources[_BAND:], targets[_BAND:]


@kernel
def take_steps(steps: Any, n_steps: int, bands: I8, exits: U8, leaves: I32) -> None:
    """Fill `leaves`, which has whole bands. Two steps at a time are few enough for many rows' to overlap."""
    if n_steps & 1:
        _step_all(steps, 1, bands, exits, leaves)
    else:
        _step_all(steps, 2, bands, exits, leaves)
    for _ in range((n_steps - 1) >> 1):
        _step_all(steps, 2, bands, view(leaves, np.uint32), leaves)
