"""Device tasks: the CPU's kernel language, compiled to PTX.

A `@device_task` is `def name(job: SomeStruct, block: int, thread: int) -> None`. It calls the very kernels
that the CPU runs. Numba lowers it as for the CPU and LLVM's NVPTX back end finishes it, because numba-cuda's
own compiler fuses multiplications with additions, which would change the trees.

The job travels by value as the launch's parameters, so a task cannot assign to its fields.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
from numba import types

from hornbeam.runtime import machine_code
from hornbeam.runtime.forking import cached_property, setup_lock
from hornbeam.runtime.kernels import Task, cached_code
from hornbeam.runtime.spans import SpanType
from hornbeam.runtime.structs import Struct, StructType

ENTRY = "hornbeam_entry"
OLDEST_GPU = (7, 5)  # the driver translates its PTX for any later one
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
    yield f"%{name} = alloca [{len(owner._words)} x i64]"
    for field in owner._fields.values():
        kind, value = field.kernel_type(), f"{name}.{field.name}"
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


def parameter_addresses(job: Struct) -> Iterator[int]:
    """Where each parameter of a launch is kept. Each launch reads the fields as they then are."""
    for field in job._fields.values():
        if isinstance(field.kernel_type(), StructType):
            yield from parameter_addresses(getattr(job, field.name))
        else:
            yield from (job.address + 8 * (field.word + each) for each in range(field.words))


class DeviceTask(Task):
    """As a plain `Task`, it is the machine code that the simulator's threads run."""

    def __init__(self, function: Any, threads: int, shared_bytes: int, resident: int) -> None:
        super().__init__(function)
        self.threads, self.shared_bytes, self.resident = threads, shared_bytes, resident

    @cached_property
    def ptx(self) -> bytes:
        with setup_lock:
            return cached_code(self, self._compile_ptx, "PTX", self.threads, self.shared_bytes, self.resident)

    def _compile_ptx(self) -> bytes:
        lowered, machine = self.lower(), _machine()
        parameters: list[str] = []
        unpacking = "\n  ".join(_unpack(self.job_class, "job", parameters))
        module = llvm.parse_assembly(
            _SUPPORT.format(
                entry=ENTRY,
                body=lowered.fndesc.mangled_name,
                parameters=", ".join(parameters),
                unpacking=unpacking,
                threads=self.threads,
                shared_bytes=self.shared_bytes,
                resident=self.resident,
            )
        )
        body = llvm.parse_assembly(_with_device_atomics(str(lowered.library._get_module_for_linking())))
        for each in (module, body):
            each.triple, each.data_layout = _TRIPLE, str(machine.target_data)
        module.link_in(body)
        machine_code.keep_public(module, ENTRY)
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


def device_task(threads: int = 256, shared_bytes: int = 0, resident: int = 1) -> Callable[[Any], DeviceTask]:
    """`resident` blocks must fit a multiprocessor at once, which limits each thread's registers."""
    return lambda function: DeviceTask(function, threads, shared_bytes, resident)
