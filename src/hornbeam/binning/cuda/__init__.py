"""Binning on a GPU."""
