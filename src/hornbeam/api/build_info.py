"""What this installation was built with."""

from typing import Any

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
