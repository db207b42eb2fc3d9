"""Searching all the nodes of a batch in one walk along each sorted column."""

from typing import Annotated, Any

import numpy as np

from hornbeam.backends.exact.columns import SortedColumns
from hornbeam.runtime.intrinsics import prefetch, read_clock
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.timer import SPLIT_SEARCH
from hornbeam.runtime.vectors import maximum, minimum, where
from hornbeam.tree.gain import leaf_weight, score_at
from hornbeam.tree.layout import LANES
from hornbeam.tree.scoring import NO_SCORE, bounded, is_plain, plain_scale, plain_score, plain_terms
from hornbeam.tree.state import GrowerState, charge, lanes_of, penalty_of, searched_node, sums_of

# Gradients are in fixed point, so whole numbers. `search` is -1 for a row in no node being searched.
ROW = np.dtype([("g", np.float32), ("h", np.float32), ("node", np.int32), ("search", np.int32)])
# A walk's running sums over one node's rows, and its best score so far.
PROGRESS = np.dtype(
    [(name, np.int64) for name in ("g", "h", "total_g", "total_h")]
    + [("best", np.float64), ("last", np.float32), ("node", np.int32)]
    + [("is_allowed", np.int64)]  # whether the node is being searched, and may split on this feature
)
DIRECTIONS = {"learn": 0, "left": 1, "right": 2}
_LEARN, _LEFT, _RIGHT = DIRECTIONS.values()
_FEW_ENTRIES = 16


class Scanning(Struct):
    state: GrowerState
    sorted: SortedColumns
    rows: Annotated[Any, ROW]
    default_direction: int
    progress: Annotated[Any, PROGRESS] = EMPTY  # workers by (upward, downward) by searches


@inline
def _between(low: Any, high: Any) -> Any:
    middle = low * np.float32(0.5) + high * np.float32(0.5)
    return where(middle > low, middle, high)


@kernel
def _bounded_score(state: GrowerState, feature: int, own: Any, is_upward: bool) -> float:
    scale, penalty = state.gradient_scale[0], penalty_of(state.tree_params)
    g, h = own.g * scale.g, own.h * scale.h
    rest_g, rest_h = (own.total_g - own.g) * scale.g, (own.total_h - own.h) * scale.h
    weight = bounded(state, own.node, 0, leaf_weight(g, h, penalty))
    rest_weight = bounded(state, own.node, 0, leaf_weight(rest_g, rest_h, penalty))
    score = score_at(weight, g, h, penalty) + score_at(rest_weight, rest_g, rest_h, penalty)
    rise, smaller = where(is_upward, rest_weight - weight, weight - rest_weight), minimum(h, rest_h)
    is_allowed = (smaller > 0) & (smaller >= state.tree_params.min_child_weight)
    return where(is_allowed & (state.tree_params.monotone[feature] * rise >= 0), score, NO_SCORE)


@inline
def _scoring(state: GrowerState) -> Any:
    """What `_score` needs, to be bound before a loop."""
    return is_plain(state), plain_terms(state, 0), plain_scale(state)


@inline
def _score(state: GrowerState, feature: int, own: Any, is_upward: bool, scoring: Any) -> float:
    """The score of splitting the rows that the walk has passed from the rest."""
    is_unbounded, (_, _, least, penalty, only_l2), scale = scoring
    if is_unbounded:
        return plain_score(own.g, own.h, (own.total_g, own.total_h, least, penalty, only_l2)) * scale
    return _bounded_score(state, feature, own, is_upward)


@kernel
def _offer(
    state: GrowerState,
    index: int,
    feature: int,
    own: Any,
    is_upward: bool,
    threshold: Any,
    default_left: bool,
) -> None:
    candidate, score = state.candidates[index], _score(state, feature, own, is_upward, _scoring(state))
    if score > candidate.score:
        candidate.score, candidate.feature = score, feature
        candidate.threshold, candidate.default_left = threshold, default_left
        state.candidate_sums[2 * index] = own.g if is_upward else own.total_g - own.g
        state.candidate_sums[2 * index + 1] = own.h if is_upward else own.total_h - own.h
    own.best = candidate.score


@inline
def _search_at(rows: Any, listed: Any, turn: int, n_searches: int) -> int:
    """With `turn` below both counts, every search that has a row among a column's `listed` entries.

    A short column thus costs nothing for the nodes that lack it. Other searches, and repeats, do no harm.
    """
    return turn if n_searches <= len(listed) else maximum(rows[listed[turn].row].search, 0)


@kernel
def _walk(
    job: Scanning, block: int, feature: int, entries: Any, is_upward: bool, default_left: bool, progress: Any
) -> None:
    """Try a threshold between each two neighbouring values of each node."""
    state, rows, n_blocks = job.state, job.rows, len(job.state.layout.block_starts) - 1
    listed = job.sorted.entries[job.sorted.columns[feature].start : job.sorted.columns[feature].stop]
    for turn in range(minimum(len(progress), len(listed))):
        search = _search_at(rows, listed, turn, len(progress))
        own = progress[search]
        own.g, own.h, own.last = 0, 0, np.nan
        own.is_allowed = own.node >= 0 and lanes_of(state, search)[feature // LANES] >> feature % LANES & 1
    scoring = _scoring(state)
    first, step = (0, 1) if is_upward else (len(entries) - 1, -1)
    for turn in range(len(entries)):
        prefetch(rows, entries[first + step * minimum(turn + 24, len(entries) - 1)].row)
        entry = entries[first + step * turn]
        row = rows[entry.row]
        if row.search < 0:
            continue
        own = progress[row.search]
        is_candidate = (entry.value != own.last) & (own.is_allowed != 0) & (own.last == own.last)
        if is_candidate and _score(state, feature, own, is_upward, scoring) > own.best:
            threshold = _between(own.last, entry.value) if is_upward else _between(entry.value, own.last)
            _offer(state, row.search * n_blocks + block, feature, own, is_upward, threshold, default_left)
        own.g += np.int64(row.g)
        own.h += np.int64(row.h)
        own.last = entry.value


@kernel
def _search_with_missing(job: Scanning, block: int, feature: int, progress: Any) -> None:
    """Walk up with missing values on the right, then down with them on the left."""
    column, n_blocks = job.sorted.columns[feature], len(job.state.layout.block_starts) - 1
    entries = job.sorted.entries[column.start : column.stop]
    varies = entries[0].value != entries[len(entries) - 1].value
    wants_upward = job.default_direction == _RIGHT or (job.default_direction == _LEARN and varies)
    wants_downward = job.default_direction != _RIGHT
    scoring = _scoring(job.state)
    for turn in range(2):
        is_upward = turn == 0
        if not (wants_upward if is_upward else wants_downward):
            continue
        _walk(job, block, feature, entries, is_upward, not is_upward, progress)
        for visit in range(minimum(len(progress), len(entries))):
            search = _search_at(job.rows, entries, visit, len(progress))
            own = progress[search]
            # Present against missing.
            if own.is_allowed and _score(job.state, feature, own, is_upward, scoring) > own.best:
                gap = abs(own.last) + np.float32(1e-6)
                if is_upward:
                    beyond = where(own.last + gap > own.last, own.last + gap, np.float32(np.nan))
                else:
                    beyond = where(own.last - gap <= own.last, own.last - gap, own.last)
                _offer(job.state, search * n_blocks + block, feature, own, is_upward, beyond, not is_upward)


@kernel
def _search_around_usual(job: Scanning, block: int, feature: int, upward: Any, downward: Any) -> None:
    """Walk in from both ends. The rows that neither walk passes have the usual value."""
    column, entries, state = job.sorted.columns[feature], job.sorted.entries, job.state
    default_left, n_blocks = job.default_direction != _RIGHT, len(state.layout.block_starts) - 1
    _walk(job, block, feature, entries[column.middle : column.stop], False, default_left, downward)
    _walk(job, block, feature, entries[column.start : column.middle], True, default_left, upward)
    for turn in range(minimum(len(upward), column.stop - column.start)):
        search = _search_at(job.rows, entries[column.start : column.stop], turn, len(upward))
        below, above, index = upward[search], downward[search], search * n_blocks + block
        if not below.is_allowed:
            continue
        has_usual = below.h + above.h != below.total_h or below.g + above.g != below.total_g
        next_down = column.usual if has_usual else below.last
        _offer(state, index, feature, above, False, _between(next_down, above.last), default_left)
        if has_usual:
            _offer(state, index, feature, below, True, _between(below.last, column.usual), default_left)


@inline
def _is_too_light(job: Scanning, column: Any) -> bool:
    """Whether the column's entries together weigh less than a child must. Every split has a side of them."""
    total = 0.0
    for entry in range(column.start, column.stop):
        row = job.rows[job.sorted.entries[entry].row]
        total += where(row.search >= 0, abs(np.float64(row.h)), 0.0)
    return total < job.state.tree_params.min_child_weight * job.state.gradient_scale[0].per_h


@task
def search_block(job: Scanning, block: int, worker: int) -> None:
    """Find each search's best split among one block of features."""
    state, starts, since = job.state, job.state.layout.block_starts, read_clock()
    n_searches = 2 * state.n_requests
    upward = part(job.progress, 2 * worker, n_searches)
    downward = part(job.progress, 2 * worker + 1, n_searches)
    for search in range(n_searches):
        candidate = state.candidates[search * (len(starts) - 1) + block]
        candidate.score, candidate.feature, candidate.is_categorical = NO_SCORE, -1, False
        node = searched_node(state, search)
        for own in (upward[search], downward[search]):
            own.node, own.best = -1, NO_SCORE
            if node >= 0 and state.nodes[node].is_open:
                own.node, own.total_g, own.total_h = node, sums_of(state, node)[0], sums_of(state, node)[1]
    for feature in range(starts[block], starts[block + 1]):
        column = job.sorted.columns[feature]
        if column.start == column.stop or not state.tree_lanes[feature // LANES] >> feature % LANES & 1:
            continue
        if column.stop - column.start <= _FEW_ENTRIES and _is_too_light(job, column):
            continue
        if column.has_missing:
            _search_with_missing(job, block, feature, upward)
        else:
            _search_around_usual(job, block, feature, upward, downward)
    charge(state, worker, SPLIT_SEARCH, since)
