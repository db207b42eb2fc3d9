"""XGBoost's import path for the matrices, the booster and its error."""

from hornbeam.api.booster import Booster
from hornbeam.api.build_info import build_info
from hornbeam.api.iterator import DataIter
from hornbeam.api.matrix import DMatrix
from hornbeam.api.quantile_matrix import ExtMemQuantileDMatrix, QuantileDMatrix
from hornbeam.data.schema import FeatureCategories
from hornbeam.errors import XGBoostError

__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "FeatureCategories",
    "QuantileDMatrix",
    "XGBoostError",
    "build_info",
]
