"""The benchmark's rules and plumbing, on tiny made-up tables. No time is asserted."""

import dataclasses
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks.__main__ import app
from benchmarks.chart import draw_chart
from benchmarks.datasets import Rows, load, split
from benchmarks.grid import draw_grid
from benchmarks.libraries import judge
from benchmarks.outcomes import Outcome
from benchmarks.recipes import Recipe
from benchmarks.settings import Settings
from benchmarks.timing import race
from benchmarks.workloads import BINARY, TRAINING
from tests.benchmarks.tables import write_tables


@pytest.fixture
def folder(tmp_path):
    return write_tables(tmp_path)


def benchmark(folder, *options):
    return CliRunner().invoke(app, [str(folder), "--repeats=1", "--rest=0", "--scale=0.001", *options])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["-w", "tall-leafwise,wide-sampled,adult", "-w", "reviews"], ["reviews", "logloss", "histograms"]),
        (["-s", "hard-cases", "-w", "many-bins,tiny"], ["many-bins", "geometric mean"]),
        (["-s", "families", "-w", "ndcg-every-round,gblinear"], ["ndcg@32", "geometric mean"]),
        (["-s", "grid", "-l", "hornbeam"], ["sparse", "categories", "worst first"]),
        (
            ["-s", "interfaces", "-w", "small", "--threads=1"],
            ["cv-small-frame", "search-small-array", "worst first"],
        ),
        (["-s", "mechanisms", "-w", "tall"], ["double / single", "subsample=0.5"]),
        (["-s", "outputs", "-w", "classes-100"], ["split_outputs=8", "classes-100"]),
        (["-s", "memory", "-w", "tall", "-l", "hornbeam"], ["memory"]),
        (["-s", "imported"], ["lightgbm-31x100", "catboost-d6x500", "shap"]),
        (["-s", "explanations", "-w", "shap-4k,dependence-proba"], ["shap-4k", "100.000%"]),
        (["-s", "scaling"], ["20,000", "over one thread"]),
        (["-s", "contention", "-l", "hornbeam"], ["crowded"]),
        (["-s", "start-up", "-w", "load", "-l", "hornbeam"], ["load", "peak mb"]),
        (["-s", "disk", "-l", "hornbeam"], ["1.00x", "in memory"]),
        (["-s", "dask", "-l", "hornbeam"], ["1.00x", "bytes that a worker sends", "estimate"]),
        (["-s", "collective", "-l", "hornbeam"], ["1.00x", "mb a second", "estimate"]),
        (["-s", "command-line", "-w", "adult.csv"], ["adult.csv", "predict", "speed-up"]),
        (["-s", "model-calls"], ["load-and-row", "columns-4m", "chain"]),
        (["-s", "effort", "-w", "magic"], ["fast: loss", "median, kept aside"]),
        (["-s", "auto", "-w", "adult,clothing_reviews"], ["adult", "catboost", "geometric mean"]),
    ],
    ids=lambda words: words[1] if words[0].startswith("-") else "",
)
def test_suite_runs(options, expected, folder):
    for peer in {"outputs": ["xgboost"], "imported": ["lightgbm", "catboost"]}.get(options[1], []):
        pytest.importorskip(peer)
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


@pytest.mark.parametrize("seed", range(10))
def test_every_draw_covers_the_ranges_within_the_peers_means(seed, tmp_path):
    grid = draw_grid(Settings(tmp_path, seed=seed))
    sizes = np.array([[w.n_rows, w.n_columns, w.options["max_depth"], w.options["max_bin"]] for w in grid])
    assert sizes.min(axis=0).tolist() == [1000, 5, 3, 16]
    assert sizes.max(axis=0).tolist() == [10_000_000, 4000, 14, 1024]
    assert (sizes[:, 0] * sizes[:, 1]).max() <= 5e7
    for trait in ("missing_share", "density", "levels", "is_weighted", "watch", "is_sampled"):
        assert len({getattr(each, trait) for each in grid}) > 1
    assert len({each.container for each in grid}) >= 5
    assert draw_grid(Settings(tmp_path, ("7",), seed=seed)) == [grid[6]]


def test_a_recipe_makes_the_table_that_it_describes(tmp_path):
    plain = Recipe("", "", 1, BINARY, n_rows=4000, n_columns=40, container="float32")

    def features(**traits):
        return dataclasses.replace(plain, **traits).load(Settings(tmp_path))[0].features

    assert np.isnan(features(missing_share=0.6)).mean() == pytest.approx(0.6, abs=0.03)
    assert features(density=0.05, container="csc").nnz == pytest.approx(0.05 * 4000 * 40, rel=0.05)
    assert features(levels=30, container="pandas")["x0"].nunique() == 30
    assert features(container="arrow").shape == (4000, 40)


def test_the_charts_bars_are_as_long_as_the_leads():
    times = {
        "a<b": {"hornbeam": 1, "xgboost": 2, "lightgbm": 1},
        "c": {"hornbeam": 1, "xgboost": 8, "lightgbm": 4},
    }
    svg = ElementTree.fromstring(draw_chart([Outcome(name, "", times[name], {}, {}) for name in times], 2))
    lengths = np.array([float(bar.get("width")) for bar in svg.findall("{*}rect")[2:]])  # after the legend
    assert lengths / lengths[3] == pytest.approx([8, 4, 2, 1, 4, 2], rel=0.01)
    assert {"a<b", "geometric mean", "8.0x"} <= {text.text for text in svg.findall("{*}text")}


@pytest.mark.parametrize("options", [["-s", "grid"], ["-l", "hornbeam"], ["--chart", "absent/speed.svg"]])
def test_a_chart_that_cannot_be_drawn_is_refused_at_once(options, folder):
    result = benchmark(folder, "--chart", str(folder / "speed.svg"), *options)
    assert result.exit_code == 2
    assert "chart" in result.output
