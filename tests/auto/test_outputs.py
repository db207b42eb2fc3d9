"""Intervals, explanations and files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hornbeam as xgb
from tests.auto.tables import plane


def uneven(n_rows, seed):
    """Heavy-tailed noise that grows with the target."""
    random = np.random.default_rng(seed)
    X = random.random((n_rows, 3))
    return X, 10 * X[:, 0] + (0.1 + X[:, 0]) * random.standard_t(3, n_rows)


def covered(model, X, y, coverage):
    lower, upper = model.predict_interval(X, coverage).T
    return (lower <= y) & (y <= upper)


@pytest.mark.parametrize(("n_rows", "n_fits"), [(60, 25), (5000, 2)])
def test_intervals_cover_what_they_promise(n_rows, n_fits):
    X, y = uneven(5000, 999)
    models = [xgb.AutoRegressor(n_jobs=1).fit(*uneven(n_rows, seed)) for seed in range(n_fits)]
    for coverage in (0.5, 0.8, 0.9, 0.95):
        found = np.mean([covered(model, X, y, coverage).mean() for model in models])
        assert coverage - 0.02 < found < coverage + 0.04


@pytest.mark.parametrize(("n_rows", "fraction", "effort"), [(20, None, "fast"), (100, 0.2, "default")])
def test_intervals_cover_when_few_rows_chose_the_model(n_rows, fraction, effort):
    X, y = plane(1000, 999, noise=4)
    model = xgb.AutoRegressor(n_jobs=1, validation_fraction=fraction, effort=effort)
    found = [covered(model.fit(*plane(n_rows, seed, noise=4)), X, y, 0.8).mean() for seed in range(60)]
    assert 0.79 < np.mean(found) < 0.87


def test_intervals_are_wider_where_errors_are():
    model, (X, y) = xgb.AutoRegressor().fit(*uneven(4000, 0)), uneven(6000, 1)
    inside, widths = covered(model, X, y, 0.9), np.diff(model.predict_interval(X))[:, 0]
    calm, noisy = X[:, 0] < 0.25, X[:, 0] > 0.75
    assert widths[noisy].mean() > 2.5 * widths[calm].mean()
    assert [inside[calm].mean(), inside[noisy].mean()] == pytest.approx([0.9, 0.9], abs=0.04)


def test_a_coverage_that_cannot_be_given(regression):
    model, X, _ = regression
    for coverage in (0, 1, 90, "0.9", np.nan):
        with pytest.raises(ValueError, match="coverage must be between 0 and 1"):
            model.predict_interval(X, coverage)
    with pytest.warns(UserWarning, match="cannot bound"):
        assert model.predict_interval(X[:1], 0.99999).tolist() == [[-np.inf, np.inf]]


@pytest.mark.parametrize("has_background", [False, True])
def test_shap_values_are_by_column_and_add_up(fitted, has_background):
    model, X, _ = fitted
    values, bias = xgb.interpret.shap_values(model, X[:40], X_background=X[-5:] if has_background else None)
    np.testing.assert_allclose(
        values.sum(axis=-1) + bias, model.predict(X[:40], output_margin=True), atol=1e-3
    )
    sizes = np.abs(values).reshape(-1, 5).mean(axis=0)
    assert sizes[4] < 0.4 * sizes[:4].min()


def test_importances_are_by_column(fitted):
    model, X, _ = fitted
    assert model.feature_names_in_.tolist() == list(model.get_score(importance_type="gain")) == list(X)
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_.argmin() == 4


def test_plotted_importances_name_the_columns(regression):
    pytest.importorskip("matplotlib").use("agg")
    model, X, _ = regression
    assert {each.get_text() for each in xgb.plot_importance(model).get_yticklabels()} == set(X)


@pytest.mark.parametrize("way", ["json", "ubj", "pickle"])
def test_a_copy_answers_alike(fitted, way, tmp_path):
    model, X, _ = fitted
    if way == "pickle":
        copy = pickle.loads(content := pickle.dumps(model))
        assert b"hornbeam.auto.solution" not in content
    else:
        model.save_model(tmp_path / f"model.{way}")
        copy = xgb.load_estimator(tmp_path / f"model.{way}")
    assert type(copy) is type(model)
    for name in {"predict", "predict_proba", "predict_interval"}.intersection(dir(model)):
        np.testing.assert_array_equal(getattr(copy, name)(X), getattr(model, name)(X))
    np.testing.assert_array_equal(copy.shap_values(X[:3])[0], model.shap_values(X[:3])[0])
    np.testing.assert_array_equal(copy.feature_importances_, model.feature_importances_)
    assert (copy.members_, copy.evals_result()) == (model.members_, model.evals_result())


def test_what_an_earlier_version_saved_still_answers_alike():
    model = xgb.load_estimator(Path(__file__).parent / "fixtures" / "version-1.ubj")
    days = pd.to_datetime(["2024-03-02", "2025-07-01"])
    X = pd.DataFrame({"price": [0.5, None], "colour": ["red", None], "shop": ["shop 7", "new"], "day": days})
    expected = [[0.8955, 3.9339], [0.34, 3.3116]]
    np.testing.assert_allclose(model.predict_interval(X.assign(noise=0.0)), expected, atol=1e-3)


def test_no_other_reader_takes_the_users_columns_for_derived_features(regression, tmp_path):
    model, X, _ = regression
    model.save_model(path := tmp_path / "model.ubj")
    for other in (xgb.XGBRegressor(), xgb.AutoClassifier()):
        with pytest.raises(TypeError, match="different type"):
            other.load_model(path)
    with pytest.raises(ValueError, match="feature_names mismatch"):
        xgb.Booster(model_file=path).inplace_predict(X)


@pytest.mark.parametrize("extension", ["json", "ubj"])
def test_other_libraries_refuse_a_file_with_derived_features(regression, extension, tmp_path):
    xgboost, treelite = pytest.importorskip("xgboost", minversion="3.4"), pytest.importorskip("treelite")
    released = xgb.load_estimator(Path(__file__).parent / "fixtures" / "version-1.ubj")
    for model in (regression[0], regression[0].get_booster(), released):
        model.save_model(path := tmp_path / f"model.{extension}")
        with pytest.raises(xgboost.core.XGBoostError):
            xgboost.Booster(model_file=path)
        with pytest.raises(treelite.TreeliteError):
            treelite.frontend.load_xgboost_model(path)


def test_the_linear_stage_is_strict_json(tmp_path):
    X, y = plane(200)
    model = xgb.AutoRegressor().fit(X, y)
    assert any(each["from_linear"] for each in model.members_)
    model.save_model(path := tmp_path / "model.json")
    for text in (path.read_text(), *model.get_booster().get_dump(dump_format="json")):
        json.loads(text, parse_constant=pytest.fail)
    X[:3, 0] = -np.inf, np.inf, np.nan
    np.testing.assert_array_equal(xgb.load_estimator(path).predict(X), model.predict(X))


@pytest.mark.parametrize("edges", [None, [0], [-1, 1]])
def test_xgboost_scores_a_model_of_plain_numbers(edges):
    xgboost = pytest.importorskip("xgboost", minversion="3.4")
    X, y = plane(200)
    kind, y = (xgb.AutoClassifier, np.digitize(y, edges)) if edges else (xgb.AutoRegressor, y)
    model = kind(generate_features=False).fit(X, y)
    X[::3, 0] = np.nan
    found = model.get_booster().to_xgboost().predict(xgboost.DMatrix(X), output_margin=True)
    np.testing.assert_allclose(found, model.predict(X, output_margin=True), atol=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        {"version": 4},
        {"n_columns": 4},
        {"intercept": []},
        {"validation": None},
        {"statistics": []},
        {"statistics": [{"columns": [2], "keys": "", "table": ""}]},
    ],
)
def test_a_damaged_file_is_refused_and_the_model_kept(regression, change, tmp_path):
    model, X, _ = regression
    model.save_model(path := tmp_path / "model.ubj")
    booster, copy = xgb.Booster(model_file=path), xgb.load_estimator(path)
    booster.set_attr(hornbeam_auto=json.dumps(json.loads(booster.attr("hornbeam_auto")) | change))
    with pytest.raises(ValueError, match="cannot be read"):
        copy.load_model(booster.save_raw())
    np.testing.assert_array_equal(copy.predict(X), model.predict(X))


def test_load_estimator_opens_other_models(tmp_path):
    (X, y), path = plane(50), tmp_path / "model.json"
    for model, kind in [
        (xgb.XGBRegressor(objective="binary:logistic").fit(X, y > 0), xgb.XGBRegressor),
        (xgb.train({"objective": "binary:logistic"}, xgb.DMatrix(X, y > 0)), xgb.XGBClassifier),
        (xgb.train({}, xgb.DMatrix(X, y)), xgb.XGBRegressor),
    ]:
        model.save_model(path)
        assert type(xgb.load_estimator(path)) is kind
