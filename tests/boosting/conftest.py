import numpy as np
import pytest

from tests.api.conftest import dtrain, dvalid, table, xgboost  # noqa: F401


@pytest.fixture
def noisy():
    """Training and validation rows with continuous features, on which a long run overfits."""
    random = np.random.default_rng(0)
    X = random.normal(size=(900, 4))
    y = 2 * X[:, 0] + X[:, 1] + random.normal(size=900)
    return X[:600], y[:600], X[600:], y[600:]
