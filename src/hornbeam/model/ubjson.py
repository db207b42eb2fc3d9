"""Model documents as Universal Binary JSON, in the subset that XGBoost reads and writes.

No-ops, high-precision numbers, typed objects and typed arrays of anything but numbers are refused.
"""

import functools
import re
import struct
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.model.document import Ragged, Records, invalid, require
from hornbeam.model.limits import MAX_NESTING
from hornbeam.model.ubjson_records import NUMBERS, Words, read_records, swap_bytes

_INTEGERS = {marker: code for marker, code in NUMBERS.items() if marker not in b"dD"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_MARKERS = {np.dtype(code).newbyteorder("="): marker for marker, code in NUMBERS.items()}
_INTEGER_RUN = re.compile(rb"(?:i.)++|(?:I..)++|(?:l....)++", re.DOTALL)
_TRUNCATED = "the UBJSON ends too early"
_read_length = struct.Struct(">cQ").unpack_from
_WORTH_SWAPPING = 8192  # items
_WORTH_A_VIEW = 256  # bytes. Short copies are quicker than views, which the garbage collector tracks


def decode(content: bytes | bytearray) -> Any:
    reader = _Reader(bytes(content))
    try:
        document = reader.value(0)
    except UnicodeDecodeError:
        raise invalid("a string is not UTF-8") from None
    require(reader.position == len(content), "there are bytes after the end of the UBJSON")
    return document


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0
        self.has_tried_records = False

    def take(self, size: int) -> bytes:
        start = self.position
        self.position += size
        if self.position > len(self.content):
            raise invalid(_TRUNCATED)
        return self.content[start : self.position]

    def skip(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.position)
        self.position += found
        return found

    def number(self, code: str) -> Any:
        return struct.unpack(code, self.take(struct.calcsize(code)))[0]

    def length(self) -> int:
        code = _INTEGERS.get(self.take(1))
        length = self.number(code) if code else -1
        if length < 0:
            raise invalid(f"the UBJSON has a bad length before byte {self.position}")
        if length > len(self.content) - self.position:
            raise invalid(_TRUNCATED)
        return length

    def string(self) -> str:
        content, start = self.content, self.position + 9
        if start <= len(content):  # the quick path, for a length as XGBoost writes it
            marker, length = _read_length(content, self.position)
            if marker == b"L" and start + length <= len(content):
                self.position = start + length
                return content[start : start + length].decode()
        return self.take(self.length()).decode()

    def value(self, depth: int, key: str = "") -> Any:
        marker = self.content[self.position : self.position + 1] or self.take(1)  # which raises at the end
        self.position += 1
        if marker == b"S":
            return self.string()
        if marker in NUMBERS:
            return self.number(NUMBERS[marker])
        if marker in (b"[", b"{"):
            if depth >= MAX_NESTING:
                raise invalid("the UBJSON is nested too deeply")
            return self.array(depth + 1, key) if marker == b"[" else self.object(depth + 1)
        if marker == b"C":
            return self.take(1).decode()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        raise invalid(f"the UBJSON has an unknown marker at byte {self.position - 1}")

    def object(self, depth: int) -> dict[str, Any]:
        count = self.length() if self.skip(b"#") else None
        members: dict[str, Any] = {}
        while not (self.content.startswith(b"}", self.position) if count is None else len(members) == count):
            key = self.string()
            if key in members:
                raise invalid("the UBJSON repeats a key")
            members[key] = self.value(depth, key)
        self.position += count is None
        return members

    def array(self, depth: int, key: str) -> Any:
        if self.skip(b"$"):
            code = NUMBERS.get(self.take(1))
            if code is None or not self.skip(b"#"):
                raise invalid(f"the UBJSON has a bad typed array before byte {self.position}")
            count = self.length()
            start, self.position = self.position, self.position + count * struct.calcsize(code)
            require(self.position <= len(self.content), _TRUNCATED)
            return np.frombuffer(self.content, code, count, start)
        if not self.skip(b"#"):
            items = []
            while not self.skip(b"]"):
                items.append(self.value(depth))
            return items
        count = self.length()
        if key == "trees" and count and not self.has_tried_records:
            self.has_tried_records = True
            if found := read_records(self.content, self.position, count):
                records, self.position = found
                return records
        return self.items(count, depth)

    def items(self, count: int, depth: int) -> list[Any]:
        """Read an untyped array. Runs of integers of one width, as in per-tree lists, are read at once."""
        items: list[Any] = []
        while len(items) < count:
            end = self.position + 5 * (count - len(items))  # no further than they could reach
            if run := _INTEGER_RUN.match(self.content, self.position, end):
                layout = struct.Struct(">x" + _INTEGERS[run[0][:1]][1:])
                content = self.take(min(len(run[0]), layout.size * (count - len(items))))
                items += chain.from_iterable(layout.iter_unpack(content))
            else:
                items.append(self.value(depth))
        return items


def encode(document: Any) -> bytearray:
    parts: list[Any] = []
    _write(document, parts)
    return bytearray().join(parts)


def _length(length: int) -> bytes:
    return b"L" + length.to_bytes(8)


def _sized(text: bytes) -> bytes:
    return _length(len(text)) + text


@functools.lru_cache(1 << 8)
def _key(name: str) -> bytes:
    return _sized(name.encode())


def _scalar(value: Any) -> bytes:
    if isinstance(value, str):
        return b"S" + _sized(value.encode())
    if value is None or isinstance(value, bool):
        return next(marker for marker, constant in _CONSTANTS.items() if constant is value)
    if isinstance(value, float):
        return b"d" + struct.pack(">f", value)
    return _integer(value)


@functools.lru_cache(1 << 12)
def _integer(value: int) -> bytes:
    marker = (
        b"i" if abs(value) < 2**7 else b"I" if abs(value) < 2**15 else b"l" if abs(value) < 2**31 else b"L"
    )
    return marker + struct.pack(_INTEGERS[marker], value)


def _typed_array(values: NDArray[Any], is_spare: bool = False) -> tuple[bytes, memoryview]:
    """The header, short of its length, and the items. Wide unsigned integers go out as signed ones."""
    if values.dtype.kind == "u" and values.itemsize > 1:
        values = values.view(f"i{values.itemsize}")
    marker = _MARKERS[values.dtype]
    if is_spare and values.itemsize == 4 and len(values) >= _WORTH_SWAPPING:  # a copy would cost page faults
        swap_bytes(Words(words=values.view(np.uint32)))
        values = values.view(NUMBERS[marker])
    return b"[$" + marker + b"#", np.ascontiguousarray(values, NUMBERS[marker]).view(np.uint8).data


def _write(value: Any, parts: list[Any]) -> None:
    if isinstance(value, str):
        text = value.encode()
        parts += b"S" + _length(len(text)), text
    elif isinstance(value, dict):
        parts.append(b"{")
        for key in sorted(value):
            parts.append(_key(key))
            _write(value[key], parts)
        parts.append(b"}")
    elif isinstance(value, list | tuple):
        parts.append(b"[#" + _length(len(value)))
        if set(map(type, value)) == {int}:
            parts += map(_integer, value)
        else:
            for item in value:
                _write(item, parts)
    elif isinstance(value, np.ndarray):
        header, items = _typed_array(value)
        parts += header, _length(len(value)), items
    elif isinstance(value, Records):
        parts.append(b"[#" + _length(value.count))
        parts.extend(chain.from_iterable(zip(*_pieces(value), strict=True)))
    else:
        parts.append(_scalar(value))


def _pieces(records: Records) -> list[Any]:
    """Columns of bytes, with an item for each object. Joining the items of one row gives that object."""
    pieces: list[Any] = [repeat(b"{", records.count)]
    known: dict[tuple[int, int], tuple[list[bytes], list[slice]]] = {}  # most fields share their sizes
    for key, column in sorted(records.fields.items()):
        pieces.append(repeat(_key(key), records.count))
        if isinstance(column, Records):
            pieces += _pieces(column)
        elif isinstance(column, Ragged):
            header, items = _typed_array(column.values, column.is_spare)
            if not items:
                pieces[-1] = repeat(_key(key) + header + _length(0), records.count)
                continue
            layout = id(column.sizes), column.values.itemsize
            if layout not in known:
                bounds = (column.starts * column.values.itemsize).tolist()
                known[layout] = (
                    list(map(_length, column.sizes.tolist())),
                    list(map(slice, bounds, bounds[1:])),
                )
            lengths, parts = known[layout]
            source = items if len(items) > _WORTH_A_VIEW * records.count else bytes(items)
            pieces[-1:] = repeat(_key(key) + header, records.count), lengths, map(source.__getitem__, parts)
        else:
            pieces.append(map({value: _scalar(value) for value in set(column)}.get, column))
    return [*pieces, repeat(b"}", records.count)]
