"""Tables and parameters on which rows in parts must give the model of one fit in memory."""

import itertools
import warnings

import numpy as np
import pandas as pd
import scipy.sparse as sp

import hornbeam as xgb

N_ROWS = 9000  # enough for narrow sums
EDGES = [0, 1, 1, 2500, 2600, 7001, N_ROWS]
_rng = np.random.default_rng(0)
X = _rng.standard_normal((N_ROWS, 6)).astype(np.float32)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + 0.5 * _rng.standard_normal(N_ROWS)
BINARY, POSITIVE = (SIGNAL > 0).astype(np.float32), np.exp(SIGNAL / 2)
CLASSES = np.digitize(SIGNAL, [-1, 1])
WEIGHTS = _rng.random(N_ROWS) + 0.1
QUERIES = np.arange(N_ROWS) // 37


def _assorted():
    """Missing values in the last rows only, few values, a constant, and mostly constant columns."""
    table = np.column_stack([X, X[:, :3] > 0, np.ones(N_ROWS), *[X * (_rng.random(X.shape) < 0.02)] * 5])
    table[-500::3, 0] = np.nan
    return table


def _sparse():
    table = sp.hstack([X[:, :2], sp.random(N_ROWS, 200, 0.02, random_state=0)], format="csr")
    table.data[-1] = 0
    return table


def _frame():
    letters = np.array(list("zyxwvu"))[np.digitize(X[:, 1] + np.linspace(-9, 9, N_ROWS), [-8, -4, 0, 4, 8])]
    return pd.DataFrame(
        {
            "number": X[:, 0],
            "letter": letters,
            "level": (np.digitize(X[:, 2], np.linspace(-2, 2, 150)) * 7 % 151).astype(str),
            "time": pd.to_datetime(1_760_000_000 + np.round(SIGNAL * 3), unit="s"),
            "late": np.where(np.arange(N_ROWS) < 2550, -1, 1_760_000_000 + CLASSES),
            "place": 51.5 + X[:, 3].astype(np.float64) * 1e-6,
        }
    )


TABLES = {
    "plain": X,
    "columns": np.asfortranarray(X),
    "assorted": _assorted(),
    "sparse": _sparse(),
    "frame": _frame(),
}

_SAMPLED = {"subsample": 0.6, "colsample_bytree": 0.7, "colsample_bynode": 0.7}
_THREE = {"objective": "multi:softprob", "num_class": 3}
_LEVELS = [0.1, 0.5, 0.9]
_RANKED = {"label": CLASSES, "qid": QUERIES}
_BOUNDS = {"label_lower_bound": POSITIVE, "label_upper_bound": np.where(BINARY, POSITIVE, np.inf)}
_WEIGHTED = {"label": SIGNAL, "weight": WEIGHTS}
# Parameters, and what the rows come with.
FITS = {
    "sampled": (_SAMPLED | {"eval_metric": ["rmse", "mae"]}, _WEIGHTED),
    "by-gradient": ({"subsample": 0.3, "sampling_method": "gradient_based"}, {"label": SIGNAL}),
    "lossguide": ({"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0}, {"label": SIGNAL}),
    "symmetric": ({"symmetric_trees": True, "subsample": 0.6}, _WEIGHTED),
    "deep": ({"max_depth": 13, "min_child_weight": 0}, {"label": SIGNAL}),
    "wide-sums": ({"histogram_precision": "double", "max_bin": 700}, {"label": SIGNAL * 1e-5}),
    "constrained": (
        {"monotone_constraints": "(1,0,-1)", "interaction_constraints": "[[0,1],[2,3]]"},
        _WEIGHTED,
    ),
    "dropout": ({"rate_drop": 0.5}, {"label": SIGNAL, "base_margin": X[:, 0]}),
    "forest": (_SAMPLED | {"num_parallel_tree": 3}, {"label": SIGNAL, "weight": WEIGHTS * 1e-4}),
    "refreshed": ({"updater": "grow_quantile_histmaker,refresh,prune", "subsample": 0.5}, {"label": SIGNAL}),
    "binary": (
        {"objective": "binary:logistic", "scale_pos_weight": 2, "eval_metric": ["logloss", "auc", "aucpr"]},
        {"label": BINARY, "weight": WEIGHTS},
    ),
    "classes": (
        _THREE | {"eval_metric": ["mlogloss", "merror", "auc"]},
        {"label": CLASSES, "weight": WEIGHTS},
    ),
    "vector-leaves": (_THREE | _SAMPLED | {"multi_strategy": "multi_output_tree"}, {"label": CLASSES}),
    "projected": (
        _THREE | {"multi_strategy": "multi_output_tree", "split_outputs": 2, "min_child_samples": 50},
        {"label": CLASSES, "weight": WEIGHTS},
    ),
    "counted": (
        {"objective": "reg:tweedie", "min_child_samples": 30, "max_depth": 9, "subsample": 0.7},
        {"label": POSITIVE, "weight": WEIGHTS},
    ),
    "smoothed": (
        _THREE | {"path_smooth": 25, "grow_policy": "lossguide", "max_leaves": 20},
        {"label": CLASSES},
    ),
    "extra-trees": ({"extra_trees": True, "max_depth": 12}, _WEIGHTED),
    "symmetric-monotone": (
        {"symmetric_trees": True, "monotone_constraints": "(1,0,-1)", "min_child_samples": 20},
        _WEIGHTED,
    ),
    "two-targets": ({}, {"label": np.column_stack([SIGNAL, POSITIVE])}),
    "hinge": ({"objective": "binary:hinge"}, {"label": BINARY}),
    "poisson": ({"objective": "count:poisson"}, {"label": POSITIVE * 1e-4}),
    "gamma": ({"objective": "reg:gamma"}, {"label": POSITIVE, "weight": WEIGHTS * 50}),
    "tweedie": ({"objective": "reg:tweedie"}, {"label": POSITIVE}),
    "absolute": ({"objective": "reg:absoluteerror"}, _WEIGHTED),
    "huber": ({"objective": "reg:pseudohubererror"}, {"label": SIGNAL * 100}),
    "squared-log": ({"objective": "reg:squaredlogerror"}, {"label": POSITIVE * 100, "weight": WEIGHTS}),
    "quantile": ({"objective": "reg:quantileerror", "quantile_alpha": _LEVELS}, {"label": SIGNAL}),
    "expectile": ({"objective": "reg:expectileerror", "expectile_alpha": _LEVELS}, {"label": SIGNAL / 100}),
    "normal": ({"objective": "reg:normal"}, {"label": SIGNAL * 100, "weight": WEIGHTS}),
    "aft": ({"objective": "survival:aft"}, _BOUNDS),
    "ndcg": ({"objective": "rank:ndcg", "subsample": 0.7, "eval_metric": ["ndcg@5", "auc"]}, _RANKED),
    "unbiased": ({"objective": "rank:ndcg", "lambdarank_unbiased": True}, _RANKED),
    "scattered-queries": (
        {
            "objective": "rank:map",
            "lambdarank_pair_method": "mean",
            "subsample": 0.7,
            "eval_metric": ["map", "pre@3"],
        },
        {"label": BINARY, "qid": _rng.permutation(QUERIES)},
    ),
}


def parts_of(rows, edges=EDGES):
    """`rows` holds `data` and its labels and so on."""
    return [{name: each[a:b] for name, each in rows.items()} for a, b in itertools.pairwise(edges)]


def saved(booster):
    with warnings.catch_warnings(action="ignore"):  # that XGBoost cannot apply offsets
        return booster.save_raw("json")


def fit(params, dtrain, dvalid=None, rounds=3, **options):
    """The saved model, and the scores."""
    history, evals = {}, [(dtrain, "train")] + [(dvalid, "valid")] * (dvalid is not None)
    booster = xgb.train(
        params, dtrain, rounds, evals=evals, evals_result=history, verbose_eval=False, **options
    )
    return saved(booster), history
