"""Casting and normalizing."""

import warnings
from collections.abc import Sequence
from typing import Any

from ..._record._pending import Kind, role_of
from ..._record._targets import is_target
from ...interop._dtypes import as_dtype
from . import functional as F
from ._transform import Transform
from ._utils import for_type_of
from .functional._arguments import numbers_in


class ToDtype(Transform):
    """Cast images to `dtype`, or any leaves by a dict keyed by type.

    With `scale`, white stays white: 255 becomes 1.0.
    """

    fusable = True

    def __init__(self, dtype: Any, scale: bool = False, *, device: Any = None) -> None:
        super().__init__(device=device)
        try:
            for value in dtype.values() if isinstance(dtype, dict) else [dtype]:
                if value is not None or dtype is None:
                    as_dtype(value)
        except TypeError as error:
            raise ValueError(str(error)) from None
        self.dtype = dtype
        self.scale = scale

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        is_pixels = role_of(inpt) is not Kind.TARGET or not is_target(inpt)
        if not is_pixels and not isinstance(self.dtype, dict):
            return inpt
        dtype = for_type_of(inpt, self.dtype, "dtype")
        if dtype is not None:
            return self._call_kernel(F.to_dtype, inpt, dtype, self.scale)
        if self.scale and is_pixels:
            warnings.warn("scale=True does nothing here: the dtype for this image is None", stacklevel=5)
        return inpt

    def extra_repr(self) -> str:
        return f"dtype={self.dtype}, scale={self.scale}"


class ConvertImageDtype(ToDtype):
    """`ToDtype(dtype, scale=True)`, by its older name."""

    def __init__(self, dtype: Any = "float32", *, device: Any = None) -> None:
        super().__init__(dtype, scale=True, device=device)


class Normalize(Transform):
    """(x - mean) / std for each channel of a float image. `inplace` overwrites arrays that can be written to."""

    fusable = True

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], inplace: bool = False, *, device: Any = None
    ) -> None:
        super().__init__(device=device)
        self.mean = list(numbers_in(mean, "mean"))
        self.std = list(numbers_in(std, "std"))
        self.inplace = inplace

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.normalize, inpt, self.mean, self.std, self.inplace)
