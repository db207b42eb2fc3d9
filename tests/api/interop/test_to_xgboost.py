import numpy as np
import pandas as pd
import pytest

import hornbeam as xgb

xgboost = pytest.importorskip("xgboost", minversion="3.4")

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"x": RANDOM.standard_normal(300), "kind": pd.Categorical(RANDOM.choice(list("abcde"), 300))}
)
CODES = np.digitize(FRAME.x + (FRAME.kind == "b"), [-0.5, 0.5])


def test_booster():
    booster = xgb.train({"max_depth": 3}, xgb.DMatrix(FRAME, CODES), 5)
    converted = booster.to_xgboost()
    assert type(converted) is xgboost.Booster
    np.testing.assert_allclose(converted.inplace_predict(FRAME), booster.inplace_predict(FRAME), atol=1e-5)


@pytest.mark.filterwarnings("ignore:`XGBRF.*deprecated:FutureWarning")
@pytest.mark.parametrize("name", ["XGBRegressor", "XGBClassifier", "XGBRanker", "XGBRFClassifier"])
def test_estimators(name):
    queries = {"group": [30] * 10} if name == "XGBRanker" else {}
    model = getattr(xgb, name)(n_estimators=4, max_depth=3).fit(FRAME, CODES, **queries)
    converted = model.to_xgboost()
    assert type(converted) is getattr(xgboost, name)
    assert converted.max_depth == 3
    np.testing.assert_allclose(converted.predict(FRAME), model.predict(FRAME), atol=1e-5)


def test_further_keywords_carry_over_unless_they_are_hornbeams_own():
    model = xgb.XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.3, n_estimators=2, time_limit=60)
    assert model.fit(FRAME, CODES).to_xgboost().kwargs == {"quantile_alpha": 0.3}


def test_missing_marker_and_best_round_carry_over():
    X = np.where(CODES[:, None] == 1, -999, FRAME[["x"]])
    model = xgb.XGBRegressor(missing=-999, early_stopping_rounds=2)
    model.fit(X, CODES, eval_set=[(X, 0.3 * CODES + 0.7)], verbose=False)
    np.testing.assert_allclose(model.to_xgboost().predict(X), model.predict(X), atol=1e-5)


def test_labels_that_xgboost_lacks_warn():
    with pytest.warns(UserWarning, match="positions"):
        xgb.XGBClassifier(n_estimators=1).fit(FRAME, CODES + 1).to_xgboost()
