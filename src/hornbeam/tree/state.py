"""What the grower knows about the tree in progress."""

from typing import Annotated, Any

import numpy as np

from hornbeam.model.tree import Nodes
from hornbeam.runtime.intrinsics import read_clock
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.spans import F32, F64, I32, I64, U8, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.timer import TICK_WORDS
from hornbeam.tree.gain import Penalty
from hornbeam.tree.layout import HistogramLayout

# Nodes are stored in the order of their creation, which depends on batching. `number` does not.
GROWING_NODE = np.dtype(
    [
        ("gain", np.float64),  # of its best split; 0 if it has none
        ("key", np.int64),  # for random draws, derived from its path
        ("n_rows", np.int64),
        ("set_start", np.int64),  # of a categorical split in `GrowerState.sets`, or -1
        ("parent", np.int32),
        ("left", np.int32),  # 0 until it has children; the right one follows the left
        ("depth", np.int32),
        ("slot", np.int32),  # of its histogram in the pool, or -1
        ("number", np.int32),  # in the finished tree, or -1
        ("feature", np.int32),
        ("last_left_bin", np.int32),
        ("threshold", np.float32),
        ("default_left", np.uint8),
        ("is_open", np.uint8),  # it may be split, as far as depth and cover go
        ("is_partitioned", np.uint8),  # the store has divided its rows
        ("is_committed", np.uint8),  # its split is part of the finished tree
    ],
    align=True,
)
# The best split that a block offers a node. Its score includes the parent's.
CANDIDATE = np.dtype(
    [
        ("score", np.float64),
        ("feature", np.int32),  # -1 if there is none
        ("last_left_bin", np.int32),
        ("threshold", np.float32),  # NaN if the left side is every value, and no float32 is above them all
        ("default_left", np.int32),
        ("is_categorical", np.int32),
        ("padding", "S36"),  # a cache line each, as different threads write them
    ]
)
# The store builds the histogram of `built`. If there is a `derived`, its slot holds their parent's.
REQUEST = np.dtype([("built", np.int32), ("derived", np.int32)])
# What one integer step of an output's sums is worth. Both are powers of two.
UNITS = np.dtype(
    [
        ("g", np.float64),
        ("h", np.float64),
        ("per_g", np.float64),  # their reciprocals
        ("per_h", np.float64),
        ("fits_narrow", np.int64),
        ("largest_g", np.float64),  # powers of two above every row's magnitude
        ("largest_h", np.float64),
        ("noise", np.float64),  # squared gradient per unit of Hessian, if a category has many levels
    ]
)
SET_PADDING = 128  # words past the last category set, so that any set can be read as a table of this size


class TreeParams(Struct):
    learning_rate: float
    l2: float
    l1: float
    max_step: float
    min_child_weight: float
    gamma: float
    gain_floor: float
    max_depth: int
    max_leaves: int  # 0 for no limit
    by_gain: bool
    is_symmetric: bool = False
    max_cat_to_onehot: int
    max_cat_threshold: int
    trust_threshold: float  # see `shrinkage.py`
    weight_evenness: float  # the effective number of rows over their count
    monotone: I32  # per feature; empty if none is constrained


class GrowerState(Struct):
    """A *request* has two *searches*, `2 * request` for its built node and the next for its derived one."""

    tree_params: TreeParams
    layout: HistogramLayout
    n_outputs: int
    units: Annotated[Any, UNITS]
    root_key: int = 0
    n_trees: int = 0  # begun so far

    nodes: Annotated[Any, GROWING_NODE] = EMPTY
    sums: I64 = EMPTY  # nodes by outputs by (g, h)
    left_sums: I64 = EMPTY  # the same, for the left side of each node's best split
    bounds: F64 = EMPTY  # nodes by outputs by (lowest, highest weight), under monotone constraints
    n_nodes: int = 0
    n_splits_found: int = 0
    # A category set has bit 0 for missing and bit b + 1 for bin b. A set bit means right.
    sets: I64 = EMPTY
    set_words: int
    sets_used: int = 0
    # Only if a feature has many levels. See `shrinkage.py`.
    earlier_gains: F64 = EMPTY  # by feature
    n_earlier_rounds: int = 0
    trusts_levels: U8 = EMPTY  # one flag, which the searches of the root may set for the rest of the tree

    frontier: I32 = EMPTY  # the numbered nodes that can be split: a heap by gain, or else a queue
    frontier_start: int = 0
    n_frontier: int = 0
    waiting: I32 = EMPTY  # without a limit on leaves, a stack of the nodes yet to be expanded
    n_waiting: int = 0
    numbered: I32 = EMPTY  # the node that has each number
    n_numbered: int = 0

    # The finished tree, by number.
    finished: Nodes = EMPTY
    outputs: F32 = EMPTY  # as `Tree.vectors`
    categories: I32 = EMPTY
    n_categories: int = 0

    pool: I64  # slots by outputs by cells by (g, h)
    slot_nodes: I32
    free_slots: I32
    n_free_slots: int = 0
    n_touched_slots: int = 0
    last_compared: int = 0  # the slot where the search for one to evict goes on

    # A store may squeeze the empty rows out of a small node's histogram. See `backends/cpu/small_nodes.py`.
    small_below: int = 0  # rows of a node
    squeezed_below: I32 = EMPTY  # the same for each group of a small node

    batch: I32  # the nodes whose rows the store is to divide
    n_batch: int = 0
    requests: Annotated[Any, REQUEST]
    n_requests: int = 0
    tree_lanes: U8  # per group, the lanes that this tree may use
    search_lanes: U8 = EMPTY  # searches by groups, the same for each node; empty if they are the tree's
    candidates: Annotated[Any, CANDIDATE]  # searches by blocks
    candidate_sums: I64  # searches by blocks by outputs by the left child's (g, h)
    candidate_sets: I64  # searches by blocks by set words

    scratch: I64
    scratch_words: int  # for each worker
    ticks: I64
    numeric_search_address: int = 0
    categorical_search_address: int = 0
    bound_address: int = 0


@inline
def histogram_of(state: GrowerState, node: int, output: int) -> I64:
    return part(state.pool, state.nodes[node].slot * state.n_outputs + output, 2 * state.layout.n_cells)


@inline
def is_small(state: GrowerState, node: int) -> bool:
    """Whether the store builds its histogram in a way that the children's cannot be derived from."""
    return node > 0 and state.nodes[node].n_rows < state.small_below


@inline
def is_squeezed(state: GrowerState, node: int, group: int) -> bool:
    """Whether the group's numeric lanes have a row for each of the node's, after row 0, and not each code."""
    return is_small(state, node) and state.nodes[node].n_rows < state.squeezed_below[group]


@inline
def sums_of(state: GrowerState, node: int) -> I64:
    return part(state.sums, node, 2 * state.n_outputs)


@inline
def penalty_of(tree_params: TreeParams) -> Penalty:
    return tree_params.l2, tree_params.l1, tree_params.max_step


@inline
def searched_node(state: GrowerState, search: int) -> int:
    request = state.requests[search >> 1]
    return request.derived if search & 1 else request.built


@inline
def lanes_of(state: GrowerState, search: int) -> U8:
    """Per group, the lanes whose features this search may split on."""
    if len(state.search_lanes):
        return part(state.search_lanes, search, len(state.tree_lanes))
    return state.tree_lanes


@inline
def charge(state: GrowerState, worker: int, stage: int, since: int) -> int:
    """Count the ticks from `since` towards a stage, and return the time."""
    now = read_clock()
    state.ticks[worker * TICK_WORDS + stage] += now - since
    return now


@inline
def is_mirrored(node: Any) -> bool:
    """Whether the finished tree swaps the node's children, to say "present against missing" the other way."""
    return (node.set_start < 0) & (node.threshold != node.threshold)
