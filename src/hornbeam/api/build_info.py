"""What this installation was built with."""

from typing import Any

from hornbeam.runtime.library import LIBRARY, cache_root
from hornbeam.runtime.processor import CPU_LEVEL

_ABSENT_FEATURES = ("DEBUG", "USE_DLOPEN_NCCL", "USE_FEDERATED", "USE_NCCL", "USE_OPENMP", "USE_RMM")


def _version_of(package: str) -> str | None:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def build_info() -> dict[str, Any]:
    """Describe this installation: XGBoost's build flags, and which kernels are in use.

    Returns
    -------
    dict
        XGBoost's flags, of which only ``USE_CUDA`` can be true (when the ``cuda`` extra is installed), and:

        - ``cpu_level``: the kernels' instruction set, which is ``"baseline"``, ``"avx2"`` or ``"avx512"`` on
          x86-64 and ``"neon"`` on Arm. The environment variable ``HORNBEAM_CPU_LEVEL`` can lower it.
        - ``kernel_library``: the path of the library of compiled kernels, or None if kernels are compiled on
          demand, as in a checkout.
        - ``kernel_cache``: the folder for kernels that are compiled on demand, or None without a home folder.
        - ``NUMBA_VERSION`` and ``LLVMLITE_VERSION``: None where these are not installed.

    Examples
    --------
    >>> import hornbeam
    >>> hornbeam.build_info()["USE_OPENMP"]
    False
    """
    from hornbeam.runtime.cuda.finding import has_bindings

    root = cache_root()
    return dict.fromkeys(_ABSENT_FEATURES, False) | {
        "USE_CUDA": has_bindings(),
        "NUMBA_VERSION": _version_of("numba"),
        "LLVMLITE_VERSION": _version_of("llvmlite"),
        "cpu_level": CPU_LEVEL,
        "kernel_library": LIBRARY.path and str(LIBRARY.path),
        "kernel_cache": root and str(root),
    }
