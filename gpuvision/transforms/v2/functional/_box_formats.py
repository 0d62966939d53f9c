"""Converting and clamping the numbers of boxes, as NumPy arrays."""

import numpy as np

from ...._record._host_targets import per_row
from ....interop._dtypes import FLOAT32, FLOAT64
from ....tv_tensors import BoundingBoxFormat
from ....tv_tensors._targets import COLUMNS
from ._rotated import clamp_corners, corners_around, side_and_angle

XYXY, XYWH, CXCYWH, XYWHR, CXCYWHR, XYXYXYXY = BoundingBoxFormat


def as_floats(values: np.ndarray) -> np.ndarray:
    """A copy in the type that torchvision would compute in, so that integers are truncated alike."""
    return values.astype(FLOAT64 if values.dtype == FLOAT64 else FLOAT32)


def to_ends(values: np.ndarray, format: BoundingBoxFormat) -> np.ndarray:
    """Upright boxes as XYXY floats."""
    ends = as_floats(values)
    if format is CXCYWH:
        ends[..., :2] -= ends[..., 2:] / 2
    if format is not XYXY:
        ends[..., 2:] += ends[..., :2]
    return ends


def from_ends(ends: np.ndarray, format: BoundingBoxFormat, dtype: np.dtype) -> np.ndarray:
    """XYXY floats in another upright format. It may overwrite `ends`."""
    if format is not XYXY:
        ends[..., 2:] -= ends[..., :2]
    if format is CXCYWH:
        ends[..., :2] += ends[..., 2:] / 2
    return ends.astype(dtype, copy=False)


def to_centred(values: np.ndarray, format: BoundingBoxFormat) -> np.ndarray:
    """Rotated boxes as (N, 5) CXCYWHR."""
    rows = values.reshape(-1, COLUMNS[format]).astype(FLOAT64)
    if format is XYXYXYXY:
        corners = rows.reshape(-1, 4, 2)
        (width, radians), (height, _) = (side_and_angle(corners[:, k + 1] - corners[:, k]) for k in (0, 1))
        rows = np.column_stack([corners[:, 0], width, height, np.degrees(radians)])
    if format is not CXCYWHR:
        rows[:, :2] = corners_around(rows[:, :2], rows[:, 2:4], np.radians(rows[:, 4]))[:, 2]
    return rows


def from_centred(rows: np.ndarray, format: BoundingBoxFormat, like: np.ndarray) -> np.ndarray:
    if format is not CXCYWHR:
        corners = corners_around(rows[:, :2], rows[:, 2:4], np.radians(rows[:, 4]))
        rows = corners if format is XYXYXYXY else np.column_stack([corners[:, 0], rows[:, 2:]])
    return rows.reshape(*like.shape[:-1], COLUMNS[format]).astype(like.dtype)


def to_corners(values: np.ndarray, format: BoundingBoxFormat) -> np.ndarray:
    """Any boxes as (N, 4, 2)."""
    if COLUMNS[format] == 4:
        return to_ends(values, format).reshape(-1, 4)[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2).astype(FLOAT64)
    floats = values.astype(FLOAT64)
    return (floats if format is XYXYXYXY else from_centred(to_centred(values, format), XYXYXYXY, floats)).reshape(
        -1, 4, 2
    )


def from_corners(corners: np.ndarray, format: BoundingBoxFormat, like: np.ndarray) -> np.ndarray:
    """(N, 4, 2) corners as boxes of the shape and dtype of `like`. An upright box is the smallest around them."""
    if COLUMNS[format] == 4:
        ends = np.concatenate([corners.min(1), corners.max(1)], -1).reshape(like.shape)
        return from_ends(ends.astype(FLOAT64 if like.dtype == FLOAT64 else FLOAT32), format, like.dtype)
    if format is XYXYXYXY:
        return corners.reshape(like.shape).astype(like.dtype)
    return from_centred(to_centred(corners, XYXYXYXY), format, like)


def converted(values: np.ndarray, old: BoundingBoxFormat, new: BoundingBoxFormat) -> np.ndarray:
    if old is new:
        return values
    if (COLUMNS[old] == 4) != (COLUMNS[new] == 4):
        raise ValueError(f"cannot convert {old.name} to {new.name}: one is rotated and the other is not")
    if COLUMNS[old] > 4:
        return from_centred(to_centred(values, old), new, values)
    if values.dtype.kind not in "iu":
        return from_ends(to_ends(values, old), new, values.dtype)
    # Integers: ends are truncated, and centres rounded down.
    return np.floor(from_ends(np.trunc(to_ends(values.astype(FLOAT64), old)), new, FLOAT64)).astype(values.dtype)


def clamped(
    values: np.ndarray,
    format: BoundingBoxFormat,
    canvas_size: tuple[int, int],
    mode: str | None,
    owners: np.ndarray | None = None,
) -> np.ndarray:
    height, width = canvas_size
    if mode is None:
        return values
    if values.shape[-1] > 4:
        return from_corners(clamp_corners(to_corners(values, format), height, width, mode == "hard"), format, values)
    ends = to_ends(values, format)
    np.minimum(
        np.maximum(ends, 0, out=ends), per_row((width, height, width, height), owners).astype(ends.dtype), out=ends
    )
    return from_ends(ends, format, values.dtype)
