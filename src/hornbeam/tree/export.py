"""Writing the finished tree in the model's terms: thresholds and category lists instead of bins."""

from typing import Any

import numpy as np

from hornbeam.runtime.compiler import inline, kernel, task
from hornbeam.runtime.intrinsics import lowest_bit
from hornbeam.runtime.vectors import convert, minimum
from hornbeam.tree.scoring import node_cover, node_weight
from hornbeam.tree.state import Growth, is_mirrored

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@inline
def _statistic(value: float) -> Any:
    return convert(minimum(value, _FLOAT32_MAX), np.float32)


@kernel
def _list_categories(growth: Growth, node: Any) -> None:
    limits = growth.layout.cuts[growth.layout.cut_starts[node.feature] :]
    for word in range((growth.layout.features[node.feature].n_codes >> 6) + 2):
        bits = growth.sets[node.set_start + word] & (~1 if word == 0 else ~0)
        while bits:
            growth.categories[growth.n_categories] = int(limits[64 * word + lowest_bit(bits) - 1]) - 1
            growth.n_categories += 1
            bits &= bits - 1


@task
def export_tree(growth: Growth, index: int, worker: int) -> None:
    growth.n_categories = 0
    for number in range(growth.n_numbered):
        position = growth.numbered[number]
        node, out = growth.nodes[position], growth.finished[number]
        rate = convert(1.0 if node.is_committed else growth.rules.learning_rate, np.float32)
        for output in range(growth.n_outputs):
            weight = convert(node_weight(growth, position, output), np.float32)
            growth.outputs[number * growth.n_outputs + output] = weight * rate
        out.value = out.base_weight = growth.outputs[number * growth.n_outputs]
        out.cover = _statistic(node_cover(growth, position))
        out.parent = growth.nodes[node.parent].number if number else -1
        out.left = out.right = -1
        out.feature = out.gain = out.default_left = out.category_start = out.category_count = 0
        if not node.is_committed:
            continue
        mirrored = is_mirrored(node)
        out.left = growth.nodes[node.left + mirrored].number
        out.right, out.feature, out.gain = out.left + 1, node.feature, _statistic(node.gain)
        out.default_left = node.default_left ^ mirrored
        if node.set_start < 0:
            out.value = np.float32(-np.inf) if mirrored else node.threshold
        else:
            out.value, out.category_start = 0, growth.n_categories
            _list_categories(growth, node)
            out.category_count = growth.n_categories - out.category_start
