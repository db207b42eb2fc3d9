"""Tables that between them reach every way of storing a feature, and ways to read the trees grown on them."""

import json

import numpy as np
import scipy.sparse


def few_valued(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    levels = [2, 2, 3, 5, 7, 16, 40, 100, 200, 250, 256, 1, 60]
    X = np.column_stack([rng.integers(count, size=n_rows) for count in levels]).astype(np.float32)
    X[:, [1, 4, 8, 10]] += np.where(rng.random((n_rows, 4)) < 0.1, np.nan, 0)
    return X


def mostly_constant(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(-20, 30, (n_rows, 90)) * (rng.random((n_rows, 90)) < np.linspace(0.6, 0.01, 90) ** 3)
    return np.where(rng.random(X.shape) < 0.005, np.nan, X).astype(np.float32)


def sparse(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 6, (n_rows, 300)) * (rng.random((n_rows, 300)) < 0.7 / np.arange(1, 301))
    return scipy.sparse.csr_matrix(counts.astype(np.float32))


def categorical(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(count, size=n_rows) for count in (2, 3, 4, 9, 30, 64)]).astype(
        np.float32
    )
    X[:, [1, 3, 5]] += np.where(rng.random((n_rows, 3)) < 0.1, np.nan, 0)
    return X


def continuous(n_rows, seed=0, n_columns=20):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    X[rng.random(n_rows) < 0.1, 2] = np.nan
    return X


def signal(X, seed=0):
    """A noisy target that depends on every column, and on where they are missing."""
    rng = np.random.default_rng(seed)
    X = np.nan_to_num(X.toarray() if scipy.sparse.issparse(X) else X, nan=-3.3)
    waves = np.sin(X * rng.uniform(0.2, 2, X.shape[1]) + rng.uniform(0, 6, X.shape[1]))
    return waves @ rng.normal(size=X.shape[1]) + waves[:, 0] * waves[:, 3] + rng.normal(size=len(X))


def trees_of(booster):
    return json.loads(bytes(booster.save_raw("json")))["learner"]["gradient_booster"]["model"]["trees"]
