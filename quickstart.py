"""Set up `.venv` beside this file, with nothing but Python and pip, and run the demo or the tests in it.

python quickstart.py demo
python quickstart.py test [pytest arguments]
"""

import importlib.util
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = Path(os.environ.get("HORNBEAM_VENV") or ROOT / ".venv").resolve()
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
OLDEST_PYTHON = (3, 11)

# What each command installs, and the module that it then runs.
COMMANDS = {
    "demo": (".", ["hornbeam", "demo"]),
    "test": (".[test]", ["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]),
}


def install(requirement: str) -> None:
    # Debian's Python comes without ensurepip; there the outer pip installs into the environment.
    has_ensurepip = importlib.util.find_spec("ensurepip") is not None
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=has_ensurepip, symlinks=os.name != "nt")
    pip = [PYTHON, "-m", "pip"] if has_ensurepip else [sys.executable, "-m", "pip", "--python", PYTHON]
    print(f"Installing hornbeam into {ENVIRONMENT}", flush=True)
    options = ["--quiet", "--disable-pip-version-check", "--editable", requirement]
    if subprocess.call([*pip, "install", *options], cwd=ROOT):
        sys.exit("pip could not install hornbeam; its message is above.")


def main(command: str = "", *arguments: str) -> int:
    if command not in COMMANDS:
        sys.exit(__doc__)
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("hornbeam needs Python {}.{} or later.".format(*OLDEST_PYTHON))
    requirement, module = COMMANDS[command]
    install(requirement)
    return subprocess.call([PYTHON, "-m", *module, *arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
