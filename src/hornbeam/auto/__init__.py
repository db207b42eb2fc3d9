"""Estimators that choose their own settings."""

from hornbeam.auto.estimators import AutoClassifier, AutoRegressor

__all__ = ["AutoClassifier", "AutoRegressor"]
