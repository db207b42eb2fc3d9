"""The estimators as scikit-learn uses them."""

import inspect
import pickle
import unittest

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingRegressor
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import hornbeam as xgb
from hornbeam.estimators.parameters import NOT_IN_XGBOOST

pytestmark = pytest.mark.filterwarnings("ignore:`XGBRF.*deprecated:FutureWarning")

NAMES = ["XGBModel", "XGBRegressor", "XGBClassifier", "XGBRanker", "XGBRFRegressor", "XGBRFClassifier"]


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBClassifier", "XGBRFRegressor", "XGBRFClassifier"])
def test_estimator_checks(name):
    failures = {}
    for estimator, check in estimator_checks_generator(getattr(xgb, name)(n_estimators=20, n_jobs=1)):
        # A forest samples a row's repeats separately.
        if "RF" in name and "sample_weight_equivalence" in check.func.__name__:
            continue
        try:
            check(estimator)
        except unittest.SkipTest:
            continue
        except Exception as error:
            failures[check.func.__name__] = repr(error)[:400]
    assert not failures, "\n".join(f"{check}: {error}" for check, error in failures.items())


@pytest.mark.parametrize("name", NAMES)
def test_signatures_and_parameters_are_xgboosts(name):
    xgboost = pytest.importorskip("xgboost", minversion="3.4")
    ours, theirs = getattr(xgb, name), getattr(xgboost, name)

    def outline(function):
        return [
            (each.name, each.kind, repr(each.default))
            for each in inspect.signature(function).parameters.values()
        ]

    # XGBoost's constructors pass most keywords on to their base class, which ours list too.
    listed = {name: rest for name, *rest in outline(ours.__init__)}
    assert all(listed[name] == rest for name, *rest in outline(theirs.__init__))
    assert listed.keys() - theirs().get_params().keys() <= {"self", "kwargs", *NOT_IN_XGBOOST}
    for method in (
        "fit",
        "predict",
        "predict_proba",
        "apply",
        "score",
        "save_model",
        "load_model",
    ):
        assert hasattr(ours, method) == hasattr(theirs, method)
        if hasattr(theirs, method):
            found = outline(getattr(ours, method))
            if method == "score":
                found = [each for each in found if each[0] not in ("base_margin", "qid")]
            assert found == outline(getattr(theirs, method))
    assert repr(sorted(ours().get_params().items())) == repr(sorted(theirs().get_params().items()))
    assert ours().get_xgb_params() == theirs().get_xgb_params()
    assert ours().__sklearn_tags__() == theirs().__sklearn_tags__()


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBClassifier", "XGBRanker"])
def test_every_keyword_is_in_the_signature(name):
    listed = inspect.signature(getattr(xgb, name)).parameters
    assert {"max_depth", "validation_fraction", "time_limit", "progress_bar"} <= listed.keys()
    assert ("class_weight" in listed) == (name == "XGBClassifier")
    model = clone(getattr(xgb, name)(max_depth=2, time_limit=5))
    assert repr(model) == f"{name}(max_depth=2, time_limit=5)"


@pytest.mark.parametrize("name", [*NAMES, "AutoRegressor", "AutoClassifier"])
def test_every_parameter_and_method_is_documented(name):
    kind = getattr(xgb, name)
    assert all(f"\n{each} : " in kind.__doc__ for each in kind().get_params())
    for base in kind.__mro__:
        for member in vars(base) if base.__module__.startswith("hornbeam") else ():
            if not member.startswith("_") and not member.endswith("_request"):
                text = inspect.getdoc(found := getattr(kind, member))
                assert text, member
                if inspect.isfunction(found):
                    assert all(f"{each} : " in text for each in [*inspect.signature(found).parameters][1:])


def test_fit_calls_the_train_that_mlflow_replaces(X, y, monkeypatch):
    rounds = []

    def train(params, matrix, n_rounds, **options):
        rounds.append(n_rounds)
        return xgb.train(params, matrix, n_rounds, **options)

    monkeypatch.setattr(xgb.sklearn, "train", train)
    xgb.XGBRegressor(n_estimators=2).fit(X, y)
    assert rounds == [2]


def test_extra_parameters_survive_cloning_and_reach_the_booster(X, y):
    model = clone(xgb.XGBRegressor(n_estimators=2, histogram_precision="double").set_params(eta=0.0))
    assert model.kwargs == {"histogram_precision": "double", "eta": 0.0}
    assert np.ptp(model.fit(X, y).predict(X)) == 0


@pytest.mark.filterwarnings("ignore:`XGBRF.*deprecated:FutureWarning")
def test_an_alias_replaces_a_forests_default(X, y):
    aliased = xgb.XGBRFRegressor(n_estimators=3, eta=0.5, **{"lambda": 2}).fit(X, y)
    named = xgb.XGBRFRegressor(n_estimators=3, learning_rate=0.5, reg_lambda=2).fit(X, y)
    np.testing.assert_array_equal(aliased.predict(X), named.predict(X))
    with pytest.raises(ValueError, match="aliases"):
        aliased.set_params(learning_rate=0.7).fit(X, y)


def test_an_alias_keeps_a_saved_parameter_from_being_restored(X, y, tmp_path):
    xgb.XGBRegressor(n_estimators=2, learning_rate=0.1, seed=1).fit(X, y).save_model(tmp_path / "model.json")
    model = xgb.XGBRegressor(eta=0.2, random_state=2)
    model.load_model(tmp_path / "model.json")
    params = model.fit(X, y).get_params()
    assert (params["n_estimators"], params["learning_rate"], params.get("seed")) == (2, None, None)


@pytest.mark.filterwarnings("ignore:`XGBRF.*deprecated:FutureWarning")
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("XGBRFRegressor", {"n_estimators": 3}),
        ("XGBRFClassifier", {"n_estimators": 3}),
        ("XGBRegressor", {"n_estimators": 1, "num_parallel_tree": 3}),
    ],
)
def test_a_loaded_forest_is_fitted_again_as_a_forest(name, params, X, codes, tmp_path):
    model = getattr(xgb, name)(**params).fit(X, codes)
    model.save_model(tmp_path / "model.json")
    loaded = xgb.load_estimator(tmp_path / "model.json")
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(loaded.fit(X, codes).predict(X), model.predict(X))


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBClassifier", "XGBRanker"])
def test_a_dict_of_parameters_in_place_of_the_objective_is_named(name, X, codes):
    with pytest.warns(FutureWarning), pytest.raises(ValueError, match=r"max_depth.*objective"):
        getattr(xgb, name)({"max_depth": 2}).fit(X, codes)


def test_subclasses_may_fix_or_forward_parameters(X, y):
    class Stumps(xgb.XGBRegressor):
        def __init__(self, n_estimators=3):
            super().__init__(n_estimators=n_estimators, max_depth=1)

    class Slow(xgb.XGBRegressor):
        def __init__(self, learning_rate=0.01, **kwargs):
            super().__init__(learning_rate=learning_rate, **kwargs)

    assert clone(Stumps()).fit(X, y).apply(X).max() == 2
    assert clone(Slow(max_depth=2)).get_params()["max_depth"] == 2


def test_search_over_a_pipeline(X, codes):
    pipeline = make_pipeline(StandardScaler(), xgb.XGBClassifier(n_estimators=10))
    grid = {"xgbclassifier__max_depth": [1, 4], "xgbclassifier__class_weight": [None, "balanced"]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", error_score="raise").fit(X, codes)
    assert search.best_params_["xgbclassifier__max_depth"] == 4


def test_calibration_stacking_and_feature_elimination(X, y):
    labels = np.where(y > 0, "up", "down")
    assert (
        CalibratedClassifierCV(xgb.XGBClassifier(n_estimators=10), cv=2).fit(X, labels).score(X, labels) > 0.9
    )
    regressor = xgb.XGBRegressor(n_estimators=10)
    assert StackingRegressor([("trees", regressor)], cv=2).fit(X, y).score(X, y) > 0.9
    assert RFE(regressor, n_features_to_select=2).fit(X, y).support_.tolist() == [True, True, False, False]


def test_metadata_routing(X, y):
    weights = (y > 0).astype(float)
    with sklearn.config_context(enable_metadata_routing=True):
        model = xgb.XGBRegressor(n_estimators=10).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=False)
        result = cross_validate(model, X, y, params={"sample_weight": weights}, cv=2, return_estimator=True)
    assert result["estimator"][0].predict(X).min() > -0.5


def test_ranker_in_grouped_cross_validation(X, codes):
    frame = pd.DataFrame(X, columns=list("abcd")).assign(qid=np.arange(len(X)) // 20)
    scores = cross_val_score(xgb.XGBRanker(n_estimators=10), frame, codes, groups=frame.qid, cv=GroupKFold(2))
    assert scores.min() > 0.9


def test_pickle(X, codes):
    model = xgb.XGBClassifier(n_estimators=3).fit(X, codes * 5, eval_set=[(X, codes * 5)], verbose=False)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(X), model.predict(X))
    assert copy.evals_result() == model.evals_result()
