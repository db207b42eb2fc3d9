"""The tracker of a job, under XGBoost's import path."""

from hornbeam.distributed.tracker import RabitTracker, get_family

__all__ = ["RabitTracker", "get_family"]
