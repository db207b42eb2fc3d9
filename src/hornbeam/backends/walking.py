"""Walking a dataset's rows down single trees, straight from their nodes.

A `Predictor` is quicker for a forest, but preparing one takes longer than a round on a small table does.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hornbeam.binning.binned import first_at_least
from hornbeam.dataset import Dataset
from hornbeam.model.tree import Nodes, Tree
from hornbeam.objectives.blocks import block_scratch
from hornbeam.predict.rows import Rows, rows_of
from hornbeam.predict.splits import category_key
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.spans import F32, I32
from hornbeam.runtime.structs import EMPTY, Struct
from hornbeam.runtime.threads import ThreadPool
from hornbeam.runtime.vectors import minimum, where

_TASK_ROWS, _ROWS_IN_STEP = 4096, 256


class _Walk(Struct):
    rows: Rows
    first_row: int = 0  # of `rows`, in the dataset
    all_rows: int
    nodes: Nodes = EMPTY
    categories: I32 = EMPTY
    vectors: F32 = EMPTY
    weight: float = 1.0
    line: int = 0  # the first row of `leaves` or `margins` to write to
    leaves: I32 = EMPTY
    margins: F32 = EMPTY


@inline
def value_at(table: Rows, row: int, feature: int) -> float:
    if len(table.row_starts) == 0:
        return table.values[row * table.row_stride + feature * table.column_stride]
    start = table.row_starts[row]
    columns = table.columns[start : table.row_starts[row + 1]]
    position = first_at_least(columns, feature)
    is_stored = position < len(columns) and columns[position] == feature
    return table.values[start + position] if is_stored else table.absent[feature]


@inline
def _child(node: Any, categories: I32, value: Any) -> int:
    goes_left = value < node.value
    if node.category_count > 0:
        codes, code = categories[node.category_start :][: node.category_count], category_key(value) - 1
        goes_left = codes[minimum(first_at_least(codes, code), len(codes) - 1)] != code
    return node.left + where(where(value == value, goes_left, node.default_left != 0), 0, 1)


@kernel
def _find_leaves(job: _Walk, start: int, leaves: I32) -> None:
    """The rows take turns, a step each, so that their loads overlap."""
    table, nodes, categories, walking = job.rows, job.nodes, job.categories, block_scratch(np.int32)
    for row in range(len(leaves)):
        leaves[row], walking[row] = 0, row
    count = len(leaves) if nodes[0].left >= 0 else 0
    while count:
        for turn in range(count):
            row = walking[turn]
            node = nodes[leaves[row]]
            leaves[row] = _child(node, categories, value_at(table, start + row, node.feature))
        n_walking = 0
        for turn in range(count):
            row = walking[turn]
            walking[n_walking] = row
            n_walking += nodes[leaves[row]].left >= 0
        count = n_walking


@inline
def add_leaves(nodes: Nodes, vectors: F32, weight: float, leaves: I32, margins: F32, stride: int) -> None:
    """Add each row's leaf to its margins, whose outputs lie `stride` apart."""
    width = len(vectors) // len(nodes)
    for row in range(0 if width else len(leaves)):
        margins[row] += nodes[leaves[row]].value * np.float32(weight)
    for output in range(width):
        for row in range(len(leaves)):
            margins[output * stride + row] += vectors[leaves[row] * width + output] * np.float32(weight)


@task
def _walk_rows(job: _Walk, index: int, worker: int) -> None:
    stop = minimum((index + 1) * _TASK_ROWS, job.rows.n_rows)
    for start in range(index * _TASK_ROWS, stop, _ROWS_IN_STEP):
        first = job.line * job.all_rows + job.first_row + start
        leaves = job.leaves[first:] if len(job.leaves) else block_scratch(np.int32)
        leaves = leaves[: minimum(_ROWS_IN_STEP, stop - start)]
        _find_leaves(job, start, leaves)
        if len(job.margins):
            add_leaves(job.nodes, job.vectors, job.weight, leaves, job.margins[first:], job.all_rows)


class TreeWalker:
    """Writes into `out`, which has a column for each row: margins if it is float32, or else leaves.

    The trees must belong to a model that the dataset conforms to.
    """

    def __init__(self, dataset: Dataset, out: F32 | I32) -> None:
        self._dataset, self._out = dataset, out
        is_one_block = dataset.table is not None and not dataset.space.is_disk
        self._kept_jobs = list(self._make_jobs()) if is_one_block else []

    def _make_jobs(self) -> Iterator[_Walk]:
        out: dict[str, Any] = {"margins" if self._out.dtype == np.float32 else "leaves": self._out}
        for start, table in self._dataset.blocks():
            yield _Walk(rows=rows_of(table), first_row=start, all_rows=self._dataset.n_rows, **out)

    def walk(
        self, trees: Sequence[tuple[Tree, int]], thread_pool: ThreadPool, weights: Sequence[float] = ()
    ) -> None:
        """Each tree comes with the row of `out` that it writes its leaves, or adds its first output, to."""
        for job in self._kept_jobs or self._make_jobs():
            for index, (tree, job.line) in enumerate(trees):
                job.nodes, job.vectors = tree.nodes, EMPTY if tree.vectors is None else tree.vectors
                if len(tree.categories):
                    job.categories = tree.categories
                job.weight = weights[index] if weights else 1.0
                thread_pool.run(_walk_rows, job, -(-job.rows.n_rows // _TASK_ROWS))
