"""The two kinds of compiled function.

A `@task` is an entry point, `def name(job: SomeStruct, index: int, worker: int) -> None`, that runs
without the GIL. It is compiled at first use and cached on disk. A `@kernel` is a helper that tasks and other
kernels call. Neither can allocate, and neither uses fast-math, so results are the same on every machine.
"""

import ctypes
import functools
import hashlib
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate

from hornbeam.runtime import cache, machine_code
from hornbeam.runtime.config import get_config
from hornbeam.runtime.fingerprint import UnknownValueError, fingerprint
from hornbeam.runtime.forking import cached_property, setup_lock
from hornbeam.runtime.spans import widened
from hornbeam.runtime.structs import StructType

Function = TypeVar("Function", bound=Callable[..., Any])

_ENTRY_POINT = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def _name_variant(function: Any) -> None:
    """Name a function made by a factory after what it closes over: the name keys its machine code."""
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    names = [
        f"{value.__module__}.{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)
        for value in captured
    ]
    if names:
        function.__qualname__ += f"[{','.join(names)}]"


class _Kernel:
    """What Numba sees of a helper: a function type that lowers the helper for each call's argument types."""

    def __init__(self, function: Callable[..., Any], always_inline: bool) -> None:
        _name_variant(function)
        functools.update_wrapper(self, function)
        self.function, self.always_inline = function, always_inline
        self._lowered: dict[tuple[Any, ...], Any] = {}

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.function.__qualname__} can only be called from a task or a kernel")

    def _signature_for(self, arguments: tuple[Any, ...]) -> Any:
        # One copy serves every constant and every width of integer.
        arguments = tuple(widened(types.unliteral(each)) for each in arguments)
        if arguments not in self._lowered:
            self._lowered[arguments] = machine_code.lower(self.function, arguments, None, self.always_inline)
        return self._lowered[arguments].signature

    def _emit_call(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lowered = self._lowered[signature.args]
        context.add_linking_libs([lowered.library])
        return context.call_internal(builder, lowered.fndesc, signature, args)

    @cached_property
    def _numba_type_(self) -> Any:
        members = {"key": self, "generic": lambda _, arguments, keywords: self._signature_for(arguments)}
        cpu_target.target_context.insert_func_defn([(self._emit_call, self, (types.VarArg(types.Any),))])
        return types.Function(type("KernelTemplate", (AbstractTemplate,), members))


def kernel(function: Function) -> Function:
    """A helper for tasks, compiled once for each set of argument types. Python cannot call it."""
    return cast(Function, _Kernel(function, always_inline=False))


def inline(function: Function) -> Function:
    """A `kernel` that is always inlined: for formulas and the bodies of hot loops."""
    return cast(Function, _Kernel(function, always_inline=True))


@functools.cache
def _announce_compilation() -> None:
    if get_config()["verbosity"] > 0:
        outlook = (
            "They are cached, so this wait happens once."
            if cache.make_folder()
            else "To cache them, set HORNBEAM_CACHE_DIR to a writable folder."
        )
        print(f"hornbeam: compiling kernels for this machine. {outlook}", file=sys.stderr)


def cached_code(work: "Task", compile_code: Callable[[], bytes], *variant: Any) -> bytes:
    started = time.perf_counter()
    code = _load_or_compile(work, compile_code, variant)
    Task.seconds_compiling += time.perf_counter() - started
    return code


def _load_or_compile(work: "Task", compile_code: Callable[[], bytes], variant: tuple[Any, ...]) -> bytes:
    if not work.name.startswith(
        "hornbeam."
    ):  # a user's task may call Numba functions that cannot be followed
        return compile_code()
    try:
        name = fingerprint(work.name, work.function, work.job_class, variant)
    except UnknownValueError:
        return compile_code()
    code = cache.read_entry(name)
    if code is None:
        _announce_compilation()
        with cache.entry_lock(name):
            code = cache.read_entry(name)
            if code is None:
                code = compile_code()
                cache.write_entry(name, code)
    return code


class Task:
    """A compiled entry point, made by `@task`."""

    seconds_compiling = 0.0  # in this process, over all tasks

    def __init__(self, function: Callable[[Any, int, int], None]) -> None:
        _name_variant(function)
        self.function = function
        self.name = f"{function.__module__}.{function.__qualname__}"
        self.job_class = function.__annotations__[function.__code__.co_varnames[0]]

    @cached_property
    def address(self) -> int:
        """Where the machine code starts. The first use compiles or loads it."""
        with setup_lock:
            if "address" not in vars(self):  # another thread may have been first
                code = cached_code(self, lambda: machine_code.assemble(self.llvm_module()))
                vars(self)["address"] = machine_code.link(code, self._symbol)
            return vars(self)["address"]

    @property
    def _symbol(self) -> str:
        return "hornbeam_" + hashlib.sha256(self.name.encode()).hexdigest()[:32]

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
        arguments = ctypes.c_void_p(job.address), ctypes.c_int64(0), ctypes.c_int64(0)
        return functools.partial(ctypes.CFUNCTYPE(None)(self.address), *arguments)

    def check_job(self, job: Any) -> None:
        if type(job) is not self.job_class:
            raise TypeError(f"{self.name} takes a {self.job_class.__name__}, not a {type(job).__name__}")

    def lower(self) -> Any:
        return machine_code.lower(
            self.function, (StructType(self.job_class), types.int64, types.int64), types.void
        )

    def llvm_module(self) -> Any:
        """The optimised IR."""
        with setup_lock:
            return machine_code.optimise(self.lower(), self._symbol)


def task(function: Callable[[Any, int, int], None]) -> Task:
    return Task(function)
