"""The way from an output index back to a source index, as in table.cuh."""

from typing import Any

from ..._native._intrinsics import pointer
from ..._native._jit import helper
from ..._native._scalars import float32, float64, int32, int64
from ._codes import Border, Filter

OUTSIDE = -1


@helper
def _content_at(axis: Any, border: int, i: int) -> int:
    at = axis.origin + axis.step * i
    if axis.low <= at < axis.high:
        return at
    if border <= Border.CONSTANT:
        return OUTSIDE
    extent = axis.high - axis.low
    if border == Border.EDGE or extent == 1:
        return axis.low if at < axis.low else axis.high - 1
    repeats_edge = 1 if border == Border.SYMMETRIC else 0
    period = 2 * (extent - 1 + repeats_edge)
    phase = (at - axis.low) % period
    return axis.low + (phase if phase < extent else period - repeats_edge - phase)


@helper
def index_range(axis: Any, low: int, high: int) -> tuple[Any, Any]:
    """The output indices that lie in [low, high) on the canvas."""
    first, length = low - axis.origin if axis.step > 0 else axis.origin - high + 1, int64(axis.length)
    end = first + high - low
    return 0 if first < 0 else first if first < length else length, 0 if end < 0 else end if end < length else length


@helper
def picks_pixels(axis: Any, kind: int) -> bool:
    """Whether this axis is resized by a nearest filter."""
    return kind < Filter.LINEAR and axis.size != axis.resized


@helper
def map_bytes(axis: Any, kind: int) -> int:
    return 4 * (axis.length + (axis.used_high if picks_pixels(axis, kind) else 0))


@helper
def map_axis(axis: Any, border: int, kind: int, memory: int) -> Any:
    """For each output index, its index in the source (in the resampled image, if the filter blends), or OUTSIDE."""
    indices = pointer(memory, int32)
    for i in range(axis.length):
        indices[i] = _content_at(axis, border, int64(i))
    if picks_pixels(axis, kind):
        picks = pointer(memory + 4 * axis.length, int32)
        scale, step = float32(axis.size) / float32(axis.resized), axis.size / axis.resized
        position = 0.5 * step
        for at in range(axis.used_high):
            centre = float32(at) + float32(0.5)
            if kind == Filter.NEAREST:
                picked = int64(float32(at) * scale)
            elif kind == Filter.NEAREST_CENTRE:
                picked = int64(centre * scale)
            elif kind == Filter.NEAREST_SHIFTED:
                picked = int64(float32(float64(scale) * centre - 0.5) + float32(0.5))
            else:
                picked = int64(position if kind == Filter.NEAREST_STEPPED else (at + 0.5) * step)
            picks[at] = picked if picked < axis.size else axis.size - 1
            position += step
        for i in range(axis.length):
            if indices[i] != OUTSIDE:
                indices[i] = picks[indices[i]]
    return indices


@helper
def reflect(at: int, size: int) -> int:
    """Any index, mirrored into [0, size) without repeating the edge."""
    while size > 1 and (at < 0 or at >= size):
        at = -at if at < 0 else 2 * (size - 1) - at
    return at if size > 1 else 0
