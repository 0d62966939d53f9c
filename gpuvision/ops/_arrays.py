"""Finding the library of the arrays that an op is given."""

import sys
from typing import Any

import numpy as np

from ..interop._convert import convert
from ..interop._framework import framework_of
from ..interop._gpu import HOST, Driver
from ..tv_tensors import TVTensor
from ._library import Library

_NUMPY = Library("numpy", np)


def _library_of(array: Any) -> tuple[Any, Any]:
    """It knows tracers too, and `torch.compile` can follow it."""
    torch, jax, tf = sys.modules.get("torch"), sys.modules.get("jax"), sys.modules.get("tensorflow")
    if torch is not None and isinstance(array, torch.Tensor):
        from ._torch import TORCH

        return TORCH, array
    array = array.data if isinstance(array, TVTensor) else array
    if jax is not None and isinstance(array, jax.Array):
        from ._jax import JAX

        return JAX, array
    if tf is not None and tf.is_tensor(array):
        from ._tensorflow import TENSORFLOW

        return TENSORFLOW, tf.convert_to_tensor(array)
    framework = framework_of(array)
    if framework is None:
        raise TypeError(f"expected an array of NumPy, CuPy, torch, JAX or TensorFlow, got {type(array).__name__}")
    if framework.device_of(array) == HOST:
        return _NUMPY, convert(array, "numpy")
    return Library("cupy", Driver.load()), convert(array, "cupy")


def library_of(*arrays: Any) -> list[Any]:
    """Their one library, and then they themselves as its plain arrays. The first is not None."""
    library, first = _library_of(arrays[0])
    found = [library, first]
    for array in arrays[1:]:
        other, array = (library, None) if array is None else _library_of(array)
        if other.name == "numpy" and library.name in ("jax", "tensorflow"):  # Their users mix in constants so.
            array = library.from_numpy(array)
        elif other.name != library.name:
            raise TypeError(
                f"got arrays of both {library.name} and {other.name}; gpuvision.interop.convert brings them to one"
            )
        found.append(array)
    return found
