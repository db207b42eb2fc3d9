"""Random draws as a hash of what they are for, so that no draw depends on which thread made the others."""

import functools
from typing import Any

import numpy as np

from hornbeam.runtime.kernels import inline
from hornbeam.runtime.vectors import convert

_LOW_32 = 0xFFFFFFFF


@functools.lru_cache(1 << 12)  # a tree asks twice, and folds and trials ask for the same
def make_key(*parts: int) -> int:
    """A 63-bit key from a seed and whatever else names a draw, such as round and output."""
    key = 0
    for part in parts:  # SplitMix64's output function
        key = (key + part + 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key >> 1


@inline
def _scramble(bits: Any) -> Any:
    """MurmurHash3's 32-bit finaliser. The masks keep 64-bit scalars in step with vectors."""
    bits = (bits ^ bits >> 16) * 0x85EBCA6B & _LOW_32
    bits = (bits ^ bits >> 13) * 0xC2B2AE35 & _LOW_32
    return bits ^ bits >> 16


@inline
def random_bits(key: int, counter: Any) -> Any:
    """32 random bits for a counter below 2**32: an integer, or a vector of uint32."""
    return _scramble(_scramble(counter ^ key & _LOW_32) ^ key >> 32 & _LOW_32)


@inline
def random_fraction(key: int, counter: Any) -> Any:
    """A float64 strictly between 0 and 1."""
    return (convert(random_bits(key, counter), np.float64) + 0.5) * 2.0**-32


@inline
def derive_key(key: int, counter: int) -> int:
    """An independent key for each counter."""
    return random_bits(key, 2 * counter) << 31 ^ random_bits(key, 2 * counter + 1)
