"""Building one level's library of kernels: `python -m hornbeam.compiler.build PLATFORM FOLDER`.

The level comes from the environment (see `runtime/processor.py`), and `hatch_build.py` runs this for each.
The linkers are those of the `ziglang` package, so no system compiler is needed and any platform can build for
any other. A library needs nothing from Python, and only `memcpy` and its kin from the system.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import groupby
from pathlib import Path

import llvmlite.binding as llvm

from hornbeam.compiler.machine_code import Target, assemble
from hornbeam.compiler.tasks import object_file
from hornbeam.runtime.config import set_config
from hornbeam.runtime.discovery import cpu_tasks, kernel_modules
from hornbeam.runtime.kernels import Task
from hornbeam.runtime.library import PACKAGE, checksum, symbol_of
from hornbeam.runtime.processor import CPU_LEVEL, IS_X86
from hornbeam.runtime.threads import thread_count

_IMPORTS = ("memcpy", "memmove", "memset")
_MOST_PROCESSES = 8  # each takes a few hundred MB

Linker = Callable[[Target, Path, list[str], list[str]], str]


def _zig(folder: Path, *arguments: str) -> None:
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "zig"))
    subprocess.run(
        [sys.executable, "-m", "ziglang", *arguments], cwd=folder, env=os.environ | caches, check=True
    )


def _link_elf(target: Target, folder: Path, objects: list[str], symbols: list[str]) -> str:
    """A stand-in for the C library lets the linker refuse any other outside symbol."""
    stubs = "\n".join(f"define void @{name}() {{ ret void }}" for name in _IMPORTS)
    (folder / "libc.o").write_bytes(assemble(llvm.parse_assembly(stubs), target))
    # Asked for no version, glibc on x86-64 gives its old `memcpy`, which uses only SSE2.
    (folder / "libc.map").write_text("GLIBC_2.14 { memcpy; };" if IS_X86 else "{ *; };")
    _zig(
        folder,
        "ld.lld",
        "-shared",
        "-soname=libc.so.6",
        "--version-script=libc.map",
        "libc.o",
        "-o",
        "libc.so",
    )
    name = f"libhornbeam_{target.level}.so"
    options = ["-shared", "--no-undefined", "--strip-all", "--eh-frame-hdr", "-z", "now", "-z", "noexecstack"]
    _zig(folder, "ld.lld", *options, *objects, "libc.so", "-o", name)
    return name


def _link_pe(target: Target, folder: Path, objects: list[str], symbols: list[str]) -> str:
    """`__chkstk` probes large stack frames, and code that uses floats must define `_fltused`."""
    (folder / "fltused.o").write_bytes(assemble(llvm.parse_assembly("@_fltused = global i32 0"), target))
    name = f"hornbeam_{target.level}.dll"
    exports = {"ucrtbase": _IMPORTS, "ntdll": ["__chkstk"], Path(name).stem: symbols}
    for library, names in exports.items():
        (folder / f"{library}.def").write_text("\n".join([f"LIBRARY {library}.dll", "EXPORTS", *names]))
    for library in ("ucrtbase", "ntdll"):
        _zig(folder, "dlltool", "-m", "i386:x86-64", "-d", f"{library}.def", "-l", f"{library}.lib")
    options = ["-dll", "-noentry", "-nodefaultlib", "-brepro", f"-def:{Path(name).stem}.def", f"-out:{name}"]
    _zig(folder, "lld-link", *options, *objects, "fltused.o", "ucrtbase.lib", "ntdll.lib")
    return name


def _link_mach_o(target: Target, folder: Path, objects: list[str], symbols: list[str]) -> str:
    """Zig's own linker links libSystem, and adds the ad hoc signature that Apple silicon requires."""
    name = f"libhornbeam_{target.level}.dylib"
    options = ["-dynamic", "-target", "aarch64-macos.11.0", "-fno-compiler-rt", "-fno-ubsan-rt", "-fstrip"]
    _zig(folder, "build-lib", *options, "-OReleaseFast", "--name", f"hornbeam_{target.level}", *objects)
    return name


_PLATFORMS: dict[str, tuple[str, Linker]] = {
    "linux-x86_64": ("x86_64-unknown-linux-gnu", _link_elf),
    "linux-aarch64": ("aarch64-unknown-linux-gnu", _link_elf),
    "windows-x86_64": ("x86_64-pc-windows-msvc", _link_pe),
    "macos-arm64": ("arm64-apple-macosx11.0.0", _link_mach_o),
}


@cache
def _tasks_by_name() -> dict[str, Task]:
    tasks = {each.name: each for each in cpu_tasks()}
    if len(tasks) < len(cpu_tasks()):
        raise ValueError("Two tasks have one name, so the library could hold only one of them.")
    return tasks


def _compile(target: Target, names: list[str]) -> list[bytes]:
    set_config(verbosity=0)
    return [object_file(_tasks_by_name()[name], target) for name in names]


def _compile_in_parallel(target: Target, names: list[str]) -> list[bytes]:
    """A module's tasks go to one process, because they call the same kernels."""
    groups = [
        list(group) for _, group in groupby(names, lambda name: _tasks_by_name()[name].function.__module__)
    ]
    n_processes = min(thread_count(None), _MOST_PROCESSES)
    with ProcessPoolExecutor(n_processes, multiprocessing.get_context("spawn")) as pool:
        return [code for codes in pool.map(partial(_compile, target), groups) for code in codes]


def _describe_sources() -> dict[str, list[int]]:
    """Every file of each package that has kernels, or that they may take a constant from."""
    packages = set()
    for path in kernel_modules():
        packages.add(path.relative_to(PACKAGE).parts[0])
        packages.update(re.findall(r"^from hornbeam\.(\w+)", path.read_text("utf-8"), re.MULTILINE))
    paths = sorted(path for package in packages for path in (PACKAGE / package).rglob("*.py"))
    return {path.relative_to(PACKAGE).as_posix(): [path.stat().st_size, checksum(path)] for path in paths}


def build_library(platform: str, destination: Path, names: list[str] | None = None) -> None:
    """Write the library of the named tasks, by default all, and its manifest."""
    triple, link = _PLATFORMS[platform]
    target, names = Target(triple, CPU_LEVEL), names or list(_tasks_by_name())
    with tempfile.TemporaryDirectory() as scratch:
        folder, objects = Path(scratch), [f"{number}.o" for number in range(len(names))]
        for file_name, code in zip(objects, _compile_in_parallel(target, names), strict=True):
            (folder / file_name).write_bytes(code)
        library = folder / link(target, folder, objects, [symbol_of(name) for name in names])
        (destination / library.name).write_bytes(library.read_bytes())
        manifest = {"library": library.name, "checksum": checksum(library), "sources": _describe_sources()}
    (destination / f"{CPU_LEVEL}.json").write_text(json.dumps(manifest))


if __name__ == "__main__":
    build_library(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
