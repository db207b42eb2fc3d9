"""`fit` and `transform` beside `xgboost.spark`, from a cached DataFrame, on two fresh Python workers."""

import functools
import importlib
import importlib.util
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

from benchmarks.datasets import synthetic
from benchmarks.report import Report, format_ratio, format_seconds
from benchmarks.settings import Settings
from benchmarks.spark_sessions import spark_session
from benchmarks.timing import race

FORMS = {"vector": 2_000_000, "columns": 1_000_000}  # with their rows
_COLUMNS, _ROUNDS, _WORKERS = 28, 50, 2
_NAMES = [f"x{index}" for index in range(_COLUMNS)]


def _cached_frame(session: Any, form: str, n_rows: int, folder: str) -> Any:
    """It has a file, and so a partition, for each worker."""
    import pyarrow.parquet
    from pyspark.ml.feature import VectorAssembler

    rows = synthetic(n_rows, _COLUMNS)
    table = pyarrow.table([*rows.features.T.astype(float, "C"), rows.label], [*_NAMES, "label"])
    size = -(-n_rows // _WORKERS)
    for index in range(_WORKERS):
        path = Path(folder, f"{index}.parquet")
        pyarrow.parquet.write_table(table.slice(index * size, size), path, use_dictionary=False)
    frame = session.read.parquet(folder)
    if form == "vector":
        frame = VectorAssembler(inputCols=_NAMES, outputCol="features").transform(frame).drop(*_NAMES)
    return frame.cache()


def _fit(library: str, frame: Any, form: str, rounds: int) -> Any:
    return (
        importlib.import_module(f"{library}.spark")
        .SparkXGBClassifier(
            features_col="features" if form == "vector" else _NAMES,
            num_workers=_WORKERS,
            n_estimators=rounds,
            learning_rate=0.1,
            verbose=False,
        )
        .fit(frame)
    )


def _transform(model: Any, frame: Any) -> None:
    """Spark computes every column, and writes none."""
    model.transform(frame).write.format("noop").mode("overwrite").save()


def _compare(frame: Any, form: str, settings: Settings, report: Report) -> None:
    n_rows = f"{frame.count():,}"  # which fills the cache
    libraries, rounds = settings.select_libraries(("hornbeam", "xgboost")), settings.scaled(_ROUNDS, 2)
    fits = race({each: functools.partial(_fit, each, frame, form, rounds) for each in libraries}, settings)
    scorings = race(
        {each: functools.partial(_transform, fits[each].result, frame) for each in libraries}, settings
    )
    losses = {
        each: fit.result.training_summary.train_objective_history["logloss"][-1] for each, fit in fits.items()
    }
    for call, timings in {"fit": fits, "transform": scorings}.items():
        ours, theirs = (
            timings[each].seconds if each in timings else None for each in ("hornbeam", "xgboost")
        )
        loss = " and ".join(f"{each:.4f}" for each in losses.values()) if call == "fit" else ""
        ratio = theirs / ours if ours and theirs else None
        times = format_seconds(ours), format_seconds(theirs), format_ratio(ratio)
        report.add(f"{form} {call}", n_rows, *times, loss)


def compare_on(session: Any, settings: Settings) -> None:
    title = f"A classifier of {settings.scaled(_ROUNDS, 2)} rounds on {_COLUMNS} cached features"
    report = Report(title, ["call", "rows".ljust(9), "hornbeam", "xgboost", "speed-up", "training log loss"])
    for form in filter(settings.wants, FORMS):
        with tempfile.TemporaryDirectory() as folder:
            frame = _cached_frame(session, form, settings.scaled(FORMS[form], 2000), folder)
            _compare(frame, form, settings, report)
            frame.unpersist(blocking=True)


def run(settings: Settings) -> None:
    if importlib.util.find_spec("pyspark") is None:
        print("\nThe spark suite needs the `spark` extra, and Java.")
        return
    logging.getLogger("XGBoost-PySpark").setLevel(logging.WARNING)
    threads = max(settings.threads // _WORKERS, 1)
    options = {
        "spark.driver.memory": "4g",
        "spark.python.worker.reuse": "false",  # so every call pays for starting Python, and for its imports
        "spark.sql.files.maxPartitionBytes": "1g",
        "spark.sql.files.minPartitionNum": str(_WORKERS),
        "spark.task.cpus": str(threads),
    }
    with (
        spark_session(f"local[{_WORKERS * threads}]", options) as session,
        warnings.catch_warnings(action="ignore", category=FutureWarning),  # pyspark's, of pandas 3
    ):
        compare_on(session, settings)
