"""Sums whose bits do not depend on the order of the terms, or on how they were grouped.

Kernels cut each term into digits of 32 bits at fixed binary positions, and add the digits as integers, as in
Demmel and Nguyen's "Fast reproducible floating-point summation" (2013). Only the top three positions that any
term reached are kept, which hold at least 64 bits of the largest term.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.objectives.blocks import LANES, load_rows
from hornbeam.runtime.communicator import ALONE, Communicator
from hornbeam.runtime.intrinsics import atomic_add, atomic_read, compare_and_swap
from hornbeam.runtime.kernels import kernel
from hornbeam.runtime.spans import F32, F64, I64
from hornbeam.runtime.vectors import max_lane, maximum, reinterpret, splat, sum_lanes

# An accumulator's words: the top position in use, counts of non-finite sums, then one digit per position.
_TOP, _POSITIVE_INFINITY, _NEGATIVE_INFINITY, _DIGITS = 0, 1, 2, 3
ACCUMULATOR_WORDS = 72
_LARGEST_TERM = 1e280
_CHUNK = 1 << 15
_INFINITY_BITS = 0x7F800000


@kernel
def accumulate(accumulator: I64, terms: F64) -> None:
    """Add terms to an accumulator, which other threads may be adding to."""
    largest = plain = splat(0.0, LANES)
    for start in range(0, len(terms), LANES):
        term = load_rows(terms, start)
        largest = maximum(abs(term), largest)
        plain += term
    bound, rough = max_lane(largest), sum_lanes(plain)
    if bound > _LARGEST_TERM or rough != rough:
        atomic_add(accumulator, _POSITIVE_INFINITY, not rough < 0)
        atomic_add(accumulator, _NEGATIVE_INFINITY, not rough > 0)
        return
    exponent = reinterpret(bound, np.int64) >> 52
    top = maximum((exponent + 52) >> 5, 2)
    # Adding 1.5 times a power of two rounds a term to that position and leaves the digit in the low bits.
    high_bits = (32 * top + 1) << 52 | 1 << 51
    middle_bits, low_bits = high_bits - (32 << 52), high_bits - (64 << 52)
    high, middle = reinterpret(high_bits, np.float64), reinterpret(middle_bits, np.float64)
    high_sum = middle_sum = low_sum = splat(0, LANES)
    for start in range(0, len(terms), LANES):
        term = load_rows(terms, start)
        high_sum += reinterpret(term + high, np.int64) - high_bits
        term -= (term + high) - high
        middle_sum += reinterpret(term + middle, np.int64) - middle_bits
        term -= (term + middle) - middle
        low_sum += reinterpret(term + reinterpret(low_bits, np.float64), np.int64) - low_bits
    atomic_add(accumulator, _DIGITS + top, sum_lanes(high_sum))
    atomic_add(accumulator, _DIGITS + top - 1, sum_lanes(middle_sum))
    atomic_add(accumulator, _DIGITS + top - 2, sum_lanes(low_sum))
    seen = atomic_read(accumulator, _TOP)
    while seen < top and not compare_and_swap(accumulator, _TOP, seen, top):
        seen = atomic_read(accumulator, _TOP)


def merge_accumulators(first: I64, second: I64) -> I64:
    merged = first + second
    merged[..., _TOP] = np.maximum(first[..., _TOP], second[..., _TOP])
    return merged


def read_accumulator(words: list[int]) -> float:
    if words[_POSITIVE_INFINITY] or words[_NEGATIVE_INFINITY]:
        return (math.inf if words[_POSITIVE_INFINITY] else 0) - (math.inf if words[_NEGATIVE_INFINITY] else 0)
    lowest = max(words[_TOP] - 2, 0)
    low, middle, high = words[_DIGITS + lowest : _DIGITS + lowest + 3]
    return math.ldexp((high << 64) + (middle << 32) + low, 32 * lowest - 1074)


def total(values: NDArray[Any], weights: F32 | None = None, communicator: Communicator = ALONE) -> float:
    """The weighted sum of a flat array, exact to 47 bits of its largest term, in plain NumPy."""

    def terms(start: int) -> F64:
        chunk = values[start : start + _CHUNK].astype(np.float64)
        return chunk if weights is None else np.multiply(chunk, weights[start : start + _CHUNK], out=chunk)

    starts = range(0, len(values), _CHUNK)
    parts = [values] if weights is None else map(terms, starts)
    extents = [(-float(each.min(initial=0)), float(each.max(initial=0))) for each in parts]
    largest = float(communicator.max(np.max(extents, initial=0)))
    if not math.isfinite(largest):
        return communicator.sum(sum(float(terms(start).sum()) for start in starts))
    shift = min(47 - math.frexp(largest)[1], 1000)
    units = sum(int(np.rint(terms(start) * 2.0**shift).astype(np.int64).sum()) for start in starts)
    return math.ldexp(communicator.sum(units), -shift)


def total_weight(weights: F32 | None, n_rows: int, communicator: Communicator = ALONE) -> float:
    return float(communicator.sum(n_rows)) if weights is None else total(weights, None, communicator)


def mean(values: NDArray[Any], weights: F32 | None = None, communicator: Communicator = ALONE) -> float:
    """The weighted mean, or zero if nothing has weight."""
    return total(values, weights, communicator) / (total_weight(weights, len(values), communicator) or 1.0)


def extremes(values: NDArray[Any], communicator: Communicator) -> tuple[Any, Any]:
    """The lowest and the highest along the last axis."""
    lowest, highest = values.min(axis=-1, initial=np.inf), values.max(axis=-1, initial=-np.inf)
    return communicator.min(lowest), communicator.max(highest)


def summable(weights: NDArray[Any], communicator: Communicator = ALONE) -> F64:
    """The weights, rounded just enough that any float64 sum of some of them is exact."""
    exponent = math.frexp(communicator.max(weights.max(initial=0)))[1]
    unit = 2.0 ** (exponent + communicator.sum(len(weights)).bit_length() - 53)
    return np.rint(weights.astype(np.float64) / unit) * unit


def _first_to_reach(ascending: F32, reached: F64 | None, wanted: Any, communicator: Communicator) -> F32:
    """The lowest values at which the count, or else the weight in `reached`, comes to each of `wanted`.

    It bisects the bits of float32, so that the workers of a cluster need only add their counts.
    """

    def value_of(key: I64) -> F32:
        return np.copysign(np.abs(key).astype(np.int32).view(np.float32), key, dtype=np.float32)

    low, high = np.full(len(wanted), -_INFINITY_BITS), np.full(len(wanted), _INFINITY_BITS)
    while (low < high).any():
        middle = (low + high) >> 1
        counts = np.searchsorted(ascending, value_of(middle), side="right")
        is_enough = communicator.sum(counts if reached is None else reached[counts]) >= wanted
        low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
    return value_of(high)


def label_quantiles(
    labels: F32, weights: F32 | None, levels: Sequence[float], communicator: Communicator = ALONE
) -> F32:
    """The labels' quantiles at these levels, as XGBoost defines them.

    Without weights they are interpolated at rank `level * (n + 1)`. With weights, each is the first label at
    which the cumulative weight reaches that fraction of the total.
    """
    count = communicator.sum(len(labels))
    if not count:
        return np.zeros(len(levels), np.float32)
    if weights is None:
        ranks = np.clip(np.array(levels) * (count + 1), 1, count)
        around = _first_to_reach(
            np.sort(labels), None, np.append(np.floor(ranks), np.ceil(ranks)), communicator
        )
        below, above = np.split(around.astype(np.float64), 2)
        return (below + (above - below) * (ranks % 1)).astype(np.float32)
    order = np.argsort(labels)
    order = order[weights[order] > 0]
    reached = np.append([0], np.cumsum(summable(weights[order], communicator)))
    wanted = np.maximum(communicator.sum(reached[-1]) * np.array(levels), np.finfo(np.float64).tiny)
    return _first_to_reach(labels[order], reached, wanted, communicator)
