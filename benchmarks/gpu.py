"""Training and scoring on a GPU, beside XGBoost's and beside the CPU."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

import hornbeam
from benchmarks.datasets import Rows, synthetic
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.threads import DEPTH, fit_deep
from benchmarks.timing import race, time_calls
from hornbeam.runtime.cuda.finding import NoDevice, open_device

# Rows, columns and rounds.
TABLES = {"10Mx28": (10_000_000, 28, 200), "1Mx500": (1_000_000, 500, 200)}
_TEST_ROWS = 200_000


def _measure_bandwidth(device: Any) -> float:
    """Bytes read and written a second, in a copy far larger than the cache."""
    source, target = (device.zeros(1 << (30 if device.is_real else 20), np.uint8) for _ in range(2))

    def copy() -> None:
        device.copy(target.address, source.address, source.nbytes)
        device.wait()

    return 2 * source.nbytes / min(time_calls(copy).seconds for _ in range(5))


def _least_bytes(booster: hornbeam.Booster, rows: Rows) -> float:
    """What any fit of these trees must move: each summed row's codes and pair, and each round's margins.

    The root and each split's smaller child are summed, except at the last level. A sample counts their rows.
    """
    sample = hornbeam.DMatrix(rows.features[:20_000])
    leaves, summed = booster.predict(sample, pred_leaf=True).astype(np.intp), 0
    for tree, reached in zip(booster.learner.model.forest.trees, leaves.T, strict=True):
        left, right, parents = tree.nodes["left"], tree.nodes["right"], tree.nodes["parent"]
        counts, depths = np.bincount(reached, minlength=len(left)), np.zeros(len(left), np.intp)
        for node in range(len(left) - 1, 0, -1):
            counts[parents[node]] += counts[node]
            depths[len(left) - node] = depths[parents[len(left) - node]] + 1
        summed += (
            counts[0] + np.minimum(counts[left], counts[right])[(left >= 0) & (depths < DEPTH - 1)].sum()
        )
    per_round = 4 + 4 + 4 + 8  # a margin read and written, a label and a pair
    return len(rows) * (summed / len(leaves) * (rows.features.shape[1] + 8) + leaves.shape[1] * per_round)


def _ways_to_train(library: str, rows: Rows, rounds: int, threads: int) -> dict[str, Callable[[], Any]]:
    """From an array on the host. Users take any of these, so each library's quickest counts."""
    fit = functools.partial(
        fit_deep, library, label=rows.label, rounds=rounds, nthread=threads, device="cuda"
    )
    ways = {name: functools.partial(fit, name, rows.features) for name in ("DMatrix", "QuantileDMatrix")}
    if importlib.util.find_spec("cupy"):
        cupy = importlib.import_module("cupy")
        return {**ways, "CuPy": lambda: fit("QuantileDMatrix", cupy.asarray(rows.features))}
    return dict(ways)


def _log_loss(booster: Any, rows: Rows) -> float:
    margins = hornbeam.Booster(model_file=booster.save_raw()).inplace_predict(
        rows.features, predict_type="margin"
    )
    return float(np.logaddexp(0, margins * (1 - 2 * rows.label), dtype=np.float64).mean())


def _time_scoring(
    model: bytearray, library: str, features: np.ndarray, settings: Settings
) -> dict[str, float]:
    module = importlib.import_module(library)
    booster = module.Booster({"device": "cuda"}, model_file=model)
    calls = {
        "predict": lambda: booster.predict(module.DMatrix(features)),
        "SHAP": lambda: booster.predict(module.DMatrix(features[: len(features) // 10]), pred_contribs=True),
    }
    for call in calls.values():
        call()
    return {name: timing.seconds for name, timing in race(calls, settings).items()}


def run_gpu(settings: Settings) -> None:
    try:
        device = open_device("cuda")
    except NoDevice as error:
        print(f"\nThe gpu suite is skipped, as {error}.")
        return
    libraries = ["hornbeam", *settings.select_libraries(["xgboost"])]
    if "xgboost" in libraries and not importlib.import_module("xgboost").build_info()["USE_CUDA"]:
        libraries.remove("xgboost")
    bandwidth = _measure_bandwidth(device)
    title = f"{device.name}, which copies {bandwidth / 1e12:.2f} TB a second. Depth {DEPTH}, from the host"
    report = Report(title, ["table", "measure".ljust(36), "time", "over hornbeam's best", "test loss"])
    for name in filter(settings.wants, TABLES):
        n_rows, n_columns, rounds = TABLES[name]
        n_rows, rounds = settings.scaled(n_rows, 1000), settings.scaled(rounds, 2)
        whole = synthetic(n_rows + settings.scaled(_TEST_ROWS, 100), n_columns)
        rows, test = (
            Rows(whole.features[part], {"label": whole.label[part]})
            for part in (np.s_[:n_rows], np.s_[n_rows:])
        )
        fits: dict[str, Any] = {}
        for library in libraries:
            for way in _ways_to_train(library, test, 2, settings.threads).values():
                way()
            fits |= {
                f"{library}, {key}": way
                for key, way in _ways_to_train(library, rows, rounds, settings.threads).items()
            }
        timings = race(fits, settings)
        best = min(
            (timings[key] for key in timings if key.startswith("hornbeam")), key=lambda each: each.seconds
        )
        on_cpu = functools.partial(fit_deep, "hornbeam", "QuantileDMatrix", nthread=settings.threads)
        on_cpu(test.features, test.label, 2)
        timings[f"hornbeam, {settings.threads} CPU threads"] = cpu = time_calls(
            functools.partial(on_cpu, rows.features, rows.label, rounds)
        )
        if cpu.result.get_dump(with_stats=True) != best.result.get_dump(with_stats=True):
            raise AssertionError("The GPU's trees are not the CPU's.")
        for key, timing in timings.items():
            ratio = format_ratio(timing.seconds / best.seconds)
            report.add(
                name, key, format_seconds(timing.seconds), ratio, f"{_log_loss(timing.result, test):.5f}"
            )
        floor = _least_bytes(cpu.result, rows) / bandwidth
        report.add(
            name, "memory-bandwidth floor", format_seconds(floor), format_ratio(floor / best.seconds), ""
        )
        model, features = best.result.save_raw(), rows.features[:1_000_000]
        scoring = {library: _time_scoring(model, library, features, settings) for library in libraries}
        for library, times in scoring.items():
            for call, seconds in times.items():
                ratio = format_ratio(seconds / scoring["hornbeam"][call])
                report.add(name, f"{library}, {call}", format_seconds(seconds), ratio, "")
