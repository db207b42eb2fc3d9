"""These tests run on the GPU if there is one, and otherwise in Numba's CUDA simulator, on fewer rows."""

import numba
import numpy as np
import pytest

from hornbeam.runtime.cuda import finding


@pytest.fixture(autouse=True, scope="module")
def device():
    with pytest.MonkeyPatch.context() as patch:
        try:
            found = finding.open_device("cuda")
        except finding.NoDevice:
            patch.setenv("NUMBA_ENABLE_CUDASIM", "1")
            numba.config.reload_config()
            finding._open.cache_clear()
            found = finding.open_device("cuda")
        patch.setattr(found, "least_walks", 1)
        yield found
    numba.config.reload_config()
    if not found.is_real:
        finding._open.cache_clear()


@pytest.fixture
def rows(device):
    return 60_000 if device.is_real else 600


@pytest.fixture
def table(rows):
    """Smooth, few-valued, partly missing, constant and infinite features, two of codes, and a signal."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, 9)).astype(np.float32)
    X[:, 1] = np.round(X[:, 1])
    X[:, 4] = 3
    X[:, 7], X[:, 8] = random.integers(3, size=rows), random.integers(12, size=rows)
    signal = (
        X[:, 0] + X[:, 1] * X[:, 2] + np.sin(X[:, 8]) + (X[:, 7] == 1) + 0.3 * random.standard_normal(rows)
    )
    X[random.random(rows) < 0.3, 2] = np.nan
    X[signal > 1.5, 3] = np.nan
    X[:5, 5], X[5:20, 8] = np.inf, np.nan
    return X, signal.astype(np.float32)
