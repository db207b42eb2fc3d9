"""Choosing a file's format."""

import io
from collections.abc import Collection
from pathlib import Path

from hornbeam.cli.readers.delimited import DelimitedText
from hornbeam.cli.readers.json import Json
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.source import Source
from hornbeam.errors import XGBoostError

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
UNREAD_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst", ".feather", ".ubj")


def open_table(
    path: Path, options: FileOptions, expected: Collection[str] = (), likely_separator: str = ""
) -> Source:
    """Names that the header is `expected` to hold help to tell it from titles."""
    if not (path.is_file() or path.is_dir()):
        path.stat()
        raise XGBoostError(f"{path}: This is a pipe or a device. Give a file, which may be read twice.")
    try:
        io.TextIOWrapper(io.BytesIO(), options.encoding or "utf-8")
    except LookupError:
        raise XGBoostError(f"--encoding: There is no encoding of text named {options.encoding!r}.") from None
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in UNREAD_SUFFIXES:
        raise XGBoostError(f"{path}: Cannot read {suffix} files. Save it as CSV, TSV, Parquet or JSON Lines.")
    if path.is_dir() or suffix in PARQUET_SUFFIXES or _begins_with(path, b"PAR1\x15"):
        from hornbeam.cli.readers.parquet import Parquet

        return Parquet(path, options)
    if suffix in JSON_SUFFIXES or _begins_with(path, b'{"', b'[{"'):
        return Json(path, options)
    return DelimitedText(path, options, expected, likely_separator)


def _begins_with(path: Path, *beginnings: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read(5).startswith(beginnings)
