"""The IoU of two boxes, in their own precision. overlap.cuh does the same sums."""

import math
from typing import Any

import numpy as np

from ..._native._intrinsics import bytes_in
from ..._native._jit import helper, inlined, kernel

# float32 constants leave both float32 and float64 as they are.
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


@inlined
def larger(a: Any, b: Any) -> Any:
    return a if a > b else b


@inlined
def smaller(a: Any, b: Any) -> Any:
    return a if a < b else b


@inlined
def within(value: Any, lowest: Any, highest: Any) -> Any:
    return smaller(larger(value, lowest), highest)


@inlined
def upright_iou(p: Any, q: Any) -> Any:
    shared = larger(smaller(p[2], q[2]) - larger(p[0], q[0]), ZERO) * larger(
        smaller(p[3], q[3]) - larger(p[1], q[1]), ZERO
    )
    return shared / ((p[2] - p[0]) * (p[3] - p[1]) + (q[2] - q[0]) * (q[3] - q[1]) - shared)


@helper
def _under_edge(x0: Any, y0: Any, x1: Any, y1: Any, width: Any, height: Any) -> Any:
    """The integral of y along an edge, with x held within `width` of 0, and y within `height`."""
    start, end = within(x0, -width, width), within(x1, -width, width)
    if start == end:
        return ZERO
    first, last = y0 + (y1 - y0) * ((start - x0) / (x1 - x0)), y0 + (y1 - y0) * ((end - x0) / (x1 - x0))
    low, high = smaller(first, last), larger(first, last)
    bottom, top = within(low, -height, height), within(high, -height, height)
    below, above = within(-height - low, ZERO, high - low), within(high - height, ZERO, high - low)
    length = below + (top - bottom) + above
    return (end - start) * (
        ((top - bottom) * (top + bottom) * HALF + height * (above - below)) / length if length > 0 else top
    )


@helper
def _turned(degrees: Any) -> Any:
    radians = degrees % 360 * (math.pi / 180)
    return type(degrees)(math.cos(radians)), type(degrees)(math.sin(radians))


@helper
def rotated_iou(p: Any, q: Any) -> Any:
    """Of two CXCYWHR rows.

    Seen from the smaller box, the other's outline is clamped to it, and what that encloses is their shared area. No
    corners are sorted, so edges that coincide are no special case.
    """
    if q[2] * q[3] < p[2] * p[3]:
        p, q = q, p
    dx, dy, area = q[0] - p[0], q[1] - p[1], p[2] * p[3]
    reach = (math.sqrt(p[2] * p[2] + p[3] * p[3]) + math.sqrt(q[2] * q[2] + q[3] * q[3])) * HALF
    if not (dx * dx + dy * dy < reach * reach and p[2] > 0 and p[3] > 0 and q[2] > 0 and q[3] > 0):
        return ZERO
    if not (math.isfinite(q[4] - p[4]) and math.isfinite(reach)):
        return ZERO
    (cosine, sine), (along, across) = _turned(p[4]), _turned(q[4] - p[4])
    x, y = dx * cosine - dy * sine, dx * sine + dy * cosine
    ux, uy, vx, vy = along * q[2] * HALF, -across * q[2] * HALF, across * q[3] * HALF, along * q[3] * HALF
    ex, ey, fx, fy, total = -ux - vx, -uy - vy, ux - vx, uy - vy, area * ZERO
    for _ in range(4):
        total += _under_edge(x + ex, y + ey, x + fx, y + fy, p[2] * HALF, p[3] * HALF)
        ex, ey, fx, fy = fx, fy, -ex, -ey
    shared = smaller(abs(total), area)
    return shared / (area + q[2] * q[3] - shared) if shared > area * (1e-6 if bytes_in(area) == 4 else 1e-14) else ZERO


@kernel
def rotated_ious(first: Any, second: Any, ious: Any) -> None:
    for i in range(len(first)):
        for j in range(len(second)):
            ious[i, j] = rotated_iou(first[i], second[j])
