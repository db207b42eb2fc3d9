"""Declaring kernels for an NVIDIA GPU, and running them on it."""
