"""Writing a file so that a failure at any moment leaves the previous one intact."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an exception.

    A symbolic link is followed, and an existing file keeps its permissions and, where allowed, its owner.
    """
    path = os.path.expanduser(path)
    try:
        previous = os.stat(path)
    except FileNotFoundError:
        previous = None
    if previous and not stat.S_ISREG(previous.st_mode):
        with open(path, "wb") as stream:  # a pipe or a device has no content to protect
            yield stream
        return
    if previous and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    draft = os.path.join(folder, f".hornbeam-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if previous:
                _copy_access(previous, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.filename == draft:
            error.filename = path
        raise
    _sync_folder(folder)


def write_atomically(path: PathLike, content: bytes | bytearray) -> None:
    with atomic_writer(path) as file:
        file.write(content)


def _copy_access(previous: os.stat_result, path: str) -> None:
    # Only a privileged process can give a file away, and some file systems have neither owners nor modes.
    for owner in (previous.st_uid, -1):
        with contextlib.suppress(OSError, AttributeError):
            os.chown(path, owner, previous.st_gid)
            break
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IMODE(previous.st_mode))


def _sync_folder(folder: str) -> None:
    """Make the renaming survive a power cut, on systems that allow it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
