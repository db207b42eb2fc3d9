"""From a task's IR to machine code, for this process or for a library."""

import functools
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
from numba import types

from hornbeam.compiler.lowering import lower, module_of
from hornbeam.compiler.structs import StructType
from hornbeam.runtime.kernels import Task
from hornbeam.runtime.library import symbol_of
from hornbeam.runtime.processor import CPU_LEVEL

# LLVM's names for the levels. Arm's has no SVE, for which LLVM 22 miscompiles `vector.compress`.
_PROCESSORS = {"baseline": "x86-64-v2", "avx2": "x86-64-v3", "avx512": "x86-64-v4", "neon": "generic"}
_X86_FEATURES = {"baseline": "+sse4.2,+popcnt"}
_X86_FEATURES["avx2"] = _X86_FEATURES["baseline"] + ",+avx2,+fma,+bmi,+bmi2,+lzcnt"
_X86_FEATURES["avx512"] = _X86_FEATURES["avx2"] + ",+avx512bw,+avx512cd,+avx512dq,+avx512vl"

# Numba's own C wrapper reports exceptions through Python, which a library must not need. hornbeam's tasks
# raise none, so this one stops the process if that ever proves wrong.
_ENTRY = """
declare i32 @"{body}"(ptr, ptr, ptr, i64, i64)
declare void @llvm.trap()

define void @{symbol}(ptr %job, i64 %index, i64 %worker) {{
  %result = alloca ptr
  %error = alloca ptr
  %status = call i32 @"{body}"(ptr %result, ptr %error, ptr %job, i64 %index, i64 %worker)
  %failed = icmp sgt i32 %status, 0
  br i1 %failed, label %fail, label %done
fail:
  call void @llvm.trap()
  unreachable
done:
  ret void
}}
"""


@dataclass(frozen=True)
class Target:
    """What to compile for: a system, a level, and whether for this process or for a shared library."""

    triple: str
    level: str
    is_jit: bool = False

    def create_machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        processor = "apple-m1" if self.triple.startswith("arm64-apple") else _PROCESSORS.get(self.level, "")
        if self.is_jit:
            reloc = "static" if self.triple.startswith("x86") else "default"
            options = {"reloc": reloc, "codemodel": "jitdefault", "jit": True}
        else:
            options = {"reloc": "pic", "codemodel": "default"}
        return llvm.Target.from_triple(self.triple).create_target_machine(processor, opt=2, **options)


THIS_PROCESS = Target(llvm.get_process_triple(), CPU_LEVEL, is_jit=True)
_machine = functools.cache(Target.create_machine)


def lower_task(work: Task, with_c_wrapper: bool = False) -> Any:
    arguments = StructType(work.job_class), types.int64, types.int64
    return lower(work.function, arguments, types.void, with_c_wrapper=with_c_wrapper)


def entry_module(work: Task, reports_errors: bool) -> Any:
    """The task's unoptimised IR, with an entry point that C can call. It suits any 64-bit target."""
    lowered, symbol = lower_task(work, reports_errors), symbol_of(work.name)
    module = module_of(lowered)
    if reports_errors:
        entry = module.get_function(lowered.fndesc.llvm_cfunc_wrapper_name)
        entry.name, entry.linkage = symbol, "external"
        return module
    wrapper = llvm.parse_assembly(_ENTRY.format(body=lowered.fndesc.mangled_name, symbol=symbol))
    wrapper.triple, wrapper.data_layout = module.triple, module.data_layout
    wrapper.link_in(module)
    return wrapper


def optimise(module: Any, symbol: str, target: Target) -> Any:
    """Finish the module in place. Its only public function is then the entry point, named `symbol`."""
    machine = _machine(target)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = True, False
    builder = llvm.create_pass_builder(_untuned_machine(target), options)
    builder.getModulePassManager().run(module, builder)
    keep_public(module, symbol)
    return module


@functools.cache
def _untuned_machine(target: Target) -> Any:
    """Tuned for an x86 level, the optimiser would prefer narrower vectors and use gather instructions."""
    if target.level not in _X86_FEATURES:
        return _machine(target)
    return llvm.Target.from_triple(target.triple).create_target_machine("x86-64", _X86_FEATURES[target.level])


def keep_public(module: Any, symbol: str) -> None:
    """Hide everything else that the module defines."""
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != symbol and each.linkage != llvm.Linkage.private:
            each.linkage = "internal"


def assemble(module: Any, target: Target) -> bytes:
    """An object file."""
    return _machine(target).emit_object(module)


@functools.cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), THIS_PROCESS.create_machine())


def link(code: bytes, symbol: str) -> int:
    """Load an object file into this process for good, and return the address of its entry point."""
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    return _engine().get_function_address(symbol)
