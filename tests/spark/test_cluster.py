"""Executors in processes of their own, and their deaths."""

import base64
import re
import sys
from pathlib import Path

import pytest

pytest.importorskip("pyspark")

import hornbeam as xgb
from benchmarks.spark_sessions import spark_session
from hornbeam.errors import XGBoostError
from hornbeam.spark import SparkXGBRanker, SparkXGBRegressor, job
from tests.spark.frames import NUMBERS, SETTINGS, Fault, column, make_table, trees

TABLE = make_table(2_000)
OPTIONS = {"features_col": [*NUMBERS, "text"], "n_estimators": 6, "num_workers": 2, "verbose": False}


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return tmp_path_factory.mktemp("events")


@pytest.fixture(scope="module")
def frame(events):
    settings = {
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(events),
        "spark.stage.maxConsecutiveAttempts": "2",
    }
    with spark_session("local-cluster[2,1,1024]", SETTINGS | settings) as session:
        yield session.createDataFrame(TABLE)


def test_a_killed_worker_is_retried_and_the_secret_is_written_nowhere(
    frame, events, tmp_path, monkeypatch, capfd, caplog
):
    secrets, worker_args = [], xgb.RabitTracker.worker_args
    monkeypatch.setattr(
        xgb.RabitTracker,
        "worker_args",
        lambda tracker: secrets.append(worker_args(tracker)["dmlc_secret"]) or worker_args(tracker),
    )
    caplog.set_level("DEBUG", "py4j")
    fault = Fault(tmp_path, "process", rank=0)
    model = SparkXGBRegressor(callbacks=[fault], subsample=0.8, **OPTIONS).fit(frame)
    X = TABLE.select(OPTIONS["features_col"])
    twin = xgb.XGBRegressor(n_estimators=6, subsample=0.8).fit(X, TABLE["label"])
    assert fault.count == 1
    assert trees(model) == trees(twin)
    assert (column(model.transform(frame), "prediction") == twin.predict(X)).all()

    model.save(str(tmp_path / "model"))
    settings = frame.sparkSession.conf.getAll
    home = Path(settings["spark.local.dir"])
    logs = [*home.glob("work/*/*/std*"), *events.rglob("events*"), *tmp_path.rglob("part-*")]
    assert len(logs) >= 7
    texts = [str(settings), *capfd.readouterr(), *(path.read_text(errors="replace") for path in logs)]
    commands = re.findall(r"^j([\w+/=]{200,})$", caplog.text, re.MULTILINE)  # bytes, as Py4J sends them
    assert commands
    texts += [base64.b64decode(each).decode(errors="replace") for each in commands]
    assert not any(secrets[0] in text or "dmlc_secret" in text for text in texts)


def test_too_few_slots(frame, monkeypatch):
    monkeypatch.setattr(job, "_NEXT_SECONDS", 0.1)
    with pytest.raises(XGBoostError, match=r"num_workers is 3, but Spark has only [12] task slots"):
        SparkXGBRegressor(**OPTIONS | {"num_workers": 3}).fit(frame)


def test_a_worker_that_always_dies_ends_the_fit(frame, tmp_path):
    fault = Fault(tmp_path, "process", times=9)
    with pytest.raises(Exception, match="Python worker exited unexpectedly"):
        SparkXGBRegressor(callbacks=[fault], **OPTIONS).fit(frame)
    assert fault.count == 2


@pytest.mark.skipif(sys.platform != "linux", reason="finds the executor through /proc")
def test_a_lost_executor_changes_nothing_even_after_a_shuffle(frame, tmp_path):
    ranker, fault = SparkXGBRanker(label_col="grade", qid_col="query", **OPTIONS), Fault(tmp_path, "executor")
    wanted = trees(ranker.fit(frame.repartition(3)))
    assert trees(ranker.setParams(callbacks=[fault]).fit(frame.repartition(3))) == wanted
    assert fault.count == 1
