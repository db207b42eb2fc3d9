"""Queries, and sorting their rows by score, for ranking objectives and metrics."""

from typing import Any

import numpy as np

from hornbeam.data.meta_info import Targets
from hornbeam.data.table import starts_of
from hornbeam.errors import XGBoostError
from hornbeam.objectives.blocks import LANES, block_scratch
from hornbeam.objectives.labels import require_all_rows, require_labels, single_label
from hornbeam.objectives.sums import mean
from hornbeam.runtime.communicator import Communicator
from hornbeam.runtime.intrinsics import count_ones
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.sorting import ordered_bits
from hornbeam.runtime.spans import F32, F64, I64, clear, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import load, mask_to_bits, splat, store

DEFAULT_CUTOFF = 32
ROW_BITS = 0xFFFFFFFF  # the low half of a sort key
_SIGN_BIT = 0x80000000
_BATCH_ROWS = 2048
_MOST_TO_COUNT = 160  # rows; beyond that a radix sort is quicker than comparing all pairs


class Queries(Struct):
    """Rows arranged query by query, in batches of queries that are each one task index.

    A *place* is an index into that arrangement. A *position* counts from the start of a query, and a *rank*
    does so after the query is sorted by score.
    """

    starts: I64  # the first place of each query, then the row count
    rows: I64  # the row at each place
    labels: F32  # by place
    batch_starts: I64  # the first query of each batch, then the query count
    scratch_starts: I64  # per batch; its scratch holds its longest query, in whole vectors
    keys: I64  # scratch for sorting, twice that size
    n_batches: int


def read_queries(targets: Targets, needed_by: str) -> Queries:
    """Without `group` or `qid`, all rows are one query."""
    n_rows, labels = targets.n_rows, single_label(targets, needed_by)
    if targets.query_starts is None:
        require_all_rows(targets, needed_by, "without `qid`, all rows are one query")
    starts = np.array([0, n_rows]) if targets.query_starts is None else targets.query_starts
    rows = np.arange(n_rows) if targets.query_rows is None else targets.query_rows
    sizes = np.diff(starts)
    if starts[0] != 0 or starts[-1] != n_rows or (sizes < 0).any() or len(rows) != n_rows:
        raise XGBoostError(
            f"Invalid group structure for {needed_by}: the sizes in `group` must add up to {n_rows}."
        )
    firsts = np.flatnonzero(np.diff(starts[:-1] // _BATCH_ROWS, prepend=-1))
    capacities = (np.maximum.reduceat(sizes, firsts) // LANES + 1) * LANES
    return Queries(
        starts=starts,
        rows=rows,
        labels=labels[rows],
        batch_starts=np.append(firsts, [len(sizes)]),
        scratch_starts=np.append([0], np.cumsum(capacities)),
        keys=np.empty(2 * capacities.sum(), np.int64),
        n_batches=len(firsts),
    )


def query_weights(targets: Targets, needed_by: str) -> F64:
    """A weight for each query, scaled to a mean of one."""
    n_queries = 1 if targets.query_starts is None else len(targets.query_starts) - 1
    if targets.weights is None:
        return np.ones(n_queries)
    if len(targets.weights) != n_queries:
        raise XGBoostError(
            f"Size of weight must equal the number of query groups for {needed_by}: there are {n_queries} "
            f"(from `group` or `qid`) and {len(targets.weights)} weights."
        )
    return targets.weights.astype(np.float64) / (mean(targets.weights, None, targets.communicator) or 1)


def global_starts(queries: Queries, communicator: Communicator) -> I64:
    """Each query's first place among all the workers' queries, taken in order of their first rows."""
    if communicator.row_numbers is None:
        return queries.starts
    first_rows = communicator.row_numbers[queries.rows[queries.starts[:-1]]]
    all_first_rows, sizes = np.hstack(communicator.gather(np.stack([first_rows, np.diff(queries.starts)])))
    order = np.argsort(all_first_rows)
    return starts_of(sizes[order])[np.searchsorted(all_first_rows[order], first_rows)]


def require_binary(labels: F32, needed_by: str) -> None:
    require_labels(labels, (labels == 0) | (labels == 1), "0 or 1 (binary labels)", needed_by)


def require_relevance(labels: F32, exponential: bool, needed_by: str) -> None:
    require_labels(labels, labels >= 0, "0 or positive, as a relevance degree,", needed_by)
    if exponential:
        rule = "an integer lesser than or equal to 31 (or set `ndcg_exp_gain` to false)"
        require_labels(
            labels, (labels <= 31) & (labels == np.floor(labels)), f"a relevance degree: {rule}", needed_by
        )


def query_of_places(queries: Queries) -> I64:
    return np.repeat(np.arange(len(queries.starts) - 1), np.diff(queries.starts))


def places_by_label(queries: Queries) -> I64:
    """The places, with each query's in descending order of label and otherwise as they came."""
    bits = (queries.labels + np.float32(0)).view(np.int32).astype(np.int64)
    ascending = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)  # as `ordered_bits` does in kernels
    return np.argsort((query_of_places(queries) << 33) | (2**31 - ascending), kind="stable")


def discounts(queries: Queries) -> F32:
    """1 / log2(rank + 1), for every rank and a vector beyond."""
    return (1 / np.log2(np.arange(np.diff(queries.starts).max(initial=0) + LANES) + 2.0)).astype(np.float32)


def gains_and_ideals(queries: Queries, exponential: bool, cutoff: int) -> tuple[F32, F64]:
    """Each place's gain, and each query's best possible discounted gain within the cut-off."""
    labels, query = queries.labels, query_of_places(queries)
    gains = (np.ldexp(1.0, labels.astype(np.int32)) - 1).astype(np.float32) if exponential else labels
    ranks = np.arange(len(labels)) - queries.starts[query]
    terms = gains[places_by_label(queries)].astype(np.float64) * discounts(queries)[ranks] * (ranks < cutoff)
    return gains, np.bincount(query, terms, len(queries.starts) - 1).astype(np.float64)


@inline
def sort_key(score: Any, row: int) -> Any:
    """An integer that sorts by descending score, then by row. Equal scores have equal high halves."""
    return (~np.int64(ordered_bits(score)) << 32) | row


@kernel
def _sort_by_counting(keys: I64, out: I64) -> None:
    """A key's rank is the number of better scores, plus the number of equal ones already placed."""
    count = len(out)
    scratch = block_scratch(np.int32)
    scores, ties = scratch[: _MOST_TO_COUNT + LANES], scratch[_MOST_TO_COUNT + LANES :]
    store(scores, count // LANES * LANES, splat(np.int32(0x7FFFFFFF), LANES))
    for place in range(count):
        scores[place], ties[place] = keys[place] >> 32, 0
    for place in range(count):
        rank = 0
        for others in range(0, count, LANES):
            rank += count_ones(mask_to_bits(load(scores, others, LANES) < scores[place]))
        out[rank + ties[rank]] = keys[place]
        ties[rank] += 1


@kernel
def _sort_by_radix(keys: I64, spare: I64) -> None:
    """Four stable passes over the bytes of the high half, which leave the result in `keys`."""
    offsets = view(block_scratch(np.int32)[:1024], np.uint32)
    clear(offsets)
    for place in range(len(keys)):
        score = (keys[place] >> 32) ^ _SIGN_BIT
        for byte in range(4):
            offsets[256 * byte + ((score >> (8 * byte)) & 255)] += 1
    for byte in range(4):
        table, total = offsets[256 * byte :], 0
        for digit in range(256):
            total, table[digit] = total + table[digit], total
        for place in range(len(keys)):
            score = (keys[place] >> 32) ^ _SIGN_BIT
            digit = (score >> (8 * byte)) & 255
            target = table[digit]
            spare[target], table[digit] = keys[place], target + 1
        keys, spare = spare, keys


@kernel
def rank_query(queries: Queries, batch: int, query: int, scores: F32) -> I64:
    """The query's sort keys, best score first. Their low halves are positions within the query."""
    rows = queries.rows[queries.starts[query] : queries.starts[query + 1]]
    scratch = queries.keys[2 * queries.scratch_starts[batch] :]
    keys, spare = scratch[: len(rows)], scratch[len(rows) : 2 * len(rows)]
    for position in range(len(rows)):
        keys[position] = sort_key(scores[rows[position]], position)
    if len(rows) <= _MOST_TO_COUNT:
        _sort_by_counting(keys, spare)
        return spare
    _sort_by_radix(keys, spare)
    return keys
