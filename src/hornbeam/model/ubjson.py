"""Model documents as Universal Binary JSON, in the subset that XGBoost reads and writes.

No-ops, high-precision numbers, typed objects and typed arrays of anything but numbers are refused.
"""

import functools
import re
import struct
from itertools import chain
from typing import Any

import numpy as np

from hornbeam.model.document import invalid, require
from hornbeam.model.limits import MAX_NESTING
from hornbeam.model.tree_fields import scan_trees
from hornbeam.model.tree_writing import TreesToWrite

_STRING, _CHARACTER, _OBJECT, _OBJECT_END, _ARRAY, _ARRAY_END, _TYPED, _COUNTED, _INT64 = b"SC{}[]$#L"
_NUMBERS = {marker: struct.Struct(f">{code}") for marker, code in zip(b"iUIlLdD", "bBhiqfd", strict=True)}
_INTEGERS = {marker: _NUMBERS[marker] for marker in b"iUIlL"}
_TYPES = {marker: np.dtype(each.format) for marker, each in _NUMBERS.items()}
_HEADERS = {(each.kind, each.itemsize): (b"[$%c#L" % marker, each) for marker, each in _TYPES.items()}
_CONSTANTS = dict(zip(b"ZTF", (None, True, False), strict=True))
_INTEGER_RUN = re.compile(rb"(?:i.)++|(?:I..)++|(?:l....)++", re.DOTALL)
_RUN_ITEMS = {marker: struct.Struct(">x" + _NUMBERS[marker].format[1:]) for marker in b"iIl"}
_TRUNCATED = "the UBJSON ends too early"
_read_length = struct.Struct(">Q").unpack_from

Content = bytes | bytearray


def decode(content: Content) -> Any:
    """Typed arrays are views of the content.

    Each function below takes the position to read from, and returns what it read with the position after it.
    Reading past the end raises one of Python's own errors, at once or at the next step.
    """
    try:
        document, end = _read_value(content, 0, 0)
    except UnicodeDecodeError:
        raise invalid("a string is not UTF-8") from None
    except (IndexError, OverflowError, struct.error):
        raise invalid(_TRUNCATED) from None
    require(end <= len(content), _TRUNCATED)
    require(end == len(content), "there are bytes after the end of the UBJSON")
    return document


def _read_count(content: Content, at: int) -> tuple[int, int]:
    layout = _INTEGERS.get(content[at])
    if layout is None or (count := layout.unpack_from(content, at + 1)[0]) < 0:
        raise invalid(f"the UBJSON has a bad length at byte {at}")
    at += 1 + layout.size
    if count > len(content) - at:
        raise invalid(_TRUNCATED)
    return count, at


def _read_string(content: Content, at: int) -> tuple[str, int]:
    size, at = _read_count(content, at)
    return content[at : at + size].decode(), at + size


def _read_value(content: Content, at: int, depth: int) -> tuple[Any, int]:
    marker = content[at]
    if marker in (_OBJECT, _ARRAY):
        if depth >= MAX_NESTING:
            raise invalid("the UBJSON is nested too deeply")
        return (_read_object if marker == _OBJECT else _read_array)(content, at + 1, depth + 1)
    if marker == _STRING:
        return _read_string(content, at + 1)
    if layout := _NUMBERS.get(marker):
        return layout.unpack_from(content, at + 1)[0], at + 1 + layout.size
    if marker == _CHARACTER:
        return content[at + 1 : at + 2].decode(), at + 2
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], at + 1
    raise invalid(f"the UBJSON has an unknown marker at byte {at}")


def _read_object(content: Content, at: int, depth: int) -> tuple[dict[str, Any], int]:
    """Strings with a length as XGBoost writes it are read in line, since a small file is mostly those."""
    count, at = _read_count(content, at + 1) if content[at] == _COUNTED else (-1, at)
    members: dict[str, Any] = {}
    while len(members) != count:
        if (marker := content[at]) == _INT64:
            start = at + 9
            at = start + _read_length(content, at + 1)[0]
            marker = content[at]
            key = content[start:at].decode()
        elif marker == _OBJECT_END and count < 0:
            return members, at + 1
        else:
            key, at = _read_string(content, at)
            marker = content[at]
        if key in members:
            raise invalid("the UBJSON repeats a key")
        if marker == _STRING and content[at + 1] == _INT64:
            start = at + 10
            at = start + _read_length(content, at + 2)[0]
            members[key] = content[start:at].decode()
        elif key == "trees" and "tree_info" in members and (found := _scan_trees(content, at)):
            members[key], at = found
        else:
            members[key], at = _read_value(content, at, depth)
    return members, at


def _scan_trees(content: Content, at: int) -> tuple[Any, int] | None:
    if not content.startswith(b"[#", at):
        return None
    count, at = _read_count(content, at + 2)
    return scan_trees(content, at, count)


def _read_array(content: Content, at: int, depth: int) -> tuple[Any, int]:
    items: list[Any] = []
    if content[at] == _TYPED:
        dtype = _TYPES.get(content[at + 1])
        if dtype is None or content[at + 2] != _COUNTED:
            raise invalid(f"the UBJSON has a bad typed array at byte {at}")
        count, at = _read_count(content, at + 3)
        require(at + count * dtype.itemsize <= len(content), _TRUNCATED)
        return np.frombuffer(content, dtype, count, at), at + count * dtype.itemsize
    if content[at] != _COUNTED:
        while content[at] != _ARRAY_END:
            item, at = _read_value(content, at, depth)
            items.append(item)
        return items, at + 1
    count, at = _read_count(content, at + 1)
    while n_left := count - len(items):
        # Runs of integers of one width, as in per-tree lists, are read at once.
        layout = _RUN_ITEMS.get(marker := content[at])
        if layout and (run := _INTEGER_RUN.match(content, at, at + layout.size * n_left)):
            items += chain.from_iterable(layout.iter_unpack(run[0]))
            at = run.end()
        elif marker == _STRING and content[at + 1] == _INT64:
            start = at + 10
            at = start + _read_length(content, at + 2)[0]
            items.append(content[start:at].decode())
        else:
            item, at = _read_value(content, at, depth)
            items.append(item)
    return items, at


def encode(document: Any) -> bytearray:
    parts: list[Any] = []
    gaps: list[tuple[int, TreesToWrite]] = []
    _write(document, parts, gaps)
    if not gaps:
        return bytearray().join(parts)
    ((gap, trees),) = gaps
    return trees.between(b"".join(parts[:gap]), b"".join(parts[gap:]), is_json=False)


@functools.lru_cache(1 << 8)
def _key(name: str) -> bytes:
    text = name.encode()
    return b"L" + len(text).to_bytes(8) + text


@functools.lru_cache(1 << 12)
def _integer(value: int) -> bytes:
    size = abs(value)
    marker = b"i" if size < 2**7 else b"I" if size < 2**15 else b"l" if size < 2**31 else b"L"
    return marker + _INTEGERS[marker[0]].pack(value)


def _write(value: Any, parts: list[Any], gaps: list[tuple[int, TreesToWrite]]) -> None:
    """Add a value's bytes to `parts`. For trees, note in `gaps` where theirs go."""
    if isinstance(value, dict):
        parts.append(b"{")
        for key in sorted(value):
            if type(item := value[key]) is str:
                parts += _key(key), b"SL", len(text := item.encode()).to_bytes(8), text
            else:
                parts.append(_key(key))
                _write(item, parts, gaps)
        parts.append(b"}")
    elif isinstance(value, (list, tuple)):
        parts += b"[#L", len(value).to_bytes(8)
        if not value or (types := set(map(type, value))) == {int}:
            parts += map(_integer, value)
        elif types == {str}:
            parts.append(b"".join([b"SL" + len(text).to_bytes(8) + text for text in map(str.encode, value)]))
        else:
            for item in value:
                _write(item, parts, gaps)
    elif isinstance(value, np.ndarray):
        kind, size = value.dtype.kind, value.itemsize
        header, dtype = _HEADERS[
            "i" if kind == "u" and size > 1 else kind, size
        ]  # UBJSON has no wide unsigned
        parts += header, len(value).to_bytes(8)
        if len(value):
            parts.append(np.ascontiguousarray(value, dtype).view(np.uint8).data)
    elif isinstance(value, TreesToWrite):
        parts += b"[#L", len(value.flat.has_vectors).to_bytes(8)
        gaps.append((len(parts), value))
    elif isinstance(value, str):
        parts += b"SL", len(text := value.encode()).to_bytes(8), text
    elif value is None or isinstance(value, bool):
        parts.append(bytes(marker for marker, constant in _CONSTANTS.items() if constant is value))
    elif isinstance(value, float):
        parts.append(b"d" + struct.pack(">f", value))
    else:
        parts.append(_integer(value))
