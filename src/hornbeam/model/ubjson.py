"""Writing model documents as Universal Binary JSON, in the subset that XGBoost reads and writes."""

import contextlib
import functools
import operator
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.model.tree_writing import TreesToWrite

TYPES = {marker: np.dtype(f">{code}") for marker, code in zip(b"iUIlLdD", "bBhiqfd", strict=True)}
_CONSTANTS = {None: b"Z", True: b"T", False: b"F"}
_STRING_HEADERS = [f"SL{size.to_bytes(8).decode()}" for size in range(128)]
_EMPTY_LIST = b"[#L" + bytes(8)


def encode(document: Any) -> bytearray:
    parts: list[Any] = []
    gaps: list[tuple[int, TreesToWrite]] = []
    _write(document, parts, gaps)
    if not gaps:
        return bytearray().join(parts)
    ((gap, trees),) = gaps
    return trees.between(parts[:gap], b"".join(parts[gap:]), is_json=False)


@functools.lru_cache(1 << 8)
def _key(name: str) -> bytes:
    text = name.encode()
    return b"L" + len(text).to_bytes(8) + text


@functools.lru_cache(1 << 12)
def _integer(value: int) -> bytes:
    size = abs(value)
    marker = b"i" if size < 2**7 else b"I" if size < 2**15 else b"l" if size < 2**31 else b"L"
    return marker + value.to_bytes(TYPES[marker[0]].itemsize, signed=True)


@functools.cache
def _typed_header(dtype: np.dtype[Any]) -> tuple[bytes, np.dtype[Any]]:
    """What precedes an array's length, and the type of its items. Wide unsigned integers go out as signed."""
    stored = np.dtype(f">{'i' if dtype.kind == 'u' and dtype.itemsize > 1 else dtype.kind}{dtype.itemsize}")
    return next(b"[$%c#L" % marker for marker, each in TYPES.items() if each == stored), stored


def _strings(values: Sequence[str]) -> bytes:
    """A list's items. Short ASCII strings, as most names are, can be encoded together with their headers."""
    with contextlib.suppress(IndexError, UnicodeEncodeError):
        pieces = [""] * (2 * len(values))
        pieces[::2], pieces[1::2] = [_STRING_HEADERS[len(each)] for each in values], values
        return "".join(pieces).encode("ascii")
    return b"".join([b"SL" + len(text).to_bytes(8) + text for text in map(str.encode, values)])


def _write(value: Any, parts: list[Any], gaps: list[tuple[int, TreesToWrite]]) -> None:
    """Add a value's bytes to `parts`. For trees, note in `gaps` where theirs go."""
    if isinstance(value, dict):
        parts.append(b"{")
        for key in sorted(value):
            if type(item := value[key]) is str:
                parts += _key(key), b"SL", len(text := item.encode()).to_bytes(8), text
            elif type(item) is list and not item:
                parts += _key(key), _EMPTY_LIST
            else:
                parts.append(_key(key))
                _write(item, parts, gaps)
        parts.append(b"}")
    elif isinstance(value, (list, tuple)):
        parts += b"[#L", len(value).to_bytes(8)
        if not value or (types := set(map(type, value))) == {int}:
            parts += map(_integer, value)
        elif types == {str}:
            parts.append(_strings(value))
        else:
            latest, start, stop = parts, 0, 0
            for item in value:
                if item is latest:  # as for the features without categories
                    parts += parts[start:stop]
                    continue
                start = len(parts)
                _write(item, parts, gaps)
                latest, stop = item, len(parts)
    elif isinstance(value, np.ndarray):
        header, dtype = _typed_header(value.dtype)
        parts += header, len(value).to_bytes(8)
        if len(value):
            parts.append(np.ascontiguousarray(value, dtype).view(np.uint8).data)
    elif isinstance(value, TreesToWrite):
        parts += b"[#L", len(value.flat.has_vectors).to_bytes(8)
        gaps.append((len(parts), value))
    elif isinstance(value, str):
        parts += b"SL", len(text := value.encode()).to_bytes(8), text
    elif value is None or isinstance(value, bool):
        parts.append(_CONSTANTS[value])
    elif isinstance(value, float):
        parts.append(b"d" + struct.pack(">f", value))
    else:
        parts.append(_integer(operator.index(value)))
