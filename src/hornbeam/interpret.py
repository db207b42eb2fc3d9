"""Explaining a model's predictions."""

from hornbeam.api.interpret import shap_values

__all__ = ["shap_values"]
