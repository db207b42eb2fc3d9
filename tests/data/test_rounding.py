import numpy as np
import pytest

from hornbeam.data.import_rules import cuts_above
from hornbeam.data.rounding import index_thresholds, rounded_by


@pytest.mark.parametrize("order", ["C", "F"])
def test_rounded_values_stay_on_their_side_of_every_threshold(order):
    random = np.random.default_rng(0)
    extremes = [-np.inf, -1e-50, 0.5, 1e300]
    thresholds = {2: np.sort(random.normal(size=200)), 0: np.array(extremes), 3: np.array([0.0, 1e-35])}
    cuts = {feature: cuts_above(each) for feature, each in thresholds.items()}
    pool = np.concatenate([*thresholds.values(), [np.nan, -0.0, 1e-50]])
    values = random.choice(pool, (4000, 5)) * random.choice([1, 1 + 1e-12, 1 - 1e-12, 1.01], (4000, 5))
    rounded = rounded_by(index_thresholds(thresholds, cuts), np.asarray(values, order=order), 2)
    for feature, own in thresholds.items():
        np.testing.assert_array_equal(rounded[:, [feature]] < cuts[feature], values[:, [feature]] <= own)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(rounded[:, [1, 4]], values[:, [1, 4]].astype(np.float32))
    np.testing.assert_array_equal(np.isnan(rounded), np.isnan(values))
