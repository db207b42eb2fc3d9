"""The exceptions that hornbeam raises."""

from typing import Any


class XGBoostError(ValueError):
    """Data, a parameter or a model file that cannot be used."""


class TrainingAborted(XGBoostError):
    """A cluster lost rows that it could not get back.

    Parameters
    ----------
    message : str
        What was lost.
    booster : Booster, optional
        The finished rounds. It is kept as an attribute.
    history : dict, optional
        Their scores. It is kept as an attribute.
    """

    def __init__(self, message: str, booster: Any = None, history: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.booster, self.history = booster, history or {}
