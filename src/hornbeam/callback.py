"""Callbacks: code that runs between boosting rounds."""

from hornbeam.api.callbacks import (
    EarlyStopping,
    EvaluationMonitor,
    LearningRateScheduler,
    ProgressBar,
    TimeLimit,
    TrainingCheckPoint,
)
from hornbeam.api.hooks import CallbackContainer, TrainingCallback

__all__ = [
    "CallbackContainer",
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "ProgressBar",
    "TimeLimit",
    "TrainingCallback",
    "TrainingCheckPoint",
]
