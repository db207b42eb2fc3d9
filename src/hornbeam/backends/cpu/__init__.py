"""Binned rows in this process's memory."""
