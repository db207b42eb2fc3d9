"""hornbeam as a wheel installs it, in processes that cannot import Numba.

Where the tests run against a wheel, these use a copy of it. In a checkout they build one.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from hornbeam.runtime.library import LIBRARY, PACKAGE, cache_root
from hornbeam.runtime.processor import CPU_LEVEL, IS_X86, X86_LEVELS
from tests import processes

ROOT = Path(__file__).parents[2]
HAS_NUMBA = importlib.util.find_spec("numba") is not None
WITHOUT_NUMBA = "import sys\nsys.modules['numba'] = sys.modules['llvmlite'] = None\n"
FIT = """
import hashlib, json
booster = fit(5, max_depth=8)
shap = booster.predict(hornbeam.DMatrix(X), pred_contribs=True)
results = booster.save_raw(), booster.inplace_predict(X), shap
print(json.dumps([hashlib.sha256(b"".join(map(bytes, results))).hexdigest(), hornbeam.build_info()]))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder of the installed package."""
    if LIBRARY.path:
        return PACKAGE
    pytest.importorskip("ziglang", reason="building a wheel needs the `wheels` extra")
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"HORNBEAM_CACHE_DIR": str(cache_root())}, check=True)
    (wheel,) = folder.glob("hornbeam-*-py3-none-*.whl")
    assert not wheel.stem.endswith("any")
    shutil.unpack_archive(wheel, folder, "zip")
    return folder / "hornbeam"


@pytest.fixture
def package(built, tmp_path):
    return Path(shutil.copytree(built, tmp_path / "site" / "hornbeam"))


def run(package, code, prelude=WITHOUT_NUMBA + processes.PRELUDE, **environment):
    place = {"cwd": package.parent, "HORNBEAM_CACHE_DIR": package.parents[1] / "cache"}
    return processes.run(code, prelude=prelude, **place | environment)


def error_of(package, code):
    with pytest.raises(AssertionError) as failure:
        run(package, code)
    return str(failure.value)


def test_every_level_gives_the_same_bytes_and_nothing_is_compiled(package):
    levels = [*X86_LEVELS][: [*X86_LEVELS].index(CPU_LEVEL) + 1] if IS_X86 else [CPU_LEVEL]
    digests = {json.loads(processes.run(FIT)[0])[0]}
    for level in levels:
        output, errors = run(package, FIT, HORNBEAM_CPU_LEVEL=level)
        digest, info = json.loads(output)
        digests.add(digest)
        assert (info["cpu_level"], errors) == (level, "")
        assert Path(info["kernel_library"]).is_relative_to(package)
        assert level in Path(info["kernel_library"]).name
    assert len(digests) == 1
    assert not (package.parents[1] / "cache").exists()


def test_every_task_in_the_source_is_in_the_library(package):
    """A task inside a factory has no object until the factory is called, so the source is searched too."""
    code = r"""
        import re
        from hornbeam.runtime.discovery import cpu_tasks
        from hornbeam.runtime.library import PACKAGE

        assert all(each.address for each in cpu_tasks())
        found = {re.sub(r"\.\w+\.<locals>", "", each.name.partition("[")[0]) for each in cpu_tasks()}
        written = {
            ".".join([*path.relative_to(PACKAGE.parent).with_suffix("").parts, name])
            for path in PACKAGE.rglob("*.py")
            for name in re.findall(r"^ *@task\n *def (\w+)", path.read_text("utf-8"), re.MULTILINE)
        }
        assert len(written) > 50 and written <= found, written - found
    """
    run(package, code)


def test_the_demo_and_warmup_run(package):
    command = "import runpy; sys.argv[1:] = [{!r}]; runpy.run_module('hornbeam', run_name='__main__')"
    assert "Trained 100 rounds" in run(package, command.format("demo"))[0]
    assert "Every kernel is compiled" in run(package, command.format("warmup"))[0]


def flip_a_bit(content):
    return content[:5000] + bytes([content[5000] ^ 1]) + content[5001:]


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*hornbeam_*", lambda content: content[: len(content) // 2]),
        ("*hornbeam_*", flip_a_bit),
        ("*hornbeam_*", None),
        ("*.json", lambda content: content[:100]),
        ("*.json", lambda content: b"[]"),
        ("*.json", None),
    ],
)
def test_a_damaged_library_is_reported(package, pattern, damage):
    for path in (package / "runtime" / "compiled").glob(pattern):
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert "is damaged" in error_of(package, "")


def edit_a_kernel(package):
    """The file keeps its size."""
    path = package / "runtime" / "hashing.py"
    path.write_bytes(path.read_bytes().replace(b">>", b"<<", 1))


def test_a_stale_library_is_not_loaded(package):
    edit_a_kernel(package)
    error = error_of(package, "assert hornbeam.build_info()['kernel_library'] is None\nfit()")
    assert "runtime/hashing.py has changed" in error
    assert "pip install 'numba" in error


@pytest.mark.skipif(not HAS_NUMBA, reason="compiles")
def test_with_numba_a_stale_library_is_done_without(package):
    edit_a_kernel(package)
    code = "from hornbeam.runtime import threads\nassert threads._serve.address"
    assert "compiling kernels" in run(package, code, prelude="")[1]


def test_new_dates_and_edits_outside_the_kernels_packages_keep_the_library(package):
    for path in package.rglob("*.py"):
        path.touch()
    with (package / "training.py").open("a") as file:
        file.write("# a note\n")
    run(package, "fit()")


OWN_TASK = """
from hornbeam.runtime.kernels import task
from hornbeam.runtime.structs import Struct

class Count(Struct):
    value: int = 20

@task
def double(job: Count, index: int, worker: int):
    job.value *= 2

double(job := Count())
assert job.value == 40 and hornbeam.build_info()["kernel_library"]
"""


def test_a_users_task_asks_for_numba(package):
    assert "__main__.double must be compiled" in error_of(package, OWN_TASK)


@pytest.mark.skipif(not HAS_NUMBA, reason="compiles")
def test_with_numba_a_users_task_runs_beside_the_library(package):
    run(package, OWN_TASK + "fit()", prelude=processes.PRELUDE)


def test_the_slim_distribution_follows_the_full_one():
    full, slim = (
        tomllib.loads((each / "pyproject.toml").read_text("utf-8")) for each in (ROOT, ROOT / "slim")
    )
    assert slim["build-system"] == full["build-system"]
    assert set(slim["project"]["dependencies"]) <= set(full["project"]["dependencies"])
    for_building = slim["project"]["dependencies"] + full["project"]["optional-dependencies"]["wheels"]
    assert {each for each in for_building if "tzdata" not in each} == set(full["build-system"]["requires"])
