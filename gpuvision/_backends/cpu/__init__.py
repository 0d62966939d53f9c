"""The CPU back end: Numba kernels that release the GIL, run on a thread pool. Internal."""
