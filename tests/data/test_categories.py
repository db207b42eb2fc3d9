"""Text that holds numbers or dates is not trained on as categories."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hornbeam as xgb
from hornbeam.errors import XGBoostError
from tests.api.test_matrix import Listed

Y = np.random.default_rng(0).uniform(10, 5000, 600)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(Y.round(), "D")
MISREAD = {
    "a blank": [" ", *(f"{each:.3f}" for each in Y[1:])],
    "a word": ["?", *(f"{each:.0f}" for each in Y[1:])],
    "one width and a blank": [" ", *(f"{10000 + 17 * each:.0f}" for each in Y[1:])],
    "seconds since 1970": [f"{1.7e9 + each:.0f}" for each in Y],
    "decimals": [f"{each // 100 + 0.5}" for each in Y],
    "decimal commas": [f"{each:.2f}".replace(".", ",") for each in Y],
    "money": [f"${each:,.0f}" for each in Y],
    "percentages": [f"{each // 50:.0f}%" for each in Y],
    "units": [f"{each:.0f} kg" for each in Y],
    "whole numbers": [f"{each:.0f}" for each in Y],
    "dates": list(DAYS.strftime("%Y-%m-%d")),
    "day first": ["unknown", *DAYS[1:].strftime("%d/%m/%Y")],
}
LABELS = {
    "few levels": [f"{each // 500 + 0.5}" for each in Y],
    "postcodes": [f"{10000 + each // 50:.0f}" for each in Y],
    "postcodes and a word": ["none", *(f"{10000 + each // 100:.0f}" for each in Y[1:])],
    "postcodes that seldom repeat": [f"{10000 + 17 * each:.0f}" for each in Y],
    "postcodes of a few rows and a word": ["none", *(f"{10000 + each // 30:.0f}" for each in Y[1:])],
    "barcodes": [f"{4e12 + each:.0f}" for each in Y],
    "leading zeros": [f"{each:06.0f}" for each in Y],
    "identifiers": [f"user {each:.0f}" for each in Y],
    "addresses": [f"10.0.{each // 256:.0f}.{each % 256:.0f}" for each in Y],
    "half hours": [f"{row % 24}:{row // 24 % 2 * 3}0" for row in range(600)],
}


def fit(matrix, **params):
    return xgb.train({"max_depth": 1, **params}, matrix, 1)


@pytest.mark.parametrize(
    "make", [pd.DataFrame, lambda columns: pd.DataFrame(columns, dtype=object), pl.DataFrame, pa.table]
)
@pytest.mark.parametrize("name", MISREAD)
def test_training_names_the_column_and_the_cure(name, make):
    cure = "to_datetime" if name in ("dates", "day first") else "to_numeric"
    with pytest.raises(XGBoostError, match=f"Feature 'price' is text.*{cure}"):
        fit(xgb.DMatrix(make({"price": MISREAD[name]}), Y))


def test_every_way_to_train_checks():
    frame = pd.DataFrame({"price": MISREAD["a word"]})
    matrix, batches = xgb.DMatrix(frame, Y), [{"data": frame[row : row + 20]} for row in range(0, 600, 20)]
    for train in (
        lambda: fit(matrix, tree_method="approx"),
        lambda: fit(pickle.loads(pickle.dumps(matrix))),
        lambda: fit(xgb.DMatrix(frame.to_numpy(), Y)),
        lambda: xgb.cv({}, matrix, 1),
        lambda: xgb.QuantileDMatrix(Listed(*batches)),
        lambda: xgb.XGBRegressor().fit(frame, Y),
    ):
        with pytest.raises(XGBoostError, match=r"holds numbers such as '\d+' beside '\?'"):
            train()


def test_auto_takes_digits_for_identifiers_but_refuses_other_numbers():
    with pytest.warns(UserWarning, match="'id'.*identifiers"):
        xgb.AutoRegressor(time_limit=0.1).fit(pd.DataFrame({"id": MISREAD["whole numbers"]}), Y)
    for name in ("a blank", "a word", "decimals"):
        with pytest.raises(XGBoostError, match="'price' is text"):
            xgb.AutoRegressor().fit(pd.DataFrame({"price": MISREAD[name]}), Y)


@pytest.mark.parametrize("name", LABELS)
def test_labels_stay_categories(name):
    assert fit(xgb.DMatrix(pd.DataFrame({"a": LABELS[name]}), Y)).feature_types == ["c"]


def test_the_caller_may_declare_them_categories_and_then_score_text():
    text = pd.DataFrame({"price": MISREAD["a blank"]})
    for matrix in (
        xgb.DMatrix(text.astype("category"), Y),
        xgb.DMatrix(pl.DataFrame({"price": MISREAD["a blank"]}).cast(pl.Categorical), Y),
        xgb.DMatrix(text, Y, feature_types=["c"]),
    ):
        booster = fit(matrix)
        np.testing.assert_array_equal(booster.predict(xgb.DMatrix(text)), booster.predict(matrix))
