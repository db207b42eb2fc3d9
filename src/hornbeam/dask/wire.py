"""What peers send one another, as bytes. Sums are 64-bit, but those that fit 32 travel at half the size."""

import pickle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.runtime.spans import I32, I64

_RUN = 256  # sums that are narrowed together, or not at all


class _Sums(NamedTuple):
    fits: NDArray[np.bool_]  # by run
    narrow: I32
    wide: I64
    rest: I64

    @classmethod
    def of(cls, sums: I64) -> "_Sums":
        runs = sums[: len(sums) // _RUN * _RUN].reshape(-1, _RUN)
        narrow = runs.astype(np.int32)
        fits = (narrow == runs).all(axis=1)
        return cls(fits, narrow if fits.all() else narrow[fits], runs[~fits], sums[runs.size :])

    def widened(self) -> I64:
        sums = np.empty(len(self.fits) * _RUN + len(self.rest), np.int64)
        runs = sums[: len(self.fits) * _RUN].reshape(-1, _RUN)
        runs[self.fits], runs[~self.fits], sums[runs.size :] = self.narrow, self.wide, self.rest
        return sums


def encode(value: Any) -> bytes:
    is_sums = isinstance(value, np.ndarray) and value.dtype == np.int64 and value.ndim == 1
    return pickle.dumps(_Sums.of(value) if is_sums and len(value) >= _RUN else value, pickle.HIGHEST_PROTOCOL)


def decode(payload: bytes) -> Any:
    value = pickle.loads(payload)
    return value.widened() if isinstance(value, _Sums) else value
