"""The trees of a model, grouped into rounds, and the same trees as flat arrays."""

import operator
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.table import starts_of
from hornbeam.errors import XGBoostError
from hornbeam.model.tree import NODE, Nodes, Tree
from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, I32, I64, U8
from hornbeam.runtime.structs import Struct

_LARGEST = np.finfo(np.float32).max


class _Reaching(Struct):
    nodes: Nodes
    node_starts: I64
    reached: U8


@task
def _mark_reached(job: _Reaching, index: int, worker: int) -> None:
    nodes, reached = job.nodes, job.reached
    for tree in range(len(job.node_starts) - 1):
        first = job.node_starts[tree]
        reached[first] = 1
        for position in range(first, job.node_starts[tree + 1]):  # children follow their parents
            if nodes[position].left >= 0:
                child = first + nodes[position].left
                reached[child] = reached[child + 1] = reached[position]


@dataclass(frozen=True, eq=False)
class FlatTrees:
    """Trees laid end to end. Node ids and `category_start` stay relative to each node's own tree."""

    nodes: Nodes
    node_starts: I64  # one more than there are trees
    categories: I32
    category_starts: I64  # also one more than there are trees
    vectors: F32 | None  # if any tree has vector leaves, all nodes by outputs, with zeros for the other trees
    has_vectors: NDArray[np.bool_]  # by tree

    @classmethod
    def join(cls, trees: Sequence[Tree]) -> "FlatTrees":
        widths = [0 if tree.vectors is None else tree.vectors.shape[1] for tree in trees]
        width, vectors = max(widths, default=0), None
        if width:
            parts = [np.zeros((len(t.nodes), width)) if t.vectors is None else t.vectors for t in trees]
            vectors = np.concatenate(parts, dtype=np.float32)
        return cls(
            # Far quicker than np.concatenate, which copies records field by field.
            np.frombuffer(b"".join([_bytes_of(tree.nodes) for tree in trees]), NODE),
            starts_of([len(tree.nodes) for tree in trees]),
            np.concatenate([np.empty(0, np.int32), *(tree.categories for tree in trees)], dtype=np.int32),
            starts_of([len(tree.categories) for tree in trees]),
            vectors,
            np.array(widths, np.bool_),
        )

    def part(self, start: int, stop: int) -> "FlatTrees":
        """The trees from `start` to before `stop`, as views."""
        nodes, categories = self.node_starts[start : stop + 1], self.category_starts[start : stop + 1]
        has_vectors = self.has_vectors[start:stop]
        return FlatTrees(
            self.nodes[nodes[0] : nodes[-1]],
            nodes - nodes[0],
            self.categories[categories[0] : categories[-1]],
            categories - categories[0],
            self.vectors[nodes[0] : nodes[-1]] if self.vectors is not None and has_vectors.any() else None,
            has_vectors,
        )

    def split(self) -> list[Tree]:
        """Each tree as a view."""
        nodes, categories = self.nodes, self.categories
        vectors: Any = self.vectors
        node_bounds, set_bounds = pairwise(self.node_starts.tolist()), pairwise(self.category_starts.tolist())
        bounds = zip(node_bounds, set_bounds, self.has_vectors.tolist(), strict=True)
        return [
            Tree(nodes[start:stop], categories[first:last], vectors[start:stop] if has_vectors else None)
            for (start, stop), (first, last), has_vectors in bounds
        ]

    @cached_property
    def tree_of_node(self) -> I64:
        return owners_of(self.node_starts)

    @cached_property
    def has_extreme_values(self) -> bool:
        """Whether a threshold or a leaf value is infinite, or is the largest float32 of either sign."""
        return bool(np.count_nonzero(np.abs(self.nodes["value"]) >= _LARGEST))

    @cached_property
    def is_reachable(self) -> NDArray[np.bool_]:
        """Whether each node can be reached from its root. Pruned nodes cannot."""
        job = _Reaching(
            nodes=self.nodes, node_starts=self.node_starts, reached=np.zeros(len(self.nodes), np.uint8)
        )
        _mark_reached(job)
        return job.reached.view(np.bool_)

    @cached_property
    def splits(self) -> I64:
        """The positions of the reachable nodes that split."""
        return np.flatnonzero(self.is_reachable & (self.nodes["left"] >= 0))

    @cached_property
    def used_features(self) -> tuple[I32, I64]:
        """The features that are split on, ascending, and for each of `splits` its index among them."""
        features = self.nodes["feature"][self.splits]
        if features.max(initial=0) > len(features):  # a table of all features would cost more than sorting
            return np.unique(features, return_inverse=True)
        is_used = np.bincount(features) > 0
        return is_used.nonzero()[0].astype(np.int32), (is_used.cumsum() - 1).take(features)

    def require_statistics(self, purpose: str) -> None:
        roots = self.nodes[self.node_starts[:-1]]
        if ((roots["left"] >= 0) & (roots["cover"] == 0)).any():
            raise XGBoostError(
                f"{purpose} cannot be computed: some trees have no cover or gain, which XGBoost 3.1 and "
                "earlier did not save for vector leaves. Training with process_type='update', "
                "updater='refresh' and refresh_leaf=False fills them in."
            )


def _bytes_of(nodes: Nodes) -> Any:
    return nodes if nodes.flags.c_contiguous else nodes.tobytes()


def owners_of(starts: I64) -> I64:
    """For consecutive runs with these starts, the number of each item's run."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


@dataclass(eq=False)
class _TreeLists:
    """Append-only lists. A forest is a prefix of them, so adding a round need not copy the earlier ones."""

    trees: list[Tree] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    round_starts: list[int] = field(default_factory=lambda: [0])
    lock: Any = field(default_factory=threading.Lock)


class Forest:
    """An immutable sequence of trees. `Forest()` is empty.

    Tree `t` adds `weights[t]` times its leaf to output `outputs[t]`, or to every output if it has vector
    leaves.
    """

    def __init__(self, num_parallel_tree: int = 1) -> None:
        self.num_parallel_tree = num_parallel_tree
        self.n_trees = self.n_rounds = 0
        self._lists = _TreeLists()

    @classmethod
    def _of_lists(cls, lists: _TreeLists, num_parallel_tree: int) -> "Forest":
        forest = cls.__new__(cls)
        forest._lists, forest.num_parallel_tree = lists, num_parallel_tree
        forest.n_trees, forest.n_rounds = len(lists.trees), len(lists.round_starts) - 1
        return forest

    @classmethod
    def of(
        cls,
        trees: Iterable[Tree] | FlatTrees,
        outputs: Any,
        round_starts: Any,
        weights: Any = None,
        num_parallel_tree: int = 1,
    ) -> "Forest":
        """A forest from its parts, which are not checked."""
        forest = cls.__new__(cls)
        forest.outputs, forest.round_starts = np.array(outputs, np.int32), np.array(round_starts, np.int64)
        forest.n_trees, forest.n_rounds = len(forest.outputs), len(forest.round_starts) - 1
        forest.weights = np.array([1] * forest.n_trees if weights is None else weights, np.float32)
        if weights is None:
            forest.is_weighted = False
        forest.num_parallel_tree = num_parallel_tree
        if isinstance(trees, FlatTrees):
            forest.flat = trees
        else:
            forest._lists = forest._lists_of(list(trees))
        return forest

    def _lists_of(self, trees: list[Tree]) -> _TreeLists:
        return _TreeLists(trees, self.outputs.tolist(), self.weights.tolist(), self.round_starts.tolist())

    @cached_property
    def _lists(self) -> _TreeLists:
        """Built on demand, because a loaded forest that only scores never needs its trees one by one."""
        return self._lists_of(self.flat.split())

    def __reduce__(self) -> Any:
        return Forest.of, (self.trees, self.outputs, self.round_starts, self.weights, self.num_parallel_tree)

    @cached_property
    def trees(self) -> tuple[Tree, ...]:
        return tuple(self._lists.trees[: self.n_trees])

    @property
    def latest_tree(self) -> Tree:
        return self._lists.trees[self.n_trees - 1]

    @cached_property
    def outputs(self) -> I32:
        return np.array(self._lists.outputs[: self.n_trees], np.int32)

    @cached_property
    def weights(self) -> F32:
        """Each tree's weight, which is 1 except under dropout."""
        return np.array(self._lists.weights[: self.n_trees], np.float32)

    @cached_property
    def round_starts(self) -> I64:
        """Each round's first tree, then the number of trees."""
        return np.array(self._lists.round_starts[: self.n_rounds + 1], np.int64)

    @cached_property
    def flat(self) -> FlatTrees:
        return FlatTrees.join(self.trees)

    @property
    def has_vector_leaves(self) -> bool:
        return self.flat.vectors is not None

    @cached_property
    def is_weighted(self) -> bool:
        return bool(np.count_nonzero(self.weights != 1))

    def appended(
        self, grown: Sequence[tuple[Tree, int]], weight: float = 1.0, num_parallel_tree: int | None = None
    ) -> "Forest":
        """This forest and one more round of (tree, output) pairs, in time independent of its size."""
        lists = self._lists
        with lists.lock:
            if len(lists.round_starts) != self.n_rounds + 1:  # this forest has been appended to before
                count, starts = self.n_trees, lists.round_starts[: self.n_rounds + 1]
                lists = _TreeLists(lists.trees[:count], lists.outputs[:count], lists.weights[:count], starts)
            lists.round_starts.append(self.n_trees + len(grown))
            for tree, output in grown:
                lists.trees.append(tree)
                lists.outputs.append(output)
                lists.weights.append(weight)
            return self._of_lists(lists, num_parallel_tree or self.num_parallel_tree)

    def with_trees(self, trees: FlatTrees) -> "Forest":
        """This forest with as many other trees in place of its own."""
        return Forest.of(trees, self.outputs, self.round_starts, self.weights, self.num_parallel_tree)

    def reweighted(self, weights: F32) -> "Forest":
        return Forest.of(self.trees, self.outputs, self.round_starts, weights, self.num_parallel_tree)

    def sliced(self, start: int, stop: int, step: int = 1) -> "Forest":
        """The rounds in `range(start, stop, step)`, in time proportional to their number."""
        if not 0 <= start <= stop <= self.n_rounds or step < 1:
            raise IndexError(f"Rounds {start}:{stop}:{step} are out of range for {self.n_rounds} rounds.")
        if (start, stop, step) == (0, self.n_rounds, 1):
            return self
        if step == 1 and "flat" in vars(self):
            starts = self.round_starts[start : stop + 1]
            span = slice(starts[0], starts[-1])
            trees = self.flat.part(span.start, span.stop)
            return Forest.of(
                trees, self.outputs[span], starts - starts[0], self.weights[span], self.num_parallel_tree
            )
        lists = self._lists
        members = [range(*lists.round_starts[index : index + 2]) for index in range(start, stop, step)]
        kept = [tree for of_round in members for tree in of_round]
        part = _TreeLists(
            [lists.trees[tree] for tree in kept],
            [lists.outputs[tree] for tree in kept],
            [lists.weights[tree] for tree in kept],
            list(accumulate(map(len, members), initial=0)),
        )
        return self._of_lists(part, self.num_parallel_tree)


def rounds_of(key: Any, n_rounds: int) -> tuple[int, int, int]:
    """The start, stop and step of the rounds that `booster[key]` selects."""
    parts: tuple[Any, Any, Any]
    if isinstance(key, int | np.integer):
        parts = key, key + 1, 1
    elif isinstance(key, slice) or key is ...:
        parts = (None, None, None) if key is ... else (key.start, key.stop, key.step)
    elif isinstance(key, tuple):
        raise XGBoostError(f"Invalid slice {key}: a booster only supports slicing through 1 dimension.")
    else:
        raise TypeError(f"Expecting <class 'int'> or <class 'slice'> to pick rounds. Got {type(key)}.")
    start, stop, step = (
        default if part is None or part is ... else operator.index(part)
        for part, default in zip(parts, (0, n_rounds, 1), strict=True)
    )
    if start < 0 or stop < 0 or step < 1:
        raise XGBoostError(f"Invalid slice {key}: begin >= 0, end >= 0 and step >= 1 are required.")
    if stop < start and parts[1] not in (None, ...):
        raise XGBoostError(f"Invalid slice {key}: it ends before it begins.")
    stop = stop or n_rounds  # as in `iteration_range`
    if stop > n_rounds or start > stop:
        raise IndexError(f"Layer index out of range: the model has {n_rounds} rounds.")
    if start == stop:
        raise XGBoostError(f"Empty slice is not allowed: {key}.")
    return start, stop, step
