"""Bilinear and bicubic warps, as in warp.cu."""

from typing import Any

from ..._native._intrinsics import add32, fabs, floor, fma, or32, pair_at, pointer, row_at
from ..._native._jit import helper, inlined
from ..._native._scalars import float32, int32, int64
from ._codes import Element, Rim
from ._pointwise import ONE, ZERO
from ._warp import FILL, RIM, SHARPNESS, TAPS, byte, fetch, find_nearest, locate, unpacked


@inlined
def _if_inside(index: Any, weights: int, i: int) -> Any:
    weight = pointer(weights, float32)[i]
    return weight if index >= 0 else ZERO


@inlined
def _tap_weight(taps: int, tap: int, fraction: Any, sharpness: Any) -> Any:
    x = fabs(fraction - float32(tap - 1))
    near = ((sharpness + float32(2)) * x - (sharpness + float32(3))) * x * x + ONE
    far = (((x - float32(5)) * x + float32(8)) * x - float32(4)) * sharpness
    return (ONE - fraction if tap == 0 else fraction) if taps == 2 else near if tap == 1 or tap == 2 else far


@helper
def _weigh(axis: Any, settings: int, n: int, positions: Any, table: int, size: int) -> None:
    """For each tap, `size` bytes of indices, then as many of weights."""
    taps, repeats_edge = int64(pointer(settings, int32)[TAPS]), pointer(settings, int32)[RIM] == Rim.CUT
    sharpness, last = pointer(settings, float32)[SHARPNESS], int32(axis.size - 1)
    for tap in range(taps):
        indices, weights = pointer(table + 2 * tap * size, int32), pointer(table + (2 * tap + 1) * size, float32)
        offset = (axis.size >> 1) + 1 - taps // 2 + tap
        for i in range(n):
            whole = floor(positions[i])
            at = add32(int32(whole), offset)
            edge = int32(0) if at < 0 else last if at > last else at
            indices[i] = edge if repeats_edge or edge == at else int32(-1)
            weights[i] = _tap_weight(taps, tap, positions[i] - whole, sharpness)


@helper
def _fetch_squares(row: Any, n: int, x_table: int, y_table: int, size: int, squares: int) -> None:
    """Each channel's 2 x 2 bytes in one integer, with zeros outside the image."""
    lefts, rights = pointer(x_table, int32), pointer(x_table + 2 * size, int32)
    tops, bottoms = pointer(y_table, int32), pointer(y_table + 2 * size, int32)
    source, down, across, stride = row.source, row.y.source_stride, row.x.source_stride, row.source_channel_stride
    channels = int64(row.source_channels)
    for i in range(n):
        left, right, top, bottom = lefts[i], rights[i], tops[i], bottoms[i]
        if left | right | top | bottom < 0:
            for c in range(channels):
                bits = 0
                for tap in range(4 if left & right >= 0 and top & bottom >= 0 else 0):
                    line, column = bottom if tap > 1 else top, right if tap & 1 else left
                    if line | column >= 0:
                        bits |= byte(source + line * down + column * across + c * stride) << 8 * tap
                pointer(squares + c * size, int32)[i] = bits
            continue
        at = source + top * down + left * across
        if across == 1 and channels == 3:
            for c in range(3):
                upper, lower = pair_at(at + c * stride), pair_at(at + c * stride + down)
                pointer(squares + c * size, int32)[i] = upper | lower << 16
        else:
            for c in range(channels):
                upper, lower = byte(at) | byte(at + across) << 8, byte(at + down) | byte(at + down + across) << 8
                pointer(squares + c * size, int32)[i], at = upper | lower << 16, at + stride


@helper
def _blend_squares(
    n: int, x_table: int, y_table: int, size: int, squares: Any, plane: Any, fill: Any, fades: bool
) -> None:
    """What `blend_line` does tap by tap, in one pass."""
    for i in range(n):
        left, right = pointer(x_table, int32)[i], pointer(x_table + 2 * size, int32)[i]
        top, bottom = pointer(y_table, int32)[i], pointer(y_table + 2 * size, int32)[i]
        x0, x1 = _if_inside(left, x_table + size, i), _if_inside(right, x_table + 3 * size, i)
        y0, y1 = _if_inside(top, y_table + size, i), _if_inside(bottom, y_table + 3 * size, i)
        upper = fma(unpacked(squares[i], 1), y0 * x1, unpacked(squares[i], 0) * (y0 * x0))
        value = fma(unpacked(squares[i], 3), y1 * x1, fma(unpacked(squares[i], 2), y1 * x0, upper))
        faded = (value - fill) * (y0 * x0 + y0 * x1 + y1 * x0 + y1 * x1) + fill
        plane[i] = faded if fades & (or32(or32(left, right), or32(top, bottom)) < 0) else value


def blend_line(
    address: int, settings: int, state: int, load: int, y: int, left: int, n: int, planes: int, pitch: int
) -> int:
    """A line filter for `place`, for warps of 2 or 4 taps on each axis."""
    row, size = row_at(address), 4 * n + 63 & -64
    channels, taps, rim = int64(row.source_channels), pointer(settings, int32)[TAPS], pointer(settings, int32)[RIM]
    if not state:
        return (21 + channels) * size + 4 * channels
    xs, ys, weights = pointer(state, float32), pointer(state + size, float32), pointer(state + 2 * size, float32)
    covered, lost = pointer(state + 3 * size, float32), pointer(state + 4 * size, int32)
    x_table, y_table, fetched = state + 5 * size, state + 13 * size, state + 21 * size
    locate(row, settings, y, left, n, xs, ys)
    _weigh(row.x, settings, n, xs, x_table, size)
    _weigh(row.y, settings, n, ys, y_table, size)

    if taps == 2 and rim != Rim.CUT and row.source_element == Element.UINT8:
        _fetch_squares(row, n, x_table, y_table, size, fetched)
        for c in range(channels):
            squares, plane = pointer(fetched + c * size, int32), pointer(planes + c * pitch, float32)
            _blend_squares(
                n, x_table, y_table, size, squares, plane, pointer(settings, float32)[FILL + c], rim == Rim.FADE
            )
        return 0

    for tap in range(taps * taps):
        down, across = y_table + 2 * (tap // taps) * size, x_table + 2 * (tap % taps) * size
        lines, columns = pointer(down, int32), pointer(across, int32)
        for i in range(n):
            weight = pointer(down + size, float32)[i] * pointer(across + size, float32)[i]
            weights[i] = weight if or32(lines[i], columns[i]) >= 0 else ZERO
        for i in range(n if rim == Rim.FADE else 0):
            covered[i] = (covered[i] if tap else ZERO) + weights[i]
        for i in range(n if rim == Rim.FADE and (tap == 0 or tap == taps * taps - 1) else 0):
            lost[i] = or32(lost[i] if tap else int32(0), or32(lines[i], columns[i]))
        fetch(row, n, lines, columns, fetched + channels * size, fetched, size)
        for c in range(channels):
            plane, values = pointer(planes + c * pitch, float32), pointer(fetched + c * size, float32)
            for i in range(n):
                plane[i] = fma(values[i], weights[i], plane[i] if tap else ZERO)

    lines, columns = pointer(y_table, int32), pointer(x_table, int32)
    if rim == Rim.CUT:
        find_nearest(row.x, n, xs, columns)
        find_nearest(row.y, n, ys, lines)
    for c in range(channels):  # Adding zero keeps these from becoming slow masked stores.
        plane, fill = pointer(planes + c * pitch, float32), pointer(settings, float32)[FILL + c]
        for i in range(n if rim == Rim.FADE else 0):
            plane[i] = ((plane[i] - fill) * covered[i] + fill if lost[i] < 0 else plane[i]) + ZERO
        for i in range(n if rim == Rim.CUT else 0):
            plane[i] = (plane[i] if or32(lines[i], columns[i]) >= 0 else fill) + ZERO
    return 0
