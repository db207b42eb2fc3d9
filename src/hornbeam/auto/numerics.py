"""Keeping a model the same everywhere, although BLAS and NumPy's `exp` differ in their last bits."""

import functools
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from hornbeam.runtime.spans import F64

_STEPS = 2**16


def coarsen(values: F64) -> F64:
    """Round values of about the size of 1 to 16 binary places, which drops the bits that may differ."""
    return np.rint(values * _STEPS) / _STEPS


_controller = functools.cache(ThreadpoolController)


def serial_blas() -> AbstractContextManager[Any]:
    """BLAS has little to do here, and its idle threads would spin on the cores that the trees need."""
    return _controller().limit(limits=1, user_api="blas")
