"""Opening the pickles of version 0.1.0, which name modules and classes that have since moved or changed.

Unpickling imports `hornbeam` before any module inside it. That installs a finder, which Python asks only
about modules that it cannot find elsewhere. The finder answers for the old ones with the table below.

Later pickles need none of this: they name public classes only, and hold bytes in versioned formats.
"""

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hornbeam.data.meta_info import Targets
    from hornbeam.data.schema import Schema
    from hornbeam.dataset import Dataset

_PACKAGE = "hornbeam."


class _Fields:
    """Stands in for an internal class of 0.1.0. It only holds the fields, which the functions below read."""

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[1] if isinstance(state, tuple) else state)  # slots come second in a pair

    def _become(self, current: Any) -> None:
        """Change in place, since the unpickler has already handed this object to its owner."""
        self.__dict__, self.__class__ = dict(vars(current)), type(current)


class _OldTargets(_Fields):
    def __setstate__(self, state: Any) -> None:
        self._become(_targets(state))


class _OldFeatureCategories(_Fields):
    def __setstate__(self, state: Any) -> None:
        from hornbeam.data.schema import FeatureCategories

        self._become(FeatureCategories(_schema(state["_schema"]), state["_export_to_arrow"]))


# For each old module, what its names are now: a module that has the same name, "module:name", or a stand-in.
_OLD_MODULES: dict[str, dict[str, str | type]] = {
    "auto.estimators": dict.fromkeys(("AutoClassifier", "AutoRegressor"), "hornbeam.auto"),
    "booster": {"Booster": "hornbeam.core"},
    "callback": {"_print_line": "hornbeam.collective:communicator_print"},
    "cross_validation": {
        "cv": "hornbeam.training",
        "CVPack": "hornbeam.api.cross_validation",
        "CVResult": "hornbeam.api.cross_validation",
        "_PackedBooster": "hornbeam.api.cross_validation:CVBooster",
    },
    "data.categories": {"Categories": _Fields},
    "data.dataset": {"Dataset": _Fields, "_Bins": _Fields},
    "data.labelling": {"FeatureCategories": _OldFeatureCategories},
    "data.peers": {"Peers": _Fields},
    "data.schema": {"Schema": _Fields},
    "data.space": {"Space": _Fields},
    "data.table": {"DenseTable": _Fields, "SparseTable": _Fields},
    "data.targets": {"Targets": _OldTargets},
    "dask.estimators": {
        f"DaskXGB{kind}": "hornbeam.dask"
        for kind in ("Classifier", "Ranker", "Regressor", "RFClassifier", "RFRegressor")
    },
    "hooks": dict.fromkeys(("CallbackContainer", "TrainingCallback"), "hornbeam.callback"),
    "interop": {"install_as_xgboost": "hornbeam"},
    "iterator": {"DataIter": "hornbeam.core"},
    "loading": {"load_estimator": "hornbeam"},
    "matrix": {"DMatrix": "hornbeam.core"},
    "pacing": {"Deadline": "hornbeam.api.progress", "ProgressLine": "hornbeam.api.progress"},
    "quantile_matrix": dict.fromkeys(("ExtMemQuantileDMatrix", "QuantileDMatrix"), "hornbeam.core"),
    "report.evaluation": dict.fromkeys(("Evaluation", "evaluate"), "hornbeam.report"),
    "report.explanation": dict.fromkeys(("Explanation", "explain"), "hornbeam.report"),
    "report.page": dict.fromkeys(("Report", "make_report"), "hornbeam.report"),
}


def _look_up(old_module: str, name: str) -> Any:
    found = _OLD_MODULES[old_module.removeprefix(_PACKAGE)].get(name)
    if found is None:
        raise AttributeError(f"module {old_module!r} has no attribute {name!r}")
    if isinstance(found, type):
        return found
    module, _, new_name = found.partition(":")
    return getattr(importlib.import_module(module), new_name or name)


class _Finder:
    """The import system's finder and loader for the old modules that no longer have a file."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_old = name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in _OLD_MODULES
        return ModuleSpec(name, self) if is_old else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """None asks for an ordinary, empty module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_look_up, module.__name__)


def install() -> None:
    """Serve the old modules, and give those that are loaded the names that they have lost."""
    finder = _Finder()
    sys.meta_path.append(finder)
    for name in _OLD_MODULES:
        if module := sys.modules.get(_PACKAGE + name):
            finder.exec_module(module)


def _schema(old: Any) -> "Schema":
    from hornbeam.data.categories import Categories
    from hornbeam.data.schema import Schema

    return Schema(
        kinds=old.kinds,
        names=old.names,
        feature_types=old.feature_types,
        categories={
            feature: Categories(each.values, each.dtype, each.declared)
            for feature, each in old.categories.items()
        },
        seen=old.seen,
        offsets=old.offsets,
        missing=old.missing,
    )


def _targets(fields: dict[str, Any]) -> "Targets":
    from hornbeam.data.meta_info import Targets

    return Targets(**{name: value for name, value in fields.items() if name not in ("peers", "communicator")})


def dataset_from(old: Any) -> "Dataset":
    """The dataset of a `DMatrix` that 0.1.0 pickled, from its `_contents`."""
    from hornbeam.data.table import DenseTable, SparseTable
    from hornbeam.dataset import Dataset

    table = old.table
    return Dataset(
        schema=_schema(old.schema),
        table=SparseTable(table.row_starts, table.columns, table.values, table.absent)
        if old.is_sparse
        else DenseTable(table.values),
        targets=_targets(vars(old.targets)),
        feature_weights=old.feature_weights,
        exact=old.exact,
        is_sparse=old.is_sparse,
        may_be_narrow=old.may_be_narrow,
    )
