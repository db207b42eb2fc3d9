"""Runs the examples of one page in the current folder: `python examples.py PAGE`.

Python blocks share one namespace, as a notebook's cells do, and each shell block gets a `bash -e`.
"""

import re
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

_FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)
# These set up an environment or run the tests, so a test cannot run them. `.ci/run` does.
SET_UP = re.compile(r"^(?:python quickstart\.py \w+|pip install [^#\n]*|\.ci/run\b).*", re.MULTILINE)
_BENCHMARK = re.compile(r"\bpython -m benchmarks [^#\n]*")
_AS_A_TRIAL = " --scale=0.001 --repeats=1 --rest=0 --threads=1 "


class Block(NamedTuple):
    language: str
    code: str
    lines_above: int


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(found[1], textwrap.dedent(found[2]), text.count("\n", 0, found.start(2)))
        for found in _FENCE.finditer(text)
    ]


def run_page(page):
    namespace = {"__name__": "__main__"}
    for language, code, lines_above in blocks_of(page):
        if language == "python":  # padded, so that a traceback shows the page's own lines
            exec(compile("\n" * lines_above + code, page, "exec"), namespace)
        elif language == "sh":
            script = _BENCHMARK.sub(rf"\g<0>{_AS_A_TRIAL}", SET_UP.sub("", code))
            subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], check=True)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
