"""Upper bounds on the scores of a group's splits, so that the plain search scores only a few bins exactly.

Let `L` and `R` be the two sides' Hessian sums, each plus `l2`, and let `S = L + R`, which is the same for all
of a node's splits. With `g` the left side's gradient sum and `G` the node's, a split scores

    G**2 / S  +  S * (g - L * G / S)**2 / (L * R)

The last fraction is worked out in float32, from the top 31 bits of the sums. Every error is rounded up, so a
*segment* of bins is passed over only if none of its splits can win or tie, and the tree is the same.
"""

from typing import Any

import numpy as np

from hornbeam.runtime.intrinsics import bit_length
from hornbeam.runtime.kernels import inline
from hornbeam.runtime.spans import I64, view
from hornbeam.runtime.vectors import (
    Vector,
    bits_to_mask,
    convert,
    load,
    mask_to_bits,
    max_lane,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    unzip_lanes,
    where,
    zip_lanes,
)
from hornbeam.tree.layout import BIN_WORDS, LANES, HistogramLayout
from hornbeam.tree.state import GrowerState

SEGMENT = 8  # bins
_BOUNDS = 2 * LANES  # of a segment: each lane has one for its even bins and one for its odd bins
_SEGMENT_WORDS = BIN_WORDS + _BOUNDS // 2  # the sums before it, and then its bounds
_ROUNDING = 2.0**-21  # above the relative error of a few float32 operations
_LARGEST = 2.0**60  # whose square is still a float32


def bound_words(layout: HistogramLayout) -> int:
    """The scratch that `bound_segments` needs."""
    return (int(layout.groups["n_bins"].max(initial=0)) // SEGMENT + 1) * _SEGMENT_WORDS


@inline
def sums_before(scratch: I64, segment: int) -> Vector:
    return load(scratch, segment * _SEGMENT_WORDS, BIN_WORDS)


@inline
def _bounds_of(scratch: I64, segment: int) -> Any:
    return view(scratch[segment * _SEGMENT_WORDS + BIN_WORDS :], np.float32)


@inline
def reaches(scratch: I64, segment: int, mark: float) -> bool:
    """Whether any lane of the segment may have an allowed split, with a bound of at least `mark`."""
    bounds = load(_bounds_of(scratch, segment), 0, _BOUNDS)
    return mask_to_bits((bounds >= mark) & (bounds > 0.0)) != 0


@inline
def least_bound(score: float, units: tuple[float, float]) -> float:
    """No split with a lower bound than this scores as much."""
    shared, per_score = units
    return (score * (1 - 2.0**-40) - shared) * per_score * (1 - 16 * _ROUNDING)


@inline
def _spare_bits(n_rows: int, largest: float) -> int:
    """The low bits to drop from any sum of so many rows, none above `largest`, to leave an int32."""
    exponent = (reinterpret(maximum(largest, 1.0), np.int64) >> 52) - 1023
    return maximum(bit_length(n_rows) + exponent - 31, 0)


@inline
def _half_to_the(power: int) -> float:
    return reinterpret((1023 - power) << 52, np.float64)


@inline
def bound_segments(
    state: GrowerState, bins: I64, lanes: int, sums: Vector, terms: Any, scratch: I64
) -> tuple[int, tuple[float, float]]:
    """Fill `scratch` for `reaches` and `sums_before`. `sums` are those before the first bin.

    Returns the segment with the highest bound, or -1 if bounds are no use here, and the `units` for
    `least_bound`.
    """
    total_g, total_h, least, penalty, only_l2 = terms
    scale, n_rows, n_bins = state.gradient_scale[0], state.nodes[0].n_rows, len(bins) // BIN_WORDS
    g_spare = _spare_bits(n_rows, scale.largest_g * scale.per_g)
    h_spare = _spare_bits(n_rows, scale.largest_h * scale.per_h)
    per_g, per_h = _half_to_the(g_spare), _half_to_the(h_spare)
    node_g, l2, both = total_g * per_g, penalty[0] * per_h, (total_h + 2 * penalty[0]) * per_h
    # Dropping bits moves a sum by less than 1. `left` and `right` below are at most `2 * h_error` too low.
    h_error = 2 + _ROUNDING * both
    lightest = least * per_h + l2 - 2 * h_error
    if not (only_l2 and n_bins > SEGMENT and h_error < lightest < both < _LARGEST):
        return -1, (0.0, 0.0)
    per_both = 1 / both
    slope = node_g * per_both
    g_error = 2 + 2 * abs(slope) * h_error + _ROUNDING * abs(node_g)

    # Bins go two at a time, the first in the low half of each word and the second in the high half.
    spare = reinterpret(zip_lanes(splat(g_spare, LANES), splat(h_spare, LANES)), np.uint64)
    wanted = where(bits_to_mask(lanes, LANES), splat(np.int32(-1), LANES), 0)
    top, top_segment = splat(np.float32(0), _BOUNDS), splat(np.int32(0), _BOUNDS)
    for segment in range((n_bins + SEGMENT - 1) // SEGMENT):
        store(scratch, segment * _SEGMENT_WORDS, sums)
        bound = splat(np.float32(0), _BOUNDS)
        for code in range(segment * SEGMENT, minimum((segment + 1) * SEGMENT, n_bins), 2):
            sums += load(bins, code * BIN_WORDS, BIN_WORDS)
            lower = reinterpret(sums, np.uint64) >> spare & 0xFFFFFFFF
            # An odd last bin is added twice, which at worst raises the bound.
            sums += load(bins, minimum(code + 1, n_bins - 1) * BIN_WORDS, BIN_WORDS)
            g, h = unzip_lanes(lower | reinterpret(sums, np.uint64) << (32 - spare) & -(1 << 32))
            left = convert(reinterpret(h, np.int32), np.float32) + (l2 - h_error)
            right = (both - 2 * h_error) - left
            gap = abs(convert(reinterpret(g, np.int32), np.float32) - left * slope) + g_error
            bound = maximum(where(minimum(left, right) >= lightest, gap * gap / (left * right), 0.0), bound)
        bound = reinterpret(reinterpret(bound, np.int32) & zip_lanes(wanted, wanted), np.float32)
        store(_bounds_of(scratch, segment), 0, bound)
        top, top_segment = maximum(bound, top), where(bound > top, segment, top_segment)
    per_score = per_g * per_g / per_h
    first = max_lane(where(top == max_lane(top), top_segment, 0))
    return first, (node_g * slope / per_score, per_score * per_both)
