"""Data with every awkward kind of column, and the checks that all imported models must pass."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest

import hornbeam
from hornbeam.interpret import shap_values

FIXTURES = Path(__file__).parent / "fixtures"


def make_rows(seed, n_rows=400, missing=True):
    """Columns: normal, rounded, mostly zero, timestamps that merge in float32, codes, and noise."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [
            rng.normal(size=n_rows),
            rng.integers(-10, 10, n_rows) / 5,
            rng.normal(size=n_rows) * (rng.random(n_rows) < 0.5),
            1.7e9 + rng.integers(0, 300, n_rows),
            rng.integers(0, 7, n_rows),
            rng.normal(size=n_rows),
        ]
    )
    signal = X[:, 0] + X[:, 1] + 2 * (X[:, 2] == 0) + np.sin(X[:, 3] / 20) + 2 * (X[:, 4] % 3 == 1)
    if missing:
        for column in (0, 2, 4):
            is_missing = rng.random(n_rows) < 0.15
            X[is_missing, column] = np.nan
            signal += 3 * is_missing
    return X, signal + rng.normal(size=n_rows) / 4


def fixture_rows():
    return make_rows(1, 12)[0]


def classes_from(signal, n_classes):
    return np.digitize(signal, np.quantile(signal, np.arange(1, n_classes) / n_classes))


def awkward_rows(X, splits, seed, extras=(0.0, np.nan), n_rows=1500):
    """Rows whose cells are at a threshold, one step of float64 or float32 beside it, or among `extras`."""
    rng = np.random.default_rng(seed)
    rows = X[rng.integers(len(X), size=n_rows)]
    for feature in range(X.shape[1]):
        at = np.array([threshold for each, threshold in splits if each == feature and abs(threshold) < 1e38])
        beside = [
            np.nextafter(at.astype(kind), kind(way))
            for kind in (np.float64, np.float32)
            for way in (-1e38, 1e38)
        ]
        for choices, share in ((np.concatenate([at, at.astype(np.float32), *beside]), 0.4), (extras, 0.15)):
            if len(choices):
                is_changed = rng.random(n_rows) < share
                rows[is_changed, feature] = rng.choice(choices, is_changed.sum())
    return rows


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6 * max(np.abs(expected).max(), 1))


def reloaded(model, folder):
    """The model after a pickle and a file."""
    path = folder / "model.json"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This imported model reads feature")
        pickle.loads(pickle.dumps(model)).save_model(path)
    return (
        hornbeam.Booster(model_file=path)
        if isinstance(model, hornbeam.Booster)
        else hornbeam.load_estimator(path)
    )


def assert_same_estimator(imported, original, X):
    if not hasattr(original, "predict_proba"):
        assert_close(imported.predict(X), original.predict(X))
        return
    assert imported.classes_.tolist() == original.classes_.tolist()
    assert_close(imported.predict_proba(X), original.predict_proba(X))
    assert imported.predict(X).tolist() == original.predict(X).ravel().tolist()


def contributions(model, X):
    """Rows by outputs by features, with the bias last."""
    values, bias = shap_values(model, X)
    n_rows, n_features = X.shape
    values = values.reshape(n_rows, -1, n_features)
    return np.concatenate([values, bias.reshape(n_rows, -1, 1)], axis=2)


def assert_refused(model, words):
    with pytest.raises(hornbeam.core.XGBoostError, match=f"cannot be imported.*{words}"):
        hornbeam.import_model(model)
