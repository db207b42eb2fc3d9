"""Auto's derived features are the same in the graph bit for bit, and so its predictions agree."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hornbeam
from hornbeam.auto import exporting
from hornbeam.auto.efforts import EFFORTS
from hornbeam.auto.features import PARTS, Features
from hornbeam.auto.generated import OPERATORS, Generated, Operation
from hornbeam.auto.objectives import REGRESSION_OBJECTIVES
from hornbeam.auto.solution import AutoModel
from hornbeam.auto.target_encoding import TargetEncoding, level_keys
from hornbeam.errors import XGBoostError
from hornbeam.onnx.columns import Columns, FileRules
from hornbeam.onnx.graph import Graph
from hornbeam.onnx.inputs import choose_inputs, write_metadata
from tests.onnx.support import assert_agrees, assert_close, mixed_frame, run

QUICK = {"n_jobs": 1, "effort": "fast", "validation_fraction": 0.25}


def assert_derives_the_same(features, X, step=1):
    """Every `step`-th derived feature, whether or not a tree would use it."""
    graph, schema = Graph(), features.columns
    inputs = choose_inputs(schema, None)
    wanted = range(schema.n_features, len(features), step)
    derived = exporting.derive(features, Columns(graph, schema, inputs, FileRules()), wanted)
    graph.add_output("derived", derived, len(wanted), "")
    model = graph.finish(write_metadata(inputs, schema))
    np.testing.assert_array_equal(run(model, X)[0], features.extend(features.read(X, 1)).values[:, wanted])
    assert run(model, X[:0])[0].shape == (0, len(wanted))


def schema_of(X):
    return hornbeam.train({}, hornbeam.DMatrix(X, np.zeros(len(X))), 1).learner.model.schema


def test_the_exporter_knows_all_that_an_auto_model_holds():
    """If this fails, teach `auto/exporting.py` the new part, or list it here if `predict` does not use it."""
    fields = {
        each: [field.name for field in dataclasses.fields(each)]
        for each in (AutoModel, TargetEncoding, Generated)
    }
    assert fields == {
        AutoModel: ["booster", "intercept", "features", "validation"],
        TargetEncoding: ["columns", "keys", "table", "averaged"],
        Generated: ["columns", "centres", "scales", "operations", "weights"],
    }
    assert Operation._fields == ("operator", "left", "right", "factor")
    public = {name for name in vars(Features(schema_of(np.eye(2)), [])) if name[0] != "_"}
    assert public == {"columns", "encodings", "generated", "n_derived"}


def test_an_unknown_kind_of_feature_is_refused():
    features = Features(schema_of(pd.DataFrame({"day": pd.date_range("2024", periods=9)})), [])
    features.n_derived += 1
    with pytest.raises(XGBoostError, match="unknown kind of derived feature"):
        assert_derives_the_same(features, None)


@pytest.mark.parametrize("zone", [None, "UTC", "-03:30", "America/New_York", "Australia/Lord_Howe"])
def test_parts_of_dates(zone):
    random, hours = np.random.default_rng(0), np.arange(-9000, 9000) * 1800.0
    spans = [random.uniform(-each, each, 2000) for each in (1e5, 1e8, 5e9, 5e10, 3e11, 2e15)]
    seconds = np.concatenate([hours, hours[::7] - 0.25, hours[::3] + 1.5e10, *spans])
    times = pd.Series((seconds * 1000 + 1.71e12).astype(np.int64).view("M8[ms]")).mask(seconds == 0)
    X = pd.DataFrame({"time": times.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else times})
    features = Features(dataclasses.replace(schema_of(X[:9]), offsets={0: 1.71e9}), [])
    assert len(features) == 1 + len(PARTS)
    assert_derives_the_same(features, X)


def test_make_inputs_refuses_times_after_a_clock_change_as_predict_does():
    X = pd.DataFrame({"time": pd.date_range("2024-01-01 00:00-05:00", periods=60, freq="h")})
    graph = hornbeam.AutoRegressor(**QUICK).fit(X, np.arange(60) % 24).to_onnx()
    with pytest.raises(XGBoostError, match="after a clock change"):
        run(graph, {"time": "2024-07-01 12:00-04:00"})


@pytest.mark.parametrize("seed", range(3))
def test_encodings_and_generated_features(seed):
    random, (X, _) = np.random.default_rng(seed), mixed_frame(seed, 200)
    numbers = random.normal(size=(400, 4)) * [1, 1e-20, 1e20, 3]
    is_odd = random.random(numbers.shape) < 0.2
    numbers[is_odd] = random.choice([0, -0.0, np.nan, np.inf, -np.inf, 1e39, 1e-44], is_odd.sum())
    X, new = (
        pd.concat([pd.DataFrame(part), each[["stamp", "shop", "zip", "wait"]]], axis=1)
        for part, each in ((numbers[:200], X), (numbers[200:], mixed_frame(9, 200, is_new=True)[0]))
    )
    schema = schema_of(X)
    values, encodings = Features(schema, []).read(X, 1).values, []
    for columns in [(5,), (6, 5)]:
        keys = np.unique(level_keys(values, columns))[seed % 2 :]
        encodings.append(TargetEncoding(columns, keys, random.normal(size=(len(keys), 3)).astype(np.float32)))
    operations = tuple(
        Operation(name, *random.integers(5, size=2).tolist(), 2.0 ** random.integers(-3, 4).item())
        for name in random.choice(list(OPERATORS), 40).tolist()
    )
    weights = random.integers(-(2**16), 2**16, (5, 6)) / 2**16
    generated = Generated(
        np.arange(5), random.normal(size=5), np.array([1, 1e20, 1e-20, 20, 0]), operations, weights
    )
    assert_derives_the_same(Features(schema, encodings, generated), new, step=1 + seed)


def test_a_model_with_every_kind_of_feature():
    random, (X, y) = np.random.default_rng(0), mixed_frame(0, 400)
    X = X[["size", "shop", "city", "local", "id"]].assign(
        a=random.normal(size=400), b=random.normal(size=400)
    )
    y = y / 4 + 4 * X["a"] * X["b"] + 3 * (X["a"] + X["b"] + X["size"] > 0) + X["shop"].cat.codes % 3
    model = hornbeam.AutoRegressor(n_jobs=1, validation_fraction=0.25).fit(X, y + 1e9)
    features = model.fitted_model.features
    assert features.encodings
    assert features.generated
    new = X.assign(**mixed_frame(1, 400, is_new=True)[0][["size", "shop", "city", "local"]])
    (found,) = run(model.to_onnx(), new)
    assert_close(found - 1e9, model.predict(new) - 1e9)
    with pytest.raises(XGBoostError, match="Call `to_onnx` on the estimator"):
        model.get_booster().to_onnx()


@pytest.mark.parametrize("effort", EFFORTS)
def test_the_members_of_every_effort(effort):
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 3))
    model = hornbeam.AutoRegressor(**QUICK | {"effort": effort})
    assert_agrees(model.fit(X, X @ [1, 2, 3] + X[:, 0] * X[:, 1] + random.normal(size=120)), 3 * X)


@pytest.mark.parametrize("objective", REGRESSION_OBJECTIVES)
def test_every_objective_with_offsets(objective):
    random = np.random.default_rng(0)
    X, offsets = random.normal(size=(150, 3)), random.normal(size=150) / 3
    levels = [0.3, 0.5, 0.52] if "quantile" in objective else None
    model = hornbeam.AutoRegressor(objective=objective, quantile_alpha=levels, **QUICK)
    model.fit(X, np.exp(X[:, 0] + offsets), base_margin=offsets)
    assert_agrees(model, 3 * X, base_margin=-offsets)
    (margins,) = run(model.to_onnx(output_margin=True), X, base_margin=offsets)
    assert_close(margins, model.predict(X, output_margin=True, base_margin=offsets))


@pytest.mark.parametrize("classes", [["only"], [False, True], ["a", "b", "c"]], ids=str)
def test_classifiers(classes, tmp_path):
    X, y = mixed_frame(0, 200)
    labels = np.array(classes)[y.astype(int) % len(classes)]
    offsets = {"base_margin": np.random.default_rng(0).normal(size=(200, 3))} if len(classes) == 3 else {}
    model = hornbeam.AutoClassifier(**QUICK).fit(X, labels, **offsets)
    graph = assert_agrees(model, mixed_frame(1, 200, is_new=True)[0], **offsets)
    model.save_model(tmp_path / "model.ubj")
    assert hornbeam.load_estimator(tmp_path / "model.ubj").to_onnx().graph == graph.graph


def test_a_file_of_the_first_version():
    model = hornbeam.load_estimator(Path(__file__).parents[1] / "auto/fixtures/version-1.ubj")
    schema = model.fitted_model.features.columns
    rows = {name: np.linspace(-2, 2, 50) for name in schema.names}
    rows |= {schema.names[at]: np.resize(each.values, 50) for at, each in schema.categories.items()}
    rows |= {schema.names[at]: pd.date_range("2020", periods=50, freq="401h") for at in schema.times}
    assert_agrees(model, pd.DataFrame(rows))
