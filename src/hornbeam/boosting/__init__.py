"""Boosting rounds and cached margins."""
