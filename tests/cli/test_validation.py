"""The options of `train` that say how to validate, and what the problem is."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

import hornbeam

TRAIN = "train table.csv -t price --ignore sold"
SMALL = "-p n_estimators=20 -p max_depth=3"


@pytest.fixture
def run(hornbeam_command):
    return hornbeam_command


def scores(result):
    found = re.search(r"Held-out \S+: (\S+) \(baseline without features: (\S+)\)", result.stdout)
    return float(found[1]), float(found[2])


@pytest.mark.parametrize("more", ["", SMALL, f"{SMALL} --memory 100KB", "-p early_stopping_rounds=3"])
def test_every_model_gets_a_score_beside_a_baselines(run, frame, more):
    score, baseline = scores(run(f"{TRAIN} {more}"))
    assert score < baseline / 3
    assert baseline == pytest.approx(frame["price"].std(), rel=0.3)


def test_too_few_rows_for_a_score_still_give_a_model(run):
    pd.DataFrame({"x": [0.5, 1.5], "y": ["a", "b"]}).to_csv("two.csv", index=False)
    assert "no held-out score" in run(f"train two.csv -t y {SMALL}").stderr
    assert hornbeam.load_estimator("model.json").classes_.tolist() == ["a", "b"]


@pytest.mark.parametrize("more", ["", SMALL])
def test_times_and_groups_decide_what_is_held_out(run, more):
    steps = np.arange(300)
    table = pd.DataFrame({"step": steps, "shop": steps // 10, "area": np.sin(steps // 10 * 99)})
    table.assign(trend=steps / 10 + 0.05, level=np.cos(steps // 10 * 50)).to_csv("shops.csv", index=False)
    line = f"train shops.csv -t trend --ignore level,shop {more}"
    assert scores(run(f"{line} --time step"))[0] > 3 * scores(run(f"{line} --numeric step"))[0]
    line = f"train shops.csv -t level --ignore trend,step --id shop {more}"
    assert scores(run(line))[0] < scores(run(f"{line} --group shop"))[0] / 2
    assert hornbeam.load_estimator("model.json").feature_names_in_.tolist() == ["area"]


@pytest.mark.parametrize(("target", "metric"), [("price", "rmse"), ("sold", "logloss")])
@pytest.mark.parametrize("more", ["", SMALL, "-p early_stopping_rounds=3"])
def test_the_score_on_a_validation_file_is_that_of_evaluate(run, frame, target, metric, more):
    frame[:200].to_csv("first.csv", index=False)
    frame[200:].iloc[:, ::-1].to_csv("second.csv", index=False, sep=";")
    score, _ = scores(run(f"train first.csv -t {target} --id id --valid second.csv {more}"))
    assert json.loads(run("evaluate model.json second.csv --json").stdout)[metric] == pytest.approx(
        score, 1e-4
    )


def test_the_effort_is_autos_alone(run):
    pd.DataFrame({"x": np.arange(60) % 7, "y": np.arange(60) / 9}).to_csv("rows.csv", index=False)
    run("train rows.csv -t y --effort fast")
    assert hornbeam.load_estimator("model.json").effort == "fast"
    run(f"train rows.csv -t y --effort fast {SMALL}", fails_with="for the Auto estimators")


@pytest.mark.parametrize("more", ["", SMALL, f"{SMALL} --memory 10KB"])
def test_the_offset_is_found_again(run, more):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": random.normal(size=400).round(3), "exposure": random.uniform(0, 2, 400).round(3)}
    )
    table["claims"] = random.poisson(np.exp(table.exposure - 0.5 + table.x))
    table.to_csv("claims.csv", index=False)
    score, baseline = scores(
        run(f"train claims.csv -t claims --offset exposure --objective count:poisson {more}")
    )
    assert score < baseline < 5
    model, rows = hornbeam.load_estimator("model.json"), table[["x"]]
    assert isinstance(model, hornbeam.XGBRegressor if more else hornbeam.AutoRegressor)
    predicted = run("predict model.json claims.csv" + " --interval 0.9" * (not more))
    found = pd.read_csv(io.StringIO(predicted.stdout))
    np.testing.assert_allclose(found.prediction, model.predict(rows, base_margin=table.exposure), rtol=1e-5)
    assert found.min().min() >= 0
    assert not predicted.stderr
    table.rename(columns={"exposure": "years"}).to_csv("renamed.csv", index=False)
    run("predict model.json renamed.csv", fails_with="no column 'exposure' for the offsets")
    expected = hornbeam.evaluate(model, rows, table.claims, base_margin=table.exposure).metrics
    for file in ("claims.csv", "renamed.csv --offset years"):
        found = json.loads(run(f"evaluate model.json {file} --json").stdout)
        assert found == pytest.approx(expected | {"rows": 400}, rel=1e-5)
    run("report model.json claims.csv")


def test_queries_make_a_ranker(run, frame):
    frame = frame.assign(query=np.arange(300) % 30, grade=np.digitize(frame["size"], [0, 1]))
    frame[["query", "size", "city", "grade"]].sort_values("grade", ascending=False).to_csv(
        "q.csv", index=False
    )
    for more in ("", "--valid q.csv"):
        score, baseline = scores(run(f"train q.csv -t grade --qid query {more}"))
        assert score > 0.95 > baseline
    assert isinstance(hornbeam.load_estimator("model.json"), hornbeam.XGBRanker)
    assert "ndcg" in run("evaluate model.json q.csv").stdout


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--time city", "dates or numbers"),
        ("--offset city", "must be numbers"),
        ("--offset size --weight size", "contradict"),
        ("--group city --memory 100KB", "in memory"),
        ("--valid table.csv -p validation_fraction=0.1", "Give one"),
        ("--objective rank:ndcg", "--qid"),
        ("--qid city --objective reg:gamma", "ranker"),
    ],
)
def test_what_cannot_work_is_refused(run, more, message):
    run(f"{TRAIN} {more}", fails_with=message)
