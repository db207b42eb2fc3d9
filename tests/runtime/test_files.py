"""Saving over a file that cannot be replaced: one that is open on Windows, or mounted into a container."""

import errno
import os

import pytest

from hornbeam.runtime.files import write_atomically


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").write_bytes(b"the old content")
    return tmp_path / "model"


def refuse_replacing(monkeypatch, path, code, times=1000):
    refusals, replace = iter(range(times)), os.replace

    def refusing(source, target):
        if os.path.basename(target) == path.name and next(refusals, None) is not None:
            raise OSError(code, os.strerror(code), source)
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)


def test_a_file_that_this_process_has_open_is_saved_over(path):
    with path.open("rb"):
        write_atomically(path, b"new")
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize("code", [errno.EACCES, errno.EBUSY])
def test_a_file_that_cannot_be_replaced_is_overwritten(path, monkeypatch, code):
    refuse_replacing(monkeypatch, path, code)
    write_atomically(path, b"new")
    assert path.read_bytes() == b"new"
    assert list(path.parent.iterdir()) == [path]


def test_a_file_that_is_open_for_a_moment_is_still_replaced(path, monkeypatch):
    before = path.stat().st_ino
    refuse_replacing(monkeypatch, path, errno.EACCES, times=2)
    write_atomically(path, b"new")
    assert path.read_bytes() == b"new"
    assert path.stat().st_ino != before


def test_other_errors_leave_the_old_file(path, monkeypatch):
    refuse_replacing(monkeypatch, path, errno.EIO)
    with pytest.raises(OSError, match="model"):
        write_atomically(path, b"new")
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"the old content"]


def test_a_failure_while_overwriting_keeps_the_new_content(path, monkeypatch):
    def fail_for_the_target(descriptor):
        if os.fstat(descriptor).st_ino == path.stat().st_ino:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    refuse_replacing(monkeypatch, path, errno.EACCES)
    monkeypatch.setattr(os, "fsync", fail_for_the_target)
    with pytest.raises(OSError, match="Its new content is in"):
        write_atomically(path, b"new")
    assert [each.read_bytes() for each in path.parent.glob("*.complete")] == [b"new"]
