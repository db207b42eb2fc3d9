"""Model documents as JSON text.

XGBoost's dialect is read: it has bare NaN and Infinity, and few escapes. Strict JSON is written, unless the
model holds a NaN, which JSON cannot spell.
"""

import json
import math
import re
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hornbeam.model.document import Ragged, Records, invalid
from hornbeam.runtime.spans import F32, F64

OVERFLOWING = 1e39  # a JSON number that every reader rounds to float32's infinity

_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|.)")
_UNREADABLE_TO_XGBOOST = {rb"\b": rb"\u0008", rb"\f": rb"\u000c"}
_BLOCK_VALUES = 8192  # these stay in the cache
_encode = msgspec.json.encode


def decode(content: bytes) -> Any:
    try:
        try:
            return msgspec.json.decode(content)
        except msgspec.DecodeError:
            # The slower parser knows NaN. XGBoost does not escape a backslash before a u, as in C:\users.
            repaired = _ESCAPE.sub(lambda found: rb"\\u" if found[0] == rb"\u" else found[0], content)
            return json.loads(repaired.decode(), strict=False)
    except (ValueError, RecursionError) as error:
        raise invalid(f"the JSON cannot be parsed ({error})") from None


def encode(document: Any) -> bytearray:
    content = bytearray()
    msgspec.json.Encoder().encode_into(_plain(document), content)
    end = content.rfind(b"\\") + 2  # names come before the trees, which have no escapes
    head = bytes(content[:end])
    content[:end] = _ESCAPE.sub(lambda found: _UNREADABLE_TO_XGBOOST.get(found[0], found[0]), head)
    return content


def shortest_decimals(values: F32) -> F64:
    """The float64 numbers with the fewest digits that round to `values`, so that they print briefly."""
    result = np.empty(len(values))
    with np.errstate(all="ignore"):
        for start in range(0, len(values), _BLOCK_VALUES):
            result[start : start + _BLOCK_VALUES] = _shorten(values[start : start + _BLOCK_VALUES])
    return result


def _shorten(values: F32) -> F64:
    brief = wide = values.astype(np.float64)
    exponents = np.floor(np.log10(np.abs(wide)))
    scale = 10.0 ** np.where(np.isfinite(exponents), 8 - exponents, 0)
    for _ in range(4):  # nine digits always do, and six cover all that need fewer
        rounded = np.rint(wide * scale) / scale
        brief = np.where(rounded.astype(np.float32) == values, rounded, brief)
        scale /= 10
    return brief


def _number(value: float) -> float | msgspec.Raw:
    return msgspec.Raw(b"NaN") if math.isnan(value) else min(max(value, -OVERFLOWING), OVERFLOWING)


def _arrays(values: NDArray[Any], starts: list[int]) -> list[bytes]:
    """The text of each array. They are encoded in turn, so that few Python numbers are alive at a time."""
    if not len(values):
        return [b"[]"] * (len(starts) - 1)
    if values.dtype.kind == "f":
        values = shortest_decimals(values)
        if len(unusual := np.flatnonzero(~np.isfinite(values))):
            values = values.astype(object)
            for index in unusual.tolist():
                values[index] = _number(values[index])
    return [_encode(values[start:stop].tolist()) for start, stop in pairwise(starts)]


def _objects(records: Records) -> list[bytes]:
    """The text of each object."""
    keys, columns = [], []
    for key, column in sorted(records.fields.items()):
        keys.append(_encode(key) + b":%b")
        if isinstance(column, Records):
            columns.append(_objects(column))
        elif isinstance(column, Ragged):
            columns.append(_arrays(column.values, column.starts.tolist()))
        else:
            columns.append(list(map(_encode, column)))
    template = b"{" + b",".join(keys) + b"}"
    return [template % row for row in zip(*columns, strict=True)]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return value if set(map(type, value)) <= {int, str} else [_plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return msgspec.Raw(_arrays(value, [0, len(value)])[0])
    if isinstance(value, Records):
        return list(map(msgspec.Raw, _objects(value)))
    return _number(float(value)) if isinstance(value, float) else value
