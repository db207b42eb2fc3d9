"""Numeric trees with each node packed into 64 bits, for a walk of one row that never tests for a leaf.

Up to 64 trees form a group, whose nodes are numbered together. A node holds its right child's number in
the top 16 bits, less its threshold in the next 32, and its key's index in the low 16. Adding the row's key
borrows from the child's number just when the row goes left. A leaf holds its own number, its value, and the
index of a key that is always 0. So it leads to itself, and all trees can take as many steps as the deepest.
"""

from typing import Annotated, Any

import numpy as np

from hornbeam.model.forest import FlatTrees
from hornbeam.model.tree import Nodes
from hornbeam.predict.rows import Rows, load_shifted_keys
from hornbeam.predict.splits import KEY_INDEX, KEYS, THRESHOLD, WORDS, Splits
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import I32, I64, view
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import maximum, reinterpret

_GROUP = 64  # enough trees to hide the latency of a load from the second-level cache
_KEY_SHIFT, _CHILD_SHIFT, _INDEX_MASK, _MOST_NODES = 16, 48, 0xFFFF, 2**15 - 1
_MOST_STEPS = 3.5  # times what balanced trees of the same sizes need. With more, dropping lanes is quicker
_FIRST_STEPS = 3
_GROUPS = np.dtype([(name, np.int64) for name in ("first_tree", "n_trees", "first_node", "n_steps")])


class PackedNodes(Struct):
    """Without fields, it stands for a forest that is not packed."""

    nodes: I64 = EMPTY
    roots: I64 = EMPTY  # per tree, a copy of its first node
    groups: Annotated[Any, _GROUPS] = EMPTY


class _Packing(Struct):
    nodes: Nodes
    node_starts: I64
    splits: Splits
    depths: I32  # zeros, per node
    out: PackedNodes
    n_groups: int = 0


@task
def _pack(job: _Packing, index: int, worker: int) -> None:
    out, splits, split, zero_key = job.out, job.splits, 0, KEYS * len(job.splits.features)
    values, group = view(splits.leaf_values, np.uint32), out.groups[0]
    for tree in range(len(out.roots)):
        root, stop = job.node_starts[tree], job.node_starts[tree + 1]
        if tree == 0 or group.n_trees == _GROUP or stop - group.first_node > _MOST_NODES:
            group = out.groups[job.n_groups]
            group.first_tree, group.first_node, job.n_groups = tree, root, job.n_groups + 1
        for at in range(root, stop):
            if job.nodes[at].left < 0:
                value = values[at * splits.leaf_width] << _KEY_SHIFT
                out.nodes[at] = ((at - group.first_node) << _CHILD_SHIFT) + value + zero_key
                continue
            right, record = root + job.nodes[at].left + 1, splits.records[WORDS * split :]
            child = (right - group.first_node) << _CHILD_SHIFT
            out.nodes[at] = child - (record[THRESHOLD] << _KEY_SHIFT) + record[KEY_INDEX]
            job.depths[right - 1] = job.depths[right] = job.depths[at] + 1
            group.n_steps, split = maximum(group.n_steps, job.depths[right]), split + 1
        out.roots[tree], group.n_trees = out.nodes[root], group.n_trees + 1


def pack_nodes(flat: FlatTrees, splits: Splits) -> PackedNodes | None:
    """None if the trees have categorical splits, or are too large or lopsided."""
    sizes = np.diff(flat.node_starts)
    if len(splits.sets) or KEYS * len(splits.features) > _INDEX_MASK:
        return None
    if not 0 < sizes.max(initial=0) <= _MOST_NODES:
        return None
    packed = PackedNodes(
        nodes=np.empty(len(flat.nodes), np.int64),
        roots=np.empty(len(sizes), np.int64),
        groups=np.zeros(len(sizes), _GROUPS),
    )
    depths = np.zeros(len(flat.nodes), np.int32)
    job = _Packing(nodes=flat.nodes, node_starts=flat.node_starts, splits=splits, depths=depths, out=packed)
    _pack(job)
    packed.groups = groups = packed.groups[: job.n_groups]
    return packed if groups["n_trees"] @ groups["n_steps"] <= _MOST_STEPS * np.log2(sizes).sum() else None


@inline
def load_packed_keys(rows: Rows, row: int, held_row: int, splits: Splits, keys: I64) -> None:
    """`load_keys`, with each key where a node has its threshold, and then the 0 that leaves read."""
    load_shifted_keys(rows, row, held_row, splits, keys, 1, _KEY_SHIFT)
    keys[KEYS * len(splits.features)] = 0


@inline
def _step(nodes: I64, node: int, keys: I64) -> int:
    return nodes[(node + keys[node & _INDEX_MASK]) >> _CHILD_SHIFT]


@inline
def _step_all(nodes: I64, n_steps: int, sources: I64, keys: I64, targets: I64) -> None:
    whole = len(targets) & -4
    for at in range(0, whole, 4):
        a, b, c, d = sources[at], sources[at + 1], sources[at + 2], sources[at + 3]
        for _ in range(n_steps):
            a, b = _step(nodes, a, keys), _step(nodes, b, keys)
            c, d = _step(nodes, c, keys), _step(nodes, d, keys)
        targets[at], targets[at + 1], targets[at + 2], targets[at + 3] = a, b, c, d
    for at in range(whole, len(targets)):
        node = sources[at]
        for _ in range(n_steps):
            node = _step(nodes, node, keys)
        targets[at] = node


@kernel
def walk_packed(packed: PackedNodes, group: Any, keys: I64, leaves: I64) -> None:
    """Find the row's packed leaf in each tree of a group.

    The first three levels of a tree are one or two cache lines. Each later level is a pass over all the
    trees, so that their loads overlap.
    """
    nodes = packed.nodes[group.first_node :]
    _step_all(nodes, _FIRST_STEPS, packed.roots[group.first_tree :], keys, leaves)
    for _ in range(group.n_steps - _FIRST_STEPS):
        _step_all(nodes, 1, leaves, keys, leaves)


@inline
def number_of(leaf: int) -> int:
    """A packed leaf's number within its group."""
    return leaf >> _CHILD_SHIFT


@inline
def value_of(leaf: int) -> Any:
    """A packed leaf's first value."""
    return reinterpret(np.int32(leaf >> _KEY_SHIFT), np.float32)
