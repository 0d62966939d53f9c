"""Converting, clamping and filtering boxes and keypoints.

Each takes the tv_tensor, or a bare array and its metadata.
"""

from typing import Any

import numpy as np

from ...._base._finite import finite_arguments
from ...._record._columns import as_plain_arrays
from ...._record._host_targets import ON_HOST, HostBoxes, HostPoints, from_host, to_host
from ...._record._pending import Kind, kind_of, plain_array
from ....interop._gpu import HOST
from ....tv_tensors import BoundingBoxes, BoundingBoxFormat, KeyPoints
from ....tv_tensors._targets import COLUMNS, checked_clamping, parse_format
from ....tv_tensors._wrappers import with_metadata
from . import _box_formats as formats
from ._gradients import on_targets

Format = BoundingBoxFormat | str | None


def to_host_as(inpt: Any, cls: type, **metadata: Any) -> Any:
    """`to_host` of a `cls`, or of a bare array that the `metadata` makes one."""
    names = " and ".join(name for name in metadata if name != "clamping_mode")
    given = [value is not None for name, value in metadata.items() if name != "clamping_mode"]
    if isinstance(inpt, cls):
        if any(given):
            raise ValueError(f"{cls.__name__} know their own {names}; leave those out")
        return to_host(inpt)
    if kind_of(inpt) is not Kind.ARRAY:
        raise TypeError(f"expected {cls.__name__} or an array, got {type(inpt).__name__}")
    if not all(given):
        raise ValueError(f"a bare array needs {names}; or wrap it in tv_tensors.{cls.__name__}")
    defaults = {"canvas_size": (1, 1), "clamping_mode": None}
    return to_host(
        with_metadata(inpt, cls, defaults | {name.removeprefix("old_"): value for name, value in metadata.items()})
    )


def from_host_like(result: Any, inpt: Any) -> Any:
    """The host's boxes or keypoints `result`, in the framework, device and class of `inpt`."""
    if type(inpt) in ON_HOST:
        return result
    return plain_array(from_host(result)) if kind_of(inpt) is Kind.ARRAY else from_host(result)


@on_targets
def convert_bounding_box_format(
    inpt: Any, old_format: Format = None, new_format: Format = None, inplace: bool = False
) -> Any:
    """Convert boxes to another format. Both formats must be rotated, or both upright.

    Args:
        inpt: a `BoundingBoxes`, or a plain array of boxes.
        old_format: the `BoundingBoxFormat` of a plain array. `BoundingBoxes` know their own.
        new_format: the result's format.
        inplace: whether to overwrite the input, if it is a writable array on the host.
    """
    if new_format is None:
        raise TypeError("convert_bounding_box_format needs new_format")
    boxes, new_format = to_host_as(inpt, BoundingBoxes, old_format=old_format), parse_format(new_format)
    if boxes.format is new_format:
        return inpt
    values, destination = formats.converted(boxes.data, boxes.format, new_format), boxes.destination
    is_writable = destination.device == HOST and not destination.framework.immutable and boxes.data.flags.writeable
    if inplace and is_writable and type(inpt) not in ON_HOST and values.shape == boxes.data.shape:
        boxes.data[...] = values
        destination.framework.note_write(plain_array(inpt))
        return (
            inpt
            if kind_of(inpt) is Kind.ARRAY
            else with_metadata(plain_array(inpt), type(inpt), {**vars(inpt), "format": new_format})
        )
    return from_host_like(boxes.but(values, format=new_format), inpt)


@on_targets
def clamp_bounding_boxes(
    inpt: Any, format: Format = None, canvas_size: tuple[int, int] | None = None, clamping_mode: str | None = "auto"
) -> Any:
    """Move the edges of boxes so that they lie inside the image.

    Args:
        inpt: a `BoundingBoxes`, or a plain array of boxes.
        format: the `BoundingBoxFormat` of a plain array. `BoundingBoxes` know their own.
        canvas_size: the image's (height, width), for a plain array. `BoundingBoxes` and `KeyPoints` know their own.
        clamping_mode: "soft", "hard" or None, as in `tv_tensors.BoundingBoxes`. "auto" uses the boxes' own mode.
    """
    if clamping_mode != "auto":
        checked_clamping(clamping_mode)
    elif kind_of(inpt) is Kind.ARRAY:
        raise ValueError("a bare array needs format, canvas_size and clamping_mode")
    boxes = to_host_as(inpt, BoundingBoxes, format=format, canvas_size=canvas_size)
    mode = boxes.clamping_mode if clamping_mode == "auto" else clamping_mode
    return from_host_like(
        boxes.but(formats.clamped(boxes.data, boxes.format, boxes.canvas_size, mode, boxes.owners).copy()), inpt
    )


@on_targets
def clamp_keypoints(inpt: Any, canvas_size: tuple[int, int] | None = None) -> Any:
    """Move keypoints that lie outside the image to its nearest pixel.

    Args:
        inpt: a `KeyPoints`, or a plain array of shape (..., 2).
        canvas_size: the image's (height, width), for a plain array. `BoundingBoxes` and `KeyPoints` know their own.
    """
    points = to_host_as(inpt, KeyPoints, canvas_size=canvas_size)
    return from_host_like(
        points.but(points.data.clip(0, points.per_row(*points.canvas_size[::-1]) - 1).astype(points.data.dtype)), inpt
    )


def valid_boxes(boxes: HostBoxes, min_size: float, min_area: float) -> np.ndarray:
    """For each box, whether it is large enough and wholly on the canvas."""
    height, width = boxes.canvas_size
    if COLUMNS[boxes.format] == 4:
        ends = formats.converted(boxes.data, boxes.format, formats.XYXY)
        across, down = (ends[:, 2:] - formats.as_floats(ends[:, :2])).T
    else:
        ends = formats.converted(boxes.data, boxes.format, formats.XYXYXYXY)
        across, down = formats.to_centred(boxes.data, boxes.format)[:, 2:4].T
    inside = ((ends >= 0) & (ends <= boxes.per_row(*(width, height) * (ends.shape[1] // 2)))).all(1)
    return inside & (across >= min_size) & (down >= min_size) & (across * down >= min_area)


def valid_points(points: HostPoints) -> np.ndarray:
    """For each entry of the first dimension, whether all its points are on the canvas."""
    inside = (points.data >= 0) & (points.data < points.per_row(*points.canvas_size[::-1]))
    return np.asarray(inside.all(tuple(range(1, inside.ndim))))


@on_targets
@finite_arguments
def sanitize_bounding_boxes(
    bounding_boxes: Any,
    format: Format = None,
    canvas_size: tuple[int, int] | None = None,
    min_size: float = 1.0,
    min_area: float = 1.0,
) -> tuple[Any, Any]:
    """Return the boxes that are large enough and wholly inside the image, and a boolean array that marks them.

    Args:
        bounding_boxes: a `BoundingBoxes`, or a plain array of boxes.
        format: the `BoundingBoxFormat` of a plain array. `BoundingBoxes` know their own.
        canvas_size: the image's (height, width), for a plain array. `BoundingBoxes` and `KeyPoints` know their own.
        min_size: the least width and height of a box that is kept, in pixels.
        min_area: the least area of a box that is kept, in pixels.
    """
    boxes = to_host_as(bounding_boxes, BoundingBoxes, format=format, canvas_size=canvas_size)
    keep = valid_boxes(boxes, min_size, min_area)
    return from_host_like(boxes.but(boxes.data[keep]), bounding_boxes), boxes.destination.array(keep)


@on_targets
def sanitize_keypoints(key_points: Any, canvas_size: tuple[int, int] | None = None) -> tuple[Any, Any]:
    """Return the keypoints or groups that are wholly inside the image, and a boolean array that marks them.

    Args:
        key_points: a `KeyPoints`, or a plain array of shape (..., 2).
        canvas_size: the image's (height, width), for a plain array. `BoundingBoxes` and `KeyPoints` know their own.
    """
    points = to_host_as(key_points, KeyPoints, canvas_size=canvas_size)
    keep = valid_points(points)
    return from_host_like(points.but(points.data[keep]), key_points), points.destination.array(keep)


def _per_column(boxes: HostBoxes, format: BoundingBoxFormat) -> np.ndarray:
    if COLUMNS[format] == 5:
        raise ValueError(f"{format.name} cannot be normalized, since that would skew its angle; convert to XYXYXYXY")
    return boxes.per_row(*boxes.canvas_size[::-1] * (COLUMNS[format] // 2))


@on_targets
def normalize_bounding_boxes(inpt: Any, format: Format = None) -> Any:
    """Return boxes as a plain float array of fractions of the image's width and height.

    Args:
        inpt: a `BoundingBoxes`.
        format: the result's `BoundingBoxFormat`. By default the boxes keep their own.
    """
    if not isinstance(inpt, BoundingBoxes):
        raise TypeError(f"expected BoundingBoxes, got {type(inpt).__name__}")
    boxes = to_host(inpt)
    format = boxes.format if format is None else parse_format(format)
    values = formats.converted(formats.as_floats(boxes.data), boxes.format, format)
    return as_plain_arrays(boxes, (values / _per_column(boxes, format)).astype(values.dtype))


@on_targets
def denormalize_bounding_boxes(inpt: Any, format: BoundingBoxFormat | str, canvas_size: tuple[int, int]) -> Any:
    """Turn fractions of an image's width and height into `BoundingBoxes` in pixels.

    Args:
        inpt: a plain array of boxes.
        format: their `BoundingBoxFormat`.
        canvas_size: the image's (height, width).
    """
    boxes = to_host_as(inpt, BoundingBoxes, format=format, canvas_size=canvas_size)
    values = formats.as_floats(boxes.data)
    values *= _per_column(boxes, boxes.format)
    return BoundingBoxes(boxes.destination.array(values), format=format, canvas_size=canvas_size)
