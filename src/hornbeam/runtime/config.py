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
    """Get this thread's global settings.

    Returns
    -------
    dict
        A copy of the settings. `set_config` lists them.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> sorted(xgb.get_config())
    ['nthread', 'use_cuda_async_pool', 'use_rmm', 'verbosity']
    """
    return _current.settings.copy()


def set_config(**new_config: Any) -> None:
    """Change global settings, for this thread.

    Parameters
    ----------
    **new_config : dict
        The settings to change. None leaves one as it is.

        - `verbosity` is 0 (silent), 1 (warnings, the default), 2 (information) or 3 (timings).
        - `nthread` is the number of threads for calls that name none. 0, the default, is every physical core.
        - `use_rmm` and `use_cuda_async_pool` have no effect, since GPU memory is not pooled.
    """
    changes = {name: _checked(name, value) for name, value in new_config.items() if value is not None}
    _current.settings = _current.settings | changes


@contextlib.contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """Change global settings for the length of a `with` block.

    Parameters
    ----------
    **new_config : dict
        The settings to change, as for `set_config`.

    Returns
    -------
    context manager
        It restores all settings when the block ends.

    Examples
    --------
    >>> import hornbeam as xgb
    >>> with xgb.config_context(verbosity=0):
    ...     xgb.get_config()["verbosity"]
    0
    """
    before = _current.settings
    set_config(**new_config)
    try:
        yield
    finally:
        _current.settings = before
