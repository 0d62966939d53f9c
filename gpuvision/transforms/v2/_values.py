"""Casting and normalizing."""

import warnings
from collections.abc import Sequence
from typing import Any

from ..._base._errors import depth_of_caller
from ..._record._host_targets import is_target
from ..._record._pending import Kind, role_of
from ...interop._dtypes import as_dtype
from . import functional as F
from ._transform import Transform
from ._utils import for_type_of
from .functional._arguments import numbers_in


class ToDtype(Transform):
    """Convert images to another dtype.

    Args:
        dtype: a string or any framework's dtype. A dict by type, such as `{tv_tensors.Mask: "int64", "others": None}`,
            also converts masks and boxes.
        scale: whether white stays white, so that 255 becomes 1.0.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.

    Examples:
        >>> import numpy as np
        >>> from gpuvision.transforms import v2
        >>> image = np.uint8([[0, 255]])
        >>> v2.ToDtype("float32", scale=True)(image).tolist()
        [[0.0, 1.0]]
        >>> v2.ToDtype("float32")(image).tolist()
        [[0.0, 255.0]]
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
            warnings.warn(
                "scale=True does nothing here: the dtype for this image is None", stacklevel=depth_of_caller()
            )
        return inpt

    def extra_repr(self) -> str:
        return f"dtype={self.dtype}, scale={self.scale}"


class ConvertImageDtype(ToDtype):
    """Convert images to a dtype and scale their values. It is the older name of `ToDtype(dtype, scale=True)`.

    Args:
        dtype: the result's dtype, as a string or any framework's dtype.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, dtype: Any = "float32", *, device: Any = None) -> None:
        super().__init__(dtype, scale=True, device=device)


class Normalize(Transform):
    """Compute `(x - mean) / std` for each channel of a float image.

    Args:
        mean: the value to subtract, for each channel.
        std: the value to divide by, for each channel.
        inplace: whether to overwrite the input, if it can be written to.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.

    Examples:
        >>> import numpy as np
        >>> from gpuvision.transforms import v2
        >>> pixel = np.float32([[[0.0, 0.5, 1.0]]])  # (H, W, C)
        >>> v2.Normalize(mean=[0.5, 0.5, 0.5], std=[0.5, 0.5, 0.25])(pixel).tolist()
        [[[-1.0, 0.0, 2.0]]]
    """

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
