"""Whatever carries names is matched by them, and an index in another order is pointed out."""

import collections
import contextlib
import sqlite3
import types
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import hornbeam as xgb
from hornbeam.errors import XGBoostError
from tests.api.test_matrix import Listed

RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame(RNG.normal(size=(200, 3)), columns=list("abc"))
MIXED = NUMBERS.assign(
    shop=RNG.choice(["x", "y", None], 200),
    grade=pd.Categorical(RNG.choice([1, 2, 3], 200)),
    day=pd.date_range("2026-01-01", periods=200, freq="s"),
)
Y = 2 * NUMBERS["a"] + NUMBERS["b"] + (MIXED["shop"] == "x") + (MIXED["grade"] == 2) + (NUMBERS.index > 2)

ROWS = {
    "series": lambda frame: [row for _, row in frame.iterrows()],
    "dicts": lambda frame: frame.to_dict("records"),
    "mappings": lambda frame: tuple(map(types.MappingProxyType, frame.to_dict("records"))),
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
}


def fit(frame):
    return xgb.train({}, xgb.DMatrix(frame, Y), 5)


@pytest.mark.parametrize("frame", [NUMBERS, MIXED], ids=["numbers", "mixed"])
@pytest.mark.parametrize("rows_of", ROWS.values(), ids=ROWS)
def test_rows_are_matched_by_name(frame, rows_of):
    booster = fit(frame)
    expected, backwards = booster.inplace_predict(frame[:9]), rows_of(frame.iloc[:9, ::-1])
    assert_array_equal(booster.inplace_predict(backwards), expected)
    assert_array_equal(booster.inplace_predict([*backwards[:4], *rows_of(frame[4:9])]), expected)
    for one in (backwards[3], backwards[3:4]):
        assert_array_equal(booster.inplace_predict(one), expected[3:4])


@pytest.mark.parametrize("rows_of", ROWS.values(), ids=ROWS)
def test_matrices_and_estimators_take_named_rows(rows_of):
    booster, backwards = fit(NUMBERS), rows_of(NUMBERS.iloc[:, ::-1])
    assert_array_equal(booster.predict(xgb.DMatrix(backwards)), booster.inplace_predict(NUMBERS))
    assert fit(rows_of(NUMBERS)).save_raw() == booster.save_raw()
    model = xgb.XGBRegressor(n_estimators=3).fit(NUMBERS, Y)
    assert_array_equal(model.predict(backwards), model.predict(NUMBERS))


class OtherFrame:
    def __init__(self, frame):
        self.columns, self.values = list(frame.columns), frame.to_numpy()

    def __array__(self, dtype=None, copy=None):
        return self.values


def test_records_and_other_tables_are_matched_by_name():
    booster, backwards = fit(NUMBERS), NUMBERS.iloc[:, ::-1]
    expected, records = booster.inplace_predict(NUMBERS), backwards.to_records(index=False)
    for data in (records, list(records), pa.RecordBatch.from_pandas(backwards), OtherFrame(backwards)):
        assert_array_equal(booster.inplace_predict(data), expected)
    assert_array_equal(booster.inplace_predict(records[5]), expected[5:6])


def test_database_rows_are_matched_by_name():
    booster = fit(NUMBERS)
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        NUMBERS.to_sql("houses", database)
        database.row_factory = sqlite3.Row
        rows = database.execute("select c, a, b from houses").fetchall()
    assert_array_equal(booster.inplace_predict(rows), booster.inplace_predict(NUMBERS))


def test_rows_without_names_go_by_position():
    frame = NUMBERS.set_axis(["a", "b b", "c"], axis=1)
    booster = fit(frame)
    for rows in ([pd.Series(row) for row in frame.to_numpy()], list(frame.itertuples(index=False))):
        assert_array_equal(booster.inplace_predict(rows), booster.inplace_predict(frame))
    unnamed = fit(frame.to_numpy())
    assert_array_equal(unnamed.inplace_predict([frame.iloc[0]]), unnamed.inplace_predict(frame[:1]))
    with pytest.raises(XGBoostError, match="only if the model has feature names"):
        unnamed.inplace_predict(frame.to_dict("records"))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"a": 1, "b": 2, "c": 3}, {"a": 1, "b": 2}], "differ in 'c'"),
        ([{"a": 1, "b": 2, "c": 3}, [1, 2, 3]], "Row 1 of data has no feature names"),
        ([pd.Series({"a": 1, "b": 2, "z": 3})], "expected c in"),
        ([pd.Series([1, 2, 3], list("aab"))], "unique"),
        (collections.namedtuple("Row", "a b")(1, 2), "expected c in"),
    ],
)
def test_rows_with_other_names_are_refused(rows, words):
    with pytest.raises(XGBoostError, match=words):
        fit(NUMBERS).inplace_predict(rows)


def test_feature_names_cannot_swap_a_frames_columns():
    with pytest.raises(XGBoostError, match="in another order"):
        xgb.DMatrix(NUMBERS, feature_names=list("cba"))
    assert xgb.DMatrix(NUMBERS, feature_names=list("xba")).feature_names == list("xba")


@pytest.mark.parametrize("make", [dict, pd.Series])
def test_feature_weights_are_matched_by_name(make):
    matrix = xgb.DMatrix(NUMBERS, feature_weights=make({"c": 3, "a": 1, "b": 2}))
    assert_array_equal(matrix.get_float_info("feature_weights"), [1, 2, 3])
    with pytest.raises(XGBoostError, match="differs in 'c', 'z'"):
        matrix.set_info(feature_weights=make({"z": 3, "a": 1, "b": 2}))


@pytest.mark.parametrize("field", ["label", "weight", "base_margin", "qid", "label_upper_bound"])
def test_a_series_in_another_index_order_warns(field):
    values = Y.abs()[::-1]
    for build in (
        lambda: xgb.DMatrix(NUMBERS, **{field: values}),
        lambda: xgb.QuantileDMatrix(NUMBERS, **{field: values.to_frame()}),
        lambda: xgb.DMatrix(NUMBERS).set_info(**{field: values}),
        lambda: xgb.DMatrix(Listed({"data": NUMBERS, field: values})),
    ):
        with pytest.warns(UserWarning, match=f"index of `{field}` .* another order"):
            build()


def test_an_index_that_says_nothing_about_order_does_not_warn():
    with warnings.catch_warnings(action="error"):
        xgb.DMatrix(NUMBERS[::-1], Y[::-1])
        xgb.DMatrix(NUMBERS[100:], Y[100:].reset_index(drop=True))
        xgb.DMatrix(NUMBERS.to_numpy(), Y[::-1])
        xgb.DMatrix(NUMBERS.set_index([NUMBERS.index, "a"]), Y)
