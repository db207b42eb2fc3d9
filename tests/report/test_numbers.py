"""`evaluate` and `explain`, against scikit-learn and `shap_values`."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import metrics
from sklearn.calibration import calibration_curve

import hornbeam as hb
from hornbeam.core import XGBoostError
from hornbeam.report import diagnostics, explanation

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.standard_normal((600, 3)), columns=["a", "b", "c"]).assign(constant=1.0)
Y = (2 * X.b + X.a + RANDOM.standard_normal(600)).to_numpy()
NAMES = np.array(["low", "middle", "high"])[np.digitize(Y, [-1, 1])]
WEIGHTS = RANDOM.integers(0, 4, 600)


def test_regression_metrics_use_the_best_rounds_weights_and_margins():
    model = hb.XGBRegressor(validation_fraction=0.3).fit(X, Y, base_margin=X.c)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    predictions = model.predict(X, base_margin=X.c)
    expected = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    constant = X.c + np.average(Y - X.c, weights=WEIGHTS)
    found = hb.evaluate(model, X[["c", "constant", "b", "a"]], Y, sample_weight=WEIGHTS, base_margin=X.c)
    saved = 1 - (found.metrics["rmse"] / found.baselines["rmse"]) ** 2
    for scores, given, share in ((found.metrics, predictions, saved), (found.baselines, constant, 0)):
        usual = {name: score(Y, given, sample_weight=WEIGHTS) for name, score in expected.items()}
        assert scores == pytest.approx(usual | {"deviance_explained": share}, rel=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        hb.XGBClassifier(n_estimators=5),
        hb.XGBClassifier(n_estimators=5, objective="binary:logitraw"),
        hb.AutoClassifier(),
    ],
)
def test_binary_metrics(model):
    y = np.where(Y > 1, "yes", "no")
    chance = model.fit(X, y).predict_proba(X)[:, 1].astype(float)
    found, constant = hb.evaluate(model, X, y, sample_weight=WEIGHTS), np.average(Y > 1, weights=WEIGHTS)
    for scores, given in ((found.metrics, chance), (found.baselines, np.full(600, constant))):
        expected = {
            "logloss": (metrics.log_loss, given),
            "accuracy": (metrics.accuracy_score, given > 0.5),
            "auc": (metrics.roc_auc_score, given),
            "average_precision": (metrics.average_precision_score, given),
            "f1": (metrics.f1_score, given > 0.5),
            "brier": (metrics.brier_score_loss, given),
            "deviance_explained": (metrics.d2_log_loss_score, given),
        }
        assert scores == pytest.approx(
            {name: score(Y > 1, each, sample_weight=WEIGHTS) for name, (score, each) in expected.items()},
            abs=1e-6,
        )
    assert "auc" not in hb.evaluate(model, X[Y > 1], y[Y > 1]).metrics


@pytest.mark.parametrize("objective", ["multi:softprob", "multi:softmax"])
def test_class_metrics_and_confusions(objective):
    model = hb.XGBClassifier(n_estimators=3, objective=objective).fit(X, NAMES)
    chosen, weighted = model.predict(X), {"sample_weight": WEIGHTS}
    found = hb.evaluate(model, X, NAMES, **weighted)
    assert found.metrics == pytest.approx(
        {
            "mlogloss": metrics.log_loss(NAMES, model.predict_proba(X), **weighted),
            "accuracy": metrics.accuracy_score(NAMES, chosen, **weighted),
            "balanced_accuracy": metrics.balanced_accuracy_score(NAMES, chosen, **weighted),
            "macro_f1": metrics.f1_score(NAMES, chosen, average="macro", **weighted),
            "deviance_explained": metrics.d2_log_loss_score(NAMES, model.predict_proba(X), **weighted),
        },
        rel=1e-5,
    )
    counts = diagnostics.confusion(found, model.classes_).counts
    np.testing.assert_array_equal(counts, metrics.confusion_matrix(NAMES, chosen, **weighted))
    by_class = [
        (each.precision, each.recall, each.f1) for each in diagnostics.scores_by_class(found, [*"abc"])
    ]
    expected = metrics.precision_recall_fscore_support(NAMES, chosen, average=None, **weighted)[:3]
    np.testing.assert_allclose(np.transpose(by_class), expected)
    np.fill_diagonal(counts, 0)
    for actual, predicted, share in diagnostics.commonest_mistakes(found, [0, 1, 2]):
        assert share == pytest.approx(counts[actual, predicted] / counts.sum())


def test_calibration_is_scikit_learns():
    chance = np.random.default_rng(1).random(600)
    observed, predicted = calibration_curve(Y > 0, chance, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(
        diagnostics.grouped_means(chance, Y > 0, np.ones(600), 10), (predicted, observed)
    )


def test_a_ranker_is_scored_by_query():
    queries, grades = X.assign(qid=np.arange(600) % 30), np.digitize(Y, [0, 2])
    model = hb.XGBRanker(n_estimators=3).fit(queries, grades)
    assert hb.evaluate(model, queries, grades).metrics == {"ndcg@32": model.score(queries, grades)}
    best_first = np.argsort(-grades)  # where a constant would seem perfect
    assert hb.evaluate(model, queries.iloc[best_first], grades[best_first]).baselines["ndcg@32"] < 0.8
    with pytest.raises(XGBoostError, match="needs queries"):
        hb.evaluate(model, X, grades)


@pytest.mark.parametrize(
    ("rows", "y", "message"),
    [
        (X, None, "pass `y`"),
        (X, NAMES[:-1], "600 rows"),
        (X, np.where(Y > 3, "huge", NAMES), "'huge' is not among"),
        (X[:0], NAMES[:0], "no rows"),
        (X.drop(columns="b"), NAMES, "expected b"),
        (hb.DMatrix(X), None, "have none"),
        (hb.DMatrix(X, np.full(600, 3)), None, "not among"),
    ],
)
def test_bad_input_is_named(rows, y, message):
    with pytest.raises(XGBoostError, match=message):
        hb.evaluate(hb.XGBClassifier(n_estimators=1).fit(X, NAMES), rows, y)


@pytest.mark.parametrize("model", [hb.XGBClassifier(n_estimators=5), hb.AutoClassifier()])
def test_explanations_are_shap_values_by_importance_whatever_the_block_size(model, monkeypatch):
    monkeypatch.setattr(explanation, "_CELLS_AT_ONCE", 100)
    found = hb.explain(model.fit(X, NAMES), X, max_rows=50)
    expected = hb.interpret.shap_values(model, X.iloc[found.rows])[0]
    assert list(found.importances) == ["b", "a", "c"]
    assert found.outputs == ["high", "low", "middle"]
    assert len(set(found.rows)) == 50
    np.testing.assert_allclose(found.values, expected[..., [1, 0, 2]], atol=1e-6)
    assert found.importances["a"] == pytest.approx(np.abs(expected[..., 0]).sum() / 50, rel=1e-5)
    assert sum(found.gain_shares.values()) == pytest.approx(1)


def test_a_wide_table_keeps_only_the_columns_that_matter():
    wide = scipy.sparse.hstack([scipy.sparse.csr_array((600, 200_000)), X[["a", "b"]].to_numpy()])
    found = hb.explain(hb.XGBRegressor(n_estimators=2).fit(wide, Y), wide, max_rows=100)
    assert list(found.importances) == ["f200001", "f200000"]
    assert found.values.shape == (100, 1, 2)


def test_a_model_of_one_class_is_always_right_about_it():
    X, y = np.arange(40.0).reshape(-1, 1), ["only"] * 40
    assert hb.evaluate(hb.AutoClassifier().fit(X, y), X, y).metrics["accuracy"] == 1


@pytest.mark.parametrize("model", [hb.XGBRegressor(n_estimators=5), hb.AutoRegressor()])
def test_reordered_columns_are_explained_by_name(model):
    reordered, records = X.iloc[:, ::-1], X.iloc[:, ::-1].to_dict("records")
    expected = hb.make_report(model.fit(X, Y), X, Y)
    for rows in (reordered, records):
        assert hb.explain(model, rows).importances == expected.explanation.importances
        assert hb.make_report(model, rows, Y).html == expected.html
    values = hb.interpret.shap_values(model, X[:9], X_background=X[9:20])[0]
    found = hb.interpret.shap_values(model, reordered[:9], X_background=X[9:20])[0]
    np.testing.assert_array_equal(found, values[:, ::-1])
