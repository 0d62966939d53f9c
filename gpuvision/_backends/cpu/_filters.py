"""Resampling weights, as in filters.cuh."""

import math
from typing import Any

from ..._native._intrinsics import WEIGHT_BITS, pointer
from ..._native._jit import helper
from ..._native._scalars import float32, float64, int32, int64
from ._codes import Filter


@helper
def _sinc(x: float) -> float:
    return 1.0 if x == 0.0 else math.sin(x * math.pi) / (x * math.pi)


@helper
def _cubic(x: float, a: float) -> float:
    if x < 1.0:
        return ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0
    return (((x - 5.0) * x + 8.0) * x - 4.0) * a if x < 2.0 else 0.0


@helper
def _unnormalized(kind: int, offset: float, at: int, size: int) -> float:
    x = math.fabs(offset)
    if kind == Filter.TRIANGLE or kind == Filter.LINEAR:
        return 1.0 - x if x < 1.0 else 0.0
    if kind == Filter.CUBIC:
        return _cubic(x, -0.5)
    if kind == Filter.BOX:
        return 1.0 if -0.5 < offset <= 0.5 else 0.0
    if kind == Filter.LANCZOS:
        return _sinc(x) * _sinc(x / 3.0) if x < 3.0 else 0.0
    if kind == Filter.HAMMING:
        return _sinc(x) * (0.54 + 0.46 * math.cos(x * math.pi)) if x < 1.0 else 0.0
    weight = _cubic(x, -0.75)
    if at == 0:  # Taps beyond the image count towards its edge pixel.
        weight += _cubic(math.fabs(offset - 1.0), -0.75) + _cubic(math.fabs(offset - 2.0), -0.75)
    if at == size - 1:
        weight += _cubic(math.fabs(offset + 1.0), -0.75) + _cubic(math.fabs(offset + 2.0), -0.75)
    return weight


@helper
def _shape(axis: Any, kind: int) -> tuple[int, float, float, float]:
    if axis.size == axis.resized:
        kind = Filter.BOX  # A box of width 1 copies.
    scale = axis.size / axis.resized
    width = scale if kind >= Filter.TRIANGLE and scale > 1.0 else 1.0
    is_cubic = kind == Filter.CUBIC or kind == Filter.SHARP_CUBIC
    radius = 0.5 if kind == Filter.BOX else 2.0 if is_cubic else 3.0 if kind == Filter.LANCZOS else 1.0
    return kind, scale, radius * width, 1.0 / width


@helper
def most_taps(axis: Any, kind: int) -> int:
    taps = int(2.0 * _shape(axis, kind)[2]) + 2
    return taps if taps < axis.size else axis.size


@helper
def weights_bytes(axis: Any, kind: int) -> int:
    taps = most_taps(axis, kind)
    return (4 * (taps + 2) * (axis.used_high - axis.used_low) + 8 * taps + 63) & -64


@helper
def weigh(axis: Any, kind: int, fixed_point: bool, memory: int) -> tuple[int, int]:
    """A record for each used output: its first source index, its number of taps, their weights.

    Returns the first record's address and the records' stride.
    """
    taps = most_taps(axis, kind)
    kind, scale, support, shrink = _shape(axis, kind)
    raw, records, stride = pointer(memory, float64), memory + 8 * taps, 4 * (taps + 2)
    for i in range(axis.used_high - axis.used_low):
        centre = (axis.used_low + i + 0.5) * scale
        first, end = int(centre - support + 0.5), int(centre + support + 0.5)
        first = first if first > 0 else 0
        count = (end if end < axis.size else axis.size) - first
        total = 0.0
        for k in range(count):
            raw[k] = _unnormalized(kind, (first + k - centre + 0.5) * shrink, first + k, int64(axis.size))
            total += raw[k]
        record = pointer(records + i * stride, int32)
        record[0], record[1] = first, count
        for k in range(count):
            weight = raw[k] / total if total != 0.0 else raw[k]
            if fixed_point:
                record[2 + k] = int((-0.5 if weight < 0.0 else 0.5) + weight * (1 << WEIGHT_BITS))
            else:
                pointer(records + i * stride, float32)[2 + k] = weight
    return records, stride
