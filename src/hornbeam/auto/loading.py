"""Opening a model file without knowing which estimator saved it."""

from typing import Any

from hornbeam.api.booster import Booster
from hornbeam.auto.estimators import AutoClassifier, AutoEstimator, AutoRegressor
from hornbeam.estimators import saving
from hornbeam.estimators.base import XGBModel, estimator_types
from hornbeam.estimators.classes import (
    XGBClassifier,
    XGBRanker,
    XGBRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
)
from hornbeam.runtime.files import PathLike

_BY_TYPE: dict[str, Any] = {
    "auto_classifier": AutoClassifier,
    "auto_regressor": AutoRegressor,
    "classifier": XGBClassifier,
    "ranker": XGBRanker,
}
_FORESTS = {"classifier": XGBRFClassifier, "regressor": XGBRFRegressor}


def load_estimator(fname: PathLike | bytearray) -> AutoEstimator | XGBModel:
    """Load any model file as a fitted estimator.

    Loading and predicting need neither scikit-learn nor SciPy.

    Parameters
    ----------
    fname : str, path or bytearray
        A JSON or UBJSON file that hornbeam or XGBoost saved, or its content.

    Returns
    -------
    estimator
        An estimator of the class that saved the file. A booster's file gives the `XGBRegressor`,
        `XGBClassifier` or `XGBRanker` that suits its objective.

    Examples
    --------
    >>> import hornbeam
    >>> model = hornbeam.XGBClassifier(n_estimators=2).fit([[0], [1]] * 10, ["no", "yes"] * 10)
    >>> loaded = hornbeam.load_estimator(model.get_booster().save_raw())
    >>> loaded.predict([[1]]).tolist()
    ['yes']
    """
    booster = Booster(model_file=fname)
    description = saving.take_description(booster)
    saved_type, params = (
        description.estimator_type or estimator_types(booster.learner.model)[0],
        description.params,
    )
    # A random forest is one round of parallel trees that no saved parameter asked for.
    is_parallel = booster.num_boosted_rounds() == 1 and booster.learner.params.num_parallel_tree > 1
    is_forest = is_parallel and params and "num_parallel_tree" not in params
    return (
        (_FORESTS if is_forest else _BY_TYPE).get(saved_type, XGBRegressor).from_saved(booster, description)
    )
