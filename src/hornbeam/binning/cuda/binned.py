"""A binned table whose codes are on a GPU."""

import functools
from typing import Any

from numpy.typing import NDArray

from hornbeam.binning.binned import BinnedTable, Codes
from hornbeam.binning.cuts import Cuts
from hornbeam.runtime.cuda.device import Device


class DeviceBinnedTable(BinnedTable):
    """Binned on the device. Its `codes` are a copy for the host, made when first read."""

    def __init__(self, cuts: Cuts, columns: NDArray[Any], on_device: Codes) -> None:
        device = on_device.data.device
        vars(self).update(
            cuts=cuts, absent=None, derived={device: on_device}, _columns=columns, _device=device
        )

    @property
    def device(self) -> Device:
        return vars(self)["_device"]

    @property
    def columns(self) -> NDArray[Any]:
        return vars(self)["_columns"]

    @property
    def n_rows(self) -> int:
        return self.derived[self.device].n_rows

    @functools.cached_property
    def codes(self) -> Codes:
        return Codes(n_rows=self.n_rows, columns=self.columns, data=self.derived[self.device].data.get())


def codes_on(device: Device, binned: BinnedTable) -> Codes:
    """A dense table's codes on the device. They are uploaded once, and kept as long as the table."""
    if device not in binned.derived:
        binned.derived[device] = device.mirror(binned.codes)
    return binned.derived[device]
