"""Keeping `fork` safe. A lock that another thread holds at that moment would stay held in the child."""

import functools
import os
from typing import TYPE_CHECKING, Any

from numba.core.compiler_lock import global_compiler_lock

# Held while compiling or setting up the process. A fork waits for it, and so never copies half-done work.
setup_lock = global_compiler_lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=setup_lock.acquire, after_in_parent=setup_lock.release, after_in_child=setup_lock.release
    )


if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Without the lock that Python 3.11 shares between all instances."""

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
