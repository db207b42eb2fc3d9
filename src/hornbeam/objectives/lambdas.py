"""LambdaMART's gradients. A query is laid out by rank, and a document meets 16 others at a time."""

from typing import Any

import numpy as np

from hornbeam.objectives.base import SMALLEST_HESSIAN
from hornbeam.objectives.blocks import LANES
from hornbeam.objectives.queries import ROW_BITS, Queries, rank_query
from hornbeam.runtime.hashing import derive_key, random_bits
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.maths import exp, log, log1p, softplus
from hornbeam.runtime.spans import F32, F64, I32, I64, clear
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import (
    convert,
    lane_numbers,
    load,
    mask_to_bits,
    maximum,
    minimum,
    rint,
    splat,
    store,
    sum_lanes,
    where,
)

PAIRWISE, NDCG, AVERAGE_PRECISION = range(3)

# The columns of a batch's scratch, all by rank. Swapping two documents changes the measure by the difference
# of their gains times the difference of their ranks' worth, which may depend on whether the better one falls.
_SCORE, _GAIN, _WORTH_FALLING, _WORTH_RISING, _IS_TRACKED, _GRADIENT, _HESSIAN, N_COLUMNS = range(8)
_NO_BIAS = 1e-16
_COST_UNITS = 2.0**24  # costs are whole numbers, so that their sums do not depend on the order of the queries


class LambdaJob(Struct):
    queries: Queries
    margins: F32
    gradients: F32
    measure: int
    gains: F32  # by place, and relative to the best that the query can score
    discounts: F32
    weights: F64  # by query
    pairs: int  # the documents that count as top, or the partners drawn for each
    normalizes: bool
    normalizes_scores: bool
    columns: F32
    ranks: I32  # scratch: by position in the query
    # For drawn pairs: positions by descending label, and for each of those the run that shares its label.
    by_label: I32 = EMPTY
    run_starts: I32 = EMPTY
    run_sizes: I32 = EMPTY
    draw_starts: I64 = EMPTY  # by query, the counter of its first draw
    key: int = 0
    # For position bias, of the better and of the worse document: estimates, and each batch's costs.
    n_tracked: int = 0
    better_bias: F32 = EMPTY
    worse_bias: F32 = EMPTY
    costs: F64 = EMPTY
    total_costs: F64 = EMPTY
    bias_exponent: float = 1.0


@inline
def _pair_terms(gap: Any, upper_is_better: Any, change: Any, divides: bool) -> tuple[Any, Any, Any]:
    """For scores `gap` apart: the upward pull on the upper document, the Hessian, and the pair's weight."""
    weight = where(divides, change / (gap + np.float32(0.01)), change)
    odds = exp(-gap)
    likely = np.float32(1) / (np.float32(1) + odds)
    unlikely = odds * likely
    hessian = maximum(likely * unlikely, np.float32(SMALLEST_HESSIAN)) * weight
    return where(upper_is_better, unlikely, -likely) * weight, hessian + hessian, weight


@kernel
def _lay_out(job: LambdaJob, keys: I64, start: int, columns: F32, room: int, ranks: I32) -> None:
    rows, gains, margins = job.queries.rows[start:], job.gains[start:], job.margins
    clear(columns)
    found = precisions = 0.0
    for rank in range(len(keys)):
        position = keys[rank] & ROW_BITS
        ranks[position] = rank
        columns[_SCORE * room + rank], columns[_GAIN * room + rank] = margins[rows[position]], gains[position]
        columns[_IS_TRACKED * room + rank] = position < job.n_tracked
        falling = rising = convert(job.discounts[rank], np.float64)
        if job.measure == AVERAGE_PRECISION:
            share = 1.0 / (rank + 1)
            falling = found * share - precisions
            rising = falling + share
            if gains[position] > 0:
                found, precisions = found + 1.0, precisions + share
        columns[_WORTH_FALLING * room + rank], columns[_WORTH_RISING * room + rank] = falling, rising


@kernel
def _pair_with_all_below(
    job: LambdaJob, columns: F32, room: int, count: int, upper: int, divides: bool
) -> float:
    """Add a rank's pairs, except those of two tracked positions. Return the total size of the pulls."""
    score, gain = columns[_SCORE * room + upper], columns[_GAIN * room + upper]
    falling, rising = columns[_WORTH_FALLING * room + upper], columns[_WORTH_RISING * room + upper]
    is_tracked, is_pairwise = columns[_IS_TRACKED * room + upper], job.measure == PAIRWISE
    pulls = hessians = sizes = splat(np.float32(0), LANES)
    for lower in range((upper + 1) // LANES * LANES, count, LANES):
        ranks = convert(lane_numbers(LANES), np.int32) + lower
        lead = gain - load(columns, _GAIN * room + lower, LANES)
        is_pair = (lead != 0.0) & (ranks > upper) & (ranks < count)
        is_pair &= load(columns, _IS_TRACKED * room + lower, LANES) * is_tracked == 0.0
        if mask_to_bits(is_pair):
            worth = where(
                lead > 0.0,
                falling - load(columns, _WORTH_FALLING * room + lower, LANES),
                rising - load(columns, _WORTH_RISING * room + lower, LANES),
            )
            change = where(is_pair, where(is_pairwise, 1.0, abs(lead * worth)), 0.0)
            gap = abs(score - load(columns, _SCORE * room + lower, LANES))
            pull, hessian, _ = _pair_terms(gap, lead > 0.0, change, divides)
            store(columns, _GRADIENT * room + lower, load(columns, _GRADIENT * room + lower, LANES) + pull)
            store(columns, _HESSIAN * room + lower, load(columns, _HESSIAN * room + lower, LANES) + hessian)
            pulls, hessians, sizes = pulls + pull, hessians + hessian, sizes + abs(pull)
    columns[_GRADIENT * room + upper] -= sum_lanes(pulls)
    columns[_HESSIAN * room + upper] += sum_lanes(hessians)
    return np.float64(sum_lanes(sizes))


@kernel
def _add_pair(
    job: LambdaJob, batch: int, columns: F32, room: int, ranks: I32, better: int, worse: int, divides: bool
) -> float:
    """Add the pair of two positions, allowing for their bias. Return the size of its pull."""
    upper, lower = minimum(ranks[better], ranks[worse]), maximum(ranks[better], ranks[worse])
    upper_is_better = upper == ranks[better]
    worth = columns[where(upper_is_better, _WORTH_FALLING, _WORTH_RISING) * room :]
    change = abs(
        (columns[_GAIN * room + upper] - columns[_GAIN * room + lower]) * (worth[upper] - worth[lower])
    )
    gap = columns[_SCORE * room + upper] - columns[_SCORE * room + lower]
    change = where(job.measure == PAIRWISE, np.float32(1), change)
    pull, hessian, weight = _pair_terms(gap, upper_is_better, change, divides)
    if better < job.n_tracked and worse < job.n_tracked:
        better_bias, worse_bias = job.better_bias[better], job.worse_bias[worse]
        cost = np.float64(weight * softplus(where(upper_is_better, gap, -gap)))
        costs = job.costs[2 * batch * job.n_tracked :]
        if worse_bias >= _NO_BIAS:
            costs[better] += rint(cost / worse_bias * _COST_UNITS)
        if better_bias >= _NO_BIAS:
            costs[job.n_tracked + worse] += rint(cost / better_bias * _COST_UNITS)
        if better_bias >= _NO_BIAS and worse_bias >= _NO_BIAS:
            pull, hessian = pull / better_bias / worse_bias, hessian / better_bias / worse_bias
    columns[_GRADIENT * room + upper] -= pull
    columns[_GRADIENT * room + lower] += pull
    columns[_HESSIAN * room + upper] += hessian
    columns[_HESSIAN * room + lower] += hessian
    return np.float64(abs(pull))


@kernel
def _add_top_pairs(
    job: LambdaJob, batch: int, query: int, columns: F32, room: int, ranks: I32, divides: bool
) -> float:
    """Return the query's normalising factor."""
    gains, count, size = job.gains[job.queries.starts[query] :], len(ranks), 0.0
    for upper in range(minimum(job.pairs, count - 1)):
        size += _pair_with_all_below(job, columns, room, count, upper, divides)
    for better in range(minimum(job.n_tracked, count)):
        for worse in range(minimum(job.n_tracked, count)):
            if gains[better] > gains[worse] and minimum(ranks[better], ranks[worse]) < job.pairs:
                size += _add_pair(job, batch, columns, room, ranks, better, worse, divides)
    return log1p(2.0 * size) / (2.0 * size * log(2.0)) if size > 0 else 1.0


@kernel
def _add_drawn_pairs(
    job: LambdaJob, batch: int, query: int, columns: F32, room: int, ranks: I32, divides: bool
) -> float:
    """Return the query's normalising factor."""
    start, count = job.queries.starts[query], len(ranks)
    by_label = job.by_label[start:]
    for draw in range(job.pairs):
        key = derive_key(job.key, draw)
        for own in range(count):
            run_start, run_size = job.run_starts[start + own], job.run_sizes[start + own]
            if run_size < count:
                other = random_bits(key, job.draw_starts[query] + own) * (count - run_size) >> 32
                other += where(other >= run_start, run_size, 0)
                better, worse = by_label[minimum(own, other)], by_label[maximum(own, other)]
                _add_pair(job, batch, columns, room, ranks, better, worse, divides)
    return 1.0 / job.pairs


@task
def compute_lambdas(job: LambdaJob, batch: int, worker: int) -> None:
    queries, gradients = job.queries, job.gradients
    first = queries.room_starts[batch]
    clear(job.costs[2 * batch * job.n_tracked : 2 * (batch + 1) * job.n_tracked])
    for query in range(queries.batch_starts[batch], queries.batch_starts[batch + 1]):
        keys = rank_query(queries, batch, query, job.margins)
        start, count = queries.starts[query], len(keys)
        if count == 0:
            continue
        room = (count + LANES - 1) // LANES * LANES
        columns = job.columns[N_COLUMNS * first : N_COLUMNS * (first + room)]
        ranks = job.ranks[first : first + count]
        _lay_out(job, keys, start, columns, room, ranks)
        divides = job.normalizes_scores != 0 and keys[0] >> 32 != keys[count - 1] >> 32
        if len(job.by_label):
            factor = _add_drawn_pairs(job, batch, query, columns, room, ranks, divides)
        else:
            factor = _add_top_pairs(job, batch, query, columns, room, ranks, divides)
        factor = where(job.normalizes != 0, factor, 1.0) * job.weights[query]
        for position in range(count):
            row, rank = queries.rows[start + position], ranks[position]
            gradients[2 * row] = columns[_GRADIENT * room + rank] * factor
            gradients[2 * row + 1] = columns[_HESSIAN * room + rank] * factor


@task
def update_bias(job: LambdaJob, side: int, worker: int) -> None:
    """Estimate the bias of the better documents (side 0) or the worse ones from this round's costs."""
    bias, n_tracked = job.worse_bias if side else job.better_bias, job.n_tracked
    first = 0.0
    for position in range(len(bias)):
        cost = job.total_costs[side * n_tracked + position] if position < n_tracked else 0.0
        first = first if position else cost
        if first >= _NO_BIAS:
            bias[position] = exp(log(cost / first) * job.bias_exponent)
