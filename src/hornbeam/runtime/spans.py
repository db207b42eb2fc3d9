"""Spans: how kernels see arrays.

A span is a pointer and a length. Next to a Numba array it has no reference count, strides or negative
indices, so it compiles faster and leaves loops free to vectorise. It supports `span[i]`, `span[a:b]` (not
clamped) and `len(span)`. Integers of any width are read as int64. In a checkout, `NUMBA_BOUNDSCHECK=1`
checks every access.
"""

import contextlib
import ctypes
import mmap
import os
import sys
import weakref
from collections import deque
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.kernels import intrinsic

Span = NDArray[Any]  # of any type, for annotations in kernels
U8 = Annotated[NDArray[np.uint8], np.dtype(np.uint8)]
U16 = Annotated[NDArray[np.uint16], np.dtype(np.uint16)]
U32 = Annotated[NDArray[np.uint32], np.dtype(np.uint32)]
I32 = Annotated[NDArray[np.int32], np.dtype(np.int32)]
I64 = Annotated[NDArray[np.int64], np.dtype(np.int64)]
F32 = Annotated[NDArray[np.float32], np.dtype(np.float32)]
F64 = Annotated[NDArray[np.float64], np.dtype(np.float64)]

CACHE_LINE = 64
# Without it, Linux refuses a mapping larger than memory, however little of it will be touched.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_LEAST_MAPPED, _MOST_RECYCLED = 1 << 16, 1 << 24
_idle_pages: deque[mmap.mmap] = deque(maxlen=8)
_lent_pages: dict[int, tuple[object, mmap.mmap]] = {}


# Indexed by an object's address in words, it gives the word after the object's header.
_first_fields = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))
_WORD_BYTES = ctypes.sizeof(ctypes.c_size_t)


def _read_data_pointer(array: NDArray[Any]) -> int:
    """NumPy's `PyArray_DATA`. Its ABI fixes the pointer as the first field after the object's header."""
    return _first_fields[id(array) // _WORD_BYTES]


def _ask_data_pointer(array: NDArray[Any]) -> int:
    return array.ctypes.data


def _can_read_data_pointers() -> bool:
    probe = np.zeros(2)[1:]
    return sys.implementation.name == "cpython" and _read_data_pointer(probe) == _ask_data_pointer(probe)


# Where an array's data start. Asking NumPy takes several times as long, and a small fit needs over a hundred.
data_address = _read_data_pointer if _can_read_data_pointers() else _ask_data_pointer


def aligned_zeros(length: int, dtype: Any) -> NDArray[Any]:
    """Zeros that start on a cache line."""
    raw = np.zeros(length * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(length, dtype, raw, -data_address(raw) % CACHE_LINE)


def _map_pages(size: int) -> mmap.mmap:
    try:
        pages = (
            mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE) if os.name == "posix" else mmap.mmap(-1, size)
        )
    except OSError as error:
        raise MemoryError(f"Unable to reserve {size:,} bytes of working space.") from error
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # the kernel has no huge pages
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return pages


def lazy_zeros(length: int, dtype: Any) -> NDArray[Any]:
    """`aligned_zeros` for scratch sized for the worst case: only the small pages in use take memory."""
    size = length * np.dtype(dtype).itemsize
    return aligned_zeros(length, dtype) if size < _LEAST_MAPPED else np.frombuffer(_map_pages(size), dtype)


def lazy_empty(length: int, dtype: Any) -> NDArray[Any]:
    """`lazy_zeros` for scratch that may hold anything at first.

    A few such arrays are kept for the next fit, since a small one spends much of its time on page faults.
    """
    size = length * np.dtype(dtype).itemsize
    if not _LEAST_MAPPED <= size <= _MOST_RECYCLED:
        return lazy_zeros(length, dtype)
    pages = _take_idle_pages(size) or _map_pages(size)
    array = np.frombuffer(pages, dtype)
    watcher = weakref.ref(array, _give_back_pages)  # its views keep the array alive
    _lent_pages[id(watcher)] = watcher, pages
    return array


def _take_idle_pages(size: int) -> mmap.mmap | None:
    for pages in _idle_pages.copy():
        if len(pages) == size:
            try:
                _idle_pages.remove(pages)
            except ValueError:  # another thread was first
                return None
            return pages
    return None


def _give_back_pages(watcher: object, lent: Any = _lent_pages, idle: Any = _idle_pages) -> None:
    """The defaults stand in for globals, which may be gone when the interpreter shuts down."""
    idle.append(lent.pop(id(watcher))[1])


@intrinsic
def view(span: Span, dtype: Any) -> Span:
    """The same bytes as a span of `dtype`, which is a class such as `np.int32` or a record dtype."""


@intrinsic
def clear(span: Span) -> None:
    """Set every element to zero."""


@intrinsic
def copy(source: Span, target: Span) -> None:
    """Copy all of `source` to the start of `target`. They may overlap."""


@intrinsic
def part(span: Span, index: int, size: int) -> Span:
    """`span[index * size : (index + 1) * size]`: a row of a matrix, or one worker's scratch."""
