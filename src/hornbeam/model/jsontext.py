"""Model documents as JSON text.

XGBoost's dialect is read: it has bare NaN and Infinity, and few escapes. Strict JSON is written, unless the
model holds a NaN, which JSON cannot spell.
"""

import contextlib
import json
import math
import re
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hornbeam.errors import XGBoostError
from hornbeam.model.digits import MOST_INTEGER_BYTES, OVERFLOWING, POWERS, Powers, put_integer, put_shortest
from hornbeam.model.document import invalid
from hornbeam.model.tree_parsing import parse_trees
from hornbeam.model.tree_writing import TreesToWrite
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import F32, F64, I64, U8
from hornbeam.runtime.structs import EMPTY, Struct

_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{4}|.)")
_UNREADABLE_TO_XGBOOST = {rb"\b": rb"\u0008", rb"\f": rb"\u000c"}
_BLOCK_VALUES = 8192  # these stay in the cache
_TREES = b'"trees"'
_GAP = b"\0"  # where the trees go. JSON itself never holds this byte
_OPEN, _CLOSE, _COMMA = b"[],"


def decode(content: bytes | bytearray) -> Any:
    try:
        try:
            return msgspec.json.decode(content)
        except msgspec.DecodeError:
            # The slower parser knows NaN. XGBoost does not escape a backslash before a u, as in C:\users.
            repaired = _ESCAPE.sub(lambda found: rb"\\u" if found[0] == rb"\u" else found[0], content)
            return json.loads(repaired.decode(), strict=False)
    except (ValueError, RecursionError) as error:
        raise invalid(f"the JSON cannot be parsed ({error})") from None


def decode_model(content: bytes | bytearray) -> Any:
    """`decode` for a model file. Its trees come as `TreeFields` if they are laid out as usual."""
    start = content.find(_TREES + b":[") + len(_TREES) + 1
    if start > len(_TREES) and (found := parse_trees(content, start)):
        fields, stop = found
        rest = content[:start] + b"true" + content[stop:]
        with contextlib.suppress(XGBoostError, KeyError, TypeError):
            document = decode(rest)
            booster = document["learner"]["gradient_booster"]
            body = booster["gbtree"]["model"] if booster["name"] == "dart" else booster["model"]
            if body["trees"] is True and rest.count(_TREES) == 1:
                body["trees"] = fields
                return document
    return decode(content)


def encode(document: Any) -> bytearray:
    found: list[TreesToWrite] = []
    content = msgspec.json.encode(_plain(document, found))
    if rb"\b" in content or rb"\f" in content:
        content = _ESCAPE.sub(lambda escape: _UNREADABLE_TO_XGBOOST.get(escape[0], escape[0]), content)
    head, _, tail = content.partition(_GAP)
    return found[0].between([head], tail, is_json=True) if found else bytearray(content)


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


class _Printing(Struct):
    """An array of `floats` or else of `integers`, and its text."""

    floats: F32 = EMPTY
    integers: I64 = EMPTY
    powers: Powers = POWERS
    text: U8
    size: int = 0


@task
def _print_array(job: _Printing, index: int, worker: int) -> None:
    text, floats, integers, at = job.text, job.floats, job.integers, 0
    for item in range(len(floats) + len(integers)):
        text[at] = _COMMA
        if len(floats):
            at = put_shortest(text, at + 1, floats[item], job.powers)
        else:
            at = put_integer(text, at + 1, integers[item])
    text[0], text[at], job.size = _OPEN, _CLOSE, at + 1


def _array_text(values: NDArray[Any]) -> bytes:
    if not len(values):
        return b"[]"
    job = _Printing(text=np.empty(MOST_INTEGER_BYTES * len(values) + 1, np.uint8))
    if values.dtype.kind == "f":
        job.floats = np.ascontiguousarray(values, np.float32)
    else:
        job.integers = np.ascontiguousarray(values, np.int64)
    _print_array(job)
    return job.text[: job.size].tobytes()


def _plain(value: Any, found: list[TreesToWrite]) -> Any:
    if isinstance(value, dict):
        return {key: _plain(value[key], found) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return value if set(map(type, value)) <= {int, str} else [_plain(item, found) for item in value]
    if isinstance(value, np.ndarray):
        return msgspec.Raw(_array_text(value))
    if isinstance(value, TreesToWrite):
        found.append(value)
        return [msgspec.Raw(_GAP)]
    return _number(float(value)) if isinstance(value, float) else value
