"""Step trees: a step function of one feature as a balanced tree, to be scored and saved like any other."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.data.table import starts_of
from hornbeam.model.tree import NODE, Tree
from hornbeam.runtime.spans import F32, F64, I64


@functools.cache
def _shape(n_steps: int) -> tuple[Any, I64, I64, I64]:
    """Linked nodes, and for each its first step, the first of its right child, and the one after its last."""
    nodes, spans = np.zeros(2 * n_steps - 1, NODE), [(0, n_steps)]
    nodes["left"] = nodes["right"] = nodes["parent"] = -1
    for number, (first, end) in enumerate(spans):  # the loop appends to the list
        if end - first > 1:
            nodes["left"][number], nodes["right"][number] = len(spans), len(spans) + 1
            nodes["default_left"][number] = True
            nodes["parent"][len(spans) : len(spans) + 2] = number
            spans += [(first, (first + end) // 2), ((first + end) // 2, end)]
    firsts, ends = np.array(spans).T
    return nodes, firsts, (firsts + ends) // 2, ends


@dataclass(frozen=True, eq=False)
class StepFunction:
    """Step 0 is for missing values. Step i + 1 starts at `edges[i]`, or for a category is that code alone."""

    feature: int
    edges: F32
    is_category: bool

    def steps_of(self, values: F32) -> I64:
        steps = np.searchsorted(self.edges, values, side="right")
        is_known = self.edges[steps - 1] == values if self.is_category else values == values
        return np.where(is_known, steps, 0)

    def tree(self, heights: F64, covers: F64) -> Tree:
        """`heights` is steps by outputs, and `covers` has each step's Hessian, which must be positive."""
        links, firsts, middles, ends = _shape(len(heights))
        nodes, splits = links.copy(), np.flatnonzero(links["left"] >= 0)
        running = np.zeros((len(heights) + 1, heights.shape[1] + 1))
        np.cumsum(np.column_stack([heights * covers[:, None], covers]), axis=0, out=running[1:])
        sums = running[ends] - running[firsts]
        cover, means = sums[:, -1], sums[:, :-1] / sums[:, -1:]
        left, right = links["left"][splits], links["right"][splits]
        nodes["cover"], nodes["value"], nodes["base_weight"] = cover, means[:, 0], means[:, 0]
        nodes["feature"][splits] = self.feature
        contrast = ((means[left] - means[right]) ** 2).sum(axis=1)
        nodes["gain"][splits] = contrast * cover[left] * cover[right] / cover[splits]
        categories = np.empty(0, np.int32)
        if self.is_category:
            sets = [self.edges[middles[node] - 1 : ends[node] - 1] for node in splits]
            categories, sizes = np.concatenate(sets).astype(np.int32), [len(each) for each in sets]
            nodes["category_start"][splits], nodes["category_count"][splits] = starts_of(sizes)[:-1], sizes
        nodes["value"][splits] = 0 if self.is_category else self.edges[middles[splits] - 1]
        return Tree(nodes, categories, means.astype(np.float32) if heights.shape[1] > 1 else None)


def constant_tree(heights: F32, cover: float) -> Tree:
    """A single leaf, with a height for each output."""
    function = StepFunction(0, np.empty(0, np.float32), is_category=False)
    return function.tree(heights[None].astype(np.float64), np.array([cover]))
