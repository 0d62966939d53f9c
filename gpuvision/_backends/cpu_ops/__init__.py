"""The detection ops on the CPU, as Numba kernels."""
