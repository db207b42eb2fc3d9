"""A graph reads the user's columns as its model does."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hornbeam
from hornbeam.errors import XGBoostError
from hornbeam.onnx import make_inputs
from tests.onnx.support import assert_agrees, mixed_frame, onnx, session_of


def fit(X, y, **params):
    return hornbeam.XGBRegressor(**{"n_estimators": 12, "n_jobs": 1} | params).fit(X, y)


def described(graph):
    stored = {each.key: each.value for each in graph.metadata_props}
    return {each["name"]: each for each in json.loads(stored["hornbeam_inputs"])}


def by_hand(frame, graph):
    """The inputs as the reference page describes them."""
    inputs = {}
    for name, wanted in described(graph).items():
        column = frame[wanted["column"]]
        if wanted["holds"] in ("time", "duration"):
            if wanted["holds"] == "time":
                column = column - pd.Timestamp(0, tz="UTC" if "zone" in wanted else None)
            column = column.dt.total_seconds()
        kind = {"string": str, "float64": float}.get(wanted["dtype"], int)
        values = [wanted.get("missing", np.nan) if pd.isna(each) else kind(each) for each in column.array]
        inputs[name] = np.array(values, object if kind is str else wanted["dtype"])
    return inputs


@pytest.fixture(scope="module")
def mixed():
    return fit(*mixed_frame(0), n_estimators=30)


@pytest.mark.parametrize("seed", range(5))
def test_every_kind_of_column(seed):
    model, (X, _) = (
        fit(*mixed_frame(seed), n_estimators=40, colsample_bytree=0.3),
        mixed_frame(99, is_new=True),
    )
    assert set(model.get_booster().get_score()) >= set(X.columns) - {"flag", "member"}
    assert_agrees(model, X, by_hand(X, model.to_onnx()))


def test_the_types_of_the_inputs(mixed):
    found = {
        name: (each["holds"], each["dtype"], each.get("missing"))
        for name, each in described(mixed.to_onnx()).items()
    }
    assert list(found) == mixed.feature_names_in_.tolist()
    assert {name: each for name, each in found.items() if each[1] != "float64"} == {
        "city": ("category", "string", "<missing>"),
        "shop": ("category", "string", ""),
        "hash": ("category", "int64", -(2**63)),
        "long hash": ("category", "string", ""),
        "band": ("category", "string", ""),
        "id": ("number", "int64", -(2**63)),
        "long id": ("number", "uint64", 2**64 - 1),
    }
    assert [found[name][0] for name in ("zip", "day", "wait")] == ["category", "time", "duration"]


def test_rows_in_other_forms(mixed):
    polars, pyarrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    X, graph = mixed_frame(1, 30, is_new=True)[0], mixed.to_onnx()
    X["band"], expected = X["band"].astype(str).astype("category"), make_inputs(graph, X)
    reordered = X[X.columns[::-1]].assign(target="unused")
    as_text = X.assign(day=X["day"].dt.strftime("%Y-%m-%d %H:%M:%S"))
    for rows in (reordered, as_text, pyarrow.Table.from_pandas(X), X.to_dict("records")):
        np.testing.assert_equal(make_inputs(graph, rows), expected)
    plain = X[["size", "city", "day"]]
    assert_agrees(fit(plain, np.arange(30)), polars.from_pandas(plain))
    assert_agrees(mixed, X[:1])
    assert session_of(graph).run(None, make_inputs(graph, X[:0]))[0].shape == (0,)


def test_make_inputs_checks_the_rows(mixed):
    X, graph = mixed_frame(1, 5)[0], mixed.to_onnx()
    for rows, message in [
        (X.drop(columns="city"), "expected city"),
        (X.assign(size="big"), "'size' is categorical"),
        (X.assign(local=X["day"]), "which zone"),
        (X.assign(id=0.5), "takes int64"),
        (np.zeros((2, 3)), "shape mismatch"),
    ]:
        with pytest.raises(XGBoostError, match=message):
            make_inputs(graph, rows)
    with pytest.raises(XGBoostError, match="takes no base_margin"):
        make_inputs(graph, X, base_margin=np.zeros(5))
    with pytest.raises(XGBoostError, match="did not come from `to_onnx`"):
        make_inputs(onnx.ModelProto(), X)
    with pytest.raises(TypeError, match="InferenceSession"):
        make_inputs("model.onnx", X)


def test_numbers_that_are_not_levels_are_unseen():
    X = pd.DataFrame({"whole": pd.Categorical([0, 1, 2] * 30), "part": pd.Categorical([0.1, 1, np.inf] * 30)})
    odd = [0, 1, 2, 0.1, np.float32(0.1).item(), 0.1000001, 1.5, -0.0, -0.5, 1e300, np.inf, -np.inf, np.nan]
    for name in X:
        rows = pd.DataFrame({name: pd.Categorical(odd)})
        assert_agrees(fit(X[[name]], [1, 5, 9] * 30), rows, {name: np.array(odd)})


def test_columns_without_values():
    X = pd.DataFrame(
        {"a": np.arange(20.0), "none": pd.Categorical([None] * 20), "never": pd.NaT, "gap": np.nan}
    )
    assert_agrees(fit(X, X["a"]), X)
    assert_agrees(fit(X, np.ones(20)), X)


def test_periods_and_dates_as_categories():
    days = pd.Series(pd.date_range("2020-01-01", periods=60, freq="20D"))
    X = pd.DataFrame(
        {"month": days.dt.to_period("M"), "release": pd.Categorical(days.to_numpy()[[0, 1, 2] * 20])}
    )
    assert_agrees(fit(X, np.arange(60) % 3 + np.arange(60) / 20), X)


def test_awkward_names():
    names = [
        "prediction",
        "prediction_",
        "probabilities",
        "base_margin",
        "",
        "f4",
        "größe 大",
        7,
        "a\0b",
        "rows",
    ]
    names += [f"{operator}_{number}" for operator in ("constant", "Unsqueeze") for number in range(4)]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, len(names))), columns=names)
    margins = X[7].to_numpy()
    model = hornbeam.XGBClassifier(n_estimators=20).fit(X, X.sum(axis=1) > 0, base_margin=margins)
    graph = assert_agrees(model, X, base_margin=margins).graph
    assert [each.name for each in graph.input] == [str(each) or "f4_" for each in names] + ["base_margin_"]
    assert [each.name for each in graph.output] == ["prediction__", "probabilities_"]


def test_text_that_is_not_unicode_is_refused():
    with pytest.raises(XGBoostError, match="not valid Unicode"):
        fit(pd.DataFrame({"a": pd.Series(["\udc80", "b"] * 9, dtype=object)}), [0, 1] * 9).to_onnx()


@pytest.mark.parametrize("marker", [-999.0, 0.0, 0.1, np.inf])
@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.filterwarnings("ignore:This model has float64 offsets")
def test_missing_markers(marker, is_named):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 3)) * [1, 1, 20] + [0, 0, 1.7e9]
    X[random.random(X.shape) < 0.2] = marker
    y, X[:9] = (marker == X) @ [5, -5, 3] + np.sin(np.nan_to_num(X, posinf=0)).sum(axis=1), np.float32(marker)
    X[9:14], names = np.nan, ["a", "b", "c"] if is_named else None
    booster = hornbeam.train({}, hornbeam.DMatrix(X, y, missing=marker, feature_names=names), 10)
    inputs = dict(zip(names, X.T.copy(), strict=True)) if is_named else {"X": X}
    assert 2 in booster.learner.model.schema.offsets
    assert_agrees(booster, X, inputs)
    estimator = hornbeam.load_estimator(booster.save_raw())
    assert_agrees(estimator, X, inputs)
    assert_agrees(estimator.set_params(missing=X[20, 0]), X, inputs)


def test_a_marker_is_neither_a_code_nor_a_time():
    X = pd.DataFrame({"kind": list("abc") * 20, "wait": pd.to_timedelta(np.arange(60) % 4, "s")})
    X.loc[::7] = None
    model = fit(X, np.arange(60) % 12, missing=0)
    assert_agrees(model, X, by_hand(X, model.to_onnx()))


def test_an_array_is_one_tensor_of_float32_unless_that_loses_something():
    X = np.random.default_rng(0).normal(size=(300, 40))
    graph = assert_agrees(fit(X, X[:, 3], max_depth=1), X, {"X": X.astype(np.float32)})
    assert described(graph) == {"X": {"name": "X", "holds": "matrix", "dtype": "float32", "width": 40}}
    assert_agrees(fit(X + 1e9, X[:, 3]), X + 1e9, {"X": X + 1e9})


def test_an_array_that_no_tensor_holds_has_an_input_for_each_column():
    numbers = np.arange(120) % 11
    objects = np.array([numbers, np.array(list("abc") * 40)], object).T
    ids = np.column_stack([2**60 + numbers, numbers % 2])
    for X, dtypes in ((objects, ["float64", "string"]), (ids, ["int64", "float64"])):
        graph = assert_agrees(fit(X, numbers + np.arange(120) % 3), X)
        assert {name: each["dtype"] for name, each in described(graph).items()} == dict(
            zip(["f0", "f1"], dtypes, strict=True)
        )


def test_features_that_were_given_as_codes():
    X = np.random.default_rng(0).integers(0, 30, (400, 2)).astype(float)
    model = fit(X, X[:, 0] % 3 + X[:, 1] % 2, feature_types=["c", "c"])
    X[:4, 0] = [-1, 99, 2.5, np.nan]
    assert_agrees(model, X, {"X": X.astype(np.float32)})


@pytest.mark.parametrize("trains_on_sparse", [False, True])
def test_sparse_rows(trains_on_sparse):
    random = np.random.default_rng(0)
    dense = random.normal(size=(400, 6)) * (random.random((400, 6)) < 0.4)
    rows = sparse.csr_array(dense)
    model = fit(rows if trains_on_sparse else dense, (dense == 0) @ np.arange(6) + dense[:, 0])
    assert_agrees(model, rows, {"X": dense.astype(np.float32)})
    with warnings.catch_warnings(action="error"):
        assert_agrees(model, dense)
