"""Raw rows to a trained model, beside the peers, with test losses."""

import dataclasses
import functools
import importlib
import statistics
import sys
import warnings
from collections.abc import Iterable, Sequence

from benchmarks.chart import draw_chart
from benchmarks.grid import draw_grid
from benchmarks.libraries import TRAINERS, Fit, Fitted, can_train, judge
from benchmarks.outcomes import Outcome, report_ranking, report_scores, report_stages, report_times
from benchmarks.settings import Settings
from benchmarks.timing import race
from benchmarks.workloads import FAMILIES, HARD_CASES, TRAINING, Workload
from hornbeam.runtime.files import write_atomically

_FEWEST_SEEDS = 3


def measure(workload: Workload, libraries: Sequence[str], settings: Settings) -> Outcome:
    train, test = workload.load(settings)
    fit = Fit(workload, train, test, settings.scaled(workload.rounds, 2), workload.params(settings.threads))
    models: dict[str, list[Fitted]] = {library: [] for library in libraries if can_train(library, workload)}
    for library in models:
        importlib.import_module(library.partition("-")[0])
    if "hornbeam" in models:
        TRAINERS["hornbeam"](fit)  # compiles the kernels

    failed = set()

    def train_next(library: str) -> Fitted | None:
        params = workload.params(settings.threads, seed=len(models[library]))
        try:
            models[library].append(TRAINERS[library](dataclasses.replace(fit, params=params)))
        except Exception as error:
            if library == "hornbeam":
                raise
            if library not in failed:
                print(f"{library} failed on {workload.name}: {str(error).strip()}", file=sys.stderr)
            failed.add(library)
            return None
        return models[library][-1]

    if workload.is_sampled and settings.repeats > 1:
        settings = dataclasses.replace(settings, repeats=max(settings.repeats, _FEWEST_SEEDS))
    timings = race({library: functools.partial(train_next, library) for library in models}, settings)
    for library in failed:
        del models[library], timings[library]
    metric, scores = "", {}
    for library, fitted in models.items():
        distinct = fitted if workload.is_sampled else fitted[:1]
        verdicts = [judge(workload, test, model.predict_margins(test.features)) for model in distinct]
        metric, scores[library] = verdicts[0][0], statistics.fmean(score for _, score in verdicts)
    stages = timings["hornbeam"].result.booster.stage_seconds if "hornbeam" in timings else {}
    seconds = {library: timing.seconds for library, timing in timings.items()}
    return Outcome(workload.name, metric, seconds, scores, stages)


def _compare(
    title: str, workloads: Sequence[Workload], libraries: Iterable[str], settings: Settings
) -> list[Outcome]:
    libraries = settings.select_libraries(libraries)
    measured = (measure(workload, libraries, settings) for workload in workloads)
    outcomes = report_times(title, [workload.name for workload in workloads], measured, libraries)
    report_scores(outcomes, libraries)
    report_stages(outcomes)
    return outcomes


def _wanted(workloads: Iterable[Workload], settings: Settings) -> list[Workload]:
    return [workload for workload in workloads if settings.wants(workload.name)]


def run_training(settings: Settings) -> None:
    outcomes = _compare("Training, binning included", _wanted(TRAINING, settings), TRAINERS, settings)
    if settings.chart is not None:
        write_atomically(settings.chart, draw_chart(outcomes, settings.threads).encode())


def run_hard_cases(settings: Settings) -> None:
    title = "The hardest shapes, binning included"
    _compare(title, _wanted(HARD_CASES, settings), TRAINERS, settings.with_short_rests())


def run_families(settings: Settings) -> None:
    warnings.filterwarnings("ignore", ".*gblinear.*deprecated")
    title = "Objectives and methods, binning included"
    _compare(title, _wanted(FAMILIES, settings), ["hornbeam", "xgboost"], settings)


def run_grid(settings: Settings) -> None:
    title = "Random shapes and settings, binning included"
    report_ranking(_compare(title, draw_grid(settings), TRAINERS, settings.with_short_rests()))
