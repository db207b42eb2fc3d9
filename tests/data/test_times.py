"""The schema keeps each time feature's kind, and later input must have it."""

import datetime as dt
import itertools
import json
import zoneinfo

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import hornbeam as xgb
from hornbeam.data.schema import Schema, TimeKind
from hornbeam.errors import XGBoostError
from tests.api.test_matrix import joined

HOURS = pd.date_range("2026-03-01", periods=48, freq="h")
COLUMNS = {
    TimeKind("naive"): HOURS,
    TimeKind("zoned", "Asia/Tokyo"): HOURS.tz_localize("Asia/Tokyo"),
    TimeKind("duration"): HOURS - HOURS[0],
    TimeKind("period", "h"): HOURS.to_period("h"),
    TimeKind("period", "D"): HOURS.to_period("D"),
}
CONTAINERS = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "dicts": lambda frame: frame.to_dict("records"),
    "arrow": pa.table,
    "polars": lambda frame: pl.from_arrow(pa.table(frame)),
    "arrow-backed": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
}


def frame_of(column):
    return pd.DataFrame({"t": column})


def kinds_of(data):
    stored = json.dumps(xgb.DMatrix(data).get_dataset().schema.to_json())
    return Schema.from_json(json.loads(stored)).time_kinds


def fit(column):
    model = xgb.train({}, xgb.DMatrix(frame_of(column), np.arange(48)), 2)
    return xgb.Booster(model_file=model.save_raw())


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_kind(container):
    for kind, column in COLUMNS.items():
        assert kinds_of(container(frame_of(column))) == {0: kind}


@pytest.mark.parametrize(
    ("zone", "name"),
    [
        (zoneinfo.ZoneInfo("America/New_York"), "America/New_York"),
        (dateutil.tz.gettz("America/New_York"), "America/New_York"),
        (dt.UTC, "UTC"),
        (dt.timezone(-dt.timedelta(hours=3, minutes=30)), "-03:30"),
    ],
)
def test_the_zone_is_named(zone, name):
    times = np.array([each.replace(tzinfo=zone) for each in HOURS.to_pydatetime()])
    assert kinds_of(times[:, None]) == {0: TimeKind("zoned", name)}
    try:
        column = HOURS.tz_localize(zone)
    except AttributeError:
        pytest.skip("pandas 3.0 cannot use the zones of dateutil 4")
    assert kinds_of(frame_of(column)) == {0: TimeKind("zoned", name)}


@pytest.mark.filterwarnings("ignore:This model has float64 offsets")
@pytest.mark.parametrize(("trained", "scored"), list(itertools.permutations(COLUMNS, 2)), ids=repr)
def test_another_kind_is_refused(trained, scored):
    booster, frame = fit(COLUMNS[trained]), frame_of(COLUMNS[scored])
    reference = xgb.QuantileDMatrix(frame_of(COLUMNS[trained]))
    for use in (
        lambda: booster.inplace_predict(frame),
        lambda: booster.predict(xgb.DMatrix(frame)),
        lambda: xgb.train({}, xgb.DMatrix(frame, np.arange(48)), 1, xgb_model=booster),
        lambda: xgb.QuantileDMatrix(frame, ref=reference),
        lambda: joined(frame_of(COLUMNS[trained]), frame),
    ):
        with pytest.raises(XGBoostError, match="feature 't' is a") as error:
            use()
        assert str(trained) in str(error.value)


@pytest.mark.filterwarnings("ignore:This model has float64 offsets")
def test_an_instant_is_the_same_in_any_zone_and_an_empty_column_has_no_kind():
    tokyo = HOURS.tz_localize("Asia/Tokyo")
    booster = fit(tokyo)
    expected = booster.inplace_predict(frame_of(tokyo))
    assert_array_equal(booster.inplace_predict(frame_of(tokyo.tz_convert("UTC"))), expected)
    assert booster.inplace_predict({"t": tokyo[30].to_pydatetime()}) == expected[30]
    with pytest.raises(XGBoostError, match="tz_localize"):
        booster.inplace_predict({"t": HOURS[30]})
    nothing = frame_of(pd.to_datetime([None]))
    assert booster.inplace_predict(nothing) == booster.inplace_predict({"t": None})
    assert joined(nothing, frame_of(tokyo)).get_dataset().schema.time_kinds == kinds_of(frame_of(tokyo))


@pytest.mark.parametrize("other", [dt.datetime(2026, 1, 1, tzinfo=dt.UTC), dt.timedelta(1), dt.time(1)])
def test_a_column_cannot_mix_kinds(other):
    with pytest.raises(XGBoostError, match="Column 't' mixes"):
        xgb.DMatrix(frame_of(pd.Series([dt.datetime(2026, 1, 1), None, other], dtype=object)))


def test_a_column_cannot_mix_frequencies():
    with pytest.raises(XGBoostError, match="Column 't' mixes periods"):
        xgb.DMatrix([{"t": pd.Period("2026-01")}, {"t": None}, {"t": pd.Period("2026-01-01")}])
