"""Counting the cores that this process may use.

joblib can do this, but importing it is slow, and fails once the main thread has ended.
"""

import contextlib
import ctypes
import functools
import math
import os
import sys
from pathlib import Path

_CGROUP, _CPUS = Path("/sys/fs/cgroup"), Path("/sys/devices/system/cpu")


def _cgroup_quota() -> float:
    """A container's limit on CPU time, in cores, under cgroup version 2 or 1."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # no limit is written "max", or -1
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            if quota > 0 and period > 0:
                return math.ceil(quota / period)
    return math.inf


def _physical_cores() -> int:
    """0 if the system does not say."""
    if sys.platform == "darwin":
        count, size = ctypes.c_int(0), ctypes.c_size_t(4)
        ctypes.CDLL(None).sysctlbyname(
            b"hw.physicalcpu", ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0)
        )
        return count.value
    if sys.platform == "win32":
        # There is one record for each core (relationship 0). A record's second word is its length in bytes.
        describe, size = ctypes.windll.kernel32.GetLogicalProcessorInformationEx, ctypes.c_uint32(0)
        describe(0, None, ctypes.byref(size))
        records = (ctypes.c_uint32 * (size.value // 4))()
        return size.value // records[1] if describe(0, records, ctypes.byref(size)) else 0
    with contextlib.suppress(OSError):
        return len({path.read_text() for path in _CPUS.glob("cpu[0-9]*/topology/thread_siblings_list")})
    return 0


@functools.cache
def usable_cores() -> int:
    """What the affinity mask and the container allow. If they allow the whole machine, its physical cores."""
    logical = os.cpu_count() or 1
    allowed = min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else logical, _cgroup_quota())
    return int(allowed) if allowed < logical else _physical_cores() or logical
