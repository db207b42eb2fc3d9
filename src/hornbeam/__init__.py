"""Gradient-boosted trees with XGBoost's interface."""
