"""Starting a tree on the device: gradient statistics, rounding to fixed point, and row sampling.

Shared memory adds 32 bits at a time. A rounded gradient that is wider is cut into two *limbs*, which are
summed as if they were outputs of their own. Each limb of each output is a *plane* of (g, h) pairs.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.backends.cpu.sampling import RowSample, is_sampled
from hornbeam.backends.cuda.routing import RANGE_THREADS, RANGES_RESIDENT, Routing, rows_in_range
from hornbeam.runtime.cuda.language import (
    add_to,
    barrier,
    block_max,
    block_sum,
    clear_shared,
    first_item,
    item_stride,
    load_aligned,
    n_threads,
    raise_to,
    shared,
)
from hornbeam.runtime.cuda.tasks import device_task
from hornbeam.runtime.spans import F32, I64, part, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import convert, maximum
from hornbeam.tree.fixed_point import (
    LARGEST_WORDS,
    STATS_WORDS,
    exponent_words,
    is_in_stats,
    noise_scales,
    noise_terms,
    quantize,
)
from hornbeam.tree.state import GRADIENT_SCALE

_STATS_THREADS = 512


class Rounding(Struct):
    routing: Routing
    sample: RowSample
    gradients: F32 = EMPTY
    gradient_start: int = 0
    gradient_scale: Annotated[Any, GRADIENT_SCALE] = EMPTY
    limb_bits: int = 0  # of the lower limb, or 0 if there is only one
    planes: I64  # by rows, with g in the low half
    stats: I64 = EMPTY  # by output
    totals: I64 = EMPTY  # outputs by (g, h), or by the two `noise_terms`


@device_task(_STATS_THREADS, 4 * (STATS_WORDS + _STATS_THREADS), 4)
def gather_stats(job: Rounding, block: int, thread: int) -> None:
    n_rows, counts = job.routing.n_rows, shared(np.int32)[:STATS_WORDS]
    scratch = shared(np.int32)[STATS_WORDS:]
    for output in range(len(job.gradient_scale)):
        bits = view(part(job.gradients, job.gradient_start + output, 2 * n_rows), np.int32)
        stats, largest_g, largest_h = part(job.stats, output, STATS_WORDS), 0, 0
        clear_shared(counts, thread)
        for row in range(first_item(block, thread), n_rows, item_stride()):
            pair = load_aligned(bits, 2 * row, 2) & 0x7FFFFFFF
            largest_g, largest_h = maximum(largest_g, pair[0]), maximum(largest_h, pair[1])
            if is_in_stats(row):
                for word in exponent_words(pair[0], pair[1]):
                    add_to(counts, word, 1)
        largest = block_max(scratch, thread, largest_g), block_max(scratch, thread, largest_h)
        if thread < 2:
            raise_to(stats, LARGEST_WORDS[thread], largest[thread])
        for word in range(thread, STATS_WORDS, n_threads()):
            if counts[word]:
                add_to(stats, word, counts[word])
        barrier()


@device_task(shared_bytes=8 * 256)
def measure_noise(job: Rounding, block: int, thread: int) -> None:
    n_rows = job.routing.n_rows
    for output in range(len(job.gradient_scale)):
        pairs = part(job.gradients, job.gradient_start + output, 2 * n_rows)
        scales, squares, cover = noise_scales(job.gradient_scale[output], n_rows), 0, 0
        for row in range(first_item(block, thread), n_rows, item_stride()):
            square, weight = noise_terms(pairs[2 * row], pairs[2 * row + 1], scales)
            squares, cover = squares + square, cover + weight
        sums = block_sum(shared(np.int64), thread, squares), block_sum(shared(np.int64), thread, cover)
        if thread < 2:
            add_to(job.totals, 2 * output + thread, sums[thread])


@device_task(RANGE_THREADS, 8 * RANGE_THREADS, RANGES_RESIDENT)
def start_rows(job: Rounding, block: int, thread: int) -> None:
    """Fill the planes, put every row at the root, and sum and count those that are sampled."""
    routing, scratch, limb_bits = job.routing, shared(np.int64), job.limb_bits
    n_rows, (start, stop), low_mask = routing.n_rows, rows_in_range(routing, block), (1 << limb_bits) - 1
    for output in range(len(job.gradient_scale)):
        pairs = part(job.gradients, job.gradient_start + output, 2 * n_rows)
        planes = job.planes[output * (2 if limb_bits else 1) * n_rows :]
        per_g, per_h = (
            np.float32(job.gradient_scale[output].per_g),
            np.float32(job.gradient_scale[output].per_h),
        )
        total_g = total_h = count = 0
        for row in range(start + thread, stop, n_threads()):
            pair, is_kept = load_aligned(pairs, 2 * row, 2), int(is_sampled(job.sample, row))
            g = convert(quantize(pair[0], per_g, np.float32(0)), np.int64)
            h = convert(quantize(pair[1], per_h, np.float32(1)), np.int64)
            total_g, total_h, count = total_g + (g & -is_kept), total_h + (h & -is_kept), count + is_kept
            if limb_bits:
                planes[n_rows + row] = (h & low_mask) << 32 | g & low_mask
            planes[row] = h >> limb_bits << 32 | g >> limb_bits & 0xFFFFFFFF
            if output == 0:
                routing.places[row] = 1 - is_kept
        sums = block_sum(scratch, thread, total_g), block_sum(scratch, thread, total_h)
        count = block_sum(scratch, thread, count)
        if thread < 2:
            add_to(job.totals, 2 * output + thread, sums[thread])
        if thread == 0 and output == 0:
            routing.range_counts[block] = count
            add_to(job.totals, 2 * len(job.gradient_scale), count)
