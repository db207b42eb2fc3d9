"""Working with libraries that were written for XGBoost."""

import importlib
import importlib.machinery
import sys
import types
from typing import Any

XGBOOST_VERSION = "3.4.1"
_SUBMODULES = ("callback", "config", "core", "interpret", "objective", "plotting", "sklearn", "training")


class _Alias(types.ModuleType):
    """Hornbeam's top level under XGBoost's name and version number, which its clients parse."""

    def __init__(self) -> None:
        super().__init__("xgboost", "Hornbeam, standing in for XGBoost.")
        package = importlib.import_module("hornbeam")
        vars(self).update({name: getattr(package, name) for name in package.__all__})
        vars(self).update({name: importlib.import_module(f"hornbeam.{name}") for name in _SUBMODULES})
        self.dask = _DaskAlias("xgboost.dask")
        self.__all__ = list(package.__all__)
        self.__version__ = XGBOOST_VERSION
        self.__file__ = package.__file__
        self.__path__ = []  # so that `import xgboost.spark` fails rather than finding the real one
        self.__spec__ = importlib.machinery.ModuleSpec("xgboost", None, is_package=True)


class _DaskAlias(types.ModuleType):
    """`hornbeam.dask`, imported at first use: Dask is slow to import, and may be absent."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(name)
        return getattr(importlib.import_module("hornbeam.dask"), name)


def install_as_xgboost() -> None:
    """Make `import xgboost` give hornbeam for the rest of this process. Call it before any such import."""
    present = sys.modules.get("xgboost")
    if isinstance(present, _Alias):
        return
    if present is not None:
        raise RuntimeError(
            "xgboost has already been imported, and the modules that hold it would go on using it. "
            "Call `hornbeam.install_as_xgboost()` first, or convert models with `to_xgboost()`."
        )
    alias = sys.modules["xgboost"] = _Alias()
    # onnxmltools takes XGBoost to be installed only if its C library has this function, which it never calls.
    alias.core._LIB = types.SimpleNamespace(XGBoosterDumpModelEx=None)
    sys.modules.update({f"xgboost.{name}": getattr(alias, name) for name in (*_SUBMODULES, "dask")})


def import_xgboost() -> Any:
    """The real library, for `to_xgboost`."""
    try:
        xgboost = importlib.import_module("xgboost")
    except ImportError as error:
        raise ImportError("`to_xgboost()` needs the xgboost package: pip install xgboost") from error
    if isinstance(xgboost, _Alias):
        raise RuntimeError(
            "`to_xgboost()` cannot reach the real XGBoost after `install_as_xgboost()`. "
            "Libraries now accept the model as it is."
        )
    return xgboost
