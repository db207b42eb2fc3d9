"""Boosters and estimators that every later version must open, and the rows to score them on.

Run this once for each release. It adds a folder of fixtures, and never replaces one.

python -m tests.model.saved_objects
"""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import hornbeam as hb

FIXTURES = Path(__file__).parent / "fixtures"
MISSING = -999.0
ROWS = np.arange(60)


def frame():
    """Categories, a column that needs an offset, and a missing marker."""
    return pd.DataFrame(
        {
            "size": np.where(ROWS % 7, ROWS * 37 % 11, MISSING),
            "time": 1_760_000_000 + ROWS,
            "colour": pd.Categorical(np.array(["red", "grün", "blue", "grey"])[ROWS * 3 % 4]),
        }
    )


def answers(model):
    X = frame()
    if isinstance(model, hb.Booster):
        return {"inplace_predict": model.inplace_predict(X).tolist()}
    methods = [name for name in ("predict", "predict_proba") if hasattr(model, name)]
    return {name: getattr(model, name)(X).tolist() for name in methods}


def trained():
    X = frame()
    y = 3.0 * (ROWS >= 30) + 2 * (X["colour"] == "grün") + (X["size"] == MISSING) + (X["size"] > 5) / 2
    grades = np.digitize(y, [1, 4])
    options = {"n_estimators": 3, "max_depth": 3, "missing": MISSING}
    params = {"max_depth": 3, "one_drop": 1, "objective": "count:poisson"}
    return {
        "Booster": hb.train(params, hb.DMatrix(X, y, missing=MISSING), 3),
        "XGBRegressor": hb.XGBRegressor(**options, early_stopping_rounds=1).fit(
            X, y, eval_set=[(X, -y)], verbose=False
        ),
        "XGBClassifier": hb.XGBClassifier(**options).fit(X, np.array(["low", "mid", "high"])[grades]),
        "XGBRanker": hb.XGBRanker(**options).fit(X, grades, qid=ROWS % 2),
    }


def main():
    folder = FIXTURES / f"saved-{hb.__version__}"
    folder.mkdir()
    models = trained()
    for name, model in models.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(model, protocol=4))
        with warnings.catch_warnings(action="ignore"):  # of the offsets
            model.save_model(folder / f"{name}.json")
            model.save_model(folder / f"{name}.ubj")
    (folder / "expected.json").write_text(json.dumps({name: answers(each) for name, each in models.items()}))


if __name__ == "__main__":
    main()
