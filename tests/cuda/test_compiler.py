"""The simulator runs machine code for the CPU, so these check what only a GPU would otherwise see."""

import importlib
import pkgutil
import re

import numpy as np
import pytest

import hornbeam
from hornbeam.objectives import OBJECTIVES
from hornbeam.objectives.cuda import _gradient_task
from hornbeam.predict.cuda.shapley import _explanation
from hornbeam.runtime.cuda.language import add_to, block_max, block_sum, first_item, item_stride, shared
from hornbeam.runtime.cuda.tasks import DeviceTask, device_task
from hornbeam.runtime.spans import I64
from hornbeam.runtime.structs import Struct


def device_tasks():
    names = [
        each.name for each in pkgutil.walk_packages(hornbeam.__path__, "hornbeam.") if ".cuda" in each.name
    ]
    modules = [importlib.import_module(name) for name in names if ".runtime." not in name]
    found = {each for module in modules for each in vars(module).values() if isinstance(each, DeviceTask)}
    found |= {_gradient_task(each.formula) for each in OBJECTIVES.values() if hasattr(each, "formula")}
    return [*found, _explanation(4)]


def test_every_task_becomes_one_function_with_nothing_fused():
    tasks = device_tasks()
    assert len(tasks) > 25
    for work in tasks:
        ptx = work.ptx.decode()
        assert not re.search(r"\bcall\b|\bfma\.|\.approx|\.ftz", ptx), work.name
        # Without a rounding mode, the driver would be free to fuse these.
        assert not re.search(r"\b(add|sub|mul)\.f(32|64)", ptx), work.name


class Totals(Struct):
    values: I64
    out: I64


@device_task(shared_bytes=8 * 256)
def total_and_largest(job: Totals, block: int, thread: int) -> None:
    total = largest = 0
    for index in range(first_item(block, thread), len(job.values), item_stride()):
        total, largest = total + job.values[index], max(largest, job.values[index])
    total, largest = block_sum(shared(np.int64), thread, total), block_max(shared(np.int64), thread, largest)
    if thread == 0:
        add_to(job.out, 0, total)
        job.out[1 + block] = largest


def test_reductions_match_numpy(device):
    values = np.random.default_rng(0).integers(-(2**40), 2**40, 1001)
    job = Totals(values=device.upload(values), out=device.zeros(4, np.int64))
    device.run(total_and_largest, job, 3)
    assert (job.out.get()[0], job.out.get()[1:].max()) == (values.sum(), values.max())


@pytest.mark.parametrize("length", [0, 5, (40 << 20) + 3])
def test_transfers_keep_every_byte(device, length):
    values = np.random.default_rng(0).integers(256, size=length, dtype=np.uint8)
    np.testing.assert_array_equal(device.upload(values).get(), values)
