"""Where a warp reads, and warps that pick one pixel, as in warp.cu.

A line goes through one short loop after another, so that all vectorise but the one that fetches the pixels.
"""

from typing import Any

from ..._native._intrinsics import add32, and32, fma, pointer, right32, rint, row_at, wide_at
from ..._native._jit import helper, inlined
from ..._native._scalars import float32, int32, int64, uint8
from ._codes import LINK_WORDS, Element
from ._elements import load_float
from ._pointwise import clamp

TAPS, RIM, _IS_PROJECTIVE, _MATRIX = range(LINK_WORDS, LINK_WORDS + 4)
SHARPNESS, FILL = _MATRIX + 9, _MATRIX + 10
_FAR = float32(2**25)


@inlined
def byte(address: int) -> int:
    return int64(pointer(address, uint8)[0])


@inlined
def unpacked(bits: Any, place: int) -> Any:
    return float32(and32(right32(bits, 8 * place), 255))


@helper
def locate(row: Any, settings: int, line: int, left: int, n: int, xs: Any, ys: Any) -> None:
    m, v = pointer(settings + 4 * _MATRIX, float32), float32(line - (row.y.resized >> 1))
    x_step, y_step, w_step, start = m[0], m[3], m[6], left - (row.x.resized >> 1)
    x_start, y_start, w_start = fma(m[1], v, m[2]), fma(m[4], v, m[5]), fma(m[7], v, m[8])
    for i in range(n):
        u = float32(add32(start, i))
        xs[i], ys[i] = fma(x_step, u, x_start), fma(y_step, u, y_start)
    for i in range(n if pointer(settings, int32)[_IS_PROJECTIVE] else 0):
        w = fma(w_step, float32(add32(start, i)), w_start)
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
def find_nearest(axis: Any, n: int, positions: Any, indices: Any) -> None:
    """Here and below, an index is negative outside the image."""
    size, middle = axis.size, float32(axis.size >> 1)
    for i in range(n):
        at = int32(rint(positions[i] + middle))
        indices[i] = at if at < size else int32(-1)


@helper
def fetch(row: Any, n: int, lines: Any, columns: Any, outside: int, planes: int, pitch: int) -> None:
    """Outside the image, each channel gets its float at `outside`."""
    source, y_stride, x_stride = row.source, row.y.source_stride, row.x.source_stride
    element, stride, fills = int64(row.source_element), row.source_channel_stride, pointer(outside, float32)
    if element == Element.UINT8 and row.source_channels == 3:
        packed = pointer(planes, int32)
        for i in range(n):
            bits = -1
            if lines[i] | columns[i] >= 0:
                at = source + lines[i] * y_stride + columns[i] * x_stride
                bits = byte(at) | byte(at + stride) << 8 | byte(at + 2 * stride) << 16
            packed[i] = bits
        for c in (2, 1, 0):
            plane, fill = pointer(planes + c * pitch, float32), fills[c]
            for i in range(n):
                plane[i] = unpacked(packed[i], c) if packed[i] >= 0 else fill
        return
    for c in range(row.source_channels):
        plane, corner = pointer(planes + c * pitch, float32), source + c * stride
        for i in range(n):
            at = corner + lines[i] * y_stride + columns[i] * x_stride
            if lines[i] | columns[i] < 0:
                plane[i] = fills[c]
            elif element == Element.FLOAT32:
                plane[i] = pointer(at, float32)[0]
            else:
                plane[i] = float32(int32(byte(at))) if element == Element.UINT8 else load_float(at, element)


def pick_line(
    address: int, settings: int, state: int, load: int, y: int, left: int, n: int, planes: int, pitch: int
) -> int:
    """A line filter for `place`, for warps of one tap."""
    if not state:
        return 4 * pitch
    row, xs, ys = row_at(address), pointer(state, float32), pointer(state + pitch, float32)
    columns, lines = pointer(state + 2 * pitch, int32), pointer(state + 3 * pitch, int32)
    locate(row, settings, y, left, n, xs, ys)
    find_nearest(row.x, n, xs, columns)
    find_nearest(row.y, n, ys, lines)
    fetch(row, n, lines, columns, settings + 4 * FILL, planes, pitch)
    return 0
