"""Checking where a command will write, and writing tables in the format that the name asks for."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hornbeam.cli.readers import cells
from hornbeam.cli.readers.opening import JSON_SUFFIXES, PARQUET_SUFFIXES, UNREAD_SUFFIXES
from hornbeam.errors import XGBoostError
from hornbeam.runtime.files import atomic_writer

_FORMULA = r"(?s)^([\s\pZ]*[=+@\x{ff1d}\x{ff0b}\x{ff20}\x{ff0d}-].|[\t\r])"  # also in full width
_SIGNED_NUMBER = r"^\s*[+-][\d.,]+([eE][+-]?\d+)?\s*$"


def check_output(output: Path | None, *inputs: Path | None) -> None:
    if output is None:
        return
    for each in filter(None, inputs):
        if output.exists() and each.exists() and output.samefile(each):
            raise XGBoostError(f"Writing {output} would destroy the input {each}. Choose another --output.")
        if each.resolve() in output.resolve().parents:
            raise XGBoostError(f"{output} would become a part of the input {each}. Choose another --output.")
    if output.is_dir():
        raise XGBoostError(f"--output {output} is a folder. Name a file.")
    folder = output.resolve().parent
    if not output.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise XGBoostError(f"Cannot write {output}: its folder does not exist, or is read-only.")


def check_suffix(output: Path, *suffixes: str) -> None:
    """This also keeps a slip of the hand from replacing a table."""
    if output.suffix.lower() not in suffixes:
        raise XGBoostError(f"--output must end in {' or '.join(suffixes)}, not {output.name!r}.")


def write_tables(tables: Iterable[pa.Table], path: Path | None) -> bool:
    """Write CSV to standard output if the path is None or `-`. Returns whether a formula was made text."""
    path = None if path == Path("-") else path
    suffix = path.suffix.lower() if path else ""
    if suffix in (*UNREAD_SUFFIXES, ".gz"):
        raise XGBoostError(f"Cannot write {suffix} files. End --output in .csv, .tsv, .parquet or .jsonl.")
    with atomic_writer(path) if path else contextlib.nullcontext(sys.stdout.buffer) as file:
        if suffix in PARQUET_SUFFIXES:
            _write_parquet(iter(tables), file)
        elif suffix in JSON_SUFFIXES:
            _write_json_lines(tables, file)
        else:
            return _write_delimited(tables, file, "\t" if suffix == ".tsv" else ",")
    return False


def _write_parquet(tables: Iterator[pa.Table], file: BinaryIO) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(tables)
    schema = pa.schema(
        each.with_type(pa.string()) if each.type == pa.null() else each for each in first.schema
    )
    with ParquetWriter(file, schema) as writer:
        writer.write_table(first.cast(schema))
        for table in tables:
            for own, wanted in zip(table.schema, schema, strict=True):
                if own.type not in (wanted.type, pa.null()) and wanted.type != pa.string():
                    raise XGBoostError(
                        f"Column {own.name!r} begins as {wanted.type} and goes on as {own.type}, which "
                        "Parquet cannot hold. Write CSV or JSON Lines."
                    )
            writer.write_table(table.cast(schema))


def _write_json_lines(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    encoder = msgspec.json.Encoder()
    for table in tables:
        columns = list(map(_for_json, table.columns))
        for rows in pa.Table.from_arrays(columns, table.column_names).to_batches(2**13):
            file.write(encoder.encode_lines(rows.to_pylist()))


def _for_json(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type == pa.float32():  # by way of its shortest text, or 0.1 would be written as 0.10000000149
        return column.cast(pa.string()).cast(pa.float64())
    return column.cast(pa.string()) if pa.types.is_temporal(column.type) else column


def _write_delimited(tables: Iterable[pa.Table], file: BinaryIO, separator: str) -> bool:
    has_defused = False
    for number, table in enumerate(tables):
        if number == 0:
            header = pa.Table.from_arrays(
                [pa.array([name]) for name in table.column_names], table.column_names
            )
            has_defused |= _write_rows(header, file, separator)
        has_defused |= _write_rows(table, file, separator)
    return has_defused


def _write_rows(table: pa.Table, file: BinaryIO, separator: str) -> bool:
    columns, has_defused, needs_quotes = [], False, False
    for column in (each.combine_chunks() for each in table.columns):
        if not cells.is_number(column.type):
            column = cells.as_text(column)
            is_formula = pc.match_substring_regex(column, _FORMULA)
            if is_formula.true_count:
                is_formula = pc.and_not(is_formula, pc.match_substring_regex(column, _SIGNED_NUMBER))
                column = pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)
                has_defused |= is_formula.true_count > 0
            # Any separator: a spreadsheet may split at another one, and find a formula behind it.
            needs_quotes |= pc.match_substring_regex(column, r'[",;\t\n\r]').true_count > 0
        elif column.type == pa.float64():
            column = cells.as_text(column)  # an id, which Arrow would write as 1e+15
        columns.append(column)
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if needs_quotes else "none"
    )
    pyarrow.csv.write_csv(pa.Table.from_arrays(columns, table.column_names), file, options)
    return has_defused
