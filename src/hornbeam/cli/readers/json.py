"""JSON Lines, or one JSON array of objects.

Arrow's own reader refuses a key that holds both numbers and strings, as keys in real files do.
"""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from hornbeam.cli.messages import show
from hornbeam.cli.readers import source
from hornbeam.cli.readers.cells import fold_name
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.source import Batch, Source

Record = dict[str, Any]


class Json(Source):
    """`names` grows as reading meets new keys."""

    def __init__(self, path: Path, options: FileOptions) -> None:
        super().__init__(path, options)
        self.names = []
        self._column_of: dict[str, str] = {}
        self._column_by_folded_key: dict[str, str] = {}
        self._knows_every_key = False
        self._array: list[Record] | None = None
        if not next(self._records(source.BATCH_BYTES // 16), None):
            raise self.error("The file is empty.")

    def find(self, wanted: Sequence[str]) -> dict[str, str]:
        if not self._knows_every_key and len(super().find(wanted)) < len(set(wanted)):
            all(self._records(self.batch_bytes))
        return super().find(wanted)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[Batch]:
        start = 0
        for records in self._records(self.batch_bytes):
            names = self.names if columns is None else columns
            arrays = {name: _as_array([record.get(name) for record in records]) for name in names}
            yield Batch(start, len(records), arrays)
            start += len(records)

    def _records(self, size: int) -> Iterator[list[Record]]:
        if self._array is None:
            yield from map(self._with_known_keys, self._read_lines(size))
        if array := self._array:
            step = size // (16 * len(array[0]) + 1) + 1
            yield from (self._with_known_keys(array[at : at + step]) for at in range(0, len(array), step))
        self._knows_every_key = True

    def _read_lines(self, size: int) -> Iterator[list[Record]]:
        """An array cannot be decoded line by line, so it is kept whole instead."""
        with self.open_text() as text:
            top = line = 1 + sum(1 for _ in itertools.islice(text, self.options.skip_lines or 0))
            while lines := source.without_byte_order_mark(text.readlines(size)):
                filled = [each for each in lines if each.strip()]
                if line == top and filled and filled[0].lstrip().startswith("["):
                    self._array = self._decode_array("".join(lines) + text.read())
                elif (records := _decode_objects(filled)) is None:
                    wrong = next(each for each in filled if _decode_objects([each]) is None)
                    raise self.error(
                        f"Line {line + lines.index(wrong):,} is not a JSON object: {show(wrong.strip())}. "
                        "Write one whole object on each line, or one array of objects."
                    )
                elif records:
                    yield records
                line += len(lines)

    def _decode_array(self, text: str) -> list[Record]:
        try:
            records = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise self.error(f"This is not one whole JSON array: {error}.") from None
        if not set(map(type, records)) <= {dict}:
            raise self.error('The array must hold an object for each row, such as {"age": 30}.')
        return records

    def _with_known_keys(self, records: list[Record]) -> list[Record]:
        """`Age` in one record and `age` in another are one column, unless a record has both."""
        keys = dict.fromkeys(itertools.chain.from_iterable(records))
        for key in keys:
            if key not in self._column_of:
                column = self._column_by_folded_key.setdefault(fold_name(key), key)
                if column == key or any(key in record and column in record for record in records):
                    self.names.append(column := key)
                self._column_of[key] = column
        if all(self._column_of[key] == key for key in keys):
            return records
        return [{self._column_of[key]: value for key, value in record.items()} for record in records]


def _decode_objects(lines: list[str]) -> list[Record] | None:
    """None unless each line is one object. One call for all of them decodes each key only once."""
    try:
        records = json.loads(f"[{','.join(lines)}]")
    except (ValueError, RecursionError):
        return None
    return records if len(records) == len(lines) and set(map(type, records)) <= {dict} else None


def _as_array(values: list[Any]) -> pa.Array:
    """Values of different types become text, which is read as a CSV cell would be."""
    types = set(map(type, values)) - {type(None)}
    if types & {list, dict}:
        return pa.nulls(len(values), pa.list_(pa.null()))
    if len(types) <= 1 or types == {int, float}:
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowInvalid):  # whole numbers too long to be held exactly
            pass
    return pa.array([each if each is None or type(each) is str else json.dumps(each) for each in values])
