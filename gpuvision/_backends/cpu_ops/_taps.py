"""Which pixels each bin of each box pools along each axis, and with what weights. roi.cu walks the same taps."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..._native._jit import helper, kernel
from ...raw_kernels._op_arguments import Pooling, PoolKind
from ._overlap import HALF, ONE, ZERO, larger, smaller, within

_ALIGN, _MAX, _PS_ALIGN, _PS_MEAN = map(int, PoolKind)
_FIRST_ROOM = 4096  # Taps that need no more are listed in one pass.


class Taps(NamedTuple):
    """List k is `spans[k]` of `indices` and `weights`. Each box has a list for each row of bins, then each column."""

    spans: np.ndarray
    indices: np.ndarray
    weights: np.ndarray


def find_taps(
    shapes: Sequence[Sequence[int]], boxes: np.ndarray, pooling: Pooling, bins: tuple[int, int]
) -> tuple[Taps, np.ndarray, list[list[int]]]:
    """The taps, the boxes in order, and their groups. A box that is not sound, or has no taps, is in no group.

    A group has the boxes on one image of one level. It is that level and image, the (top, left, bottom, right) that
    holds their taps, and their start and end in the order.
    """
    real, count = boxes.dtype, len(boxes)
    regions, spans = np.empty((count, 8), np.int64), np.empty((count, bins[0] + bins[1], 2), np.int64)
    given = boxes, *_levels(tuple(shapes), pooling, real), pooling[:3], bins, regions, spans
    indices, weights = np.empty(_FIRST_ROOM, np.int64), np.empty(_FIRST_ROOM, real)
    if (room := _list_taps(*given, indices, weights)) >= _FIRST_ROOM:
        indices, weights = np.empty(room + 1, np.int64), np.empty(room + 1, real)
        _list_taps(*given, indices, weights)
    order, groups = (
        np.lexsort(regions.T[2::-1]),
        np.empty_like(regions),
    )  # Going down the image keeps its rows in cache.
    return Taps(spans, indices, weights), order, groups[: _group(regions, order, groups)].tolist()


@lru_cache(maxsize=64)
def _levels(shapes: tuple[Any, ...], pooling: Pooling, real: np.dtype) -> tuple[np.ndarray, ...]:
    return np.array(shapes, np.int64), np.array(pooling.scales, real), np.array(pooling.least_areas, real)


@kernel
def _group(regions: Any, order: Any, groups: Any) -> int:
    count = 0
    for k in range(len(order)):
        region = regions[order[k]]
        if region[0] < 0:
            continue
        if not count or groups[count - 1, 0] != region[0] or groups[count - 1, 1] != region[1]:
            for field in range(6):
                groups[count, field] = region[field]
            groups[count, 6], count = k, count + 1
        own = groups[count - 1]
        own[3], own[4], own[5], own[7] = min(own[3], region[3]), max(own[4], region[4]), max(own[5], region[5]), k + 1
    return count


@helper
def _rounded(value: Any) -> Any:
    """Halves go away from zero."""
    whole = np.trunc(value)
    return whole + np.trunc((value - whole) / HALF)


@helper
def _list_side(low: Any, high: Any, size: int, settings: Any, at: int, spans: Any, indices: Any, weights: Any) -> Any:
    """Returns the next free place, and the range of the taps. Past the end of `indices` it only counts room."""
    (kind, fixed, aligned), real = settings, type(low)
    blends, bins, least, most = kind in (_ALIGN, _PS_ALIGN), real(len(spans)), size, 0
    if blends:
        shift = HALF if aligned else ZERO
        start = low - shift
        step = (high - shift - start if aligned else larger(high - start, ONE)) / bins
    else:
        start = _rounded(low)
        step = larger(_rounded(high) - start + (ONE if kind == _MAX else ZERO), ONE) / bins
    samples, longest = real(fixed) if fixed else np.ceil(step), real(2 * size + 8)
    for b in range(len(spans)):
        base, first, count, spans[b, 0] = start + real(b) * step, real(0), samples, at
        if not blends:
            limit = real(size - (kind == _PS_MEAN))
            first = within(np.floor(real(b) * step) + start, ZERO, limit)
            count = within(np.ceil(real(b + 1) * step) + start, ZERO, limit) - first
        elif not fixed and count > longest:  # Only those that can fall on the map.
            first = larger(np.floor((-ONE - base) / (step / samples)) - ONE, ZERO)
            count = smaller(count - first, longest)
        weight, steps = ONE / (samples if blends else count), int(larger(count, ZERO))
        has_room = at + 2 * steps < len(indices)
        for k in range(steps if has_room else 0):
            place = base + (first + real(k) + HALF) * step / samples if blends else first + real(k)
            if -1 <= place <= size:
                place = within(place, ZERO, real(size - 1))
                rest = place - np.floor(place)
                for index in range(int(place), int(place) + 1 + (rest > 0)):
                    own = at - 1 if at > spans[b, 0] and indices[at - 1] == index else at
                    own = at - 2 if at - 1 > spans[b, 0] and indices[at - 2] == index else own
                    if own == at:
                        indices[at], weights[at] = index, 0
                        at += 1
                    weights[own] += (rest if index > place else ONE - rest) * weight
                    least, most = min(least, index), max(most, index + 1)
        at = at if has_room else max(at, len(indices)) + 2 * steps
        spans[b, 1] = at
    return at, least, most


@kernel
def _list_taps(
    boxes: Any,
    shapes: Any,
    scales: Any,
    least_areas: Any,
    settings: Any,
    bins: Any,
    regions: Any,
    spans: Any,
    indices: Any,
    weights: Any,
) -> int:
    """A box's region is its level, its image and the window of its taps. With no taps, its level is -1."""
    at = 0
    for k in range(len(boxes)):
        image, left, top, right, bottom = boxes[k, 0], boxes[k, 1], boxes[k, 2], boxes[k, 3], boxes[k, 4]
        level, region = 0, regions[k]
        while level + 1 < len(scales) and (right - left) * (bottom - top) >= least_areas[level + 1]:
            level += 1
        scale, height, width = scales[level], shapes[level, 2], shapes[level, 3]
        for field in range(6):
            region[field] = 0
        if (
            0 <= image < shapes[level, 0]
            and (abs(left) + abs(top) + abs(right) + abs(bottom)) * scale < 1e30
            and height
            and width
        ):
            region[0], region[1], rows, columns = level, int(image), spans[k, : bins[0]], spans[k, bins[0] :]
            at, region[2], region[4] = _list_side(
                top * scale, bottom * scale, height, settings, at, rows, indices, weights
            )
            at, region[3], region[5] = _list_side(
                left * scale, right * scale, width, settings, at, columns, indices, weights
            )
        if region[4] <= region[2] or region[5] <= region[3]:
            region[0] = -1
    return at
