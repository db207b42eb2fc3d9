"""Charts of feature importance and drawings of trees."""

from hornbeam.api.plotting import plot_importance, plot_tree, to_graphviz

__all__ = ["plot_importance", "plot_tree", "to_graphviz"]
