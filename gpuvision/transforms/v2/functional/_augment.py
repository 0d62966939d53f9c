"""Ops that spoil an image on purpose: noise, erasing, grids and JPEG."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._base._errors import UnsuitableInput
from ...._base._random import rng
from ...._plan._linked import Operand, Overlay
from ...._plan._program import clip as clipping
from ...._plan._program import instruction, quantize
from ...._plan._sources import ArraySource, JpegRoundTrip
from ...._plan._steps import Erase, Pattern, Pointwise
from ...._record._extents import whole_number
from ...._record._pending import NUMPY, Form, Kind, Pending, kind_of
from ...._record._rules import always, ever, holds, is_column, rule
from ...._record._tracked import TrackedSource, no_gradient
from ...._run._compute import computed
from ....interop._convert import convert
from ....interop._dtypes import FLOATS, UINT8
from ....interop._framework import framework_of, view_of_numpy
from ....interop._gpu import HOST, device_name
from ....raw_kernels._table import Op
from ._arguments import parse_fill
from ._dispatch import functional

# |z| = t * t * (a polynomial in t), where t * t = -log2(the chance of a larger |z|). A least-squares fit, within 0.003.
_NORMAL = (0.9490598, -0.261124, -0.06490389, 0.06715815, -0.01961389, 0.002624246, -0.0001367241)
_WRAP = instruction(Op.TRUNCATE, -(2.0**23), 2.0**23) + instruction(Op.WRAP)


def record_noise(image: Pending, mean: float, sigma: float, rounding: bytes, normal: bool = True) -> Pending:
    """Add noise that depends only on one draw and on each value's place, so every device makes the same."""
    keys = tuple(half - 2**31 for half in rng().halves())
    step = Pattern("noise", Op.NOISE, keys, (mean, sigma, image.dtype not in FLOATS, normal, *_NORMAL), rounding, 0)
    return image.mapped(step, image.channels, image.dtype)


def checked_sigma(sigma: float) -> float:
    if not 0 <= sigma < math.inf:
        raise ValueError(f"sigma must be zero or more, got {sigma}")
    return float(sigma)


@functional
def gaussian_noise(inpt: Any, mean: float = 0.0, sigma: float = 0.1, clip: bool = True, *, device: Any = None) -> Any:
    """Add normally distributed noise to a float or uint8 image.

    Args:
        inpt: an image, a stack of images or a video.
        mean: the noise's mean, on a scale where white is 1.
        sigma: the noise's standard deviation, on the same scale.
        clip: whether to keep values between black and white. Without it, uint8 wraps around.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    if inpt.dtype not in FLOATS and inpt.dtype != UINT8:
        raise ValueError(f"gaussian_noise needs uint8 or floats, got {inpt.dtype}; put ToDtype before it")
    if inpt.form.pil_mode in ("P", "PA"):
        raise ValueError("a palette image cannot take noise; put v2.RGB() before it")
    white, rounding = (255, _WRAP) if inpt.dtype == UINT8 else (1, quantize(inpt.dtype))
    return record_noise(inpt, mean * white, checked_sigma(sigma) * white, clipping(inpt.dtype) if clip else rounding)


@rule
def _direction(angle: float) -> tuple[float, float]:
    return math.cos(angle), math.sin(angle)


@functional
def grid_mask(
    inpt: Any,
    tile: float = 100,
    ratio: float = 0.5,
    angle: float = 0.0,
    shift_x: float = 0.0,
    shift_y: float = 0.0,
    *,
    device: Any = None,
) -> Any:
    """Black out a square in each tile of a grid, as DALI's operator does.

    Args:
        inpt: an image, a stack of images or a video.
        tile: the side of each tile of the grid, in pixels.
        ratio: the side of the black square, as a share of the tile's.
        angle: how far the grid is turned about the top left corner, in radians. It is shifted afterwards.
        shift_x: how far the grid is moved along x, in pixels.
        shift_y: how far the grid is moved along y, in pixels.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    if not always((tile > 0) & (ratio >= 0) & (ratio <= 1) & (abs(tile + angle + shift_x + shift_y) < math.inf)):
        raise ValueError(f"tile must be positive and ratio from 0 to 1, all finite; got tile={tile} and ratio={ratio}")
    if holds(ratio == 0):
        return inpt
    floats = (*_direction(angle), shift_x, shift_y, tile, ratio * tile if holds(ratio < 1) else math.inf)
    return inpt.mapped(Pattern("grid mask", Op.GRID_MASK, (), floats), inpt.channels, inpt.dtype)


def as_operand(other: Any, image: Pending, shape: tuple[int, ...], layout: str, name: str) -> Pending:
    """The array `other`, broadcast to `shape`, where a chain on `image` can read it."""
    framework = framework_of(other)
    if framework is None:
        raise TypeError(f"{name} must be an array, got {type(other).__name__}")
    view = framework.view(other)
    if view.wants_gradient and not isinstance(image.source, TrackedSource):  # Else torchvision will compute the step.
        raise no_gradient(f"its use as {name}", "that needs torchvision, and a torch image")
    if view.device not in (HOST, image.source.device):
        view = view_of_numpy(other := convert(other, "numpy"))
    added = len(shape) - len(view.shape)
    if added < 0 or any(size not in (1, wanted) for size, wanted in zip(view.shape, shape[added:], strict=True)):
        raise ValueError(f"{name} has shape {view.shape}, which does not broadcast to {shape}")
    strides = (0,) * added + tuple(s if size > 1 else 0 for size, s in zip(view.shape, view.strides, strict=True))
    return Pending.of(ArraySource(other, view._replace(shape=shape, strides=strides), layout), Form())


@rule
def _slice_of(size: int, first: int, length: int) -> tuple[int, int]:
    """The start and the length of `[first : first + length]` along an axis."""
    end = first + length
    start, end = (
        (max(first + size, 0) if first < 0 else min(first, size)),
        (max(end + size, 0) if end < 0 else min(end, size)),
    )
    return start, max(end - start, 0)


@functional
def erase(inpt: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False, *, device: Any = None) -> Any:
    """Overwrite a rectangle of the image.

    Args:
        inpt: an image, a stack of images or a video.
        i: the rectangle's first row.
        j: its first column.
        h: its height.
        w: its width.
        v: the new value: a number, a list with one for each channel, or an array that broadcasts to the rectangle. An
            array is in the image's layout, or CHW if it is a torch tensor.
        inplace: whether to overwrite the input, if it can be written to.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    i, j, h, w = (whole_number(value, "each of i, j, h and w") for value in (i, j, h, w))
    (top, height), (left, width), channels = _slice_of(inpt.height, i, h), _slice_of(inpt.width, j, w), inpt.channels
    if holds(height * width == 0):
        return inpt
    if isinstance(v, numbers.Number | Sequence):
        step = Erase(top, left, height, width, parse_fill(v, channels, inpt.dtype), bool(inplace))
        return inpt.mapped(step, channels, inpt.dtype)

    patch = v if type(v) is Pending else _patch(v, inpt, height, width)
    if ever((patch.height != height) | (patch.width != width)) or patch.channels != channels:
        raise ValueError(f"v has shape {patch.shape}, but the rectangle is {height}x{width} with {channels} channels")
    operand = Operand(patch.source, patch.steps)
    name = "erase" if is_column(top) else f"erase {height}x{width} at ({top}, {left})"
    paste = Overlay(name, Op.PASTE, operand, 0, channels, (), top, left)
    image = inpt.mapped(paste._replace(in_place=bool(inplace)), channels, inpt.dtype)
    if patch.dtype != inpt.dtype:
        rounding = _WRAP if inpt.dtype == UINT8 else quantize(inpt.dtype)
        image = image.mapped(Pointwise("cast", rounding, inpt.dtype, channels, bool(inplace)), channels, inpt.dtype)
    return computed(image) if patch.source.lead else image


def _patch(v: Any, image: Pending, height: int, width: int) -> Pending:
    layout = "CHW" if hasattr(v, "as_subclass") else image.form.layout
    if kind_of(v) is Kind.IMAGE and not hasattr(v, "as_subclass"):
        v, layout = v.data, v.layout
    elif image.form.rank < 3 and len(getattr(v, "shape", ())) == 2:
        layout = "CHW"
    shape = (image.channels, height, width) if layout == "CHW" else (height, width, image.channels)
    return as_operand(v, image, image.source.lead + shape if len(getattr(v, "shape", ())) > 3 else shape, layout, "v")


def checked_quality(quality: Any) -> int:
    if not isinstance(quality, int | np.integer) or not 1 <= quality <= 100:
        raise ValueError(f"quality must be an integer from 1 to 100, got {quality!r}")
    return int(quality)


@functional
def jpeg(image: Any, quality: int, *, device: Any = None) -> Any:
    """Compress an image as a JPEG and decode it again. The codec runs on the CPU.

    Args:
        image: a gray or RGB image in uint8, or a stack of them.
        quality: from 1 to 100.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    if image.dtype != UINT8 or image.channels not in (1, 3) or image.form.pil_mode not in (None, "L", "RGB"):
        raise UnsuitableInput(
            f"jpeg needs gray or RGB in uint8, got shape {image.shape} in {image.form.pil_mode or image.dtype}; "
            "put it before ToDtype, and after v2.RGB() for a PIL image"
        )
    if max(image.height, image.width) > 65500:
        raise ValueError(f"a JPEG's sides are at most 65500 pixels, got {image.height}x{image.width}")
    quality, source = checked_quality(quality), image.source
    if image.steps or not isinstance(source, ArraySource) or source.picked:
        source = computed(image.but(form=Form(NUMPY))).source
    assert isinstance(source, ArraySource)
    array = convert(source.array, "numpy")
    pixels = np.atleast_3d(array) if array.ndim < 3 or source.layout == "HWC" else np.moveaxis(array, -3, -1)
    result = Pending.of(JpegRoundTrip(pixels, quality, on_host=source.device == HOST), image.form)
    result.source.made_from = image
    result.device = image.device if source.device in (None, HOST) else image.device or device_name(source.device or 0)
    return computed(result) if source.lead else result
