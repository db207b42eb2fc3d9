"""Groups, times, splitters and the user's own rows decide the folds, the score and the intervals."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import hornbeam as xgb
from hornbeam.auto.target_encoding import TargetEncoder
from hornbeam.data.splitters import splits_apart
from tests.auto.tables import plane, sales

pytestmark = pytest.mark.usefixtures("hurried")


def patients(n_groups, seed):
    """Each has an effect of its own, which its id and its height both give away."""
    random, groups = np.random.default_rng(seed), np.arange(n_groups).repeat(6)
    X = pd.DataFrame({"id": [f"{seed} {each}" for each in groups], "dose": random.normal(size=len(groups))})
    X["height"] = random.normal(size=n_groups)[groups]
    return X, 2 * X.dose + random.normal(size=n_groups)[groups] + 0.3 * random.normal(size=len(X)), X.id


def covered(model, X, y):
    lower, upper = model.predict_interval(X).T
    return ((lower <= y) & (y <= upper)).mean()


@pytest.mark.parametrize("options", [{}, {"cv": GroupKFold(3)}, {"cv": 3}, {"validation_fraction": 0.5}])
def test_the_score_and_intervals_hold_on_new_groups(options):
    (X, y, groups), (new, truth, _) = patients(500, 0), patients(1000, 1)
    model = xgb.AutoRegressor(**options).fit(X, y, groups=groups)
    assert rmse(truth, model.predict(new)) == pytest.approx(model.validation_score_, rel=0.1)
    assert covered(model, new, truth) == pytest.approx(0.9, abs=0.04)
    assert model.feature_importances_[0] == 0
    assert set(groups[model.held_out_rows_].value_counts()) == {6}


def test_random_folds_would_flatter_that_model():
    (X, y, _), (new, truth, _) = patients(500, 0), patients(300, 1)
    model = xgb.AutoRegressor().fit(X, y)
    assert rmse(truth, model.predict(new)) > 1.5 * model.validation_score_


def test_an_encoding_holds_nothing_of_the_rows_own_group_or_of_held_out_rows():
    random = np.random.default_rng(0)
    codes, terms = random.integers(4, size=(90, 1)).astype(np.float32), random.normal(size=(90, 1))
    rows, groups = np.arange(60), np.arange(60) % 5
    found = TargetEncoder(codes, (0,), terms, np.ones(90)).from_rows(codes, rows, groups, random)
    smoothing = TargetEncoder(codes[rows], (0,), terms[rows], np.ones(60))._smoothing
    for row in range(90):
        others = rows[(codes[rows, 0] == codes[row, 0]) & (groups != (groups[row] if row < 60 else -1))]
        mean = terms[others].sum() / (len(others) + smoothing)
        assert found[row] == pytest.approx([mean, len(others)], abs=1e-6)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 1000), st.integers(2, 6), st.sampled_from([None, 0.3]), st.integers(1, 3))
def test_splits_keep_groups_whole_and_train_on_the_past(seed, n_folds, fraction, kinds):
    random = np.random.default_rng(seed)
    groups = random.integers(12, size=200) if kinds & 1 else None
    times = np.append(random.integers(15, size=199), np.nan) if kinds & 2 else None
    splits = splits_apart(groups, times, n_folds, fraction, seed)
    assert len(splits) == (1 if fraction else n_folds) or kinds == 3
    for training, held in splits:
        assert groups is None or not set(groups[training]) & set(groups[held])
        assert times is None or np.nanmax(times[training]) < times[held].min()


def drifting(n_rows=1000):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=n_rows), "day": pd.date_range("2020-01-01", periods=n_rows)})
    return X, X.x.to_numpy() + np.arange(n_rows) / 50 + 0.3 * random.normal(size=n_rows)


@pytest.mark.parametrize(
    ("options", "as_numbers"),
    [
        ({"time_column": "day"}, False),
        ({"time_column": 1}, True),
        ({"cv": TimeSeriesSplit(5, test_size=88)}, False),
    ],
)
def test_forward_folds_give_a_forward_score_and_the_latest_rows_are_learnt(options, as_numbers, tmp_path):
    X, y = drifting()
    X = np.column_stack([X.x, np.arange(1000)]) if as_numbers else X
    model = xgb.AutoRegressor(**options).fit(X[:880], y[:880])
    next_period = slice(880, 968)  # as long as those held out
    assert rmse(y[next_period], model.predict(X[next_period])) == pytest.approx(
        model.validation_score_, rel=0.2
    )
    assert rmse(y[820:880], model.predict(X[820:880])) < 0.5
    assert covered(model, X[880:], y[880:]) > 0.85
    model.save_model(tmp_path / "model.json")
    loaded = xgb.load_estimator(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert (loaded.time_column, loaded.cv) == (options.get("time_column"), None)


def test_a_classifier_is_validated_on_the_latest_rows_in_any_order():
    X, y = sales(800)
    model = xgb.AutoClassifier(time_column="day", validation_fraction=0.2).fit(X, y > 1)
    assert X.day[model.held_out_rows_].min() > X.day.drop(model.held_out_rows_).max()
    assert xgb.AutoClassifier(time_column="day").fit(X, np.digitize(y, [0, 2])).validation_score_ < 0.9


def test_the_score_is_the_models_own_on_an_eval_set():
    (X, y), (other, truth) = sales(800), sales(300, 1)
    weights = np.arange(300) % 3
    model = xgb.AutoRegressor().fit(X, y, eval_set=[(other, truth + 5)], sample_weight_eval_set=[weights])
    assert model.validation_score_ == pytest.approx(
        rmse(truth + 5, model.predict(other), sample_weight=weights), rel=1e-4
    )
    assert model.validation_score_ > 4  # nothing was learnt from them
    assert model.held_out_rows_.tolist() == np.flatnonzero(weights).tolist()
    np.testing.assert_allclose(model.held_out_predictions_, model.predict(other)[weights > 0], atol=1e-4)
    assert covered(model, other, truth + 5) > 0.85
    model = xgb.AutoClassifier().fit(X, y > 1, eval_set=[(other, truth > 1)])
    assert model.validation_score_ == pytest.approx(log_loss(truth > 1, model.predict_proba(other)), rel=1e-4)


@pytest.mark.parametrize("are_sparse", [(True, True), (True, False), (False, True)])
def test_an_eval_set_may_be_sparse_or_not(are_sparse):
    X, y = plane(400)
    first, second = (scipy.sparse.csr_array(X.clip(0)) if each else X.clip(0) for each in are_sparse)
    model = xgb.AutoRegressor().fit(first[:300], y[:300], eval_set=[(second[300:], y[300:])])
    assert model.validation_score_ == pytest.approx(rmse(y[300:], model.predict(second[300:])), rel=1e-4)


def test_a_splitter_decides_the_held_out_rows():
    X, y = plane(200)
    cv = ShuffleSplit(3, test_size=0.2, random_state=0)
    model = xgb.AutoRegressor(cv=cv).fit(X, y, np.arange(200) > 0)
    assert set(model.held_out_rows_) == {row for _, held in cv.split(X) for row in held} - {0}
    assert xgb.AutoClassifier(cv=KFold(8)).fit(X, y > 0).members_[0]["folds"] == 8
    assert len(xgb.AutoRegressor(cv=3).fit(X, y).held_out_rows_) == 200


def test_calibrating_sets_the_intervals_and_nothing_else():
    model, (X, y) = xgb.AutoRegressor().fit(*plane(300)), plane(3000, 1, noise=2)
    before = model.predict(X)
    assert covered(model, X, y) < 0.5
    model = pickle.loads(pickle.dumps(model.calibrate(X[:1000], y[:1000])))
    assert covered(model, X[1000:], y[1000:]) == pytest.approx(0.9, abs=0.03)
    np.testing.assert_array_equal(model.predict(X), before)
    with pytest.raises(ValueError, match="3 labels"):
        model.calibrate(X, y[:3])


def test_calibrating_replaces_the_backtest_for_the_dates_that_it_saw():
    X, y = drifting()
    model = xgb.AutoRegressor().fit(X[:600], y[:600])
    far = model.predict_interval(X[-1:])
    model.calibrate(X[600:800:2], y[600:800:2])
    assert covered(model, X[601:799:2], y[601:799:2]) == pytest.approx(0.9, abs=0.06)
    np.testing.assert_array_equal(model.predict_interval(X[-1:]), far)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"cv": 3, "validation_fraction": 0.2}, {}, "Give one"),
        ({"cv": 3}, {"eval_set": [sales(9)]}, "Give one"),
        ({}, {"eval_set": [sales(9)] * 2}, "one .* pair"),
        ({"cv": 1}, {}, "number of folds"),
        ({"cv": []}, {}, "no splits"),
        ({"cv": [([0, 1], [1, 2])]}, {}, "also trains on"),
        ({"cv": [([0, 1], [60])]}, {}, "row positions"),
        ({"cv": [([0, 1], [2, 3])]}, {"groups": np.arange(60) % 2}, "trains on groups"),
        ({"cv": KFold(), "time_column": "day"}, {}, "later in `time_column`"),
        ({"time_column": "when"}, {}, "name or position"),
        ({"time_column": "shop"}, {}, "holds categories"),
        ({}, {"groups": np.zeros(60)}, "one group"),
        ({}, {"groups": [1, 2]}, "Invalid size for `groups`"),
        ({}, {"groups": [None, "a"] * 30}, "missing"),
    ],
)
def test_what_cannot_work_raises(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        xgb.AutoRegressor(**options).fit(*sales(60), **arguments)
