"""Every framework's dtypes, as NumPy's."""

from functools import cache, lru_cache
from typing import Any

import numpy as np

BOOL = np.dtype(np.bool_)
UINT8 = np.dtype(np.uint8)
UINT16 = np.dtype(np.uint16)
INT64 = np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

# bfloat16 joins these when `as_dtype` first meets it, since importing ml_dtypes can take most of a second.
FLOATS: set[np.dtype] = {FLOAT16, FLOAT32, FLOAT64}
SUPPORTED = FLOATS | {BOOL} | {np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)}

# "float" is 32 bits in torch and 64 in NumPy; our API is torch's.
_BY_NAME: dict[str, np.dtype] = {dtype.name: dtype for dtype in SUPPORTED}
_BY_NAME |= {"float": FLOAT32, "half": FLOAT16, "double": FLOAT64}


def as_dtype(dtype: Any) -> np.dtype:
    """The NumPy dtype for a string or any framework's dtype."""
    try:
        return _as_dtype(dtype)
    except (TypeError, KeyError):
        raise TypeError(
            f"unsupported dtype {dtype!r}; use bool, an integer type, float16, bfloat16, float32 or float64"
        ) from None


@lru_cache(maxsize=256, typed=True)
def _as_dtype(dtype: Any) -> np.dtype:
    package = type(dtype).__module__.partition(".")[0]
    if isinstance(dtype, str) or package == "torch" or dtype is None:
        name = str(dtype).removeprefix("torch.")
    else:
        name = (dtype if package == "tensorflow" else np.dtype(dtype)).name
    return bfloat16() if name == "bfloat16" else _BY_NAME[name]


@cache
def bfloat16() -> np.dtype:
    import ml_dtypes

    dtype = np.dtype(ml_dtypes.bfloat16)
    FLOATS.add(dtype)
    SUPPORTED.add(dtype)
    return dtype


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"
