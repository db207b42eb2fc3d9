"""LambdaMART (Burges, 2010), with the position debiasing of Unbiased LambdaMART (Hu et al., 2019).

Each pair of documents with different labels gets a logistic gradient, its *lambda*, weighted by how much
swapping them would change the metric. Kernels arrange a query by rank, and pair a document with 16 others at
a time.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.errors import XGBoostError
from hornbeam.objectives.base import SMALLEST_HESSIAN, GradientStep, Objective
from hornbeam.objectives.blocks import LANES
from hornbeam.objectives.labels import single_label
from hornbeam.objectives.queries import (
    DEFAULT_CUTOFF,
    ROW_BITS,
    Queries,
    discounts,
    gains_and_ideals,
    global_starts,
    places_by_label,
    query_of_places,
    query_weights,
    rank_query,
    read_queries,
    require_binary,
    require_relevance,
)
from hornbeam.params import Params
from hornbeam.runtime.hashing import derive_key, make_key, random_bits
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.maths import exp, log, log1p, softplus
from hornbeam.runtime.spans import F32, F64, I32, I64, aligned_zeros, clear
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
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

_BIAS_NAMES = ("ti+", "tj-")
_MOST_TRACKED = 2**16
_PAIR_DRAWS = 0x70616972  # keeps these draws apart from others of the same seed and round

_PAIRWISE, _NDCG, _AVERAGE_PRECISION = range(3)

# The columns of a query's scratch, each `stride` long and indexed by rank. Swapping two documents changes the
# metric by the difference of their gains times the difference of their ranks' discounts. For average
# precision, the discounts depend on whether the better document falls or rises.
_SCORE, _GAIN, _DISCOUNT_FALLING, _DISCOUNT_RISING, _IS_TRACKED, _GRADIENT, _HESSIAN, _N_COLUMNS = range(8)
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
    # For position bias: the positions tracked, the estimates for both documents of a pair, and their costs.
    n_tracked: int = 0
    better_bias: F32 = EMPTY
    worse_bias: F32 = EMPTY
    costs: F64 = EMPTY
    total_costs: F64 = EMPTY
    bias_exponent: float = 1.0


@inline
def _pair_terms(gap: Any, upper_is_better: Any, change: Any, scales_by_gap: bool) -> tuple[Any, Any, Any]:
    """A pair's lambda (positive if the upper document should rise), its Hessian and its weight."""
    weight = where(scales_by_gap, change / (gap + np.float32(0.01)), change)
    odds = exp(-gap)
    likely = np.float32(1) / (np.float32(1) + odds)
    unlikely = odds * likely
    hessian = maximum(likely * unlikely, np.float32(SMALLEST_HESSIAN)) * weight
    return where(upper_is_better, unlikely, -likely) * weight, hessian + hessian, weight


@kernel
def _fill_columns(job: LambdaJob, keys: I64, start: int, columns: F32, stride: int, ranks: I32) -> None:
    """Fill the columns from the query's sorted keys, and note each position's rank."""
    rows, gains, margins = job.queries.rows[start:], job.gains[start:], job.margins
    clear(columns)
    found = precisions = 0.0
    for rank in range(len(keys)):
        position = keys[rank] & ROW_BITS
        ranks[position] = rank
        columns[_SCORE * stride + rank] = margins[rows[position]]
        columns[_GAIN * stride + rank] = gains[position]
        columns[_IS_TRACKED * stride + rank] = position < job.n_tracked
        falling = rising = convert(job.discounts[rank], np.float64)
        if job.measure == _AVERAGE_PRECISION:
            reciprocal = 1.0 / (rank + 1)
            falling = found * reciprocal - precisions
            rising = falling + reciprocal
            if gains[position] > 0:
                found, precisions = found + 1.0, precisions + reciprocal
        columns[_DISCOUNT_FALLING * stride + rank] = falling
        columns[_DISCOUNT_RISING * stride + rank] = rising


@kernel
def _pair_with_all_below(
    job: LambdaJob, columns: F32, stride: int, count: int, upper: int, scales_by_gap: bool
) -> float:
    """Add a rank's pairs, except those of two tracked positions. Return the sum of the absolute lambdas."""
    score, gain = columns[_SCORE * stride + upper], columns[_GAIN * stride + upper]
    falling, rising = columns[_DISCOUNT_FALLING * stride + upper], columns[_DISCOUNT_RISING * stride + upper]
    is_tracked, is_pairwise = columns[_IS_TRACKED * stride + upper], job.measure == _PAIRWISE
    lambdas = hessians = sizes = splat(np.float32(0), LANES)
    for lower in range((upper + 1) // LANES * LANES, count, LANES):
        ranks = convert(lane_numbers(LANES), np.int32) + lower
        gain_gap = gain - load(columns, _GAIN * stride + lower, LANES)
        is_pair = (gain_gap != 0.0) & (ranks > upper) & (ranks < count)
        is_pair &= load(columns, _IS_TRACKED * stride + lower, LANES) * is_tracked == 0.0
        if mask_to_bits(is_pair):
            discount = where(
                gain_gap > 0.0,
                falling - load(columns, _DISCOUNT_FALLING * stride + lower, LANES),
                rising - load(columns, _DISCOUNT_RISING * stride + lower, LANES),
            )
            change = where(is_pair, where(is_pairwise, 1.0, abs(gain_gap * discount)), 0.0)
            gap = abs(score - load(columns, _SCORE * stride + lower, LANES))
            lambda_, hessian, _ = _pair_terms(gap, gain_gap > 0.0, change, scales_by_gap)
            store(
                columns,
                _GRADIENT * stride + lower,
                load(columns, _GRADIENT * stride + lower, LANES) + lambda_,
            )
            store(
                columns, _HESSIAN * stride + lower, load(columns, _HESSIAN * stride + lower, LANES) + hessian
            )
            lambdas, hessians, sizes = lambdas + lambda_, hessians + hessian, sizes + abs(lambda_)
    columns[_GRADIENT * stride + upper] -= sum_lanes(lambdas)
    columns[_HESSIAN * stride + upper] += sum_lanes(hessians)
    return np.float64(sum_lanes(sizes))


@kernel
def _add_pair(
    job: LambdaJob,
    batch: int,
    columns: F32,
    stride: int,
    ranks: I32,
    better: int,
    worse: int,
    scales_by_gap: bool,
) -> float:
    """Add the pair of two positions, allowing for their bias. Return its absolute lambda."""
    upper, lower = minimum(ranks[better], ranks[worse]), maximum(ranks[better], ranks[worse])
    upper_is_better = upper == ranks[better]
    discount = columns[where(upper_is_better, _DISCOUNT_FALLING, _DISCOUNT_RISING) * stride :]
    change = abs(
        (columns[_GAIN * stride + upper] - columns[_GAIN * stride + lower])
        * (discount[upper] - discount[lower])
    )
    gap = columns[_SCORE * stride + upper] - columns[_SCORE * stride + lower]
    change = where(job.measure == _PAIRWISE, np.float32(1), change)
    lambda_, hessian, weight = _pair_terms(gap, upper_is_better, change, scales_by_gap)
    if better < job.n_tracked and worse < job.n_tracked:
        better_bias, worse_bias = job.better_bias[better], job.worse_bias[worse]
        cost = np.float64(weight * softplus(where(upper_is_better, gap, -gap)))
        costs = job.costs[2 * batch * job.n_tracked :]
        if worse_bias >= _NO_BIAS:
            costs[better] += rint(cost / worse_bias * _COST_UNITS)
        if better_bias >= _NO_BIAS:
            costs[job.n_tracked + worse] += rint(cost / better_bias * _COST_UNITS)
        if better_bias >= _NO_BIAS and worse_bias >= _NO_BIAS:
            lambda_, hessian = lambda_ / better_bias / worse_bias, hessian / better_bias / worse_bias
    columns[_GRADIENT * stride + upper] -= lambda_
    columns[_GRADIENT * stride + lower] += lambda_
    columns[_HESSIAN * stride + upper] += hessian
    columns[_HESSIAN * stride + lower] += hessian
    return np.float64(abs(lambda_))


@kernel
def _add_top_pairs(
    job: LambdaJob, batch: int, query: int, columns: F32, stride: int, ranks: I32, scales_by_gap: bool
) -> float:
    """Add every pair that has a document among the top ranks. Return the query's normalising factor."""
    gains, count, size = job.gains[job.queries.starts[query] :], len(ranks), 0.0
    for upper in range(minimum(job.pairs, count - 1)):
        size += _pair_with_all_below(job, columns, stride, count, upper, scales_by_gap)
    for better in range(minimum(job.n_tracked, count)):
        for worse in range(minimum(job.n_tracked, count)):
            if gains[better] > gains[worse] and minimum(ranks[better], ranks[worse]) < job.pairs:
                size += _add_pair(job, batch, columns, stride, ranks, better, worse, scales_by_gap)
    return log1p(2.0 * size) / (2.0 * size * log(2.0)) if size > 0 else 1.0


@kernel
def _add_drawn_pairs(
    job: LambdaJob, batch: int, query: int, columns: F32, stride: int, ranks: I32, scales_by_gap: bool
) -> float:
    """Pair each document with random ones of other labels. Return the query's normalising factor."""
    start, count = job.queries.starts[query], len(ranks)
    by_label = job.by_label[start:]
    for draw in range(job.pairs):
        key = derive_key(job.key, draw)
        for own in range(count):
            run_start, run_size = job.run_starts[start + own], job.run_sizes[start + own]
            if run_size < count:
                other = (random_bits(key, job.draw_starts[query] + own) * (count - run_size)) >> 32
                other += where(other >= run_start, run_size, 0)
                better, worse = by_label[minimum(own, other)], by_label[maximum(own, other)]
                _add_pair(job, batch, columns, stride, ranks, better, worse, scales_by_gap)
    return 1.0 / job.pairs


@task
def _compute_lambdas(job: LambdaJob, batch: int, worker: int) -> None:
    queries, gradients = job.queries, job.gradients
    first = queries.scratch_starts[batch]
    clear(job.costs[2 * batch * job.n_tracked : 2 * (batch + 1) * job.n_tracked])
    for query in range(queries.batch_starts[batch], queries.batch_starts[batch + 1]):
        keys = rank_query(queries, batch, query, job.margins)
        start, count = queries.starts[query], len(keys)
        if count == 0:
            continue
        stride = (count + LANES - 1) // LANES * LANES
        columns = job.columns[_N_COLUMNS * first : _N_COLUMNS * (first + stride)]
        ranks = job.ranks[first : first + count]
        _fill_columns(job, keys, start, columns, stride, ranks)
        scores_differ = (keys[0] >> 32) != (keys[count - 1] >> 32)
        scales_by_gap = job.normalizes_scores != 0 and scores_differ
        if len(job.by_label):
            factor = _add_drawn_pairs(job, batch, query, columns, stride, ranks, scales_by_gap)
        else:
            factor = _add_top_pairs(job, batch, query, columns, stride, ranks, scales_by_gap)
        factor = where(job.normalizes != 0, factor, 1.0) * job.weights[query]
        for position in range(count):
            row, rank = queries.rows[start + position], ranks[position]
            gradients[2 * row] = columns[_GRADIENT * stride + rank] * factor
            gradients[2 * row + 1] = columns[_HESSIAN * stride + rank] * factor


@task
def _update_bias(job: LambdaJob, side: int, worker: int) -> None:
    """Estimate the bias of the better documents (side 0) or the worse ones from this round's costs."""
    bias, n_tracked = job.worse_bias if side else job.better_bias, job.n_tracked
    first = 0.0
    for position in range(len(bias)):
        cost = job.total_costs[side * n_tracked + position] if position < n_tracked else 0.0
        if position == 0:
            first = cost
        if first >= _NO_BIAS:
            bias[position] = exp(log(cost / first) * job.bias_exponent)


class Pairwise(Objective):
    name = "rank:pairwise"
    needs_more_than_labels = True
    measure: ClassVar[int] = _PAIRWISE
    metric_family: ClassVar[str] = "ndcg"
    block_name = "lambdarank_param"
    block_parameters = (
        "lambdarank_bias_norm",
        "lambdarank_normalization",
        "lambdarank_num_pair_per_sample",
        "lambdarank_pair_method",
        "lambdarank_score_normalization",
        "lambdarank_unbiased",
        "ndcg_exp_gain",
    )

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.draws_pairs = params.lambdarank_pair_method == "mean"
        self.pairs = params.lambdarank_num_pair_per_sample or (1 if self.draws_pairs else DEFAULT_CUTOFF)
        self.default_metric = self.metric_family + ("" if self.draws_pairs else f"@{self.pairs}")
        n_tracked = DEFAULT_CUTOFF if self.draws_pairs else min(self.pairs, _MOST_TRACKED)
        # The position bias of a pair's better and worse document. Every round's gradients update it.
        self.bias = np.ones((2, n_tracked if params.lambdarank_unbiased else 0), np.float32)

    def n_outputs(self, targets: Targets) -> int:
        return 1

    def check_labels(self, targets: Targets) -> None:
        single_label(targets, self.name)
        query_weights(targets, self.name)

    def estimate_base_score(self, targets: Targets, thread_pool: ThreadPool) -> F32:
        return np.zeros(1, np.float32)  # a query's gradients add up to zero

    def gains(self, queries: Queries) -> F32:
        return queries.labels

    def prepare(self, targets: Targets, margins: F32, gradients: F32) -> GradientStep:
        params, queries = self.params, read_queries(targets, self.name)
        capacity = queries.scratch_starts[-1]
        n_tracked = min(
            self.bias.shape[1], int(targets.communicator.max(np.diff(queries.starts).max(initial=0)))
        )
        job = LambdaJob(
            queries=queries,
            margins=margins,
            gradients=gradients,
            measure=self.measure,
            gains=self.gains(queries),
            discounts=discounts(queries),
            weights=query_weights(targets, self.name),
            pairs=self.pairs,
            normalizes=params.lambdarank_normalization,
            normalizes_scores=params.lambdarank_score_normalization,
            columns=aligned_zeros(_N_COLUMNS * capacity, np.float32),
            ranks=np.empty(capacity, np.int32),
            n_tracked=n_tracked,
            better_bias=self.bias[0],
            worse_bias=self.bias[1],
            costs=np.zeros(2 * queries.n_batches * n_tracked),
            bias_exponent=1 / (1 + params.lambdarank_bias_norm),
        )
        if self.draws_pairs:
            job.by_label, job.run_starts, job.run_sizes = _label_runs(queries)
            job.draw_starts = global_starts(queries, targets.communicator)

        def compute(thread_pool: ThreadPool, round_index: int) -> None:
            job.key = make_key(params.seed, round_index, _PAIR_DRAWS)
            thread_pool.run(_compute_lambdas, job, queries.n_batches)
            if n_tracked:
                job.total_costs = targets.communicator.sum(job.costs.reshape(-1, 2 * n_tracked).sum(axis=0))
                thread_pool.run(_update_bias, job, 2)

        return compute

    def to_block(self) -> dict[str, Any]:
        saved_bias = dict(zip(_BIAS_NAMES, self.bias.tolist(), strict=True)) if self.bias.size else {}
        return super().to_block() | saved_bias

    def restore(self, block: Mapping[str, Any]) -> None:
        for bias, name in zip(self.bias, _BIAS_NAMES, strict=True):
            try:
                saved = np.array(block.get(name, ()), np.float32).ravel()[: len(bias)]
            except (TypeError, ValueError, OverflowError):
                raise XGBoostError(f"The model's `{name}` must be a list of numbers.") from None
            bias[: len(saved)] = saved


def _label_runs(queries: Queries) -> tuple[Any, ...]:
    """The `by_label`, `run_starts` and `run_sizes` of a `LambdaJob`."""
    places, query = places_by_label(queries), query_of_places(queries)
    labels, offsets = queries.labels[places], queries.starts[query]
    is_first = np.arange(len(places)) == offsets
    is_first[1:] |= labels[1:] != labels[:-1]
    firsts = np.flatnonzero(is_first)
    sizes = np.diff(firsts, append=len(places))
    runs = (places - offsets, np.repeat(firsts, sizes) - offsets, np.repeat(sizes, sizes))
    return tuple(each.astype(np.int32) for each in runs)


def _relative(gains: F32, best: Any, queries: Queries) -> F32:
    return (gains / np.where(best > 0, best, 1)[query_of_places(queries)]).astype(np.float32)


class NormalizedDiscountedGain(Pairwise):
    name = "rank:ndcg"
    measure = _NDCG

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        require_relevance(single_label(targets, self.name), self.params.ndcg_exp_gain, self.name)

    def gains(self, queries: Queries) -> F32:
        cutoff = len(queries.labels) if self.draws_pairs else self.pairs
        return _relative(*gains_and_ideals(queries, self.params.ndcg_exp_gain, cutoff), queries)


class MeanAveragePrecision(Pairwise):
    name = "rank:map"
    measure = _AVERAGE_PRECISION
    metric_family = "map"

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        require_binary(single_label(targets, self.name), self.name)

    def gains(self, queries: Queries) -> F32:
        return _relative(queries.labels, np.bincount(query_of_places(queries), queries.labels), queries)
