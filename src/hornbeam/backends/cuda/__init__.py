"""Binned rows on a GPU."""
