"""Rows sorted by each feature, for `tree_method="exact"`: every value is tried as a threshold."""
