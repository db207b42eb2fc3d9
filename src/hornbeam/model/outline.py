"""A forest's nodes as people read them, in columns: a loop over single nodes would be slower than XGBoost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hornbeam.model.forest import FlatTrees
from hornbeam.model.labels import Label
from hornbeam.runtime.spans import I64


def outline(flat: FlatTrees) -> tuple[I64, I64]:
    """The reachable nodes, tree by tree, parents first and left before right; and their depths."""
    left, roots = flat.nodes["left"], flat.node_starts[:-1]
    families, level = [], roots
    while len(parents := level[left[level] >= 0]):
        firsts = flat.node_starts[flat.tree_of_node[parents]] + left[parents]
        families.append((parents, firsts))
        level = np.concatenate([firsts, firsts + 1])
    sizes = np.ones(len(left), np.int64)  # of subtrees
    for parents, firsts in reversed(families):
        sizes[parents] += sizes[firsts] + sizes[firsts + 1]
    places = np.zeros(len(left), np.int64)
    places[roots] = sizes[roots].cumsum() - sizes[roots]
    order, depths = np.zeros((2, sizes[roots].sum()), np.int64)
    order[places[roots]] = roots
    for depth, (parents, firsts) in enumerate(families, 1):
        for children, ahead in ((firsts, 0), (firsts + 1, sizes[firsts])):
            own = places[children] = places[parents] + 1 + ahead
            order[own], depths[own] = children, depth
    return order, depths


@dataclass(frozen=True)
class Selection:
    """Some of the nodes, by their positions in `flat`."""

    flat: FlatTrees
    positions: I64

    def __getitem__(self, field: str) -> Any:
        return self.flat.nodes[field][self.positions]

    @property
    def trees(self) -> I64:
        return self.flat.tree_of_node[self.positions]

    @property
    def ids(self) -> I64:
        return self.positions - self.flat.node_starts[self.trees]

    def are_bare(self, labels: dict[int, Label]) -> Any:
        """Whether each split is on an indicator, and so is shown as a name alone."""
        indicators = [feature for feature, label in labels.items() if label.is_indicator]
        return np.isin(self["feature"], indicators) & (self["category_count"] == 0)

    def branches(self, labels: dict[int, Label]) -> tuple[I64, I64, I64]:
        """The ids of the splits' children called yes, no and missing."""
        left, missing_is_right = self["left"].astype(np.int64), self["default_left"] == 0
        yes_is_right = np.where(self.are_bare(labels), ~missing_is_right, self["category_count"] > 0)
        return left + yes_is_right, left + ~yes_is_right, left + missing_is_right

    def categories(self) -> dict[int, list[int]]:
        """The codes that go right, by the place of each categorical split in the selection."""
        places = np.flatnonzero(self["category_count"])
        starts = self.flat.category_starts[self.trees[places]] + self["category_start"][places]
        stops, codes = starts + self["category_count"][places], self.flat.categories
        bounds = zip(places.tolist(), starts.tolist(), stops.tolist(), strict=True)
        return {place: codes[start:stop].tolist() for place, start, stop in bounds}
