"""From Python functions to LLVM IR, through Numba's typing and lowering.

Left to itself, Numba would also optimise and assemble every helper, and again inside each of its callers.
Here that is left to `machine_code.py`, which does it once for a whole task.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core import codegen, compiler, config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate
from numba.extending import intrinsic, typeof_impl

from hornbeam.runtime.forking import setup_lock
from hornbeam.runtime.kernels import Intrinsic, Kernel

LOWERINGS: dict[Intrinsic, Any] = {}  # Numba's intrinsic for each of ours

if hasattr(os, "register_at_fork"):
    # A fork also waits for the user's own Numba functions. The last lock registered is taken first.
    for _lock in (global_compiler_lock, setup_lock):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def lowers(declared: Intrinsic, prefer_literal: bool = False) -> Callable[[Callable[..., Any]], None]:
    """Supply a declared intrinsic's code, by a function of the kind that Numba's `intrinsic` takes."""

    def register(definition: Callable[..., Any]) -> None:
        LOWERINGS[declared] = intrinsic(prefer_literal=prefer_literal)(definition)

    return register


@typeof_impl.register(Intrinsic)
def _type_of_intrinsic(declared: Intrinsic, context: Any) -> Any:
    return cpu_target.typing_context.resolve_value_type(LOWERINGS[declared])


def widened(dtype: Any) -> Any:
    """Kernels compute with int64, whatever the width of the integers in memory."""
    return types.int64 if isinstance(dtype, types.Integer) else dtype


@functools.cache
def _function_type(helper: Kernel) -> Any:
    """A function type that lowers the helper for the argument types of each call."""
    lowered: dict[tuple[Any, ...], Any] = {}

    def find_signature(template: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        # One copy serves every constant and every width of integer.
        arguments = tuple(widened(types.unliteral(each)) for each in arguments)
        if arguments not in lowered:
            lowered[arguments] = lower(helper.function, arguments, always_inline=helper.always_inline)
        return lowered[arguments].signature

    def emit_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        callee = lowered[signature.args]
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, args)

    cpu_target.target_context.insert_func_defn([(emit_call, helper, (types.VarArg(types.Any),))])
    members = {"key": helper, "generic": find_signature}
    return types.Function(type("KernelTemplate", (AbstractTemplate,), members))


typeof_impl.register(Kernel)(lambda helper, context: _function_type(helper))


@functools.cache
def _host_machine() -> Any:
    return llvm.Target.from_default_triple().create_target_machine()


class _Unassembled(codegen.CPUCodeLibrary):
    """A function's IR with that of everything it calls."""

    def _optimize_functions(self, module: Any) -> None:
        """Two cheap passes shrink what has to be linked into every caller."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(_host_machine(), llvm.create_pipeline_tuning_options()))

    def _optimize_final_module(self) -> None:
        """Left to `machine_code.optimise`."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """`NUMBA_DISABLE_JIT` is for debugging the user's own functions. Kernels cannot run as Python."""
    config.reload_config()
    setting, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = setting


def lower(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    result: Any = None,
    always_inline: bool = False,
    with_c_wrapper: bool = False,
) -> Any:
    """Numba's `CompileResult`, holding IR rather than machine code."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_rewrites = True
    flags.no_cfunc_wrapper, flags.forceinline, flags.error_model = not with_c_wrapper, always_inline, "numpy"
    context = cpu_target.target_context
    library = _Unassembled(context.codegen(), function.__qualname__)
    with global_compiler_lock, _jit_enabled():
        return compiler.compile_extra(
            cpu_target.typing_context, context, function, arguments, result, flags, {}, library
        )


def module_of(lowered: Any) -> Any:
    """A copy of the LLVM module that holds a lowered function and everything it calls."""
    with global_compiler_lock:
        return lowered.library._get_module_for_linking().clone()
