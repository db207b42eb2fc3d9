"""XGBoost's import path for the matrices, the booster and its error."""

from typing import Any

from hornbeam.booster import Booster
from hornbeam.errors import XGBoostError
from hornbeam.iterator import DataIter
from hornbeam.matrix import DMatrix
from hornbeam.quantile_matrix import ExtMemQuantileDMatrix, QuantileDMatrix

__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
    "build_info",
]

_ABSENT_FEATURES = (
    "DEBUG",
    "USE_DLOPEN_NCCL",
    "USE_FEDERATED",
    "USE_NCCL",
    "USE_OPENMP",
    "USE_RMM",
)


def build_info() -> dict[str, Any]:
    """XGBoost's build flags, and what hornbeam's kernels are compiled with and where they are kept."""
    import llvmlite
    import numba

    from hornbeam.runtime.cache import cache_folder
    from hornbeam.runtime.cuda.finding import has_bindings

    return dict.fromkeys(_ABSENT_FEATURES, False) | {
        "USE_CUDA": has_bindings(),
        "NUMBA_VERSION": numba.__version__,
        "LLVMLITE_VERSION": llvmlite.__version__,
        "kernel_cache": str(cache_folder()),
    }
