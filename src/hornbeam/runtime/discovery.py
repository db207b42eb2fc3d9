"""Finding every task of the package without running any, which a build for another processor could not do."""

import importlib
from pathlib import Path

from hornbeam.runtime.kernels import Task
from hornbeam.runtime.library import PACKAGE

_DECORATORS = ("@task", "@device_task", "@kernel", "@inline", "@intrinsic")


def kernel_modules() -> list[Path]:
    """The source files that declare compiled functions."""
    return [
        path
        for path in sorted(PACKAGE.rglob("*.py"))
        if any(line.lstrip().startswith(_DECORATORS) for line in path.read_text("utf-8").splitlines())
    ]


def all_tasks() -> list[Task]:
    """In order of name. A factory must make its tasks when its module, or that of a formula, is imported."""
    names = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in kernel_modules()]
    for name in names:
        importlib.import_module(name)
    tasks = [each for each in Task.instances if each.function.__module__ in names]
    return sorted(tasks, key=lambda each: each.name)


def cpu_tasks() -> list[Task]:
    """Those that a library holds."""
    return [each for each in all_tasks() if type(each) is Task]
