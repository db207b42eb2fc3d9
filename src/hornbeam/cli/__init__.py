"""The `hornbeam` command."""

import gc
import io
import os
import sys

from hornbeam.cli.messages import say
from hornbeam.runtime.optional import needs


def main() -> None:
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    # Arrow's own allocator, and each thread of SciPy's BLAS, claim memory that they would not use here. It
    # still counts against a limit such as `ulimit -d`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that the terminal's encoding lacks
    try:
        with needs("The command line"):
            import rich  # noqa: F401  (typer imports it only when it prints help)
            import typer
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}")
    from hornbeam.cli.commands import app

    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="hornbeam", standalone_mode=False))
    except typer.TyperException as error:
        say(f"Error: {error.format_message()} See --help.")
        sys.exit(error.exit_code)
    finally:
        gc.freeze()  # or Python would search them all once more on its way out
