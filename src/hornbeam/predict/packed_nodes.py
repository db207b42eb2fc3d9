"""Numeric trees with each node packed into 64 bits, for a walk of one row that never tests for a leaf.

Eight trees form a group, whose nodes are numbered together. A node holds its right child's number in the top
16 bits, less its threshold in the next 32, and its key's index in the low 16. Adding the row's key borrows
from the child's number just when the row goes left. A leaf leads to itself, so a row can take as many steps
in every tree as the group's deepest needs.
"""

import numpy as np

from hornbeam.model.forest import FlatTrees
from hornbeam.model.tree import Nodes
from hornbeam.predict.splits import KEY_INDEX, KEYS, THRESHOLD, WORDS, Splits
from hornbeam.runtime.kernels import inline, task
from hornbeam.runtime.lookups import eight_from
from hornbeam.runtime.spans import I32, I64
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import maximum

_GROUP = 8
_KEY_SHIFT, _CHILD_SHIFT, _INDEX_MASK, _MOST_NODES = 16, 48, 0xFFFF, 2**15 - 1
_MOST_STEPS = 2.2  # times what balanced trees of the same sizes need. With more, dropping lanes is quicker


class PackedNodes(Struct):
    """Without fields, it stands for a forest that is not packed."""

    nodes: I64 = EMPTY
    roots: I32 = EMPTY  # per tree, padded to whole groups
    starts: I64 = EMPTY  # per group, its first node, and then the number of nodes
    n_steps: I64 = EMPTY  # per group


class _Packing(Struct):
    nodes: Nodes
    node_starts: I64
    records: I32
    depths: I32  # zeros, per node
    out: PackedNodes


@task
def _pack(job: _Packing, index: int, worker: int) -> None:
    out, split = job.out, 0
    for tree in range(len(job.node_starts) - 1):
        root, group = job.node_starts[tree], tree // _GROUP
        out.roots[tree] = root - out.starts[group]
        for at in range(root, job.node_starts[tree + 1]):
            if job.nodes[at].left < 0:
                out.nodes[at] = (2 * (at - out.starts[group]) + 1) << (_CHILD_SHIFT - 1)
                continue
            right, record = root + job.nodes[at].left + 1, job.records[WORDS * split :]
            child = (right - out.starts[group]) << _CHILD_SHIFT
            out.nodes[at] = child - (record[THRESHOLD] << _KEY_SHIFT) + record[KEY_INDEX]
            job.depths[right - 1] = job.depths[right] = job.depths[at] + 1
            out.n_steps[group], split = maximum(out.n_steps[group], job.depths[right]), split + 1


def pack_nodes(flat: FlatTrees, splits: Splits) -> PackedNodes | None:
    """None if the trees have categorical splits, or are too large or lopsided."""
    starts = np.append(flat.node_starts[:-1:_GROUP], [len(flat.nodes)])
    if len(splits.sets) or KEYS * len(splits.features) > _INDEX_MASK:
        return None
    if np.diff(starts).max(initial=0) > _MOST_NODES:
        return None
    packed = PackedNodes(
        nodes=np.empty(len(flat.nodes), np.int64),
        roots=np.zeros(_GROUP * (len(starts) - 1), np.int32),
        starts=starts,
        n_steps=np.zeros(len(starts) - 1, np.int64),
    )
    depths = np.zeros(len(flat.nodes), np.int32)
    _pack(
        _Packing(
            nodes=flat.nodes, node_starts=flat.node_starts, records=splits.records, depths=depths, out=packed
        )
    )
    is_balanced = _GROUP * packed.n_steps.sum() <= _MOST_STEPS * np.log2(np.diff(flat.node_starts)).sum()
    return packed if is_balanced else None


@inline
def _step(nodes: I64, node: int, keys: I32) -> int:
    return (nodes[node] + (keys[nodes[node] & _INDEX_MASK] << _KEY_SHIFT)) >> _CHILD_SHIFT


@inline
def walk_packed(packed: PackedNodes, first_tree: int, count: int, keys: I32, refs: I32) -> None:
    """Write the refs of the row's leaves in `count` trees. `refs` must have room for whole groups."""
    for tree in range(first_tree, first_tree + count, _GROUP):
        start = packed.starts[tree >> 3]
        nodes, zero = packed.nodes[start:], ~start  # the ref of the group's node 0
        a, b, c, d, e, f, g, h = eight_from(packed.roots[tree:], 0)
        for _ in range(packed.n_steps[tree >> 3]):
            a, b = _step(nodes, a, keys), _step(nodes, b, keys)
            c, d = _step(nodes, c, keys), _step(nodes, d, keys)
            e, f = _step(nodes, e, keys), _step(nodes, f, keys)
            g, h = _step(nodes, g, keys), _step(nodes, h, keys)
        refs[0], refs[1], refs[2], refs[3] = zero - a, zero - b, zero - c, zero - d
        refs[4], refs[5], refs[6], refs[7] = zero - e, zero - f, zero - g, zero - h
        refs = refs[_GROUP:]
