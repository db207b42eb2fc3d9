"""The compile cache, and living beside other users of Numba. Two small tasks stand for all."""

import os

import pytest

from hornbeam.runtime import cache
from tests.processes import finish, linux_only, run, start

COMPILE = """
from hornbeam.runtime import threads
from hornbeam.runtime import machine_code

assemble = machine_code.assemble
machine_code.assemble = lambda module: print("compiled") or assemble(module)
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


def test_arm_code_has_no_sve(monkeypatch):
    import llvmlite.binding as llvm

    from hornbeam.runtime import machine_code

    graviton = ("aarch64-unknown-linux-gnu", "neoverse-v2", "+neon,+sve,+sve2,+lse")
    monkeypatch.setattr(
        type(machine_code.cpu_target.target_context.codegen()), "magic_tuple", lambda _: graviton
    )
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    compress = """
        declare <4 x i32> @llvm.experimental.vector.compress.v4i32(<4 x i32>, <4 x i1>, <4 x i32>)
        define <4 x i32> @f(<4 x i32> %values, <4 x i1> %mask) {
          %packed = call <4 x i32> @llvm.experimental.vector.compress.v4i32(
            <4 x i32> %values, <4 x i1> %mask, <4 x i32> undef)
          ret <4 x i32> %packed
        }"""

    def assembly(triple, processor, features):
        machine = llvm.Target.from_triple(triple).create_target_machine(processor, features)
        return machine.emit_assembly(llvm.parse_assembly(compress))

    assert "compact" in assembly(*graviton)
    assert "compact" not in assembly(*machine_code.target())
