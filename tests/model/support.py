"""Sample models, and a slow scorer to trust on sight."""

import functools
import json
import warnings
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parent / "fixtures"
OLD_FILES = sorted(path for path in FIXTURES.glob("xgboost-*/*") if path.stem != "expected")

CASES = {
    "plain": {},
    "frame": {"max_depth": 4},
    "binary": {"objective": "binary:logistic", "grow_policy": "lossguide", "max_leaves": 6},
    "forest": {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "subsample": 0.7},
    "dropout": {"one_drop": 1},
    "pruned": {"tree_method": "exact", "gamma": 20, "max_depth": 5},
    "vector": {"multi_strategy": "multi_output_tree"},
    "vector dropout": {"multi_strategy": "multi_output_tree", "one_drop": 1},
    "targets": {},
    "stump": {"gamma": 1e9},
    "empty": {},
    "linear": {"booster": "gblinear", "objective": "multi:softprob", "num_class": 3},
    "ranking": {"objective": "rank:ndcg", "lambdarank_unbiased": 1},
}


def oracle():
    return pytest.importorskip("xgboost", minversion="3.4")


@functools.cache
def trained(case):
    """An XGBoost booster, its matrix, and the matrix's values with categories as codes."""
    import pandas as pd

    xgboost, rng, n = oracle(), np.random.default_rng(0), 200
    rows = np.column_stack([rng.normal(size=n), rng.integers(0, [5, 3, 7, 2], (n, 4))]).astype(np.float32)
    signal = rows[:, 0] + 3 * (rows[:, 1] % 2) + 2 * (rows[:, 2] == 1) + rows[:, 3] / 2 + 2 * rows[:, 4]
    rows[::5, 0] = np.nan
    table = rows
    if case in ("frame", "vector"):
        codes = rows[:, 1:].astype(int)
        table = pd.DataFrame(
            {
                'a "é"': rows[:, 0],
                "word": pd.Categorical.from_codes(codes[:, 0], ["p", "b", "z", "q", "é"]),
                "id": pd.Categorical.from_codes(codes[:, 1], np.array([5, 65535, 3], np.uint16)),
                "count": codes[:, 2],
                "flag": codes[:, 3] > 0,
            }
        )
    params = CASES[case]
    labels = signal
    if "objective" in params:
        labels = np.digitize(signal, [4, 6]) if "num_class" in params else signal > 5
    if case in ("vector", "vector dropout", "targets"):
        labels = np.outer(signal, [1, -1, 2, 3])
    matrix = xgboost.DMatrix(table, labels, nthread=1)
    with warnings.catch_warnings(action="ignore"):
        booster = xgboost.train({"max_depth": 3, "nthread": 1, **params}, matrix, 0 if case == "empty" else 3)
    return booster, matrix, rows


def document(name="categories"):
    return json.loads((FIXTURES / "xgboost-3.1.2" / f"{name}.json").read_bytes())


def margins(model, rows):
    """Rows by outputs, without the intercept."""
    rows = np.asarray(rows, np.float32)
    if model.linear:
        return np.nan_to_num(rows) @ model.linear.coefficients + model.linear.bias
    totals = np.zeros((len(rows), model.n_outputs))
    forest = model.forest
    for tree, output, weight in zip(forest.trees, forest.outputs, forest.weights, strict=True):
        for row, total in zip(rows, totals, strict=True):
            index = 0
            while (node := tree.nodes[index])["left"] >= 0:
                value = row[node["feature"]]
                if np.isnan(value):
                    goes_left = node["default_left"]
                elif node["category_count"]:
                    goes_left = (
                        value not in tree.categories[node["category_start"] :][: node["category_count"]]
                    )
                else:
                    goes_left = value < node["value"]
                index = node["left" if goes_left else "right"]
            if tree.vectors is None:
                total[output] += weight * node["value"]
            else:
                total += weight * tree.vectors[index]
    return totals
