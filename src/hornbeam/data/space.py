"""Where the arrays that grow with the rows are kept: in memory, or in files that are mapped into it."""

import contextlib
import errno
import math
import mmap
import os
import tempfile
import weakref
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.errors import XGBoostError
from hornbeam.runtime.files import PathLike
from hornbeam.runtime.spans import aligned_zeros

_WRITE_BYTES = 1 << 20


class Space:
    """Allocates arrays in memory."""

    is_disk = False

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """An array of zeros that starts on a cache line."""
        return self._flat_zeros(math.prod(shape) if isinstance(shape, tuple) else shape, dtype).reshape(shape)

    def _flat_zeros(self, length: int, dtype: Any) -> NDArray[Any]:
        return aligned_zeros(length, dtype)

    def discard(self) -> None:
        """Remove any files now. Call this after an error, whose traceback keeps the arrays alive."""


MEMORY = Space()


class Disk(Space):
    """Allocates each array in a file whose path starts with `prefix`, and removes it with the array."""

    is_disk = True

    def __init__(self, prefix: PathLike | None) -> None:
        path = os.fspath(prefix or os.path.join(tempfile.gettempdir(), "hornbeam"))
        folder, self._stem = os.path.split(path)
        self._folder = os.path.abspath(folder)
        self._makers: dict[str, int] = {}  # by path, the process that made the file and alone removes it
        self._flat_zeros(1, np.uint8)  # to report a bad path before any data is read

    def _flat_zeros(self, length: int, dtype: Any) -> NDArray[Any]:
        size, path = int(length) * np.dtype(dtype).itemsize, ""
        if size == 0:
            return aligned_zeros(0, dtype)
        try:
            descriptor, path = self._create_file()
            with open(descriptor, "r+b", buffering=0) as file:
                _reserve(file, size)
                pages = mmap.mmap(descriptor, size)
        except OSError as error:
            self._remove(path)
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            problem = f"the disk is full, with no room for {size:,} more bytes" if is_full else "it failed"
            raise XGBoostError(
                f"Cannot write pages to {self._folder}: {problem} ({error.strerror}). Point the iterator's "
                "cache_prefix at a folder that exists and has room."
            ) from error
        weakref.finalize(pages, self._remove, path)
        return np.frombuffer(pages, dtype)

    def _create_file(self) -> tuple[int, str]:
        # Windows cannot remove a file that is mapped. With O_TEMPORARY it does so itself, when the mapping
        # is closed or the process ends in any way.
        flags = (
            os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0) | getattr(os, "O_TEMPORARY", 0)
        )
        path = os.path.join(self._folder, f"{self._stem}-{os.urandom(8).hex()}.page")
        descriptor = os.open(path, flags, 0o600)
        self._makers[path] = os.getpid()
        return descriptor, path

    def _remove(self, path: str) -> None:
        if self._makers.pop(path, None) == os.getpid():
            with contextlib.suppress(OSError):
                os.remove(path)

    def discard(self) -> None:
        for path in list(self._makers):
            self._remove(path)


def _reserve(file: IO[bytes], size: int) -> None:
    """Claim the blocks now: a mapped page that finds the disk full kills the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
        return
    while (left := size - file.tell()) > 0:
        file.write(bytes(min(left, _WRITE_BYTES)))


def read_ahead(part: NDArray[Any]) -> None:
    """Have the system start to read a contiguous part of an array, if that is on disk."""
    owner: Any = part
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and part.size and hasattr(mmap, "MADV_WILLNEED"):
        start = part.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data
        owner.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, part.nbytes + start % mmap.PAGESIZE)
