"""What a machine that has never run the library waits for. Each run has an empty home folder."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import hornbeam
from benchmarks.datasets import synthetic
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.workloads import BINARY

_PREAMBLE = """
import time
import numpy as np
import {library} as xgb

X, stall = np.random.default_rng(0).standard_normal((5000, 10), dtype=np.float32), 0.0
xgb.set_config(nthread={threads})
"""
_ENDING = """
print(stall, open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""
SCRIPTS = {
    "estimator": """
model = xgb.XGBClassifier().fit(X[:1000], X[:1000, 0] + X[:1000, 1] > 0)
model.predict(X[:1000])
model.get_booster().predict(xgb.DMatrix(X[:1000]), pred_contribs=True)
""",
    "train": """
matrix = xgb.DMatrix(X[:1000], X[:1000, 0] + X[:1000, 1] > 0)
booster = xgb.train(dict(objective="binary:logistic"), matrix, 100)
booster.predict(matrix)
booster.predict(matrix, pred_contribs=True)
""",
    "load": """
xgb.Booster(model_file="model.ubj").inplace_predict(X[:1])
""",
    "service": """
booster = xgb.Booster(model_file="model.ubj")
calls = [lambda n=n: booster.inplace_predict(X[:n]) for n in (1, 3, 40, 700, 5000)]
calls += [lambda n=n: booster.predict(xgb.DMatrix(X[:n]), pred_contribs=True) for n in (1, 50)]
for call in calls:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    stall = max(stall, max(seconds) - min(seconds))
""",
}


class _Run(NamedTuple):
    seconds: float
    stall: float  # the most that one call took beyond the quickest like it
    peak_bytes: int


def _run_script(script: str, folder: str) -> _Run:
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "HORNBEAM_CACHE_DIR"), home)
        start = time.perf_counter()
        finished = subprocess.run(
            [sys.executable, "-c", script], cwd=folder, env=environment, check=True, capture_output=True
        )
        seconds = time.perf_counter() - start
    stall, kilobytes = finished.stdout.split()
    return _Run(seconds, float(stall), int(kilobytes) * 1024)


def _save_model(path: Path) -> None:
    rows = synthetic(5000, 10)
    hornbeam.train(BINARY, hornbeam.DMatrix(rows.features, rows.label), 100).save_model(path)


def run(settings: Settings) -> None:
    if sys.platform != "linux":
        print("\nThe start-up suite reads /proc, so it runs on Linux only.")
        return
    libraries = settings.select_libraries(("hornbeam", "xgboost"))
    headings = ["script", "library", "process", "over XGBoost's", "peak MB", "longest stall"]
    report = Report("Whole processes, each with an empty home folder", headings)
    with tempfile.TemporaryDirectory() as folder:
        _save_model(Path(folder, "model.ubj"))
        for name in filter(settings.wants, SCRIPTS):
            runs: dict[str, list[_Run]] = {library: [] for library in libraries}
            for _ in range(settings.repeats):
                for library in libraries:
                    time.sleep(settings.rest)
                    preamble = _PREAMBLE.format(library=library, threads=settings.threads)
                    runs[library].append(_run_script(preamble + SCRIPTS[name] + _ENDING, folder))
            best = {library: min(each) for library, each in runs.items()}
            for library, own in best.items():
                report.add(
                    name,
                    library,
                    format_seconds(own.seconds),
                    format_ratio(own.seconds / best["xgboost"].seconds if "xgboost" in best else None),
                    f"{own.peak_bytes / 1e6:.0f}",
                    format_seconds(own.stall or None),
                )
