"""Changing the dtype and the scale of values."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ...._base._errors import UnsuitableInput
from ...._plan import _program
from ...._plan._layouts import WIDE
from ...._plan._steps import Cast, Pointwise
from ...._plan._tape import Step
from ...._record._pending import Pending
from ....interop._dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, as_dtype
from ....raw_kernels._table import Op
from ._arguments import check_per_channel, numbers_in
from ._dispatch import functional


@cache
def _conversion(source: np.dtype, target: np.dtype, scale: bool, channels: int) -> Step:
    if scale and not (source in FLOATS and target in FLOATS) and target != BOOL:
        if target in WIDE and target not in FLOATS and (source in FLOATS or source in WIDE):
            raise UnsuitableInput(f"{source} cannot be scaled to {target} without losing values; use a narrower type")
        return Pointwise(f"scale to {target}", _program.rescale(source, target), target, channels)
    through_float32 = (source in FLOATS and source != FLOAT64) or (target in FLOATS and target != FLOAT64)
    if through_float32:
        return Pointwise(f"cast to {target}", _program.quantize(target), target, channels)
    if source not in WIDE and np.can_cast(source, target):
        return Pointwise(f"cast to {target}", b"", target, channels)
    return Cast(target)


def record_to_dtype(image: Pending, dtype: np.dtype, scale: bool) -> Pending:
    if dtype == image.dtype:
        return image
    if image.form.pil_mode is not None:
        image = image.as_array()
    return image.mapped(_conversion(image.dtype, dtype, scale, image.channels), image.channels, dtype)


@functional
def to_dtype(inpt: Any, dtype: Any = FLOAT32, scale: bool = False, *, device: Any = None) -> Any:
    """Convert to another dtype.

    Args:
        inpt: an image, a stack of images or a video.
        dtype: the result's dtype, as a string or any framework's dtype.
        scale: whether white stays white. White is 255 in uint8, 65535 in uint16 and 1.0 in floats.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    return record_to_dtype(inpt, as_dtype(dtype), scale and not inpt.form.is_mask)


def convert_image_dtype(image: Any, dtype: Any = FLOAT32, *, device: Any = None) -> Any:
    """Convert an image to a dtype and scale its values. It is the older name of `to_dtype` with `scale=True`.

    Args:
        image: an image, a stack of images or a video.
        dtype: the result's dtype, as a string or any framework's dtype.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    return to_dtype(image, dtype, scale=True, device=device)


@lru_cache(maxsize=256)
def _normalization(mean: Any, std: Any, channels: int, dtype: np.dtype, inplace: bool) -> Pointwise:
    mean, std = numbers_in(mean, "mean"), numbers_in(std, "std")
    if not all(std):
        raise ValueError(f"std must not contain zero, got {std}")
    program = _program.normalize(mean, std, dtype)
    if channels == 1 and 1 < max(len(mean), len(std)) <= 4:  # Gray broadcasts against colour statistics.
        channels = max(len(mean), len(std))
        program = _program.instruction(Op.REPEAT_CHANNEL, integers=[channels]) + program
    check_per_channel(mean, channels, "mean")
    check_per_channel(std, channels, "std")
    return Pointwise("normalize", program, dtype, channels, bool(inplace))


@functional
def normalize(
    inpt: Any, mean: Sequence[float], std: Sequence[float], inplace: bool = False, *, device: Any = None
) -> Any:
    """Compute `(x - mean) / std` for each channel of a float image.

    Args:
        inpt: an image, a stack of images or a video.
        mean: the value to subtract, for each channel.
        std: the value to divide by, for each channel.
        inplace: whether to overwrite the input, if it can be written to.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    if inpt.dtype not in FLOATS or inpt.form.pil_mode is not None:
        given = "a PIL image" if inpt.form.pil_mode else inpt.dtype
        raise TypeError(f"normalize needs a float array, got {given}; put ToDtype('float32', scale=True) before it")
    step = _normalization(_hashable(mean, "mean"), _hashable(std, "std"), inpt.channels, inpt.dtype, inplace)
    return inpt.mapped(step, step.channels, inpt.dtype)


def _hashable(values: Any, name: str) -> tuple[Any, ...]:
    is_plain = (type(values) is list or type(values) is tuple) and values and type(values[0]) is float
    return tuple(values) if is_plain else numbers_in(values, name)
