"""Fitting and predicting, as users and scikit-learn do it."""

import io
import itertools
import threading
import unittest

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.utils.estimator_checks import estimator_checks_generator

import hornbeam as xgb
from hornbeam.api import progress
from hornbeam.auto import fold_ensembles, search
from tests.auto.tables import plane, sales


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("kind", [xgb.AutoClassifier, xgb.AutoRegressor])
def test_estimator_checks(kind, hurried):
    failures = {}
    for estimator, check in estimator_checks_generator(kind(effort="fast", n_jobs=1)):
        try:
            check(estimator)
        except unittest.SkipTest:
            continue
        except Exception as error:
            failures[check.func.__name__] = repr(error)[:400]
    assert not failures, "\n".join(f"{check}: {error}" for check, error in failures.items())


def test_a_raw_frame_is_fitted_better_than_by_xgboosts_defaults(fitted):
    model, X, y = fitted
    is_classifier = isinstance(model, xgb.AutoClassifier)
    plain = (xgb.XGBClassifier if is_classifier else xgb.XGBRegressor)(n_jobs=1).fit(X[:1500], y[:1500])
    loss = log_loss if is_classifier else root_mean_squared_error
    found = loss(y[1500:], outputs(model, X[1500:]))
    assert found < 0.7 * loss(y[1500:], outputs(plain, X[1500:]))
    held_out = loss(y[model.held_out_rows_], model.held_out_predictions_)
    assert model.validation_score_ == pytest.approx(held_out, rel=1e-5)
    assert found < 1.1 * held_out
    assert min(model.evals_result()["validation"][model.validation_metric_]) < 2 * held_out


def test_threads_and_a_generous_time_limit_change_nothing(fitted):
    model, X, y = fitted
    other = clone(model).set_params(n_jobs=3, time_limit=1e4).fit(X[:1500], y[:1500])
    assert other.get_booster().save_raw() == model.get_booster().save_raw()


@pytest.mark.parametrize("n_jobs", [2, 11])
def test_models_grown_side_by_side_are_the_same(fitted, n_jobs, monkeypatch):
    model, X, y = fitted
    advance, threads = fold_ensembles.FoldModel.advance, set()

    def noting_the_thread(*arguments):
        threads.add(threading.current_thread())
        return advance(*arguments)

    monkeypatch.setattr(fold_ensembles.FoldModel, "advance", noting_the_thread)
    monkeypatch.setattr(fold_ensembles, "_CELLS_SIDE_BY_SIDE", range(2**30))
    other = clone(model).set_params(n_jobs=n_jobs).fit(X[:1500], y[:1500])
    assert len(threads) > 1
    assert other.get_booster().save_raw() == model.get_booster().save_raw()
    assert other.evals_result() == model.evals_result()


def test_a_validation_fraction_is_one_split_of_that_size():
    X, y = sales(1000)
    model = xgb.AutoRegressor(validation_fraction=0.3).fit(X, y)
    assert (len(model.held_out_rows_), model.members_[0]["folds"]) == (300, 1)
    assert model.score(*sales(500, 1)) > 0.8
    classes = np.repeat([0, 1, 2], [899, 100, 1])
    model = xgb.AutoClassifier(validation_fraction=0.1).fit(X, classes)
    assert np.bincount(classes[model.held_out_rows_]).tolist() == [90, 10]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", " %Y/%m/%d %H:%M"])
def test_dates_in_text_are_dates(spelling, hurried):
    X, y = sales(600)
    X.loc[::7, "day"] = pd.NaT
    text = pd.read_csv(io.StringIO(X.to_csv(index=False, date_format=spelling)))[["day"]]
    text = X.assign(day=text.day)
    expected = xgb.AutoRegressor().fit(X, y)
    model = xgb.AutoRegressor().fit(text, y)
    assert model.get_booster().save_raw() == expected.get_booster().save_raw()
    for frame in X, text.iloc[:, ::-1], text.fillna({"day": ""}), pl.from_pandas(text):
        np.testing.assert_array_equal(model.predict(frame), expected.predict(X))
    assert model.predict(text.iloc[1].to_dict()) == expected.predict(X)[1]
    with pytest.raises(ValueError, match=r"'day'.*'01/02/2024' is no date"):
        model.predict(X.assign(day="01/02/2024"))


@pytest.mark.parametrize(
    "values",
    [pd.Categorical(["2024-01-31", "2024-02-29"]), ["20240131", "20240229"], ["2024-01-31", "2024-77-01"]],
)
def test_codes_and_declared_categories_are_not_dates(values, hurried):
    X = pd.DataFrame({"code": values}).iloc[[0, 1] * 10]
    assert xgb.AutoRegressor().fit(X, [0, 1] * 10).get_booster().feature_types == ["c"]


def test_the_seed_matters_but_not_the_order_of_rows_or_the_kind_of_frame(hurried):
    X, y = sales(400)
    expected = xgb.AutoRegressor().fit(X, y).predict(X)
    assert (xgb.AutoRegressor(random_state=1).fit(X, y).predict(X) != expected).any()
    for frame, labels in (X[::-1], y[::-1]), (pl.from_pandas(X), y):
        np.testing.assert_array_equal(xgb.AutoRegressor().fit(frame, labels).predict(X), expected)


def test_later_input_is_read_by_name_and_value(regression):
    model, X, _ = regression
    expected = model.predict(X[:20])
    np.testing.assert_array_equal(model.predict(X[:20].iloc[:, ::-1].astype({"shop": "category"})), expected)
    assert model.predict(X.iloc[3].to_dict()) == expected[3]
    np.testing.assert_array_equal(model.predict(X.assign(shop="new")), model.predict(X.assign(shop=None)))
    assert model.predict(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match="expected shop"):
        model.predict(X.drop(columns="shop"))


def test_identifiers_teach_nothing():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"id": np.arange(3000), "a": random.integers(700, size=3000), "b": np.arange(3000) % 40})
    X, y = X.astype(str), random.integers(2, size=3000)
    model = xgb.AutoClassifier().fit(X[:2000], y[:2000])
    assert model.validation_score_ == pytest.approx(np.log(2), abs=0.01)
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < np.log(2) + 0.01


def test_a_pair_of_categories_is_found():
    random = np.random.default_rng(0)
    codes = random.integers(25, size=(5000, 3))
    X, y = pd.DataFrame(codes).astype(str), random.normal(size=(25, 25))[codes[:, 0], codes[:, 2]]
    model = xgb.AutoRegressor().fit(X[:4000], y[:4000])
    assert model.score(X[4000:], y[4000:]) > 0.9
    assert model.feature_importances_[1] < 0.05


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("copies", [4, 10, np.random.default_rng(0).integers(1, 60, 300)])
def test_oversampled_rows_are_not_validated_on_their_copies(copies, container, hurried):
    X, y = (each.repeat(copies, axis=0) for each in plane(300, noise=2))
    model = xgb.AutoRegressor().fit(container(X[:, :2]), y)
    assert model.validation_score_ > 1.8
    assert len(model.held_out_rows_) == len(y)


@pytest.mark.parametrize("n_rows", [400, 2000])
def test_the_levels_of_a_one_hot_column_are_not_taken_for_copies(n_rows):
    levels = np.random.default_rng(0).integers(60, size=n_rows)
    X, y = np.eye(60)[levels], levels % 2
    assert xgb.AutoRegressor().fit(X, y).score(X, y) > 0.9


def test_rows_that_are_equal_by_chance_are_all_learnt_from():
    X = np.random.default_rng(0).integers(60, size=(400, 1))
    assert xgb.AutoRegressor().fit(X, X[:, 0] % 2).score(X, X[:, 0] % 2) > 0.9


def test_weights_count_whatever_their_scale():
    X, y = plane(600)
    spoilt, weights = np.where(np.arange(600) % 2, y, -y), np.where(np.arange(600) % 2, 1e-6, 1e-9)
    weights[:10] = 0
    model = xgb.AutoRegressor().fit(X, spoilt, weights)
    assert model.score(*plane(500, 1)) > 0.95
    assert model.held_out_rows_.min() == 10


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e19, 0), (1, 1e9)])
def test_the_labels_units_do_not_matter(scale, shift):
    (X, y), (new, truth) = plane(300), plane(300, 1)
    model = xgb.AutoRegressor().fit(X, y * scale + shift)
    expected = xgb.AutoRegressor().fit(X, y).score(new, truth)
    assert model.score(new, truth * scale + shift) == pytest.approx(expected, abs=1e-3)
    assert model.feature_importances_.argmax() == 0


def test_a_class_between_two_others_and_one_of_a_single_row():
    X, y = load_iris(return_X_y=True)
    model = xgb.AutoClassifier().fit(np.vstack([X[::2], [[9, 9, 9, 9]]]), [*y[::2], 3])
    assert log_loss(y[1::2], model.predict_proba(X[1::2]), labels=range(4)) < 0.2
    assert 75 not in model.held_out_rows_


@pytest.mark.parametrize("validation_fraction", [None, 0.3])
def test_many_classes_of_a_single_row_get_their_share_and_count_in_the_score(validation_fraction):
    random = np.random.default_rng(0)
    y, centres = np.append(np.arange(200) % 3, np.arange(3, 43)), random.normal(size=(43, 5))
    X, new = (centres[labels] + random.normal(size=(len(labels), 5)) for labels in (y, y.repeat(10)))
    model = xgb.AutoClassifier(validation_fraction=validation_fraction).fit(X, y)
    probabilities = model.predict_proba(new)
    assert probabilities[:, 3:].sum(axis=1).mean() == pytest.approx(40 / 240, rel=0.25)
    assert model.validation_score_ == pytest.approx(log_loss(y.repeat(10), probabilities), rel=0.2)


def test_many_classes_that_a_category_decides():
    city = np.random.default_rng(0).integers(200, size=3000)
    X = pd.DataFrame({"city": city.astype(str)})
    assert (
        xgb.AutoClassifier(effort="fast").fit(X[:2500], city[:2500] % 20).score(X[2500:], city[2500:] % 20)
        > 0.95
    )


def test_sparse_input():
    X, y = plane(600)
    X = X.clip(0)
    model = xgb.AutoRegressor().fit(scipy.sparse.csr_array(X), y)
    np.testing.assert_array_equal(model.predict(X), model.predict(scipy.sparse.csr_array(X)))
    assert model.score(X, y) > 0.6


def test_tables_with_nothing_to_learn():
    empty = pd.DataFrame({"gaps": np.full(30, np.nan), "same": "a", "huge": np.inf, "never": pd.NaT})
    assert xgb.AutoRegressor().fit(empty, np.arange(30)).predict(empty) == pytest.approx(14.5, abs=1)
    X, _ = plane(30)
    assert (xgb.AutoRegressor().fit(X, np.full(30, 0.1)).predict_interval(X) == 0.1).all()
    model = xgb.AutoClassifier().fit(X, ["only"] * 30)
    assert (model.predict(X[:1]).tolist(), model.predict_proba(X[:1]).tolist()) == (["only"], [[1]])


@pytest.mark.parametrize(
    ("kind", "y", "options", "message"),
    [
        (xgb.AutoRegressor, [1, np.nan, 3], {}, "NaN.*row 1"),
        (xgb.AutoRegressor, ["a", "b", "c"], {}, "numbers"),
        (xgb.AutoRegressor, [1, 2], {}, "2 labels.*3 rows"),
        (xgb.AutoRegressor, np.eye(3), {}, "MultiOutputRegressor"),
        (xgb.AutoRegressor, [1, 2, 3], {"time_limit": 0}, "time_limit"),
        (xgb.AutoRegressor, [1, 2, 3], {"validation_fraction": 1}, "validation_fraction"),
        (xgb.AutoRegressor, [0, 1e-60, 2e-60], {}, "Scale them up"),
        (xgb.AutoClassifier, [0.5, 1.5, 2.5], {}, "continuous"),
        (xgb.AutoClassifier, ["a", "b", "c"], {}, "Too few rows"),
        (xgb.AutoClassifier, np.arange(2000), {}, "2,000 classes"),
    ],
)
def test_bad_input_is_named(kind, y, options, message):
    with pytest.raises(ValueError, match=message):
        kind(**options).fit(np.eye(3), y)


@pytest.mark.parametrize(
    ("shape", "n_weights", "message"),
    [((9, 2), 3, "[Ww]eight"), ((9, 2), 12, "[Ww]eight"), ((9, 0), 9, "0 columns"), ((0, 2), 0, "0 rows")],
)
def test_sizes_that_cannot_be_are_named(shape, n_weights, message):
    with pytest.raises(ValueError, match=message):
        xgb.AutoRegressor().fit(np.ones(shape), np.arange(shape[0]), np.ones(n_weights))


@pytest.mark.parametrize("limit", [1, 300, 1000, 2000])
def test_a_time_limit_is_kept(limit, monkeypatch):
    """On a clock that moves on by a fifth of a second at each reading."""
    ticks = itertools.count()
    monkeypatch.setattr(progress.time, "perf_counter", lambda: next(ticks) / 5)
    X, y = sales(1500)
    model = xgb.AutoRegressor(time_limit=limit, progress_bar=False).fit(X, y)
    assert next(ticks) / 5 < limit + 20
    assert model.score(*sales(500, 1)) > (0.1 if limit == 1 else 0.7)
    assert np.isfinite(model.predict_interval(X)).all()


@pytest.mark.parametrize("side_by_side", [range(0), range(2**30)])
def test_a_fit_interrupted_in_its_first_trial_keeps_its_trees(side_by_side, monkeypatch):
    accept = fold_ensembles.GrowingEnsemble.accept

    def interrupt(*arguments):
        accept(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(fold_ensembles.GrowingEnsemble, "accept", interrupt)
    monkeypatch.setattr(fold_ensembles, "_CELLS_SIDE_BY_SIDE", side_by_side)
    model, (X, y) = xgb.AutoClassifier(n_jobs=2), plane(2000)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y > 0)
    assert model.score(X, y > 0) > 0.85


def test_an_interrupted_fit_keeps_the_best_model_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(search.Search, "_improve_on", interrupt)
    model, (X, y) = xgb.AutoClassifier(), plane(300)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y > 0)
    assert model.score(X, y > 0) > 0.9
