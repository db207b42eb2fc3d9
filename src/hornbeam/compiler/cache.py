"""Compiled kernels on disk.

A folder is named by the compiler, and an entry by its task's fingerprint and target, so none is ever stale.
Only the folders used most recently are kept.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import llvmlite
import numba

from hornbeam.runtime.library import cache_root

_MAKES_NO_CODE = ("__init__", "build", "cache", "fingerprint", "simulator")
KEPT_FOLDERS = 16
_DIGEST_SIZE = 16
_FOLDER_PREFIX = "kernels-"
_LOCK_SECONDS = 60  # after which its holder is taken to be stuck


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_DIGEST_SIZE]


# Hashed at import, so that a later upgrade cannot mislabel running code.
_SOURCES = _digest(
    b"\0".join(
        path.read_bytes()
        for path in sorted(Path(__file__).parent.glob("*.py"))
        if path.stem not in _MAKES_NO_CODE
    )
)


@functools.cache
def cache_folder() -> Path | None:
    """None for a user without a home folder."""
    setting = (sys.version, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK)
    if (root := cache_root()) is None:
        return None
    folder = root / (_FOLDER_PREFIX + _digest(_SOURCES + repr(setting).encode()).hex())
    with contextlib.suppress(OSError):
        os.utime(folder)
    return folder


def make_folder() -> bool:
    """Create the folder, in place of those longest unused, and say whether it can be written to."""
    folder = cache_folder()
    if folder is None:
        return False
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True)
        folders = folder.parent.glob(_FOLDER_PREFIX + "[0-9a-f]" * 2 * _DIGEST_SIZE)
        for stale in sorted(folders, key=os.path.getmtime)[:-KEPT_FOLDERS]:
            shutil.rmtree(stale, ignore_errors=True)
    return os.access(folder, os.W_OK)


def _path(name: str) -> Path:
    folder = cache_folder()
    if folder is None:
        raise FileNotFoundError(name)
    return folder / _digest(name.encode()).hex()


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
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=_path(name).parent) as staging:
        draft = Path(staging) / "entry"
        draft.write_bytes(_digest(content) + content)
        draft.replace(_path(name))


def _wait_for_lock(file: IO[bytes]) -> None:
    """Not by `filelock`, whose own preparation for a fork can deadlock with the wait for a compilation."""
    import fcntl

    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)


@contextlib.contextmanager
def entry_lock(name: str) -> Iterator[None]:
    """Make processes that start together share one compilation. Where locks fail, each does its own."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, ImportError):
            if make_folder():
                _wait_for_lock(held.enter_context(_path(name).with_suffix(".lock").open("ab")))
        yield
