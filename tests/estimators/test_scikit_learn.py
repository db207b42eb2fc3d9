"""The estimators are scikit-learn's whenever it is imported, and do not import it to fit or predict."""

import subprocess
import sys

import pytest

USE = """
import pickle, sys
import numpy as np

assert "sklearn" in sys.modules or not {"scipy", "pandas", "matplotlib", "narwhals"} & set(sys.modules)


class Mine(xgb.XGBClassifier):
    def fit(self, X, y, colour=None):
        return super().fit(X, y)

    def __repr__(self):
        return f"<{super().__repr__()}>"


X = np.random.default_rng(0).normal(size=(60, 2))
y, was_imported = X[:, 0] > 0, "sklearn" in sys.modules
model = Mine(n_estimators=2).set_params(max_depth=2).fit(X, y)
model.save_model(sys.argv[1])
model.load_model(sys.argv[1])
for each in (model, pickle.loads(pickle.dumps(model)), xgb.load_estimator(sys.argv[1])):
    assert (each.predict(X) == (each.predict_proba(X)[:, 1] > 0.5)).all()
xgb.XGBRegressor(n_estimators=9, validation_fraction=0.2).fit(X, y).feature_importances_
xgb.XGBRanker(n_estimators=1).fit(X, y, group=[30, 30]).predict(X)
assert was_imported or "sklearn" not in sys.modules
assert was_imported or "scipy" not in sys.modules or "numba" in sys.modules  # which a checkout compiles with
"""
CHECK = """
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.model_selection import cross_val_score
import inspect, sklearn

assert isinstance(model, BaseEstimator) and isinstance(model, ClassifierMixin) and is_classifier(model)
assert issubclass(xgb.AutoRegressor, RegressorMixin) and not issubclass(xgb.XGBRanker, ClassifierMixin)
assert clone(model).get_params()["max_depth"] == 2
assert cross_val_score(model, X, y, cv=2).min() > 0.8
assert not hasattr(xgb.XGBRegressor(), "set_predict_proba_request")
assert "class BaseEstimator" in inspect.getsource(sklearn.base)
with sklearn.config_context(enable_metadata_routing=True):
    assert model.set_fit_request(colour=True).get_metadata_routing().fit.requests == {"colour": True}
"""


def run(script, folder):
    result = subprocess.run([sys.executable, "-c", script, folder / "m.ubj"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "imports",
    [
        "import hornbeam as xgb",
        "import sklearn, hornbeam as xgb",
        "import hornbeam; hornbeam.install_as_xgboost(); import xgboost as xgb",
    ],
)
def test_either_order_of_imports_gives_scikit_learn_estimators(imports, tmp_path):
    run(imports + USE + CHECK, tmp_path)


@pytest.mark.parametrize(
    "first_use",
    [
        "assert repr(Mine(max_depth=2)).startswith('<Mine(') and repr(Mine()).count('<') == 1",
        "assert 'Mine' in model._repr_html_()",
        "assert model.__sklearn_tags__().classifier_tags.multi_label",
        "assert 'colour' in Mine.set_fit_request.__signature__.parameters",
        "import pydoc; assert 'validation_fraction' in pydoc.render_doc(xgb.XGBRegressor)",
        "try: Mine().predict(X)\nexcept ValueError as error: kind = type(error)\n"
        "assert kind is sys.modules['sklearn.exceptions'].NotFittedError",
    ],
)
def test_what_scikit_learn_provides_imports_it(first_use, tmp_path):
    run("import hornbeam as xgb" + USE + first_use, tmp_path)
