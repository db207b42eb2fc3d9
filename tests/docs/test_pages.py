"""The pages' examples run, and their links lead somewhere."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

import pytest

from hornbeam.runtime.cuda import finding
from tests.benchmarks.tables import write_tables
from tests.docs import examples

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCKS = {page: examples.blocks_of(page) for page in PAGES}
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"][
    "optional-dependencies"
]


def skip_without_an_extra(errors):
    """CI installs the extras, and `quickstart.py test` only one."""
    optional = {re.match(r"\w+", requirement)[0] for extra in EXTRAS.values() for requirement in extra}
    absent = re.search(
        r"(?:No module named '|Not installed: |needs (?=\w+, which is not installed))(\w+)", errors
    )
    if absent and absent[1] in optional:
        pytest.skip(f"needs {absent[1]}")


def simulator_settings():
    try:
        is_real = finding.open_device("cuda").is_real
    except finding.NoDevice:
        is_real = False
    return {} if is_real else {"NUMBA_ENABLE_CUDASIM": "1"}


def run_and_clear_up(command, folder, environment):
    """The status and output. Servers that a failed example leaves are ended with its process group."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            status = process.wait(timeout=900)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        return status, output.read()


@pytest.mark.skipif(os.name != "posix", reason="uses bash and process groups")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCKS[page]], ids=lambda page: str(page.relative_to(ROOT))
)
def test_examples_run(page, tmp_path):
    code = "".join(block.code for block in BLOCKS[page])
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    if "cuda" in code:
        environment |= simulator_settings()
    if "DATA_FOLDER" in code:
        write_tables(tmp_path / "DATA_FOLDER")
        (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    status, output = run_and_clear_up([sys.executable, "-P", examples.__file__, page], tmp_path, environment)
    if status:
        skip_without_an_extra(output)
    assert status == 0, output


@pytest.mark.skipif(os.name != "posix", reason="uses bash")
@pytest.mark.parametrize("block", ["python\nassert 1 == 2", "sh\nfalse\ntrue"])
def test_a_broken_example_is_noticed(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\npass\n```\n\n```{block}\n```\n")
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        examples.run_page(page)


def test_no_example_hides_under_another_language():
    assert {block.language for blocks in BLOCKS.values() for block in blocks} <= {"python", "sh", "text"}


def test_ci_runs_the_lines_that_set_up():
    ci = (ROOT / ".ci/run").read_text(encoding="utf-8")
    scripts = [block.code for blocks in BLOCKS.values() for block in blocks if block.language == "sh"]
    lines = [shlex.split(line, comments=True) for line in examples.SET_UP.findall("".join(scripts))]
    assert lines
    installed = set(re.search(r"pip install .*\[(.*)\]", ci)[1].split(","))
    for words in lines:
        if words[0] == "python":
            assert " ".join(words[:3]) in ci
        elif words[0] == "pip":
            own = re.fullmatch(r"(?:\.|hornbeam)(?:\[(.*)\])?", words[2])
            assert own, f"{words[2]} should be in an extra"
            assert set(re.findall(r"\w+", own[1] or "")) <= installed & EXTRAS.keys()


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
