"""Checking where a command will write, before it does any work."""

import os
from pathlib import Path

from hornbeam.errors import XGBoostError


def check_output(output: Path | None, *inputs: Path | None) -> None:
    if output is None:
        return
    for each in inputs:
        if each is not None and output.exists() and each.exists() and output.samefile(each):
            raise XGBoostError(f"Writing {output} would destroy the input {each}. Choose another --output.")
    if output.is_dir():
        raise XGBoostError(f"--output {output} is a folder. Name a file.")
    folder = output.resolve().parent
    if not output.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise XGBoostError(f"Cannot write {output}: its folder does not exist, or is read-only.")


def check_suffix(output: Path, *suffixes: str) -> None:
    """This also keeps a slip of the hand from replacing a table."""
    if output.suffix.lower() not in suffixes:
        raise XGBoostError(f"--output must end in {' or '.join(suffixes)}, not {output.name!r}.")
