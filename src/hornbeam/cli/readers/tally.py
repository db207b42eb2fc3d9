"""Counting the distinct texts of a column, batch by batch."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

ENOUGH_TO_TELL = 2**20


class Tally:
    """It gives up on a column whose first million values all differ, to keep identifiers out of memory."""

    def __init__(self, may_give_up: bool) -> None:
        self._parts = [(pa.array([], pa.large_string()), np.empty(0, np.int64))]
        self._n_unmerged, self._may_give_up, self.has_given_up = 0, may_give_up, False

    def add(self, values: pa.Array, counts: NDArray[np.int64]) -> None:
        if self.has_given_up:
            return
        self._parts.append((values.filter(counts > 0).cast(pa.large_string()), counts[counts > 0]))
        self._n_unmerged += len(values)
        if self._n_unmerged > len(self._parts[0][0]):  # merging at each doubling keeps the time linear
            n_repeated = int(np.count_nonzero(self.counts > 1))
            self.has_given_up = self._may_give_up and len(self.counts) > ENOUGH_TO_TELL and n_repeated <= 1

    @property
    def values(self) -> pa.Array:
        return self._merged()[0].cast(pa.string())

    @property
    def counts(self) -> NDArray[np.int64]:
        return self._merged()[1]

    def _merged(self) -> tuple[pa.Array, NDArray[np.int64]]:
        if len(self._parts) > 1:
            values, counts = zip(*self._parts, strict=True)
            encoded = pa.concat_arrays(values).dictionary_encode(null_encoding="encode")
            totals = np.bincount(encoded.indices.to_numpy(), np.concatenate(counts))
            self._parts, self._n_unmerged = [(encoded.dictionary, totals.astype(np.int64))], 0
        return self._parts[0]
