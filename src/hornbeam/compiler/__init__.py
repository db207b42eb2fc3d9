"""Compiling kernels: everything that imports Numba or llvmlite.

It runs when a wheel is built, in a checkout, for the GPU, and for kernels that users write.
"""

import numba
from numba.core.registry import cpu_target

_NUMBA_SERIES = (0, 68)  # `lowering.py` uses Numba's internals

if numba.version_info.short != _NUMBA_SERIES:
    raise ImportError(
        "hornbeam compiles kernels with Numba {0}.{1}, but {2} is installed. "
        "Install it with: pip install 'numba=={0}.{1}.*'".format(*_NUMBA_SERIES, numba.__version__)
    )

# Making Numba's context registers its C helpers with LLVM. Cached code with bounds checks calls them.
_ = cpu_target.target_context
