"""The subcommands and their options. Each imports what it needs when it runs, which keeps --help quick."""

import contextlib
import functools
import inspect
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from hornbeam.cli.messages import say
from hornbeam.cli.readers.options import DecimalMark, FileOptions
from hornbeam.data.dates import DateOrder
from hornbeam.runtime.optional import needs

_INTERRUPTED, _TERMINATED, _PIPE_CLOSED = 130, 143, 141  # as a shell reports those signals


ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="From `train`, or saved in Python.")]
TableFile = Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, Parquet or JSON.")]
Threads = Annotated[int | None, typer.Option(min=1, help="For the model. Results do not depend on it.")]


def column_option(*names: str, help: str) -> Any:
    return typer.Option(*names, metavar="COLUMN", help=help)


CarriedColumns = Annotated[list[str] | None, column_option("--id", help="Copy this column to the output.")]
KnownTarget = Annotated[
    str | None, column_option("--target", "-t", help="The true values. By default, as in training.")
]
Weight = Annotated[str | None, column_option(help="Each row's weight.")]
Query = Annotated[str | None, column_option("--qid", help="Each row's query, for a ranking model.")]
KnownOffset = Annotated[str | None, column_option(help="Each row's base margin. By default, as in training.")]


def _file_option(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Reading the file", **settings)


def _file_options(
    encoding: Annotated[
        str | None, _file_option(help="Such as cp1252. By default that of training, or else UTF-8.")
    ] = None,
    separator: Annotated[
        str | None, _file_option(help="One character, or `tab`. Found if not given.")
    ] = None,
    quotes: Annotated[
        bool | None, _file_option("--quotes/--no-quotes", help='Whether " encloses cells, as by default.')
    ] = None,
    skip_lines: Annotated[
        int | None, _file_option(min=0, help="Above the header. Found if not given.")
    ] = None,
    header_rows: Annotated[
        int | None, _file_option(min=1, help="The names, and any rows of units below. Found if not given.")
    ] = None,
    decimal: Annotated[DecimalMark | None, _file_option(help="The other mark separates thousands.")] = None,
    dates: Annotated[DateOrder | None, _file_option(help="For dates such as 01/02/2024.")] = None,
    na: Annotated[list[str] | None, _file_option(help="One more spelling of a missing value.")] = None,
    drop_total: Annotated[
        bool | None, _file_option("--drop-total/--keep-total", help="A row that sums the others.")
    ] = None,
) -> FileOptions:
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n\0'):
        raise typer.BadParameter("Give one ASCII character, or `tab`.", param_hint="--separator")
    markers = tuple(map(str.strip, na or ()))
    return FileOptions(
        encoding, separator, quotes, skip_lines, header_rows, decimal, dates, markers, drop_total
    )


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that make its `options`, and one-line errors."""
    flags = inspect.signature(_file_options).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        options = _file_options(**{name: arguments.pop(name) for name in flags})
        # A shell leaves the ~ in --output=~/file alone, and the checks must see the path that is written.
        arguments |= {name: each.expanduser() for name, each in arguments.items() if isinstance(each, Path)}
        with _one_line_errors():
            command(**arguments, options=options)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *flags.values())]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


@contextlib.contextmanager
def _one_line_errors() -> Iterator[None]:
    """Print errors and warnings as one line. SIGTERM unwinds the stack, so temporary files are removed."""
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
    try:
        with warnings.catch_warnings(), needs("This command"):
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            yield
            sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(_PIPE_CLOSED) from None
    except KeyboardInterrupt:
        say("Interrupted.")
        raise typer.Exit(_INTERRUPTED) from None
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        say(f"Error: {_describe(error)}")
        raise typer.Exit(1) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return (
            "Out of memory. For `train`, a smaller --memory moves the features to disk, but not the labels."
        )
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error) if isinstance(error, ValueError | ImportError) else f"{type(error).__name__}: {error}"


app = typer.Typer(
    help="Fast gradient-boosted trees with XGBoost's interface.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
@reads_a_table
def train(
    file: TableFile,
    options: FileOptions,
    target: Annotated[str, column_option("--target", "-t", help="The column to predict.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .json or .ubj file.")] = Path(
        "model.json"
    ),
    task: Annotated[
        Literal["classification", "regression"] | None,
        typer.Option(help="Inferred from the target if not given."),
    ] = None,
    ignore: Annotated[list[str] | None, column_option("--ignore", "--id", help="Leave it out.")] = None,
    categorical: Annotated[list[str] | None, column_option(help="Its values are codes.")] = None,
    numeric: Annotated[
        list[str] | None, column_option(help="It holds numbers; other text is missing.")
    ] = None,
    keep_case: Annotated[list[str] | None, column_option(help="In it, `a` and `A` are different.")] = None,
    weight: Weight = None,
    offset: Annotated[
        str | None, column_option(help="Added to each row's margin, such as the log of an exposure.")
    ] = None,
    time: Annotated[str | None, column_option(help="New rows will be later in it: validate forward.")] = None,
    group: Annotated[
        str | None, column_option(help="New rows will be of new groups: hold whole ones out.")
    ] = None,
    query: Query = None,
    valid: Annotated[Path | None, typer.Option(metavar="FILE", help="Validate on this table's rows.")] = None,
    objective: Annotated[
        str | None, typer.Option(metavar="NAME", help="The loss, such as count:poisson.")
    ] = None,
    effort: Annotated[
        Literal["fast", "default", "best"] | None, typer.Option(help="How much the Auto estimator tries.")
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option("--param", "-p", metavar="NAME=VALUE", help="For XGBClassifier or XGBRegressor."),
    ] = None,
    time_limit: Annotated[float | None, typer.Option(help="Seconds to spend on fitting.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For splits and sampling.")] = 0,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Such as 8GB. A table that needs more goes to disk.")
    ] = None,
    threads: Threads = None,
) -> None:
    """Fit a model to a table, and save it. Without --param, an Auto estimator chooses the settings."""
    from hornbeam.cli.training import ColumnChoices, parse_params, run_train

    extras = {"sample_weight": weight, "base_margin": offset, "groups": group, "qid": query}
    choices = ColumnChoices(
        target, extras, time, ignore or (), categorical or (), numeric or (), keep_case or ()
    )
    params = {"n_jobs": threads, "random_state": seed, "time_limit": time_limit} | parse_params(param or ())
    params |= {"effort": effort} if effort else {}
    run_train(file, valid, output, options, choices, task, objective, params, memory)


@app.command()
@reads_a_table
def predict(
    model: ModelFile,
    file: TableFile,
    options: FileOptions,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A table. By default, CSV on standard output.")
    ] = None,
    ids: CarriedColumns = None,
    offset: KnownOffset = None,
    interval: Annotated[
        float | None, typer.Option(metavar="COVERAGE", help="Add bounds that hold this share, such as 0.9.")
    ] = None,
    threads: Threads = None,
) -> None:
    """Write a prediction for each row, in the file's order."""
    from hornbeam.cli.predicting import run_predict

    run_predict(model, file, output, options, ids or (), offset, interval, threads)


@app.command()
@reads_a_table
def evaluate(
    model: ModelFile,
    file: TableFile,
    options: FileOptions,
    target: KnownTarget = None,
    weight: Weight = None,
    query: Query = None,
    offset: KnownOffset = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    threads: Threads = None,
) -> None:
    """Score a model on rows that it was not trained on."""
    from hornbeam.cli.evaluating import TruthColumns, run_evaluate

    run_evaluate(model, file, options, TruthColumns(target, weight, query, offset), as_json, threads)


@app.command()
@reads_a_table
def explain(
    model: ModelFile,
    options: FileOptions,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The rows to explain.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="For each row's SHAP values.")] = None,
    ids: CarriedColumns = None,
    threads: Threads = None,
) -> None:
    """Rank the columns by their SHAP values on a file or, without one, by gain."""
    from hornbeam.cli.predicting import run_explain

    run_explain(model, file, output, options, ids or (), threads)


@app.command()
@reads_a_table
def report(
    model: ModelFile,
    file: TableFile,
    options: FileOptions,
    output: Annotated[Path, typer.Option("--output", "-o", help="An .html file.")] = Path("report.html"),
    target: KnownTarget = None,
    weight: Weight = None,
    query: Query = None,
    offset: KnownOffset = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="P", help="The probability above which the later of two classes is chosen."),
    ] = None,
    threads: Threads = None,
) -> None:
    """Write one HTML page of scores, importances and plots, from rows that the model was not trained on."""
    from hornbeam.cli.evaluating import TruthColumns, run_report

    run_report(model, file, output, options, TruthColumns(target, weight, query, offset), threshold, threads)


@app.command()
def export(
    model: ModelFile,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="An .onnx file. By default, named as the model.")
    ] = None,
) -> None:
    """Write a model as an ONNX graph, which takes the table's own columns."""
    with _one_line_errors():
        from hornbeam.cli.exporting import run_export

        run_export(model.expanduser(), output and output.expanduser())


@app.command()
def demo() -> None:
    """Train on the handwritten digits that ship with scikit-learn, and print the score and time."""
    with _one_line_errors():
        from hornbeam.cli.demo import run_demo

        run_demo()


@app.command()
def warmup() -> None:
    """Compile ahead the kernels that the installed library lacks, as for a container image."""
    with _one_line_errors():
        from hornbeam.cli.warmup import run_warmup

        is_cached = run_warmup()
    if not is_cached:
        raise typer.Exit(1)
