"""Parquet."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.source import Batch, Source


class Parquet(Source):
    def __init__(self, path: Path, options: FileOptions) -> None:
        super().__init__(path, options)
        with self._open() as file:
            self.names = file.schema_arrow.names

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[Batch]:
        start, n_rows = 0, max(self.batch_bytes // (8 * len(columns or self.names)), 1)
        with self._open() as file:
            # One row group at a time: the reader keeps what it has read until it is done.
            for group in range(file.num_row_groups):
                for rows in file.iter_batches(n_rows, [group], columns, use_threads=False):
                    yield Batch.of(start, rows)
                    start += len(rows)

    @contextlib.contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        # Given a name rather than an open file, Arrow would take some names for the address of a server.
        with open(self.path, "rb") as stream:
            try:
                yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
            except (pa.ArrowInvalid, OSError) as error:
                raise self.error(f"This is not a whole Parquet file: {error}") from None
