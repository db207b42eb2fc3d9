"""Writing the finished tree in the model's terms: thresholds and category lists instead of bins."""

from typing import Any

import numpy as np

from hornbeam.runtime.intrinsics import lowest_bit
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.vectors import convert, minimum
from hornbeam.tree.scoring import node_cover, node_weight
from hornbeam.tree.state import GrowerState, is_mirrored, leaf_width

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@inline
def _statistic(value: float) -> Any:
    """As a float32 that is finite."""
    return convert(minimum(value, _FLOAT32_MAX), np.float32)


@kernel
def _list_categories(state: GrowerState, node: Any) -> None:
    """Append the categories that the node sends right. Each is one less than its bin's cut."""
    limits = state.layout.cuts[state.layout.cut_starts[node.feature] :]
    for word in range((state.layout.features[node.feature].n_codes >> 6) + 2):
        bits = state.sets[node.set_start + word] & (~1 if word == 0 else ~0)
        while bits:
            state.categories[state.n_categories] = int(limits[64 * word + lowest_bit(bits) - 1]) - 1
            state.n_categories += 1
            bits &= bits - 1


@task
def export_tree(state: GrowerState, index: int, worker: int) -> None:
    """Fill `state.finished`, `outputs` and `categories`. Only leaves are scaled by the learning rate."""
    state.n_categories = 0
    for number in range(state.n_numbered):
        position = state.numbered[number]
        node, out = state.nodes[position], state.finished[number]
        rate = convert(1.0 if node.is_committed else state.tree_params.learning_rate, np.float32)
        for output in range(leaf_width(state)):
            weight = convert(node_weight(state, position, output), np.float32)
            state.outputs[number * leaf_width(state) + output] = weight * rate
        out.value = out.base_weight = state.outputs[number * leaf_width(state)]
        out.cover = _statistic(node_cover(state, position))
        out.parent = state.nodes[node.parent].number if number else -1
        out.left = out.right = -1
        out.feature = out.gain = out.default_left = out.category_start = out.category_count = 0
        if not node.is_committed:
            continue
        mirrored = is_mirrored(node)
        out.left = state.nodes[node.left + mirrored].number
        out.right, out.feature, out.gain = out.left + 1, node.feature, _statistic(node.gain)
        out.default_left = node.default_left ^ mirrored
        if node.set_start < 0:
            out.value = np.float32(-np.inf) if mirrored else node.threshold
        else:
            out.value, out.category_start = 0, state.n_categories
            _list_categories(state, node)
            out.category_count = state.n_categories - out.category_start
