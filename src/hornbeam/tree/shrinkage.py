"""How far to believe the levels of a categorical feature that has many.

Sorting hundreds of levels by their leaf weight finds gain in pure noise. The split search therefore shrinks
each level's gradient towards the node's average, by empirical Bayes (Efron and Morris, 1975). The *smoothing*
is the Hessian at which a level keeps half of its difference. It is estimated in each node, from how much the
levels' spread exceeds that of noise.

That estimate fails when the levels matter a great deal, as the countries of a panel do. Earlier trees have
taken their effects out of the gradients, and a deep node has a row or two of each, so what is left looks like
noise although it is not. Each tree therefore first asks how much a feature accounts for in all: what earlier
trees gained from it, plus what its levels still explain at the root. If that is large beside the loss that
remains, the tree *trusts* the levels, and its search is XGBoost's. It then trusts those of every feature, as
a shrunk gain could not compete with an unshrunk one.
"""

from typing import Any

import numpy as np

from hornbeam.model.forest import Forest
from hornbeam.runtime.intrinsics import count_ones
from hornbeam.runtime.kernels import inline, kernel
from hornbeam.runtime.spans import F64
from hornbeam.runtime.vectors import convert, mask_to_bits, maximum, minimum, splat, sqrt, sum_lanes, where
from hornbeam.tree.layout import LANES
from hornbeam.tree.scoring import load_cells, node_cover
from hornbeam.tree.state import GrowerState, histogram_of, leaf_width, sums_of

# For each value of `category_shrinkage`, the fraction of the remaining loss that a feature must account for.
# Shrinkage forgoes only part of what a feature explains, so below this it risks a few percent at most.
TRUST_THRESHOLDS = {"auto": 0.3, "always": np.inf, "never": -np.inf}

_MOST_SMOOTHING_ROWS = 200.0  # rows of average Hessian
_SIGNIFICANCE = 3.0  # standard deviations by which the levels' spread must differ from that of noise
_GAIN_CREDIT = 2.0  # a gain from shrunk gradients understates what the split's unshrunk leaves took
_LEAST_DEFICIT = 0.25  # of the spread of noise, for a design to count as balanced


class EarlierGains:
    """The gain that the earlier rounds took from each categorical feature.

    It is read from the model's trees and from nothing else, so resuming a fit equals running it in one go.
    """

    def __init__(self, n_features: int) -> None:
        self._n_features = n_features
        self._forest, self._output = Forest(), 0
        self._n_rounds_read = 0
        self._by_output: dict[int, F64] = {}

    def select(self, forest: Forest, output: int) -> None:
        """Say that the next tree adds to this output of this forest, which extends the last one given."""
        self._forest, self._output = forest, output

    @property
    def n_rounds(self) -> int:
        return self._forest.n_rounds

    def by_feature(self) -> F64:
        """The selected output's gains. Trees are read only now, as most tables never need them."""
        unread = self._forest.sliced(self._n_rounds_read, self._forest.n_rounds)
        for tree, output in zip(unread.trees, unread.outputs.tolist(), strict=True):
            nodes = tree.nodes
            is_categorical = (nodes["left"] >= 0) & (nodes["category_count"] > 0)
            gains = nodes["gain"][is_categorical].astype(np.float64)
            np.add.at(self._gains_of(output), nodes["feature"][is_categorical], gains)
        self._n_rounds_read = self._forest.n_rounds
        return self._gains_of(self._output)

    def _gains_of(self, output: int) -> F64:
        if output not in self._by_output:
            self._by_output[output] = np.zeros(self._n_features)
        return self._by_output[output]


@kernel
def _level_spread(state: GrowerState, node: int, feature: Any) -> tuple[float, int]:
    """The chi-squared statistic of the levels' differences, and its degrees of freedom (its null mean)."""
    spread, n_terms, totals = splat(0.0, LANES), 0, sums_of(state, node)
    for output in range(leaf_width(state)):
        cells, scale = histogram_of(state, node, output), state.gradient_scale[output]
        average, squares = totals[2 * output] / maximum(totals[2 * output + 1], 1), splat(0.0, LANES)
        for code in range(0, feature.n_codes, LANES):
            g, h = load_cells(cells, feature.first_cell + code)
            difference = convert(g, np.float64) - convert(h, np.float64) * average
            squares += where(h > 0, difference * difference / convert(h, np.float64), 0.0)
            n_terms += count_ones(mask_to_bits(h > 0))
        spread += squares * (scale.g * scale.g / (scale.h * scale.noise))
    return sum_lanes(spread), maximum(n_terms - leaf_width(state), 1)


@kernel
def deserves_trust(state: GrowerState, root: int, number: int) -> bool:
    """Whether feature `number` has shown that its levels are not noise."""
    tree_params, n_rows, noise = state.tree_params, maximum(state.nodes[root].n_rows, 1), 0.0
    for output in range(leaf_width(state)):
        noise += state.gradient_scale[output].noise / leaf_width(state)
    spread, n_free = _level_spread(state, root, state.layout.features[number])
    # Uneven row weights inflate the noise that was measured, and that must not hide real effects.
    evenness, deviation = tree_params.weight_evenness, sqrt(2.0 * n_free)
    # The intraclass correlation, less one standard error.
    unexplained = (spread / evenness - n_free - deviation) / maximum(n_rows * leaf_width(state) - n_free, 1)
    # A step of `rate` times the best one lowers a quadratic loss by `rate * (2 - rate)` times the gain.
    rate = minimum(tree_params.learning_rate, 1.0)
    gain = _GAIN_CREDIT * state.earlier_gains[number]
    explained = rate * (2.0 - rate) * gain / (noise * evenness * n_rows)
    # Levels can also be too alike for noise, as in a balanced design. They then act only through other
    # features. That can be told only in the first rounds, as fitting the levels makes them alike too.
    is_balanced = n_free - spread > maximum(_SIGNIFICANCE * deviation, _LEAST_DEFICIT * n_free)
    if is_balanced and state.n_earlier_rounds * rate < 1.0:
        explained = maximum(explained, 1.0)
    return explained + maximum(unexplained, 0.0) > tree_params.trust_threshold


@kernel
def estimate_smoothing(state: GrowerState, node: int, feature: Any) -> float:
    """The method of moments, with a cap: among many rare levels, a few frequent ones may still matter."""
    spread, n_free = _level_spread(state, node, feature)
    excess = spread - n_free - _SIGNIFICANCE * sqrt(2.0 * n_free)
    most = _MOST_SMOOTHING_ROWS * abs(node_cover(state, 0)) / (leaf_width(state) * state.nodes[0].n_rows)
    return minimum(node_cover(state, node) / excess, most) if excess > 0 else most


@inline
def shrunk_gradient(state: GrowerState, node: int, output: int, g: Any, h: Any, smoothing: float) -> Any:
    """A level's gradient, drawn towards what the node's average would give it. For scalars and vectors."""
    if smoothing == 0:
        return g
    totals, cover = sums_of(state, node), convert(h, np.float64) * state.gradient_scale[output].h
    expected = convert(h, np.float64) * (totals[2 * output] / maximum(totals[2 * output + 1], 1))
    belief = cover / (abs(cover) + smoothing)
    return convert(expected + (convert(g, np.float64) - expected) * belief, np.int64)
