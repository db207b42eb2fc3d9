"""JSON Lines. Arrow's own reader refuses a key that holds both numbers and strings, as real files do."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from hornbeam.cli.readers import source
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.source import Batch, Source
from hornbeam.cli.readers.spelling import fold_name, show

Record = dict[str, Any]


class JsonLines(Source):
    """`names` grows as reading meets new keys."""

    def __init__(self, path: Path, options: FileOptions) -> None:
        super().__init__(path, options)
        self.names = []
        self._column_of: dict[str, str] = {}
        self._column_by_folded_key: dict[str, str] = {}
        self._knows_every_key = False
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
        with self.open_text() as text:
            first_line = 1 + sum(1 for _ in itertools.islice(text, self.options.skip_lines or 0))
            while lines := source.without_byte_order_mark(text.readlines(size)):
                if records := self._decode(lines, first_line):
                    yield self._with_known_keys(records)
                first_line += len(lines)
        self._knows_every_key = True

    def _decode(self, lines: list[str], first_line: int) -> list[Record]:
        filled = [line for line in lines if line.strip()]
        if (records := _decode_objects(filled)) is not None:
            return records
        numbered = ((number, line.strip()) for number, line in enumerate(lines, first_line) if line.strip())
        number, line = next(each for each in numbered if _decode_objects([each[1]]) is None)
        raise self.error(
            f"Line {number:,} is not a JSON object: {show(line)}. "
            "JSON Lines has one whole object on each line, and no array around them."
        )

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
