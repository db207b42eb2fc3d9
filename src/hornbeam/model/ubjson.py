"""Model documents as Universal Binary JSON, in the subset that XGBoost reads and writes.

No-ops, high-precision numbers, typed objects and typed arrays of anything but numbers are refused.
"""

import functools
import re
import struct
from itertools import chain, pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.model.document import Ragged, Records, invalid, require
from hornbeam.model.limits import MAX_NESTING
from hornbeam.runtime.spans import I64

_INTEGERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q"}
_NUMBERS = {**_INTEGERS, b"d": ">f", b"D": ">d"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_MARKERS = {np.dtype(code).newbyteorder("="): marker for marker, code in _NUMBERS.items()}
_INTEGER_RUN = re.compile(rb"(?:i.)++|(?:I..)++|(?:l....)++", re.DOTALL)
_TRUNCATED = "the UBJSON ends too early"
_MAX_RECORD_FIELDS = 64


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
        return self.take(self.length()).decode()

    def value(self, depth: int, key: str = "") -> Any:
        marker = self.take(1)
        if marker in _NUMBERS:
            return self.number(_NUMBERS[marker])
        if marker == b"S":
            return self.string()
        if marker in (b"[", b"{"):
            require(depth < MAX_NESTING, "the UBJSON is nested too deeply")
            return self.array(depth + 1, key) if marker == b"[" else self.object(depth + 1)
        if marker == b"C":
            return self.take(1).decode()
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        raise invalid(f"the UBJSON has an unknown marker at byte {self.position - 1}")

    def object(self, depth: int) -> dict[str, Any]:
        count = self.length() if self.skip(b"#") else None
        members: dict[str, Any] = {}
        while not (self.skip(b"}") if count is None else len(members) == count):
            key = self.string()
            require(key not in members, "the UBJSON repeats a key")
            members[key] = self.value(depth, key)
        return members

    def array(self, depth: int, key: str) -> Any:
        if self.skip(b"$"):
            code = _NUMBERS.get(self.take(1))
            if code is None or not self.skip(b"#"):
                raise invalid(f"the UBJSON has a bad typed array before byte {self.position}")
            return np.frombuffer(self.take(self.length() * struct.calcsize(code)), code)
        if not self.skip(b"#"):
            items = []
            while not self.skip(b"]"):
                items.append(self.value(depth))
            return items
        count = self.length()
        if key == "trees" and count and not self.has_tried_records:
            self.has_tried_records = True
            try:
                records, self.position = _LockStepReader(self.content).read(self.position, count)
                return records
            except _Irregular:
                pass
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


class _Irregular(Exception):
    """The objects are not laid out alike. Reading them one by one will succeed or say what is wrong."""


class _LockStepReader:
    """Reads a list of objects with one layout, a field at a time, keeping a position in each object."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.bytes = np.frombuffer(content, np.uint8)
        self.positions: I64
        self.n_fields = 0

    def read(self, start: int, count: int) -> tuple[Records, int]:
        starts = self.guess_starts(start, count)
        self.positions = starts
        records = self.object()
        if (self.positions[:-1] != starts[1:]).any():
            raise _Irregular
        return records, int(self.positions[-1])

    def guess_starts(self, start: int, count: int) -> I64:
        """Each object opens with the same key. The guess is right if each ends where the next starts."""
        key_size = int.from_bytes(self.content[start + 2 : start + 10])
        opening = self.content[start : start + 10 + min(key_size, 16)]
        starts = [start]
        for _ in range(count - 1):
            starts.append(self.content.find(opening, starts[-1] + 1))
            if starts[-1] < 0:
                raise _Irregular
        return np.array(starts, np.int64)

    def advance(self, sizes: Any) -> I64:
        """Move on, and return the old positions."""
        starts, self.positions = self.positions, self.positions + sizes
        if self.positions.max() > len(self.content):
            raise _Irregular
        return starts

    def items(self, dtype: Any) -> NDArray[Any]:
        """A view with an item that starts at every byte."""
        count = len(self.content) - np.dtype(dtype).itemsize + 1
        return np.ndarray(count, dtype, self.content, strides=(1,))

    def peek(self, size: int) -> bytes:
        return self.content[self.positions[0] : self.positions[0] + size]

    def expect(self, text: bytes) -> None:
        starts = self.advance(len(text))
        if self.items(f"V{len(text)}")[starts].tobytes() != text * len(starts):
            raise _Irregular

    def runs(self, header: bytes, item_size: int) -> tuple[list[bytes], I64]:
        """Each object's bytes after a header and a length, and those lengths."""
        self.expect(header)
        starts = self.advance(8)
        lengths = self.items(">i8")[starts].astype(np.int64)
        # The total is checked too, as a wrong guess could make runs overlap.
        if not 0 <= lengths.min() <= lengths.max() <= len(self.content) >= lengths.sum() * item_size:
            raise _Irregular
        starts, content = self.advance(lengths * item_size), self.content
        if not lengths.any():
            return [b""] * len(starts), lengths
        # Short copies are quicker than views, which the garbage collector tracks.
        return [content[a:b] for a, b in zip(starts.tolist(), self.positions.tolist(), strict=True)], lengths

    def object(self) -> Records:
        self.expect(b"{")
        fields: dict[str, Any] = {}
        while self.peek(1) != b"}":
            self.n_fields += 1
            key = self.peek(9 + min(int.from_bytes(self.peek(9)[1:]), 64))[9:]
            if self.n_fields > _MAX_RECORD_FIELDS or key.decode() in fields:
                raise _Irregular
            self.expect(_sized(key))
            fields[key.decode()] = self.value()
        self.expect(b"}")
        return Records(len(self.positions), fields)

    def value(self) -> Any:
        head = self.peek(3)
        if head[:1] == b"{":
            return self.object()
        if head[:1] == b"S":
            return list(map(bytes.decode, self.runs(b"SL", 1)[0]))
        if head[:2] == b"[$" and head[2:] in _NUMBERS:
            dtype = np.dtype(_NUMBERS[head[2:]])
            parts, lengths = self.runs(head + b"#L", dtype.itemsize)
            return Ragged(np.frombuffer(b"".join(parts), dtype).astype(dtype.newbyteorder("=")), lengths)
        return self.integers()

    def integers(self) -> list[int]:
        starts = self.advance(1)
        markers = self.bytes[starts]
        found = [bytes([marker]) for marker in set(markers.tolist())]
        if not _INTEGERS.keys() >= set(found):
            raise _Irregular
        values = np.zeros(len(starts), np.int64)
        for marker in found:
            chosen, code = markers == ord(marker), _INTEGERS[marker]
            positions = self.advance(chosen * struct.calcsize(code))
            values[chosen] = self.items(code)[positions[chosen]]
        return values.tolist()


def encode(document: Any) -> bytearray:
    parts: list[Any] = []
    _write(document, parts)
    return bytearray().join(parts)


def _length(length: int) -> bytes:
    return b"L" + length.to_bytes(8)


def _sized(text: bytes) -> bytes:
    return _length(len(text)) + text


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


def _typed_array(values: NDArray[Any]) -> tuple[bytes, bytes]:
    """The header, short of its length, and the items. Wide unsigned integers go out as signed ones."""
    if values.dtype.kind == "u" and values.itemsize > 1:
        values = values.view(f"i{values.itemsize}")
    marker = _MARKERS[values.dtype]
    return b"[$" + marker + b"#", values.astype(_NUMBERS[marker]).tobytes()


def _write(value: Any, parts: list[Any]) -> None:
    if isinstance(value, dict):
        parts.append(b"{")
        for key in sorted(value):
            parts.append(_sized(key.encode()))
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
    for key, column in sorted(records.fields.items()):
        name = _sized(key.encode())
        if isinstance(column, Records):
            pieces += repeat(name, records.count), *_pieces(column)
        elif isinstance(column, Ragged):
            header, items = _typed_array(column.values)
            if not items:
                pieces.append(repeat(name + header + _length(0), records.count))
                continue
            sizes = column.sizes.tolist()
            headers = {size: name + header + _length(size) for size in set(sizes)}
            bounds = pairwise((column.starts * column.values.itemsize).tolist())
            pieces += map(headers.get, sizes), [items[start:stop] for start, stop in bounds]
        else:
            encoded = {value: name + _scalar(value) for value in set(column)}
            pieces.append(map(encoded.get, column))
    return [*pieces, repeat(b"}", records.count)]
