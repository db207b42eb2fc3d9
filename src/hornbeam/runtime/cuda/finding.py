"""Finding the device that a `device` parameter or an array names."""

import functools
import importlib.util
import os
from typing import TYPE_CHECKING

from hornbeam.errors import XGBoostError

if TYPE_CHECKING:
    from hornbeam.runtime.cuda.device import Device


class NoDevice(XGBoostError):
    """Says why the device that was asked for cannot be used."""


@functools.cache
def has_bindings() -> bool:
    return all(importlib.util.find_spec(name) for name in ("numba", "cuda", "cuda.bindings"))


def _is_simulated() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


def _driver_fault() -> str | None:
    if not has_bindings():
        return "hornbeam's `cuda` extra is not installed"
    from hornbeam.runtime.cuda import driver

    return driver.initialise()


@functools.cache
def _open(ordinal: int, process: int) -> "Device | str":
    """The device, or why it cannot be used. A forked child cannot use its parent's, so it asks again."""
    if _is_simulated() and importlib.util.find_spec("numba"):
        from hornbeam.compiler.simulator import Simulator

        return Simulator() if ordinal == 0 else "the CUDA simulator has only device 0"
    if fault := _driver_fault():
        return fault
    from hornbeam.runtime.cuda import driver

    count = driver.count_gpus()
    if ordinal >= count:
        return f"the last visible GPU is cuda:{count - 1}" if count else "no GPU is visible"
    gpu = driver.Gpu(ordinal)
    return gpu if gpu.is_supported else f"{gpu.name} is older than compute capability 7.5"


def open_device(name: str) -> "Device":
    """For a name such as `cuda` or `cuda:1`."""
    found = _open(int(name.partition(":")[2] or 0), os.getpid())
    if isinstance(found, str):
        raise NoDevice(found)
    return found


def device_if_any(name: str) -> "Device | None":
    """None for `cpu`, and for a GPU that cannot be used."""
    try:
        return None if name == "cpu" else open_device(name)
    except NoDevice:
        return None


def device_holding(address: int) -> "Device":
    """The GPU that an array is on. No other is opened: that would take its memory, and it may be in use."""
    if _is_simulated():
        return open_device("cuda")
    if fault := _driver_fault():
        raise NoDevice(fault)
    from hornbeam.runtime.cuda.driver import ordinal_of

    return open_device(f"cuda:{ordinal_of(address)}")
