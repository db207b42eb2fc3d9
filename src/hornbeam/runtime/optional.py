"""Saying what to install when a feature needs a package that is missing."""

import contextlib
from collections.abc import Iterator

# What pip calls each module, where the names differ or an extra has the right version.
_REQUIREMENTS = {
    "cuda": "'hornbeam[cuda]'",
    "distributed": "'dask[distributed]'",
    "llvmlite": "'numba==0.68.*'",
    "numba": "'numba==0.68.*'",
    "onnx": "'hornbeam[onnx]'",
    "sklearn": "scikit-learn",
}


@contextlib.contextmanager
def needs(feature: str) -> Iterator[None]:
    """Wrap the imports of a feature: `with needs("Reading Parquet"): import pyarrow.parquet`."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "hornbeam").partition(".")[0]
        if module == "hornbeam":
            raise
        raise ModuleNotFoundError(
            f"{feature} needs {module}, which is not installed. "
            f"Install it with: pip install {_REQUIREMENTS.get(module, module)}",
            name=error.name,
        ) from None
