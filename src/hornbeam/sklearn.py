"""The scikit-learn estimators."""

from hornbeam.api.training import train as train  # `fit` calls this name, which MLflow's autolog replaces
from hornbeam.estimators.classes import (
    XGBClassifier,
    XGBModel,
    XGBRanker,
    XGBRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
)
from hornbeam.estimators.parameters import DEFAULT_N_ESTIMATORS as DEFAULT_N_ESTIMATORS

__all__ = ["XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"]
