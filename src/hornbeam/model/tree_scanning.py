"""Finding the fields of a UBJSON model's trees, if they are laid out as XGBoost and hornbeam write them.

A `job` has the file's `content`, the table of `keys`, and a `position`, which is -1 after a failure.
"""

from typing import Any

from hornbeam.model.tree_fields import (
    INT32,
    INT64,
    INTEGER,
    N_FIELDS,
    OBJECT,
    TREE_PARAM,
    find_field,
    int64_at,
    item_bytes,
)
from hornbeam.runtime.kernels import kernel
from hornbeam.runtime.spans import clear
from hornbeam.runtime.vectors import where

_CLOSE, _ARRAY, _TYPED, _COUNTED, _INT8, _INT16, _ZERO = b"}[$#iI0"
_MAX_DIGITS = 18


@kernel
def take_byte(job: Any) -> int:
    """The next byte, or 0 if there is none."""
    if not 0 <= job.position < len(job.content):
        job.position = -1
        return 0
    job.position += 1
    return job.content[job.position - 1]


@kernel
def _take_length(job: Any, item_size: int) -> int:
    """Read a length, and move past that many items. Return -1 if they are not there."""
    at, room = job.position, len(job.content) - job.position - 9
    length = int64_at(job.content[at + 1 :], 0) if at >= 0 and room >= 0 and job.content[at] == INT64 else -1
    is_there = 0 <= length <= room and length * item_size <= room
    job.position = at + 9 + length * item_size if is_there else -1
    return length if is_there else -1


@kernel
def _take_integer(job: Any) -> int:
    """Read a number of up to 32 bits, or a string of digits. Return -1 for anything else."""
    marker, number = take_byte(job), 0
    if marker == INTEGER:
        length = _take_length(job, 1)
        if not 0 < length <= _MAX_DIGITS:
            return -1
        for at in range(job.position - length, job.position):
            if not _ZERO <= job.content[at] < _ZERO + 10:
                return -1
            number = 10 * number + job.content[at] - _ZERO
        return number
    size = where(marker == _INT8, 1, where(marker == _INT16, 2, where(marker == INT32, 4, 0)))
    for _ in range(size):
        number = number << 8 | take_byte(job)
    return number if size and number >> (8 * size - 1) == 0 else -1


@kernel
def _take_tree(job: Any, cells: Any) -> bool:
    """Read an object, and say whether it has only known fields of their usual kinds, in the usual order."""
    field, stop = -1, TREE_PARAM + 1
    if take_byte(job) != OBJECT:
        return False
    while 0 <= job.position < len(job.content):
        if job.content[job.position] == _CLOSE:  # `tree_param` comes last, so both objects end here
            return field > TREE_PARAM and take_byte(job) == take_byte(job)
        size = _take_length(job, 1)
        field = (
            find_field(job.keys, job.content[job.position - size :], size, field + 1, stop)
            if size > 0
            else -1
        )
        if field < 0:
            return False
        cell, kind = cells[field], job.keys.kinds[field]
        if kind == INTEGER:
            cell.start, cell.number = job.position, _take_integer(job)
        elif kind == OBJECT:
            cell.start, cell.number, stop = job.position, where(take_byte(job) == OBJECT, 0, -1), N_FIELDS
        else:
            is_array = take_byte(job) == _ARRAY and take_byte(job) == _TYPED and take_byte(job) == kind
            cell.number = (
                _take_length(job, item_bytes(kind)) if is_array and take_byte(job) == _COUNTED else -1
            )
            cell.start = job.position - cell.number * item_bytes(kind)
        if cell.number < 0:
            return False
    return False


@kernel
def take_trees(job: Any, cells: Any) -> bool:
    """Fill in the cells of as many trees as they have room for, and say whether all are laid out as usual."""
    clear(cells)
    for first in range(0, len(cells), N_FIELDS):  # noqa: SIM110
        if not _take_tree(job, cells[first:]):
            return False
    return True
