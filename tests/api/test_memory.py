"""Memory and threads stay in proportion to the job."""

import textwrap

import pytest

from tests.processes import linux_only, run

pytestmark = linux_only


def peak(code, *arguments):
    """The most MB that a process holds, when it has nothing to compile."""
    code = textwrap.dedent(code) + "print(status('VmHWM'))"
    output, errors = run(code, *arguments)
    return float(run(code, *arguments)[0] if "compiling" in errors else output)


def test_many_fits_and_predictions_grow_neither_memory_nor_threads():
    run("""
        X, y = X[:300], y[:300]

        def work(n_fits):
            for _ in range(n_fits):
                booster = fit()
                booster.inplace_predict(X)
                for row in range(100):
                    booster.inplace_predict(X[row : row + 1])
            return status("VmRSS"), status("Threads")

        before, after = work(100), work(1000)
        assert after[0] - before[0] < 4 and after[1] == before[1], (before, after)
    """)


def test_a_tree_of_depth_30_needs_under_300_mb():
    code = """
        X, y = rng.normal(size=(4000, 80)), rng.normal(size=4000)
        fit(1, max_depth=30, reg_lambda=0)
    """
    assert peak(code) < 300


TABLES = {
    "dense": "X, types = rng.standard_normal((250_000, 13), np.float32), None",
    "sparse": "import scipy.sparse\n"
    "cells = np.repeat(np.arange(250_000), 8), rng.zipf(1.2, 2_000_000) % 20_000\n"
    "X, types = scipy.sparse.csr_array((np.ones(2_000_000, np.float32), cells)), None",
    "categorical": "X, types = rng.integers([3, 60, 3000, 50_000], size=(250_000, 4)).astype('f'), [*'cccc']",
}


@pytest.mark.parametrize("table", TABLES)
def test_each_of_112_threads_adds_at_most_a_megabyte(table):
    code = f"""
{TABLES[table]}
y = np.sin(X @ np.ones(X.shape[1], np.float32)) + rng.normal(size=X.shape[0])
hornbeam.set_config(nthread=int(sys.argv[1]))
hornbeam.train({{}}, hornbeam.DMatrix(X, y, feature_types=types), 2)
"""
    assert peak(code, 112) - peak(code, 2) < 110
