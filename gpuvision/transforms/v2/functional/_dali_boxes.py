"""DALI's operators on boxes whose coordinates are shares of the image, from 0 to 1."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._finite import finite_arguments
from ...._random import Stream, derive, rng
from ...._record._targets import Home, host_array, take
from ....interop._dtypes import FLOAT32
from ._box_formats import as_floats

# DALI searches for ever if no window can do. This is enough for one that a thousandth of all attempts would find.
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
    return Home.of(given).array(values) if hasattr(given, "shape") else values


def bb_flip(bboxes: Any, *, horizontal: int = 1, vertical: int = 0, ltrb: bool = False) -> Any:
    """Mirror (N, 4) boxes, which are x, y, width and height, or with `ltrb` left, top, right and bottom."""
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
    """Draw a window that overlaps one image's (N, 4) boxes well enough, with the arguments of DALI's operator.

    Returns the window's anchor (x, y) and shape (width, height), the boxes that it keeps as shares of it, their
    `labels` if given, and their indices if asked. The window is in pixels if `crop_shape` is given, else in shares of
    the image.

    Args:
        thresholds, threshold_type: each round picks one threshold, or with `allow_no_crop` perhaps none, and tries
            `num_attempts` windows. One will do if its "iou" or "overlap" reaches that for all the boxes, or for any.
        scaling, aspect_ratio: (low, high) for a window's sides and its width to height; both are (1, 1) by default.
        crop_shape, input_shape, shape_layout: a fixed window instead, and the image's size. Width comes first by
            default.
        bbox_layout: the columns, from x, y, X, Y, W and H; by default "xyXY", or "xyWH" without `ltrb`.
        bbox_prune_threshold: keep boxes by this share of their area, and not by their centre.
        total_num_attempts: then the best so far is taken, with a warning unless `quiet`.
        seed: -1 draws from `gpuvision.rng()`.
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
            "scaling and aspect_ratio must be positive (low, high), with a threshold and an attempt to try"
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
            raise ValueError(f"no window of {_MOST_ATTEMPTS} would do; lower the thresholds, or set total_num_attempts")
        if not quiet:
            warnings.warn(f"no window of {total_num_attempts} would do, so the best is taken", stacklevel=3)

    _, anchor, shape, window, keep = best
    kept, indices = seen_from(ends[keep], window), np.flatnonzero(keep).astype(np.int32)
    kept[:, 2:] -= kept[:, :2] * ("W" in layout)
    results = [
        like(values, boxes) for values in (anchor.astype(FLOAT32), shape.astype(FLOAT32), kept[:, np.argsort(order)])
    ]
    if labels is not None:
        if len(labels) != len(ends):
            raise ValueError(f"got {len(labels)} labels for {len(ends)} boxes")
        results.append(take(labels if hasattr(labels, "shape") else np.asarray(labels), indices.tolist()))
    return (*results, like(indices, boxes)) if output_bbox_indices else tuple(results)
