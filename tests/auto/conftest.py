import functools
from dataclasses import replace

import numpy as np
import pytest

import hornbeam as xgb
from hornbeam.auto.efforts import EFFORTS
from tests.auto.tables import sales

_GRADES = {"binary": ([1], [False, True]), "multiclass": ([0, 2], ["low", "mid", "top"])}


@functools.cache
def _fitted(task):
    X, y = sales(2000)
    if task in _GRADES:
        edges, names = _GRADES[task]
        y = np.array(names)[np.digitize(y, edges)]
    kind = xgb.AutoClassifier if task in _GRADES else xgb.AutoRegressor
    return kind(n_jobs=1).fit(X[:1500], y[:1500]), X, y


@pytest.fixture(params=["regression", "binary", "multiclass"])
def fitted(request):
    """A model of the first 1,500 rows, and all the rows."""
    return _fitted(request.param)


@pytest.fixture
def regression():
    return _fitted("regression")


@pytest.fixture
def hurried(monkeypatch):
    for name, each in EFFORTS.items():
        quick = replace(each, trial_work=each.trial_work / 10, final_work=each.final_work / 10)
        monkeypatch.setitem(EFFORTS, name, quick)
