"""Running kernels on an NVIDIA GPU, or in Numba's CUDA simulator."""
