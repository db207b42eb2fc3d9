"""A fingerprint changes with whatever changes the machine code, and with nothing else."""

import pytest

from hornbeam.compiler import tasks  # noqa: F401 (registers the lowerings)
from hornbeam.compiler.fingerprint import UnknownValueError, fingerprint
from hornbeam.runtime.discovery import all_tasks

SOURCE = """
from typing import Annotated, Any
import numpy as np
from hornbeam.runtime import vectors
from hornbeam.runtime.kernels import inline, kernel, task
from hornbeam.runtime.structs import Struct

STEP, UNUSED = 1, 5
POINT = np.dtype([("x", np.int32), ("y", np.int32)])

class Job(Struct):
    count: int
    points: Annotated[Any, POINT]

def adding(amount):
    @inline
    def add(value):
        return vectors.maximum(value + STEP, amount) * 2
    return add

helper = adding(7)

@task
def work(job: Job, index: int, worker: int):
    job.count = helper(job.points[0].x)

def message():
    return "wrong"
"""


def fingerprint_of(source, module="hornbeam.sample"):
    namespace = {"__name__": module}
    exec(source, namespace)
    return fingerprint(namespace["work"].function, namespace["work"].job_class)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* 2", "* 3"),
        ("* 2", "* 2.0"),
        ("value + STEP", "value - STEP"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("adding(7)", "adding(8)"),
        ("maximum", "minimum"),
        ("@inline", "@kernel"),
        ("[0].x", "[0].y"),
        ('("y", np.int32)', '("y", np.int64)'),
        ("count: int", "count: float"),
        ("    count: int", "    first: int\n    count: int"),
    ],
)
def test_an_edit_to_the_code_changes_it(old, new):
    assert fingerprint_of(SOURCE.replace(old, new)) != fingerprint_of(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("wrong", "quite wrong"),
        ("= 1, 5", "= 1, 6"),
        ("STEP", "STRIDE"),
        ("import numpy", "\n\n# a comment\nimport numpy"),
        ("    job.count =", '    """A docstring."""\n    job.count ='),
    ],
)
def test_other_edits_do_not(old, new):
    assert old in SOURCE
    assert fingerprint_of(SOURCE.replace(old, new)) == fingerprint_of(SOURCE)


def test_a_users_code_has_none():
    with pytest.raises(UnknownValueError):
        fingerprint_of(SOURCE, module="mine")


def test_every_task_of_the_package_has_its_own():
    every = all_tasks()
    assert len({fingerprint(each.name, each.function, each.job_class) for each in every}) == len(every) > 100
