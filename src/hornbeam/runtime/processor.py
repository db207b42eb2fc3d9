"""The instruction set that kernels use. It is chosen at import, because it shapes layouts in Python too."""

import os
import sys

from numpy._core._multiarray_umath import __cpu_features__

SETTING = "HORNBEAM_CPU_LEVEL"
# For building a library, whose level this machine need not have. Such a process must not run a kernel.
BUILD_SETTING = "_HORNBEAM_BUILD_LEVEL"

# What each level adds to the one before, by NumPy's names. These are x86-64-v2, v3 and v4.
X86_LEVELS = {
    "baseline": ("SSSE3", "SSE42", "POPCNT"),
    "avx2": ("AVX", "AVX2", "FMA3", "F16C", "BMI", "BMI2", "LZCNT", "MOVBE"),
    "avx512": ("AVX512F", "AVX512CD", "AVX512BW", "AVX512DQ", "AVX512VL"),
}


def supported_levels(machine: str, features: dict[str, bool]) -> list[str]:
    """The levels that a processor can run, from the lowest up."""
    if machine.lower() in ("aarch64", "arm64"):
        return ["neon"]
    if machine.lower() not in ("x86_64", "amd64"):
        return ["generic"]
    levels = []
    for level, needed in X86_LEVELS.items():
        # Older NumPy does not report the bit instructions, which every processor with AVX2 has.
        if not all(features.get(name, True) for name in needed):
            break
        levels.append(level)
    if not levels:
        raise ImportError(
            "hornbeam does not support this processor: its kernels need SSE4.2 and POPCNT (x86-64-v2). "
            "In a virtual machine, choose a newer CPU model or pass the host's through."
        )
    return levels


def choose_level(supported: list[str], ceiling: str) -> str:
    """The highest supported level that is not above the ceiling, so that one setting suits every machine."""
    if ceiling and ceiling not in (*X86_LEVELS, "neon", "generic"):
        raise ImportError(f"{SETTING} is {ceiling!r}. It must be one of {', '.join(X86_LEVELS)} or neon.")
    return ceiling if ceiling in supported else supported[-1]


def _machine() -> str:
    """On Windows `platform.machine()` is slow, and names the host rather than an emulated Python."""
    if sys.platform == "win32":
        import sysconfig

        return sysconfig.get_platform().removeprefix("win-")
    return os.uname().machine


CPU_LEVEL = os.environ.get(BUILD_SETTING) or choose_level(
    supported_levels(_machine(), __cpu_features__), os.environ.get(SETTING, "").strip().lower()
)
IS_X86 = CPU_LEVEL in X86_LEVELS
REGISTER_BYTES = {"avx512": 64, "avx2": 32}.get(CPU_LEVEL, 16)
