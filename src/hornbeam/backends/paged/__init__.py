"""Binned rows in parts whose histograms add up: pages on disk, and the rows of other workers."""
