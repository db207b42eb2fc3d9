"""The split search on the GPU trusts many-level categories in the same trees as on the CPU."""

import pytest

import hornbeam as hb
from tests.cuda.test_training import assert_same_on_both
from tests.tree.test_categories import TYPES, panel


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("walks", {"eta": 1, "colsample_bynode": 0.7}),  # later trees have only the earlier gains to go by
        ("balanced", {"eta": 0.6}),
        ("noise", {}),
    ],
)
def test_levels_are_trusted_as_on_the_cpu(kind, params):
    X, y = panel(kind, 70, 8)
    assert_same_on_both(params, lambda: hb.DMatrix(X, y, feature_types=TYPES), 5)
