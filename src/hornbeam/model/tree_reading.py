"""Turning a file's trees into nodes that kernels can trust. Every check runs on all trees at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.categories import MAX_CATEGORIES
from hornbeam.data.table import starts_of
from hornbeam.model.document import Ragged, Records, invalid, require
from hornbeam.model.forest import FlatTrees, owners_of
from hornbeam.model.limits import MAX_DEPTH, MAX_NODES
from hornbeam.model.tree import Nodes, make_nodes
from hornbeam.runtime.spans import F32, I32, I64

Mask = NDArray[np.bool_]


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
        self.check_trees(
            np.isin(self.widths, (1, n_outputs)), "size_leaf_vector is not the number of outputs"
        )
        self.width = int(self.widths.max())
        if self.width > 1:  # scalar trees are held at full width too, beyond what the file's size bounds
            padding = int(self.sizes[self.widths == 1].sum()) * self.width
            require(padding <= MAX_NODES, "there are too many scalar leaves beside vector leaves")

    def check_trees(self, is_fine: Mask, problem: str, owners: I64 | None = None) -> None:
        """`is_fine` has an entry for each tree, or else for items whose trees `owners` gives."""
        if not is_fine.all():
            first = is_fine.argmin()
            raise invalid(f"in tree {first if owners is None else owners[first]}, {problem}")

    def check_nodes(self, is_fine: Mask, problem: str, nodes: I64 | None = None) -> None:
        if not is_fine.all():
            node = is_fine.argmin() if nodes is None else nodes[is_fine.argmin()]
            tree = np.searchsorted(self.starts, node, side="right") - 1
            raise invalid(f"at node {node - self.starts[tree]} of tree {tree}, {problem}")

    def array(self, name: str, dtype: Any, sizes: I64 | None = None) -> NDArray[Any]:
        column = self.trees.ragged(name, dtype)
        self.check_trees(column.sizes == (self.sizes if sizes is None else sizes), f"{name} has a wrong size")
        return column.values

    def read(self) -> FlatTrees:
        left, right = self.array("left_children", np.int32), self.array("right_children", np.int32)
        is_split = left != -1
        is_wide = np.repeat(self.widths > 1, self.sizes)
        self.check_nodes(is_split | is_wide | (right == -1), "there is a right child but no left one")
        parents, is_used = self.link(left, right, is_split)

        features = self.array("split_indices", np.int32) * is_split
        self.check_nodes((features >= 0) & (features < self.n_features), "the feature is out of range")
        default_left = self.array("default_left", np.uint8)
        self.check_nodes(default_left <= 1, "default_left is not 0 or 1")
        values = self.array("split_conditions", np.float32)
        values[np.isnan(values) & is_split] = -np.inf  # nothing is below either

        fields = {"left": left, "right": left + is_split, "parent": parents}
        fields |= {"feature": features, "default_left": default_left, "value": values}
        for field, name in (("gain", "loss_changes"), ("cover", "sum_hessian")):
            if self.width == 1 or name in self.trees.fields:  # early vector-leaf trees have no statistics
                fields[field] = self.array(name, np.float32)
        weights, vectors = self.array("base_weights", np.float32, self.sizes * self.widths), None
        if self.width == 1:
            nodes = make_nodes(base_weight=weights, **fields)
        else:
            nodes = make_nodes(**fields)
            in_vector = np.repeat(self.widths > 1, self.sizes * self.widths)
            nodes["base_weight"][~is_wide] = weights[~in_vector]
            vectors = np.zeros((len(nodes), self.width), np.float32)
            vectors[is_wide] = weights[in_vector].reshape(-1, self.width)
            self.read_vector_leaves(vectors, right, is_used & ~is_split & is_wide)
            nodes["value"][~is_split & is_wide] = 0
        pruned = np.flatnonzero(~is_used)
        for field in ("value", "cover"):  # finite ones stay, so that saving again gives the same bytes
            nodes[field][pruned] = np.nan_to_num(nodes[field][pruned], posinf=0, neginf=0)
        categories = self.read_categories(nodes, is_split)
        nodes.flags.writeable = False
        return FlatTrees(nodes, self.starts, categories.values, categories.starts, vectors, self.widths > 1)

    def link(self, left: I32, right: I32, is_split: Mask) -> tuple[I32, Mask]:
        """Check that the nodes form trees. Return each node's parent, and whether a root leads to it."""
        splits = np.flatnonzero(is_split)
        n_splits = np.diff(np.searchsorted(splits, self.starts))
        roots, children = np.repeat(self.starts[:-1], n_splits), left[splits].astype(np.int64)
        own_ids = splits - roots
        in_range = (children >= 0) & (children + 1 < np.repeat(self.sizes, n_splits))
        self.check_nodes(in_range, "a child index is out of range", splits)
        self.check_nodes(children > own_ids, "a child precedes its parent, which allows a cycle", splits)
        self.check_nodes(right[splits] == children + 1, "the right child does not follow the left", splits)

        children += roots
        parents = np.full(len(left), -1, np.int32)
        parents[children] = parents[children + 1] = own_ids
        has_own = (parents[children] == own_ids) & (parents[children + 1] == own_ids)
        self.check_nodes(has_own, "a child is shared with another node", splits)
        is_used = parents >= 0
        agrees = self.array("parents", np.int32) == parents
        self.check_nodes(agrees | ~is_used, "parents disagrees with the children")
        is_used[self.starts[:-1]] = True
        self.check_nodes(is_used[splits], "a split cannot be reached from the root", splits)
        n_unused = self.sizes - 1 - 2 * n_splits
        if "num_deleted" in self.settings.fields:
            stated = self.settings.integers("num_deleted")
            self.check_trees(stated == n_unused, "num_deleted is not the number of unreachable nodes")
        if self.sizes.max() > 2 * MAX_DEPTH + 1:
            self.check_depths(parents)
        return parents, is_used

    def check_depths(self, parents: I32) -> None:
        """Find depths by pointer jumping, so that a long chain takes few steps."""
        has_parent = parents >= 0
        ancestors = np.where(has_parent, parents, 0) + np.repeat(self.starts[:-1], self.sizes)
        depths = has_parent.astype(np.int32)
        while (further := depths[ancestors]).any():
            depths += further
            ancestors = ancestors[ancestors]
        self.check_nodes(depths <= MAX_DEPTH, f"the depth exceeds the limit of {MAX_DEPTH}")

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

    def read_categories(self, nodes: Nodes, is_split: Mask) -> Ragged:
        """Point categorical splits at their sets, and return each tree's sets."""
        if not {"split_type", "categories"} & self.trees.fields.keys():
            return Ragged(np.empty(0, np.int32), np.zeros(self.trees.count, np.int64))
        kinds = self.array("split_type", np.uint8)
        self.check_nodes(kinds <= 1, "split_type is not 0 or 1")
        codes = self.trees.ragged("categories", np.int32)
        listed = self.trees.ragged("categories_nodes", np.int32)
        segments = self.array("categories_segments", np.int32, listed.sizes)
        counts = self.array("categories_sizes", np.int32, listed.sizes)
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
        return Ragged(ascending, codes.sizes)

    def sorted_sets(self, codes: I32, set_starts: I64, holders: I64) -> I32:
        """Check the codes, and put each set in order."""
        rises = codes[1:] > codes[:-1]
        rises[set_starts[1:-1] - 1] = True
        lowest, highest = codes[set_starts[:-1]], codes[set_starts[1:] - 1]
        if rises.all() and ((lowest >= 0) & (highest < MAX_CATEGORIES)).all():
            return codes
        holders = holders[owners_of(set_starts)]
        self.check_nodes((codes >= 0) & (codes < MAX_CATEGORIES), "a category is out of range", holders)
        keys = np.sort(holders * MAX_CATEGORIES + codes)
        self.check_nodes(keys[1:] > keys[:-1], "a category is repeated", holders)
        return (keys % MAX_CATEGORIES).astype(np.int32)
