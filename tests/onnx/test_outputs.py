"""Objectives, class labels, rounds and base margins."""

import datetime
import decimal
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import hornbeam
from hornbeam.errors import XGBoostError
from hornbeam.objectives import OBJECTIVES
from hornbeam.objectives.links import Link
from tests.onnx.support import assert_agrees, assert_close, onnx, run, session_of

RANDOM = np.random.default_rng(0)
X = np.where(RANDOM.random((300, 4)) < 0.1, np.nan, RANDOM.normal(size=(300, 4)))
SIGNAL = np.nansum(X, axis=1) + RANDOM.normal(size=300) / 2
CODES = np.digitize(SIGNAL, [-1, 1])
LEVELS = [0.1, 0.45, 0.5, 0.9]


def train(objective, **params):
    task = OBJECTIVES[objective].task
    labels = CODES if task == "multiclass" else np.exp(SIGNAL / 2)
    if task in ("binary", "ranking") or objective == "reg:logistic":
        labels = SIGNAL > 0
    matrix = hornbeam.DMatrix(X, labels, qid=np.arange(300) // 10 if task == "ranking" else None)
    if objective == "survival:aft":
        matrix.set_info(label_lower_bound=labels, label_upper_bound=labels)
    params |= {"num_class": 3} if task == "multiclass" else {}
    return hornbeam.train({"objective": objective, "nthread": 1} | params, matrix, 8)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective(objective):
    params = {f"{kind}_alpha": LEVELS for kind in ("quantile", "expectile") if kind in objective}
    booster = train(objective, **params)
    assert_agrees(booster, X)
    assert_agrees(hornbeam.load_estimator(booster.save_raw()), X)
    assert_close(
        run(booster.to_onnx(output_margin=True), X)[0], booster.inplace_predict(X, predict_type="margin")
    )
    assert len(run(booster.to_onnx(), X[:0])[0]) == 0


@pytest.mark.parametrize("kind", ["quantile", "expectile"])
def test_one_level(kind):
    assert_agrees(train(f"reg:{kind}error", **{f"{kind}_alpha": 0.8}), X)


@pytest.mark.parametrize(
    "params",
    [
        {"booster": "dart", "rate_drop": 0.4},
        {"multi_strategy": "multi_output_tree"},
        {"multi_strategy": "multi_output_tree", "rate_drop": 0.4},
        {"num_parallel_tree": 3, "subsample": 0.5},
        {"tree_method": "exact", "gamma": 3},
        {"grow_policy": "lossguide", "max_depth": 0},
    ],
    ids=str,
)
def test_kinds_of_boosting(params):
    assert_agrees(hornbeam.XGBClassifier(n_estimators=8, **params).fit(X, CODES), X)
    assert_agrees(hornbeam.XGBRegressor(n_estimators=8, **params).fit(X, np.c_[SIGNAL, CODES]), X)


@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_forests_and_rankers():
    assert_agrees(hornbeam.XGBRFClassifier(n_estimators=8).fit(X, CODES), X)
    assert_agrees(hornbeam.XGBRFRegressor(n_estimators=8).fit(X, SIGNAL), X)
    frame = pd.DataFrame(X).assign(qid=np.arange(300) // 10)
    assert_agrees(hornbeam.XGBRanker(n_estimators=8).fit(frame, CODES), frame)


def test_an_estimator_of_dask():
    pytest.importorskip("distributed")
    from hornbeam.dask import DaskXGBClassifier

    plain, model = (
        hornbeam.XGBClassifier(n_estimators=3).fit(X, np.array(list("abc"))[CODES]),
        DaskXGBClassifier(),
    )
    model.load_model(plain.get_booster().save_raw())
    assert model.to_onnx() == plain.to_onnx()


@pytest.mark.parametrize(
    "classes",
    [["no", "ja ✓"], ["c", "", "a"], [False, True], [-5, 2**40, 7], [1e19, 2e19], ["only"], [1]],
    ids=str,
)
@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softmax"])
def test_class_labels(classes, objective):
    labels = np.array(classes)[CODES % len(classes)]
    graph = assert_agrees(hornbeam.XGBClassifier(n_estimators=5, objective=objective).fit(X, labels), X)
    stored = {each.key: each.value for each in graph.metadata_props}
    assert json.loads(stored["hornbeam_classes"]) == ([0, 1] if classes == [1] else sorted(classes))


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["2024-01-31", "2025-02-01"], "M8[D]"),
        np.array([datetime.date(2024, 1, 31), datetime.date(2025, 2, 1)]),
        np.array([b"2024-01-31", b"2025-02-01"]),
    ],
    ids=["numpy", "python", "bytes"],
)
def test_dates_and_bytes_as_labels_become_text(classes):
    model = hornbeam.XGBClassifier(n_estimators=5).fit(X, classes[CODES % 2])
    expected = np.where(model.predict(X) == classes[0], "2024-01-31", "2025-02-01")
    assert run(model.to_onnx(), X)[0].tolist() == expected.tolist()


def test_several_labels_a_row():
    assert_agrees(
        hornbeam.XGBClassifier(n_estimators=5).fit(X, np.c_[CODES == 0, CODES > 0, X[:, 0] > 0] * 1), X
    )


def test_ties_go_to_the_first_class():
    for n_classes in (2, 3):
        assert_agrees(hornbeam.XGBClassifier(n_estimators=2).fit(X * 0, np.arange(300) % n_classes), X)


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
def test_tiny_probabilities_keep_their_digits(objective):
    booster = train(objective)
    margins = np.linspace(-70, 70, 300)[:, None] * ([1, 0, 0.5] if "multi" in objective else [1])
    (found,) = run(booster.to_onnx(base_margin=True), X, base_margin=margins)
    np.testing.assert_allclose(found, booster.inplace_predict(X, base_margin=margins), rtol=1e-4)


def test_an_estimator_stops_at_the_best_round_and_a_booster_does_not():
    model = hornbeam.XGBRegressor(n_estimators=99, early_stopping_rounds=5, learning_rate=0.8)
    model.fit(X[:200], SIGNAL[:200], eval_set=[(X[200:], SIGNAL[200:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_agrees(model, X)
    assert_agrees(model.get_booster(), X)
    for rounds in [(1, 3), (1, 0)]:
        assert_close(
            run(model.to_onnx(iteration_range=rounds), X)[0], model.predict(X, iteration_range=rounds)
        )
    with pytest.raises(XGBoostError, match="Out of range"):
        model.to_onnx(iteration_range=(0, 500))


@pytest.mark.parametrize("base_score", [None, 2.0])
def test_base_margins(base_score):
    offsets = RANDOM.normal(size=(300, 3))
    model = hornbeam.XGBRegressor(n_estimators=5, objective="count:poisson", base_score=base_score)
    graph = assert_agrees(model.fit(X, CODES, base_margin=offsets[:, 0]), X, base_margin=offsets[:, 1])
    assert_close(run(model.to_onnx(base_margin=False), X)[0], model.predict(X))
    with pytest.raises(XGBoostError, match="needs each row's offset"):
        run(graph, X)
    with pytest.raises(XGBoostError, match="Invalid shape"):
        run(graph, X, base_margin=offsets)
    assert_agrees(
        hornbeam.XGBClassifier(n_estimators=5).fit(X, CODES, base_margin=offsets), X, base_margin=-offsets
    )


def test_a_custom_objective():
    model = hornbeam.XGBRegressor(n_estimators=5, objective=lambda y, margins: (margins - y, np.ones(len(y))))
    assert_agrees(model.fit(X, SIGNAL), X)


def test_the_file_is_the_graph_and_needs_only_old_standard_operators(tmp_path):
    graph = train("reg:squarederror").to_onnx(tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx") == graph
    assert {each.domain: each.version for each in graph.opset_import} == {"": 16, "ai.onnx.ml": 3}
    assert [each.shape for each in session_of(graph).get_outputs()] == [["rows"]]


def test_what_cannot_be_expressed_raises(monkeypatch):
    with pytest.raises(XGBoostError, match="gblinear"):
        train("reg:squarederror", booster="gblinear").to_onnx()
    with pytest.raises(XGBoostError, match="neither seen data nor loaded"):
        hornbeam.Booster().to_onnx()
    with pytest.raises(ValueError, match="fit"):
        hornbeam.XGBClassifier().to_onnx()
    with pytest.raises(TypeError, match="True or False"):
        train("reg:squarederror").to_onnx(base_margin=SIGNAL)
    for labels in (CODES.astype("m8[D]"), np.array([decimal.Decimal(each) for each in CODES.tolist()])):
        with pytest.raises(XGBoostError, match="no type for the class label"):
            hornbeam.XGBClassifier(n_estimators=1).fit(X, labels).to_onnx()
    booster = train("reg:gamma")
    monkeypatch.setattr(OBJECTIVES["reg:gamma"], "link", type("OwnLink", (Link,), {})())
    with pytest.raises(XGBoostError, match="link function of its own"):
        booster.to_onnx()


def test_onnx_is_loaded_only_to_export():
    script = """
import sys; sys.modules["onnx"] = None
import hornbeam.onnx
hornbeam.train({}, hornbeam.DMatrix([[0], [1]], [0, 1]), 0).to_onnx()
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert errors.endswith("Install it with: pip install 'hornbeam[onnx]'\n")
