"""Compiling ahead of their first use the kernels that the installed library lacks."""

import sys
import time

from hornbeam.runtime.cuda.finding import has_bindings
from hornbeam.runtime.cuda.tasks import DeviceTask
from hornbeam.runtime.discovery import all_tasks
from hornbeam.runtime.library import LIBRARY
from hornbeam.runtime.optional import needs


def run_warmup() -> bool:
    """Compile a checkout's CPU kernels, and the GPU's if its extra is installed. False without a cache."""
    if LIBRARY.path and not has_bindings():
        print(f"Every kernel is compiled and in {LIBRARY.path}.")
        return True
    with needs("Compiling kernels"):
        from hornbeam.compiler.cache import cache_folder, make_folder

    start, folder = time.perf_counter(), cache_folder() or "a home folder"
    if not make_folder():
        print(
            f"Cannot write to {folder}. Set HORNBEAM_CACHE_DIR to a folder that allows it.", file=sys.stderr
        )
        return False
    for each in all_tasks():
        if not isinstance(each, DeviceTask):
            _ = each.address
        elif has_bindings():
            _ = each.ptx
    print(f"Every kernel is compiled and in {folder} ({time.perf_counter() - start:.0f} s).")
    return True
