"""The compiler's interface: each form of a task's code, from the cache where possible."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba import config

from hornbeam.compiler import cache, machine_code
from hornbeam.compiler.fingerprint import UnknownValueError, fingerprint
from hornbeam.compiler.machine_code import THIS_PROCESS, Target
from hornbeam.compiler.ptx import compile_ptx
from hornbeam.runtime.config import get_config
from hornbeam.runtime.cuda.tasks import DeviceTask
from hornbeam.runtime.kernels import Task
from hornbeam.runtime.library import symbol_of

for _module in ("blocks", "cuda", "intrinsics", "lookups", "maths", "scatter"):
    importlib.import_module(f"hornbeam.compiler.{_module}")  # which registers its lowerings


@functools.cache
def _announce_compilation() -> None:
    if get_config()["verbosity"] > 0:
        outlook = (
            "They are cached, so this wait happens once."
            if cache.make_folder()
            else "To cache them, set HORNBEAM_CACHE_DIR to a writable folder."
        )
        print(f"hornbeam: compiling kernels for this machine. {outlook}", file=sys.stderr)


@functools.lru_cache(maxsize=1)
def _fingerprint(work: Task) -> str | None:
    """None for a task with a user's code in it."""
    try:
        return fingerprint(work.name, work.function, work.job_class)
    except UnknownValueError:
        return None


def _cached(work: Task, form: str, make: Callable[[], bytes]) -> bytes:
    if _fingerprint(work) is None:
        return make()
    name = f"{_fingerprint(work)} as {form}"
    content = cache.read_entry(name)
    if content is None:
        _announce_compilation()
        with cache.entry_lock(name):
            content = cache.read_entry(name)
            if content is None:
                content = make()
                cache.write_entry(name, content)
    return content


def optimised_module(work: Task, target: Target = THIS_PROCESS) -> Any:
    """Lowering is slow, so its result is cached too. Other systems, and often other levels, share it."""
    reports_errors = bool(config.BOUNDSCHECK) or _fingerprint(work) is None
    bitcode = _cached(work, "IR", lambda: machine_code.entry_module(work, reports_errors).as_bitcode())
    return machine_code.optimise(llvm.parse_bitcode(bitcode), symbol_of(work.name), target)


def object_file(work: Task, target: Target) -> bytes:
    return _cached(work, repr(target), lambda: machine_code.assemble(optimised_module(work, target), target))


def load(work: Task) -> int:
    """Compile the task into this process, and return its address."""
    return machine_code.link(object_file(work, THIS_PROCESS), symbol_of(work.name))


def ptx_of(work: DeviceTask) -> bytes:
    return _cached(work, f"PTX {work.threads, work.shared_bytes, work.resident}", lambda: compile_ptx(work))
