"""From Python functions to machine code.

Numba types and lowers each function to LLVM IR. Left to itself it would also optimise and assemble every
helper, and again inside each of its callers. Here that happens once, for a whole task.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler, config
from numba.core.registry import cpu_target

_SIMPLE_PASSES = ("sroa", "simplify_cfg")


def target() -> tuple[str, str, str]:
    """The triple, processor and features to compile for. Numba's environment variables can override them."""
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    if triple.startswith(("aarch64", "arm64")):
        # LLVM 22 miscompiles `vector.compress` for SVE. These also turn off every feature that implies them.
        features = ",".join(filter(None, (features, "-sve", "-sme")))
    return triple, processor, features


def has_cpu_feature(name: str) -> bool:
    """Whether the target has an LLVM feature such as `avx512f`."""
    return f"+{name}" in target()[2].split(",")


def _make_machine(is_tuned: bool = True) -> Any:
    options: dict[str, Any] = {"opt": 2}
    cpu_target.target_context.codegen()._customize_tm_options(options)
    options["features"] = target()[2]
    if not is_tuned and target()[0].startswith("x86_64"):
        options["cpu"] = "x86-64"
    return llvm.Target.from_triple(target()[0]).create_target_machine(**options)


_machine = functools.cache(_make_machine)


class _Unassembled(codegen.CPUCodeLibrary):
    """A function's IR with that of everything it calls."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        for name in _SIMPLE_PASSES:  # they shrink what has to be linked into every caller
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options()))

    def _optimize_final_module(self) -> None:
        """Left to `assemble`."""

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
    function: Callable[..., Any], arguments: Any, result: Any = None, always_inline: bool = False
) -> Any:
    """Numba's `CompileResult`, as IR. Given a `result` type, it includes an entry point that C can call."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_rewrites = True
    flags.no_cfunc_wrapper, flags.forceinline, flags.error_model = result is None, always_inline, "numpy"
    context = cpu_target.target_context
    library = _Unassembled(context.codegen(), function.__qualname__)
    with _jit_enabled():
        return compiler.compile_extra(
            cpu_target.typing_context, context, function, arguments, result, flags, {}, library
        )


def optimise(lowered: Any, symbol: str) -> Any:
    """The finished LLVM module, whose only public function is the entry point, named `symbol`."""
    module = lowered.library._get_module_for_linking().clone()
    entry = module.get_function(lowered.fndesc.llvm_cfunc_wrapper_name)
    entry.name, entry.linkage = symbol, "external"
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    # Tuned for some processors, LLVM unrolls loops so far that compiling takes much longer, for no gain.
    options.loop_vectorization, options.slp_vectorization = True, False
    builder = llvm.create_pass_builder(_make_machine(is_tuned=False), options)
    builder.getModulePassManager().run(module, builder)
    keep_public(module, symbol)
    return module


def keep_public(module: Any, symbol: str) -> None:
    """Hide everything else that the module defines."""
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != symbol and each.linkage != llvm.Linkage.private:
            each.linkage = "internal"


def assemble(module: Any) -> bytes:
    return _machine().emit_object(module)


@functools.cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _make_machine())


def link(code: bytes, symbol: str) -> int:
    """Load an object file for good, and return the address of its entry point."""
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return _engine().get_function_address(symbol)
