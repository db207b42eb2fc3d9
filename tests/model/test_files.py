import os
import signal
import stat
import subprocess
import sys

import pytest

from hornbeam.runtime.files import atomic_writer, write_atomically


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.json"
    path.write_bytes(b"old")
    return path


def test_a_failed_write_leaves_only_the_previous_file(path):
    def write():
        with atomic_writer(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def run_writer(path, code):
    start = "import os, resource, sys\nfrom hornbeam.runtime.files import *\n"
    return subprocess.run([sys.executable, "-c", start + code, path], capture_output=True, text=True)


def test_running_out_of_room_leaves_the_previous_file(path):
    code = "resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); write_atomically(sys.argv[1], bytes(999))"
    assert "File too large" in run_writer(path, code).stderr
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_being_killed_leaves_the_previous_file(path):
    code = "with atomic_writer(sys.argv[1]) as file: file.write(bytes(99999)); os.kill(os.getpid(), 9)"
    assert run_writer(path, code).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"


def test_links_and_permissions_survive(path):
    path.chmod(0o640)
    link = path.with_name("latest.json")
    link.symlink_to(path.name)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_new_file_gets_ordinary_permissions(path):
    write_atomically(path.with_name("new"), b"new")
    assert path.with_name("new").stat().st_mode == path.stat().st_mode


def test_a_pipe_is_written_to_rather_than_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"new")
        assert reader.read() == b"new"


def test_an_error_names_the_file_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.json"):
        write_atomically(tmp_path / "absent" / "model.json", b"")
