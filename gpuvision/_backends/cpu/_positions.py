"""Instructions that depend on where a pixel is, as in positions.cuh. `_pointwise` explains their arguments."""

from collections.abc import Callable
from typing import Any

from ..._native._intrinsics import (
    add32,
    and32,
    bits_float,
    call,
    float_bits,
    floor,
    fma,
    mul32,
    pointer,
    right32,
    rint,
    row_at,
    sqrt,
    trunc,
    wide_at,
    xor32,
)
from ..._native._jit import helper, inlined
from ..._native._scalars import float32, int32, int64
from ._codes import LINK_WORDS, Op
from ._indices import index_range
from ._pointwise import ZERO, per_channel
from ._series import log_2


@helper
def _set(address: int, n: int, value: Any) -> None:
    values = pointer(address, float32)
    for i in range(n):
        values[i] = value


def _filling(op: int) -> Callable[..., int]:
    def fill(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
        edges, width = pointer(arguments, int32), int64(row_at(row).x.length)
        first_line, end_line = index_range(row_at(row).y, int64(edges[0]), int64(edges[1]))
        first, end = index_range(row_at(row).x, int64(edges[2]), int64(edges[3]))
        for c in range(channels):
            value = per_channel(arguments, 4 + c)
            for k in range(lines):
                line, inside = planes + c * pitch + 4 * k * width, first_line <= top + k < end_line
                if op == Op.FILL_INSIDE:
                    _set(line + 4 * first, end - first if inside else 0, value)
                else:
                    _set(line, first if inside else width, value)
                    _set(line + 4 * end, width - end if inside else 0, value)
        return channels

    fill.__name__ = f"fill_{op}"
    return fill


@helper
def _in_image(axis: Any, corner: int) -> tuple[int, int]:
    """The coordinate that output index 0 had when the instruction was recorded, and its step."""
    origin, direction = pointer(corner, int32)[0], pointer(corner, int32)[1]
    return (axis.origin - origin) * direction, axis.step * direction


def grid_mask(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    a, width = pointer(arguments, float32), row_at(row).x.length
    cosine, sine, tile, hole = a[4], a[5], a[8], a[9]
    (y_start, y_step), (x_start, x_step) = _in_image(row_at(row).y, arguments), _in_image(row_at(row).x, arguments + 8)
    for k in range(lines):
        y = float32(y_start + y_step * (top + k))
        u_offset, v_offset = y * sine + a[6], y * cosine - a[7]
        for c in range(channels):
            values = pointer(planes + c * pitch + 4 * k * width, float32)
            for i in range(width):
                x = float32(add32(x_start, mul32(x_step, i)))
                u, v = x * cosine - u_offset, x * sine + v_offset
                in_hole = (u - tile * floor(u / tile) < hole) & (v - tile * floor(v / tile) < hole)
                values[i] = bits_float(and32(float_bits(values[i]), 0 if in_hole else -1))  # not a masked store
    return channels


@inlined
def _scramble(value: Any, first_key: Any, second_key: Any) -> Any:
    bits = add32(value, first_key)
    bits = xor32(mul32(xor32(bits, right32(bits, 16)), 0x85EBCA6B), second_key)
    bits = mul32(xor32(bits, right32(bits, 13)), 0xC2B2AE35)
    return xor32(bits, right32(bits, 16))


def add_noise(row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int) -> int:
    a, words, width = pointer(arguments, float32), pointer(arguments, int32), row_at(row).x.length
    mean, sigma, truncates, is_normal = a[7], a[8], a[9] != 0, a[10] != 0
    k0, k1, k2, k3, k4, k5, k6 = a[11], a[12], a[13], a[14], a[15], a[16], a[17]
    (y_start, y_step), (x_start, x_step) = _in_image(row_at(row).y, arguments), _in_image(row_at(row).x, arguments + 8)
    first_key, second_key = int64(words[4]), int64(words[5])
    frame_key = _scramble(int64(row_at(row).frame + words[6]), first_key, second_key)
    for k in range(lines):
        line_key = _scramble(y_start + y_step * (top + k), frame_key, second_key)
        for c in range(channels):
            channel_key, values = (
                _scramble(c, frame_key, first_key),
                pointer(planes + c * pitch + 4 * k * width, float32),
            )
            for i in range(width):
                bits = _scramble(add32(x_start, mul32(x_step, i)), line_key, channel_key)
                z = (float32(and32(bits, 0x7FFFFF)) + float32(0.5)) * float32(2.0**-23)
                if is_normal:
                    square = -log_2(z)
                    square = square if square > 0 else ZERO
                    t = sqrt(square)
                    z = fma(fma(fma(fma(fma(fma(k6, t, k5), t, k4), t, k3), t, k2), t, k1), t, k0) * square
                noise = fma(-z if bits < 0 else z, sigma, mean)
                values[i] += trunc(noise) if truncates else noise
    return channels


def _overlay(op: int) -> Callable[..., int]:
    """These also get spare planes, and the loader of the other image's element."""

    def overlay(
        row: int, arguments: int, planes: int, pitch: int, channels: int, top: int, lines: int, spare: int, load: int
    ) -> int:
        y_axis, x_axis, box = row_at(row).y, row_at(row).x, pointer(arguments + 4 * LINK_WORDS, int32)
        y_stride, x_stride, channel_stride = wide_at(arguments + 8), wide_at(arguments + 16), wide_at(arguments + 24)
        floats, element = pointer(arguments + 4 * LINK_WORDS + 24, float32), box[-1]
        weight, rounds = ZERO if op == Op.PASTE else floats[0], op == Op.SHARPEN and floats[1] != 0
        first, end = index_range(x_axis, int64(box[2]), int64(box[3]))
        left, n, count = x_axis.origin + x_axis.step * first, end - first, box[5] - box[4]
        for k in range(lines if n > 0 else 0):
            y = y_axis.origin + y_axis.step * (top + k)
            if not box[0] <= y < box[1]:
                continue
            source = wide_at(arguments) + y * y_stride + left * x_stride + box[4] * channel_stride
            line = planes + box[4] * pitch + 4 * (k * x_axis.length + first)
            pastes = op == Op.PASTE or (op == Op.SHARPEN and (y == box[0] or y == box[1] - 1))
            into = line if pastes else spare
            call(load, (source, x_stride * x_axis.step, channel_stride, element, count, n, into, pitch))
            for c in range(0 if pastes else count):
                values, other = pointer(line + c * pitch, float32), pointer(spare + c * pitch, float32)
                for i in range(n):
                    if op == Op.ADD_OTHER:
                        values[i] += other[i] * weight
                    else:
                        smooth = fma(other[i], 4.0, values[i]) * float32(1 / 13)
                        values[i] = fma((rint(smooth) if rounds else smooth) - other[i], weight, other[i])
                for i in (int64(0), n - 1):
                    x = left + x_axis.step * i
                    if op == Op.SHARPEN and (x == box[2] or x == box[3] - 1):
                        values[i] = other[i]
        return channels

    overlay.__name__ = f"overlay_{op}"
    return overlay


INSTRUCTIONS = {
    **{op: _filling(op) for op in (Op.FILL_OUTSIDE, Op.FILL_INSIDE)},
    **{op: _overlay(op) for op in (Op.PASTE, Op.ADD_OTHER, Op.SHARPEN)},
    Op.GRID_MASK: grid_mask,
    Op.NOISE: add_noise,
}
