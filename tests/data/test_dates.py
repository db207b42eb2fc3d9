"""The date parser, and dates as text in a frame."""

import datetime
import re
import subprocess
import sys
import zoneinfo

import numpy as np
import pandas as pd
import pytest

import hornbeam
from hornbeam.data import dates
from hornbeam.data.ingest import read
from hornbeam.data.reading import Request
from hornbeam.data.text_dates import with_evident_dates

pytestmark = pytest.mark.filterwarnings("ignore:This model has float64 offsets")

DAYS = pd.date_range("1940-01-20", "1999-12-20", 120).normalize()


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31T14:30", "2024-01-31 1430", "2024/01/31 14:30:00.000", "31/01/2024 2:30\u202fPM"),
        *("Wed, 31 Jan 2024 14:30:00 GMT", "2024-01-31T15:30+01:00", "31.1.2024 14:00 -0030"),
        *("20240131T143000", "31st of January 2024 at 2:30 p.m.", "2024年1月31日 14:30"),
    ],
)
def test_spellings_of_one_moment(text):
    expected = datetime.datetime(2024, 1, 31, 14, 30, tzinfo=datetime.UTC).timestamp()
    assert dates.microseconds(dates.parse(text), dates.DateFormat()) == expected * 10**6
    assert re.search(dates.CANDIDATE, text)


@pytest.mark.parametrize(
    "text", ["", "Monday, ", "2024-02-30", "13:00 PM", "Market-12", "1.2.3", "2024", "2024Q5"]
)
def test_text_that_is_no_date(text):
    assert dates.parse(text) is None


@pytest.mark.parametrize(
    ("years", "expected"),
    [
        (range(40, 100), (1940, 1999)),
        ([*range(30, 100), *range(6)], (1930, 2005)),
        ([95, 99, 0, 24], (1995, 2024)),
        ([70, 20, 21, 22], (1970, 2022)),
        ([24], (2024, 2024)),
        ([63, 64], (1963, 1964)),
    ],
)
def test_the_century_does_not_turn_within_a_run_of_years(years, expected):
    days = [f"6/20/{year:02}" for year in years]
    assert dates.infer_format(days, dates.infer_order(days))[1:] == expected


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%y", "%d %b %Y"])
def test_auto_reads_the_command_lines_dates_and_remembers_how(spelling, tmp_path):
    y, one_day = np.arange(len(DAYS)), pd.DataFrame({"x": [pd.Timestamp("1955-02-01")]})
    expected = hornbeam.AutoRegressor().fit(pd.DataFrame({"x": DAYS}), y).predict(one_day)
    fitted = hornbeam.AutoRegressor().fit(pd.DataFrame({"x": DAYS.strftime(spelling)}), y)
    fitted.save_model(tmp_path / "model.json")
    for model in (fitted, hornbeam.load_estimator(tmp_path / "model.json")):
        assert model.predict({"x": one_day["x"][0].strftime(spelling)}) == expected == model.predict(one_day)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2025", "03/04/2025"], "which part comes first"),
        (["13/02/2025", "02/13/2025"], "no date if read"),
        (["2025-01-31 10:00", "2025-01-31 11:00Z"], "time zone"),
    ],
)
def test_auto_refuses_dates_that_it_would_have_to_guess(cells, cause):
    with pytest.raises(ValueError, match=f"'x' holds dates, but .*{cause}.*to_datetime"):
        hornbeam.AutoRegressor().fit(pd.DataFrame({"x": cells * 9}), range(18))


def test_text_is_scored_only_if_its_meaning_is_certain():
    model = hornbeam.XGBRegressor(n_estimators=3).fit(pd.DataFrame({"x": DAYS}), range(len(DAYS)))
    assert model.predict({"x": "20 June 1955"}) == model.predict({"x": datetime.date(1955, 6, 20)})
    for text, cause in {
        "6/20/55": "century",
        "1955-06-20T00:00Z": "time zone",
        "14:30": "time alone",
    }.items():
        with pytest.raises(ValueError, match=cause):
            model.predict({"x": text})


def test_offsets_that_change_with_the_clocks_give_a_zone():
    hours = pd.date_range("2024-02-01", "2024-12-01", 200, tz="America/New_York").floor("s", ambiguous=False)
    schema = with_evident_dates(read(pd.DataFrame({"x": hours.astype(str)}), Request())).schema
    zone = zoneinfo.ZoneInfo(schema.time_kinds[0].detail)
    assert hours.tz_convert(zone).hour.tolist() == hours.hour.tolist()


def test_a_saved_auto_model_scores_dates_in_text_without_arrow(tmp_path):
    model = hornbeam.AutoRegressor().fit(pd.DataFrame({"x": DAYS}), range(len(DAYS)))
    model.save_model(tmp_path / "model.json")
    script = (
        "import sys; sys.modules['pyarrow'] = sys.modules['pandas'] = None; import hornbeam; "
        "print(float(hornbeam.load_estimator(sys.argv[1]).predict({'x': '1955-06-20'})[0]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.json"])
    assert float(printed) == model.predict({"x": datetime.date(1955, 6, 20)})[0]
