"""Pages under Windows' rules, which a mock stands in for."""

from tests import processes

# A mapped file cannot be removed. One opened with O_TEMPORARY goes when its last handle does: with its
# mapping, or with the process. The mock starts first, so its handler at exit runs after hornbeam's.
WINDOWS = """
import atexit, mmap, os, sys, weakref

real_open, real_remove, opened, mapped, temporary = os.open, os.remove, {}, set(), set()
os.O_TEMPORARY = 1 << 30

def open_file(path, flags, *others, **named):
    descriptor = real_open(path, flags & ~os.O_TEMPORARY, *others, **named)
    opened[descriptor] = path
    if flags & os.O_TEMPORARY:
        temporary.add(path)
    return descriptor

def remove(path, **named):
    if path in mapped:
        raise PermissionError(13, "The file is being used by another process", path)
    real_remove(path, **named)

def close(path):
    mapped.discard(path)
    if path in temporary and os.path.exists(path):
        real_remove(path)

class Mapping(mmap.mmap):
    def __init__(self, descriptor, *others, **named):
        if path := opened.get(descriptor):
            mapped.add(path)
            # Weak references are called newest first, so hornbeam's still finds the file mapped.
            weakref.finalize(self, close, path).atexit = False

atexit.register(lambda: list(map(close, list(mapped))))
os.open, os.remove, os.unlink, mmap.mmap = open_file, remove, remove, Mapping
"""


def test_pages_go_although_mapped_files_cannot_be_removed(tmp_path):
    code = """
        import numpy as np
        from hornbeam.data.space import Disk

        disk = Disk(os.path.join(sys.argv[1], "cache"))
        dropped, kept = disk.zeros(100, np.uint8), disk.zeros(100, np.uint8)
        print(len(os.listdir(sys.argv[1])))
        del dropped
        disk.discard()  # which cannot remove the other
        print(len(os.listdir(sys.argv[1])))
    """
    assert processes.run(code, tmp_path, prelude=WINDOWS)[0].split() == ["2", "1"]
    assert not list(tmp_path.iterdir())
