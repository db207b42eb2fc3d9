"""The suites by name."""

import importlib.metadata
import platform
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from benchmarks import (
    auto,
    categories,
    cluster,
    collective,
    command_line,
    disk,
    efforts,
    explanations,
    gpu,
    grid,
    imported,
    interfaces,
    mechanisms,
    model_calls,
    outputs,
    prediction,
    processes,
    spark,
    start_up,
    threads,
    training,
    training_calls,
    workloads,
)
from benchmarks.libraries import TRAINERS
from benchmarks.scorers import SCORERS
from benchmarks.settings import Settings


@dataclass(frozen=True)
class Suite:
    run: Callable[[Settings], None]
    workloads: Collection[str]


SUITES = {
    "training": Suite(training.run_training, [each.name for each in workloads.TRAINING]),
    "hard-cases": Suite(training.run_hard_cases, [each.name for each in workloads.HARD_CASES]),
    "grid": Suite(training.run_grid, grid.NUMBERS),
    "interfaces": Suite(interfaces.run_interfaces, interfaces.WORKLOADS),
    "training-calls": Suite(training_calls.run, training_calls.CASES),
    "families": Suite(training.run_families, [each.name for each in workloads.FAMILIES]),
    "outputs": Suite(outputs.run, outputs.TABLES),
    "mechanisms": Suite(mechanisms.run_mechanisms, mechanisms.TABLES),
    "memory": Suite(processes.run_memory, processes.MEMORY_SHAPES),
    "scaling": Suite(processes.run_scaling, ()),
    "threads": Suite(threads.run_threads, threads.TABLES),
    "gpu": Suite(gpu.run_gpu, gpu.TABLES),
    "disk": Suite(disk.run, ()),
    "dask": Suite(cluster.run, ()),
    "collective": Suite(collective.run, ()),
    "spark": Suite(spark.run, spark.FORMS),
    "contention": Suite(processes.run_contention, ()),
    "start-up": Suite(start_up.run, start_up.SCRIPTS),
    "command-line": Suite(command_line.run, command_line.FILES),
    "auto": Suite(auto.run, auto.TABLES),
    "effort": Suite(efforts.run, efforts.TABLES),
    "categories": Suite(categories.run, categories.TABLES),
    "imported": Suite(imported.run, imported.MODELS),
    "prediction": Suite(prediction.run, prediction.WORKLOADS),
    "explanations": Suite(explanations.run, explanations.WORKLOADS),
    "model-calls": Suite(model_calls.run, model_calls.MODELS),
}


def _check_names(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    known = list(dict.fromkeys(known))
    for name in names:
        if name not in known:
            raise ValueError(f"There is no {kind} {name!r} here. Choose from: {', '.join(known)}.")


def choose_suites(names: Sequence[str], settings: Settings) -> list[Suite]:
    """The named suites that have any of the wanted workloads. A name that means nothing is a ValueError."""
    _check_names("suite", names, [*SUITES, "all"])
    suites = [SUITES[name] for name in (SUITES if "all" in names else dict.fromkeys(names))]
    _check_names("workload", settings.workloads, (name for suite in suites for name in suite.workloads))
    _check_names("library", settings.libraries, [*TRAINERS, *SCORERS, *auto.FITTERS, *efforts.CONTENDERS])
    if absent := set(settings.libraries) - set(settings.select_libraries(settings.libraries)):
        raise ValueError(f"Not installed: {', '.join(sorted(absent))}. The `bench` extra has the peers.")
    suites = [
        suite for suite in suites if not settings.workloads or any(map(settings.wants, suite.workloads))
    ]
    if settings.chart is not None:
        if SUITES["training"] not in suites or not (settings.runs("hornbeam") and settings.runs("xgboost")):
            raise ValueError("--chart needs the training suite, with hornbeam and xgboost.")
        if settings.chart.suffix.lower() != ".svg" or not settings.chart.parent.is_dir():
            raise ValueError(f"--chart takes an .svg file in a folder that exists, not {settings.chart}.")
    return suites


def run_suites(suites: Iterable[Suite], settings: Settings) -> None:
    distributions = importlib.metadata.packages_distributions()
    modules = dict.fromkeys(library.partition("-")[0] for library in settings.select_libraries(TRAINERS))
    versions = [
        f"{name} {importlib.metadata.version(distributions.get(name, [name])[0])}" for name in modules
    ]
    print(f"{', '.join(versions)}; Python {platform.python_version()} on {platform.machine()}")
    print(f"{settings.threads} threads, best of {settings.repeats}, scale {settings.scale:g}")
    for suite in suites:
        suite.run(settings)
