"""Parquet: one file, or a folder of parts as Spark and Dask write them."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from hornbeam.cli.messages import show_all
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.source import Batch, Source
from hornbeam.data.frames import to_pandas_periods

_PERIOD = "pandas.period"


class Parquet(Source):
    def __init__(self, path: Path, options: FileOptions) -> None:
        super().__init__(path, options)
        self._parts = self._find_parts() if path.is_dir() else [path]
        self.n_bytes = sum(part.stat().st_size for part in self._parts)
        with self._open(self._parts[0]) as file:
            stored = file.schema_arrow.names
        self.names = stored + [key for key in self._partition(self._parts[0]) if key not in stored]

    def _find_parts(self) -> list[Path]:
        """In the order of their numbers. Names that begin with `_` or `.` are the writer's own records."""
        if (self.path / "_delta_log").exists():
            raise self.error("The parts of a Delta table include deleted rows. Export it as plain Parquet.")
        found = [each.relative_to(self.path) for each in self.path.rglob("*") if each.is_file()]
        parts = [self.path / each for each in found if not any(name[0] in "_." for name in each.parts)]
        if not parts:
            raise self.error("This folder holds no Parquet files.")
        return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))

    def _partition(self, part: Path) -> dict[str, str | None]:
        """A folder named `city=Oslo` gives its rows a column."""
        pairs = (name.split("=", 1) for name in part.relative_to(self.path).parts[:-1] if "=" in name)
        return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[Batch]:
        start, n_rows = 0, max(self.batch_bytes // (8 * len(columns or self.names)), 1)
        for part in self._parts:
            with self._open(part) as file:
                stored, partition = file.schema_arrow.names, self._partition(part)
                if odd := {*stored, *partition} ^ {*self.names}:
                    raise self.error(f"Of {self._parts[0]} and {part}, only one has {show_all(sorted(odd))}.")
                wanted = columns and [name for name in columns if name in stored]
                # One row group at a time: the reader keeps what it has read until it is done.
                for group in range(file.num_row_groups):
                    for rows in file.iter_batches(n_rows, [group], wanted, use_threads=False):
                        found = {
                            k: pa.repeat(pa.scalar(v, "string"), len(rows)) for k, v in partition.items()
                        }
                        for field, cells in zip(rows.schema, rows.columns, strict=True):
                            found[field.name] = self._plain(field, cells)
                        yield Batch(start, len(rows), found)
                        start += len(rows)

    def _plain(self, field: pa.Field, cells: pa.Array) -> pa.Array:
        """A pandas period is stored as a count. It becomes the date on which it starts."""
        name, metadata = (
            (field.metadata or {}).get(b"ARROW:extension:" + key, b"") for key in (b"name", b"metadata")
        )
        if getattr(field.type, "extension_name", "") == _PERIOD:  # once pandas has registered the type
            name, metadata, cells = _PERIOD.encode(), field.type.__arrow_ext_serialize__(), cells.storage
        if name != _PERIOD.encode() or self.options.is_legacy:
            return cells
        return pa.array(to_pandas_periods(cells, metadata, field.name).to_timestamp())

    @contextlib.contextmanager
    def _open(self, part: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
        # Given a name rather than an open file, Arrow would take some names for the address of a server.
        with open(part, "rb") as stream:
            try:
                # In Arrow's default of nanoseconds, Spark's timestamps overflow after the year 2262.
                yield pyarrow.parquet.ParquetFile(
                    stream, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
                )
            except (pa.ArrowInvalid, OSError) as error:
                raise self.error(f"{part.name} is not a whole Parquet file: {error}") from None
