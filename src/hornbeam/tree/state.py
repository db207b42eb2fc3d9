"""The grower's state: the tree in progress, its histograms, and the splits that the searches have found."""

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

# A node's index is the order of its creation, which depends on how nodes are batched. Its `number` does not.
GROWING_NODE = np.dtype(
    [
        ("gain", np.float64),  # of its best split; 0 if it has none
        ("key", np.int64),  # for random draws, derived from its path
        ("n_rows", np.int64),
        ("set_start", np.int64),  # of a categorical split in `GrowerState.sets`, or -1
        ("parent", np.int32),
        ("left", np.int32),  # 0 until it has children; the right one follows the left
        ("depth", np.int32),
        ("histogram", np.int32),  # its place in the pool, or -1
        ("number", np.int32),  # in the finished tree, or -1
        ("feature", np.int32),
        ("last_left_bin", np.int32),
        ("threshold", np.float32),
        ("default_left", np.uint8),
        ("is_open", np.uint8),  # it may be split, as far as depth and cover go
        ("is_built", np.uint8),  # the back end has been asked to sum its rows
        ("is_partitioned", np.uint8),  # the back end has divided its rows
        ("is_committed", np.uint8),  # its split is part of the finished tree
    ],
    align=True,
)
# The best split that a block offers a node. The gain is its score less the node's own.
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
# The back end builds the histogram of `built`. If there is a `derived` sibling, it starts with their parent's
# histogram, and the built one is subtracted from that.
REQUEST = np.dtype([("built", np.int32), ("derived", np.int32)])
# An output's gradient scale: what 1 is worth in its integer sums of `g` and of `h`. See `fixed_point.py`.
GRADIENT_SCALE = np.dtype(
    [
        ("g", np.float64),
        ("h", np.float64),
        ("per_g", np.float64),  # their reciprocals
        ("per_h", np.float64),
        ("fits_narrow", np.int64),  # whether a gradient and a Hessian can share one accumulator
        ("largest_g", np.float64),  # powers of two above every row's magnitude
        ("largest_h", np.float64),
        ("noise", np.float64),  # squared gradient per unit of Hessian, if a category has many levels
    ]
)
SET_PADDING = 128  # words past the last category set, so that any set can be read as a table of this size


class TreeParams(Struct):
    """The parameters that shape a tree, with every default settled."""

    learning_rate: float
    l2: float
    l1: float
    max_step: float  # infinite for no limit
    min_child_weight: float
    min_child_samples: int = 0
    path_smooth: float = 0.0
    counts_rows: bool = False  # for those two: see `leaf_width`
    extra_trees: bool = False
    gamma: float
    gain_floor: float  # smaller gains count as none
    max_depth: int
    max_leaves: int  # 0 for no limit
    by_gain: bool  # whether the best leaf is split first, or the oldest
    is_symmetric: bool = False
    max_cat_to_onehot: int
    max_cat_threshold: int
    trust_threshold: float  # see `shrinkage.py`
    weight_evenness: float  # the effective number of rows over their count
    monotone: I32  # per feature; empty if none is constrained


class GrowerState(Struct):
    """Everything that the grower's kernels read and write. `Grower` allocates it.

    Each histogram *request* leads to two split *searches*: number `2 * request` for its built node, and the
    next for its derived one.
    """

    tree_params: TreeParams
    layout: HistogramLayout
    n_outputs: int  # that are summed in histograms
    gradient_scale: Annotated[Any, GRADIENT_SCALE] = EMPTY  # by output
    root_key: int = 0
    n_trees: int = 0  # begun so far

    nodes: Annotated[Any, GROWING_NODE] = EMPTY
    sums: I64 = EMPTY  # nodes by outputs by (g, h)
    left_sums: I64 = EMPTY  # the same, for the left side of each node's best split
    bounds: F64 = EMPTY  # nodes by outputs by (lowest, highest weight), under monotone constraints
    parent_weights: F64 = EMPTY  # nodes by the outputs of a leaf, under `path_smooth`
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

    # See `pool.py`.
    pool: I64 = EMPTY  # histograms by outputs by cells by (g, h)
    histogram_nodes: I32 = EMPTY  # the node that holds each
    free_histograms: I32 = EMPTY  # a stack
    n_free_histograms: int = 0
    n_touched_histograms: int = 0
    last_compared: int = 0  # where the search for a histogram to evict goes on

    # A back end may squeeze the empty bins out of a small node's histogram: `backends/cpu/small_nodes.py`.
    small_below: int = 0  # a node with fewer rows is small
    squeezed_below: I32 = EMPTY  # for each group, the rows below which it is squeezed in a small node

    batch: I32 = EMPTY  # the nodes whose rows the back end is to divide
    n_batch: int = 0
    requests: Annotated[Any, REQUEST] = EMPTY
    n_requests: int = 0
    tree_lanes: U8 = EMPTY  # per group, the lanes that this tree may use
    search_lanes: U8 = EMPTY  # searches by groups, the same for each node; empty if they are the tree's
    candidates: Annotated[Any, CANDIDATE] = EMPTY  # searches by blocks
    candidate_sums: I64 = EMPTY  # searches by blocks by outputs by the left child's (g, h)
    candidate_sets: I64 = EMPTY  # searches by blocks by set words

    scratch: I64 = EMPTY
    scratch_words: int  # for each worker
    estimates: F32 = EMPTY  # of scores, if the splits are screened: see `screening.py`
    estimate_words: int = 0  # for each of a worker's two searches
    ticks: I64 = EMPTY  # workers by stages, for the timer
    # Tasks are called by address, so that those a fit does not need are never compiled. 0 means none.
    screen_address: int = 0
    numeric_search_address: int = 0
    categorical_search_address: int = 0
    bound_address: int = 0


@inline
def leaf_width(state: GrowerState) -> int:
    """The outputs that are fitted.

    Cells hold no count. Where one is needed, a last output has a gradient of 0 and a Hessian of 1 in each
    row. Back ends sum it like any other, so the count is exact on any pages or workers.
    """
    return state.n_outputs - state.tree_params.counts_rows


@inline
def histogram_of(state: GrowerState, node: int, output: int) -> I64:
    return part(state.pool, state.nodes[node].histogram * state.n_outputs + output, 2 * state.layout.n_cells)


@inline
def histograms_from(state: GrowerState, node: int, output: int) -> I64:
    """The node's histograms for this output and those after it, end to end."""
    size = 2 * state.layout.n_cells
    return part(state.pool, state.nodes[node].histogram, state.n_outputs * size)[output * size :]


@inline
def is_small(state: GrowerState, node: int) -> bool:
    """Whether the back end may squeeze its histogram, so that no child's can be derived from it."""
    return node > 0 and state.nodes[node].n_rows < state.small_below


@inline
def is_squeezed(state: GrowerState, node: int, group: int) -> bool:
    """Whether the group's numeric lanes have, after bin 0, a bin for each of the node's rows."""
    return is_small(state, node) and state.nodes[node].n_rows < state.squeezed_below[group]


@inline
def sums_of(state: GrowerState, node: int) -> I64:
    return part(state.sums, node, 2 * state.n_outputs)


@inline
def penalty_of(tree_params: TreeParams) -> Penalty:
    return tree_params.l2, tree_params.l1, tree_params.max_step


@inline
def searched_node(state: GrowerState, search: int) -> int:
    """The node that a search is for, or -1 if its request derives none."""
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
    """Whether the split is "every value goes left, and missing goes right", which no threshold can express.

    Its threshold is NaN. The finished tree swaps its children and uses a threshold of minus infinity.
    """
    return (node.set_start < 0) & (node.threshold != node.threshold)
