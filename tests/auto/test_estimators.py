import pickle

import numpy as np
import pandas as pd
import pytest

import hornbeam as xgb


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_raw_frame_is_fitted_saved_and_explained(n_classes, tmp_path):
    random = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 900, 400), "D")
    X = pd.DataFrame({"x": random.normal(size=400), "shop": random.choice(list("abc"), 400), "day": days})
    y = X.x + 2 * (X.day.dt.day_of_week > 4) + (X.shop == "a")
    model = xgb.AutoClassifier() if n_classes else xgb.AutoRegressor()
    y = pd.qcut(y, n_classes, labels=list("uvw")[:n_classes]) if n_classes else y
    assert model.fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.8
    model.save_model(tmp_path / "model.json")
    for copy in xgb.load_estimator(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))
    values, bias = xgb.interpret.shap_values(model, X)
    assert values.shape[-1] == len(model.feature_importances_) == 3
    np.testing.assert_allclose(values.sum(axis=-1) + bias, model.predict(X, output_margin=True), atol=1e-3)
    if not n_classes:
        assert model.predict_interval(X).shape == (400, 2)
