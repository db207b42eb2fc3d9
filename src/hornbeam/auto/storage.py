"""A solution as a model file: its booster, with the rest in one versioned attribute."""

from dataclasses import dataclass

import msgspec
import numpy as np

from hornbeam.api.booster import Booster
from hornbeam.auto.features import Features, leading_columns
from hornbeam.auto.solution import Solution, Validation
from hornbeam.auto.target_encoding import Statistics
from hornbeam.errors import XGBoostError
from hornbeam.model.model import Model

ATTRIBUTE = "hornbeam_auto"
_VERSION = 1


@dataclass(frozen=True)
class _StoredStatistics:
    columns: tuple[int, ...]
    keys: bytes
    table: bytes


@dataclass(frozen=True)
class _Stored:
    version: int
    n_columns: int
    intercept: list[float]
    statistics: list[_StoredStatistics]
    validation: Validation


def pack(solution: Solution) -> Booster:
    statistics = [
        _StoredStatistics(each.columns, each.keys.astype("<i8").tobytes(), each.table.astype("<f4").tobytes())
        for each in solution.features.statistics
    ]
    n_columns, intercept = solution.features.columns.n_features, solution.intercept.tolist()
    stored = _Stored(_VERSION, n_columns, intercept, statistics, solution.validation)
    booster = solution.booster.copy()
    booster.set_attr(**{ATTRIBUTE: msgspec.json.encode(stored).decode()})
    return booster


def unpack(packed: Booster) -> Solution:
    try:
        document = msgspec.json.decode(packed.attr(ATTRIBUTE) or "")
        if document["version"] > _VERSION:
            raise ValueError("a newer hornbeam saved it. Upgrade to load it")
        stored = msgspec.convert(document, _Stored)
        features = _checked_features(stored, packed._model)
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise XGBoostError(f"The model's `{ATTRIBUTE}` attribute cannot be read: {error}.") from None
    booster = packed.copy()
    booster.set_attr(**{ATTRIBUTE: None})
    return Solution(booster, np.array(stored.intercept), features, stored.validation)


def _checked_features(stored: _Stored, model: Model) -> Features:
    columns, statistics = leading_columns(model.schema, stored.n_columns), []
    for each in stored.statistics:
        keys = np.frombuffer(each.keys, "<i8")
        table = np.frombuffer(each.table, "<f4").reshape(len(keys), -1)
        are_categories = len(each.columns) in (1, 2) and set(each.columns) <= columns.categories.keys()
        if not (are_categories and table.size and (np.diff(keys) > 0).all()):
            raise ValueError("its target statistics are damaged")
        statistics.append(Statistics(each.columns, keys, table))
    features = Features(columns, statistics)
    if len(features) != model.n_features or len(stored.intercept) != model.n_outputs:
        raise ValueError("it does not fit the trees")
    return features
