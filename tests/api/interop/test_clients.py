"""Libraries written for XGBoost, each in a process of its own because the alias lasts for the process."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

ALIAS = "hornbeam.install_as_xgboost()\nimport xgboost as xgb\nhand_over = lambda model: model"
CONVERSION = "xgb = hornbeam\nhand_over = lambda model: model.to_xgboost()"
TABLE = """
import numpy as np
X = np.random.default_rng(0).standard_normal((300, 4)).astype(np.float32)
y = 2 * X[:, 0] + X[:, 1]
codes = np.digitize(y, [-1, 1])
"""


@pytest.fixture
def run(tmp_path):
    def run_script(script, needs=(), route=ALIAS):
        for module in (*needs, *(["xgboost"] if route == CONVERSION else [])):
            if importlib.util.find_spec(module) is None:
                pytest.skip(f"{module} is not installed")
        offline = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "ORT_DISABLE_TELEMETRY": "1"}
        local = {"MLFLOW_TRACKING_URI": (tmp_path / "runs").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
        source = "\n".join(["import hornbeam", route, TABLE, textwrap.dedent(script)])
        done = subprocess.run(
            [sys.executable, "-c", source],
            cwd=tmp_path,
            env=os.environ | offline | local,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[-3000:]

    return run_script


both_routes = pytest.mark.parametrize("route", [ALIAS, CONVERSION], ids=["alias", "conversion"])


def test_alias(run):
    run("""
        import importlib.util, pytest
        from xgboost.core import Booster, XGBoostError
        from xgboost.sklearn import XGBClassifier
        import xgboost.callback

        hornbeam.install_as_xgboost()
        assert (Booster, XGBClassifier) == (hornbeam.Booster, hornbeam.XGBClassifier)
        assert xgboost.callback is hornbeam.callback
        assert xgboost.__version__ == "3.4.1" != hornbeam.__version__
        assert importlib.util.find_spec("xgboost") and not importlib.util.find_spec("xgboost.federated")
        with pytest.raises(RuntimeError, match="install_as_xgboost"):
            xgb.XGBRegressor(n_estimators=1).fit(X, y).to_xgboost()
    """)


def test_alias_comes_too_late(run):
    script = """
        import pytest, xgboost
        with pytest.raises(RuntimeError, match="already been imported"):
            hornbeam.install_as_xgboost()
    """
    run(script, route=CONVERSION)


@both_routes
def test_shap(run, route):
    script = """
        import shap

        classifier = xgb.XGBClassifier(n_estimators=5).fit(X, codes)
        binary = xgb.XGBClassifier(n_estimators=5).fit(X, y > 0)
        booster = xgb.train({}, xgb.DMatrix(X, y), 5)
        for model, margins in [
            (classifier, classifier.predict(X, output_margin=True)),
            (binary, binary.predict(X, output_margin=True)),
            (booster, booster.inplace_predict(X)),
        ]:
            for background in (None, X[:20]):
                explanation = shap.TreeExplainer(hand_over(model), background)(X)
                total = explanation.values.sum(axis=1) + explanation.base_values
                np.testing.assert_allclose(total, margins, atol=1e-3)
        assert shap.TreeExplainer(hand_over(booster)).shap_interaction_values(X).shape == (300, 4, 4)
    """
    run(script, ["shap"], route)


def test_optuna_prunes(run):
    script = """
        import optuna
        from optuna_integration import XGBoostPruningCallback as Pruning

        matrix = xgb.DMatrix(X, y)
        for objective in (
            lambda trial: xgb.train({}, matrix, evals=[(matrix, "a")], callbacks=[Pruning(trial, "a-rmse")]),
            lambda trial: xgb.cv({}, matrix, callbacks=[Pruning(trial, "test-rmse")]),
            lambda trial: xgb.XGBRegressor(callbacks=[Pruning(trial, "validation_0-rmse")]).fit(
                X, y, eval_set=[(X, y)]
            ),
        ):
            study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=1.0))
            study.optimize(objective, n_trials=1)
            assert study.trials[0].state == optuna.trial.TrialState.PRUNED
            assert len(study.trials[0].intermediate_values) > 1
    """
    run(script, ["optuna_integration"])


@both_routes
def test_onnxmltools(run, route):
    script = """
        import onnxmltools, onnxruntime
        from onnxmltools.convert.common.data_types import FloatTensorType

        def score(model):
            inputs = [("X", FloatTensorType([None, 4]))]
            graph = onnxmltools.convert_xgboost(hand_over(model), initial_types=inputs).SerializeToString()
            session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
            return np.squeeze(session.run(None, {"X": X})[-1])

        regressor = xgb.XGBRegressor(n_estimators=5).fit(X, y)
        np.testing.assert_allclose(score(regressor), regressor.predict(X), atol=1e-4)
        np.testing.assert_allclose(score(regressor.get_booster()), regressor.predict(X), atol=1e-4)
        for labels in (codes, (y > 1).astype(int)):
            classifier = xgb.XGBClassifier(n_estimators=5).fit(X, labels)
            np.testing.assert_allclose(score(classifier), classifier.predict_proba(X), atol=1e-4)
    """
    run(script, ["onnxmltools", "onnxruntime"], route)


@both_routes
def test_treelite(run, route):
    script = """
        import treelite

        X[::7, 0] = np.nan
        for params in (
            {"objective": "multi:softprob", "num_class": 3},
            {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
            {"objective": "count:poisson"},
            {"rate_drop": 0.3},
        ):
            booster = xgb.train(params, xgb.DMatrix(X, codes), 5)
            for model in (
                treelite.frontend.from_xgboost(hand_over(booster)),
                treelite.frontend.from_xgboost_json(booster.save_raw("json").decode()),
            ):
                predictions = np.squeeze(treelite.gtil.predict(model, X))
                np.testing.assert_allclose(predictions, booster.inplace_predict(X), atol=1e-5)
    """
    run(script, ["treelite"], route)


@both_routes
def test_mlflow_saves_and_serves(run, route):
    script = """
        import mlflow.pyfunc, mlflow.xgboost, pandas

        frame = pandas.DataFrame(X, columns=list("abcd"))
        classifier = xgb.XGBClassifier(n_estimators=5).fit(frame, codes)
        booster = xgb.train({}, xgb.DMatrix(frame, y), 5)
        for name, model, expected in [
            ("classifier", classifier, classifier.predict(frame)),
            ("booster", booster, booster.inplace_predict(frame)),
        ]:
            mlflow.xgboost.save_model(hand_over(model), name, pip_requirements=["hornbeam"])
            assert type(mlflow.xgboost.load_model(name)) is type(hand_over(model))
            np.testing.assert_allclose(mlflow.pyfunc.load_model(name).predict(frame), expected, atol=1e-5)
    """
    run(script, ["mlflow"], route)


def test_mlflow_autolog(run):
    script = """
        import mlflow, mlflow.xgboost

        mlflow.xgboost.autolog(log_models=False)
        matrix = xgb.DMatrix(X, y)
        for fit, metric in [
            (lambda: xgb.train({"max_depth": 3}, matrix, 4, evals=[(matrix, "a")]), "a-rmse"),
            (lambda: xgb.XGBRegressor(max_depth=3).fit(X, y, eval_set=[(X, y)]), "validation_0-rmse"),
        ]:
            with mlflow.start_run() as active:
                fit()
            logged = mlflow.get_run(active.info.run_id).data
            assert logged.params["max_depth"] == "3" and metric in logged.metrics, logged
    """
    run(script, ["mlflow"])


READERS = """
import onnxmltools, onnxruntime, pandas, pytest, shap, treelite, warnings
from onnxmltools.convert.common.data_types import FloatTensorType

def by_onnx(model, rows=X):
    graph = onnxmltools.convert_xgboost(model, initial_types=[("X", FloatTensorType([None, 4]))])
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"X": np.asarray(rows, np.float32)})[0].ravel()

def by_treelite(model, rows=X):
    rows = np.asarray(rows, np.float32)
    return treelite.gtil.predict(treelite.frontend.from_xgboost(model), rows).ravel()

def by_shap(model, rows=X):
    rows = np.asarray(rows, np.float32)
    explainer = shap.TreeExplainer(model, rows[:20])
    return explainer.shap_values(rows, check_additivity=False).sum(axis=1) + explainer.expected_value
"""


@both_routes
def test_dropout_and_infinity_reach_other_libraries_whole(run, route):
    script = """
        booster = xgb.train({"rate_drop": 0.5}, xgb.DMatrix(X, y), 8)
        for score in (by_onnx, by_treelite, by_shap):
            np.testing.assert_allclose(score(hand_over(booster)), booster.inplace_predict(X), atol=1e-4)
        X[::5, 0], X[1::5, 0] = np.nan, np.inf
        booster = xgb.train({}, xgb.DMatrix(X, 20 * np.isnan(X[:, 0]) + 5 * np.isinf(X[:, 0])), 8)
        for score in (by_onnx, by_treelite):
            np.testing.assert_allclose(score(hand_over(booster)), booster.inplace_predict(X), atol=1e-4)
    """
    run(READERS + textwrap.dedent(script), ["onnxmltools", "onnxruntime", "shap", "treelite"], route)


def test_the_alias_checks_what_other_libraries_read(run):
    script = """
        flags = pandas.DataFrame(X > 0)
        booster = xgb.train({}, xgb.DMatrix(flags, y), 8)
        np.testing.assert_allclose(by_onnx(booster, flags), booster.inplace_predict(flags), atol=1e-4)

        from scipy.sparse import csr_matrix
        times = X + [1.7e9, 0, 0, 0] + np.outer(y, [100, 0, 0, 0])
        with_offset = xgb.train({}, xgb.DMatrix(times, y), 8)
        with_marker = xgb.train({}, xgb.DMatrix(X, y, missing=-9), 8)
        from_sparse = xgb.train({}, xgb.DMatrix(csr_matrix(X * (X > 0)), -y), 8)
        for score in (by_onnx, by_treelite, by_shap):
            with pytest.raises(ValueError, match="merge in float32.*allow_lossy"):
                score(with_offset)
            with pytest.warns(UserWarning, match="missing=-9"):
                score(with_marker)
            with pytest.warns(UserWarning, match="sparse input"):
                score(from_sparse)
        explanation = shap.TreeExplainer(with_offset)(times)  # these come from hornbeam itself
        total = explanation.values.sum(axis=1) + explanation.base_values
        np.testing.assert_allclose(total, with_offset.inplace_predict(times), atol=1e-4)

        hornbeam.install_as_xgboost(allow_lossy=True)
        assert np.corrcoef(by_onnx(with_offset, times), y)[0, 1] > 0.9
    """
    run(READERS + textwrap.dedent(script), ["onnxmltools", "onnxruntime", "shap", "treelite"])
