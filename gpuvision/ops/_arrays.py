"""Finding the library of the arrays that an op is given."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ..interop._convert import convert
from ..interop._framework import framework_of
from ..interop._gpu import HOST, Driver, Gpu
from ..tv_tensors import TVTensor
from ._library import Library

_NUMPY = Library("numpy", np)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def on_its_gpu(op: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make an op run on the GPU that holds its first argument. CuPy would compute on the current one."""
    first_name = op.__code__.co_varnames[0]

    def placed(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        gpu = _gpu_for_cupy(args[0] if args else kwargs.get(first_name))
        if gpu is None:
            return op(*args, **kwargs)
        with gpu.current():
            return op(*args, **kwargs)

    # torch.compile limits how often it compiles one code object, so each op gets its own.
    placed.__code__ = placed.__code__.replace(co_name=op.__name__)
    return functools.wraps(op)(placed)


def _gpu_for_cupy(value: Any) -> Gpu | None:
    """The GPU of an array that CuPy will compute on, or of the first in a list or dict of them."""
    torch = sys.modules.get("torch")
    if isinstance(value, np.ndarray) or (torch is not None and isinstance(value, torch.Tensor)):
        return None
    if isinstance(value, list | tuple | Mapping):
        return _gpu_for_cupy(next(iter(value.values() if isinstance(value, Mapping) else value))) if value else None
    array = value.data if isinstance(value, TVTensor) else value
    framework = framework_of(array)
    device = framework.device_of(array) if framework is not None and framework.name in ("cupy", "dlpack") else HOST
    return None if device == HOST else Gpu.get(device)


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
