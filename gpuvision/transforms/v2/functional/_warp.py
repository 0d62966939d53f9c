"""Affine, perspective and elastic warps."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ...._plan._linked import Operand
from ...._plan._program import brightest, quantize
from ...._plan._spatial import Warp
from ...._record._extents import check_sides
from ...._record._pending import Pending
from ...._record._rules import always, as_int, ever, holds, rule, same_in_all_rows
from ....interop._dtypes import FLOATS, UINT8
from ....raw_kernels._table import Op, Rim
from ._arguments import Fill, InterpolationMode, numbers_in, parse_fill, parse_interpolation
from ._augment import as_operand
from ._dispatch import functional
from ._geometry import horizontal_flip, record_crop, vertical_flip
from ._matrices import Matrix, inverse_affine, inverse_perspective, inverse_rotation, shifted
from ._resize import Interpolation

IDENTITY = (1, 0, 0, 0, 1, 0, 0, 0, 1)

_TAPS = {"nearest": 1, "nearest-exact": 1, "bilinear": 2, "bicubic": 4}
# The cubic's slope one pixel out: Pillow's, the only bicubic matrix warp that torchvision has, and torch's for elastic.
_PILLOW_CUBIC, _TORCH_CUBIC = -1.0, -0.75
_ZERO, _FADE, _CUT = map(int, Rim)
_ROUND = Op.ROUND


@lru_cache(maxsize=64, typed=True)
def taps_for(interpolation: Any) -> int:
    mode = parse_interpolation(interpolation).value
    if mode not in _TAPS:
        raise ValueError(f"a warp's interpolation is 'nearest', 'bilinear' or 'bicubic', got {mode!r}")
    return _TAPS[mode]


@rule
def _is_whole_shift(matrix: Matrix) -> bool:
    a, b, left, d, e, top, g, h, i = matrix
    return a == e == i == 1 and b == d == g == h == left % 1 == top % 1 == 0


@rule
def _is_moderate(matrix: Matrix) -> bool:
    return min(matrix) > -1e30 and max(matrix) < 1e30


def record_warp(
    image: Pending,
    name: str,
    matrix: Matrix,
    size: tuple[int, int],
    interpolation: Any,
    fill: Fill,
    displacement: Operand | None = None,
    as_pillow: bool = False,
) -> Pending:
    """`matrix` is from the output, whose (height, width) is `size`, to the input.

    Pillow does not fade the image's edge into the fill, as torch does.
    """
    taps, (height, width), dtype = taps_for(interpolation), size, image.dtype
    if image.form.is_mask or image.form.pil_mode in ("P", "PA", "1"):
        taps = 1
    values = parse_fill(fill, image.channels, dtype)
    if displacement is None and holds(_is_whole_shift(matrix)):
        if fill is not None and dtype not in FLOATS and image.form.pil_mode is None:
            values = tuple(min(round(value), brightest(dtype)) for value in numbers_in(fill, "fill"))
        return record_crop(image, as_int(matrix[5]), as_int(matrix[2]), height, width, values)  # It needs no stage.

    check_sides(height, width)
    if fill is not None and image.form.pil_mode is None:
        values = numbers_in(fill, "fill")
    middles = (width // 2 + 0.5, height // 2 + 0.5), (-(image.width // 2) - 0.5, -(image.height // 2) - 0.5)
    centred = shifted(matrix, *middles)
    if not always(_is_moderate(centred)):
        raise ValueError(f"this {name} is too extreme to compute; check its scale, shear and points")
    as_pillow = as_pillow or (taps == 4 and displacement is None)
    rim, sharpness = (_CUT, _PILLOW_CUBIC) if as_pillow else (_ZERO if fill is None else _FADE, _TORCH_CUBIC)
    is_held = taps == 1 and dtype == UINT8 and all(type(value) is int for value in values)
    rounding = b"" if is_held else quantize(dtype, _ROUND)
    fills = values if len(values) > 1 else values * image.channels
    step = Warp(name, height, width, centred, taps, sharpness, rim, fills, rounding, dtype, displacement)
    return image.moved(step, height, width)


@functional
def affine(
    inpt: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
    *,
    device: Any = None,
) -> Any:
    """Shear, rotate and scale the image about a point, and then shift it. The result keeps its size.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        angle: the clockwise rotation, in degrees.
        translate: the shift along (x, y), in pixels.
        scale: the factor by which the image grows.
        shear: the angle along x, or the angles along (x, y), in degrees.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        fill: the value of new pixels: a number, or one for each channel.
        center: the (x, y) to turn about, in pixels. By default it is the middle.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    matrix = inverse_affine(inpt.height, inpt.width, angle, translate, scale, shear, center)
    return record_warp(inpt, "affine warp", matrix, (inpt.height, inpt.width), interpolation, fill)


@functional
def rotate(
    inpt: Any,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
    *,
    device: Any = None,
) -> Any:
    """Rotate the image.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        angle: the counter-clockwise rotation, in degrees.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        expand: whether the result grows to hold the whole image. This assumes a turn about the middle.
        center: the (x, y) to turn about, in pixels. By default it is the middle.
        fill: the value of new pixels: a number, or one for each channel.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    matrix, height, width = inverse_rotation(inpt.height, inpt.width, angle, expand, center)
    if center is None and holds(angle % 90 == 0) and (expand or holds((height == width) | (angle % 180 == 0))):
        taps_for(interpolation)
        if holds(angle % 360 == 180):
            return vertical_flip(horizontal_flip(inpt))
        matrix, interpolation = tuple(round(same_in_all_rows(entry)) for entry in matrix), "nearest"
    return record_warp(inpt, "rotation", matrix, (height, width), interpolation, fill)


@functional
def perspective(
    inpt: Any,
    startpoints: Sequence[Sequence[int]] | None,
    endpoints: Sequence[Sequence[int]] | None,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    fill: Fill = None,
    coefficients: Sequence[float] | None = None,
    *,
    device: Any = None,
) -> Any:
    """Warp the image so that four points move to four others.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        startpoints: four (x, y) points of the input.
        endpoints: where those points go.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        fill: the value of new pixels: a number, or one for each channel.
        coefficients: in place of the points, which are then None: the 8 coefficients of the map from the output to the
            input.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    matrix = inverse_perspective(startpoints, endpoints, coefficients)
    return record_warp(inpt, "perspective warp", matrix, (inpt.height, inpt.width), interpolation, fill)


@functional
def elastic(
    inpt: Any,
    displacement: Any,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    fill: Fill = None,
    *,
    device: Any = None,
) -> Any:
    """Move each pixel by its own displacement.

    Args:
        inpt: an image, a stack of images, a video, a mask, boxes or keypoints.
        displacement: an array of shape (1, H, W, 2), with x first. Each output pixel is read from its own place plus
            this, in units of half the width and half the height.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        fill: the value of new pixels: a number, or one for each channel.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    size = (inpt.height, inpt.width)
    if type(displacement) is not Pending:
        if tuple(getattr(displacement, "shape", (1, *size, 2))) != (1, *size, 2):
            raise ValueError(f"displacement must have shape {(1, *size, 2)}, got {tuple(displacement.shape)}")
        displacement = as_operand(displacement, inpt, (1, *size, 2), "HWC", "displacement")
    elif ever((displacement.height != size[0]) | (displacement.width != size[1])) or displacement.channels != 2:
        raise ValueError(f"the displacement is for {displacement.height}x{displacement.width} pixels, not for {size}")
    operand = Operand(displacement.source, displacement.steps)
    return record_warp(inpt, "elastic warp", IDENTITY, size, interpolation, fill, operand)
