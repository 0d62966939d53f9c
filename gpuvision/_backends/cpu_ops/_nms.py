"""Greedy and soft NMS of one image's boxes."""

import math
from typing import Any

import numpy as np

from ..._native._jit import helper, kernel
from ._overlap import ONE, rotated_iou, upright_iou, within

_LANES = 8
_FEW = 128  # up to this many scores are sorted here, which is quicker than calling NumPy
_BOXES_PER_STRIP = 48


def ranking(scores: np.ndarray, least: float | None) -> np.ndarray:
    """The indices of the scores above `least`, best first, with ties to the lower index and NaN as infinity."""
    if least is None and len(scores) <= _FEW:
        order = np.empty(len(scores), np.int64)
        _insert_each(scores, order)
        return order
    indices = np.arange(len(scores)) if least is None else np.flatnonzero(scores > least)
    keys = 0 - np.fmin(scores if least is None else scores[indices], np.inf)
    if keys.dtype != np.float32:
        return indices[np.argsort(keys, kind="stable")]
    bits = keys.view(np.int32)  # Sorting whole integers is several times faster than a stable sort.
    return np.sort((bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64) << 32 | indices) & 0xFFFFFFFF


@kernel
def _insert_each(scores: Any, order: Any) -> None:
    for i in range(len(scores)):
        at, key = i, math.inf if math.isnan(scores[i]) else scores[i]
        while at and key > scores[order[at - 1]]:
            order[at], at = order[at - 1], at - 1
        order[at] = i


def greedy(boxes: np.ndarray, labels: np.ndarray, order: np.ndarray, threshold: float, kept: np.ndarray) -> int:
    """Fill `kept` as far as it goes, and return how far. `labels` is empty if there are none."""
    threshold = boxes.dtype.type(threshold)
    if boxes.shape[1] == 5:
        return int(_greedy_rotated(boxes, labels, order, threshold, kept))
    strips = len(order) // _BOXES_PER_STRIP + 1
    room = len(order) + strips * _LANES
    # NaN overlaps nothing, so a strip can be read in whole vectors.
    sides, their_labels = np.empty((4, room), boxes.dtype), np.zeros(room, np.int64)
    sides.fill(np.nan)
    return int(_greedy(boxes, labels, order, threshold, kept, np.zeros((2, strips + 1), np.int64), sides, their_labels))


@helper
def _strip_of(centre: float, origin: float, density: float, strips: int) -> int:
    return int(within((centre - origin) * density, 0.0, strips - 1.0))


@kernel
def _greedy(
    boxes: Any, labels: Any, order: Any, threshold: Any, kept: Any, bounds: Any, sides: Any, their_labels: Any
) -> int:
    """Kept boxes are filed in vertical strips by their centres, and a box meets only those that could suppress it."""
    strips, lowest, highest = bounds.shape[1] - 1, math.inf, -math.inf
    starts, ends = bounds[0], bounds[1]
    for i in order:
        if math.isfinite(boxes[i, 0] + boxes[i, 2]):
            centre = (np.float64(boxes[i, 0]) + boxes[i, 2]) / 2
            lowest, highest = min(lowest, centre), max(highest, centre)
    density = strips / (highest - lowest) if highest > lowest else 0.0
    for i in order:
        starts[_strip_of((np.float64(boxes[i, 0]) + boxes[i, 2]) / 2, lowest, density, strips) + 1] += 1
    for strip in range(strips):
        ends[strip] = starts[strip]
        starts[strip + 1] += starts[strip] + _LANES
    # An IoU above t needs an overlap of t times either width, and so centres within this many of the box's own widths.
    widths = (1 - threshold) * max(1, 0.5 / threshold) * 1.001 + 0.001 if threshold > 0 else math.inf

    total = 0
    for i in order:
        if total == len(kept):
            break
        box, label = (boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]), labels[i] if len(labels) else 0
        centre, reach, first, last = (np.float64(box[0]) + box[2]) / 2, widths * abs(box[2] - box[0]), 0, strips - 1
        if threshold > 0:
            first, last = (
                _strip_of(centre - reach, lowest, density, strips),
                _strip_of(centre + reach, lowest, density, strips),
            )
        is_suppressed = False
        for strip in range(first, last + 1):
            start = starts[strip]
            end = start + (ends[strip] - start + _LANES - 1 & -_LANES)
            left, top, right, bottom = (
                sides[0, start:end],
                sides[1, start:end],
                sides[2, start:end],
                sides[3, start:end],
            )
            kinds = their_labels[start:end]
            for k in range(len(left)):
                is_suppressed |= (upright_iou((left[k], top[k], right[k], bottom[k]), box) > threshold) & (
                    kinds[k] == label
                )
            if is_suppressed:
                break
        if not is_suppressed:
            strip = _strip_of(centre, lowest, density, strips)
            for side in range(4):
                sides[side, ends[strip]] = box[side]
            their_labels[ends[strip]], kept[total] = label, i
            ends[strip] += 1
            total += 1
    return total


@kernel
def _greedy_rotated(boxes: Any, labels: Any, order: Any, threshold: Any, kept: Any) -> int:
    total = 0
    for i in order:
        if total == len(kept):
            break
        for other in kept[:total]:
            if not (len(labels) and labels[other] != labels[i]) and rotated_iou(boxes[other], boxes[i]) > threshold:
                break
        else:
            kept[total] = i
            total += 1
    return total


_PAIRS_AT_A_TIME = 1 << 23


@kernel
def soft(
    boxes: Any, labels: Any, threshold: Any, sigma: Any, least: Any, scores: Any, indices: Any, total: int, end: int
) -> tuple[int, int]:
    """The boxes in play, up to `end`, follow the `total` kept ones in `scores` and `indices`, in their first order.

    It returns both numbers after a while, so that Ctrl-C is heard. They are equal once it has finished.
    """
    for _ in range(_PAIRS_AT_A_TIME // max(end - total, 1) + 1):
        best, live, winner = -1, total, indices[max(total - 1, 0)] if end else 0
        for k in range(total, end):
            score, index = scores[k], indices[k]
            if total and not (len(labels) and labels[index] != labels[winner]):
                iou = upright_iou(boxes[winner], boxes[index])
                if iou > threshold:
                    score *= math.exp(-iou * iou / sigma) if sigma > 0 else ONE - iou
            if score > least:
                scores[live], indices[live] = score, index
                best = live if best < 0 or score > scores[best] else best
                live += 1
        if best < 0:
            return total, total
        score, index = scores[best], indices[best]
        for k in range(best, total, -1):
            scores[k], indices[k] = scores[k - 1], indices[k - 1]
        scores[total], indices[total] = score, index
        total, end = total + 1, live
    return total, end
