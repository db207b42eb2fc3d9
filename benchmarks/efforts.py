"""The Auto estimators' levels of `effort` on small tables, against version 0.1.0's losses and times."""

import contextlib
import csv
import functools
import multiprocessing
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import hornbeam
from benchmarks.auto import format_closely, loss_of
from benchmarks.datasets import Rows
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.timing import race

TABLES = (  # noqa: SIM905
    "airfare coil2000 concrete cpu_act credit_g gapminder hill_valley house_16h kin8nm letter magic "
    "music_origin pol power_plant puma8nh saratoga_houses satimage spambase splice telco_churn "
    "texas_housing vehicle wine_white young_wages"
).split()
_KEPT_ASIDE = TABLES[1::3]  # while the recipes were chosen
CONTENDERS = {f"hornbeam-{effort}": effort for effort in ("fast", "default", "best")}
_TRAINING_SHARE, _MOST_ROWS = 0.6, 4000


@functools.cache
def _load(name: str, settings: Settings) -> tuple[Rows, Rows]:
    import pandas

    frame = pandas.read_parquet(settings.folder / "small" / f"{name}.parquet")
    label = frame.pop("target").to_numpy()
    cut = settings.scaled(min(int(_TRAINING_SHARE * len(frame)), _MOST_ROWS), 200)
    return Rows(frame[:cut], {"label": label[:cut]}), Rows(frame[cut:], {"label": label[cut:]})


def _fit(name: str, settings: Settings, **options: Any) -> Any:
    rows = _load(name, settings)[0]
    kind = hornbeam.AutoRegressor if rows.label.dtype.kind == "f" else hornbeam.AutoClassifier
    return kind(n_jobs=settings.threads, progress_bar=False, **options).fit(rows.features, rows.label)


def _fit_and_forget(name: str, settings: Settings) -> None:
    _fit(name, settings)


@contextlib.contextmanager
def _other_version(source: Path | None) -> Iterator[Callable[[str, Settings], None] | None]:
    """A function that fits a table in a process that imports hornbeam from `source`."""
    if source is None:
        yield None
        return
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        sys.path.insert(0, str(source))
        try:
            process.submit(int).result()  # starts it, with this path
        finally:
            sys.path.pop(0)
        yield lambda *arguments: process.submit(_fit_and_forget, *arguments).result()


def run(settings: Settings) -> None:
    efforts = [each for name, each in CONTENDERS.items() if name in settings.libraries] or ["fast", "default"]
    with (settings.folder / "small" / "losses.csv").open() as file:
        earlier = {row["table"]: float(row["auto_be39e47"]) for row in csv.DictReader(file)}
    headings = [f"{effort}: {column}" for effort in efforts for column in ("loss", "time", "ratio")]
    report = Report(
        "Test loss over version 0.1.0's, time to fit, and time over --baseline's", ["table", *headings]
    )
    losses, ratios = dict[str, list[float]](), dict[str, list[float]]()  # by table, and then by effort
    with _other_version(settings.baseline) as fit_baseline:
        for name in filter(settings.wants, TABLES):
            fits: dict[str, Callable[[], Any]] = {
                effort: functools.partial(_fit, name, settings, effort=effort) for effort in efforts
            }
            _fit(name, settings, effort="fast" if losses else "default")  # to compile its kernels
            if fit_baseline:
                fits["baseline"] = functools.partial(fit_baseline, name, settings)
                fits["baseline"]()
            timings, test = race(fits, settings.with_short_rests()), _load(name, settings)[1]
            cells, losses[name] = [], []
            for timing in map(timings.__getitem__, efforts):
                predict = getattr(timing.result, "predict_proba", timing.result.predict)
                losses[name].append(loss_of(predict(test.features), test) / earlier[name])
                ratio = timing.seconds / timings["baseline"].seconds if fit_baseline else None
                ratios.setdefault(name, []).extend([ratio] if ratio else [])
                cells += [
                    format_closely(losses[name][-1]),
                    format_seconds(timing.seconds),
                    format_ratio(ratio),
                ]
            report.add(name, *cells)
    aside = [name for name in losses if name in _KEPT_ASIDE]
    summaries = (
        ("median", statistics.median, losses),
        ("median, kept aside", statistics.median, aside),
        ("worst", max, losses),
    )
    for title, summary, names in summaries:
        cells = []
        for at in range(len(efforts)) if names else ():
            ratio = summary([ratios[name][at] for name in names]) if settings.baseline else None
            cells += [format_closely(summary([losses[name][at] for name in names])), "", format_ratio(ratio)]
        if cells:
            report.add(title, *cells)
