"""Affine, perspective and elastic warps, as in warp.cu.

A line goes through one short loop after another, so that all vectorise but the one that fetches the pixels.
"""

from typing import Any

from ._codes import LINK_WORDS, Element, Rim
from ._elements import load_float
from ._intrinsics import fabs, floor, fma, pointer, rint, row_at, wide_at
from ._jit import helper, inlined
from ._pointwise import ONE, ZERO, clamp
from ._scalars import float32, int32, int64, uint8

_TAPS, _RIM, _IS_PROJECTIVE, _MATRIX = range(LINK_WORDS, LINK_WORDS + 4)
_SHARPNESS, _FILL = _MATRIX + 9, _MATRIX + 10
_FAR = float32(2**25)


@helper
def _locate(row: Any, settings: int, line: int, left: int, n: int, xs: Any, ys: Any) -> None:
    m, v = pointer(settings + 4 * _MATRIX, float32), float32(line - (row.y.resized >> 1))
    x_step, y_step, w_step, start = m[0], m[3], m[6], left - (row.x.resized >> 1)
    x_start, y_start, w_start = fma(m[1], v, m[2]), fma(m[4], v, m[5]), fma(m[7], v, m[8])
    for i in range(n):
        u = float32(int32(start + i))
        xs[i], ys[i] = fma(x_step, u, x_start), fma(y_step, u, y_start)
    for i in range(n if pointer(settings, int32)[_IS_PROJECTIVE] else 0):
        w = fma(w_step, float32(int32(start + i)), w_start)
        xs[i], ys[i] = xs[i] / w, ys[i] / w
    if wide_at(settings):
        stride, element = wide_at(settings + 16), int64(pointer(settings, int32)[LINK_WORDS - 1])
        source = wide_at(settings) + line * wide_at(settings + 8) + left * stride
        for values, at, size in ((xs, source, row.x.size), (ys, source + wide_at(settings + 24), row.y.size)):
            for i in range(n):
                shift = pointer(at, float32)[0] if element == Element.FLOAT32 else load_float(at, element)
                values[i], at = fma(shift, float32(0.5) * float32(size), values[i]), at + stride
    for i in range(n):
        xs[i], ys[i] = clamp(xs[i], -_FAR, _FAR), clamp(ys[i], -_FAR, _FAR)


@helper
def _find_nearest(row: Any, n: int, xs: Any, ys: Any, addresses: Any) -> None:
    """Addresses are 0 outside the image."""
    height, width, source, y_stride, x_stride = (
        row.y.size,
        row.x.size,
        row.source,
        row.y.source_stride,
        row.x.source_stride,
    )
    for i in range(n):
        y, x = int32(rint(ys[i] + float32(height >> 1))), int32(rint(xs[i] + float32(width >> 1)))
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        addresses[i] = source + y * y_stride + x * x_stride if inside else 0


@helper
def _fetch(row: Any, n: int, addresses: Any, outside: int, planes: int, pitch: int) -> None:
    """Where the address is 0, each channel gets its float at `outside`."""
    element, stride, fills = int64(row.source_element), row.source_channel_stride, pointer(outside, float32)
    if element == Element.UINT8 and row.source_channels == 3:
        red, green, blue = pointer(planes, int32), pointer(planes + pitch, int32), pointer(planes + 2 * pitch, int32)
        for i in range(n):
            at = addresses[i]
            if at:
                red[i], green[i] = pointer(at, uint8)[0], pointer(at + stride, uint8)[0]
                blue[i] = pointer(at + 2 * stride, uint8)[0]
        for c in range(3):
            levels, plane, fill = pointer(planes + c * pitch, int32), pointer(planes + c * pitch, float32), fills[c]
            for i in range(n):
                plane[i] = float32(levels[i]) if addresses[i] else fill
        return
    for c in range(row.source_channels):
        plane, fill, offset = pointer(planes + c * pitch, float32), fills[c], c * stride
        if element == Element.FLOAT32:
            for i in range(n):
                plane[i] = pointer(addresses[i] + offset, float32)[0] if addresses[i] else fill
        elif element == Element.UINT8:
            for i in range(n):
                plane[i] = float32(pointer(addresses[i] + offset, uint8)[0]) if addresses[i] else fill
        else:
            for i in range(n):
                plane[i] = load_float(addresses[i] + offset, element) if addresses[i] else fill


def pick_line(
    address: int, settings: int, state: int, load: int, y: int, left: int, n: int, planes: int, pitch: int
) -> int:
    """A maker, as `place` calls them, for warps of one tap."""
    if not state:
        return 2 * pitch + 8 * n
    xs, ys, addresses = pointer(state, float32), pointer(state + pitch, float32), pointer(state + 2 * pitch, int64)
    _locate(row_at(address), settings, y, left, n, xs, ys)
    _find_nearest(row_at(address), n, xs, ys, addresses)
    _fetch(row_at(address), n, addresses, settings + 4 * _FILL, planes, pitch)
    return 0


@inlined
def _tap_weight(taps: int, tap: int, fraction: Any, sharpness: Any) -> Any:
    x = fabs(fraction - float32(tap - 1))
    near = ((sharpness + float32(2)) * x - (sharpness + float32(3))) * x * x + ONE
    far = (((x - float32(5)) * x + float32(8)) * x - float32(4)) * sharpness
    return (ONE - fraction if tap == 0 else fraction) if taps == 2 else near if tap == 1 or tap == 2 else far


@helper
def _weigh(axis: Any, settings: int, n: int, positions: Any, table: int, size: int) -> None:
    """For each tap, `size` bytes of indices, which are negative outside the image, then as many of weights."""
    taps, repeats_edge = int64(pointer(settings, int32)[_TAPS]), pointer(settings, int32)[_RIM] == Rim.CUT
    sharpness, last = pointer(settings, float32)[_SHARPNESS], int32(axis.size - 1)
    for tap in range(taps):
        indices, weights = pointer(table + 2 * tap * size, int32), pointer(table + (2 * tap + 1) * size, float32)
        offset = (axis.size >> 1) + 1 - taps // 2 + tap
        for i in range(n):
            whole = floor(positions[i])
            at = int32(int32(whole) + offset)
            edge = int32(0) if at < 0 else last if at > last else at
            indices[i] = edge if repeats_edge or edge == at else int32(-1)
            weights[i] = _tap_weight(taps, tap, positions[i] - whole, sharpness)


def blend_line(
    address: int, settings: int, state: int, load: int, y: int, left: int, n: int, planes: int, pitch: int
) -> int:
    """A maker for warps of 2 or 4 taps on each axis."""
    row, size = row_at(address), 4 * n + 63 & -64
    channels, taps, rim = int64(row.source_channels), pointer(settings, int32)[_TAPS], pointer(settings, int32)[_RIM]
    if not state:
        return (23 + channels) * size + 4 * channels
    xs, ys, addresses = pointer(state, float32), pointer(state + size, float32), pointer(state + 2 * size, int64)
    weights, covered = pointer(state + 4 * size, float32), pointer(state + 5 * size, float32)
    lost, x_table, y_table, fetched = (
        pointer(state + 6 * size, int32),
        state + 7 * size,
        state + 15 * size,
        state + 23 * size,
    )
    _locate(row, settings, y, left, n, xs, ys)
    _weigh(row.x, settings, n, xs, x_table, size)
    _weigh(row.y, settings, n, ys, y_table, size)

    source, y_stride, x_stride = row.source, row.y.source_stride, row.x.source_stride
    for tap in range(taps * taps):
        down, across = y_table + 2 * (tap // taps) * size, x_table + 2 * (tap % taps) * size
        lines, columns = pointer(down, int32), pointer(across, int32)
        for i in range(n):
            addresses[i] = source + lines[i] * y_stride + columns[i] * x_stride if lines[i] | columns[i] >= 0 else 0
        for i in range(n):
            weight = pointer(down + size, float32)[i] * pointer(across + size, float32)[i]
            weights[i] = weight if addresses[i] else ZERO
        for i in range(n if rim == Rim.FADE else 0):
            covered[i] = (covered[i] if tap else ZERO) + weights[i]
            lost[i] = (lost[i] if tap else int32(0)) | int32(addresses[i] == 0)
        _fetch(row, n, addresses, fetched + channels * size, fetched, size)
        for c in range(channels):
            plane, values = pointer(planes + c * pitch, float32), pointer(fetched + c * size, float32)
            for i in range(n):
                plane[i] = fma(values[i], weights[i], plane[i] if tap else ZERO)

    if rim == Rim.CUT:
        _find_nearest(row, n, xs, ys, addresses)
    for c in range(channels):
        plane, fill = pointer(planes + c * pitch, float32), pointer(settings, float32)[_FILL + c]
        for i in range(n if rim == Rim.FADE else 0):
            plane[i] = (plane[i] - fill) * covered[i] + fill if lost[i] else plane[i]
        for i in range(n if rim == Rim.CUT else 0):
            plane[i] = plane[i] if addresses[i] else fill
    return 0
