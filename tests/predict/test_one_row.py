"""The quick paths for one row must agree with the general ones."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hornbeam as hb

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(200, 4)).astype(np.float32)
CLASSES = np.digitize(ROWS[:, 0] + ROWS[:, 1], [-1, 1])


@pytest.mark.parametrize(
    "objective", ["reg:squarederror", "count:poisson", "multi:softprob", "multi:softmax", "binary:hinge"]
)
def test_an_array_of_one_row_scores_as_it_does_in_a_batch(objective):
    params = {"objective": objective, "num_class": 3 if objective.startswith("multi") else 0}
    booster = hb.train(params, hb.DMatrix(ROWS, CLASSES > 0 if "binary" in objective else CLASSES), 4)
    for options in ({}, {"predict_type": "margin"}, {"strict_shape": True}, {"iteration_range": (1, 3)}, {}):
        expected = booster.inplace_predict(ROWS, **options)
        for rows in (ROWS, np.asfortranarray(ROWS), ROWS.astype(float)):
            found = [booster.inplace_predict(rows[at : at + 1], **options) for at in range(5)]
            np.testing.assert_array_equal(np.concatenate(found), expected[:5], strict=True)


def test_a_dict_scores_as_it_does_in_a_list():
    frame = pd.DataFrame({"x": ROWS[:, 0], "word": np.array(["b", "a", "c"])[CLASSES]})
    frame["id"] = pd.Categorical(RANDOM.choice([7, 0, 1], 200), [7, 0, 1])
    booster = hb.train({}, hb.DMatrix(frame, ROWS[:, 0] + CLASSES + (frame["id"] == 7)), 5)
    for x in (0.5, 1, True, None, 1e300):
        for word in ("a", "c", "unseen", None):
            for number in (7, 0, 1.0, 2, None):
                row = {"id": number, "x": x, "word": word}
                assert booster.inplace_predict(row) == booster.inplace_predict([row])


def test_a_dict_with_a_date_scores_as_it_does_in_a_list():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(200) * 3, "D")
    booster = hb.train({}, hb.DMatrix(pd.DataFrame({"x": ROWS[:, 0], "day": days}), np.arange(200)), 5)
    for day in (days[50], days[150].date(), days[7].to_pydatetime(), days[90].to_numpy(), pd.NaT, None):
        assert booster.inplace_predict({"x": 0.5, "day": day}) == booster.inplace_predict(
            [{"x": 0.5, "day": day}]
        )
    for day in (days[50].tz_localize("UTC"), 1.6e9):
        with pytest.raises(ValueError, match="day"):
            booster.inplace_predict({"x": 0.5, "day": day})


def test_a_sparse_row_scores_as_it_does_in_a_matrix():
    rows = sparse.csr_matrix(ROWS.clip(0))
    booster = hb.train({}, hb.DMatrix(rows, CLASSES), 5)
    rows.data[::7] = 0
    expected = booster.predict(hb.DMatrix(rows))
    assert [booster.inplace_predict(rows[at])[0] for at in range(30)] == expected[:30].tolist()


def test_float64_rows_are_rounded_without_a_warning():
    booster = hb.train({}, hb.DMatrix(ROWS, CLASSES), 4)
    rows = np.array([[1e300, -1e300, np.nan, 1e-300], [0.1, 0.2, np.inf, -0.0]])
    expected = booster.inplace_predict(rows)
    for _ in range(3):
        assert [booster.inplace_predict(row[None])[0] for row in rows] == expected.tolist()
