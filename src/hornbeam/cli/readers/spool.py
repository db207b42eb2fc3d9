"""Keeping a file's parsed batches, so that its text is parsed only once."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from hornbeam.cli.readers.source import Batch

_CELLS_PER_ROW = 4  # what a fit needs for each row besides its cells
_LONG_CELL_BYTES = 32


class Spool:
    """Holds batches in memory up to `most_cells`. With more, all go to a temporary file in `folder`.

    If the table's own file has too many bytes, they go there from the start: an allocator may never give
    back the memory that would be filled in vain.
    """

    def __init__(self, most_cells: int, folder: Path, file_bytes: int = 0) -> None:
        self._most_cells, self._folder = most_cells, folder
        self._starts_on_disk = file_bytes > _LONG_CELL_BYTES * most_cells
        self.fits_in_memory = True
        self._held: list[Batch] = []
        self._file: IO[bytes] | None = None
        self._written: list[tuple[int, int, int]] = []  # a batch's first row, and its bytes' offset and count

    def add(self, batch: Batch) -> None:
        self._held.append(batch)
        n_cells = (batch.start + batch.n_rows) * (len(batch.columns) + _CELLS_PER_ROW)
        self.fits_in_memory = n_cells <= self._most_cells
        if self._file is None and (self._starts_on_disk or not self.fits_in_memory):
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        while self._file is not None and self._held:
            self._write(self._held.pop(0), self._file)

    def _write(self, batch: Batch, file: IO[bytes]) -> None:
        rows, offset = pa.record_batch(batch.columns), file.seek(0, os.SEEK_END)
        with pa.ipc.new_stream(file, rows.schema) as stream:
            stream.write_batch(rows)
        self._written.append((batch.start, offset, file.tell() - offset))

    def batches(self) -> Iterator[Batch]:
        """Batches in memory are released as they are read, so they can be read only once."""
        while self._held:
            yield self._held.pop(0)
        if (file := self._file) is not None:
            for start, offset, size in self._written:
                file.seek(offset)
                yield Batch.of(start, pa.ipc.open_stream(file.read(size)).read_next_batch())

    def close(self) -> None:
        """It is empty afterwards, and can be filled anew."""
        if self._file is not None:
            self._file.close()
        self._held, self._file, self._written = [], None, []
