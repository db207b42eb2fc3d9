"""What a reviewer reads: baselines, totals and deciles, thresholds, intervals and what was trained."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn import metrics

import hornbeam as hb
from hornbeam.core import XGBoostError
from hornbeam.report.amounts import Amounts
from hornbeam.report.intervals import coverage_of
from hornbeam.report.mean_predictions import MeanPredictions
from hornbeam.report.subjects import subject_of
from hornbeam.report.thresholds import Tradeoff

RANDOM = np.random.default_rng(0)
N = 800
X = pd.DataFrame(RANDOM.standard_normal((N, 3)), columns=["a", "b", "c"])
SIGNAL = (X.a + X.b / 2).to_numpy()
EXPOSURE, WEIGHTS = RANDOM.uniform(0.1, 2, N), RANDOM.integers(0, 4, N)
COUNTS = RANDOM.poisson(EXPOSURE * np.exp(SIGNAL - 1))
COSTS, NOISY = COUNTS * RANDOM.gamma(2, 50, N), SIGNAL + RANDOM.standard_normal(N)


def text_of(report):
    return " ".join(re.sub(r"<[^>]*>", "", report.html.partition("<body>")[2].replace("</d", " </d")).split())


@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize(
    ("params", "y", "power"),
    [
        ({"objective": "count:poisson"}, COUNTS, 1),
        ({"objective": "reg:tweedie"}, COSTS, 1.5),
        ({"objective": "reg:tweedie", "tweedie_variance_power": 1.95}, COSTS, 1.95),
        ({"objective": "reg:gamma"}, COSTS + 1, 2),
    ],
)
def test_deviance_is_against_the_null_model(params, y, power, has_offsets):
    offsets, sizes = (np.log(EXPOSURE), EXPOSURE) if has_offsets else (None, np.ones(N))
    model = hb.XGBRegressor(n_estimators=5, **params).fit(X, y, base_margin=offsets)
    found = hb.evaluate(model, X, y, sample_weight=WEIGHTS, base_margin=offsets)

    def deviance(predictions):
        return metrics.mean_tweedie_deviance(y, predictions, sample_weight=WEIGHTS, power=power)

    null = minimize(lambda constant: deviance(sizes * np.exp(constant)), np.log(y.mean())).fun
    own = deviance(predictions := model.predict(X, base_margin=offsets).astype(float))
    name = "gamma-deviance" if power == 2 else "deviance"
    assert (found.metrics[name], found.baselines[name]) == pytest.approx((own, null), rel=1e-4)
    assert found.metrics["deviance_explained"] == pytest.approx(1 - own / null, abs=1e-4)
    assert found.metrics["balance"] == pytest.approx(WEIGHTS @ predictions / (WEIGHTS @ y))
    assert found.baselines.keys() == found.metrics.keys()


@pytest.mark.parametrize(
    ("params", "alpha"),
    [
        ({"objective": "reg:absoluteerror"}, 0.5),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.8}, 0.8),
    ],
)
def test_the_baseline_of_a_quantile_is_that_quantile(params, alpha):
    model = hb.XGBRegressor(n_estimators=5, **params).fit(X, NOISY)
    expected = metrics.d2_pinball_score(NOISY, model.predict(X), alpha=alpha)
    assert hb.evaluate(model, X, NOISY).metrics["deviance_explained"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifiers_baseline_is_fitted_on_top_of_offsets(n_classes):
    y, offsets = np.digitize(NOISY, [0, 1][: n_classes - 1]), X.to_numpy()[:, : 1 if n_classes == 2 else 3]
    link = expit if n_classes == 2 else lambda margins: softmax(margins, axis=1)
    best = minimize(lambda constant: metrics.log_loss(y, link(offsets + constant)), offsets[0] * 0).fun
    model = hb.XGBClassifier(n_estimators=2).fit(X, y, base_margin=offsets)
    assert next(iter(hb.evaluate(model, X, y, base_margin=offsets).baselines.values())) == pytest.approx(best)


def test_a_survival_baseline_is_the_best_constant():
    times = np.exp(NOISY + 8)
    found = hb.evaluate(hb.XGBRegressor(objective="survival:aft", n_estimators=2).fit(X, times), X, times)
    logs = np.log(times)
    expected = logs.mean() + logs.var() / 2 + np.log(2 * np.pi) / 2  # a lognormal's, with a scale of 1
    assert found.baselines == pytest.approx({"aft-nloglik": expected, "concordance": 0.5}, rel=1e-5)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 4), st.integers(0, 3)), min_size=1, max_size=12))
def test_deciles_and_gini_match_those_of_each_unit_of_exposure(rows):
    truth, rates, weights = np.array([(1, 1, 1), *rows], float).T
    found = Amounts.of(truth, rates, rates, weights, np.ones(len(truth)))
    y, rate = (each.repeat(10 * weights.astype(int)) for each in (truth, rates))
    pooled = pd.Series(y).groupby(rate).transform("mean").to_numpy()
    expected = [each[np.argsort(rate)].reshape(10, -1).sum(axis=1) / 10 for each in (pooled, rate)]
    np.testing.assert_allclose(found.deciles, expected, atol=1e-9)

    def gini(order):  # by pairs: half the mean difference in outcome, in the direction of the order
        return (np.sign(order[:, None] - order) * (y[:, None] - y)).mean() / y.mean() / 2

    assert (found.metrics["gini"], found.best_gini) == pytest.approx((gini(rate), gini(y)), abs=1e-9)
    assert found.metrics["lift"] == pytest.approx(10 * expected[0][-1] / expected[0].sum())


def test_exposure_as_an_offset_or_as_a_weight_gives_the_same_figures():
    model = hb.XGBRegressor(objective="count:poisson", n_estimators=1, max_depth=2)  # so most rates are tied
    model.fit(X, COUNTS, base_margin=np.log(EXPOSURE))
    first = hb.evaluate(model, X, COUNTS, base_margin=np.log(EXPOSURE)).metrics
    rates, weights = (COUNTS / EXPOSURE)[::-1], EXPOSURE[::-1]
    second = hb.evaluate(model, X[::-1], rates, sample_weight=weights, base_margin=np.zeros(N)).metrics
    for name in ("balance", "lift", "gini", "normalized_gini", "deviance_explained"):
        assert first[name] == pytest.approx(second[name], rel=1e-4)


def test_gamma_deviance_explained_has_no_unit():
    y = (COSTS + 1) * 1e-12
    model = hb.XGBRegressor(objective="reg:gamma", n_estimators=5).fit(X, y)
    expected = metrics.d2_tweedie_score(y, model.predict(X).astype(float), power=2)
    assert hb.evaluate(model, X, y).metrics["deviance_explained"] == pytest.approx(expected, abs=1e-3)


def test_forgotten_exposures_are_pointed_out():
    matrix = hb.QuantileDMatrix(X, COUNTS / EXPOSURE, weight=EXPOSURE)
    booster = pickle.loads(pickle.dumps(hb.train({"objective": "count:poisson"}, matrix, 2)))
    assert "trained with weights, and" in text_of(hb.make_report(booster, X, COUNTS / EXPOSURE))
    assert "trained with weights, and" not in text_of(hb.make_report(booster, matrix))


@pytest.mark.parametrize("objective", ["reg:tweedie", "reg:squarederror"])
def test_a_shortfall_is_the_first_thing_said(objective):
    model = hb.XGBRegressor(objective=objective, n_estimators=5).fit(X, COSTS)
    y = COSTS * model.predict(X).sum() / COSTS.sum() / 0.81
    summary, _, rest = text_of(hb.make_report(model, X, y)).partition("What was trained")
    assert "Summary Balance 81.0%" in summary
    assert "Check The model predicts 81.0% of the actual total. It is too low" in summary
    assert [each in rest for each in ("by decile", "Lorenz curve", "Residuals")] == [True, True, False]
    assert "balance" not in hb.evaluate(model, X, 0 * y).metrics


@given(
    st.lists(st.tuples(st.booleans(), st.floats(0, 1, width=32), st.integers(0, 3)), max_size=15),
    st.booleans(),
)
def test_thresholds_do_what_the_page_says(rows, is_reversed):
    is_member, chance, weights = map(np.array, zip((True, 0.5, 1), (False, 0.5, 1), *rows, strict=True))
    tradeoff = Tradeoff("", is_member, chance.astype(np.float32), weights.astype(float), is_reversed)
    scores = -chance if is_reversed else chance
    expected = metrics.average_precision_score(is_member, scores, sample_weight=weights)
    assert tradeoff.average_precision == pytest.approx(expected)

    def measure(threshold):
        flagged = (chance.astype(np.float32) > threshold) != is_reversed
        hits, members, flags = weights @ (flagged & is_member), weights @ is_member, weights @ flagged
        return hits / flags if flags else np.nan, hits / members, 2 * hits / (members + flags)

    for choice in (tradeoff.best(), *tradeoff.for_recalls()):
        assert (choice.precision, choice.recall, choice.f1) == pytest.approx(
            measure(choice.threshold), nan_ok=True
        )
    assert tradeoff.best().f1 == pytest.approx(max(measure(float(each))[2] for each in (0, *chance)))
    assert all(each.recall >= float(each.reason[6:-1]) / 100 - 1e-9 for each in tradeoff.for_recalls())


@pytest.mark.parametrize("common", ["fine", "ok"])  # before and after the rare class
def test_a_rare_class_gets_the_threshold_with_its_best_f1(common):
    y = np.where(NOISY > 2, "fraud", common)
    model = hb.XGBClassifier(n_estimators=3, max_depth=2).fit(X, y)
    report = hb.make_report(model, X, y)
    chosen = model.classes_[(model.predict_proba(X)[:, 1] > report.threshold).astype(int)]
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y == "fraud", chosen == "fraud", average="binary"
    )
    assert f1 > metrics.f1_score(y == "fraud", model.predict(X) == "fraud")
    assert f"Class fraud has only {(y == 'fraud').mean():.1%}" in text_of(report)
    assert f"of {report.threshold}, the model finds {recall:.1%} of them, and {precision:.1%}" in text_of(
        report
    )
    assert "As given (chosen)0.25" in text_of(hb.make_report(model, X, y, threshold=0.25))


def test_inflated_probabilities_are_pointed_out():
    for factor in (1, 20):
        model = hb.XGBClassifier(n_estimators=5, max_depth=2, scale_pos_weight=factor).fit(X, NOISY > 2)
        assert ("are too high" in text_of(hb.make_report(model, X, NOISY > 2))) == (factor > 1)


def test_a_threshold_is_a_probability_of_two_classes():
    model = hb.XGBClassifier(n_estimators=1).fit(X, NOISY > 0)
    assert hb.make_report(model, X, NOISY > 0).threshold == 0.5
    for threshold in (50, np.nan, "0.5"):
        with pytest.raises(XGBoostError, match="from 0 to 1"):
            hb.make_report(model, X, NOISY > 0, threshold=threshold)
    with pytest.raises(XGBoostError, match="two classes"):
        hb.make_report(hb.XGBRegressor(n_estimators=1).fit(X, NOISY), X, NOISY, threshold=0.5)


def test_partial_dependence_is_for_a_unit_of_exposure():
    offsets = np.log(EXPOSURE)
    model = hb.XGBRegressor(objective="count:poisson", n_estimators=5).fit(X, COUNTS, base_margin=offsets)
    targets = hb.evaluate(model, X, COUNTS, sample_weight=WEIGHTS, base_margin=offsets).targets
    values, means = MeanPredictions(subject_of(model), X, targets).along(0)
    totals = [WEIGHTS @ model.predict(X.assign(a=each), base_margin=offsets) for each in values]
    np.testing.assert_allclose(means[:, 0] * (WEIGHTS @ EXPOSURE), totals, rtol=1e-5)


def test_auto_reports_its_blend_and_the_coverage_of_its_intervals():
    model = hb.AutoRegressor(monotone_constraints={"a": 1}).fit(X[:200], NOISY[:200])
    rows, y = X[200:], SIGNAL[200:] + 2 * (NOISY - SIGNAL)[200:]  # noisier than in training
    report = hb.make_report(model, rows, y)
    for level in coverage_of(model, rows, report.evaluation).levels:
        lower, upper = model.predict_interval(rows, level.promised).T
        assert (level.observed, level.mean_width) == (
            ((lower <= y) & (y <= upper)).mean(),
            (upper - lower).mean(),
        )
    for words in (
        "Check Its 90% intervals hold only",
        "Monotone increasing in a",
        model.members_[0]["name"],
    ):
        assert words in text_of(report)


def test_what_was_trained_is_what_each_saved_form_keeps(tmp_path):
    y = pd.Series(NOISY, name="<loss>")
    model = hb.XGBRegressor(
        n_estimators=2, max_depth=3, monotone_constraints=(0, -1), interaction_constraints=[["a", "c"]]
    )
    model.fit(X[:700], y[:700]).save_model(tmp_path / "model.json")
    always = [
        "Target &lt;loss&gt;",
        "max_depth 3",
        "Monotone decreasing in b",
        "group 1 of 1 a, c",
        "learning_rate=0.3",
    ]
    recorded = ["Training rows 700", f"Trained with hornbeam {hb.__version__}"]
    for loaded, expected in (
        (pickle.loads(pickle.dumps(model)), [*recorded, "Date trained Not recorded"]),
        (hb.load_estimator(tmp_path / "model.json"), [*recorded, "Date trained Not recorded"]),
        (hb.Booster(model_file=model.get_booster().save_raw()), ["Training rows Not recorded"]),
        (
            model.set_params(max_depth=9),
            [*recorded, "Date trained 2"],
        ),  # after the fit, so not what was trained
    ):
        text = text_of(hb.make_report(loaded, X, y, facts={"<Owner>": "Pricing"}))
        assert [each for each in (*always, *expected, "&lt;Owner&gt; Pricing") if each not in text] == []
    continued = hb.train({}, hb.DMatrix(X[:50], y[:50]), 1, xgb_model=model.get_booster())
    assert "Training rows 50, in the latest run" in text_of(hb.make_report(continued, X, y))


def test_nothing_is_claimed_of_a_model_that_xgboost_trained():
    xgboost = pytest.importorskip("xgboost")
    params = {"objective": "reg:tweedie", "tweedie_variance_power": 1.25, "max_depth": 2}
    content = xgboost.train(
        params | {"monotone_constraints": "(1,0,0)"}, xgboost.DMatrix(X, COSTS), 2
    ).save_raw()
    text = text_of(hb.make_report(hb.load_estimator(content), X, COSTS))
    for words in (
        "Target Not",
        "Trained with Not",
        "Constraints Not recorded",
        "tweedie_variance_power 1.25",
    ):
        assert words in text
    assert "max_depth" not in text
