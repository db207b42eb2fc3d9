"""Messages between workers, as bytes. A run of int64 histogram sums is sent as int32 if all of them fit."""

import pickle
from typing import Any, NamedTuple

import numpy as np

from hornbeam.runtime.kernels import task
from hornbeam.runtime.spans import I32, I64, U8, copy, view
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import minimum

_RUN = 256


class _Packing(Struct):
    sums: I64
    fits: U8
    words: I32
    n_words: int = 0


@task
def _narrow(job: _Packing, index: int, worker: int) -> None:
    for run in range(len(job.fits)):
        sums, out = job.sums[run * _RUN : minimum((run + 1) * _RUN, len(job.sums))], job.words[job.n_words :]
        excess = 0
        for position in range(len(sums)):
            out[position] = sums[position]
            excess |= (sums[position] + (1 << 31)) >> 32
        job.fits[run] = excess == 0
        if excess:
            copy(view(sums, np.int32), out)
        job.n_words += 2 * len(sums) if excess else len(sums)


@task
def _widen(job: _Packing, index: int, worker: int) -> None:
    for run in range(len(job.fits)):
        sums, words = (
            job.sums[run * _RUN : minimum((run + 1) * _RUN, len(job.sums))],
            job.words[job.n_words :],
        )
        if job.fits[run]:
            for position in range(len(sums)):
                sums[position] = words[position]
        else:
            copy(words[: 2 * len(sums)], view(sums, np.int32))
        job.n_words += len(sums) if job.fits[run] else 2 * len(sums)


class _Narrowed(NamedTuple):
    length: int
    fits: U8  # by run
    words: I32

    @classmethod
    def of(cls, sums: I64) -> "_Narrowed":
        fits, words = np.empty(-(-len(sums) // _RUN), np.uint8), np.empty(2 * len(sums), np.int32)
        job = _Packing(sums=np.ascontiguousarray(sums), fits=fits, words=words)
        _narrow(job)
        return cls(len(sums), fits, words[: job.n_words])

    def widened(self) -> I64:
        job = _Packing(sums=np.empty(self.length, np.int64), fits=self.fits, words=self.words)
        _widen(job)
        return job.sums


def encode(value: Any) -> bytes:
    is_sums = isinstance(value, np.ndarray) and value.dtype == np.int64 and value.ndim == 1
    return pickle.dumps(
        _Narrowed.of(value) if is_sums and len(value) >= _RUN else value, pickle.HIGHEST_PROTOCOL
    )


def decode(payload: bytes | memoryview) -> Any:
    value = pickle.loads(payload)
    return value.widened() if isinstance(value, _Narrowed) else value
