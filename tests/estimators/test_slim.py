"""Saved estimators predict where only NumPy and the small libraries are installed."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import hornbeam as xgb
from tests.auto.tables import sales

SCRIPT = """
import pathlib, pickle, sys
from importlib.machinery import PathFinder

ABSENT = {"sklearn", "scipy", "pyarrow", "pandas", "polars", "jinja2", "rich", "joblib", "typer"}
find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in ABSENT else find_spec(name, *rest)

import numpy as np
import hornbeam

folder = pathlib.Path(sys.argv[1])
for name, (X, answers) in pickle.loads((folder / "expected.pkl").read_bytes()).items():
    loaded = hornbeam.load_estimator(folder / f"{name}.ubj").set_params(n_jobs=1)
    for model in (loaded, pickle.loads((folder / f"{name}.pkl").read_bytes())):
        for method, expected in answers.items():
            np.testing.assert_array_equal(getattr(model, method)(X), expected, f"{name}.{method}")

X, y = np.arange(40.0).reshape(20, 2), np.arange(20) > 9
model = hornbeam.XGBClassifier(n_estimators=3).fit(X, y)
assert (model.predict(X) == y).all()
assert list(hornbeam.explain(model, X).importances) == ["f0"]
for call in (
    lambda: model.score(X, y),
    lambda: hornbeam.AutoClassifier().fit(X, y),
    lambda: hornbeam.make_report(hornbeam.XGBRegressor(n_estimators=1).fit(X, y), X, y),
    lambda: hornbeam.AutoRegressor().predict(X),
):
    try:
        call()
    except (ImportError, AttributeError) as error:
        print(error)
"""


@pytest.mark.filterwarnings("ignore:`XGBRF.*deprecated:FutureWarning")
def test_saved_estimators_predict_without_the_large_libraries(X, y, codes, tmp_path):
    frame, sold = sales(400)
    frame["day"] = frame.day.dt.tz_localize("Europe/Paris")
    row = {
        "price": 0.5,
        "colour": "red",
        "shop": "shop 7",
        "day": frame.day.max().to_pydatetime(),
        "noise": 0,
    }
    row["day"] = row["day"].replace(year=2030)
    words = np.array(["low", "mid", "top"])[codes]
    fitted = {
        "regressor": (xgb.XGBRegressor(n_estimators=3).fit(frame, sold), row),
        "softmax": (xgb.XGBClassifier(n_estimators=3, objective="multi:softmax").fit(X, words), X),
        "logitraw": (xgb.XGBClassifier(n_estimators=3, objective="binary:logitraw").fit(X, y > 0), X),
        "forest": (xgb.XGBRFRegressor(n_estimators=3).fit(X, y), X),
        "linear": (xgb.XGBRegressor(n_estimators=3, booster="gblinear").fit(X, y), X),
        "ranker": (xgb.XGBRanker(n_estimators=3).fit(X, codes, group=[20] * 20), X),
        "auto": (xgb.AutoRegressor().fit(frame, sold), row),
        "auto-gamma": (
            xgb.AutoRegressor(objective="reg:gamma", time_column=0).fit(X[:80], 1 + y[:80] ** 2),
            X,
        ),
        "auto-binary": (xgb.AutoClassifier().fit(frame, sold > 1), row),
        "auto-classes": (xgb.AutoClassifier().fit(X, words), X),
    }
    expected = {}
    for name, (model, rows) in fitted.items():
        model.save_model(tmp_path / f"{name}.ubj")
        (tmp_path / f"{name}.pkl").write_bytes(pickle.dumps(model))
        methods = {"predict", "predict_proba", "predict_interval"}.intersection(dir(model))
        expected[name] = rows, {method: getattr(model, method)(rows) for method in methods}
    (tmp_path / "expected.pkl").write_bytes(pickle.dumps(expected))
    result = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    advice = [line.rpartition(": ")[2] for line in result.stdout.splitlines()]
    assert advice == [
        "pip install scikit-learn",
        "pip install scikit-learn",
        "pip install jinja2",
        "you need to call fit or load_model beforehand.",
    ]
