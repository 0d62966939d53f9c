"""The few array functions that the ops are written in, so that each framework can trace and differentiate them."""

from collections.abc import Sequence
from typing import Any

from ..interop._framework import framework_named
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
        return self.module.arange(array.shape[axis])

    def softplus(self, array: Any) -> Any:
        """log(1 + exp(x)), with no overflow, and with the right gradient at 0."""
        return self.module.logaddexp(self.module.zeros_like(array), array)

    def total(self, array: Any, as_mean: bool) -> Any:
        """The sum or the mean of all its elements, which is 0 if it has none."""
        return array.mean() if as_mean and 0 not in array.shape else array.sum()

    def nonzero(self, array: Any) -> Any:
        return self.module.flatnonzero(array)

    def pick(self, array: Any, indices: Any) -> Any:
        """Along the last axis."""
        return self.module.take_along_axis(array, indices, -1)

    def apply(self, name: str, inputs: Sequence[Any], options: Options) -> Sequence[Any]:
        """The results of a primitive."""
        return run_eagerly(PRIMITIVES[name], framework_named(self.name), inputs, options)

    def is_trained_on_gpu(self, array: Any) -> bool:
        """Whether its gradient may be asked for there. It only chooses the faster of two ways."""
        return False

    def is_float(self, array: Any) -> bool:
        return "float" in self.dtype(array)

    def reals(self, *arrays: Any) -> list[Any]:
        """All as float64 if any is, and else as float32."""
        dtypes = [self.dtype(array) for array in arrays]
        dtype = "float64" if "float64" in dtypes else "float32"
        return [self.cast(array, dtype) for array in arrays]
