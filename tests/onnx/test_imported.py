"""Models from other libraries keep their own way of reading input."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble

import hornbeam
from hornbeam.errors import XGBoostError
from tests.importers.support import FIXTURES, awkward_rows, classes_from, make_rows
from tests.onnx.support import assert_agrees, assert_close, run

X, SIGNAL = make_rows(0)
SAVED = Path(__file__).parents[1] / "model/fixtures"


def rows_at_thresholds(model):
    booster = model if isinstance(model, hornbeam.Booster) else model.get_booster()
    found = booster.learner.model
    nodes = found.forest.flat.nodes[found.forest.flat.splits]
    splits = list(zip(nodes["feature"].tolist(), nodes["value"].tolist(), strict=True))
    if found.schema.rules:
        splits += [(at, each) for at, values in found.schema.rules.thresholds.items() for each in values]
    return awkward_rows(X, splits, 0, extras=(0.0, np.nan, 1e-36, -1e-35, 2e-35, np.inf, -np.inf, -1, 2.5))


def mixed_columns(values):
    frame = pd.DataFrame(values, columns=["a b", "c", "d", "time", "code", "noise"])
    return frame.assign(
        code=pd.Categorical(frame["code"] * 10), text=pd.Categorical(np.where(frame["c"] > 0, "x", "y"))
    )


@pytest.mark.parametrize("name", ["lightgbm.txt", "catboost-symmetrictree.cbm", "catboost-lossguide.json"])
def test_files(name):
    model = hornbeam.import_model(FIXTURES / name)
    rows = rows_at_thresholds(model)
    rows[:, 4] = np.resize(X[:, 4], len(rows))  # LightGBM's file has levels for it, so only codes will do
    assert_agrees(model, rows)


@pytest.mark.parametrize(
    "original",
    [
        ensemble.HistGradientBoostingRegressor(max_iter=8, categorical_features=[4]),
        ensemble.HistGradientBoostingClassifier(max_iter=4, categorical_features=[1, 4]),
        ensemble.RandomForestClassifier(6, random_state=0),
        ensemble.ExtraTreesRegressor(3, random_state=0),
    ],
    ids=lambda each: type(each).__name__,
)
def test_scikit_learn(original):
    model = hornbeam.import_model(original.fit(X, classes_from(SIGNAL, 3)))
    rows = rows_at_thresholds(model)
    assert_agrees(model, rows, {"X": rows if "Hist" in str(original) else rows.astype(np.float32)})


def test_rounds_added_to_an_imported_model():
    model = hornbeam.import_model(ensemble.HistGradientBoostingRegressor(max_iter=5).fit(X, SIGNAL))
    with warnings.catch_warnings(action="ignore"):
        booster = hornbeam.train({}, hornbeam.DMatrix(X, SIGNAL), 5, xgb_model=model.get_booster())
    rows = rows_at_thresholds(booster)
    assert_agrees(booster, rows, {"X": rows})


@pytest.mark.parametrize("params", [{}, {"zero_as_missing": True}, {"objective": "multiclassova"}], ids=str)
def test_lightgbm(params):
    lightgbm = pytest.importorskip("lightgbm")
    original = lightgbm.LGBMClassifier(n_estimators=6, verbose=-1, n_jobs=1, **params)
    model = hornbeam.import_model(original.fit(X, classes_from(SIGNAL, 3), categorical_feature=[4]))
    rows = rows_at_thresholds(model)
    assert_agrees(model, rows, {"X": rows})


def test_a_frame_of_lightgbm():
    lightgbm = pytest.importorskip("lightgbm")
    frame, original = mixed_columns(X), lightgbm.LGBMRegressor(n_estimators=9, verbose=-1, n_jobs=1)
    assert_agrees(hornbeam.import_model(original.fit(frame, SIGNAL)), mixed_columns(make_rows(1)[0]))
    frame["code"] = frame["code"].cat.as_ordered()
    model = hornbeam.import_model(original.fit(frame, SIGNAL))
    with pytest.raises(XGBoostError, match="example="):
        model.to_onnx()
    assert_close(run(model.to_onnx(example=frame[:1]), frame)[0], original.predict(frame))


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("xgboost-*/*.ubj")), ids=lambda each: f"{each.parent.name}/{each.stem}"
)
@pytest.mark.filterwarnings("ignore")
def test_files_of_xgboost(path):
    booster = hornbeam.Booster(model_file=path)
    if booster.learner.model.linear:
        pytest.skip("it has no trees")
    schema = booster.learner.model.schema
    rows = np.random.default_rng(0).normal(size=(200, schema.n_features))
    rows[:, schema.categorical] = np.arange(200)[:, None] % 2
    assert_agrees(booster, rows)
