"""Numba's CUDA simulator as a device. It shows a task's logic, not its speed.

The simulator provides the grid, a Python thread for each CUDA thread, and the barriers. Each thread runs the
task as compiled for the CPU, so types, overflow and bounds checks are those of the real thing.
"""

import ctypes
import sys
import threading
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba import cuda
from numpy.typing import NDArray

from hornbeam.runtime.cuda.device import Device, Launch, host_arrays
from hornbeam.runtime.cuda.language import FEWEST_THREADS
from hornbeam.runtime.cuda.tasks import DeviceTask
from hornbeam.runtime.spans import aligned_zeros
from hornbeam.runtime.structs import Struct

_POISON = 0xA5  # fills new memory, so that a task cannot rely on zeros
_SWITCH_SECONDS = 1e-5  # the simulator polls at barriers, and holds the GIL for this long at a time

_launching = threading.Lock()
_shared = aligned_zeros(1 << 16, np.uint8)
_running: dict[str, int] = {}

_HOOKS = {
    "barrier": ctypes.CFUNCTYPE(None)(lambda: cuda.syncthreads()),
    "n_threads": ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: cuda.blockDim.x),
    "n_blocks": ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: cuda.gridDim.x),
    "shared": ctypes.CFUNCTYPE(ctypes.c_void_p)(lambda: _shared.ctypes.data),
    "shared_bytes": ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: _running["shared_bytes"]),
}
for _name, _hook in _HOOKS.items():
    llvm.add_symbol(f"hornbeam_{_name}", ctypes.cast(_hook, ctypes.c_void_p).value)


@cuda.jit
def _run_thread(work: DeviceTask, job: Any) -> None:
    work(job, int(cuda.blockIdx.x), int(cuda.threadIdx.x))


class Simulator(Device):
    name, ordinal, multiprocessors = "the CUDA simulator", 0, 1
    is_real, block_items, least_walks = False, 64, 1

    def free_bytes(self) -> int:
        return 1 << 32

    def allocate(self, n_bytes: int) -> tuple[int, object] | None:
        if n_bytes > self.free_bytes():
            return None
        memory = self.pinned(n_bytes)
        return memory.ctypes.data, memory

    def pinned(self, n_bytes: int) -> NDArray[np.uint8]:
        memory = aligned_zeros(n_bytes, np.uint8)
        memory[:] = _POISON
        return memory

    def copy(self, target: int, source: int, n_bytes: int) -> None:
        ctypes.memmove(target, source, n_bytes)

    def clear(self, address: int, n_bytes: int) -> None:
        ctypes.memset(address, 0, n_bytes)

    def write(self, address: int, source: NDArray[np.uint8]) -> None:
        self.copy(address, source.ctypes.data, len(source))

    def read(self, address: int, target: NDArray[np.uint8]) -> None:
        self.copy(target.ctypes.data, address, len(target))

    def wait(self) -> None:
        """Every launch and copy has finished by the time that it returns."""

    wait_for_others = wait

    def blocks_for(self, work: DeviceTask, n_items: int) -> int:
        return min(n_items, 2)

    def bind(self, work: DeviceTask, job: Struct) -> Launch:
        def launch(n_blocks: int) -> None:
            if strays := list(host_arrays(job)):
                raise TypeError(f"{work.name} was given host memory as {', '.join(strays)}")
            if not n_blocks or not work.address:
                return
            with _launching:
                _running["shared_bytes"], _shared[:] = work.shared_bytes, _POISON
                interval = sys.getswitchinterval()
                sys.setswitchinterval(_SWITCH_SECONDS)
                try:
                    _run_thread[int(n_blocks), min(work.threads, 2 * FEWEST_THREADS)](work, job)
                finally:
                    sys.setswitchinterval(interval)

        return launch
