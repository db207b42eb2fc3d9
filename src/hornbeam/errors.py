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


class WorkerFailed(XGBoostError):
    """A job of `hornbeam.collective` has ended, for the first cause that its tracker heard of.

    Parameters
    ----------
    message : str
        The cause, and the worker on which it arose.
    is_loss : bool, default=False
        Whether a worker or the tracker died, froze or never arrived, so that another attempt may succeed.
        It is false if a worker raised an error. It is kept as an attribute.
    """

    def __init__(self, message: str, is_loss: bool = False) -> None:
        super().__init__(message)
        self.is_loss = is_loss
