"""The kernel language, the loader of compiled kernels, and the threads that run them. It needs no Numba."""
