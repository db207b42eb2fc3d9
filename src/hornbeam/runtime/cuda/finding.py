"""Finding the device that a `device` parameter or an array names."""

import functools
import importlib.util
import os
from typing import TYPE_CHECKING

from numba import config

from hornbeam.errors import XGBoostError

if TYPE_CHECKING:
    from hornbeam.runtime.cuda.device import Device


class NoDevice(XGBoostError):
    """Says why the device that was asked for cannot be used."""


def has_bindings() -> bool:
    return all(importlib.util.find_spec(name) for name in ("cuda", "cuda.bindings"))


@functools.cache
def _open(ordinal: int, process: int) -> "Device | str":
    """A child of `fork` must ask again, and will be refused if its parent used the GPU."""
    if config.ENABLE_CUDASIM:
        from hornbeam.runtime.cuda.simulator import Simulator

        return Simulator() if ordinal == 0 else "the CUDA simulator has only device 0"
    if not has_bindings():
        return "hornbeam's `cuda` extra is not installed"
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
    first = open_device("cuda")
    if config.ENABLE_CUDASIM or not address:
        return first
    from hornbeam.runtime.cuda.driver import ordinal_of

    return open_device(f"cuda:{ordinal_of(address)}")
