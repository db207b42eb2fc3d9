"""Scoring and SHAP on a GPU."""
