"""`hornbeam export` gives what `hornbeam predict` does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hornbeam
from hornbeam.cli.commands import app
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.scoring import Rows, SavedModel
from tests.onnx.support import assert_close, onnx, run

SAVED = Path(__file__).parents[1] / "cli/fixtures/saved-0.1.0"


def command(line, *paths, status=0):
    result = CliRunner().invoke(app, [*line.split(), *map(str, paths)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result.stderr


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, 300), "D")
    frame = pd.DataFrame(
        {
            "id": np.arange(300),
            "day": days.strftime("%d/%m/%Y"),
            "city": random.choice(["Lima", "Lima", "LIMA", "Oslo", " Oslo", "oslo", "Zürich", "-999"], 300),
            "size": np.where(random.random(300) < 0.2, -999, random.normal(size=300).round(2)),
            "exposure": random.normal(size=300).round(2),
        }
    )
    signal = frame["size"].replace(-999, 3) + 2 * frame["city"].str.lower().str.contains("o") + days.month / 4
    frame.assign(y=signal.abs().round()).to_csv("counts.csv", index=False)
    frame.assign(y=np.array(["low", "mid", "top"])[np.digitize(signal, [2, 4])]).to_csv(
        "classes.csv", index=False
    )
    return frame


@pytest.mark.parametrize("flags", ["-p n_estimators=8", "--effort fast"])
@pytest.mark.parametrize("task", ["counts.csv --objective count:poisson --offset exposure", "classes.csv"])
def test_a_model_from_the_command_line(table, task, flags):
    command(f"train {task} -t y --id id --na -999 --threads 1 {flags}")
    command(f"predict model.json {task.split()[0]} -o expected.parquet")
    assert "Wrote model.onnx. It takes 4 inputs" in command("export model.json")
    graph, expected = onnx.load("model.onnx"), pd.read_parquet("expected.parquet")
    assert [each.name for each in graph.graph.input] == ["day", "city", "size", "exposure"]
    predictions, *probabilities = run(graph, table)
    if probabilities:
        assert predictions.tolist() == expected.pop("prediction").tolist()
        assert_close(probabilities[0], expected.to_numpy())
    else:
        assert_close(predictions, expected["prediction"].to_numpy())


@pytest.mark.parametrize("name", ["periods", "semicolons", "survey", "totals"])
def test_a_model_from_the_first_release(name, tmp_path):
    model = SavedModel(SAVED / f"{name}.ubj", 1)
    command("export -o", tmp_path / "model.onnx", SAVED / f"{name}.ubj")
    (table,) = SAVED.glob(f"{name}.table.*")
    _, rows = next(Rows(model, table, FileOptions()).batches())
    found = run(onnx.load(tmp_path / "model.onnx"), rows)[-1]
    assert_close(found, getattr(model.estimator, "predict_proba", model.estimator.predict)(rows))


def test_a_model_from_python_and_bad_arguments(table):
    model = hornbeam.XGBClassifier(n_estimators=3).fit(table[["city", "size"]], table["exposure"] > 0)
    model.save_model("saved.ubj")
    command("export saved.ubj -o other.onnx")
    assert onnx.load("other.onnx") == model.to_onnx()
    assert "must end in .onnx" in command("export saved.ubj -o counts.csv", status=1)
    assert "Cannot read this as a model" in command("export counts.csv", status=1)
    assert "No such file" in command("export absent.json", status=1)
    hornbeam.XGBRegressor(booster="gblinear", n_estimators=1).fit(table[["size"]], table["id"]).save_model(
        "linear.json"
    )
    assert "gblinear" in command("export linear.json", status=1)
