"""Opening a model file without knowing which estimator saved it."""

import os

from hornbeam.api.booster import Booster
from hornbeam.auto import AutoClassifier, AutoRegressor
from hornbeam.auto.estimators import AutoEstimator
from hornbeam.estimators import saving
from hornbeam.estimators.classes import (
    XGBClassifier,
    XGBModel,
    XGBRanker,
    XGBRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
)

_PLAIN = {"classifier": XGBClassifier, "ranker": XGBRanker}
_FORESTS = {"classifier": XGBRFClassifier, "regressor": XGBRFRegressor}
_AUTOMATIC = {each._saved_type: each for each in (AutoClassifier, AutoRegressor)}
_TYPE_BY_OBJECTIVE = {"binary": "classifier", "multi": "classifier", "rank": "ranker"}


def load_estimator(fname: str | os.PathLike[str] | bytearray) -> AutoEstimator | XGBModel:
    """The fitted estimator in a model file. A booster's file gives the one that suits its objective."""
    booster = Booster(model_file=fname)
    saved_type, params = saving.read_description(booster.attr(saving.ATTRIBUTE))
    if saved_type in _AUTOMATIC:
        automatic = _AUTOMATIC[saved_type]()
        automatic._adopt(booster)
        return automatic
    saved_type = saved_type or _TYPE_BY_OBJECTIVE.get(booster._model.objective.partition(":")[0], "")
    # A forest is one round of parallel trees that no saved parameter asked for.
    is_parallel = booster.num_boosted_rounds() == 1 and booster._params.num_parallel_tree > 1
    is_forest = is_parallel and params and "num_parallel_tree" not in params
    plain = (_FORESTS if is_forest else _PLAIN).get(saved_type, XGBRegressor)()
    plain._take_loaded(booster)
    return plain
