"""The kernel language, its compiler and cache, and the threads that run it."""
