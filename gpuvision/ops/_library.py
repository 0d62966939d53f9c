"""The few array functions that the ops are written in, so that each framework can trace and differentiate them."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..interop._convert import convert
from ..interop._framework import framework_named, framework_of
from ..interop._gpu import HOST, Driver
from ..tv_tensors import TVTensor
from ._primitive import PRIMITIVES, Options, run_eagerly

_FUNCTIONS = (
    "amax any arctan arctan2 clip concatenate cos exp log maximum minimum round sin sqrt stack where zeros_like"
)


class Library:
    """The defaults suit NumPy and those like it. Dtypes are names."""

    def __init__(self, name: str, module: Any) -> None:
        self.name, self.module = name, module
        for function in _FUNCTIONS.split():
            if not hasattr(self, function):
                setattr(self, function, getattr(module, function))

    def dtype(self, array: Any) -> str:
        return str(array.dtype.name)

    def cast(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, copy=False)

    def cast_like(self, array: Any, like: Any) -> Any:
        return array if self.dtype(array) == self.dtype(like) else array.astype(like.dtype)

    def indices(self, array: Any) -> Any:
        """As the widest integers that it holds."""
        return self.cast(array, "int64")

    def copy(self, array: Any) -> Any:
        return array.copy()

    def constant(self, array: Any) -> Any:
        """With no gradient."""
        return array

    def positions(self, array: Any, axis: int) -> Any:
        """The indices along one of its axes, on its device."""
        if self.name != "cupy":
            return self.module.arange(array.shape[axis])
        with array.device:
            return self.module.arange(array.shape[axis])

    def nonzero(self, array: Any) -> Any:
        return self.module.flatnonzero(array)

    def pick(self, array: Any, indices: Any) -> Any:
        """Along the last axis."""
        return self.module.take_along_axis(array, indices, -1)

    def apply(self, name: str, inputs: Sequence[Any], options: Options) -> Sequence[Any]:
        """The results of a primitive."""
        return run_eagerly(PRIMITIVES[name], framework_named(self.name), inputs, options)

    def is_float(self, array: Any) -> bool:
        return "float" in self.dtype(array)

    def reals(self, *arrays: Any) -> list[Any]:
        """All as float64 if any is, and else as float32."""
        dtype = "float64" if "float64" in [self.dtype(array) for array in arrays] else "float32"
        return [self.cast(array, dtype) for array in arrays]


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
