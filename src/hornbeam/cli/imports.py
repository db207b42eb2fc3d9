"""Sparing the commands the import of pandas, which they never use and which takes a tenth of a short run."""

import sys
from importlib.abc import MetaPathFinder
from typing import Any


class _NoPandas(MetaPathFinder):
    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def import_arrow_alone() -> None:
    """Arrow's first array imports pandas to rule out a `Series`. If that fails, later ones do not try."""
    import pyarrow

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pyarrow.array([])
    finally:
        sys.meta_path.remove(finder)
