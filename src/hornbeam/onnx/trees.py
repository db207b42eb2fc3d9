"""A forest as one `TreeEnsembleRegressor`, which is given float64 so that it sums in float64.

Each node of a tree becomes a block of ONNX nodes, of which the first is its entry. ONNX's nodes only compare
with a threshold, so a categorical split becomes a search among the bounds of its runs of codes. That search
has many exits, which share the split's two children. ONNX Runtime lets nodes share a child that is on their
true branch, and it reads each tree depth first, beginning with the false branch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.import_rules import ImportRules
from hornbeam.data.table import ragged_positions, starts_of
from hornbeam.model.forest import FlatTrees, Forest, owners_of
from hornbeam.model.tree import Tree, make_nodes
from hornbeam.onnx.graph import Tensor, check_size
from hornbeam.runtime.spans import F32, F64, I64

_MODES = np.array([b"LEAF", b"BRANCH_LT", b"BRANCH_LEQ"], object)
_LEAF, _BELOW, _UP_TO = range(3)
_CHAIN = 8  # bounds that are tested in turn, at the end of a search. It must be even
_STRIDE = 128  # levels of a deep tree between two landings
_LEAST_NODE_BYTES, _LEAST_WEIGHT_BYTES = 23, 11


@np.errstate(over="ignore")
def least_rounding_to(cuts: F32) -> F64:
    """The least float64 that rounds to each cut or above. So `x < result` is `float32(x) < cut`."""
    neighbours = np.array([cuts, np.nextafter(cuts, np.float32(-np.inf))], np.float64)
    halfway = neighbours.clip(-(2.0**128), 2.0**128).mean(axis=0)
    least = np.where(halfway.astype(np.float32) >= cuts, halfway, np.nextafter(halfway, np.inf))
    return np.where(cuts == -np.inf, -np.inf, least)


def _float64_thresholds(cuts: F32, features: I64, rules: ImportRules) -> F64:
    """An imported model gets its own library's thresholds back. Cuts from later rounds stay between them."""
    thresholds, order = least_rounding_to(cuts), np.argsort(features, kind="stable")
    ordered = features[order]
    for feature, own_cuts in rules.cuts.items():
        splits = order[np.searchsorted(ordered, feature) : np.searchsorted(ordered, feature, "right")]
        above = np.concatenate([[-np.inf], np.nextafter(rules.thresholds[feature], np.inf), [np.inf]])
        before, up_to = (np.searchsorted(own_cuts, cuts[splits], side) for side in ("left", "right"))
        thresholds[splits] = thresholds[splits].clip(above[up_to], above[before + 1])
    return thresholds


def _run_bounds(flat: FlatTrees, splits: I64) -> tuple[F32, I64]:
    """For these categorical splits: where each run of codes starts and ends, and each split's first bound."""
    counts = flat.nodes["category_count"][splits]
    firsts = flat.category_starts[flat.tree_of_node[splits]] + flat.nodes["category_start"][splits]
    codes, starts = flat.categories[ragged_positions(firsts, counts)], starts_of(counts)
    is_break = np.ones(len(codes) + 1, np.bool_)
    is_break[1:-1] = codes[1:] != codes[:-1] + 1
    is_break[starts] = True
    bounds = np.column_stack([codes[is_break[:-1]], codes[is_break[1:]] + 1])
    return bounds.ravel().astype(np.float32), 2 * starts_of(is_break[:-1])[starts]


def _landings(flat: FlatTrees) -> I64:
    """Nodes at every `_STRIDE` levels of the long paths, by tree and from the top down.

    ONNX Runtime reads a tree recursively, and a very deep one would overflow its stack. So a tree starts with
    branches that are never taken, which make it read the parts below these nodes first, from the bottom up.
    """
    left, roots = flat.nodes["left"], flat.node_starts[:-1]
    level, anchors, found = roots, roots, [np.empty(0, np.int64)]
    for depth in range(1, len(left)):
        if not (is_split := left[level] >= 0).any():
            break
        children = roots[flat.tree_of_node[level[is_split]]] + left[level[is_split]]
        level, anchors = np.append(children, children + 1), np.tile(anchors[is_split], 2)
        if depth % _STRIDE == 0:
            found += [anchors] if depth > _STRIDE else []
            anchors = level
    return np.unique(np.concatenate(found))


def _floor_power_of_two(numbers: I64) -> I64:
    return (1 << np.frexp(numbers)[1].astype(np.int64)) >> 1


class _Nodes:
    """ONNX's nodes, numbered across all the trees. Those that are never set are leaves."""

    def __init__(self, count: int) -> None:
        self.modes, self.if_missing = np.zeros((2, count), np.uint8)
        self.columns, self.if_true, self.if_false = np.zeros((3, count), np.int32)
        self.thresholds = np.zeros(count, np.float32)

    def set_tests(self, at: I64, columns: I64, thresholds: F32, if_true: I64, if_false: I64) -> None:
        self.modes[at], self.columns[at], self.thresholds[at] = _BELOW, columns, thresholds
        self.if_true[at], self.if_false[at] = if_true, if_false

    def set_jumps(self, at: I64, targets: I64) -> None:
        """Tests that every value passes."""
        self.modes[at], self.thresholds[at], self.if_missing[at] = _UP_TO, np.inf, True
        self.if_true[at], self.if_false[at] = targets, at + 1

    def set_searches(
        self,
        entries: I64,
        columns: I64,
        bounds: F32,
        starts: I64,
        children: I64,
        default_left: NDArray[np.bool_],
    ) -> None:
        """Categorical splits. Each is a binary search for a chain of bounds, followed by those chains.

        Values below an even bound go left, and those below an odd one right. The search keeps any larger
        value out of a chain, so each but the last ends in a leaf that is never reached.
        """
        n_forks, owner = (np.diff(starts) - 1) // _CHAIN, owners_of(starts)
        rank, chains = np.arange(len(bounds)) - starts[owner], entries + n_forks
        tests = chains[owner] + rank + rank // _CHAIN
        self.set_tests(tests, columns[owner], bounds, children[owner, rank % 2], tests + 1)
        last = tests[starts[1:] - 1]  # a missing value fails every test before it
        self.if_false[last], self.if_missing[last] = children[:, 0], ~default_left

        # Fork i parts chain i - 1 from chain i. Its lowest set bit gives its height in the search.
        owner = owners_of(starts_of(n_forks))
        fork, count = ragged_positions(np.ones_like(n_forks), n_forks), n_forks[owner]
        down = (fork & -fork) // 2
        up = np.minimum(down, _floor_power_of_two(count - fork))

        def place(forks: I64) -> I64:
            return entries[owner] + (forks - _floor_power_of_two(count)) % count  # the highest comes first

        chain = chains[owner] + fork * (_CHAIN + 1)
        if_true = np.where(down > 0, place(fork - down), chain - (_CHAIN + 1))
        if_false = np.where(up > 0, place(fork + up), chain)
        self.set_tests(
            place(fork), columns[owner], bounds[starts[owner] + fork * _CHAIN - 1], if_true, if_false
        )


def _leaf_weights(forest: Forest) -> tuple[NDArray[Any], NDArray[Any], F32]:
    """The node, output and value of all that the leaves add. Vector leaves leave their zeros out."""
    flat = forest.flat
    leaves = np.flatnonzero(flat.is_reachable & (flat.nodes["left"] < 0))
    has_vector = flat.has_vectors[flat.tree_of_node[leaves]]
    nodes = leaves[~has_vector]
    outputs, values = forest.outputs[flat.tree_of_node[nodes]], flat.nodes["value"][nodes]
    if flat.vectors is not None:
        vectors = flat.vectors[leaves[has_vector]]
        is_kept = vectors != 0
        is_kept[:, 0] |= ~is_kept.any(axis=1)
        check_size(_LEAST_WEIGHT_BYTES * int(np.count_nonzero(is_kept)))
        rows, columns = np.nonzero(is_kept)
        nodes, outputs = np.append(nodes, leaves[has_vector][rows]), np.append(outputs, columns)
        values = np.append(values, vectors[is_kept])
    return nodes, outputs, values * forest.weights[flat.tree_of_node[nodes]]


def _with_a_tree(forest: Forest) -> Forest:
    if forest.n_trees:
        return forest
    return Forest.of([Tree(make_nodes(left=[-1]), np.empty(0, np.int32))], [0], [0, 1])


def _lay_out(flat: FlatTrees, features: Sequence[int]) -> tuple[_Nodes, I64, I64]:
    """ONNX's nodes, where each tree starts among them, and where each of the trees' own nodes is."""
    tree_of, roots = flat.tree_of_node, flat.node_starts[:-1]
    is_categorical = flat.nodes["category_count"][flat.splits] > 0
    numeric, categorical = flat.splits[~is_categorical], flat.splits[is_categorical]
    (bounds, bound_starts), landings = _run_bounds(flat, categorical), _landings(flat)

    # A block may begin with jumps and a leaf: one jump to the node itself, and at a root one to each landing.
    n_landings = np.bincount(tree_of[landings], minlength=len(roots))
    sizes, lead = flat.is_reachable.astype(np.int64), np.zeros(len(flat.nodes), np.int64)
    sizes[categorical] = np.diff(bound_starts) + 2 * ((np.diff(bound_starts) - 1) // _CHAIN)
    lead[landings], lead[roots] = 2, (n_landings + 2) * (n_landings > 0)
    entries = starts_of(lead + sizes)
    own = entries[:-1] + lead
    check_size(_LEAST_NODE_BYTES * int(entries[-1]))

    def children_of(splits: I64) -> I64:
        return entries[(roots[tree_of[splits]] + flat.nodes["left"][splits])[:, None] + np.arange(2)]

    nodes, feature = _Nodes(entries[-1]), flat.nodes["feature"]
    column, default_left = np.searchsorted(features, feature), flat.nodes["default_left"] != 0
    thresholds = np.fmax(flat.nodes["value"][numeric], np.float32(-np.inf))  # nothing is below NaN either
    nodes.set_tests(own[numeric], column[numeric], thresholds, *children_of(numeric).T)
    nodes.if_missing[own[numeric]] = default_left[numeric]
    nodes.set_searches(
        own[categorical],
        column[categorical],
        bounds,
        bound_starts,
        children_of(categorical),
        default_left[categorical],
    )
    nodes.set_jumps(entries[:-1][lead > 0], own[lead > 0])
    nodes.set_jumps(ragged_positions(entries[roots] + 1, n_landings), own[landings])
    return nodes, entries[flat.node_starts], own


def add_trees(
    values: Tensor, features: Sequence[int], forest: Forest, n_outputs: int, rules: ImportRules | None
) -> Tensor:
    """The trees' sums, as rows by outputs. `values` has a column for each of the ascending `features`."""
    flat = (forest := _with_a_tree(forest)).flat
    (leaves, outputs, weights), (nodes, tree_starts, own) = _leaf_weights(forest), _lay_out(flat, features)
    if rules and rules.thresholds:
        tested = np.where(nodes.modes == _BELOW, np.take(features, nodes.columns), -1)
        exact = _float64_thresholds(nodes.thresholds, tested, rules)
        compared: dict[str, Any] = {"nodes_values_as_tensor": np.where(nodes.modes == _BELOW, exact, np.inf)}
    else:
        values, compared = values.cast(np.float32), {"nodes_values": nodes.thresholds}
    trees, is_test = owners_of(tree_starts), nodes.modes != _LEAF
    first, leaf_trees = tree_starts[trees], flat.tree_of_node[leaves]
    return values.cast(np.float64).apply(
        "TreeEnsembleRegressor",
        dtype=np.float32,
        n_targets=n_outputs,
        nodes_treeids=trees,
        nodes_nodeids=np.arange(len(trees)) - first,
        nodes_modes=_MODES[nodes.modes],
        nodes_featureids=nodes.columns,
        nodes_truenodeids=(nodes.if_true - first) * is_test,
        nodes_falsenodeids=(nodes.if_false - first) * is_test,
        nodes_missing_value_tracks_true=nodes.if_missing,
        target_treeids=leaf_trees,
        target_nodeids=own[leaves] - tree_starts[leaf_trees],
        target_ids=outputs,
        target_weights=weights,
        **compared,
    )
