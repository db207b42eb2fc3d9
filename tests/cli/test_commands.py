import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import hornbeam

ROOT = Path(__file__).parents[2]


def run(*arguments, cwd, **environment):
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )


def test_demo_runs_from_a_built_wheel(tmp_path):
    built = run("-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}", cwd=ROOT)
    assert built.returncode == 0, built.stderr
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    assert "hornbeam.cli:main" in next(tmp_path.glob("site/*.dist-info/entry_points.txt")).read_text()

    installed = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in run("-c", "import hornbeam; print(hornbeam.__file__)", **installed).stdout
    demo = run("-m", "hornbeam", "demo", **installed)
    assert demo.returncode == 0, demo.stderr
    assert re.search(r"Trained 100 rounds in [\d.]+ s", demo.stdout)
    assert float(re.search(r"([\d.]+)%", demo.stdout)[1]) > 93


def test_warmup_refuses_a_cache_that_it_cannot_write(tmp_path):
    (tmp_path / "file").touch()
    warmup = run("-m", "hornbeam", "warmup", cwd=tmp_path, HORNBEAM_CACHE_DIR=str(tmp_path / "file"))
    assert warmup.returncode == 1
    assert "HORNBEAM_CACHE_DIR" in warmup.stderr


_LIST_COMPILED_TASKS = """
import gc, json
from hornbeam.cli.commands import app
from hornbeam.runtime.kernels import Task

app(["warmup"], standalone_mode=False)
tasks = [each for each in gc.get_objects() if type(each) is Task]
print(json.dumps([[each.name, "address" in vars(each)] for each in tasks]))
"""


def test_warmup_compiles_every_task_in_the_package(tmp_path):
    warmup = run("-c", _LIST_COMPILED_TASKS, cwd=tmp_path)
    assert warmup.returncode == 0, warmup.stderr
    is_compiled = dict(json.loads(warmup.stdout.splitlines()[-1]))
    assert [name for name in is_compiled if not is_compiled[name]] == []

    # A task inside a factory has no object until the factory is called, so look in the source too.
    package = Path(hornbeam.__file__).parent
    compiled = {re.sub(r"\.\w+\.<locals>", "", name.partition("[")[0]) for name in is_compiled}
    written = {
        ".".join([*path.relative_to(package.parent).with_suffix("").parts, name])
        for path in package.rglob("*.py")
        if "cuda" not in path.relative_to(package).parts[:-1]  # only a machine with a GPU needs these
        for name in re.findall(r"^ *@task\n *def (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
    }
    assert written
    assert written - compiled == set()
