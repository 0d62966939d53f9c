"""A separable filter with mirrored edges, as in blur.cu."""

from ..._native._intrinsics import LANES, blend_four, call, pointer, row_at
from ..._native._scalars import float32, int32, int64
from ._indices import reflect
from ._pointwise import ZERO

_VECTOR = 4 * LANES


def blur_line(
    address: int, settings: int, state: int, load: int, y: int, left: int, n: int, planes: int, pitch: int
) -> int:
    """A line filter for `place`. Its state is a ring of lines that have had the horizontal pass."""
    row, x_radius, y_radius = row_at(address), int64(pointer(settings, int32)[0]), int64(pointer(settings, int32)[1])
    channels, blocks, slots = int64(row.source_channels), (n + 4 * LANES - 1) // (4 * LANES), 8
    while slots <= 2 * y_radius:
        slots *= 2
    plane_bytes = blocks * 4 * _VECTOR
    line_bytes, padded_bytes = channels * plane_bytes, plane_bytes + (8 * x_radius + 63 & -64)
    if not state:
        return slots * (8 + line_bytes) + channels * padded_bytes
    held, ring = pointer(state, int64), state + 8 * slots
    padded, start, width = ring + slots * line_bytes, left - x_radius, int64(row.x.size)
    low, high = max(start, 0), min(left + n + x_radius, width)

    for line in range(y - y_radius, y + y_radius + 1):
        slot = line & slots - 1
        if held[slot] == line + y_radius + 1:  # never 0, which is how they start
            continue
        held[slot] = line + y_radius + 1
        source = row.source + reflect(line, int64(row.y.size)) * row.y.source_stride + low * row.x.source_stride
        strides = row.x.source_stride, row.source_channel_stride
        call(
            load, (source, *strides, row.source_element, channels, high - low, padded + 4 * (low - start), padded_bytes)
        )
        for c in range(channels):
            values = pointer(padded + c * padded_bytes - 4 * start, float32)
            for first, end in ((start, low), (high, left + n + x_radius)):
                for x in range(first, end):
                    values[x] = values[reflect(x, width)]
            for block in range(blocks):
                source = padded + c * padded_bytes + block * 4 * _VECTOR
                into = ring + slot * line_bytes + c * plane_bytes + block * 4 * _VECTOR
                blend_four(ZERO, source, 4, 0, -1, 2 * x_radius + 1, settings + 8, _VECTOR, into, _VECTOR)

    weights, taps = settings + 8 * x_radius + 12, 2 * y_radius + 1
    for c in range(channels):
        for block in range(blocks):
            source, into = ring + c * plane_bytes + block * 4 * _VECTOR, planes + c * pitch + block * 4 * _VECTOR
            blend_four(ZERO, source, line_bytes, y - y_radius, slots - 1, taps, weights, _VECTOR, into, _VECTOR)
    return 0
