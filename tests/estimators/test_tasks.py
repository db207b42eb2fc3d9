"""A model keeps its meaning when it is continued, loaded, scored or stopped early."""

import copy
import functools
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone

import hornbeam as xgb
from hornbeam.core import XGBoostError

QID = np.arange(400) // 20


def as_source(model, form, folder):
    if form == "file":
        model.save_model(folder / "model.ubj")
        return folder / "model.ubj"
    return model.get_booster() if form == "booster" else model


@pytest.mark.parametrize("form", ["estimator", "booster", "file"])
@pytest.mark.parametrize(
    ("kind", "params"),
    [
        (xgb.XGBRegressor, {"objective": "count:poisson", "max_depth": 2, "learning_rate": 0.1}),
        (xgb.XGBRegressor, {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}),
        (xgb.XGBRegressor, {"booster": "gblinear", "objective": "reg:tweedie"}),
        (xgb.XGBRegressor, {"missing": 0}),
        (xgb.XGBModel, {"objective": "count:poisson"}),
        (xgb.XGBClassifier, {"objective": "multi:softmax"}),
        (xgb.XGBRanker, {"objective": "rank:pairwise"}),
    ],
)
def test_a_default_estimator_continues_as_the_model_began(kind, params, form, X, codes, tmp_path):
    rows = {"X": np.round(X), "y": codes} | ({"qid": QID} if kind is xgb.XGBRanker else {})
    first, whole = (kind(n_estimators=rounds, **params).fit(**rows) for rounds in (3, 6))
    second = kind(n_estimators=3).fit(**rows, xgb_model=as_source(first, form, tmp_path))
    np.testing.assert_allclose(
        *(each.predict(rows["X"], output_margin=True) for each in (second, whole)), atol=1e-5
    )
    assert second.get_xgb_params()["objective"] == whole.get_xgb_params()["objective"]
    assert second.get_booster().attributes() == {}
    assert second.fit(**rows).get_xgb_params() == kind().get_xgb_params()


@pytest.mark.parametrize("form", ["estimator", "file"])
def test_class_and_feature_weights_are_inherited_along_a_chain(form, X, codes, tmp_path):
    params = {"class_weight": {2: 9}, "feature_weights": [1, 5, 1, 1], "colsample_bynode": 0.5}
    model = xgb.XGBClassifier(n_estimators=2, **params).fit(X, codes)
    for _ in range(2):
        model = xgb.XGBClassifier(n_estimators=2).fit(X, codes, xgb_model=as_source(model, form, tmp_path))
    whole = xgb.XGBClassifier(n_estimators=6, **params).fit(X, codes)
    np.testing.assert_array_equal(model.predict_proba(X), whole.predict_proba(X))


def test_a_custom_objective_is_inherited_or_asked_for(X, y, tmp_path):
    def shifted(y_true, y_pred):
        return y_pred - y_true - 5, np.ones_like(y_true)

    first = xgb.XGBRegressor(objective=shifted, n_estimators=20).fit(X, y)
    assert xgb.XGBRegressor(n_estimators=20).fit(X, y, xgb_model=first).score(X, y + 5) > 0.99
    with pytest.raises(XGBoostError, match="custom objective"):
        xgb.XGBRegressor().fit(X, y, xgb_model=as_source(first, "file", tmp_path))


@pytest.mark.parametrize("duplicate", [clone, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_only_an_objective_that_the_caller_named_can_conflict(duplicate, X, codes):
    first = xgb.XGBRegressor(objective="count:poisson", n_estimators=30).fit(X, codes)
    assert duplicate(xgb.XGBRegressor(n_estimators=2)).fit(X, codes, xgb_model=first).score(X, codes) > 0.9
    with pytest.raises(XGBoostError, match="count:poisson"):
        duplicate(xgb.XGBRegressor(objective="reg:squarederror")).fit(X, codes, xgb_model=first)


OBJECTIVES = {
    "reg:squarederror": xgb.XGBRegressor,
    "survival:cox": xgb.XGBRegressor,
    "binary:logistic": xgb.XGBClassifier,
    "multi:softprob": xgb.XGBClassifier,
    "rank:ndcg": xgb.XGBRanker,
}


@pytest.mark.parametrize(
    ("objective", "kind"),
    list(itertools.product(OBJECTIVES, [xgb.XGBRegressor, xgb.XGBClassifier, xgb.XGBRanker])),
)
def test_a_boosters_file_suits_only_the_estimator_of_its_task(objective, kind, X, y):
    params = {"objective": objective} | ({"num_class": 2} if "multi" in objective else {})
    booster = xgb.train(params, xgb.DMatrix(X, y > 0, qid=QID if "rank" in objective else None), 1)
    model = kind()
    if kind is OBJECTIVES[objective]:
        model.load_model(booster.save_raw())
        assert (model.objective, type(xgb.load_estimator(booster.save_raw()))) == (objective, kind)
        return
    with pytest.raises(TypeError, match=f"{objective}.*{OBJECTIVES[objective].__name__}"):
        model.load_model(booster.save_raw())
    with pytest.raises(ValueError, match="different type"):
        model.fit(X, y > 0, xgb_model=booster, **({"qid": QID} if kind is xgb.XGBRanker else {}))


def test_a_regressor_that_names_a_classifiers_objective_loads_it(X, y):
    booster = xgb.train({"objective": "binary:logistic"}, xgb.DMatrix(X, y > 0), 1)
    model = xgb.XGBRegressor(objective="binary:logistic")
    model.load_model(booster.save_raw())
    np.testing.assert_array_equal(model.predict(X), booster.inplace_predict(X))


def test_a_classifier_gives_no_probabilities_from_another_objective(X, y):
    with pytest.raises(XGBoostError, match="no class probabilities"):
        xgb.XGBClassifier(objective="reg:squarederror").fit(X, y > 0)
    model = xgb.XGBClassifier()
    model._Booster = xgb.train({}, xgb.DMatrix(X, y), 1)
    with pytest.raises(XGBoostError, match="no class probabilities"):
        model.predict_proba(X)


def test_survival_models_are_scored_by_concordance(X, y):
    times, is_event = np.exp(-y).astype(np.float32), np.arange(400) % 3 > 0
    comparable = is_event[:, None] & (times[:, None] < times)

    def share_in_order(risks):
        return (np.sign(risks[:, None] - risks)[comparable].mean() + 1) / 2

    signed, upper = np.where(is_event, times, -times), np.where(is_event, times, np.inf)
    cox = xgb.XGBRegressor(objective="survival:cox", n_estimators=5).fit(X, signed)
    assert cox.score(X, signed) == pytest.approx(share_in_order(cox.predict(X)))
    assert xgb.evaluate(cox, X, signed).metrics["concordance"] == cox.score(X, signed) > 0.9

    matrix = xgb.DMatrix(X, label_lower_bound=times, label_upper_bound=upper)
    aft = xgb.load_estimator(xgb.train({"objective": "survival:aft"}, matrix, 5).save_raw())
    bounds = np.column_stack([times, upper])
    assert aft.score(X, bounds) == pytest.approx(share_in_order(-aft.predict(X)))
    assert xgb.evaluate(aft, X, bounds).metrics == xgb.evaluate(aft, matrix).metrics


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, np.ndarray.tolist])
def test_aft_is_fitted_to_two_columns_of_bounds(container, X, y):
    times = np.exp(-y)
    upper = np.where(np.arange(400) % 3, times, np.inf)
    bounds, seen = container(np.column_stack([times, upper])), []

    def widths(y_true, y_pred):
        seen.append(y_true)
        return 0.0

    model = xgb.XGBRegressor(objective="survival:aft", n_estimators=3, eval_metric=["concordance", widths])
    model.fit(X, bounds, eval_set=[(X, bounds)], verbose=False)
    assert model.evals_result()["validation_0"]["concordance"][-1] == pytest.approx(model.score(X, bounds))
    np.testing.assert_array_equal(seen[0], np.array(bounds, np.float32))
    continued = xgb.XGBRegressor(n_estimators=2).fit(X, bounds, xgb_model=model)
    matrix = xgb.DMatrix(X, label_lower_bound=times, label_upper_bound=upper)
    expected = xgb.train({"objective": "survival:aft"}, matrix, 5).predict(matrix)
    np.testing.assert_array_equal(continued.predict(X), expected)


def test_aft_takes_plain_times_and_no_other_shape(X, y):
    model = xgb.XGBRegressor(objective="survival:aft", n_estimators=20, validation_fraction=0.2)
    assert model.fit(X, np.exp(-y)).score(X, np.exp(-y)) > 0.9
    with pytest.raises(ValueError, match="two columns with their lower and upper bounds"):
        model.fit(X, np.ones((400, 3)))


def test_a_normal_model_is_scored_by_its_likelihood(X, y):
    model = xgb.XGBRegressor(objective="reg:normal", n_estimators=3, max_depth=2).fit(X, y)
    mean, log_variance = model.predict(X).astype(float).T
    twice_loss = np.mean(log_variance + (y - mean) ** 2 / np.exp(log_variance))
    assert model.score(X, y) == pytest.approx(1 - np.exp(twice_loss - 1) / np.var(y), rel=1e-5)


def test_quantiles_are_scored_by_their_own_loss(X, y):
    y = y + np.random.default_rng(2).standard_normal(400)
    model = xgb.XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.9, n_estimators=20).fit(X, y)
    expected = metrics.d2_pinball_score(y, model.predict(X), alpha=0.9)
    assert model.score(X, y) == pytest.approx(expected, abs=1e-3)
    for name in ("quantile", "expectile"):
        model = xgb.XGBRegressor(objective=f"reg:{name}error", **{f"{name}_alpha": [0.1, 0.9]})
        few, many = (model.set_params(n_estimators=rounds).fit(X, y).score(X, y) for rounds in (1, 20))
        assert 0 < few < many < 1


def test_a_regressor_with_a_classifiers_objective_scores_what_it_means(X, y, codes):
    raw, logistic = (
        xgb.XGBRegressor(objective=name, n_estimators=20).fit(X, y > 0)
        for name in ("binary:logitraw", "binary:logistic")
    )
    assert raw.score(X, y > 0) == pytest.approx(logistic.score(X, y > 0), abs=0.01)
    model = xgb.XGBRegressor(objective="multi:softmax", num_class=3, n_estimators=1, max_depth=1).fit(
        X, codes
    )
    assert model.score(X, codes) == pytest.approx((model.predict(X) == codes).mean())


def test_a_rankers_metric_is_used_by_score_and_evaluate(X, codes):
    def top_grade(y_true, y_pred):
        return y_true[y_pred.argmax()]

    model = xgb.XGBRanker(n_estimators=1, max_depth=1, eval_metric=["ndcg@3", "ndcg@5"])
    model.fit(X, codes, qid=QID, eval_set=[(X, codes)], eval_qid=[QID], verbose=False)
    logged = {name: scores[-1] for name, scores in model.evals_result()["validation_0"].items()}
    assert xgb.evaluate(model, X, codes, qid=QID).metrics == pytest.approx(logged)
    assert xgb.evaluate(model.get_booster(), X, codes, qid=QID).metrics == pytest.approx(logged)
    assert model.score(X, codes, qid=QID) == pytest.approx(logged["ndcg@5"])
    model.set_params(eval_metric=top_grade)
    assert xgb.evaluate(model, X, codes, qid=QID).metrics == {"top_grade": model.score(X, codes, qid=QID)}
    with pytest.warns(UserWarning, match="one query"):
        model.score(X, codes)


@pytest.mark.parametrize("base_score", [None, 0.5])
@pytest.mark.parametrize("kind", [xgb.XGBRegressor, xgb.XGBClassifier, xgb.XGBRanker])
def test_an_offset_on_one_side_only_is_refused(kind, base_score, X, y):
    frame, labels, offset = pd.DataFrame(X).add_prefix("x"), y > 0, X[:, 0]
    frame = frame.assign(qid=QID) if kind is xgb.XGBRanker else frame
    model, pairs = kind(n_estimators=5, base_score=base_score), [(frame, labels)] * 2
    for margins in (
        {"base_margin": offset},
        {"base_margin_eval_set": [offset, offset]},
        {"base_margin": offset, "base_margin_eval_set": [offset, None]},
    ):
        with pytest.raises(XGBoostError, match="base_margin_eval_set"):
            model.fit(frame, labels, eval_set=pairs, **margins)
    model.fit(frame, labels, base_margin=offset)
    for judge in (kind.score, xgb.evaluate, xgb.make_report):
        with pytest.raises(XGBoostError, match="trained with a base_margin"):
            judge(model, frame, labels)
    assert model.score(frame, labels, base_margin=offset) > model.score(
        frame, labels, base_margin=-5 * offset
    )


@pytest.mark.parametrize(
    "params", [{}, {"rate_drop": 0.1, "normalize_type": "forest"}, {"booster": "gblinear", "eta": 0.1}]
)
def test_everything_after_early_stopping_is_of_the_best_round(params, X, y):
    model = xgb.XGBRegressor(n_estimators=200, early_stopping_rounds=10, **params)
    model.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:] / 2)], verbose=False)
    best = xgb.XGBRegressor(n_estimators=model.best_iteration + 1, **params).fit(X[:300], y[:300])
    for name in ("feature_importances_", "intercept_", *(["coef_"] if "booster" in params else [])):
        np.testing.assert_array_equal(getattr(model, name), getattr(best, name))
    for name in ("predict", *([] if "booster" in params else ["apply"])):
        np.testing.assert_array_equal(getattr(model, name)(X), getattr(best, name)(X))
    np.testing.assert_array_equal(*(xgb.interpret.shap_values(each, X)[0] for each in (model, best)))
    assert xgb.explain(model, X).gain_shares == xgb.explain(best, X).gain_shares


@pytest.mark.parametrize(
    "model",
    [
        xgb.XGBRegressor(n_estimators=1),
        xgb.XGBClassifier(n_estimators=1, class_weight="balanced"),
        xgb.AutoRegressor(),
        xgb.AutoClassifier(),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_series_in_another_order_than_the_frame_warns(model, X, y):
    frame = pd.DataFrame(X[:60]).add_prefix("x")[::-1]
    by_row = {"y": pd.Series(y[:60] > 0)[::-1], "sample_weight": pd.Series(np.ones(60))[::-1]}
    calls = [model.fit, model.score, functools.partial(xgb.evaluate, model)]
    for call in calls:
        call(frame, **by_row)
        for name, series in by_row.items():
            with pytest.warns(UserWarning, match="another order"):
                call(frame, **by_row | {name: series.sort_index()})
    if isinstance(model, xgb.XGBModel):
        with pytest.warns(UserWarning, match="another order"):
            model.fit(frame, by_row["y"], eval_set=[(frame, by_row["y"].sort_index())], verbose=False)
        model.fit(frame, by_row["y"], base_margin=frame.x0)
        with pytest.warns(UserWarning, match="another order"):
            model.score(frame, by_row["y"], base_margin=frame.x0.sort_index())
