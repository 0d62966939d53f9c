"""What each geometric functional does to boxes and keypoints. The arguments that concern only pixels are ignored."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...._base._errors import UnsuitableInput
from ...._record._extents import check_sides
from ...._record._host_targets import HostBoxes, HostPoints, host_array, per_row, side_by_side, take_entries
from ...._record._pending import Form, Pending
from ...._record._rules import always, as_int, is_column, require_single_row
from ...._run._compute import computed
from ....interop._dtypes import FLOAT32, FLOAT64, as_dtype
from . import _box_formats as formats
from . import _geometry, _resize, _values, _warp
from ._arguments import parse_padding, parse_size
from ._box_formats import CXCYWH, CXCYWHR, XYWH, XYXY, XYXYXYXY, as_floats
from ._dispatch import moves
from ._matrices import Matrix, inverse_affine, inverse_perspective, inverse_rotation
from ._rotated import clamp_corners, squared_up


def _is_rotated(target: Any) -> bool:
    return type(target) is HostBoxes and target.data.shape[-1] > 4


def _shifted(target: Any, x: float, y: float, canvas_size: tuple[int, int]) -> Any:
    """Moved by (x, y) onto a new canvas. Boxes are then clamped."""
    check_sides(*canvas_size)
    columns = target.data.shape[-1]
    places = columns if type(target) is HostPoints or target.format in (XYXY, XYXYXYXY) else 2
    shift = target.per_row(*[x, y] * (places // 2), *[0] * (columns - places))
    values = (target.data + (shift if target.data.dtype.kind in "iu" else shift.astype(target.data.dtype))).astype(
        target.data.dtype, copy=False
    )
    if type(target) is HostBoxes:
        values = formats.clamped(values, target.format, canvas_size, target.clamping_mode, target.owners)
    return target.but(values, canvas_size=canvas_size)


def _mapped(target: Any, move: Callable[[np.ndarray], np.ndarray], canvas_size: tuple[int, int]) -> Any:
    """`move` takes points of shape (..., 2). Boxes become the boxes around their moved corners, and are clamped."""
    data = target.data
    if type(target) is HostPoints:
        return target.but(
            move(data.astype(FLOAT64)).astype(as_floats(data).dtype).astype(data.dtype), canvas_size=canvas_size
        )
    corners, mode = move(formats.to_corners(data, target.format)), target.clamping_mode
    if _is_rotated(target):
        corners = squared_up(corners)
        corners = corners if mode is None else clamp_corners(corners, *canvas_size, mode == "hard")
    elif mode is not None:
        corners = corners.clip(0, per_row(canvas_size[::-1], target.owners, 3))
    return target.but(formats.from_corners(corners, target.format, data), canvas_size=canvas_size)


def _warped(target: Any, inverse: Matrix, canvas_size: tuple[int, int]) -> Any:
    """Moved by a warp, whose matrix `inverse` goes from its output to its input."""
    entries = side_by_side(inverse)
    try:
        matrix = np.linalg.inv(entries.reshape(*entries.shape[:-1], 3, 3))
    except np.linalg.LinAlgError:
        raise UnsuitableInput("this warp flattens the image, so boxes and keypoints cannot follow it") from None
    if target.owners is not None and type(target) is HostPoints and target.data.ndim != 3:
        require_single_row()  # A product of another shape may be rounded in another way.
    if matrix.ndim == 3:
        matrix = matrix.take(target.owners, 0)

    def move(points: np.ndarray) -> np.ndarray:
        places = points @ matrix[..., :2].swapaxes(-1, -2) + matrix[..., None, :, 2]
        return (places[..., :2] / places[..., 2:]).reshape(points.shape)

    return _mapped(target, move, canvas_size)


def _flipped(target: Any, axis: int) -> Any:
    """`axis` is 0 for x. Keypoints are taken for pixels and boxes for their edges, as in torchvision."""
    data, extent = target.data, target.canvas_size[1 - axis]
    values = data.astype(np.int64) if data.dtype.kind in "iu" else as_floats(data)
    extent, at = target.per_row(extent).astype(values.dtype) if is_column(extent) else extent, slice(axis, axis + 1)
    if type(target) is HostPoints:
        values[..., at] = extent - 1 - values[..., at]
    elif target.format is XYXY:
        values[..., axis::2] = (extent - values[..., axis::2])[..., ::-1]
    elif target.format in (XYWH, CXCYWH):
        values[..., at] = extent - (values[..., at] + (values[..., axis + 2, None] if target.format is XYWH else 0))
    elif target.format is XYXYXYXY:
        values[..., axis::2] = extent - values[..., axis::2]
        values = values[..., [2, 3, 0, 1, 6, 7, 4, 5]]
    else:
        rows = formats.to_centred(values, target.format)
        rows[:, axis], rows[:, 4] = extent - rows[:, axis], 180 * axis - rows[:, 4]
        values = formats.from_centred(rows, target.format, values)
    return target.but(values.astype(data.dtype, copy=False))


@moves(_geometry.horizontal_flip)
def _horizontal_flip(target: Any, flip_index: Any = None) -> Any:
    flipped = _flipped(target, 0)
    if flip_index is None or type(target) is not HostPoints:
        return flipped
    if target.data.ndim == 2:
        require_single_row()  # With no axis for objects, a group's array has all its samples' points in one run.
    if target.data.shape[-2:-1] != (len(flip_index),) and target.data.size:
        raise ValueError(f"flip_index is for {len(flip_index)} keypoints on each object, got shape {target.data.shape}")
    return take_entries(flipped, flip_index, -2) if target.data.size else flipped


@moves(_geometry.vertical_flip)
def _vertical_flip(target: Any) -> Any:
    return _flipped(target, 1)


@moves(_geometry.crop)
def _crop(target: Any, top: int, left: int, height: int, width: int) -> Any:
    return _shifted(target, -left, -top, (as_int(height), as_int(width)))


@moves(_geometry.center_crop)
def _center_crop(target: Any, output_size: Any) -> Any:
    (height, width), (rows, columns) = target.canvas_size, parse_size(output_size, "output_size")
    return _crop(target, _geometry.centred(height - rows), _geometry.centred(width - columns), rows, columns)


@moves(_geometry.pad)
def _pad(target: Any, padding: Any, fill: Any = None, padding_mode: str = "constant") -> Any:
    if padding_mode != "constant":
        raise ValueError(
            f"padding_mode={padding_mode!r} would repeat objects but not their boxes or keypoints; use 'constant'"
        )
    (left, top, right, bottom), (height, width) = parse_padding(padding), target.canvas_size
    return _shifted(target, left, top, (top + height + bottom, left + width + right))


@moves(_resize.resize)
def _resize_to(
    target: Any, size: Any, interpolation: Any = None, max_size: int | None = None, antialias: Any = None
) -> Any:
    (height, width), data = target.canvas_size, target.data
    canvas_size = _resize.resized_size(height, width, _resize.sides_of(size, max_size), max_size)
    if always(canvas_size[0] == height) and always(canvas_size[1] == width):
        return target
    factors = [canvas_size[1] / width, canvas_size[0] / height]
    if _is_rotated(target):
        return _mapped(target, lambda points: points * factors, canvas_size)
    values = as_floats(data)
    values *= target.per_row(*factors * (data.shape[-1] // 2)).astype(values.dtype)
    return target.but(values.astype(data.dtype, copy=False), canvas_size=canvas_size)


@moves(_resize.resized_crop)
def _resized_crop(target: Any, top: int, left: int, height: int, width: int, size: Any, *_: Any, **__: Any) -> Any:
    return _resize_to(_crop(target, top, left, height, width), size)


@moves(_warp.affine)
def _affine(
    target: Any,
    angle: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any = None,
    fill: Any = None,
    center: Any = None,
) -> Any:
    height, width = target.canvas_size
    return _warped(target, inverse_affine(height, width, angle, translate, scale, shear, center), (height, width))


@moves(_warp.rotate)
def _rotate(
    target: Any, angle: Any, interpolation: Any = None, expand: bool = False, center: Any = None, fill: Any = None
) -> Any:
    matrix, height, width = inverse_rotation(target.canvas_size[0], target.canvas_size[1], angle, expand, center)
    return _warped(target, matrix, (height, width))


@moves(_warp.perspective)
def _perspective(
    target: Any, startpoints: Any, endpoints: Any, interpolation: Any = None, fill: Any = None, coefficients: Any = None
) -> Any:
    return _warped(target, inverse_perspective(startpoints, endpoints, coefficients), target.canvas_size)


@moves(_warp.elastic)
def _elastic(target: Any, displacement: Any, interpolation: Any = None, fill: Any = None) -> Any:
    """A point goes to a pixel, and then back along the displacement there, which is right as far as the field is
    smooth.
    """
    require_single_row()
    (height, width), data = target.canvas_size, target.data
    if data.dtype.kind in "iu" and getattr(target, "format", None) is CXCYWH:  # torchvision goes through integer XYXY.
        ends = _elastic(target.but(formats.converted(data, CXCYWH, XYXY), format=XYXY), displacement)
        return target.but(formats.converted(ends.data, XYXY, CXCYWH))
    if type(displacement) is Pending:
        displacement = computed(displacement.but(form=Form(on_host=True))).source.array[None]  # type: ignore[attr-defined]
    if not hasattr(displacement, "shape"):
        raise TypeError(f"displacement must be an array, got {type(displacement).__name__}")
    if tuple(displacement.shape) != (1, height, width, 2):
        raise ValueError(f"displacement must have shape {(1, height, width, 2)}, got {tuple(displacement.shape)}")
    field = host_array(displacement)[0]

    def move(points: np.ndarray) -> np.ndarray:
        whole = np.nan_to_num(np.trunc(points) if type(target) is HostPoints else np.ceil(points))
        pixels = whole.clip(0, (width - 1, height - 1)).astype(int)
        return pixels - field[pixels[..., 1], pixels[..., 0]].astype(FLOAT64) * (width / 2, height / 2)

    if not _is_rotated(target):
        return _mapped(target, move, (height, width))
    rows = formats.to_centred(data, target.format)
    rows[:, :2] = move(rows[:, :2].astype(FLOAT32))
    return target.but(
        formats.from_centred(formats.clamped(rows, CXCYWHR, (height, width), target.clamping_mode), target.format, data)
    )


@moves(_values.to_dtype)
def _to_dtype(target: Any, dtype: Any = FLOAT32, scale: bool = False) -> Any:
    return target.but(target.data.astype(as_dtype(dtype)))
