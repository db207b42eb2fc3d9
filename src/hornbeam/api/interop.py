"""Working with libraries that were written for XGBoost."""

import importlib
import importlib.machinery
import itertools
import math
import sys
import traceback
import types
from dataclasses import replace
from typing import Any

from hornbeam.api import ray_hooks
from hornbeam.model import conversion, formats
from hornbeam.model.model import Model

XGBOOST_VERSION = "3.4.1"
_SUBMODULES = (
    "callback",
    "collective",
    "config",
    "core",
    "interpret",
    "objective",
    "plotting",
    "sklearn",
    "tracker",
    "training",
)
_WITHIN_SPARK = ("estimator", "summary")  # a pipeline that XGBoost saved names the first
_SCORING_LIBRARIES = ("onnxmltools", "shap", "treelite")


class _Alias(types.ModuleType):
    """Hornbeam's top level under XGBoost's name and version number, which its clients parse."""

    allows_lossy = False

    def __init__(self) -> None:
        super().__init__("xgboost", "Hornbeam, standing in for XGBoost.")
        package = importlib.import_module("hornbeam")
        vars(self).update({name: getattr(package, name) for name in package.__all__})
        vars(self).update({name: importlib.import_module(f"hornbeam.{name}") for name in _SUBMODULES})
        self.dask, self.spark = _LazyAlias("xgboost.dask"), _LazyAlias("xgboost.spark")
        vars(self.spark).update({name: _LazyAlias(f"xgboost.spark.{name}") for name in _WITHIN_SPARK})
        self.__all__ = list(package.__all__)
        self.__version__ = XGBOOST_VERSION
        self.__file__ = package.__file__
        self.__path__ = []  # so that `import xgboost.federated` fails rather than finding the real one
        self.__spec__ = importlib.machinery.ModuleSpec("xgboost", None, is_package=True)

    def __reduce__(self) -> Any:
        """A function that uses `xgboost` may be sent to another process, which then gets the alias too."""
        return _installed_alias, (self.allows_lossy,)


def _installed_alias(allow_lossy: bool) -> types.ModuleType:
    install_as_xgboost(allow_lossy=allow_lossy)
    return sys.modules["xgboost"]


class _LazyAlias(types.ModuleType):
    """`hornbeam.dask` or `hornbeam.spark`, imported at first use: each is slow to load, or absent."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(name)
        return getattr(importlib.import_module(f"hornbeam.{self.__name__.split('.')[1]}"), name)


def install_as_xgboost(*, allow_lossy: bool = False) -> None:
    """Make `import xgboost` give hornbeam for the rest of this process.

    Libraries that recognise a model by its XGBoost class, such as shap, Optuna, MLflow, Treelite and
    onnxmltools, then accept hornbeam's. Call it before anything imports `xgboost`. A spawned worker must
    make the call itself, except under Ray, whose workers do so if `ray.init` comes after this call.

    Parameters
    ----------
    allow_lossy : bool, default=False
        Let onnxmltools, Treelite and shap read a model that they would score differently, as
        `to_xgboost(allow_lossy=True)` does. A later call can turn this on, but not off.

    Raises
    ------
    RuntimeError
        If the real XGBoost has already been imported.

    Examples
    --------
    >>> import hornbeam
    >>> hornbeam.install_as_xgboost()  # doctest: +SKIP
    >>> import xgboost  # doctest: +SKIP
    >>> xgboost.XGBRegressor is hornbeam.XGBRegressor  # doctest: +SKIP
    True
    """
    alias = sys.modules.get("xgboost")
    if alias is None:
        alias = sys.modules["xgboost"] = _Alias()
        # onnxmltools takes XGBoost to be installed only if its C library has this, which it never calls.
        alias.core._LIB = types.SimpleNamespace(XGBoosterDumpModelEx=None)
        ray_hooks.set_up()
        sys.modules.update(
            {f"xgboost.{name}": getattr(alias, name) for name in (*_SUBMODULES, "dask", "spark")}
        )
        sys.modules.update({f"xgboost.spark.{name}": getattr(alias.spark, name) for name in _WITHIN_SPARK})
    elif not isinstance(alias, _Alias):
        raise RuntimeError(
            "xgboost has already been imported, and the modules that hold it would go on using it. "
            "Call `hornbeam.install_as_xgboost()` first, or convert models with `to_xgboost()`."
        )
    alias.allows_lossy |= allow_lossy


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


def bytes_for_xgboost(model: Model, allow_lossy: bool = False, missing: float = math.nan) -> bytearray:
    """What `to_xgboost` loads into the real library. `missing` is the marker that the result will apply."""
    if not allow_lossy:
        conversion.check_convertible(model, "pass `allow_lossy=True` to convert it regardless")
    conversion.warn_of_missing_values(model, missing)
    return formats.to_bytes(conversion.convert(model))


def model_for_caller(model: Model) -> Model:
    """The model for `get_dump` or `save_raw`, converted if the caller is a library that will score it.

    Those libraries ask in the same way as a user who wants the exact model, so only the stack tells them
    apart.
    """
    caller, library = sys._getframe(1), "hornbeam"
    while caller.f_back is not None and library == "hornbeam":
        caller = caller.f_back
        library = _package_of(caller)
    if library not in _SCORING_LIBRARIES:
        return model
    frames = (frame for frame, _ in traceback.walk_stack(caller.f_back or caller))
    # Without background data, shap takes its values from `Booster.predict`, and those are exact.
    within_shap = itertools.takewhile(lambda frame: _package_of(frame) == "shap", frames)
    if library != "shap" or any(frame.f_locals.get("data") is not None for frame in within_shap):
        if not getattr(sys.modules.get("xgboost"), "allows_lossy", False):
            exact = "export it exactly with `to_onnx()`, or " if library == "onnxmltools" else ""
            cure = f"{exact}call `install_as_xgboost(allow_lossy=True)` to go on"
            conversion.check_convertible(model, cure)
        conversion.warn_of_missing_values(model)
    model = conversion.convert(model)
    if feature_types := model.schema.feature_types:  # ONNX's converter needs a threshold in every split
        as_numbers = tuple("int" if each == "i" else each for each in feature_types)
        model = replace(model, schema=replace(model.schema, feature_types=as_numbers))
    return model


def _package_of(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def real_xgboost_hint(value: object) -> str:
    """A sentence for the error about `value`, if its class derives from one of the real XGBoost's."""
    if all(str(each.__module__).partition(".")[0] != "xgboost" for each in type(value).__mro__):
        return ""
    return (
        f" This {type(value).__name__} is built on the real XGBoost. Call `hornbeam.install_as_xgboost()` "
        "before anything imports xgboost, so that other libraries use hornbeam's classes."
    )
