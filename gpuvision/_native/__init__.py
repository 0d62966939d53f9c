"""What compiled host code is built on: Numba's settings, raw memory and the C library. Internal."""

from ._intrinsics import byte_at, pair_at, wide_at
from ._jit import helper, kernel

__all__ = ["byte_at", "helper", "kernel", "pair_at", "wide_at"]
