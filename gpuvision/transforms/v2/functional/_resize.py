"""Resizing: the output size, and the filter that gives torchvision's or Pillow's pixels."""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...._base._errors import depth_of_caller
from ...._plan._program import instruction
from ...._plan._steps import Pointwise, Resize
from ...._record._extents import check_sides, keep_aspect, whole_number, whole_numbers
from ...._record._pending import Pending
from ...._record._rules import always, ever, holds
from ....raw_kernels._table import Filter, Op
from ._arguments import InterpolationMode, parse_interpolation
from ._dispatch import functional
from ._geometry import record_crop

Interpolation = InterpolationMode | str | int

# Without antialiasing, and with it.
_FILTERS = {
    InterpolationMode.NEAREST: (Filter.NEAREST, Filter.NEAREST),
    InterpolationMode.NEAREST_EXACT: (Filter.NEAREST_CENTRE, Filter.NEAREST_CENTRE),
    InterpolationMode.BILINEAR: (Filter.LINEAR, Filter.TRIANGLE),
    InterpolationMode.BICUBIC: (Filter.SHARP_CUBIC, Filter.CUBIC),
    InterpolationMode.LANCZOS: (None, Filter.LANCZOS),
    InterpolationMode.BOX: (None, Filter.BOX),
    InterpolationMode.HAMMING: (None, Filter.HAMMING),
}
_NEAREST_CENTRE = int(Filter.NEAREST_CENTRE)

# torch finds nearest-exact indices one way up to this height plus width, and another way beyond it.
_SMALL_OUTPUT = 128


@lru_cache(maxsize=64, typed=True)
def filter_for(interpolation: Any, antialias: bool | None) -> int:
    mode = parse_interpolation(interpolation)
    chosen = _FILTERS[mode][bool(antialias)]
    if chosen is None:
        raise ValueError(f"{mode.value} interpolation always antialiases; pass antialias=True")
    return int(chosen)


def requested_sides(size: Any, max_size: int | None) -> list[int]:
    """Check `size`, and return it as [], [the shorter side] or [height, width]."""
    sides = [] if size is None else [size] if not hasattr(size, "__len__") else list(size)
    if len(sides) > 2 or (not sides and (size is not None or max_size is None)):
        raise ValueError(f"size must be the shorter side, (height, width), or None with a max_size; got {size!r}")
    sides = whole_numbers(sides, "size")
    if sides and ever((sides[0] < 1) | (sides[-1] < 1)):
        raise ValueError(f"size must be positive, got {size!r}")
    if max_size is not None and (len(sides) == 2 or whole_number(max_size, "max_size") <= max(sides, default=0)):
        raise ValueError(f"max_size={max_size} needs size to be None or one smaller number, got {size!r}")
    return sides


def resized_size(height: int, width: int, sides: Sequence[int], max_size: int | None) -> tuple[int, int]:
    if len(sides) == 2:
        return sides[0], sides[1]
    size = keep_aspect(height, width, sides[0] if sides else 0, max_size or 0)
    check_sides(*size)
    return size


def record_resize(image: Pending, height: int, width: int, interpolation: Any, antialias: bool | None) -> Pending:
    if image.form.pil_mode is not None:
        return _record_pil_resize(image, height, width, interpolation, antialias)
    kind = filter_for(interpolation, antialias)
    if image.form.is_mask and kind != _NEAREST_CENTRE:
        kind = int(Filter.NEAREST)
    if always((height == image.height) & (width == image.width)):
        return image
    if kind == _NEAREST_CENTRE and holds(height + width > _SMALL_OUTPUT):
        kind = int(Filter.NEAREST_SHIFTED)
    return image.moved(Resize(height, width, kind, image.dtype), height, width)


def _record_pil_resize(image: Pending, height: int, width: int, interpolation: Any, antialias: bool | None) -> Pending:
    if antialias is False:
        warnings.warn("antialias=False has no effect: PIL images are always antialiased", stacklevel=depth_of_caller())
    kind, mode = filter_for(interpolation, True), image.form.pil_mode or ""
    if height == image.height and width == image.width:
        return image
    if kind < Filter.LINEAR or mode in ("P", "PA", "1"):
        kind = int(Filter.NEAREST_DOUBLE if mode.startswith("I;16") else Filter.NEAREST_STEPPED)
    elif mode in ("RGBA", "LA"):
        image = _alpha_step(image, Op.PREMULTIPLY).moved(Resize(height, width, kind, image.dtype), height, width)
        return _alpha_step(image, Op.UNPREMULTIPLY)
    return image.moved(Resize(height, width, kind, image.dtype), height, width)


def _alpha_step(image: Pending, op: Op) -> Pending:
    step = Pointwise(f"{op.name.lower()} alpha", instruction(op), image.dtype, image.channels)
    return image.mapped(step, image.channels, image.dtype)


@lru_cache(maxsize=256)
def _cached_sides(size: Any, max_size: int | None, whole: bool) -> list[int]:
    """`whole` says whether the sides are integers. It only keys the cache, to which 8.0, an error, equals 8."""
    return requested_sides(size, max_size)


def sides_of(size: Any, max_size: int | None) -> list[int]:
    if (type(size) is list or type(size) is tuple) and np.ndarray not in map(type, size):
        return _cached_sides(tuple(size), max_size, type(sum(size)) is int)
    return requested_sides(size, max_size)


@functional
def resize(
    inpt: Any,
    size: int | Sequence[int] | None,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
    *,
    device: Any = None,
) -> Any:
    """Resize the image.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        size: the result's (height, width). One number is the length of the shorter side, and keeps the aspect ratio.
            With None, the longer side becomes `max_size`.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        max_size: the most that the longer side may be, if `size` is one number or None.
        antialias: whether shrinking averages all the pixels, as Pillow does. PIL images are always antialiased.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    height, width = resized_size(inpt.height, inpt.width, sides_of(size, max_size), max_size)
    return record_resize(inpt, height, width, interpolation, antialias)


@functional
def resized_crop(
    inpt: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: int | Sequence[int],
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
    *,
    device: Any = None,
) -> Any:
    """Cut out a region and resize it.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        top: the first row of the region.
        left: the first column of the region.
        height: the region's height.
        width: the region's width.
        size: the result's (height, width), or one number for the length of its shorter side.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        antialias: whether shrinking averages all the pixels, as Pillow does. PIL images are always antialiased.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    image = record_crop(inpt, top, left, height, width)
    height, width = resized_size(image.height, image.width, sides_of(size, None), None)
    return record_resize(image, height, width, interpolation, True if image.form.pil_mode else antialias)
