"""Converting, measuring and filtering boxes, in the caller's own framework, so that it can differentiate them."""

import math
from collections.abc import Sequence
from typing import Any

from .._base._finite import check_finite
from ._arrays import library_of, on_its_gpu
from ._primitive import expect_shape

UPRIGHT, ROTATED = ("xyxy", "xywh", "cxcywh"), ("cxcywhr", "xywhr", "xyxyxyxy")


def parse_fmt(fmt: Any, allowed: Sequence[str] = UPRIGHT + ROTATED) -> str:
    name = (fmt if isinstance(fmt, str) else str(getattr(fmt, "value", fmt))).lower()
    if name not in allowed:
        raise ValueError(f"the format must be one of {', '.join(allowed)}, got {fmt!r}")
    return name


def columns_of(boxes: Any, fmt: str = "xyxy", name: str = "boxes") -> list[Any]:
    count = 4 if fmt in UPRIGHT else 8 if fmt == "xyxyxyxy" else 5
    expect_shape(name, tuple(boxes.shape), (*boxes.shape[:-1], count))
    return [boxes[..., k] for k in range(count)]


def to_ends(columns: Sequence[Any], fmt: str) -> list[Any]:
    x, y, width, height = columns
    if fmt == "cxcywh":
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return [x, y, x + width, y + height] if fmt == "xywh" else list(columns)


def from_ends(ends: Sequence[Any], fmt: str) -> list[Any]:
    left, top, right, bottom = ends
    if fmt == "cxcywh":
        return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    return [left, top, right - left, bottom - top] if fmt == "xywh" else list(ends)


def _turned(xp: Any, columns: Sequence[Any], old: str, new: str) -> list[Any]:
    if old == "xyxyxyxy":
        x, y, x2, y2, x3, y3 = columns[:6]
        width, height = xp.sqrt((x2 - x) ** 2 + (y2 - y) ** 2), xp.sqrt((x3 - x2) ** 2 + (y3 - y2) ** 2)
        angle = xp.arctan2(y - y2, x2 - x) * (180 / math.pi)
    else:
        x, y, width, height, angle = columns
    cosine, sine = xp.cos(angle * (math.pi / 180)), xp.sin(angle * (math.pi / 180))
    ux, uy, vx, vy = width * cosine, -width * sine, height * sine, height * cosine
    if "cxcywhr" in (old, new):
        half = 0.5 if new == "cxcywhr" else -0.5
        x, y = x + (ux + vx) * half, y + (uy + vy) * half
    if new == "xyxyxyxy":
        return [x, y, x + ux, y + uy, x + ux + vx, y + uy + vy, x + vx, y + vy]
    return [x, y, width, height, angle]


@on_its_gpu
def box_convert(boxes: Any, in_fmt: str, out_fmt: str) -> Any:
    """Convert boxes from one format to another. Both must be rotated, or both upright.

    Angles are in degrees, counter-clockwise. Integers give float32 to and from "cxcywh", and are rounded in the rotated
    formats.

    Args:
        boxes: an array with a box in each row.
        in_fmt: "xyxy", "xywh" or "cxcywh"; or the rotated "xywhr", "cxcywhr" or "xyxyxyxy".
        out_fmt: the result's format.
    """
    (xp, boxes), old, new = library_of(boxes), parse_fmt(in_fmt), parse_fmt(out_fmt)
    if (old in UPRIGHT) != (new in UPRIGHT):
        raise NotImplementedError(f"cannot convert {old} to {new}: one is rotated and the other is not")
    if old == new:
        return xp.copy(boxes)
    stays = xp.is_float(boxes) or (old in UPRIGHT and "cxcywh" not in (old, new))
    columns = columns_of(boxes if stays else xp.cast(boxes, "float32"), old)
    if old in UPRIGHT:
        return xp.stack(from_ends(to_ends(columns, old), new), -1)
    result = xp.stack(_turned(xp, columns, old, new), -1)
    return result if stays else xp.cast_like(xp.round(result), boxes)


@on_its_gpu
def box_area(boxes: Any, fmt: str = "xyxy") -> Any:
    """Return the area of each box. Types narrower than 32 bits are widened, so that it does not overflow.

    Args:
        boxes: an array of shape (..., 4).
        fmt: "xyxy", "xywh" or "cxcywh".
    """
    (xp, boxes), fmt = library_of(boxes), parse_fmt(fmt, UPRIGHT)
    wide = (
        xp.reals(boxes)[0] if xp.is_float(boxes) else boxes if xp.dtype(boxes) == "int64" else xp.cast(boxes, "int32")
    )
    x, y, width, height = columns_of(wide)
    return (width - x) * (height - y) if fmt == "xyxy" else width * height


@on_its_gpu
def clip_boxes_to_image(boxes: Any, size: tuple[int, int]) -> Any:
    """Move the edges of boxes so that they lie inside an image.

    Args:
        boxes: an (N, 4) array of XYXY boxes.
        size: the image's (height, width).
    """
    xp, boxes = library_of(boxes)
    check_finite("size", size)
    return xp.stack([xp.clip(column, 0, size[1 - k % 2]) for k, column in enumerate(columns_of(boxes))], -1)


@on_its_gpu
def remove_small_boxes(boxes: Any, min_size: float) -> Any:
    """Return the indices of the boxes that are large enough.

    Args:
        boxes: an (N, 4) array of XYXY boxes.
        min_size: the least width and height.
    """
    xp, boxes = library_of(boxes)
    check_finite("min_size", min_size)
    expect_shape("boxes", tuple(boxes.shape), ("N", 4))
    left, top, right, bottom = columns_of(boxes if xp.is_float(boxes) else xp.cast(boxes, "float32"))
    return xp.nonzero((right - left >= min_size) & (bottom - top >= min_size))


@on_its_gpu
def masks_to_boxes(masks: Any) -> Any:
    """Return the first and last column and row of each mask, as float32 XYXY boxes. A blank mask gives zeros.

    Args:
        masks: an array of shape (N, H, W).
    """
    xp, masks = library_of(masks)
    expect_shape("masks", tuple(masks.shape), ("N", "H", "W"))
    filled, ends = xp.cast(masks, "bool"), []
    if 0 in masks.shape[1:]:
        return xp.cast(xp.stack([xp.any(xp.any(filled, 2), 1)] * 4, -1), "float32")
    for axis in (1, 2):
        used = xp.any(filled, axis)
        places = xp.cast(xp.positions(used, 1), "float32")
        last = xp.amax(xp.cast(used, "float32") * places, 1)
        ends += [last - xp.amax(xp.cast(used, "float32") * (last[:, None] - places), 1), last]
    return xp.stack([ends[0], ends[2], ends[1], ends[3]], -1) + 0
