"""Compiling device tasks to PTX.

Numba lowers a task as for the CPU, and LLVM's NVPTX back end finishes it. numba-cuda's own compiler would
fuse multiplications with additions, which would change the trees.
"""

import functools
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm
from numba import types

from hornbeam.compiler.lowering import module_of
from hornbeam.compiler.machine_code import keep_public, lower_task
from hornbeam.compiler.spans import SpanType
from hornbeam.compiler.structs import StructType, field_type
from hornbeam.runtime.cuda.tasks import ENTRY, OLDEST_GPU, DeviceTask
from hornbeam.runtime.structs import Struct

_TRIPLE = "nvptx64-nvidia-cuda"
_GLOBAL = "ptr addrspace(1)"

_SUPPORT = """
@memory = external addrspace(3) global [0 x i8], align 16
declare void @llvm.nvvm.barrier0()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
declare void @llvm.trap()
declare i32 @"{body}"(ptr, ptr, ptr, i64, i64)

define ptr @hornbeam_shared() {{ ret ptr addrspacecast (ptr addrspace(3) @memory to ptr) }}
define i64 @hornbeam_shared_bytes() {{ ret i64 {shared_bytes} }}
define i64 @hornbeam_n_threads() {{ ret i64 {threads} }}
define i64 @hornbeam_n_blocks() {{
  %narrow = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  %count = zext i32 %narrow to i64
  ret i64 %count
}}
define void @hornbeam_barrier() convergent {{
  call void @llvm.nvvm.barrier0()
  ret void
}}

define ptx_kernel void @{entry}({parameters}) "nvvm.maxntid"="{threads}" "nvvm.minctasm"="{resident}" {{
  %result = alloca ptr
  %error = alloca ptr
  {unpacking}
  %ctaid = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = zext i32 %ctaid to i64
  %thread = zext i32 %tid to i64
  %status = call i32 @"{body}"(ptr %result, ptr %error, ptr %job, i64 %block, i64 %thread)
  %failed = icmp sgt i32 %status, 0
  br i1 %failed, label %fail, label %done
fail:
  call void @llvm.trap()
  unreachable
done:
  ret void
}}
"""


@functools.cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    processor = "sm_{}{}".format(*OLDEST_GPU)
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(
        processor, "+ptx70", opt=3, codemodel="default"
    )


def _unpack(owner: type[Struct], name: str, parameters: list[str]) -> Iterator[str]:
    """IR that rebuilds a struct on the stack, adding `parameters` in the order of `parameter_addresses`."""
    yield f"%{name} = alloca [{sum(each.words for each in owner.struct_fields.values())} x i64]"
    for field in owner.struct_fields.values():
        kind, value = field_type(field), f"{name}.{field.name}"
        if isinstance(kind, StructType):
            yield from _unpack(kind.owner, value, parameters)
            words = [f"ptr %{value}"]
        elif isinstance(kind, SpanType):
            parameters += [f"{_GLOBAL} %{value}.start", f"i64 %{value}.length"]
            yield f"%{value} = addrspacecast {parameters[-2]} to ptr"
            words = [f"ptr %{value}", parameters[-1]]
        else:
            words = [f"{'double' if kind == types.float64 else 'i64'} %{value}"]
            parameters += words
        for word, content in enumerate(words, field.word):
            yield f"%{name}.{word} = getelementptr i64, ptr %{name}, i64 {word}"
            yield f"store {content}, ptr %{name}.{word}"


def compile_ptx(work: DeviceTask) -> bytes:
    lowered, machine = lower_task(work), _machine()
    parameters: list[str] = []
    unpacking = "\n  ".join(_unpack(work.job_class, "job", parameters))
    module = llvm.parse_assembly(
        _SUPPORT.format(
            entry=ENTRY,
            body=lowered.fndesc.mangled_name,
            parameters=", ".join(parameters),
            unpacking=unpacking,
            threads=work.threads,
            shared_bytes=work.shared_bytes,
            resident=work.resident,
        )
    )
    body = llvm.parse_assembly(_with_device_atomics(str(module_of(lowered))))
    for each in (module, body):
        each.triple, each.data_layout = _TRIPLE, str(machine.target_data)
    module.link_in(body)
    keep_public(module, ENTRY)
    # Only once everything is inlined does LLVM see the barriers, and which memory each pointer is in.
    for function in module.functions:
        if not function.is_declaration and function.name != ENTRY:
            function.add_function_attribute("alwaysinline")
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = False  # left to the driver, which knows how many registers it has
    inliner, builder = llvm.create_new_module_pass_manager(), llvm.create_pass_builder(machine, options)
    inliner.add_always_inliner_pass()
    inliner.run(module, builder)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module).encode()


def _with_device_atomics(assembly: str) -> str:
    """llvmlite cannot name an atomic's scope, and the default one takes in the host."""
    return assembly.replace(" monotonic,", ' syncscope("device") monotonic,')
