"""The two kinds of compiled function.

A `@task` is an entry point, `def name(job: SomeStruct, index: int, worker: int) -> None`, that a `Team` runs
without the GIL. It is compiled at first use and cached on disk. A `@kernel` is a helper that tasks and other
kernels call. Neither can allocate, and neither uses fast-math, so results are the same on every machine.
"""

import ctypes
import functools
import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import types
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target

from hornbeam.config import get_config
from hornbeam.runtime import cache
from hornbeam.runtime.spans import widened
from hornbeam.runtime.structs import StructType

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy"}
_ENTRY_POINT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def has_cpu_feature(name: str) -> bool:
    """Whether the compiler's target has an LLVM feature such as `avx512f`."""
    return f"+{name}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _name_variant(function: Any) -> None:
    """Name a function made by a factory after what it closes over: the name keys its machine code."""
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    names = [
        f"{value.__module__}.{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)
        for value in captured
    ]
    if names:
        function.__qualname__ += f"[{','.join(names)}]"


class _Kernel(CPUDispatcher):
    def get_call_template(self, args: Any, keywords: Any) -> Any:
        # Numba would compile a copy for each constant argument and each width of integer.
        return super().get_call_template([widened(types.unliteral(arg)) for arg in args], keywords)


def _helper(function: Function, **options: bool) -> Function:
    _name_variant(function)
    wrapperless = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, _Kernel(function, targetoptions={**_OPTIONS, **wrapperless, **options}))


def kernel(function: Function) -> Function:
    """A helper for tasks, compiled once for each set of argument types. Python cannot call it."""
    return _helper(function)


def inline(function: Function) -> Function:
    """A `kernel` that is always inlined: for formulas and the bodies of hot loops."""
    return _helper(function, forceinline=True)


@functools.cache
def _announce_compilation() -> None:
    if get_config()["verbosity"] > 0:
        print(
            "hornbeam: compiling kernels for this machine. They are cached, so this wait happens once.",
            file=sys.stderr,
        )


class Task:
    """A compiled entry point, made by `@task`."""

    def __init__(self, function: Callable[[Any, int, int], None]) -> None:
        _name_variant(function)
        self.function = function
        self.name = f"{function.__module__}.{function.__qualname__}"
        self.job_class = function.__annotations__[function.__code__.co_varnames[0]]
        self._library: Any = None  # owns the machine code

    @functools.cached_property
    def address(self) -> int:
        """Where the machine code starts. The first use compiles or loads it."""
        with global_compiler_lock:
            if self._library is None:
                is_hashed = self.function.__module__.count(".") > 1 and self.name.startswith("hornbeam.")
                self._symbol, self._library = self._load_or_compile() if is_hashed else self._compile()
            return self._library.get_pointer_to_function(self._symbol)

    @functools.cached_property
    def _entry_point(self) -> Any:
        return _ENTRY_POINT(self.address)

    def __call__(self, job: Any, index: int = 0, worker: int = 0) -> None:
        """Run one index on this thread."""
        self.check_job(job)
        self._entry_point(job.address, index, worker)

    def check_job(self, job: Any) -> None:
        if type(job) is not self.job_class:
            raise TypeError(f"{self.name} takes a {self.job_class.__name__}, not a {type(job).__name__}")

    def _compile(self) -> tuple[str, Any]:
        arguments = (StructType(self.job_class), types.int64, types.int64)
        callback = CFunc(self.function, (arguments, types.void), locals={}, options=dict(_OPTIONS))
        cpu_target.target_context.refresh()
        result = callback._compile_uncached()
        result.library.finalize()
        return result.fndesc.llvm_cfunc_wrapper_name, result.library

    def _load_or_compile(self) -> tuple[str, Any]:
        entry = cache.read_entry(self.name)
        if entry is None:
            _announce_compilation()
            with cache.entry_lock(self.name):
                entry = cache.read_entry(self.name)
                if entry is None:
                    symbol, library = self._compile()
                    cache.write_entry(
                        self.name, pickle.dumps((symbol, library.serialize_using_object_code()))
                    )
                    return symbol, library
        symbol, state = pickle.loads(entry)
        return symbol, cpu_target.target_context.codegen().unserialize_library(state)


def task(function: Callable[[Any, int, int], None]) -> Task:
    return Task(function)
