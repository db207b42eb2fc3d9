"""Drawing the rows that a tree is grown on. A row's draw depends only on the tree's key and its number."""

from typing import Any

import numpy as np

from hornbeam.backends.base import TreeRequest
from hornbeam.backends.cpu.partition import VECTOR, place_vector
from hornbeam.backends.cpu.routing import Routing, run_of, shard_rows, shard_tags
from hornbeam.backends.cpu.tags import UNSAMPLED
from hornbeam.runtime.hashing import make_key, random_bits
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.spans import F32, U32, copy, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import convert, lane_numbers, load, mask_to_bits, splat, store, where


class RowSample(Struct):
    key: int = 0
    subsample: float = 1.0
    probabilities: F32 = EMPTY  # for each row, if they differ
    numbers: U32 = EMPTY  # each row's number in the whole table, if this process holds only a part

    def configure(self, request: TreeRequest) -> None:
        self.subsample = request.subsample
        if request.subsample < 1:
            self.key = make_key(*request.key)
            self.probabilities = EMPTY if request.probabilities is None else request.probabilities


class RowSampling(Struct):
    routing: Routing
    sample: RowSample


@inline
def _draw(key: int, rows: Any) -> Any:
    return convert(random_bits(key, rows) >> 8, np.float32) * np.float32(2.0**-24)


@inline
def is_sampled(sample: RowSample, row: int) -> bool:
    if sample.subsample == 1:
        return True
    draw = _draw(sample.key, sample.numbers[row] if len(sample.numbers) else row)
    return draw < (sample.probabilities[row] if len(sample.probabilities) else np.float32(sample.subsample))


@task
def sample_rows(job: RowSampling, shard: int, worker: int) -> None:
    """Put a shard's sampled rows first, as the root's run, and tag the others."""
    routing, sample = job.routing, job.sample
    probabilities, key, subsample = sample.probabilities, sample.key, sample.subsample
    rows, first_row = shard_rows(routing, shard), routing.shard_starts[shard]
    others = view(part(routing.scratch, worker, routing.scratch_words), np.uint32)
    tags = shard_tags(routing, shard)
    n_kept, n_whole, in_table = 0, len(rows) & -VECTOR, sample.numbers
    for i in range(0, n_whole, VECTOR):
        numbers = convert(lane_numbers(VECTOR), np.uint32) + (first_row + i)
        draws = _draw(key, load(in_table, first_row + i, VECTOR) if len(in_table) else numbers)
        is_kept = (
            draws < load(probabilities, first_row + i, VECTOR) if len(probabilities) else draws < subsample
        )
        n_kept += place_vector(numbers, mask_to_bits(is_kept), rows, n_kept, others, i - n_kept)
        if len(tags):
            store(tags, i, where(is_kept, splat(np.uint8(0), VECTOR), UNSAMPLED))
    for i in range(n_whole, len(rows)):
        rows[n_kept] = others[i - n_kept] = first_row + i
        is_drawn = is_sampled(sample, first_row + i)
        n_kept += is_drawn
        if len(tags):
            tags[i] = 0 if is_drawn else UNSAMPLED
    copy(others[: len(rows) - n_kept], rows[n_kept:])
    run_of(routing, shard, 0)[1] = n_kept
