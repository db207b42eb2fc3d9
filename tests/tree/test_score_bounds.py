"""Passing over bins by their bounds never changes a tree."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hornbeam

# A limit on the step turns the bounds off. This one is too large to change any score.
UNBOUNDED = {"max_delta_step": 1e30}


def grow(params, matrix, g, h):
    booster = hornbeam.train({"max_depth": 7, **params}, matrix, 1, obj=lambda *_: (g, h))
    return booster.get_dump(with_stats=True)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    n_rows=st.sampled_from([40, 400, 3000]),
    offset=st.sampled_from([0, 1, 1000]),
    signal=st.sampled_from([0, 1, 100]),
    g_unit=st.sampled_from([1e-2, 1, 1e9]),
    hessians=st.sampled_from(["equal", "skewed", "tiny", "signed"]),
    is_whole=st.booleans(),
    params=st.fixed_dictionaries(
        {
            "lambda": st.sampled_from([0, 1e-3, 1, 1e4]),
            "min_child_weight": st.sampled_from([0, 1, 20]),
            "max_bin": st.sampled_from([12, 256, 1000]),
            "histogram_precision": st.sampled_from(["single", "double"]),
            "colsample_bynode": st.sampled_from([0.5, 1]),
        }
    ),
)
def test_bounds_change_no_tree(seed, n_rows, offset, signal, g_unit, hessians, is_whole, params):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 11)).astype(np.float32)
    g = offset + signal * (np.abs(X[:, 0]) > 1) + rng.normal(size=n_rows)
    g = np.rint(g) if is_whole else g  # whole numbers make ties
    X[:, 9], X[:, 10] = X[:, 0], -X[:, 0]  # and so do copies of a column
    X[rng.random(n_rows) < 0.2, 1:4] = np.nan
    h = {
        "equal": np.ones(n_rows),
        "skewed": rng.lognormal(0, 3, n_rows),
        "tiny": rng.random(n_rows) * 1e-6,
        "signed": rng.normal(1, 2, n_rows),
    }[hessians]
    matrix, g, h = hornbeam.DMatrix(X), (g * g_unit).astype(np.float32), h.astype(np.float32)
    assert grow(params, matrix, g, h) == grow(params | UNBOUNDED, matrix, g, h)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_tie_between_distant_bins_is_settled_as_in_a_full_scan(has_gaps):
    x = np.repeat(np.arange(200, dtype=np.float32), 5)
    g = np.where((x < 20) | (x >= 180), 4, -1).astype(np.float32)
    if has_gaps:
        x[(x >= 95) & (x < 105)] = np.nan
    matrix, h = hornbeam.DMatrix(x[:, None]), np.ones_like(g)
    trees = grow({}, matrix, g, h)
    assert trees == grow(UNBOUNDED, matrix, g, h)
    assert trees[0].startswith("0:[f0<20]")
