"""The `hornbeam` command. Each subcommand imports what it needs when it runs."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from hornbeam.cli.messages import say
from hornbeam.cli.options import (
    CarriedColumns,
    KnownTarget,
    ModelFile,
    Query,
    TableFile,
    Task,
    Threads,
    Weight,
    column_option,
    reads_a_table,
)
from hornbeam.cli.readers.options import FileOptions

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
    task: Annotated[Task | None, typer.Option(help="Inferred from the target if not given.")] = None,
    ignore: Annotated[list[str] | None, column_option("--ignore", "--id", help="Leave it out.")] = None,
    categorical: Annotated[list[str] | None, column_option(help="Its values are codes.")] = None,
    numeric: Annotated[
        list[str] | None, column_option(help="It holds numbers; other text is missing.")
    ] = None,
    keep_case: Annotated[list[str] | None, column_option(help="In it, `a` and `A` are different.")] = None,
    weight: Weight = None,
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

    choices = ColumnChoices(target, weight, ignore or (), categorical or (), numeric or (), keep_case or ())
    params = {"n_jobs": threads, "random_state": seed, "time_limit": time_limit} | parse_params(param or ())
    run_train(file, output, options, choices, task, params, memory)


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
    interval: Annotated[
        float | None, typer.Option(metavar="COVERAGE", help="Add bounds that hold this share, such as 0.9.")
    ] = None,
    threads: Threads = None,
) -> None:
    """Write a prediction for each row, in the file's order."""
    from hornbeam.cli.predicting import run_predict

    run_predict(model, file, output, options, ids or (), interval, threads)


@app.command()
@reads_a_table
def evaluate(
    model: ModelFile,
    file: TableFile,
    options: FileOptions,
    target: KnownTarget = None,
    weight: Weight = None,
    query: Query = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    threads: Threads = None,
) -> None:
    """Score a model on rows that it was not trained on."""
    from hornbeam.cli.evaluating import TruthColumns, run_evaluate

    run_evaluate(model, file, options, TruthColumns(target, weight, query), as_json, threads)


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
    threads: Threads = None,
) -> None:
    """Write one HTML page of scores, importances and plots, from rows that the model was not trained on."""
    from hornbeam.cli.evaluating import TruthColumns, run_report

    run_report(model, file, output, options, TruthColumns(target, weight, query), threads)


@app.command()
def demo() -> None:
    """Train on the handwritten digits that ship with scikit-learn, and print the score and time."""
    from hornbeam.cli.demo import run_demo

    run_demo()


@app.command()
def warmup() -> None:
    """Compile every feature's kernels into the cache, for container images."""
    from hornbeam.cli.warmup import run_warmup

    if not run_warmup():
        raise typer.Exit(1)


def main() -> None:
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    # Arrow's own allocator, and each thread of SciPy's BLAS, claim memory that they would not use here. It
    # still counts against a limit such as `ulimit -d`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that the terminal's encoding lacks
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="hornbeam", standalone_mode=False))
    except typer.TyperException as error:
        say(f"Error: {error.format_message()} See --help.")
        sys.exit(error.exit_code)
    finally:
        gc.freeze()  # or Python would search them all once more on its way out
