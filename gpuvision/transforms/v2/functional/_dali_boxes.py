"""DALI's operators on boxes whose coordinates are shares of the image, from 0 to 1."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._base._errors import depth_of_caller
from ...._base._finite import finite_arguments
from ...._base._random import Stream, derive, rng
from ...._record._host_targets import Destination, host_array, take_entries
from ....interop._dtypes import FLOAT32
from ....interop._eager import eager
from ._box_formats import as_floats

# DALI searches for ever if no window fits. This limit still finds one that only 1 attempt in 1,000 would.
_MOST_ATTEMPTS = 20_000


def relative_boxes(boxes: Any) -> np.ndarray:
    values = as_floats(host_array(boxes))
    if values.size and (values.ndim != 2 or values.shape[1] != 4):
        raise ValueError(f"boxes must have shape (N, 4), got {values.shape}")
    if not (abs(values - 0.5) <= 0.6).all():
        raise ValueError(
            f"boxes must be shares of the image, from 0 to 1, got up to {values.max()}; divide by its width and height"
        )
    return values.reshape(-1, 4)


def like(values: np.ndarray, given: Any) -> Any:
    return Destination.of(given).array(values) if hasattr(given, "shape") else values


@eager
def bb_flip(bboxes: Any, *, horizontal: int = 1, vertical: int = 0, ltrb: bool = False) -> Any:
    """Mirror boxes whose coordinates run from 0 to 1, as DALI's operator does.

    Args:
        bboxes: an (N, 4) array.
        horizontal: whether to swap left and right.
        vertical: whether to swap top and bottom.
        ltrb: whether the columns are left, top, right and bottom. Otherwise they are x, y, width and height.
    """
    values = relative_boxes(bboxes)
    for axis in (axis for axis, wanted in enumerate((horizontal, vertical)) if wanted):
        if ltrb:
            values[:, [axis + 2, axis]] = 1 - values[:, axis::2]
        else:
            values[:, axis] = 1 - (values[:, axis] + values[:, axis + 2])
    return like(values, bboxes)


def kept_by_window(ends: np.ndarray, window: np.ndarray, prune_threshold: float | None = None) -> np.ndarray:
    """Which boxes have their centre in the window, or else at least that share of their area."""
    if prune_threshold is None:
        centres = (ends[:, :2] + ends[:, 2:]) / 2
        return ((centres >= window[:2]) & (centres < window[2:])).all(1)
    shared = _shared_area(ends, window)
    return (shared > 0) & (shared >= prune_threshold * _area(ends))


def seen_from(ends: np.ndarray, window: np.ndarray) -> np.ndarray:
    return ((ends - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)).clip(0, 1).astype(ends.dtype)


def _area(ends: np.ndarray) -> np.ndarray:
    return (ends[..., 2:] - ends[..., :2]).prod(-1)


def _shared_area(ends: np.ndarray, window: np.ndarray) -> np.ndarray:
    return (np.minimum(ends[:, 2:], window[2:]) - np.maximum(ends[:, :2], window[:2])).clip(0).prod(-1)


def _width_first(shape: Any, layout: str, name: str) -> np.ndarray | None:
    if shape is None:
        return None
    sides = host_array(shape).astype(float)
    if layout not in ("WH", "HW") or sides.shape != (2,) or not (sides > 0).all():
        raise ValueError(
            f"{name} must be two positive numbers, in a shape_layout of 'WH' or 'HW'; got {shape} and {layout!r}"
        )
    return sides if layout == "WH" else sides[::-1]


def _draw_window(stream: Stream, scaling: Any, aspect_ratio: Any, crop: Any, image: Any) -> tuple[Any, Any, np.ndarray]:
    """The anchor and shape to report, and the window's relative ends."""
    if crop is not None:
        anchor = np.array(
            [stream.integers(min(spare, 0), max(spare, 0) + 1) for spare in map(int, image - crop)], float
        )
        return anchor, crop, np.r_[anchor / image, (anchor + crop) / image]
    unit = np.ones(2) if image is None else image
    shape = np.array([stream.uniform(*scaling), stream.uniform(*scaling)]) * unit
    ratio = min(max(shape[0] / max(shape[1], 1e-12), aspect_ratio[0]), aspect_ratio[1])
    shape = shape.max() * np.array([min(ratio, 1), min(1 / ratio, 1)]) / unit
    anchor = (1 - shape) * (stream.chance(), stream.chance())
    return anchor, shape, np.r_[anchor, anchor + shape]


@eager
@finite_arguments
def random_bbox_crop(
    boxes: Any,
    labels: Any = None,
    *,
    all_boxes_above_threshold: bool = True,
    allow_no_crop: bool = True,
    aspect_ratio: Sequence[float] | None = None,
    bbox_layout: str | None = None,
    bbox_prune_threshold: float | None = None,
    crop_shape: Sequence[int] | None = None,
    input_shape: Sequence[int] | None = None,
    ltrb: bool = True,
    num_attempts: int = 1,
    output_bbox_indices: bool = False,
    quiet: bool = False,
    scaling: Sequence[float] | None = None,
    seed: int = -1,
    shape_layout: str = "WH",
    threshold_type: str = "iou",
    thresholds: float | Sequence[float] = (0.0,),
    total_num_attempts: int = -1,
) -> tuple[Any, ...]:
    """Choose a random crop region that overlaps an image's boxes well enough, as DALI's operator does.

    Returns the region's (x, y) and its (width, height), the boxes that it keeps as fractions of it, their labels if you
    gave some, and their indices if you asked. The region is in pixels if `crop_shape` is given, and otherwise in
    fractions of the image.

    Args:
        boxes: an (N, 4) array, with coordinates from 0 to 1.
        labels: an array with a row for each box, or None.
        all_boxes_above_threshold: whether all the boxes must reach the threshold. Otherwise one is enough.
        allow_no_crop: whether keeping the whole image is one of the choices, beside the thresholds.
        aspect_ratio: a (low, high) range for the region's width divided by its height. The default is (1, 1).
        bbox_layout: the order of the columns, from x, y, X, Y, W and H. The default is "xyXY", or "xyWH" without
            `ltrb`.
        bbox_prune_threshold: keep a box if this share of its area is inside. By default its centre must be inside.
        crop_shape: a fixed size for the region, in place of `scaling` and `aspect_ratio`.
        input_shape: the image's size, which `crop_shape` needs.
        ltrb: whether the columns are left, top, right and bottom. Otherwise they are x, y, width and height.
        num_attempts: the number of regions to try before another threshold is chosen.
        output_bbox_indices: whether to return the indices of the kept boxes too.
        quiet: whether to leave out the warning of `total_num_attempts`.
        scaling: a (low, high) range for the region's sides, as fractions of the image's. The default is (1, 1).
        seed: a seed for this call, or -1 to use `gpuvision.rng()`.
        shape_layout: the order in `crop_shape` and `input_shape`. By default the width comes first.
        threshold_type: how overlap is measured: "iou", or "overlap" for the share of the box that is inside.
        thresholds: the required overlaps. Each round chooses one.
        total_num_attempts: after so many tries, the best region so far is taken, with a warning.
    """
    layout = bbox_layout or ("xyXY" if ltrb else "xyWH")
    crop, image = (
        _width_first(crop_shape, shape_layout, "crop_shape"),
        _width_first(input_shape, shape_layout, "input_shape"),
    )
    choices: list[float | None] = [*np.ravel(thresholds).tolist(), *([None] if allow_no_crop else [])]
    if sorted(layout) not in (sorted("xyXY"), sorted("xyWH")) or threshold_type not in ("iou", "overlap"):
        raise ValueError(
            f"bbox_layout orders xyXY or xyWH, and threshold_type is 'iou' or 'overlap'; got {layout!r} and "
            f"{threshold_type!r}"
        )
    if crop is not None and (image is None or scaling is not None or aspect_ratio is not None):
        raise ValueError("crop_shape needs input_shape, and takes the place of scaling and aspect_ratio")
    scaling, aspect_ratio = scaling or (1.0, 1.0), aspect_ratio or (1.0, 1.0)
    if not (
        0 <= scaling[0] <= scaling[1] > 0 and 0 < aspect_ratio[0] <= aspect_ratio[1] and num_attempts > 0 and choices
    ):
        raise ValueError(
            "scaling and aspect_ratio must be positive (low, high), "
            "and there must be at least one threshold and one attempt"
        )
    order = [layout.index(letter) for letter in ("xyWH" if "W" in layout else "xyXY")]
    ends, stream = relative_boxes(boxes)[:, order], rng() if seed < 0 else Stream(derive(0, seed))
    ends[:, 2:] += ends[:, :2] * ("W" in layout)

    best: Any = (-1.0,)
    for attempt in range(total_num_attempts if total_num_attempts > 0 else _MOST_ATTEMPTS):
        if attempt % num_attempts == 0 and (threshold := choices[stream.integers(len(choices))]) is None:
            best = (
                1,
                np.zeros(2),
                np.ones(2) if crop is None else image,
                np.r_[0.0, 0, 1, 1],
                np.ones(len(ends), bool),
            )
            break
        anchor, shape, window = _draw_window(stream, scaling, aspect_ratio, crop, image)
        shared, keep = _shared_area(ends, window), kept_by_window(ends, window, bbox_prune_threshold)
        metrics = shared / np.maximum(_area(ends) + (_area(window) - shared) * (threshold_type == "iou"), 1e-12)
        metric = math.inf if not len(ends) else metrics.min() if all_boxes_above_threshold else metrics.max()
        will_do = metric >= threshold and (keep.any() or not len(ends))
        if will_do or metric > best[0]:
            best = (metric, anchor, shape, window, keep)
        if will_do:
            break
    else:
        if total_num_attempts <= 0:
            raise ValueError(
                f"none of {_MOST_ATTEMPTS} crops overlapped the boxes enough; "
                "lower the thresholds, or set total_num_attempts"
            )
        if not quiet:
            warnings.warn(
                f"none of {total_num_attempts} crops overlapped the boxes enough, so the best is taken",
                stacklevel=depth_of_caller(),
            )

    _, anchor, shape, window, keep = best
    kept, indices = seen_from(ends[keep], window), np.flatnonzero(keep).astype(np.int32)
    kept[:, 2:] -= kept[:, :2] * ("W" in layout)
    results = [
        like(values, boxes) for values in (anchor.astype(FLOAT32), shape.astype(FLOAT32), kept[:, np.argsort(order)])
    ]
    if labels is not None:
        if len(labels) != len(ends):
            raise ValueError(f"got {len(labels)} labels for {len(ends)} boxes")
        results.append(take_entries(labels if hasattr(labels, "shape") else np.asarray(labels), indices.tolist()))
    return (*results, like(indices, boxes)) if output_bbox_indices else tuple(results)
