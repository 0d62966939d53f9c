"""The scalar types of the kernels. Numba infers what arithmetic on them gives, by other rules than NumPy's stubs."""

from typing import Any

import numpy as np

float32: Any = np.float32
float64: Any = np.float64
int8: Any = np.int8
int16: Any = np.int16
int32: Any = np.int32
int64: Any = np.int64
uint8: Any = np.uint8
uint16: Any = np.uint16
uint32: Any = np.uint32
uint64: Any = np.uint64
