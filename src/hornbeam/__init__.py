"""Gradient-boosted trees with XGBoost's interface."""

import importlib
from typing import TYPE_CHECKING, Any

from hornbeam import callback, config, core, objective, training
from hornbeam.api import old_pickles
from hornbeam.api.interop import install_as_xgboost
from hornbeam.core import Booster, DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix, build_info
from hornbeam.runtime import version as _version
from hornbeam.runtime.config import config_context, get_config, set_config
from hornbeam.training import cv, train

if TYPE_CHECKING:
    from hornbeam import collective, interpret, onnx, tracker
    from hornbeam.api.plotting import plot_importance, plot_tree, to_graphviz
    from hornbeam.auto import AutoClassifier, AutoRegressor
    from hornbeam.auto.loading import load_estimator
    from hornbeam.estimators.classes import (
        XGBClassifier,
        XGBModel,
        XGBRanker,
        XGBRegressor,
        XGBRFClassifier,
        XGBRFRegressor,
    )
    from hornbeam.importers import import_model
    from hornbeam.report import evaluate, explain, make_report
    from hornbeam.tracker import RabitTracker

__version__ = _version.VERSION

old_pickles.install()

__all__ = [
    "AutoClassifier",
    "AutoRegressor",
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "RabitTracker",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "build_info",
    "callback",
    "collective",
    "config",
    "config_context",
    "core",
    "cv",
    "evaluate",
    "explain",
    "get_config",
    "import_model",
    "install_as_xgboost",
    "interpret",
    "load_estimator",
    "make_report",
    "objective",
    "onnx",
    "plot_importance",
    "plot_tree",
    "set_config",
    "to_graphviz",
    "tracker",
    "train",
    "training",
]

# Imported at first use: scikit-learn alone takes longer to import than all the rest.
_LAZY_MODULES = {
    "auto": ("AutoClassifier", "AutoRegressor"),
    "collective": (),
    "importers": ("import_model",),
    "interpret": (),
    "auto.loading": ("load_estimator",),
    "onnx": (),
    "plotting": ("plot_importance", "plot_tree", "to_graphviz"),
    "report": ("evaluate", "explain", "make_report"),
    "sklearn": tuple(name for name in __all__ if name.startswith("XGB")),
    "tracker": ("RabitTracker",),
}


def __getattr__(name: str) -> Any:
    for module_name, members in _LAZY_MODULES.items():
        if name == module_name or name in members:
            module = importlib.import_module(f"{__name__}.{module_name}")
            globals()[name] = getattr(module, name) if name in members else module
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *(name for name in _LAZY_MODULES if "." not in name)})
