"""Reading arrays that CuPy, PyTorch and others keep on a GPU, through the CUDA Array Interface."""

import contextlib
import importlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.arrays import read_array
from hornbeam.data.column_stats import TOO_LARGE
from hornbeam.data.cuda.table import ROUNDED, DeviceTable, Grid
from hornbeam.data.offsets import clustered_columns, sample_step
from hornbeam.data.reading import Reading, Request, check_shape
from hornbeam.data.schema import Schema
from hornbeam.data.table import DenseTable
from hornbeam.errors import XGBoostError
from hornbeam.runtime.communicator import ALONE
from hornbeam.runtime.cuda.device import DeviceArray
from hornbeam.runtime.cuda.finding import NoDevice, device_holding


@dataclass(frozen=True)
class _Borrowed:
    cells: DeviceArray  # from the lowest address to the highest
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes

    def to_host(self) -> NDArray[Any]:
        spans = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        first = -sum(span for span in spans if span < 0) if self.cells.size else 0
        return np.ndarray(self.shape, self.cells.dtype, self.cells.get(), first, self.strides)


def _borrow(array: Any) -> _Borrowed:
    if getattr(array, "requires_grad", False):  # PyTorch would refuse
        array = array.detach()
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise XGBoostError("Masked arrays on the GPU are not supported: write NaN for missing values.")
    shape, dtype, address = tuple(interface["shape"]), np.dtype(interface["typestr"]), interface["data"][0]
    if dtype.kind not in "biuf":
        raise XGBoostError(
            f"An array on the GPU must hold booleans, integers or IEEE floats, not {array.dtype}."
        )
    strides = interface.get("strides") or [
        math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))
    ]
    spans = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    count = sum(map(abs, spans)) // dtype.itemsize + 1 if math.prod(shape) else 0
    try:
        device = device_holding(address)
    except NoDevice as error:
        raise XGBoostError(f"The array is on a GPU, but {error}.") from None
    device.wait_for_others()
    lowest = address + sum(span for span in spans if span < 0)
    return _Borrowed(DeviceArray(device, lowest, (count,), dtype, array), shape, tuple(strides))


def to_host(array: Any) -> NDArray[Any]:
    return _borrow(array).to_host()


def _may_need_offsets(table: DeviceTable) -> bool:
    rounded = table.flags & ROUNDED > 0
    if not rounded.any():
        return False
    sample = DenseTable(table.take(slice(None, None, sample_step(table.n_rows))).values)
    return bool((table.flags[rounded] & TOO_LARGE).any() or rounded[clustered_columns(sample, ALONE)].any())


def read_device_array(data: Any, request: Request) -> Reading:
    """Read an array in place on its GPU. A rare type or layout, or the need for an offset, copies it back."""
    given = _borrow(data)
    cells, dtype, model = given.cells, given.cells.dtype, request.model
    is_regular = all(stride >= 0 and stride % dtype.itemsize == 0 for stride in given.strides)
    if (
        len(given.shape) != 2
        or not (cells.size and is_regular)
        or dtype == np.float16
        or (model and (model.offsets or (model.rules and dtype != np.float32)))
    ):
        return read_array(given.to_host(), request)
    check_shape(*given.shape)
    (n_rows, n_columns), strides = given.shape, [stride // dtype.itemsize for stride in given.strides]
    grid = Grid(n_rows=n_rows, n_columns=n_columns, row_stride=strides[0], column_stride=strides[1])
    if dtype == np.float32 and math.isnan(request.missing) and not request.must_copy:
        table = DeviceTable(cells, grid)
    else:
        table = DeviceTable.converted(
            cells.view(np.uint8) if dtype.kind == "b" else cells, grid, request.missing
        )
        if model is None and _may_need_offsets(table):
            return read_array(given.to_host(), request)
    return Reading(
        table, Schema(np.zeros(n_columns, np.uint8), missing=request.missing), False, lambda wanted: {}
    )


def for_caller(values: DeviceArray) -> Any:
    """Wrap results as a CuPy array, as XGBoost does, or else as a PyTorch tensor or a NumPy array."""
    for library, wrap in (("cupy", "asarray"), ("torch", "as_tensor")) if values.device.is_real else ():
        with contextlib.suppress(ImportError):
            options = {"device": f"cuda:{values.device.ordinal}"} if library == "torch" else {}
            return getattr(importlib.import_module(library), wrap)(values, **options)
    return values.get()
