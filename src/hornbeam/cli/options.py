"""The arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hornbeam.cli.messages import one_line_errors
from hornbeam.cli.readers.options import DateOrder, DecimalMark, FileOptions


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="From `train`, or saved in Python.")]
TableFile = Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, Parquet or JSON Lines.")]
Threads = Annotated[int | None, typer.Option(min=1, help="For the model. Results do not depend on it.")]


def column_option(*names: str, help: str) -> Any:
    return typer.Option(*names, metavar="COLUMN", help=help)


CarriedColumns = Annotated[list[str] | None, column_option("--id", help="Copy this column to the output.")]
KnownTarget = Annotated[
    str | None, column_option("--target", "-t", help="The true values. By default, as in training.")
]
Weight = Annotated[str | None, column_option(help="Each row's weight.")]
Query = Annotated[str | None, column_option("--qid", help="Each row's query, for a ranking model.")]


def _file_option(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Reading the file", **settings)


def _file_options(
    encoding: Annotated[str, _file_option(help="Such as cp1252 or utf-16.")] = "utf-8",
    separator: Annotated[
        str | None, _file_option(help="One character, or `tab`. Found if not given.")
    ] = None,
    quotes: Annotated[bool, _file_option(help='Whether " encloses cells, or is a plain character.')] = True,
    skip_lines: Annotated[
        int | None, _file_option(min=0, help="Above the header. Found if not given.")
    ] = None,
    decimal: Annotated[DecimalMark | None, _file_option(help="The other mark separates thousands.")] = None,
    dates: Annotated[DateOrder | None, _file_option(help="For dates such as 01/02/2024.")] = None,
    na: Annotated[list[str] | None, _file_option(help="One more spelling of a missing value.")] = None,
    drop_total: Annotated[
        bool | None, _file_option("--drop-total/--keep-total", help="A last row that is labelled Total.")
    ] = None,
) -> FileOptions:
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n\0'):
        raise typer.BadParameter("Give one ASCII character, or `tab`.", param_hint="--separator")
    return FileOptions(
        encoding, separator, quotes, skip_lines, decimal, dates, tuple(map(str.strip, na or ())), drop_total
    )


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags that make its `options`, and one-line errors."""
    flags = inspect.signature(_file_options).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        options = _file_options(**{name: arguments.pop(name) for name in flags})
        # A shell leaves the ~ in --output=~/file alone, and the checks must see the path that is written.
        arguments |= {name: each.expanduser() for name, each in arguments.items() if isinstance(each, Path)}
        with one_line_errors():
            command(**arguments, options=options)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *flags.values())]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
