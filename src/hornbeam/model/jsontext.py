"""JSON as XGBoost reads and writes it: with bare NaN and Infinity, and few escapes."""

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

_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|.)")
_UNREADABLE_TO_XGBOOST = {rb"\b": rb"\u0008", rb"\f": rb"\u000c"}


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


def encode(document: Any) -> bytes:
    content = msgspec.json.encode(_plain(document))
    end = content.rfind(b"\\") + 2  # names come before the trees, which have no escapes
    return (
        _ESCAPE.sub(lambda found: _UNREADABLE_TO_XGBOOST.get(found[0], found[0]), content[:end])
        + content[end:]
    )


def shortest_decimals(values: F32) -> F64:
    """The float64 numbers with the fewest digits that round to `values`, so that they print briefly."""
    with np.errstate(all="ignore"):
        brief = wide = values.astype(np.float64)
        exponents = np.floor(np.log10(np.abs(wide)))
        scale = 10.0 ** np.where(np.isfinite(exponents), 8 - exponents, 0)
        for _ in range(4):  # nine digits always do, and six cover all that need fewer
            rounded = np.rint(wide * scale) / scale
            brief = np.where(rounded.astype(np.float32) == values, rounded, brief)
            scale /= 10
    return brief


def _number(value: float) -> Any:
    return value if math.isfinite(value) else msgspec.Raw(json.dumps(value))


def _listed(values: NDArray[Any]) -> list[Any]:
    if values.dtype.kind != "f":
        return values.tolist()
    listed = shortest_decimals(values).tolist()
    for index in np.flatnonzero(~np.isfinite(values)).tolist():
        listed[index] = _number(listed[index])
    return listed


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return _listed(value)
    if isinstance(value, Ragged):
        listed = _listed(value.values)
        return [listed[start:stop] for start, stop in pairwise(value.starts.tolist())]
    if isinstance(value, Records):
        columns = _plain(value.fields)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return _number(float(value)) if isinstance(value, float) else value
