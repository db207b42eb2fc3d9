"""A device and the arrays on it. Its work runs in the order given, and `wait` ends when all is done."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.errors import XGBoostError
from hornbeam.runtime.cuda.tasks import DeviceTask
from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import U8, copy
from hornbeam.runtime.structs import EMPTY, ForeignArray, Struct
from hornbeam.runtime.threads import brief_thread_pool
from hornbeam.runtime.vectors import minimum

Launch = Callable[[int], None]  # takes the number of blocks
_PIECE_BYTES = 256 << 10


class DeviceMemoryError(XGBoostError, MemoryError):
    pass


@dataclass(frozen=True, eq=False)
class DeviceArray(ForeignArray):
    """Contiguous, in C order. `owner` keeps the memory allocated."""

    device: "Device"
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self.device.wait()
        return {"shape": self.shape, "typestr": self.dtype.str, "data": (self.address, False), "version": 3}

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "DeviceArray":
        start, stop, _ = rows.indices(len(self))
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        return replace(self, address=self.address + start * row_bytes, shape=(stop - start, *self.shape[1:]))

    def reshape(self, *shape: int) -> "DeviceArray":
        assert math.prod(shape) == self.size
        return replace(self, shape=shape)

    def view(self, dtype: Any) -> Any:
        """The same bytes, flat."""
        return replace(self, shape=(self.nbytes // np.dtype(dtype).itemsize,), dtype=np.dtype(dtype))

    def clear(self) -> None:
        if self.size:
            self.device.clear(self.address, self.nbytes)

    def set(self, values: NDArray[Any]) -> None:
        assert (values.size, values.dtype) == (self.size, self.dtype)
        if self.size:
            self.device.write(self.address, np.ascontiguousarray(values).reshape(-1).view(np.uint8))

    def get(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert (out.size, out.dtype, out.flags.c_contiguous) == (self.size, self.dtype, True)
        if self.size:
            self.device.read(self.address, out.reshape(-1).view(np.uint8))
        return out


class Device(ABC):
    name: str
    ordinal: int
    multiprocessors: int
    is_real = True
    block_items = 2048  # the fewest rows that are worth a block of their own
    least_walks = 1 << 22  # of rows through trees, that are worth sending a table over for

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def allocate(self, n_bytes: int) -> tuple[int, object] | None:
        """An address and its owner, unless there is too little memory."""

    @abstractmethod
    def pinned(self, n_bytes: int) -> NDArray[np.uint8]:
        """Host memory that the device can reach at the same address."""

    @abstractmethod
    def copy(self, target: int, source: int, n_bytes: int) -> None:
        """Queue a copy between addresses that the device can reach."""

    @abstractmethod
    def clear(self, address: int, n_bytes: int) -> None: ...

    @abstractmethod
    def write(self, address: int, source: NDArray[np.uint8]) -> None:
        """Copy from any host memory, which is free to change afterwards."""

    @abstractmethod
    def read(self, address: int, target: NDArray[np.uint8]) -> None:
        """Copy to any host memory, and wait."""

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def wait_for_others(self) -> None:
        """`wait`, for other libraries' work too."""

    @abstractmethod
    def bind(self, work: DeviceTask, job: Struct) -> Launch:
        """The job's fields may change between launches, except those that hold structs."""

    def run(self, work: DeviceTask, job: Struct, n_blocks: int) -> None:
        self.bind(work, job)(n_blocks)

    def blocks_for(self, work: DeviceTask, n_items: int) -> int:
        """For a task whose threads stride over its items: enough to fill the device."""
        return min(-(-n_items // work.threads), self.multiprocessors * max(2048 // work.threads, 1))

    def require(self, n_bytes: int, purpose: str) -> None:
        if n_bytes > self.free_bytes():
            raise self._shortage(n_bytes, purpose)

    def _shortage(self, n_bytes: int, purpose: str) -> DeviceMemoryError:
        return DeviceMemoryError(
            f"Out of device memory: {purpose} needs {n_bytes / 2**20:,.1f} MiB, and {self.name} has "
            f"{self.free_bytes() / 2**20:,.1f} MiB free. Use fewer rows, or device='cpu'."
        )

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Any:
        """A `DeviceArray`, typed so that it can fill a struct's field for any array."""
        shape, dtype = tuple(map(int, np.atleast_1d(shape))), np.dtype(dtype)
        n_bytes = math.prod(shape) * dtype.itemsize
        if (found := self.allocate(max(n_bytes, 1))) is None:
            raise self._shortage(n_bytes, f"an array of shape {shape}")
        return DeviceArray(self, found[0], shape, dtype, found[1])

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Any:
        array = self.empty(shape, dtype)
        array.clear()
        return array

    def upload(self, values: NDArray[Any]) -> Any:
        """A copy on the device. `EMPTY` stays as it is."""
        if values is EMPTY:
            return EMPTY
        array = self.empty(values.shape, values.dtype)
        array.set(values)
        return array

    def mirror(self, job: Any, **changes: Any) -> Any:
        """A struct like `job`, apart from `changes`, with its arrays and structs copied to the device."""

        def moved(value: Any) -> Any:
            if isinstance(value, Struct):
                return self.mirror(value)
            return self.upload(value) if isinstance(value, np.ndarray) else value

        kept = {name: moved(getattr(job, name)) for name in job.struct_fields if name not in changes}
        return type(job)(**kept, **changes)


def host_arrays(job: Struct) -> Iterator[str]:
    """The fields of a job that a device could not read."""
    for name in job.struct_fields:
        if isinstance(value := getattr(job, name), Struct):
            yield from (f"{name}.{inner}" for inner in host_arrays(value))
        elif isinstance(value, np.ndarray):
            yield name


class Mailbox:
    """Named arrays, end to end, each with a copy on either side. A run of them crosses in one transfer.

    The host must not write to what it has sent until it has waited. With `is_shared` there is only the host's
    copy, which the device reaches over the bus: that suits a little that is written once.
    """

    def __init__(self, device: Device, sizes: dict[str, tuple[int, Any]], is_shared: bool = False) -> None:
        self._device, self._starts, total = device, {}, 0
        for name, (length, dtype) in sizes.items():
            self._starts[name] = total
            total += -(-length * np.dtype(dtype).itemsize // 64) * 64
        here = device.pinned(total + 64)
        here[:] = 0
        self._here = here.ctypes.data
        there = DeviceArray(device, self._here, here.shape, here.dtype, here)
        self._there = there if is_shared else device.zeros(len(here), np.uint8)
        self.host, self.on_device = dict[str, Any](), dict[str, Any]()
        for name, (length, dtype) in sizes.items():
            run = slice(self._starts[name], self._starts[name] + length * np.dtype(dtype).itemsize)
            self.host[name], self.on_device[name] = here[run].view(dtype), self._there[run].view(dtype)

    def send(self, first: str, last: str, length: int) -> None:
        """From the start of `first` through `length` items of `last`."""
        start = self._starts[first]
        n_bytes = self._starts[last] + length * self.host[last].itemsize - start
        self._device.copy(self._there.address + start, self._here + start, n_bytes)

    def fetch(self, name: str, length: int) -> None:
        """The first items of one array, after all the work so far."""
        start = self._starts[name]
        self._device.copy(self._here + start, self._there.address + start, length * self.host[name].itemsize)
        self._device.wait()


class _Copy(Struct):
    source: U8
    target: U8


@task
def _copy_piece(job: _Copy, piece: int, worker: int) -> None:
    start = piece * _PIECE_BYTES
    copy(job.source[start : minimum(start + _PIECE_BYTES, len(job.source))], job.target[start:])


def copy_on_all_cores(source: NDArray[np.uint8], target: NDArray[np.uint8]) -> None:
    brief_thread_pool(None).run(
        _copy_piece, _Copy(source=source, target=target), -(-len(source) // _PIECE_BYTES)
    )
