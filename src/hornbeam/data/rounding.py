"""Rounding float64 to float32 without carrying a value across a threshold of an imported model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.data.table import starts_of
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.sorting import ordered_bits
from hornbeam.runtime.spans import F32, F64, I64, U8, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import brief_thread_pool
from hornbeam.runtime.vectors import minimum, reinterpret, where

ROUNDING_BLOCK, _CELLS_PER_THREAD = 1 << 14, 1 << 16
_HASH_FACTOR, _HASH_BITS = 0x9E3779B1, 20


class Thresholds(Struct):
    """Without fields, it stands for a model that compares in float32."""

    starts: I64 = EMPTY  # per feature up to the last that has any, and then their number
    values: F64 = EMPTY
    cuts: F32 = EMPTY  # for each, the least float32 that counts as above it
    # A Bloom filter, with one hash, of the rounded values' magnitudes. Without it, every value is looked up.
    bloom: U8 = EMPTY


NO_THRESHOLDS = Thresholds()


class Rounding(Struct):
    """A matrix in C order, or with `n_rows` one in Fortran order. Its first column is `first_feature`."""

    source: F64
    target: F32
    thresholds: Thresholds
    n_rows: int = 0
    n_columns: int = 1
    first_feature: int = 0


@inline
def _hash(bits: int) -> int:
    return ((bits & 0x7FFFFFFF) * _HASH_FACTOR & 0xFFFFFFFF) >> (32 - _HASH_BITS)


@task
def _fill_bloom(job: Thresholds, index: int, worker: int) -> None:
    for at in range(len(job.values)):
        bit = _hash(reinterpret(np.float32(job.values[at]), np.int32))
        job.bloom[bit >> 3] |= 1 << (bit & 7)


def index_thresholds(values: Mapping[int, F64], cuts: Mapping[int, F32]) -> Thresholds:
    """Both mappings are by feature, and ascend."""
    features = sorted(values)
    counts = np.zeros(max(features, default=0) + 1, np.int64)
    counts[features] = [len(values[each]) for each in features]
    thresholds = Thresholds(
        starts=starts_of(counts),
        values=np.concatenate([np.empty(0), *(values[each] for each in features)]),
        cuts=np.concatenate([np.empty(0, np.float32), *(cuts[each] for each in features)]),
        bloom=np.zeros(1 << (_HASH_BITS - 3), np.uint8),
    )
    _fill_bloom(thresholds)
    return thresholds


@kernel
def _on_own_side(thresholds: Thresholds, feature: int, value: float) -> Any:
    """The nearest float32 that is on the value's side of all the feature's thresholds."""
    rounded = np.float32(value)
    if feature + 1 >= len(thresholds.starts) or value != value:
        return rounded
    first, stop = thresholds.starts[feature], thresholds.starts[feature + 1]
    above, count = first, stop - first  # the search is for the first threshold that is not below the value
    while count:
        is_below = thresholds.values[above + (count >> 1)] < value
        above, count = above + where(is_below, (count >> 1) + 1, 0), (count - is_below) >> 1
    if above > first and rounded < thresholds.cuts[above - 1]:
        return thresholds.cuts[above - 1]
    if above < stop and rounded >= thresholds.cuts[above]:
        key = ordered_bits(thresholds.cuts[above]) - 1
        key -= key == -1  # which would be -0
        return reinterpret(np.int32(key ^ (key >> 31 & 0x7FFFFFFF)), np.float32)
    return rounded


@task
def round_block(job: Rounding, block: int, worker: int) -> None:
    source, target, bloom, start = job.source, job.target, job.thresholds.bloom, block * ROUNDING_BLOCK
    stop, words = minimum(start + ROUNDING_BLOCK, len(source)), view(target, np.int32)
    for cell in range(start, stop):
        target[cell] = np.float32(source[cell])
    if len(job.thresholds.values) == 0:
        return
    for cell in range(start, stop):
        bit = _hash(words[cell])
        if len(bloom) == 0 or bloom[bit >> 3] >> (bit & 7) & 1:
            column = cell // job.n_rows if job.n_rows else cell % job.n_columns
            target[cell] = _on_own_side(job.thresholds, job.first_feature + column, source[cell])


def rounded_by(thresholds: Thresholds, values: F64, nthread: int | None, first_feature: int = 0) -> F32:
    """A matrix as float32. It must be aligned, and contiguous in either order."""
    rounded, (n_rows, n_columns) = np.empty_like(values, np.float32), values.shape
    job = Rounding(
        source=values.ravel("K"),
        target=rounded.ravel("K"),
        thresholds=thresholds,
        n_rows=0 if values.flags.c_contiguous else n_rows,
        n_columns=n_columns,
        first_feature=first_feature,
    )
    thread_pool = brief_thread_pool(nthread if values.size > _CELLS_PER_THREAD else 1)
    thread_pool.run(round_block, job, -(-values.size // ROUNDING_BLOCK))
    return rounded
