"""Training and predicting on a Dask cluster, with the interface of `xgboost.dask`."""

import importlib.util

if not all(map(importlib.util.find_spec, ("dask", "distributed", "pandas", "pyarrow"))):
    raise ImportError("hornbeam.dask needs Dask with its arrays and frames: pip install 'hornbeam[dask]'")

from hornbeam.dask.clients import CommunicatorContext
from hornbeam.dask.estimators import (
    DaskScikitLearnBase,
    DaskXGBClassifier,
    DaskXGBRanker,
    DaskXGBRegressor,
    DaskXGBRFClassifier,
    DaskXGBRFRegressor,
)
from hornbeam.dask.matrices import DaskDMatrix, DaskQuantileDMatrix
from hornbeam.dask.prediction import inplace_predict, predict
from hornbeam.dask.training import train
from hornbeam.errors import TrainingAborted

__all__ = [
    "CommunicatorContext",
    "DaskDMatrix",
    "DaskQuantileDMatrix",
    "DaskScikitLearnBase",
    "DaskXGBClassifier",
    "DaskXGBRFClassifier",
    "DaskXGBRFRegressor",
    "DaskXGBRanker",
    "DaskXGBRegressor",
    "TrainingAborted",
    "inplace_predict",
    "predict",
    "train",
]
