import numpy as np
import pytest


@pytest.fixture
def X():
    return np.random.default_rng(0).standard_normal((400, 4))


@pytest.fixture
def y(X):
    return 2 * X[:, 0] + X[:, 1] + 0.1 * np.random.default_rng(1).standard_normal(len(X))


@pytest.fixture
def codes(y):
    """Three classes."""
    return np.digitize(y, [-1, 1])
