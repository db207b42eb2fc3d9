"""The page, as an HTML parser sees it."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import hornbeam as hb
from hornbeam.report.axes import SIZE, Axis

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 3))
Y = 2 * X[:, 0] + X[:, 1] + RANDOM.standard_normal(300)
GRADES = np.digitize(Y, [-1, 1])
ALWAYS = {
    "What was trained",
    "Partial dependence",
    "Held-out metrics",
    "Importances",
    "SHAP summary",
    "Dependence on the top columns",
}
CURVE = "Learning curve, on the held-out rows"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], set()
        self.feed(html)
        paths = [value for name, value in self.attributes if name == "d"]
        assert all(re.fullmatch(r"[MLHVhz\d .]*", path) for path in paths)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.add(data.strip())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "params", "y", "expected"),
    [
        (hb.XGBRegressor, {}, Y, {CURVE, "RMSE", "Residuals", "Actual against predicted"}),
        (hb.XGBRegressor, {"validation_fraction": 0.2}, Y, {CURVE, "Learning curve, during training"}),
        (hb.XGBRegressor, {}, np.column_stack([Y, -Y]), {"Residuals: target 1"}),
        (hb.XGBRegressor, {"multi_strategy": "multi_output_tree"}, np.column_stack([Y, -Y]), {CURVE}),
        (
            hb.XGBRegressor,
            {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
            Y,
            {"quantile 0.9"},
        ),
        (hb.XGBRegressor, {"objective": "count:poisson"}, GRADES, {"poisson-nloglik", "MAE"}),
        (hb.XGBRegressor, {"objective": "survival:cox"}, np.exp(Y), {"cox-nloglik"}),
        (hb.XGBRegressor, {"booster": "gblinear"}, Y, {"Residuals"}),
        (hb.XGBRegressor, {"rate_drop": 0.5}, Y * 1e19, {CURVE}),
        (hb.XGBClassifier, {}, Y > 0, {CURVE, "Calibration", "ROC curve", "Confusion matrix", "True"}),
        (hb.XGBClassifier, {"objective": "binary:hinge"}, Y > 0, {"Accuracy"}),
        (hb.XGBClassifier, {}, GRADES, {CURVE, "Calibration", "Macro F1"}),
        (hb.XGBClassifier, {"min_child_weight": 0}, np.arange(300) % 50, {"(40 more)"}),
        (hb.XGBClassifier, {}, X[:, :2] > 0, {"Calibration", "target 1"}),
    ],
)
def test_every_task_has_its_sections(kind, params, y, expected):
    model = kind(n_estimators=4, **params).fit(X, y)
    assert Page(hb.make_report(model, X, y).html).texts >= ALWAYS | expected
    assert "Held-out metrics" in Page(hb.make_report(model, X[:1], y[:1]).html).texts


def test_boosters_rankers_and_matrices():
    matrix = hb.DMatrix(X, GRADES, qid=np.arange(300) % 20)
    booster = hb.train({"objective": "rank:ndcg"}, matrix, 3)
    report = hb.make_report(booster, matrix)
    assert Page(report.html).texts >= ALWAYS | {CURVE, "ndcg@32", "Scores by relevance"}
    assert hb.make_report(booster, X, GRADES, qid=np.arange(300) % 20).html == report.html

    matrix = hb.DMatrix(X, label_lower_bound=np.exp(Y), label_upper_bound=np.exp(Y + 1))
    assert (
        "aft-nloglik"
        in Page(hb.make_report(hb.train({"objective": "survival:aft"}, matrix, 2), matrix).html).texts
    )


@pytest.mark.parametrize("convert", [np.ndarray.tolist, scipy.sparse.coo_array])
def test_other_containers_give_the_same_page(convert):
    rows = np.where(X > 0, X, 0)
    model = hb.XGBRegressor(n_estimators=3).fit(rows, Y)
    assert hb.make_report(model, convert(rows), Y).html == hb.make_report(model, rows, Y).html


HOSTILE = ["</svg><script>alert(1)</script>", '" onload="x', "$\\frac{a}{b}$ {{ 7 * 7 }}", "城市 &amp; مدينة"]


def awkward_frame():
    return pd.DataFrame(
        {
            HOSTILE[0]: np.where(X[:, 2] > 1, np.nan, np.where(X[:, 0] > 2, np.inf, X[:, 0])),
            HOSTILE[1]: np.array(["<img src=x>", "<!--", None])[np.digitize(X[:, 1], [0, 1])],
            HOSTILE[2]: pd.Timestamp("2020-01-01") + pd.to_timedelta((400 * Y).round(), "D"),
            HOSTILE[3]: pd.to_timedelta((X[:, 1] * 4).round(), "s"),
        }
    )


@pytest.mark.parametrize(
    "model", [hb.XGBClassifier(n_estimators=20, colsample_bytree=0.3), hb.AutoClassifier()]
)
def test_names_and_labels_stay_text_and_nothing_is_fetched(model, tmp_path):
    frame, classes = awkward_frame(), np.array(["<b>", "</table>", "a & b"])
    report = hb.make_report(
        model.fit(frame, classes[GRADES]), frame, classes[GRADES], title="</title><i>\ud800"
    )
    report.save(tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert page.texts >= {*HOSTILE, *classes, "<img src=x>", "<!--", "</title><i>\\ud800", "2020"}
    assert not page.tags & {"script", "img", "link", "b"}
    assert not {name for name, _ in page.attributes} & {"src", "href", "onload"}
    assert not re.search(r"url\(|@import|https?:", report.html)

    framed = Page(report._repr_html_())
    assert framed.tags == {"iframe"}
    assert dict(framed.attributes)["srcdoc"] == report.html


@pytest.mark.parametrize("convert", [pl.from_pandas, lambda frame: pl.from_pandas(frame).lazy(), pa.table])
def test_every_frame_library_gives_the_same_page(convert):
    frame = awkward_frame()
    model = hb.XGBRegressor(n_estimators=20, colsample_bytree=0.3).fit(frame, Y)
    assert hb.make_report(model, convert(frame), Y).html == hb.make_report(model, frame, Y).html


@pytest.mark.parametrize(
    ("model", "y"),
    [(hb.XGBRegressor(n_estimators=0), Y), (hb.XGBRegressor(), Y * 0), (hb.XGBClassifier(), ["only"] * 300)],
)
def test_a_model_without_splits_says_so(model, y):
    assert "No column moves the predictions" in hb.make_report(model.fit(X, y), X, y).html


@given(st.lists(st.floats(width=32), max_size=5), st.booleans())
def test_an_axis_holds_its_values_and_has_distinct_ticks(values, is_date):
    axis = Axis.around(values, is_date=is_date)
    assert all(0 < axis.place(value) < SIZE for value in values if np.isfinite(value))
    places, labels = zip(*axis.ticks, strict=True)
    assert list(places) == sorted(set(places))
    assert len(set(labels)) == len(labels) <= 8


@pytest.mark.parametrize(
    ("values", "is_date", "labels"),
    [
        ([0, 1], False, ["0", "1"]),
        ([-0.21, 0.2], False, ["-0.2", "-0.1", "0.0", "0.1", "0.2"]),
        ([0, 800_000], False, ["0", "200k", "400k", "600k", "800k"]),
        ([1_760_000_000, 1_760_000_004], False, ["1,760,000,000", "1,760,000,003"]),
        ([0, 86_400 * 70], True, ["1970-01", "1970-02", "1970-03"]),
    ],
)
def test_tick_labels(values, is_date, labels):
    assert [label for _, label in Axis.around(values, is_date=is_date).ticks] == labels
