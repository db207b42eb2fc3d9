"""Turning a file's trees into nodes that kernels can trust."""

from typing import Annotated, Any

import numpy as np

from hornbeam.data.categories import MAX_CATEGORIES
from hornbeam.errors import XGBoostError
from hornbeam.model.document import invalid
from hornbeam.model.forest import FlatTrees
from hornbeam.model.limits import MAX_DEPTH, MAX_NODES
from hornbeam.model.tree import NODE, Nodes
from hornbeam.model.tree_fields import (
    BASE_WEIGHTS,
    CELL,
    CODES,
    COVERS,
    DEFAULT_LEFT,
    FEATURES,
    GAINS,
    ID,
    LEAF_WEIGHTS,
    LEFT,
    N_DELETED,
    N_FEATURES,
    N_FIELDS,
    N_NODES,
    NAMES,
    PARENTS,
    RIGHT,
    SET_NODES,
    SET_SIZES,
    SET_STARTS,
    SPLIT_TYPE,
    VALUES,
    WIDTH,
    TreeFields,
    int32_at,
    int64_at,
)
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, I32, I64, U8, part
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.vectors import maximum, reinterpret, where

_PROBLEMS = [""]


def _problem(message: str) -> int:
    """The number by which a kernel reports it."""
    _PROBLEMS.append(message)
    return len(_PROBLEMS) - 1


_ABSENT = _problem("{} is absent")
_UNLIKE = _problem("the fields differ from the first tree's by {}")
_SIZE = _problem("{} has a wrong size")
_ID = _problem("id is not its position")
_N_NODES = _problem(f"num_nodes is out of range, or there are more than {MAX_NODES} nodes in all")
_WIDTH = _problem("size_leaf_vector is not the number of outputs")
_PADDING = _problem("there are too many scalar leaves beside vector leaves")
_LONE_RIGHT = _problem("there is a right child but no left one")
_RANGE = _problem("a child index is out of range")
_CYCLE = _problem("a child precedes its parent, which allows a cycle")
_APART = _problem("the right child does not follow the left")
_SHARED = _problem("a child is shared with another node")
_PARENTS = _problem("parents disagrees with the children")
_UNREACHED = _problem("a split cannot be reached from the root")
_DEEP = _problem(f"the depth exceeds the limit of {MAX_DEPTH}")
_FEATURE = _problem("the feature is out of range")
_DEFAULT = _problem("default_left is not 0 or 1")
_N_DELETED = _problem("num_deleted is not the number of unreachable nodes")
_LEAF_RANGE = _problem("the index into leaf_weights is out of range")
_NO_LEAVES = _problem("a leaf refers to leaf_weights, which is absent")
_SPLIT_TYPE = _problem("split_type is not 0 or 1")
_SET_NODE = _problem("categories_nodes is out of range")
_SET_ORDER = _problem("categories_nodes is not ascending")
_EMPTY_SET = _problem("the set of categories is empty")
_SET_SIZES = _problem("categories_sizes does not add up to the size of categories")
_SET_START = _problem("categories_segments does not follow categories_sizes")
_NO_SET = _problem("split_type disagrees with categories_nodes")
_CODE = _problem("a category is out of range")


def _mask(*fields: int) -> int:
    return sum(1 << field for field in fields)


_STATISTICS, _SETS = _mask(GAINS, COVERS), _mask(CODES, SET_NODES, SET_STARTS, SET_SIZES, SPLIT_TYPE)
_REQUIRED = (1 << N_FIELDS) - 1 & ~(_STATISTICS | _SETS | _mask(LEAF_WEIGHTS, N_DELETED, N_FEATURES))
_PER_NODE = _STATISTICS | _mask(DEFAULT_LEFT, LEFT, PARENTS, RIGHT, VALUES, FEATURES, SPLIT_TYPE)
_NO_CODES = np.empty(0, np.int32)


class _Reading(Struct):
    content: U8
    cells: Annotated[Any, CELL]
    n_features: int
    n_outputs: int
    most_nodes: int
    most_depth: int
    # `_measure` fills these in,
    node_starts: I64
    category_starts: I64
    has_vectors: U8
    largest: int = 0  # the most nodes in a tree
    width: int = 1
    # and `_make_nodes` these.
    nodes: Nodes = EMPTY
    categories: I32 = EMPTY
    vectors: F32 = EMPTY  # zeros at first
    depths: I32 = EMPTY  # scratch for the nodes of one tree
    are_sets_sorted: bool = True
    # What is wrong, and where.
    problem: int = 0
    tree: int = 0
    field: int = 0
    node: int = -1


@kernel
def _check_sizes(job: _Reading, cells: Any) -> int:
    """Return the first problem with a tree's numbers of items, or 0."""
    size, width = cells[N_NODES].number, maximum(cells[WIDTH].number, 1)
    required = _REQUIRED | where(width > 1, 0, _STATISTICS)  # early vector-leaf trees have none
    required |= where((cells[SPLIT_TYPE].start | cells[CODES].start) != 0, _SETS, 0)
    for field in range(N_FIELDS):
        if required >> field & 1 and not cells[field].start:
            job.field = field
            return _ABSENT
        if field != LEAF_WEIGHTS and (cells[field].start == 0) != (job.cells[field].start == 0):
            job.field = field
            return _UNLIKE
    if cells[ID].number != job.tree:
        return _ID
    if not 0 < size <= job.most_nodes - job.node_starts[job.tree]:
        return _N_NODES
    if width != 1 and width != job.n_outputs:
        return _WIDTH
    for field in range(N_FIELDS):
        number = wanted = cells[field].number
        wanted = where((_PER_NODE >> field & 1 != 0) & (cells[field].start != 0), size, wanted)
        wanted = where((field == SET_STARTS) | (field == SET_SIZES), cells[SET_NODES].number, wanted)
        wanted = where(field == BASE_WEIGHTS, size * width, wanted)
        if number != wanted or (field == LEAF_WEIGHTS and number % width):
            job.field = field
            return _SIZE
    return 0


@task
def _measure(job: _Reading, index: int, worker: int) -> None:
    job.node_starts[0] = job.category_starts[0] = n_scalar = 0
    for tree in range(len(job.has_vectors)):
        cells, job.tree = part(job.cells, tree, N_FIELDS), tree
        job.problem, size = _check_sizes(job, cells), cells[N_NODES].number
        if job.problem:
            return
        job.node_starts[tree + 1] = job.node_starts[tree] + size
        job.category_starts[tree + 1] = job.category_starts[tree] + cells[CODES].number
        job.has_vectors[tree] = cells[WIDTH].number > 1
        job.largest, job.width = maximum(job.largest, size), maximum(job.width, cells[WIDTH].number)
        # Scalar trees are held at full width too, beyond what the file's size bounds.
        n_scalar += where(job.has_vectors[tree] != 0, 0, size)
        if n_scalar * job.width > job.most_nodes:
            job.problem = _PADDING
            return


@inline
def _items(job: _Reading, cells: Any, field: int) -> U8:
    return job.content[cells[field].start :]


@inline
def _float_at(items: U8, index: int) -> Any:
    return reinterpret(np.int32(int32_at(items, index)), np.float32)


@inline
def _finite(value: Any) -> Any:
    return where(abs(value) < np.inf, value, np.float32(0))


@kernel
def _link_nodes(job: _Reading, cells: Any, nodes: Nodes) -> int:
    """Check that the nodes form a tree, and fill in their links. Return the first problem, or 0.

    No branch depends on whether a node is a leaf, which a processor could not predict.
    """
    lefts, rights, parents = _items(job, cells, LEFT), _items(job, cells, RIGHT), _items(job, cells, PARENTS)
    most_depth = job.most_depth
    size, depths, has_vectors, n_unused = len(nodes), job.depths, cells[WIDTH].number > 1, -1
    links = depths[size + 2 :]  # each node's parent. Leaves write to the two places after the last
    for at in range(size):
        links[at], depths[at] = -1, 0
    for at in range(size):
        left, right, parent = int32_at(lefts, at), int32_at(rights, at), links[at]
        is_split, is_in_range = left != -1, (left >= 0) & (left + 1 < size)
        child = where(is_in_range, left, size)
        problem = where(is_split & (maximum(links[child], links[child + 1]) >= 0), _SHARED, 0)
        problem = where(is_split & (right != left + 1), _APART, problem)
        problem = where(is_split & (left <= at), _CYCLE, problem)
        problem = where(is_split & (not is_in_range), _RANGE, problem)
        problem = where(is_split | has_vectors | (right == -1), problem, _LONE_RIGHT)
        if problem == 0:
            problem = where((parent >= 0) & (int32_at(parents, at) != parent), _PARENTS, 0)
            problem = where(is_split & (parent < 0) & (at > 0), _UNREACHED, problem)
            problem = where(depths[at] > most_depth, _DEEP, problem)
        if problem:
            job.node = at
            return problem
        links[child] = links[child + 1] = at
        depths[child] = depths[child + 1] = depths[at] + 1
        nodes[at].left, nodes[at].right, nodes[at].parent = left, left + is_split, parent
        n_unused += parent < 0
    return where((cells[N_DELETED].start != 0) & (cells[N_DELETED].number != n_unused), _N_DELETED, 0)


@kernel
def _fill_nodes(job: _Reading, cells: Any, nodes: Nodes) -> int:
    features, defaults = _items(job, cells, FEATURES), _items(job, cells, DEFAULT_LEFT)
    values, weights = _items(job, cells, VALUES), _items(job, cells, BASE_WEIGHTS)
    gains, covers = _items(job, cells, GAINS), _items(job, cells, COVERS)
    has_gains, has_covers, zero = cells[GAINS].start != 0, cells[COVERS].start != 0, np.float32(0)
    n_features = job.n_features
    for at in range(len(nodes)):
        node, value, cover = nodes[at], _float_at(values, at), where(has_covers, _float_at(covers, at), zero)
        feature, default_left = int32_at(features, at) & ~(node.left >> 63), defaults[at]
        if not 0 <= feature < n_features or default_left > 1:
            job.node = at
            return where(default_left > 1, _DEFAULT, _FEATURE)
        if node.parent < 0 < at:  # pruned. Finite numbers stay, so that saving again gives the same bytes
            value, cover = _finite(value), _finite(cover)
        if value != value and node.left >= 0:  # nothing is below NaN, nor below minus infinity
            value = np.float32(-np.inf)
        node.feature, node.value, node.base_weight = feature, value, _float_at(weights, at)
        node.gain, node.cover = where(has_gains, _float_at(gains, at), zero), cover
        node.category_start, node.category_count, node.default_left = 0, 0, default_left
    return 0


@kernel
def _fill_vectors(job: _Reading, cells: Any, nodes: Nodes, vectors: F32) -> int:
    width, leaves = job.width, cells[LEAF_WEIGHTS]
    for at in range(len(nodes)):
        node, source, row = nodes[at], _items(job, cells, BASE_WEIGHTS), at
        if node.left < 0 and (node.parent >= 0 or at == 0):
            leaf = int32_at(_items(job, cells, RIGHT), at)
            if not (0 <= leaf < leaves.number // width if leaves.start else leaf == -1):
                job.node = at
                return where(leaves.start != 0, _LEAF_RANGE, _NO_LEAVES)
            if leaves.start:  # before that field existed, base_weights held the leaves
                source, row = _items(job, cells, LEAF_WEIGHTS), leaf
        node.base_weight, node.value = 0, where(node.left < 0, np.float32(0), node.value)
        for each in range(width):
            vectors[at * width + each] = _float_at(source, row * width + each)
    return 0


@kernel
def _fill_sets(job: _Reading, cells: Any, nodes: Nodes, codes: I32) -> int:
    """Point categorical splits at their sets, and copy the codes."""
    holders, sizes, total = _items(job, cells, SET_NODES), _items(job, cells, SET_SIZES), 0
    for index in range(cells[SET_NODES].number):
        total += int64_at(sizes, index)
    if total != len(codes):
        return _SET_SIZES
    source, start, last = _items(job, cells, CODES), 0, -1
    for index in range(cells[SET_NODES].number):
        at, count, previous = int32_at(holders, index), int64_at(sizes, index), -1
        if not last < at < len(nodes):
            job.node = -1
            return where((at >= 0) & (at < len(nodes)), _SET_ORDER, _SET_NODE)
        job.node = last = at
        if not 0 < count <= len(codes) - start:
            return where(count > 0, _SET_SIZES, _EMPTY_SET)
        if int64_at(_items(job, cells, SET_STARTS), index) != start:
            return _SET_START
        for rank in range(start, start + count):
            codes[rank] = code = int32_at(source, rank)
            if not 0 <= code < MAX_CATEGORIES:
                return _CODE
            if code <= previous:
                job.are_sets_sorted = False
            previous = code
        if nodes[at].left >= 0:  # pruning can leave a set at a leaf
            nodes[at].category_start, nodes[at].category_count, nodes[at].value = start, count, 0
        start += count
    kinds = _items(job, cells, SPLIT_TYPE)
    for at in range(len(nodes)):
        if (kinds[at] > 1) | ((nodes[at].left >= 0) & (kinds[at] != (nodes[at].category_count > 0))):
            job.node = at
            return where(kinds[at] > 1, _SPLIT_TYPE, _NO_SET)
    job.node = -1
    return 0


@task
def _make_nodes(job: _Reading, index: int, worker: int) -> None:
    for tree in range(len(job.has_vectors)):
        first, cells, job.tree = job.node_starts[tree], part(job.cells, tree, N_FIELDS), tree
        nodes = job.nodes[first : job.node_starts[tree + 1]]
        problem = _link_nodes(job, cells, nodes) or _fill_nodes(job, cells, nodes)
        if not problem and job.has_vectors[tree]:
            problem = _fill_vectors(job, cells, nodes, job.vectors[first * job.width :])
        if not problem and cells[SPLIT_TYPE].start:
            codes = job.categories[job.category_starts[tree] : job.category_starts[tree + 1]]
            problem = _fill_sets(job, cells, nodes, codes)
        if problem:
            job.problem = problem
            return


def _invalid_at(tree: int, node: int, problem: str) -> XGBoostError:
    return invalid(f"in tree {tree}, {problem}" if node < 0 else f"at node {node} of tree {tree}, {problem}")


def read_trees(fields: TreeFields, n_features: int, n_outputs: int) -> FlatTrees:
    count = len(fields.cells)
    node_starts, category_starts = np.empty(count + 1, np.int64), np.empty(count + 1, np.int64)
    has_vectors, categories, vectors = np.empty(count, np.bool_), _NO_CODES, None
    job = _Reading(
        content=fields.content,
        cells=fields.cells,
        n_features=n_features,
        n_outputs=n_outputs,
        most_nodes=MAX_NODES,
        most_depth=MAX_DEPTH,
        node_starts=node_starts,
        category_starts=category_starts,
        has_vectors=has_vectors.view(np.uint8),
    )
    _measure(job)
    if not job.problem:
        job.nodes = nodes = np.empty(node_starts[-1], NODE)
        job.depths = np.empty(2 * job.largest + 4, np.int32)
        if category_starts[-1]:
            job.categories = categories = np.empty(category_starts[-1], np.int32)
        if job.width > 1:
            job.vectors = vectors = np.zeros((len(nodes), job.width), np.float32)
        _make_nodes(job)
    if job.problem:
        raise _invalid_at(job.tree, job.node, _PROBLEMS[job.problem].format(NAMES[job.field]))
    nodes.setflags(write=False)
    flat = FlatTrees(nodes, node_starts, categories, category_starts, vectors, has_vectors)
    if not job.are_sets_sorted:
        _sort_sets(flat)
    return flat


def _sort_sets(flat: FlatTrees) -> None:
    for number, tree in enumerate(flat.split()):
        for at in np.flatnonzero(tree.nodes["category_count"]).tolist():
            codes = tree.categories[tree.nodes["category_start"][at] :][: tree.nodes["category_count"][at]]
            codes.sort()
            if (codes[1:] == codes[:-1]).any():
                raise _invalid_at(number, at, "a category is repeated")
