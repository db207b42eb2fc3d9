"""A real GPU, through the CUDA driver: its primary context and default stream, as in CuPy and PyTorch."""

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from hornbeam.errors import XGBoostError
from hornbeam.runtime.cuda.device import Device, Launch, copy_on_all_cores
from hornbeam.runtime.cuda.tasks import ENTRY, OLDEST_GPU, DeviceTask, parameter_addresses
from hornbeam.runtime.structs import Struct

_STREAM = driver.CUstream(0)
_OUT_OF_MEMORY = driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
_PORTABLE = driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP
_STAGE_BYTES = 16 << 20
_CAUSES = {
    "CUDA_ERROR_NOT_INITIALIZED": " (a process cannot use a GPU after a fork from one that did: use 'spawn')",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": " (its library and kernel module differ: restart after an upgrade)",
    "CUDA_ERROR_STUB_LIBRARY": " (a stub of libcuda comes before the real one on the library path)",
    "CUDA_ERROR_INVALID_DEVICE": " (check CUDA_VISIBLE_DEVICES)",
}


def _checked(answer: tuple[Any, ...]) -> Any:
    if answer[0]:
        raise XGBoostError(f"The CUDA driver reports {answer[0].name}.")
    return answer[1] if len(answer) > 1 else None


def initialise() -> str | None:
    """Initialise the driver, or else say why that failed."""
    try:
        (result,) = driver.cuInit(0)
    except RuntimeError as error:
        return f"the NVIDIA driver could not be loaded ({error})"
    if result == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        return "no GPU is visible"
    return f"the NVIDIA driver reports {result.name}{_CAUSES.get(result.name, '')}" if result else None


def count_gpus() -> int:
    return _checked(driver.cuDeviceGetCount())


def ordinal_of(address: int) -> int:
    """An empty array has no address. It is taken to be on this thread's current GPU, or else on the first."""
    if not address:
        result, handle = driver.cuCtxGetDevice()
        return 0 if result else int(handle)
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_checked(driver.cuPointerGetAttribute(attribute, address)))


class _Allocation:
    """Stands for device memory, which is freed with it."""


class Gpu(Device):
    def __init__(self, ordinal: int) -> None:
        handle = _checked(driver.cuDeviceGet(ordinal))

        def attribute(name: str) -> int:
            key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return _checked(driver.cuDeviceGetAttribute(key, handle))

        self.ordinal, self.multiprocessors = ordinal, attribute("MULTIPROCESSOR_COUNT")
        self.name = _checked(driver.cuDeviceGetName(128, handle)).partition(b"\0")[0].decode()
        self.is_supported = (
            attribute("COMPUTE_CAPABILITY_MAJOR"),
            attribute("COMPUTE_CAPABILITY_MINOR"),
        ) >= OLDEST_GPU
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(handle))
        self._functions: dict[str, Any] = {}
        self._idle_stages: list[NDArray[np.uint8]] = []

    def _try(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call the driver in this GPU's context, leaving the thread's own as it was."""
        driver.cuCtxPushCurrent(self._context)
        try:
            return function(*args)
        finally:
            driver.cuCtxPopCurrent()

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        return _checked(self._try(function, *args))

    def _free_with(self, owner: object, free: Callable[..., Any], address: Any) -> None:
        weakref.finalize(owner, self._try, free, address).atexit = False

    def free_bytes(self) -> int:
        return self._call(driver.cuMemGetInfo)

    def allocate(self, n_bytes: int) -> tuple[int, object] | None:
        answer = self._try(driver.cuMemAlloc, n_bytes)
        if answer[0] == _OUT_OF_MEMORY:
            return None
        owner = _Allocation()
        self._free_with(owner, driver.cuMemFree, _checked(answer))
        return int(answer[1]), owner

    def pinned(self, n_bytes: int) -> NDArray[np.uint8]:
        address = self._call(driver.cuMemHostAlloc, n_bytes, _PORTABLE)
        memory = (ctypes.c_uint8 * n_bytes).from_address(address)
        self._free_with(memory, driver.cuMemFreeHost, address)
        return np.frombuffer(memory, np.uint8)

    def copy(self, target: int, source: int, n_bytes: int) -> None:
        self._call(driver.cuMemcpyAsync, target, source, n_bytes, _STREAM)

    def clear(self, address: int, n_bytes: int) -> None:
        self._call(driver.cuMemsetD8Async, address, 0, n_bytes, _STREAM)

    @contextlib.contextmanager
    def _staging(self) -> Iterator[NDArray[np.uint8]]:
        """Two pinned buffers, so that all cores fill or empty one while the other crosses the bus.

        The driver would copy ordinary memory on one core. A transfer never waits for another's buffers, since
        a signal handler may start one in the middle of another.
        """
        try:
            stages = self._idle_stages.pop()
        except IndexError:
            stages = self.pinned(2 * _STAGE_BYTES).reshape(2, -1)
        try:
            yield stages
        finally:
            self.wait()
            self._idle_stages[:] = [stages]

    def write(self, address: int, source: NDArray[np.uint8]) -> None:
        if len(source) < _STAGE_BYTES:
            self._call(driver.cuMemcpyHtoD, address, source.ctypes.data, len(source))
            return
        with self._staging() as stages:
            for turn, start in enumerate(range(0, len(source), _STAGE_BYTES)):
                part, stage = source[start : start + _STAGE_BYTES], stages[turn % 2]
                copy_on_all_cores(part, stage)
                self.wait()
                self.copy(address + start, stage.ctypes.data, len(part))

    def read(self, address: int, target: NDArray[np.uint8]) -> None:
        if len(target) < _STAGE_BYTES:
            self._call(driver.cuMemcpyDtoH, target.ctypes.data, address, len(target))
            return
        with self._staging() as stages:
            self.copy(stages[0].ctypes.data, address, _STAGE_BYTES)
            for turn, start in enumerate(range(0, len(target), _STAGE_BYTES)):
                self.wait()
                if following := len(target[start + _STAGE_BYTES :][:_STAGE_BYTES]):
                    self.copy(stages[1 - turn % 2].ctypes.data, address + start + _STAGE_BYTES, following)
                part = target[start : start + _STAGE_BYTES]
                copy_on_all_cores(stages[turn % 2, : len(part)], part)

    def wait(self) -> None:
        self._call(driver.cuStreamSynchronize, _STREAM)

    def wait_for_others(self) -> None:
        self._call(driver.cuCtxSynchronize)

    def _load(self, work: DeviceTask) -> Any:
        if work.name not in self._functions:
            module = self._call(driver.cuModuleLoadData, work.ptx + b"\0")
            function = self._call(driver.cuModuleGetFunction, module, ENTRY.encode())
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call(driver.cuFuncSetAttribute, function, limit, work.shared_bytes)
            self._functions[work.name] = function
        return self._functions[work.name]

    def bind(self, work: DeviceTask, job: Struct) -> Launch:
        work.check_job(job)
        function, parameters = self._load(work), np.fromiter(parameter_addresses(job), np.int64)
        rest = (1, 1, work.threads, 1, 1, work.shared_bytes, _STREAM, parameters.ctypes.data, 0)

        def launch(n_blocks: int, kept_alive: Any = (job, parameters)) -> None:
            if n_blocks:
                self._call(driver.cuLaunchKernel, function, int(n_blocks), *rest)

        return launch
