"""Tables for the Spark tests, and the ways in which they compare models."""

import json
import os
import signal
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa

import hornbeam as xgb

# The quick compiler alone starts a JVM in half the time, and these jobs are too short for the other.
_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SETTINGS = {
    "spark.driver.extraJavaOptions": _JAVA,
    "spark.executor.extraJavaOptions": _JAVA,
    "spark.sql.execution.arrow.maxRecordsPerBatch": "1500",
    "spark.sql.shuffle.partitions": "3",
}
NUMBERS = ["a", "b", "c", "d"]


def make_table(n_rows, seed=0):
    """Numbers with gaps, text with a rare level, and a label for each task. Queries are scattered."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    level = random.integers(5, size=n_rows)
    signal = X[:, 0] + X[:, 1] * X[:, 2] + level % 2 + random.normal(size=n_rows) / 3
    text = np.array(["é", "b", "z", "", "a"], object)[level]
    text[-3:] = "late"
    query = random.integers(n_rows // 20, size=n_rows)
    columns = dict(zip(NUMBERS, X.T, strict=True)) | {
        "d": pa.array(X[:, 3], mask=X[:, 3] > 1),
        "text": pa.array(text, mask=random.random(n_rows) < 0.1),
        "id": np.arange(n_rows),
        "label": signal,
        "binary": (signal > 0.5).astype(int),
        "grade": np.digitize(signal, [0, 1, 2]),
        "weight": random.uniform(0.5, 2, n_rows),
        "margin": random.normal(size=n_rows) / 10,
        "held": random.random(n_rows) < 0.2,
        "query": np.char.add("q", query.astype(str)),
        "query_weight": 1.0 + query % 3,
    }
    return pa.table(columns)


def in_parts(spark, table, folder, ends):
    """The table in order, in partitions that end at these rows. Some may be empty."""
    import pyarrow.parquet

    frame = None
    for index, (start, end) in enumerate(zip([0, *ends], [*ends, len(table)], strict=True)):
        pyarrow.parquet.write_table(table.slice(start, end - start), path := f"{folder}/{index}.parquet")
        part = spark.read.parquet(path) if frame is None else spark.read.schema(frame.schema).parquet(path)
        frame = part if frame is None else frame.union(part)
    return frame


def trees(model):
    """All of a model that bears on its predictions."""
    booster = model if isinstance(model, xgb.Booster) else model.get_booster()
    with warnings.catch_warnings(action="ignore"):  # that other libraries cannot apply offsets
        learner = json.loads(booster.save_raw("json"))["learner"]
    return learner["gradient_booster"], learner["learner_model_param"]


def column(frame, name):
    values = [row[0] for row in frame.select(name).collect()]
    return np.array([each.toArray() if hasattr(each, "toArray") else each for each in values])


class Fault(xgb.callback.TrainingCallback):
    """In its third round one worker raises, or kills its process or its executor, the first `times` times."""

    def __init__(self, folder, how, rank=1, times=1):
        self.folder, self.how, self.rank, self.times = Path(folder), how, rank, times

    @property
    def count(self):
        return len(list(self.folder.glob("fault-*")))

    def after_iteration(self, model, epoch, evals_log):
        if epoch == 2 and xgb.collective.get_rank() == self.rank and self.count < self.times:
            (self.folder / f"fault-{self.count}").touch()
            if self.how == "raise":
                raise ZeroDivisionError("the first cause")
            if self.how == "executor":  # the parent of Spark's Python daemon
                os.kill(int(Path(f"/proc/{os.getppid()}/stat").read_text().split()[3]), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        return False
