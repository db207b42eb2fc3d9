"""The compile cache, and living beside other users of Numba. Two small tasks stand for all."""

import os

import pytest

from hornbeam.compiler import cache
from tests.processes import finish, linux_only, run, start

COMPILE = """
from hornbeam.runtime import threads
from hornbeam.compiler import machine_code

assemble = machine_code.assemble
machine_code.assemble = lambda *arguments: print("compiled") or assemble(*arguments)
assert threads._serve.address and threads._hand_out.address
"""


@linux_only
def test_eight_processes_share_one_compilation(tmp_path):
    processes = [start(COMPILE, prelude="", HORNBEAM_CACHE_DIR=tmp_path) for _ in range(8)]
    assert "".join(finish(process)[0] for process in processes).count("compiled") == 2


@linux_only
def test_without_a_home_folder_nothing_is_written(tmp_path):
    unknown_user = "import pwd\npwd.getpwuid = {}.__getitem__\n"
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "HORNBEAM_CACHE_DIR"])
    output, errors = run(COMPILE, prelude=unknown_user, cwd=tmp_path, **nowhere)
    assert output.count("compiled") == 2
    assert "set HORNBEAM_CACHE_DIR" in errors
    assert not list(tmp_path.iterdir())


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HORNBEAM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "cache_folder", cache.cache_folder.__wrapped__)
    return tmp_path / "cache"


def test_a_cache_that_cannot_be_written_is_done_without(root):
    root.write_text("not a folder")
    with cache.entry_lock("task"):
        cache.write_entry("task", b"code")
    assert cache.read_entry("task") is None
    assert not cache.make_folder()


def test_a_damaged_entry_is_not_loaded(root):
    with cache.entry_lock("task"):
        cache.write_entry("task", b"code")
    assert cache.read_entry("task") == b"code"
    for path in cache.cache_folder().iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert cache.read_entry("task") is None


def test_only_the_folders_used_last_are_kept(root):
    old, foreign = (
        [root / f"kernels-{age:032x}" for age in range(40)],
        [root / ("0" * 32), root / "kernels-mine"],
    )
    for age, folder in enumerate(old + foreign):
        folder.mkdir(parents=True)
        os.utime(folder, (1000 - age, 1000 - age))
    assert cache.make_folder()
    assert set(root.iterdir()) == {cache.cache_folder(), *old[: cache.KEPT_FOLDERS - 1], *foreign}


@pytest.mark.parametrize("is_disabled", [0, 1])
def test_the_users_own_numba_functions_are_unaffected(is_disabled, tmp_path):
    code = """
        import numba
        from hornbeam.binning.binned import COLUMN, Codes
        from hornbeam.runtime.kernels import task

        def own(x):
            x[1:3] = len(x)
            return abs(x[-1]) + int(x[1]) + max(divmod(7, 2))

        @task
        def count(job: Codes, index: int, worker: int):
            job.n_rows = int(float(abs(divmod(len(job.data), 2)[0])))

        job = Codes(n_rows=0, columns=np.zeros(0, COLUMN), data=np.zeros(8, np.uint8))
        for _ in range(2):
            jitted = numba.njit(own, fastmath=True)
            assert jitted(np.ones(4)) == 8
            assert (jitted is own) == bool(int(sys.argv[1]))
            count(job)
            assert job.n_rows == 4
    """
    run(code, is_disabled, NUMBA_DISABLE_JIT=is_disabled, HORNBEAM_CACHE_DIR=tmp_path)


def test_a_failed_bounds_check_is_reported_by_new_and_by_cached_code(tmp_path):
    code = """
        from hornbeam.runtime.cuda.device import _Copy, _copy_piece
        _copy_piece(_Copy(source=np.zeros(9, np.uint8), target=np.zeros(3, np.uint8)))
    """
    for is_new in (True, False):
        _, errors = run(code, NUMBA_BOUNDSCHECK=1, HORNBEAM_CACHE_DIR=tmp_path)
        assert "IndexError: span index out of range" in errors
        assert ("compiling kernels" in errors) == is_new


def test_kernels_compile_once_and_survive_a_damaged_or_unusable_cache(tmp_path):
    def compiles(folder):
        return run(COMPILE, prelude="", HORNBEAM_CACHE_DIR=folder)[1].count("compiling kernels")

    assert [compiles(tmp_path), compiles(tmp_path)] == [1, 0]
    for entry in tmp_path.glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert [compiles(tmp_path), compiles(tmp_path)] == [1, 0]
    (tmp_path / "file").touch()
    assert compiles(tmp_path / "file" / "below") == 1
