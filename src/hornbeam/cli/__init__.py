"""The `hornbeam` command. Each subcommand imports what it needs when it runs."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="Fast gradient-boosted trees with XGBoost's interface.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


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
            help="training (default), grid, families, prediction, mechanisms, memory, scaling, contention, "
            "start-up or all",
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
) -> None:
    """Time hornbeam beside its peers. Repeat -s, -w and -l, or give them lists with commas."""
    from hornbeam.benchmark.settings import Settings
    from hornbeam.benchmark.suites import choose_suites, run_suites

    settings = Settings(
        data_folder, _names(workload), _names(library), threads, repeats, rest, scale, seed, models
    )
    try:
        suites = choose_suites(_names(suite) or ["training"], settings)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    run_suites(suites, settings)


def main() -> None:
    app(prog_name="hornbeam")
