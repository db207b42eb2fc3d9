"""Running a scenario in a process of its own."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and /proc")
needs_numba = pytest.mark.skipif(not importlib.util.find_spec("numba"), reason="compiles a task")

PRELUDE = '''
import os, signal, sys, threading, time
import numpy as np
import hornbeam

rng = np.random.default_rng(0)
X = rng.normal(size=(6000, 5)).astype(np.float32)
y = X[:, 0] + rng.normal(size=6000)

def fit(rounds=2, nthread=2, **params):
    return hornbeam.train({"nthread": nthread, **params}, hornbeam.DMatrix(X, y), rounds)

def status(name):
    """A count, or a size in MB."""
    line = next(line for line in open("/proc/self/status") if line.startswith(name))
    return int(line.split()[1]) / (1024 if "kB" in line else 1)
'''


def start(code, *arguments, prelude=PRELUDE, cwd=None, **environment):
    """An environment variable that is None is removed."""
    environment = {
        name: str(value) for name, value in {**os.environ, **environment}.items() if value is not None
    }
    command = [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finish(process):
    """The output and the errors of a process that must succeed."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors


def run(code, *arguments, **options):
    return finish(start(code, *arguments, **options))
