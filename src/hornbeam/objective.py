"""Base classes for custom objectives."""

from hornbeam.api.custom_objective import Objective, TreeObjective

__all__ = ["Objective", "TreeObjective"]
