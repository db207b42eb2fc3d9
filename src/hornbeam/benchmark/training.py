"""Raw rows to a trained model, beside the peers, with test losses."""

import dataclasses
import functools
import importlib
import statistics
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hornbeam.benchmark.grid import draw_grid
from hornbeam.benchmark.libraries import TRAINERS, Fit, Fitted, can_train, judge
from hornbeam.benchmark.report import Report, format_ratio, format_seconds, geometric_mean
from hornbeam.benchmark.settings import Settings
from hornbeam.benchmark.timing import race
from hornbeam.benchmark.workloads import FAMILIES, TRAINING, Workload

PEER_LOSS_MARGIN = 0.05
OWN_LOSS_MARGIN = 0.01
_FEWEST_SEEDS = 3


@dataclass(frozen=True)
class Outcome:
    """One workload's best times and mean test scores, by library, and hornbeam's seconds by stage."""

    name: str
    metric: str
    seconds: dict[str, float]
    scores: dict[str, float]
    stages: dict[str, float]

    def excess_loss(self, library: str) -> float | None:
        """How much worse than XGBoost's the library's score is, as a share of XGBoost's."""
        if library not in self.scores or "xgboost" not in self.scores:
            return None
        reference = self.scores["xgboost"]
        excess = (self.scores[library] - reference) / (abs(reference) or 1)
        return -excess if self.metric.startswith(("ndcg", "map@")) else excess

    def is_accurate(self, library: str) -> bool:
        excess = self.excess_loss(library)
        return excess is None or excess <= (OWN_LOSS_MARGIN if library == "hornbeam" else PEER_LOSS_MARGIN)

    def speed_up(self, peers: Iterable[str]) -> float | None:
        """Hornbeam's lead over the fastest of the peers that were accurate enough to count."""
        times = [self.seconds[peer] for peer in peers if peer in self.seconds and self.is_accurate(peer)]
        return min(times) / self.seconds["hornbeam"] if times and "hornbeam" in self.seconds else None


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


def _report_times(title: str, outcomes: Iterable[Outcome], libraries: Sequence[str]) -> list[Outcome]:
    peers = [library for library in libraries if library != "hornbeam"]
    rivals = {"vs XGBoost": ["xgboost"]} | ({"vs fastest peer": peers} if len(peers) > 1 else {})
    report = Report(title, ["workload", *(library.ljust(10) for library in libraries), *rivals])
    finished = []
    for outcome in outcomes:
        finished.append(outcome)
        times = [
            format_seconds(outcome.seconds.get(library)) + ("" if outcome.is_accurate(library) else " *")
            for library in libraries
        ]
        report.add(
            outcome.name, *times, *(format_ratio(outcome.speed_up(group)) for group in rivals.values())
        )
    means = [geometric_mean(outcome.speed_up(group) for outcome in finished) for group in rivals.values()]
    report.add("geometric mean", *[""] * len(libraries), *map(format_ratio, means))
    if not all(outcome.is_accurate(library) for outcome in finished for library in libraries):
        print(
            f"\n* Test loss over {OWN_LOSS_MARGIN:.0%} (hornbeam) or {PEER_LOSS_MARGIN:.0%} (a peer) "
            "worse than XGBoost's. Such a peer's time does not count."
        )
    return finished


def _report_scores(outcomes: Sequence[Outcome], libraries: Sequence[str]) -> None:
    headings = ["workload", "metric".ljust(19), *(library.ljust(9) for library in libraries), "excess loss"]
    report = Report("Test scores, and hornbeam's loss relative to XGBoost's", headings)
    for outcome in outcomes:
        scores = [f"{outcome.scores[name]:.5g}" if name in outcome.scores else "" for name in libraries]
        excess = outcome.excess_loss("hornbeam")
        report.add(outcome.name, outcome.metric, *scores, "" if excess is None else f"{excess:+z.2%}")


def _report_stages(outcomes: Sequence[Outcome]) -> None:
    stages = list(dict.fromkeys(stage for outcome in outcomes for stage in outcome.stages))
    if stages:
        report = Report("Hornbeam's time by stage", ["workload", *stages, "other"])
        for outcome in outcomes:
            other = outcome.seconds["hornbeam"] - sum(outcome.stages.values())
            times = [*map(outcome.stages.get, stages), other]
            report.add(outcome.name, *map(format_seconds, times))


def _compare(title: str, workloads: Sequence[Workload], libraries: Iterable[str], settings: Settings) -> None:
    libraries = settings.select_libraries(libraries)
    wanted = [workload for workload in workloads if settings.wants(workload.name)]
    outcomes = _report_times(
        title, (measure(workload, libraries, settings) for workload in wanted), libraries
    )
    _report_scores(outcomes, libraries)
    _report_stages(outcomes)


def run_training(settings: Settings) -> None:
    _compare("Training, binning included", TRAINING, TRAINERS, settings)


def run_families(settings: Settings) -> None:
    warnings.filterwarnings("ignore", ".*gblinear.*deprecated")
    _compare("Objectives and methods, binning included", FAMILIES, ["hornbeam", "xgboost"], settings)


def run_grid(settings: Settings) -> None:
    _compare("Random shapes and settings, binning included", draw_grid(settings), TRAINERS, settings)
