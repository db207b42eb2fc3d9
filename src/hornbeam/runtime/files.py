"""Writing a file so that a failure at any moment leaves the previous one intact."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_RETRY_SECONDS = (0.001, 0.004, 0.02, 0.1)


@contextlib.contextmanager
def atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an exception.

    A symbolic link is followed, and an existing file keeps its permissions and, where allowed, its owner.
    A file that the system will not let be replaced is overwritten, once the new content is complete.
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
        if not _replace(draft, target):
            _overwrite(draft, target)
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


def _replace(draft: str, target: str) -> bool:
    """False for a file that is mounted on its own, as in a container, or that stays open on Windows."""
    for seconds in (*_RETRY_SECONDS, 0):
        try:
            os.replace(draft, target)
            return True
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY):
                raise
        time.sleep(seconds)  # a reader or a virus scanner usually lets go soon
    return False


def _overwrite(draft: str, target: str) -> None:
    """This is not atomic, so the new content stays beside the target until it has all been written."""
    spare = f"{draft}.complete"
    with open(target, "r+b") as file:
        os.replace(draft, spare)
        try:
            file.truncate()
            with open(spare, "rb") as source:
                file.writelines(iter(lambda: source.read(1 << 20), b""))
            file.flush()
            os.fsync(file.fileno())
        except BaseException as error:
            error.add_note(f"{target} is incomplete. Its new content is in {spare}.")
            raise
    os.unlink(spare)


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
