"""What the look-ups become on each level. A level is fixed at import, so each gets its own process."""

import re

import pytest

from hornbeam.runtime import processor
from tests.processes import run

LOOK_UPS = """
from hornbeam.runtime.intrinsics import pause
from hornbeam.runtime.kernels import task
from hornbeam.runtime.lookups import look_up, pick_bytes, store_chosen
from hornbeam.runtime.spans import I32, U8
from hornbeam.runtime.structs import Struct
from hornbeam.runtime.vectors import load, store


class Job(Struct):
    table: I32
    indices: I32
    found: I32
    chosen: I32
    picks: U8


@task
def work(job: Job, bits: int, worker: int):
    indices = load(job.indices, 0, 16)
    store(job.found, 0, look_up(job.table, 1, bits, indices))
    store_chosen(job.chosen, 0, indices, indices & 1 == 1)
    store(job.picks, 0, pick_bytes(job.table, 2, load(job.picks, 0, 64)))
    pause()
"""


@pytest.mark.parametrize("level", processor.X86_LEVELS if processor.IS_X86 else [processor.CPU_LEVEL])
def test_look_ups_agree_with_numpy(level):
    check = """
import numpy as np

rng = np.random.default_rng(0)
table = rng.integers(2**31, size=300, dtype=np.int32)
for bits in [*range(9)] * 20:
    indices, picks = rng.integers(2**bits, size=16, dtype=np.int32), rng.integers(16, size=64, dtype=np.uint8)
    job = Job(table=table, indices=indices, found=indices * 0, chosen=indices * 0, picks=picks.copy())
    work(job, bits)
    odd = indices[indices & 1 == 1]
    assert (job.found == table[1 + indices]).all() and (job.chosen[: len(odd)] == odd).all()
    assert (job.picks == table[2:6].view(np.uint8)[picks]).all()
"""
    run(check, prelude=LOOK_UPS, HORNBEAM_CPU_LEVEL=level)


def test_arm_code_has_table_look_ups_and_a_spin_hint_but_no_sve():
    show = """
from hornbeam.compiler.machine_code import Target
from hornbeam.compiler.tasks import optimised_module

target = Target("aarch64-unknown-linux-gnu", "neon", is_jit=True)
print(target.create_machine().emit_assembly(optimised_module(work, target)))
"""
    assembly, _ = run(show, prelude=LOOK_UPS, **{processor.BUILD_SETTING: "neon"})
    assert {"tbl", "tbx", "isb"} <= set(assembly.split())
    assert not re.search(r"\bz\d+\.[bhsd]", assembly)
