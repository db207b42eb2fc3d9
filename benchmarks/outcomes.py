"""What a comparison of fits found, and its tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from benchmarks.report import Report, format_ratio, format_seconds, geometric_mean

PEER_LOSS_MARGIN = 0.05
OWN_LOSS_MARGIN = 0.01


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

    @property
    def leads(self) -> tuple[float | None, float | None]:
        """Over XGBoost, and over the fastest peer."""
        return self.speed_up(["xgboost"]), self.speed_up(self.seconds.keys() - {"hornbeam"})


def _first_heading(names: Iterable[str]) -> str:
    return "workload".ljust(max(map(len, names), default=0))


def report_times(
    title: str, names: Iterable[str], outcomes: Iterable[Outcome], libraries: Sequence[str]
) -> list[Outcome]:
    """Prints each of the `outcomes`, which have these `names`, as soon as it is measured."""
    peers = [library for library in libraries if library != "hornbeam"]
    rivals = {"vs XGBoost": ["xgboost"]} | ({"vs fastest peer": peers} if len(peers) > 1 else {})
    report = Report(title, [_first_heading(names), *(library.ljust(10) for library in libraries), *rivals])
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


def report_scores(outcomes: Sequence[Outcome], libraries: Sequence[str]) -> None:
    headings = [
        _first_heading(each.name for each in outcomes),
        "metric".ljust(19),
        *(library.ljust(9) for library in libraries),
        "excess loss",
    ]
    report = Report("Test scores, and hornbeam's loss relative to XGBoost's", headings)
    for outcome in outcomes:
        scores = [f"{outcome.scores[name]:.5g}" if name in outcome.scores else "" for name in libraries]
        excess = outcome.excess_loss("hornbeam")
        report.add(outcome.name, outcome.metric, *scores, "" if excess is None else f"{excess:+z.2%}")


def report_stages(outcomes: Sequence[Outcome]) -> None:
    stages = list(dict.fromkeys(stage for outcome in outcomes for stage in outcome.stages))
    if stages:
        report = Report(
            "Hornbeam's time by stage", [_first_heading(each.name for each in outcomes), *stages, "other"]
        )
        for outcome in outcomes:
            other = outcome.seconds["hornbeam"] - sum(outcome.stages.values())
            times = [*map(outcome.stages.get, stages), other]
            report.add(outcome.name, *map(format_seconds, times))


def report_ranking(outcomes: Sequence[Outcome]) -> None:
    headings = [_first_heading(each.name for each in outcomes), "vs XGBoost", "vs fastest peer"]
    report = Report("Ranked by the lead over the fastest peer, worst first", headings)
    for outcome in sorted(outcomes, key=lambda each: each.leads[1] or 0):
        report.add(outcome.name, *map(format_ratio, outcome.leads))
