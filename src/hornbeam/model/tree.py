"""One trained tree."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from hornbeam.runtime.spans import F32, I32

NODE = np.dtype(
    [
        ("left", np.int32),  # -1 at a leaf
        ("right", np.int32),
        ("parent", np.int32),  # -1 at the root
        ("feature", np.int32),
        ("value", np.float32),  # values below it go left; at a leaf, the output, learning rate included
        ("base_weight", np.float32),
        ("gain", np.float32),
        ("cover", np.float32),
        ("category_start", np.int32),  # into `Tree.categories`
        ("category_count", np.int32),  # above 0 only at a categorical split
        ("default_left", np.int32),
    ]
)
Nodes = Annotated[Any, NODE]
_BLOCK_NODES = 8192  # these stay in the cache while their fields are visited in turn


def make_nodes(**fields: Any) -> Nodes:
    """Build nodes from an array for each field. Fields that are left out are 0."""
    nodes = np.zeros(len(fields["left"]), NODE)
    for start in range(0, len(nodes), _BLOCK_NODES):
        block = slice(start, start + _BLOCK_NODES)
        for name, column in fields.items():
            nodes[name][block] = column[block]
    return nodes


@dataclass(frozen=True, eq=False, slots=True)
class Tree:
    """Nodes numbered as XGBoost numbers them: the root first, `right == left + 1`, children after parents.

    A pruned node keeps its place, as a leaf that is no node's child.
    """

    nodes: Nodes
    categories: I32  # for each categorical split, the ascending codes that go right
    # Only with vector leaves, nodes by outputs: at a leaf what `value` would hold, elsewhere `base_weight`.
    vectors: F32 | None = None
