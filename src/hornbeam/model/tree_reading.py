"""Turning a file's trees into nodes that kernels can trust."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.categories import MAX_CATEGORIES
from hornbeam.data.table import starts_of
from hornbeam.model.document import Records, invalid, require
from hornbeam.model.forest import FlatTrees, owners_of
from hornbeam.model.limits import MAX_DEPTH, MAX_NODES
from hornbeam.model.tree import NODE, Nodes
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, I32, I64, U8
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import where

Mask = NDArray[np.bool_]

_PROBLEMS = (
    "",
    "there is a right child but no left one",
    "a child index is out of range",
    "a child precedes its parent, which allows a cycle",
    "the right child does not follow the left",
    "a child is shared with another node",
    "parents disagrees with the children",
    "a split cannot be reached from the root",
    f"the depth exceeds the limit of {MAX_DEPTH}",
    "the feature is out of range",
    "default_left is not 0 or 1",
)
_LONE_RIGHT, _RANGE, _CYCLE, _APART, _SHARED, _PARENTS, _UNREACHED, _DEEP, _FEATURE, _DEFAULT = range(1, 11)


class _Linking(Struct):
    """The file's arrays, by node, and the nodes to make of them."""

    starts: I64
    widths: I64
    n_features: int
    max_depth: int
    left: I32
    right: I32
    parents: I32
    features: I32
    default_left: U8
    values: F32
    weights: F32
    gains: F32
    covers: F32
    nodes: Nodes
    links: I32  # scratch for the nodes of one tree: each one's parent, or -1
    depths: I32  # likewise
    n_unused: I64  # by tree
    problem: int = 0
    position: int = 0  # of the node with the problem


@inline
def _finite(value: Any) -> Any:
    return where(abs(value) < np.inf, value, np.float32(0))


@kernel
def _link_tree(job: _Linking, first: int, size: int, has_vectors: bool) -> int:
    """Check that the nodes form a tree, and find their parents. Return the first problem, or 0."""
    lefts, rights, links, depths = job.left[first:], job.right[first:], job.links, job.depths
    for index in range(size):
        links[index], depths[index] = -1, 0
    for index in range(size):
        left, right, problem = lefts[index], rights[index], 0
        if left == -1:
            problem = where(has_vectors | (right == -1), 0, _LONE_RIGHT)
        elif left < 0 or left + 1 >= size:
            problem = _RANGE
        elif left <= index:
            problem = _CYCLE
        elif right != left + 1:
            problem = _APART
        elif links[left] >= 0 or links[right] >= 0:
            problem = _SHARED
        else:
            links[left] = links[right] = index
            depths[left] = depths[right] = depths[index] + 1
        if problem:
            job.position = first + index
            return problem
    return 0


@task
def _make_nodes(job: _Linking, index: int, worker: int) -> None:
    nodes, links, depths, n_features = job.nodes, job.links, job.depths, job.n_features
    for tree in range(len(job.widths)):
        first, stop = job.starts[tree], job.starts[tree + 1]
        job.problem = _link_tree(job, first, stop - first, job.widths[tree] > 1)
        if job.problem:
            return
        for at in range(first, stop):
            left, parent, value, cover = job.left[at], links[at - first], job.values[at], job.covers[at]
            feature, problem = where(left >= 0, job.features[at], 0), 0
            if parent >= 0:
                problem = where(job.parents[at] != parent, _PARENTS, 0)
            elif at > first:  # pruned. Finite numbers stay, so that saving again gives the same bytes
                problem, value, cover = where(left >= 0, _UNREACHED, 0), _finite(value), _finite(cover)
            problem = where(depths[at - first] > job.max_depth, _DEEP, problem)
            problem = where((feature < 0) | (feature >= n_features), _FEATURE, problem)
            problem = where(job.default_left[at] > 1, _DEFAULT, problem)
            if problem:
                job.problem, job.position = problem, at
                return
            node = nodes[at]
            node.left, node.right, node.parent, node.feature = left, left + (left >= 0), parent, feature
            # Nothing is below NaN, nor below minus infinity.
            node.value = where((left >= 0) & (value != value), np.float32(-np.inf), value)
            node.base_weight, node.gain, node.cover = job.weights[at], job.gains[at], cover
            node.category_start, node.category_count, node.default_left = 0, 0, job.default_left[at]
        job.n_unused[tree] = _count_unlinked(links[1 : stop - first])


@inline
def _count_unlinked(links: I32) -> int:
    count = 0
    for index in range(len(links)):
        count += links[index] < 0
    return count


def read_trees(trees: Records, n_features: int, n_outputs: int) -> FlatTrees:
    if trees.count == 0:
        return FlatTrees.join([])
    return _TreeReader(trees, n_features, n_outputs).read()


class _TreeReader:
    def __init__(self, trees: Records, n_features: int, n_outputs: int) -> None:
        self.trees, self.n_features = trees, n_features
        self.settings = Records.of(trees.column("tree_param"), "tree_param")
        self.sizes = self.settings.integers("num_nodes")
        self.check_trees(trees.integers("id") == np.arange(trees.count), "id is not its position")
        self.check_trees((self.sizes > 0) & (self.sizes <= MAX_NODES), "num_nodes is out of range")
        self.starts = starts_of(self.sizes)
        require(self.starts[-1] <= MAX_NODES, f"there are more than {MAX_NODES} nodes")

        self.widths = np.maximum(self.settings.integers("size_leaf_vector"), 1)
        self.width = max(self.widths.tolist())
        if self.width > 1:
            is_known = (self.widths == 1) | (self.widths == n_outputs)
            self.check_trees(is_known, "size_leaf_vector is not the number of outputs")
            # Scalar trees are held at full width too, beyond what the file's size bounds.
            padding = int(self.sizes[self.widths == 1].sum()) * self.width
            require(padding <= MAX_NODES, "there are too many scalar leaves beside vector leaves")

    def check_trees(self, is_fine: Mask, problem: str, owners: I64 | None = None) -> None:
        """`is_fine` has an entry for each tree, or else for items whose trees `owners` gives."""
        if np.count_nonzero(is_fine) < len(is_fine):  # quicker than `all`, for few trees
            first = is_fine.argmin()
            raise invalid(f"in tree {first if owners is None else owners[first]}, {problem}")

    def check_nodes(self, is_fine: Mask, problem: str, nodes: I64 | None = None) -> None:
        if not is_fine.all():
            raise self.invalid_node(is_fine.argmin() if nodes is None else nodes[is_fine.argmin()], problem)

    def invalid_node(self, position: Any, problem: str) -> Exception:
        tree = np.searchsorted(self.starts, position, side="right") - 1
        return invalid(f"at node {position - self.starts[tree]} of tree {tree}, {problem}")

    def array(self, name: str, dtype: Any, sizes: I64 | None = None) -> NDArray[Any]:
        column, sizes = self.trees.ragged(name, dtype), self.sizes if sizes is None else sizes
        if column.sizes.tobytes() != sizes.tobytes():
            self.check_trees(column.sizes == sizes, f"{name} has a wrong size")
        return column.values

    def statistic(self, name: str) -> F32:
        if self.width > 1 and name not in self.trees.fields:  # early vector-leaf trees have none
            return np.zeros(self.starts[-1], np.float32)
        return self.array(name, np.float32)

    def read(self) -> FlatTrees:
        left, right = self.array("left_children", np.int32), self.array("right_children", np.int32)
        weights, vectors = self.array("base_weights", np.float32, self.sizes * self.widths), None
        if self.width > 1:
            is_wide = np.repeat(self.widths > 1, self.sizes)
            in_vector = np.repeat(self.widths > 1, self.sizes * self.widths)
            vectors, scalars = np.zeros((len(left), self.width), np.float32), np.zeros(len(left), np.float32)
            vectors[is_wide] = weights[in_vector].reshape(-1, self.width)
            scalars[~is_wide], weights = weights[~in_vector], scalars
        nodes = self.link(left, right, weights)
        if vectors is not None:
            is_used = nodes["parent"] >= 0
            is_used[self.starts[:-1]] = True
            self.read_vector_leaves(vectors, right, is_used & (left < 0) & is_wide)
            nodes["value"][(left < 0) & is_wide] = 0
        categories, category_starts = self.read_categories(nodes)
        nodes.flags.writeable = False
        return FlatTrees(nodes, self.starts, categories, category_starts, vectors, self.widths > 1)

    def link(self, left: I32, right: I32, weights: F32) -> Nodes:
        """The nodes, once they are known to form trees."""
        job = _Linking(
            max_depth=MAX_DEPTH,
            starts=self.starts,
            widths=self.widths,
            n_features=self.n_features,
            left=left,
            right=right,
            parents=self.array("parents", np.int32),
            features=self.array("split_indices", np.int32),
            default_left=self.array("default_left", np.uint8),
            values=self.array("split_conditions", np.float32),
            weights=weights,
            gains=self.statistic("loss_changes"),
            covers=self.statistic("sum_hessian"),
            nodes=np.empty(len(left), NODE),
            links=np.empty(len(left), np.int32),
            depths=np.empty(len(left), np.int32),
            n_unused=np.empty(self.trees.count, np.int64),
        )
        _make_nodes(job)
        if job.problem:
            raise self.invalid_node(job.position, _PROBLEMS[job.problem])
        if "num_deleted" in self.settings.fields:
            stated = self.settings.integers("num_deleted")
            self.check_trees(stated == job.n_unused, "num_deleted is not the number of unreachable nodes")
        return job.nodes

    def read_vector_leaves(self, vectors: F32, right: I32, is_leaf: Mask) -> None:
        if "leaf_weights" in self.trees.fields:  # before that field existed, base_weights held the leaves
            weights = self.trees.ragged("leaf_weights", np.float32)
            self.check_trees(weights.sizes % self.width == 0, "leaf_weights has a wrong size")
            leaves = np.flatnonzero(is_leaf)
            owners, rows = owners_of(self.starts)[leaves], right[leaves]
            in_range = (rows >= 0) & (rows < weights.sizes[owners] // self.width)
            self.check_nodes(in_range, "the index into leaf_weights is out of range", leaves)
            vectors[leaves] = weights.values.reshape(-1, self.width)[
                weights.starts[owners] // self.width + rows
            ]
        else:
            self.check_nodes(~is_leaf | (right == -1), "a leaf refers to leaf_weights, which is absent")

    def read_categories(self, nodes: Nodes) -> tuple[I32, I64]:
        """Point categorical splits at their sets. Return all the sets, and where each tree's start."""
        no_sets = np.empty(0, np.int32), np.zeros(self.trees.count + 1, np.int64)
        if not {"split_type", "categories"} & self.trees.fields.keys():
            return no_sets
        kinds = self.array("split_type", np.uint8)
        codes = self.trees.ragged("categories", np.int32)
        listed = self.trees.ragged("categories_nodes", np.int32)
        segments = self.array("categories_segments", np.int32, listed.sizes)
        counts = self.array("categories_sizes", np.int32, listed.sizes)
        if not (len(codes.values) or len(listed.values) or np.count_nonzero(kinds)):
            return no_sets
        self.check_nodes(kinds <= 1, "split_type is not 0 or 1")
        is_split = nodes["left"] >= 0
        owners, set_starts = owners_of(listed.starts), starts_of(counts)

        in_range = (listed.values >= 0) & (listed.values < self.sizes[owners])
        self.check_trees(in_range, "categories_nodes is out of range", owners)
        holders = self.starts[owners] + listed.values
        self.check_trees(np.diff(holders, prepend=-1) > 0, "categories_nodes is not ascending", owners)
        self.check_nodes(counts > 0, "the set of categories is empty", holders)
        fills = np.diff(set_starts[listed.starts]) == codes.sizes
        self.check_trees(fills, "categories_sizes does not add up to the size of categories")
        in_turn = segments == set_starts[:-1] - codes.starts[owners]
        self.check_nodes(in_turn, "categories_segments does not follow categories_sizes", holders)
        has_set = np.zeros(len(nodes), np.bool_)
        has_set[holders] = True
        self.check_nodes((has_set == kinds) | ~is_split, "split_type disagrees with categories_nodes")

        ascending = self.sorted_sets(codes.values, set_starts, holders)
        kept = is_split[holders]  # pruning can leave a set at a leaf
        holders = holders[kept]
        nodes["category_start"][holders], nodes["category_count"][holders] = segments[kept], counts[kept]
        nodes["value"][holders] = 0
        return ascending, codes.starts

    def sorted_sets(self, codes: I32, set_starts: I64, holders: I64) -> I32:
        """Check the codes, and put each set in order."""
        rises = codes[1:] > codes[:-1]
        rises[set_starts[1:-1] - 1] = True
        lowest, highest = codes[set_starts[:-1]], codes[set_starts[1:] - 1]
        if rises.all() and ((lowest >= 0) & (highest < MAX_CATEGORIES)).all():
            return codes.copy()  # a view would keep all of the file's numbers alive
        holders = holders[owners_of(set_starts)]
        self.check_nodes((codes >= 0) & (codes < MAX_CATEGORIES), "a category is out of range", holders)
        keys = np.sort(holders * MAX_CATEGORIES + codes)
        self.check_nodes(keys[1:] > keys[:-1], "a category is repeated", holders)
        return (keys % MAX_CATEGORIES).astype(np.int32)
