"""Compiled kernels on disk.

The folder is named by a hash of everything that machine code depends on, so an entry is never stale.
"""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import llvmlite
import numba

from hornbeam.runtime.machine_code import target

KERNEL_PACKAGES = (
    "boosting",
    "data",
    "metrics",
    "objectives",
    "predict",
    "runtime",
    "stores",
    "tree",
    "model",
)
_DIGEST_SIZE = 16


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_DIGEST_SIZE]


def _kernel_sources() -> list[Path]:
    root = Path(__file__).parents[1]
    return sorted(path for package in KERNEL_PACKAGES for path in (root / package).rglob("*.py"))


# Hashed at import, so that a later upgrade cannot mislabel running code.
_SOURCES = _digest(b"\0".join(path.read_bytes() for path in _kernel_sources()))


@functools.cache
def cache_folder() -> Path:
    setting = (sys.version, numba.__version__, llvmlite.__version__, target(), numba.config.BOUNDSCHECK)
    root = os.environ.get("HORNBEAM_CACHE_DIR")
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("hornbeam")
    return Path(root) / _digest(_SOURCES + repr(setting).encode()).hex()


def _path(name: str) -> Path:
    return cache_folder() / _digest(name.encode()).hex()


def read_entry(name: str) -> bytes | None:
    """The entry's content, or None if it is absent or damaged."""
    try:
        stored = _path(name).read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_SIZE:]
    return content if stored[:_DIGEST_SIZE] == _digest(content) else None


def write_entry(name: str, content: bytes) -> None:
    """Store the entry if the folder can be written to."""
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=cache_folder()) as staging:
        draft = Path(staging) / "entry"
        draft.write_bytes(_digest(content) + content)
        draft.replace(_path(name))


@contextlib.contextmanager
def entry_lock(name: str) -> Iterator[None]:
    """Make processes that start together share one compilation. Without a writable folder, do nothing."""
    from filelock import FileLock

    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, NotImplementedError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(_path(name).with_suffix(".lock"), timeout=120))
        yield
