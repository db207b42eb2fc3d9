"""The benchmark's rules and plumbing, on tiny made-up tables. No time is asserted."""

import numpy as np
import pytest
from typer.testing import CliRunner

from hornbeam.benchmark.datasets import Rows, load, split
from hornbeam.benchmark.libraries import judge
from hornbeam.benchmark.settings import Settings
from hornbeam.benchmark.timing import race
from hornbeam.benchmark.training import Outcome
from hornbeam.benchmark.workloads import TRAINING
from hornbeam.cli import app
from tests.benchmark.tables import write_tables


@pytest.fixture
def folder(tmp_path):
    return write_tables(tmp_path)


def benchmark(folder, *options):
    return CliRunner().invoke(
        app, ["benchmark", str(folder), "--repeats=1", "--rest=0", "--scale=0.001", *options]
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["-w", "tall-leafwise,wide-sampled,adult", "-w", "reviews"], ["reviews", "logloss", "histograms"]),
        (["-s", "families", "-w", "ndcg-every-round,gblinear"], ["ndcg@32", "geometric mean"]),
        (["-s", "grid", "-l", "hornbeam"], ["sparse", "categories", "geometric mean"]),
        (["-s", "mechanisms", "-w", "tall"], ["double / single", "subsample=0.5"]),
        (["-s", "memory", "-w", "tall", "-l", "hornbeam"], ["memory"]),
        (["-s", "scaling"], ["20,000", "over one thread"]),
        (["-s", "contention", "-l", "hornbeam"], ["crowded"]),
        (["-s", "disk", "-l", "hornbeam"], ["1.00x", "in memory"]),
        (["-s", "dask", "-l", "hornbeam"], ["1.00x", "bytes that a worker sends", "estimate"]),
        (["-s", "command-line", "-w", "adult.csv"], ["adult.csv", "predict", "speed-up"]),
    ],
    ids=[
        "training",
        "families",
        "grid",
        "mechanisms",
        "memory",
        "scaling",
        "contention",
        "disk",
        "dask",
        "command-line",
    ],
)
def test_suite_runs(options, expected, folder):
    result = benchmark(folder, *options)
    assert result.exit_code == 0, result.exception
    assert all(words in result.stdout.lower() for words in expected), result.stdout


@pytest.mark.parametrize("option", ["--suite", "--workload", "--library"])
def test_unknown_names_are_refused(option, folder):
    result = benchmark(folder, option, "nonsense")
    assert result.exit_code == 2
    assert "nonsense" in result.output


def test_a_peer_counts_only_at_a_loss_near_xgboosts():
    seconds = {"hornbeam": 1.0, "xgboost": 8.0, "lightgbm": 2.0, "hessboost": 3.0}
    outcome = Outcome(
        "", "rmse", seconds, {"hornbeam": 1.02, "xgboost": 1, "lightgbm": 1.06, "hessboost": 1.04}, {}
    )
    assert outcome.speed_up(["xgboost", "lightgbm", "hessboost"]) == 3
    assert not outcome.is_accurate("hornbeam")
    assert Outcome("", "ndcg@32", seconds, {"hornbeam": 0.9, "xgboost": 0.8}, {}).is_accurate("hornbeam")


def test_contenders_take_turns(folder):
    turns = []
    race({name: lambda name=name: turns.append(name) for name in "ab"}, Settings(folder, repeats=2, rest=0))
    assert turns == list("abab")


def test_judge_scores_the_margins_that_it_is_given():
    margins, label = np.array([-1, 2, 0.5], np.float32), np.array([0, 1, 0], np.float32)
    metric, loss = judge(TRAINING[0], Rows(np.zeros((3, 1)), {"label": label}), margins)
    assert (metric, loss) == ("logloss", pytest.approx(np.mean(np.logaddexp(0, margins) - label * margins)))


def test_queries_are_not_divided(folder):
    train, test = split(load("kdd04_protein", Settings(folder)), Settings(folder), by_query=True)
    assert (len(train), len(test), train.features.shape[1]) == (480, 120, 3)
    assert not set(train.columns["qid"]) & set(test.columns["qid"])
