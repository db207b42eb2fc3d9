"""Moved to `forest`."""

from hornbeam.model.forest import rounds_of

__all__ = ["rounds_of"]
