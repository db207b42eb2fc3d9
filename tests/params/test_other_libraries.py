"""The names of LightGBM, CatBoost and scikit-learn are answered with ours."""

import inspect
import re

import pytest

import hornbeam
from hornbeam.core import XGBoostError
from hornbeam.params import make_params, other_libraries
from hornbeam.params.parsing import CANONICAL_NAMES

X, Y = [[0], [1]] * 5, [0, 1] * 5
NAMES = {library: " ".join(table).split() for library, table in other_libraries._PARAMETERS.items()}


def test_the_warning_gives_our_names():
    words = '"depth" is CatBoost\'s: use `max_depth`. "num_leaves" is LightGBM\'s: use `max_leaves`'
    with pytest.warns(UserWarning, match=words):
        hornbeam.train({"num_leaves": 3, "depth": 2}, hornbeam.DMatrix(X, Y), 1)
    with pytest.warns(UserWarning, match=words):
        hornbeam.XGBClassifier(n_estimators=1, num_leaves=3, depth=2).fit(X, Y)


@pytest.mark.parametrize("library", NAMES)
def test_every_name_is_answered_with_names_that_exist(library):
    ours = {*CANONICAL_NAMES, *dir(hornbeam), *dir(hornbeam.callback), *hornbeam.XGBClassifier().get_params()}
    for each in (
        hornbeam.train,
        hornbeam.XGBClassifier,
        hornbeam.XGBClassifier.fit,
        hornbeam.callback.EarlyStopping,
    ):
        ours |= {each.__name__, *inspect.signature(each).parameters}
    for name in NAMES[library]:
        with pytest.warns(UserWarning, match=f'"{name}" is {library}\'s') as caught:
            make_params({name: 1})
        assert set(re.findall(r"`(\w+)[`=]", str(caught[0].message))) <= ours | {"hornbeam"}


def test_the_names_are_those_libraries_own():
    lightgbm, catboost = pytest.importorskip("lightgbm"), pytest.importorskip("catboost")
    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    assert set(NAMES["LightGBM"]) <= {name for each in aliases.values() for name in each}
    assert set(NAMES["CatBoost"]) <= set(inspect.signature(catboost.CatBoostClassifier).parameters)


@pytest.mark.parametrize(
    ("params", "ours"),
    [
        ({"objective": "binary"}, "binary:logistic"),
        ({"objective": "Quantile:alpha=0.9"}, "reg:quantileerror"),
        ({"eval_metric": "binary_logloss"}, "logloss"),
        ({"eval_metric": "AUC"}, "auc"),
    ],
)
def test_objectives_and_metrics(params, ours):
    with pytest.raises(XGBoostError, match=f"Here the nearest is `{ours}`"):
        hornbeam.XGBClassifier(n_estimators=1, **params).fit(X, Y, eval_set=[(X, Y)], verbose=False)
