"""`python -m benchmarks DATA_FOLDER`, from the root of a checkout."""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks.settings import Settings
from benchmarks.suites import choose_suites, run_suites

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _names(options: list[str] | None) -> tuple[str, ...]:
    return tuple(name for option in options or () for name in option.split(","))


@app.command()
def benchmark(
    data_folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Holds the tables.")],
    suite: Annotated[
        list[str] | None,
        typer.Option(
            "--suite",
            "-s",
            help="training (default), grid, interfaces, families, prediction, mechanisms, memory, scaling, "
            "contention, threads, gpu, disk, dask, spark, start-up, command-line, auto or all",
        ),
    ] = None,
    workload: Annotated[list[str] | None, typer.Option("--workload", "-w", help="Only these.")] = None,
    library: Annotated[list[str] | None, typer.Option("--library", "-l", help="Only these.")] = None,
    threads: Annotated[int, typer.Option(min=1, help="For every library.")] = 2,
    repeats: Annotated[int, typer.Option(min=1, help="Turns each library gets. Its best counts.")] = 2,
    rest: Annotated[float, typer.Option(min=0, help="Seconds between turns.")] = 0.5,
    scale: Annotated[float, typer.Option(min=0, max=1, help="Shrinks rows and rounds, for a trial.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="Draws another grid.")] = 0,
    models: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Keeps the models to score between runs."),
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(dir_okay=False, help="An .svg file for the training suite's ratios.")
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Another version's src, for the effort suite."),
    ] = None,
) -> None:
    """Time hornbeam beside its peers. Repeat -s, -w and -l, or give them lists with commas."""
    settings = Settings(
        data_folder,
        _names(workload),
        _names(library),
        threads,
        repeats,
        rest,
        scale,
        seed,
        models,
        chart,
        baseline,
    )
    try:
        suites = choose_suites(_names(suite) or ["training"], settings)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    run_suites(suites, settings)


if __name__ == "__main__":
    app(prog_name="python -m benchmarks")
