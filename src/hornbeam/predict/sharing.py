"""Moved to `engine`."""

from hornbeam.predict.engine import Threads, count_threads

__all__ = ["Threads", "count_threads"]
