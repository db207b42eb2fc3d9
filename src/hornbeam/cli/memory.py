"""How much of a table `train` can hold in memory."""

import contextlib
import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from hornbeam.errors import XGBoostError

# A cell is held as read, in single precision and binned. An Auto estimator adds copies for its folds.
_BYTES_PER_CELL, _BYTES_PER_AUTO_CELL = 32, 64
_BYTES_FOR_PYTHON = 400 * 2**20
_SIZE = re.compile(r"(\d+\.?\d*) *([kmgt])i?b?", re.IGNORECASE)


def most_cells(memory: str | None, is_automatic: bool) -> int:
    """The cells that fit in `memory`, such as 8GB, or else in the machine's and the process's limits."""
    if memory is None:
        limit = min(_limits(), default=2**63)
    elif size := _SIZE.fullmatch(memory.strip()):
        limit = math.floor(float(size[1]) * 1024 ** (1 + "kmgt".index(size[2].lower())))
    else:
        raise XGBoostError(f"--memory must be a size such as 500MB or 8GB, not {memory!r}.")
    return max(limit - _BYTES_FOR_PYTHON, limit // 8) // (
        _BYTES_PER_AUTO_CELL if is_automatic else _BYTES_PER_CELL
    )


def _limits() -> Iterator[int]:
    if sys.platform == "win32":
        # MEMORYSTATUSEX is 64 bytes. It begins with that size, and its second word is the physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            yield status[1]
        return
    import resource

    yield os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit
    for path in _control_group_files():
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            yield int(path.read_text())


def _control_group_files() -> Iterator[Path]:
    """A container's limit is at the root of what it sees, and a service's is further down."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                yield Path("/sys/fs/cgroup", folder, "memory.max")
                yield Path("/sys/fs/cgroup/memory", folder, "memory.limit_in_bytes")
