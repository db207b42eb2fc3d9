"""Settings that apply to every call. As in XGBoost, each thread has its own."""

import contextlib
import operator
import threading
from collections.abc import Iterator
from typing import Any

from hornbeam.errors import XGBoostError

_DEFAULTS: dict[str, Any] = {"nthread": 0, "use_cuda_async_pool": False, "use_rmm": False, "verbosity": 1}


class _Current(threading.local):
    settings = _DEFAULTS  # replaced, never modified


_current = _Current()


def _checked(name: str, value: Any) -> Any:
    if name not in _DEFAULTS:
        raise XGBoostError(f"Unknown global parameters: {{ {name} }}. There are {', '.join(_DEFAULTS)}.")
    if isinstance(_DEFAULTS[name], bool) and isinstance(value, str):
        value = {"true": 1, "false": 0}.get(value.lower(), value)
    try:
        number = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        raise XGBoostError(f"Invalid value {value!r} for {name}: expected an integer.") from None
    if name == "verbosity" and not 0 <= number <= 3:
        raise XGBoostError(f"Invalid value {value!r} for verbosity: it exceeds the bound [0, 3].")
    return type(_DEFAULTS[name])(number)


def get_config() -> dict[str, Any]:
    """A copy of the current settings."""
    return _current.settings.copy()


def set_config(**new_config: Any) -> None:
    """Change settings. None leaves one as it is.

    `verbosity` is 0 (silent), 1 (warnings), 2 (information) or 3 (timings), and `nthread` is the thread count
    of calls that name none. `use_rmm` and `use_cuda_async_pool` have no effect: GPU memory is not pooled.
    """
    changes = {name: _checked(name, value) for name, value in new_config.items() if value is not None}
    _current.settings = _current.settings | changes


@contextlib.contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """`set_config` for the length of a `with` block."""
    before = _current.settings
    set_config(**new_config)
    try:
        yield
    finally:
        _current.settings = before
