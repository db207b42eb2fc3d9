import numpy as np
import pytest

import hornbeam as hb


@pytest.fixture(scope="session")
def xgboost():
    return pytest.importorskip("xgboost", minversion="3.4")


@pytest.fixture
def table():
    """Few-valued columns, on which both libraries have the same cuts."""
    random = np.random.default_rng(0)
    X = random.integers(0, 12, (600, 4)).astype(np.float32)
    return X, (2 * X[:, 0] + X[:, 1] * (X[:, 2] > 5) + random.normal(size=600)).astype(np.float32)


@pytest.fixture
def dtrain(table):
    return hb.DMatrix(table[0][:400], table[1][:400])


@pytest.fixture
def dvalid(table):
    return hb.DMatrix(table[0][400:], table[1][400:])
