"""Callbacks: code that runs between boosting rounds."""

from hornbeam.api.callbacks import (
    CallbackContainer,
    EarlyStopping,
    EvaluationMonitor,
    LearningRateScheduler,
    ProgressBar,
    TimeLimit,
    TrainingCallback,
    TrainingCheckPoint,
)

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
