"""Spark ML estimators and models, with the interface of `xgboost.spark`."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if importlib.util.find_spec("pyspark") is None:
    raise ModuleNotFoundError(
        "hornbeam.spark needs pyspark, which is not installed. Run: pip install 'hornbeam[spark]'",
        name="pyspark",
    )

if TYPE_CHECKING:
    from hornbeam.spark.estimators import SparkXGBClassifier, SparkXGBRanker, SparkXGBRegressor
    from hornbeam.spark.models import (
        SparkXGBClassifierModel,
        SparkXGBRankerModel,
        SparkXGBRegressorModel,
        XGBoostTrainingSummary,
    )

__all__ = [
    "SparkXGBClassifier",
    "SparkXGBClassifierModel",
    "SparkXGBRanker",
    "SparkXGBRankerModel",
    "SparkXGBRegressor",
    "SparkXGBRegressorModel",
    "XGBoostTrainingSummary",
]


def __getattr__(name: str) -> Any:
    """The stages load at first use. Workers import this package, but need no pyspark.ml or scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import pyspark.sql

    if not hasattr(pyspark.sql.DataFrame, "repartitionById"):
        raise ImportError(f"hornbeam.spark needs pyspark 4.1 or later, not {pyspark.__version__}.")
    module = "models" if name.endswith(("Model", "Summary")) else "estimators"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
