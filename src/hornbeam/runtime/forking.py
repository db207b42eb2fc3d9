"""Keeping `fork` safe. A lock that another thread holds at that moment would stay held in the child."""

import functools
import logging  # noqa: F401
import os
import threading
from typing import TYPE_CHECKING, Any

# Held while compiling or setting up the process. A fork waits for it, and so never copies half-done work.
# The compiler logs, so a fork must take this lock before that of `logging`: the later hook runs first.
setup_lock = threading.RLock()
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
