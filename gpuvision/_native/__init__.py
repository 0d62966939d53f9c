"""What compiled host code is built on: Numba's settings, raw memory and the C library. Internal."""
