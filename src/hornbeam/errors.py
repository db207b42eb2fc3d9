"""The exceptions that hornbeam raises."""

from typing import Any


class XGBoostError(ValueError):
    """Data, a parameter or a model file that cannot be used."""


class TrainingAborted(XGBoostError):
    """A cluster lost rows that it could not get back. The finished rounds and their scores are kept here."""

    booster: Any
    history: dict[str, Any]
