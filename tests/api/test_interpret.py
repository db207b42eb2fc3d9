import numpy as np
import pytest

from hornbeam.core import DMatrix
from hornbeam.interpret import shap_values
from hornbeam.sklearn import XGBClassifier, XGBRegressor
from hornbeam.training import train

X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
y = 2 * X[:, 0] + X[:, 1] * X[:, 2] + 5


@pytest.fixture(scope="module")
def booster():
    return train({"max_depth": 3}, DMatrix(X, y), 6)


def test_values_and_bias_are_the_contributions(booster):
    matrix = DMatrix(X, base_margin=X[:, 3])
    for data, same in ((X, DMatrix(X)), (matrix, matrix)):
        expected = booster.predict(same, pred_contribs=True, iteration_range=(1, 4))
        np.testing.assert_array_equal(
            np.column_stack(shap_values(booster, data, iteration_range=(1, 4))), expected
        )


@pytest.mark.parametrize("container", [np.asarray, DMatrix])
def test_with_a_background_the_bias_is_its_mean_margin(booster, container):
    values, bias = shap_values(booster, X, X_background=container(X[:30]))
    margins = booster.inplace_predict(X)
    np.testing.assert_allclose(bias, margins[:30].mean(), rtol=1e-5)
    np.testing.assert_allclose(values.sum(axis=1) + bias, margins, atol=1e-4)
    np.testing.assert_allclose(values[:30].mean(axis=0), 0, atol=1e-5)


def test_an_estimator_supplies_its_missing_marker_and_best_rounds():
    features, classes = np.where(X > 1, -9, X), np.digitize(y, [4, 6])
    model = XGBClassifier(n_estimators=20, missing=-9, early_stopping_rounds=3)
    model.fit(features, classes, eval_set=[(features, classes[::-1])], verbose=False)
    values, bias = shap_values(model, features)
    assert (values.shape, bias.shape) == ((200, 3, 4), (200, 3))
    np.testing.assert_allclose(
        values.sum(axis=2) + bias, model.predict(features, output_margin=True), atol=1e-5
    )


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize("has_background", [False, True])
def test_named_columns_are_matched_and_come_back_in_the_callers_order(n_outputs, has_background):
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    frame, order = pd.DataFrame(X, columns=list("abcd")), [1, 2, 3, 0]
    model = XGBRegressor(n_estimators=4).fit(frame, np.outer(y, [1, -1][:n_outputs]))
    expected, bias = shap_values(model, frame[:1], X_background=frame[:9] if has_background else None)
    shuffled, background = frame.iloc[:1, order], frame.iloc[:9, ::-1] if has_background else None
    for rows in (shuffled, DMatrix(shuffled), pa.table(shuffled), shuffled.iloc[0].to_dict()):
        found = shap_values(model, rows, X_background=background)
        np.testing.assert_array_equal(found[0], expected[..., order])
        np.testing.assert_array_equal(found[1], bias)


def test_objects_of_the_real_xgboost_get_an_error_that_names_the_alias(booster):
    xgboost = pytest.importorskip("xgboost")
    for model, rows in ((booster, xgboost.DMatrix(X)), (xgboost.Booster(), X)):
        with pytest.raises(TypeError, match="install_as_xgboost"):
            shap_values(model, rows)


def test_refusals(booster):
    with pytest.raises(TypeError, match="get_booster"):
        shap_values(3, X)
    with pytest.raises(ValueError, match="`missing` must not be specified"):
        shap_values(booster, DMatrix(X), missing=0)
    with pytest.raises(ValueError, match="shape mismatch"):
        shap_values(booster, X, X_background=X[:, :3])
    with pytest.raises(ValueError, match="fit"):
        shap_values(XGBRegressor(), X)
