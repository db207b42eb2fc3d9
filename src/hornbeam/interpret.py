"""Explaining a model's predictions."""

from hornbeam.api.interpret import PartialDependence, partial_dependence, shap_interaction_values, shap_values

__all__ = ["PartialDependence", "partial_dependence", "shap_interaction_values", "shap_values"]
