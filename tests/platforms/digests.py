"""Trains many kinds of model, and prints a digest of each one's file, predictions and SHAP values.

The output must be the same on every platform and instruction set. The script needs only the slim install,
and makes its data by arithmetic alone, since NumPy's `exp` and the like differ between processors.

python digests.py [NAME ...]
"""

import hashlib
import sys
import tempfile
from pathlib import Path

import numpy as np

import hornbeam as hb

N_ROWS = 9000  # enough for narrow histograms and for a second thread
random = np.random.default_rng(0)
X = random.random((N_ROWS, 12), dtype=np.float32)
X[:, 8:] = random.integers(0, [2, 3, 12, 200], (N_ROWS, 4))
SIGNAL = 2 * X[:, 0] + X[:, 1] * X[:, 2] + X[:, 10] % 3 + X[:, 11] % 5 / 4 + random.random(N_ROWS)
X[random.random(N_ROWS) < 0.1, 1] = np.nan
X[random.random(N_ROWS) < 0.95, 3] = 0
GRADES = np.digitize(SIGNAL, [2.5, 3.5, 4.5])
IS_HIGH = GRADES > 1

# Parameters, and the matrix's arguments.
FITS = {
    "squared-error": ({}, {"label": SIGNAL}),
    "weights": ({"subsample": 0.6, "colsample_bynode": 0.5}, {"label": SIGNAL, "weight": X[:, 4]}),
    "deep": ({"max_depth": 12}, {"label": SIGNAL}),
    "leafwise": ({"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0}, {"label": SIGNAL}),
    "many-bins": ({"max_bin": 1024, "histogram_precision": "double"}, {"label": SIGNAL}),
    "oblivious": ({"symmetric_trees": True}, {"label": SIGNAL}),
    "monotone": ({"monotone_constraints": (1, 0, -1)}, {"label": SIGNAL}),
    "categories": ({}, {"label": SIGNAL, "feature_types": ["q"] * 10 + ["c"] * 2}),
    "logistic": ({"objective": "binary:logistic", "eval_metric": ["logloss", "auc"]}, {"label": IS_HIGH}),
    "softmax": ({"objective": "multi:softprob", "num_class": 4}, {"label": GRADES}),
    "vector-leaves": (
        {"objective": "multi:softprob", "num_class": 4, "multi_strategy": "multi_output_tree"},
        {"label": GRADES},
    ),
    "poisson": ({"objective": "count:poisson"}, {"label": GRADES}),
    "tweedie": ({"objective": "reg:tweedie"}, {"label": SIGNAL * IS_HIGH}),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, {"label": SIGNAL}),
    "cox": ({"objective": "survival:cox"}, {"label": np.where(X[:, 5] < 0.3, -SIGNAL, SIGNAL)}),
    "aft": ({"objective": "survival:aft"}, {"label_lower_bound": SIGNAL, "label_upper_bound": SIGNAL + 1}),
    "ranking": ({"objective": "rank:ndcg"}, {"label": GRADES, "qid": np.arange(N_ROWS) // 30}),
    "dropout": ({"rate_drop": 0.3, "one_drop": 1}, {"label": SIGNAL}),
    "approx": ({"tree_method": "approx", "objective": "binary:logistic"}, {"label": IS_HIGH}),
    "exact": ({"tree_method": "exact", "max_depth": 3}, {"label": SIGNAL}),
    "linear": ({"booster": "gblinear"}, {"label": SIGNAL}),
}


def digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def describe(name, folder):
    params, arguments = FITS[name]
    matrix = hb.DMatrix(X, enable_categorical=True, **arguments)
    trained = hb.train(params | {"nthread": 2}, matrix, 5, evals=[(matrix, "rows")], verbose_eval=False)
    trained.save_model(folder / "model.ubj")
    booster = hb.Booster(model_file=folder / "model.ubj")
    margins = [booster.inplace_predict(X[:n_rows], predict_type="margin") for n_rows in (1, 5, N_ROWS)]
    shap_values = booster.predict(matrix.slice(np.arange(60), allow_groups=True), pred_contribs=True)
    parts = [bytes(booster.save_raw()), np.concatenate(margins).tobytes(), shap_values.tobytes()]
    return " ".join([name, *map(digest, parts)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for each in sys.argv[1:] or FITS:
            print(describe(each, Path(scratch)), flush=True)
