"""Device tasks: entry points in the kernel language that run on a GPU.

A `@device_task` is `def name(job: SomeStruct, block: int, thread: int) -> None`. It calls the same kernels
that the CPU runs. The job travels by value as the launch's parameters, so a task cannot assign to its fields.
"""

from collections.abc import Callable, Iterator

from hornbeam.runtime.forking import cached_property
from hornbeam.runtime.kernels import Task, TaskFunction, compiling
from hornbeam.runtime.structs import Struct

ENTRY = "hornbeam_entry"
OLDEST_GPU = (7, 5)  # the driver translates its PTX for any later one


def parameter_addresses(job: Struct) -> Iterator[int]:
    """Where each parameter of a launch is kept. Each launch reads the fields as they then are."""
    for field in job.struct_fields.values():
        if isinstance(value := getattr(job, field.name), Struct):
            yield from parameter_addresses(value)
        else:
            yield from (job.address + 8 * (field.word + each) for each in range(field.words))


class DeviceTask(Task):
    """Its `address` is that of CPU code, which the simulator's threads run."""

    def __init__(self, function: TaskFunction, threads: int, shared_bytes: int, resident: int) -> None:
        super().__init__(function)
        self.threads, self.shared_bytes, self.resident = threads, shared_bytes, resident

    @cached_property
    def ptx(self) -> bytes:
        with compiling("Running on a GPU") as compiler:
            return compiler.ptx_of(self)


def device_task(
    threads: int = 256, shared_bytes: int = 0, resident: int = 1
) -> Callable[[TaskFunction], DeviceTask]:
    """`resident` blocks must fit a multiprocessor at once, which limits each thread's registers."""
    return lambda function: DeviceTask(function, threads, shared_bytes, resident)
