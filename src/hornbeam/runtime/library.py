"""Loading the library of kernels that a wheel ships. A checkout has none.

Each level has a shared library and a manifest, which holds the library's checksum, and the size and checksum
of each source file that it was built from. `compiler/build.py` writes both.
"""

import contextlib
import ctypes
import json
import os
import re
import zlib
from pathlib import Path

from hornbeam.runtime.processor import CPU_LEVEL

PACKAGE = Path(__file__).parents[1]
FOLDER = PACKAGE / "runtime" / "compiled"
_INSTALL_SECONDS = 5


def cache_root() -> Path | None:
    """Where kernels that are compiled on demand are kept. None for a user without a home folder."""
    if root := os.environ.get("HORNBEAM_CACHE_DIR"):
        return Path(root).absolute()
    import platformdirs

    with contextlib.suppress(RuntimeError, KeyError):
        root = platformdirs.user_cache_dir("hornbeam")
    return Path(root) if root and os.path.isabs(root) else None


def symbol_of(task_name: str) -> str:
    """A task's name in a form that every linker accepts."""
    return re.sub(r"\W", "_", task_name, flags=re.ASCII) + f"_{zlib.crc32(task_name.encode()):08x}"


def checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def _changed_source(sources: dict[str, list[int]], installed_at: float) -> str | None:
    """A source file that differs from the one that was compiled. Frozen applications have no sources.

    Installers write the manifest last. If every file has its size and dates from just before, none is read.
    """
    found = {}
    for name in sources:
        try:
            found[name] = os.stat(f"{PACKAGE}/{name}")
        except OSError:
            continue
    if all(
        status.st_size == sources[name][0] and 0 <= installed_at - status.st_mtime < _INSTALL_SECONDS
        for name, status in found.items()
    ):
        return None
    return next((name for name in found if checksum(PACKAGE / name) != sources[name][1]), None)


class Library:
    """The tasks that were compiled ahead. Without a usable library there are none, and `path` is None."""

    def __init__(self, folder: Path, level: str) -> None:
        self.path: Path | None = None
        self.why_absent = "this copy of hornbeam has no library of compiled kernels"
        self._handle: ctypes.CDLL
        if not folder.is_dir():
            return
        try:
            self._load(folder / f"{level}.json")
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise ImportError(
                f"hornbeam's library of {level} kernels in {folder} is damaged, or was built for another "
                f"platform: {error}. Install hornbeam again, with pip's --force-reinstall."
            ) from error

    def _load(self, manifest_path: Path) -> None:
        manifest = json.loads(manifest_path.read_bytes())
        if changed := _changed_source(manifest["sources"], manifest_path.stat().st_mtime):
            self.why_absent = f"{changed} has changed since hornbeam's library of kernels was built"
            return
        path = manifest_path.with_name(manifest["library"])
        if checksum(path) != manifest["checksum"]:  # loading a truncated library can crash the process
            raise ValueError(f"{path.name} does not match its checksum")
        self._handle, self.path = ctypes.CDLL(str(path)), path

    def address_of(self, task_name: str) -> int | None:
        function = self.path and getattr(self._handle, symbol_of(task_name), None)
        return ctypes.cast(function, ctypes.c_void_p).value if function else None


# Loaded at import, so that an upgrade under a running process cannot pair its structs with other kernels.
LIBRARY = Library(FOLDER, CPU_LEVEL)
