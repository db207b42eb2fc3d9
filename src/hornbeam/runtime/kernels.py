"""Declaring compiled functions.

A `@task` is an entry point, `def name(job: SomeStruct, index: int, worker: int) -> None`, that runs without
the GIL. A wheel ships its machine code, and a checkout compiles it at first use. A `@kernel` is a helper that
tasks and other kernels call. An `@intrinsic` is a primitive, whose code `compiler/` generates. None of them
allocates or uses fast-math, so results are the same on every machine.
"""

import contextlib
import ctypes
import functools
import time
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, ClassVar, TypeVar, cast

from hornbeam.runtime.forking import cached_property, setup_lock
from hornbeam.runtime.library import LIBRARY
from hornbeam.runtime.optional import needs

Function = TypeVar("Function", bound=Callable[..., Any])
TaskFunction = Callable[[Any, int, int], None]

_ENTRY_POINT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def _name_variant(function: Any) -> None:
    """Name a function made by a factory after what it closes over, to tell it from the factory's others."""
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    names = [
        f"{value.__module__}.{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)
        for value in captured
    ]
    if names:
        function.__qualname__ += f"[{','.join(names)}]"


class _CompiledOnly:
    def __init__(self, function: Callable[..., Any]) -> None:
        _name_variant(function)
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.function.__qualname__} can only be called from a task or a kernel")


class Intrinsic(_CompiledOnly):
    """A primitive, made by `@intrinsic`."""


class Kernel(_CompiledOnly):
    """A helper, made by `@kernel` or `@inline`."""

    def __init__(self, function: Callable[..., Any], always_inline: bool) -> None:
        super().__init__(function)
        self.always_inline = always_inline


def intrinsic(declaration: Callable[..., Any]) -> Intrinsic:
    """Declare a primitive by its signature and docstring. A function under `@lowers` generates its code."""
    return Intrinsic(declaration)


def kernel(function: Function) -> Function:
    """A helper for tasks, compiled once for each set of argument types. Python cannot call it."""
    return cast(Function, Kernel(function, always_inline=False))


def inline(function: Function) -> Function:
    """A `kernel` that is always inlined: for formulas and the bodies of hot loops."""
    return cast(Function, Kernel(function, always_inline=True))


@contextlib.contextmanager
def compiling(purpose: str) -> Iterator[ModuleType]:
    """The compiler, for one thread at a time. If Numba is missing, the error starts with `purpose`."""
    with setup_lock:
        started = time.perf_counter()
        with needs(purpose):
            from hornbeam.compiler import tasks
        yield tasks
        Task.seconds_compiling += time.perf_counter() - started


class Task:
    """A compiled entry point, made by `@task`."""

    seconds_compiling = 0.0  # in this process, over all tasks
    instances: ClassVar[weakref.WeakSet["Task"]] = weakref.WeakSet()  # how the build finds them

    def __init__(self, function: TaskFunction) -> None:
        _name_variant(function)
        self.function = function
        self.name = f"{function.__module__}.{function.__qualname__}"
        self.job_class = function.__annotations__[function.__code__.co_varnames[0]]
        Task.instances.add(self)

    @cached_property
    def address(self) -> int:
        """Where the machine code starts. The first use finds it in the library, or else compiles it."""
        if address := LIBRARY.address_of(self.name):
            return address
        reason = "it is not one of hornbeam's own" if LIBRARY.path else LIBRARY.why_absent
        with compiling(f"The task {self.name} must be compiled, because {reason}. That") as compiler:
            if "address" not in vars(self):  # another thread may have been first
                vars(self)["address"] = compiler.load(self)
            return vars(self)["address"]

    @cached_property
    def _entry_point(self) -> Any:
        return _ENTRY_POINT(self.address)

    def __call__(self, job: Any, index: int = 0, worker: int = 0) -> None:
        """Run one index on this thread."""
        self.check_job(job)
        self._entry_point(job.address, index, worker)

    def bound_to(self, job: Any) -> Callable[[], None]:
        """The quickest way to run index 0 again and again. The caller must keep `job` alive."""
        self.check_job(job)
        arguments = map(ctypes.c_void_p.from_param, (job.address, 0, 0))  # converted once, not at each call
        return functools.partial(ctypes.CFUNCTYPE(None)(self.address), *arguments)

    def check_job(self, job: Any) -> None:
        if type(job) is not self.job_class:
            raise TypeError(f"{self.name} takes a {self.job_class.__name__}, not a {type(job).__name__}")

    def llvm_module(self) -> Any:
        """The optimised IR."""
        with compiling("Showing a task's IR") as compiler:
            return compiler.optimised_module(self)


def task(function: TaskFunction) -> Task:
    return Task(function)
