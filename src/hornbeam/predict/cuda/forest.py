"""A forest on a GPU. A table on the host goes over in parts, so it may be larger than the device's memory."""

from collections.abc import Iterator

import numpy as np

from hornbeam.data.cuda.table import DeviceTable
from hornbeam.data.table import DenseTable
from hornbeam.predict.cuda.scoring import score
from hornbeam.predict.cuda.shapley import MOST_DEPTH, DeviceExplainer
from hornbeam.predict.engine import Threads
from hornbeam.predict.explainer import Explainer
from hornbeam.predict.splits import Splits
from hornbeam.runtime.cuda.device import Device, DeviceArray
from hornbeam.runtime.spans import F32

_PART_BYTES = 1 << 30


class DeviceForest:
    def __init__(self, device: Device, splits: Splits, n_outputs: int) -> None:
        self._device, self._splits, self._n_outputs = device, device.mirror(splits), n_outputs
        self._explainer: DeviceExplainer | None = None

    def _parts(self, table: DenseTable, result_words: int) -> Iterator[tuple[slice, DeviceTable]]:
        room = min(_PART_BYTES, self._device.free_bytes() // 4)
        step = max(room // (4 * (table.n_columns + result_words)), 1)
        for start in range(0, table.n_rows, step):
            rows = slice(start, start + step)
            if isinstance(table, DeviceTable):
                yield rows, table.take(rows)
            else:
                yield rows, DeviceTable.uploaded(DenseTable(table.values[rows]), self._device)

    def margins(self, table: DeviceTable, starts: F32) -> DeviceArray:
        return score(self._splits, table, starts)

    def add_margins(self, table: DenseTable, margins: F32) -> None:
        for rows, part in self._parts(table, 2 * self._n_outputs):
            margins[rows] = self.margins(part, margins[rows]).get()

    def contributions(self, table: DenseTable, on_host: Explainer, threads: Threads) -> F32:
        if on_host.depth > MOST_DEPTH:
            return on_host.contributions(table, threads)
        if self._explainer is None:
            self._explainer = DeviceExplainer(self._device, self._splits, self._n_outputs, on_host)
        out = np.empty((table.n_rows, self._n_outputs, table.n_columns + 1), np.float32)
        for rows, part in self._parts(table, self._n_outputs * (table.n_columns + 1)):
            self._explainer.contributions(part).get(out[rows])
        return out
