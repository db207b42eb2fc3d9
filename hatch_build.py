"""Building wheels with the kernels compiled: hatchling's hook, and a command that builds for every platform.

    python hatch_build.py [PLATFORM ...] [--slim] [--no-isolation] [--output FOLDER]

Under pip or uv the wheel is for this machine, unless HORNBEAM_PLATFORM names another platform.
"""

import argparse
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent
X86_LEVELS = ("baseline", "avx2", "avx512")
# Each platform's wheel tag and levels.
PLATFORMS = {
    "linux-x86_64": ("manylinux_2_17_x86_64", X86_LEVELS),
    "linux-aarch64": ("manylinux_2_17_aarch64", ("neon",)),
    "windows-x86_64": ("win_amd64", X86_LEVELS),
    "macos-arm64": ("macosx_11_0_arm64", ("neon",)),
}


def read_pyproject() -> dict[str, Any]:
    return tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def this_platform() -> str:
    if sys.platform == "win32":
        return sysconfig.get_platform().replace("win-", "windows-").replace("amd64", "x86_64")
    return f"{sys.platform.replace('darwin', 'macos')}-{os.uname().machine}"


def compile_libraries(platform: str, folder: Path, cache: Path) -> None:
    """Each level needs its own process, because the level shapes constants at import."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    # pip's isolation works through PYTHONPATH, so that must be kept.
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(ROOT / "src"), os.getenv("PYTHONPATH"))))
    environment["HORNBEAM_CACHE_DIR"] = os.getenv("HORNBEAM_CACHE_DIR") or str(cache)
    for level in PLATFORMS[platform][1]:
        print(f"Compiling hornbeam's {level} kernels for {platform}", file=sys.stderr, flush=True)
        command = [sys.executable, "-P", "-m", "hornbeam.compiler.build", platform, str(folder)]
        subprocess.run(command, env=environment | {"_HORNBEAM_BUILD_LEVEL": level}, check=True)


def get_build_hook() -> type:
    """Hatchling calls this. The class is made here so that the command can start without hatchling."""
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class CompileKernels(BuildHookInterface):
        def initialize(self, version: str, build_data: dict[str, Any]) -> None:
            self._scratch = tempfile.TemporaryDirectory(prefix="hornbeam-")
            platform = os.getenv("HORNBEAM_PLATFORM")
            if platform and platform not in PLATFORMS:
                raise ValueError(f"HORNBEAM_PLATFORM is {platform!r}, not one of {', '.join(PLATFORMS)}.")
            platform = platform or this_platform()
            if version == "editable" or platform not in PLATFORMS:  # these compile on demand
                build_data["dependencies"] += read_pyproject()["project"]["optional-dependencies"]["compile"]
                if version != "editable":
                    build_data["tag"] = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
                return
            folder = Path(self._scratch.name, "compiled")
            folder.mkdir()
            compile_libraries(platform, folder, Path(self._scratch.name, "cache"))
            build_data["force_include"][str(folder)] = "hornbeam/runtime/compiled"
            build_data["tag"], build_data["pure_python"] = f"py3-none-{PLATFORMS[platform][0]}", False

        def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
            self._scratch.cleanup()

    return CompileKernels


def make_build_environment(folder: Path) -> str:
    """A virtual environment with the build's requirements. Returns its Python."""
    venv.create(folder, with_pip=True)
    python = str(folder / ("Scripts" if os.name == "nt" else "bin") / "python")
    subprocess.run(
        [python, "-m", "pip", "install", "-q", *read_pyproject()["build-system"]["requires"]], check=True
    )
    return python


def main() -> None:
    parser = argparse.ArgumentParser(description="Build hornbeam's wheels. Any platform can build them all.")
    parser.add_argument("platforms", nargs="*", help=f"any of {', '.join(PLATFORMS)} (default: all)")
    parser.add_argument("--slim", action="store_true", help="also build hornbeam-slim's wheels")
    parser.add_argument(
        "--no-isolation", action="store_true", help="use the build requirements installed here"
    )
    parser.add_argument(
        "--output", type=Path, default=ROOT / "dist", help="where to put them (default: dist)"
    )
    options = parser.parse_args()
    if unknown := set(options.platforms) - PLATFORMS.keys():
        parser.error(f"unknown platform {', '.join(unknown)}: choose from {', '.join(PLATFORMS)}")
    with tempfile.TemporaryDirectory(prefix="hornbeam-") as scratch:
        python = sys.executable if options.no_isolation else make_build_environment(Path(scratch, "venv"))
        command = [
            python,
            "-m",
            "hatchling",
            "build",
            "--target=wheel",
            f"--directory={options.output.resolve()}",
        ]
        cache = os.getenv("HORNBEAM_CACHE_DIR") or str(Path(scratch, "cache"))
        for platform in options.platforms or PLATFORMS:
            environment = os.environ | {"HORNBEAM_PLATFORM": platform, "HORNBEAM_CACHE_DIR": cache}
            for project in (ROOT, ROOT / "slim") if options.slim else (ROOT,):
                subprocess.run(command, cwd=project, env=environment, check=True)


if __name__ == "__main__":
    main()
