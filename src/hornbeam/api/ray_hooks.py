"""What `install_as_xgboost` does for Ray Train. Nothing here imports Ray.

Ray's processes import `xgboost` before they run any of the user's code, so only a hook that runs as they
start comes early enough to give them the alias.
"""

import logging
import os
import re
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_is_wanted = False  # in this process, whose children inherit the environment but not the alias


def set_up() -> None:
    """Call this when the alias is installed."""
    global _is_wanted
    _is_wanted = True
    os.environ.setdefault("RAY_RUNTIME_ENV_HOOK", f"{__name__}.{add_setup_hook.__name__}")
    logging.getLogger("ray.train.xgboost.config").addFilter(_hide_secret)


def _hide_secret(record: logging.LogRecord) -> bool:
    """Ray writes the tracker's `worker_args()` to its log file."""
    record.msg = re.sub(r'(?<="dmlc_secret": ")\w+', "hidden", str(record.msg))
    return True


def add_setup_hook(runtime_env: dict[str, Any] | None) -> dict[str, Any] | None:
    """`ray.init` calls this on the driver. A hook of the user's is left in place."""
    hook = f"{__name__}.{install_on_import.__name__}"
    return {"worker_process_setup_hook": hook, **(runtime_env or {})} if _is_wanted else runtime_env


def install_on_import() -> None:
    """Most of a job's processes never need the alias, which takes a second or so to load."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    """The import system's finder and loader for `xgboost`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name == "xgboost" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        sys.modules["hornbeam"].install_as_xgboost()
        return sys.modules["xgboost"]

    def exec_module(self, module: ModuleType) -> None:
        """The alias is complete."""
