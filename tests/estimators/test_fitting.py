import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score

import hornbeam as xgb


def early_stopped(X, y, **params):
    model = xgb.XGBRegressor(n_estimators=200, early_stopping_rounds=3, **params)
    return model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], verbose=False)


def test_equals_train(X, y):
    booster = xgb.train({"max_depth": 3, "subsample": 0.7, "seed": 4}, xgb.DMatrix(X, y), 5)
    model = xgb.XGBRegressor(n_estimators=5, max_depth=3, subsample=0.7, random_state=4).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), booster.inplace_predict(X))


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBClassifier"])
def test_outputs_match_xgboosts(name, X, codes):
    xgboost = pytest.importorskip("xgboost", minversion="3.4")
    X = np.round(X * 2)
    ours, theirs = (getattr(each, name)(n_estimators=3, max_depth=2).fit(X, codes) for each in (xgb, xgboost))
    for read in (
        lambda model: model.predict(X),
        lambda model: model.predict(X, output_margin=True, iteration_range=(1, 2)),
        lambda model: getattr(model, "predict_proba", model.predict)(X),
        lambda model: model.apply(X),
        lambda model: model.feature_importances_,
        lambda model: model.intercept_,
    ):
        np.testing.assert_allclose(read(ours), read(theirs), atol=1e-4, strict=True)


def test_early_stopping_predicts_with_the_best_round(X, y):
    model = early_stopped(X, y)
    assert model.best_iteration == np.argmin(model.evals_result()["validation_0"]["rmse"])
    assert model.get_booster().num_boosted_rounds() == model.best_iteration + 4
    np.testing.assert_array_equal(
        model.predict(X), model.predict(X, iteration_range=(0, model.best_iteration + 1))
    )


def test_continuing_an_early_stopped_fit_uses_the_new_trees(X, y):
    more = xgb.XGBRegressor(n_estimators=10).fit(X, y + 5, xgb_model=early_stopped(X, y).get_booster())
    assert more.score(X, y + 5) > 0.95
    assert not hasattr(more, "best_iteration")


def test_a_new_fit_forgets_the_last(X, y):
    model = early_stopped(pd.DataFrame(X, columns=list("abcd")), y)
    model.set_params(early_stopping_rounds=None, n_estimators=2).fit(X[:, :2], y)
    assert model.n_features_in_ == 2
    assert not any(hasattr(model, name) for name in ("evals_result_", "best_iteration", "feature_names_in_"))


def test_custom_metric_finds_its_direction(X, y):
    model = early_stopped(X, y, eval_metric=["mae", r2_score])
    assert list(model.evals_result()["validation_0"]) == ["mae", "r2_score"]
    assert model.best_score == max(model.evals_result()["validation_0"]["r2_score"]) > 0.9


def test_custom_functions_receive_weights(X, y):
    def squared(y_true, y_pred, sample_weight):
        return (y_pred - y_true) * sample_weight, sample_weight

    weights = np.linspace(0.5, 2, len(y))
    fit = {
        "sample_weight": weights,
        "eval_set": [(X, y)],
        "sample_weight_eval_set": [weights],
        "verbose": False,
    }
    shared = {"n_estimators": 3, "base_score": 0}
    custom = xgb.XGBRegressor(objective=squared, eval_metric=mean_absolute_error, **shared).fit(X, y, **fit)
    built_in = xgb.XGBRegressor(eval_metric="mae", **shared).fit(X, y, **fit)
    np.testing.assert_allclose(
        custom.evals_result()["validation_0"]["mean_absolute_error"],
        built_in.evals_result()["validation_0"]["mae"],
        rtol=1e-3,
    )
    with pytest.raises(ValueError, match="sample_weight"):
        xgb.XGBRegressor(objective=lambda y_true, y_pred: None).fit(X, y, sample_weight=weights)


def test_interrupt_keeps_the_finished_rounds(X, codes):
    class Interrupt(xgb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 3:
                raise KeyboardInterrupt

    model = xgb.XGBClassifier(callbacks=[Interrupt()])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, codes + 1, eval_set=[(X, codes + 1)], verbose=False)
    np.testing.assert_array_equal(
        model.predict(X), xgb.XGBClassifier(n_estimators=3).fit(X, codes + 1).predict(X)
    )
    assert len(model.evals_result()["validation_0"]["mlogloss"]) == 3


def test_a_failed_fit_keeps_the_last_model(X, codes):
    model = xgb.XGBClassifier(n_estimators=2).fit(X, codes)
    with pytest.raises(ValueError, match="weight"):
        model.fit(X, codes > 0, sample_weight=-np.ones(len(X)))
    assert model.predict_proba(X).shape == (400, 3)


def test_file_keeps_parameters_and_missing_marker(X, y, tmp_path):
    X[::3, 0] = -999
    frame = pd.DataFrame(X, columns=list("abcd"))
    params = {
        "missing": -999,
        "max_depth": 3,
        "n_estimators": 5,
        "monotone_constraints": {"b": 1},
        "eta": 0.5,
    }
    model = xgb.XGBRegressor(**params).fit(frame, y)
    model.save_model(tmp_path / "model.ubj")
    loaded = xgb.XGBRegressor(n_jobs=1)
    loaded.load_model(tmp_path / "model.ubj")
    assert loaded.get_params() == model.get_params() | {"n_jobs": 1}
    assert loaded.get_booster().attributes() == {}
    np.testing.assert_array_equal(loaded.predict(frame), model.predict(frame))
    for other in (xgb.XGBClassifier(), xgb.XGBModel()):
        with pytest.raises(TypeError, match="different type"):
            other.load_model(tmp_path / "model.ubj")


def test_loads_xgboosts_classifier(X, codes, tmp_path):
    xgboost = pytest.importorskip("xgboost", minversion="3.4")
    theirs = xgboost.XGBClassifier(n_estimators=3).fit(X, codes)
    theirs.save_model(tmp_path / "model.json")
    ours = xgb.XGBClassifier()
    ours.load_model(tmp_path / "model.json")
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)


def test_linear_model(X, y):
    model = xgb.XGBRegressor(booster="gblinear", n_estimators=50).fit(X, y)
    np.testing.assert_allclose(model.coef_, [2, 1, 0, 0], atol=0.03)
    assert model.feature_importances_.argmax() == 0
    assert not hasattr(xgb.XGBRegressor(n_estimators=1).fit(X, y), "coef_")


def test_forest_is_one_round(X, y):
    with pytest.warns(FutureWarning, match="XGBRFRegressor"):
        model = xgb.XGBRFRegressor(n_estimators=7).fit(X, y)
    assert (model.get_booster().num_boosted_rounds(), model.apply(X).shape) == (1, (400, 7))
    with pytest.raises(NotImplementedError, match="early_stopping_rounds"):
        model.set_params(early_stopping_rounds=2).fit(X, y)


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])
def test_ranker_takes_queries_three_ways(make_frame, X, codes):
    qid = np.arange(len(X)) // 20
    frame = make_frame({"qid": qid, **dict(zip("abcd", X.T, strict=True))})
    by_size = xgb.XGBRanker(n_estimators=3).fit(X, codes, group=[20] * 20).predict(X)
    np.testing.assert_array_equal(xgb.XGBRanker(n_estimators=3).fit(X, codes, qid=qid).predict(X), by_size)
    np.testing.assert_array_equal(xgb.XGBRanker(n_estimators=3).fit(frame, codes).predict(frame), by_size)


def test_ranker_metric_function_is_averaged_over_queries(X, codes):
    qid, labels = np.arange(len(X)) % 20, codes > 1
    model = xgb.XGBRanker(n_estimators=2, max_depth=1, eval_metric=roc_auc_score)
    model.fit(X, labels, qid=qid, eval_set=[(X, labels)], eval_qid=[qid], verbose=False)
    expected = np.mean(
        [roc_auc_score(labels[qid == each], model.predict(X[qid == each])) for each in range(20)]
    )
    assert model.evals_result()["validation_0"]["roc_auc_score"][-1] == pytest.approx(expected)


def test_ranker_scores_with_its_current_metric(X, codes):
    frame, labels = pd.DataFrame(X, columns=list("abcd")).assign(qid=np.arange(len(X)) // 20), codes > 1
    model = xgb.XGBRanker(n_estimators=1, eval_metric=["pre@20", "ndcg"]).fit(frame, labels)
    assert model.set_params(eval_metric="pre@20").score(frame, labels) == pytest.approx(labels.mean())


def test_set_params_reaches_the_booster_but_keeps_its_outputs(X, y):
    model = xgb.XGBRegressor(n_estimators=20, objective="reg:quantileerror", quantile_alpha=[0.49, 0.51])
    before = model.fit(X, y).predict(X)
    report = model.set_params(eval_metric="quantile", random_state=7).get_booster().save_config()
    assert '"seed":"7"' in report.replace(" ", "")
    np.testing.assert_array_equal(model.set_params(quantile_alpha=0.5).predict(X), before)


def test_a_metric_set_after_the_fit_joins_the_default(X, y):
    booster = xgb.XGBRegressor(n_estimators=1).fit(X, y).set_params(eval_metric="mae").get_booster()
    assert re.findall(r"eval-(\w+)", booster.eval(xgb.DMatrix(X, y))) == ["rmse", "mae"]


def test_set_params_leaves_refusing_to_the_next_fit(X, y):
    model = xgb.XGBRegressor(n_estimators=1).fit(X, y).set_params(max_depth=-1)
    with pytest.raises(ValueError, match="max_depth"):
        model.fit(X, y)


def test_a_second_file_replaces_the_parameters_of_the_first(X, y, tmp_path):
    X = np.round(X)
    xgb.XGBRegressor(n_estimators=2, missing=0, eta=0.5, max_depth=2).fit(X, y).save_model(tmp_path / "a.ubj")
    second = xgb.XGBRegressor(n_estimators=3).fit(X, y)
    second.save_model(tmp_path / "b.ubj")
    loaded = xgb.XGBRegressor()
    loaded.load_model(tmp_path / "a.ubj")
    loaded.set_params(max_depth=4).load_model(tmp_path / "b.ubj")
    np.testing.assert_array_equal(loaded.predict(X), second.predict(X))
    assert (loaded.n_estimators, loaded.max_depth, loaded.kwargs) == (3, 4, {})


def test_a_loaded_model_continues_without_a_validation_set(X, y, tmp_path):
    early_stopped(X, y).save_model(tmp_path / "model.ubj")
    loaded = xgb.XGBRegressor(n_estimators=1)
    loaded.load_model(tmp_path / "model.ubj")
    assert loaded.fit(X, y, xgb_model=loaded).score(X, y) > 0.9


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda X, y: xgb.XGBRegressor().predict(X), NotFittedError, "fit"),
        (lambda X, y: xgb.XGBRegressor(max_dept=3).fit(X, y), ValueError, "max_depth"),
        (lambda X, y: xgb.XGBRegressor(n_estimators=2.5).fit(X, y), ValueError, "n_estimators"),
        (lambda X, y: xgb.XGBRegressor(eta=0.1, learning_rate=0.2).fit(X, y), ValueError, "eta"),
        (
            lambda X, y: xgb.XGBRegressor(eval_metric=[r2_score, len]).fit(X, y),
            NotImplementedError,
            "multiple",
        ),
        (lambda X, y: xgb.XGBRegressor(eval_metric=[1]).fit(X, y), TypeError, "eval_metric"),
        (lambda X, y: xgb.XGBRegressor().fit(X, y, eval_set=(X, y)), ValueError, "pairs"),
        (lambda X, y: xgb.XGBRegressor().fit(X, y, base_margin_eval_set=[y]), ValueError, "length"),
        (lambda X, y: xgb.XGBRegressor(early_stopping_rounds=1).fit(X, y), ValueError, "validation"),
        (lambda X, y: xgb.XGBRanker().fit(X, y > 0), ValueError, "qid"),
        (lambda X, y: xgb.XGBRanker(objective="reg:logistic"), ValueError, "rank:"),
        (lambda X, y: xgb.XGBRanker().set_params(objective=len).fit(X, y > 0), ValueError, "custom"),
    ],
)
def test_refusals(call, error, message, X, y):
    with pytest.raises(error, match=message):
        call(X, y)
