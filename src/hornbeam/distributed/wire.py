"""What peers send one another, as bytes. Sums are 64-bit, but those that fit 32 travel at half the size."""

import pickle
from typing import Any

import numpy as np

from hornbeam.backends.paged.narrowing import RUN, Narrowed


def encode(value: Any) -> bytes:
    is_sums = isinstance(value, np.ndarray) and value.dtype == np.int64 and value.ndim == 1
    return pickle.dumps(
        Narrowed.of(value) if is_sums and len(value) >= RUN else value, pickle.HIGHEST_PROTOCOL
    )


def decode(payload: bytes) -> Any:
    value = pickle.loads(payload)
    return value.widened() if isinstance(value, Narrowed) else value
