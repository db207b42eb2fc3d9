import enum

import numpy as np
import pandas as pd
import polars as pl
import pytest

import hornbeam as xgb

WORDS = np.array(["high", "low", "mid"])
LABELS = {
    "strings": lambda codes: WORDS[codes],
    "bytes": lambda codes: WORDS.astype("S")[codes],
    "objects": lambda codes: WORDS.astype(object)[codes],
    "booleans": lambda codes: codes > 0,
    "gaps": lambda codes: np.array([-1, 7, 2**60])[codes],
    "signs": lambda codes: np.where(codes > 0, 1.0, -1.0),
    "dates": lambda codes: np.datetime64("2020-01-01", "ns") + codes,
    "pandas strings": lambda codes: pd.Series(WORDS[codes]),
    "pandas categories": lambda codes: pd.Series(
        pd.Categorical(WORDS[codes], ["mid", "unused", "low", "high"])
    ),
    "pandas nullable": lambda codes: pd.Series(codes + 1, dtype="Int64"),
    "polars": lambda codes: pl.Series(WORDS[codes], dtype=pl.Categorical),
    "list": lambda codes: WORDS[codes].tolist(),
}


@pytest.mark.parametrize("kind", LABELS)
def test_any_labels_work_and_survive_a_file(kind, X, codes, tmp_path):
    labels = LABELS[kind](codes)
    model = xgb.XGBClassifier(n_estimators=10).fit(X, labels, eval_set=[(X[:50], labels[:50])], verbose=False)
    assert (model.predict(X) == np.asarray(labels)).mean() > 0.95
    assert model.predict_proba(X).shape == (len(X), len(model.classes_))
    for saver in (model, model.get_booster()):
        saver.save_model(tmp_path / "model.json")
        loaded = xgb.XGBClassifier()
        loaded.load_model(tmp_path / "model.json")
        np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


def test_labels_that_a_file_cannot_hold_warn(X, y, tmp_path):
    sides = enum.Enum("Side", "DOWN UP", type=type("Ordered", (), {"__lt__": lambda a, b: a.name < b.name}))
    labels = np.array([sides.DOWN, sides.UP])[(y > 0).astype(int)]
    model = xgb.XGBClassifier(n_estimators=5).fit(X, labels)
    assert (model.predict(X) == labels).mean() > 0.9
    with pytest.warns(UserWarning, match="positions"):
        model.save_model(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1, np.nan, 1], "NaN"),
        (["a", None, "b", "a"], "missing"),
        (["a", "b", np.nan, "a"], "NaN"),
        ((b"a", b"b", np.float32("nan"), b"a"), "NaN"),
        ([["a"], ["b"], [np.nan], ["a"]], "NaN"),
        (["a", "b", pd.NA, "a"], "missing"),
        (np.array(["a", "b", np.nan, "a"], np.dtypes.StringDType(na_object=np.nan)), "NaN"),
        (["a", "b", 1, "a"], "one type"),
        (pd.Series(["a", None, "b", "a"]), "missing"),
        (np.ma.masked_equal([0, 1, 2, 1], 2), "missing"),
        ([0.5, 1, 0, 1], "continuous"),
        ([[0, 2], [1, 0], [0, 0], [1, 1]], "multi-label"),
        (None, "`y`"),
        ([], "`y`"),
    ],
)
def test_bad_labels(labels, message, X):
    with pytest.raises(ValueError, match=message):
        xgb.XGBClassifier().fit(X[:4], labels)


@pytest.mark.parametrize("stranger", ["other", 1])
def test_validation_labels_must_be_known(stranger, X, codes):
    with pytest.raises(ValueError, match="not among"):
        xgb.XGBClassifier().fit(X, WORDS[codes], eval_set=[(X[:1], [stranger])])


def test_one_class(X):
    model = xgb.XGBClassifier(n_estimators=2).fit(X, ["only"] * len(X))
    assert set(model.predict(X)) == {"only"}
    assert model.predict_proba(X[:1]).tolist() == [[1.0]]
    assert model.fit(X, np.ones(len(X))).predict_proba(X[:1])[0, 1] > 0.99


def test_num_class_may_name_absent_classes(X, codes):
    assert xgb.XGBClassifier(n_estimators=1, num_class=5).fit(X, codes).predict_proba(X).shape == (400, 5)
    with pytest.raises(ValueError, match="num_class"):
        xgb.XGBClassifier(num_class=2).fit(X, codes)


@pytest.mark.parametrize(
    "objective", ["binary:logistic", "binary:logitraw", "multi:softmax", "multi:softprob"]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_agree_with_predictions(objective, n_classes, X, codes):
    labels = codes.clip(max=n_classes - 1)
    model = xgb.XGBClassifier(n_estimators=5, objective=objective).fit(X, labels)
    probabilities = model.predict_proba(X)
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(X))
    assert model.predict_proba(X[:0]).shape == (0, n_classes)
    assert model.predict(X[:0]).shape == (0,)


def test_multi_label(X):
    labels = (X[:, :3] > 0).astype(int)
    model = xgb.XGBClassifier(n_estimators=5).fit(X, labels)
    assert model.predict_proba(X).shape == labels.shape
    assert (model.predict(X) == labels).mean() > 0.98


def test_class_weight_equals_sample_weight(X, y):
    labels = np.where(y > 2, "rare", "common")
    is_rare = labels == "rare"
    balanced = len(y) / 2 / np.where(is_rare, is_rare.sum(), (~is_rare).sum())
    for class_weight, weights in [("balanced", balanced), ({"rare": 9}, np.where(is_rare, 9, 1))]:
        by_class = xgb.XGBClassifier(n_estimators=3, class_weight=class_weight).fit(X, labels)
        by_row = xgb.XGBClassifier(n_estimators=3).fit(X, labels, sample_weight=weights)
        np.testing.assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))


@pytest.mark.parametrize("class_weight", ["even", {"rare": 2}, {0: -1}])
def test_bad_class_weight(class_weight, X, y):
    with pytest.raises(ValueError, match="class_weight"):
        xgb.XGBClassifier(class_weight=class_weight).fit(X, y > 0)


def test_fit_changes_no_parameter(X, codes):
    model = xgb.XGBClassifier(n_estimators=2, random_state=3)
    before = model.get_params()
    assert model.fit(X, codes).get_params() == before
    assert model.fit(X, codes > 0).predict_proba(X).shape == (400, 2)


def test_continuing_keeps_the_classes_of_the_first_fit(X, codes):
    first = xgb.XGBClassifier(n_estimators=3).fit(X, WORDS[codes])
    kept = codes > 0
    second = xgb.XGBClassifier(n_estimators=2).fit(X[kept], WORDS[codes][kept], xgb_model=first)
    assert second.classes_.tolist() == WORDS.tolist()
    assert (second.get_booster().num_boosted_rounds(), first.get_booster().num_boosted_rounds()) == (5, 3)


def test_checkpoints_know_the_classes(X, codes, tmp_path):
    checkpoint = xgb.callback.TrainingCheckPoint(tmp_path, interval=1)
    xgb.XGBClassifier(n_estimators=2, callbacks=[checkpoint]).fit(X, WORDS[codes])
    loaded = xgb.XGBClassifier()
    loaded.load_model(tmp_path / "model_1.ubj")
    assert loaded.classes_.tolist() == WORDS.tolist()
