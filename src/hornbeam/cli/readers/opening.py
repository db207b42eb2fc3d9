"""Choosing a file's format."""

import io
from collections.abc import Collection
from pathlib import Path

from hornbeam.cli.readers.delimited import DelimitedText
from hornbeam.cli.readers.json_lines import JsonLines
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.source import Source
from hornbeam.errors import XGBoostError

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
UNREAD_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst", ".feather", ".ubj")


def open_table(path: Path, options: FileOptions, expected: Collection[str] = ()) -> Source:
    """Names that the header is `expected` to hold help to tell it from titles."""
    if not path.is_file():
        path.stat()
        raise XGBoostError(f"{path}: This is a folder or a pipe. Give one file, which may be read twice.")
    try:
        io.TextIOWrapper(io.BytesIO(), options.encoding)
    except LookupError:
        raise XGBoostError(f"--encoding: There is no encoding of text named {options.encoding!r}.") from None
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in UNREAD_SUFFIXES:
        raise XGBoostError(f"{path}: Cannot read {suffix} files. Save it as CSV, TSV, Parquet or JSON Lines.")
    with open(path, "rb") as file:
        beginning = file.read(5)
    if suffix in PARQUET_SUFFIXES or beginning == b"PAR1\x15":
        from hornbeam.cli.readers.parquet import Parquet

        return Parquet(path, options)
    if suffix in JSON_SUFFIXES or beginning.startswith((b'{"', b'[{"')):
        return JsonLines(path, options)
    return DelimitedText(path, options, expected)
